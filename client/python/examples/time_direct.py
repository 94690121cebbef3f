"""Times transformers' models in direct mode, beside plain PyTorch in the same run.

The weights are random. Each model's results are checked first. Plain and bsk then take turns, and
each figure is the median of their rounds. It needs a GPU, except with --small.
"""

import argparse
import copy
import statistics
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import blackwellsparsek as bsk
import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = ("graph", "generate", "prompt", "layer", "bert", "offload", "attach")
FORMATS: dict[str, dict[str, Any]] = {
    "bf16": {},
    "2:4": {"prune": True},
    "fp8": {"dtype": "fp8"},
    "int8": {"dtype": "int8"},
    "nvfp4": {"dtype": "nvfp4"},
}
# Vocabulary, width, the MLP's width, layers, heads, and heads of keys.
LLAMA_1B, LLAMA_8B = (128256, 2048, 8192, 16, 32, 8), (128256, 4096, 14336, 32, 32, 8)
LLAMA_SMALL = (256, 64, 128, 2, 4, 2)
TOLERANCE = 0.05  # of a whole model in BF16, whose roundings fall differently

Work = Callable[[], object]


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def seconds(work: Work, repeats: int = 1, waits: bool = True) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if waits:
        synchronize()
    return (time.perf_counter() - start) / repeats


def compare(label: str, works: list[Work], rounds: int, repeats: int, waits: bool = True) -> None:
    """`works` has plain PyTorch's, and then bsk's. The first round only warms up."""
    times = [[seconds(work, repeats, waits) for work in works] for _ in range(rounds + 1)]
    plain, ours = (1e6 * statistics.median(own) for own in zip(*times[1:], strict=True))
    bsk.check()
    print(f"{label}: plain {plain:.1f} us, bsk {ours:.1f} us, {plain / ours:.2f} of plain's speed")


def check_close(plain: torch.Tensor, ours: torch.Tensor, tolerance: float = TOLERANCE) -> None:
    error = float((ours.float() - plain.float()).norm() / plain.float().norm())
    if not error <= tolerance:
        raise ArithmeticError(f"bsk's result differs from plain PyTorch's by {error:.2%}")


def random_model(kind: Any, config: object, device: str) -> Any:
    with torch.device(device):
        return kind.from_config(config, dtype=torch.bfloat16).eval()


def make_llama(shape: tuple[int, ...], device: str) -> Any:
    names = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
    sizes: dict[str, Any] = dict(zip([*names.split(), "num_key_value_heads"], shape, strict=True))
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=4096)
    return random_model(transformers.AutoModelForCausalLM, config, device)


def twin_of(model: Any) -> Any:
    """A copy that shares the model's parameters."""
    return copy.deepcopy(model, {id(own): own for own in model.parameters()})


def with_twin(model: Any, name: str) -> list[Any]:
    return [model, bsk.nn.offload(twin_of(model), name, direct=True)]


def random_tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(3, 256, (batch, length), device=DEVICE)


def decoding_step(model: Any, prompt: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Each call decodes at the next place of a static cache, in a CUDA graph if there is a GPU."""
    cache = transformers.StaticCache(config=model.config, max_cache_len=256)
    model(prompt, past_key_values=cache)
    token, position = prompt[:, -1:].clone(), torch.full_like(prompt[:, -1:], prompt.shape[1])
    places = torch.arange(256, device=DEVICE)

    def step() -> Any:
        mask = (places <= position)[None, None]
        output = model(token, attention_mask=mask, position_ids=position, past_key_values=cache)
        position.add_(1)
        return output.logits

    step()
    if DEVICE != "cuda":
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits: torch.Tensor = step()

    def replay(_keeps_its_tensors: object = step) -> torch.Tensor:
        graph.replay()
        return logits

    return replay


class Cases:
    def __init__(self, small: bool) -> None:
        self.small = small
        self.large_shape = LLAMA_SMALL if small else LLAMA_8B

    @cached_property
    def llamas(self) -> list[Any]:
        models = with_twin(make_llama(LLAMA_SMALL if self.small else LLAMA_1B, DEVICE), "llama")
        tokens = random_tokens(1, 16)
        check_close(*(model(tokens).logits for model in models))
        return models

    @cached_property
    def large_llama(self) -> Any:
        return make_llama(self.large_shape, DEVICE)

    def graph(self) -> None:
        prompt = random_tokens(1, 16)
        plain, ours = (decoding_step(model, prompt) for model in self.llamas)
        check_close(plain(), ours())
        compare("Llama 1B, a step in a graph", [plain, ours], rounds=9, repeats=20)

    def generate(self) -> None:
        options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False}
        works: list[Work] = [
            partial(model.generate, random_tokens(1, 16), pad_token_id=0, **options)
            for model in self.llamas
        ]
        compare("Llama 1B, eager generate of 32 tokens", works, rounds=7, repeats=1)

    def prompt(self) -> None:
        tokens = random_tokens(1, 32 if self.small else 2048)
        plain, ours = (partial(model, tokens, use_cache=False) for model in self.llamas)
        check_close(plain().logits, ours().logits)
        compare(f"Llama 1B, a prompt of {tokens.numel()} tokens", [plain, ours], 9, repeats=3)

    def layer(self) -> None:
        width = 64 if self.small else 2048
        x = torch.randn(1, 1, width, device=DEVICE).bfloat16()
        for bias in (False, True):
            plain = torch.nn.Linear(width, width // 4, bias, DEVICE, torch.bfloat16)
            ours = bsk.nn.Linear(bsk.Weight(plain.weight, direct=True), plain.bias)
            check_close(plain(x), ours(x), 0.01)
            works: list[Work] = [partial(plain, x), partial(ours, x)]
            compare(f"One layer's host time, bias={bias}", works, 31, repeats=100, waits=False)

    def bert(self) -> None:
        small: dict[str, Any] = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 1}
        config = transformers.BertConfig(**(small if self.small else {}))
        model = random_model(transformers.AutoModel, config, DEVICE)
        tokens = random_tokens(2, 8) if self.small else random_tokens(32, 128)
        plain, ours = (partial(own, tokens) for own in with_twin(model, "bert"))
        check_close(plain().last_hidden_state, ours().last_hidden_state)
        compare(f"BERT-base, {list(tokens.shape)} tokens", [plain, ours], rounds=15, repeats=5)

    def offload(self) -> None:
        head = self.large_llama.lm_head
        x = torch.randn(4, head.in_features, device=DEVICE).bfloat16()
        for name, options in FORMATS.items():
            twin = twin_of(self.large_llama)
            taken = seconds(partial(bsk.nn.offload, twin, "large", direct=True, **options))
            check_close(head(x), twin.lm_head(x), {"2:4": 0.45, "nvfp4": 0.15}.get(name, 0.05))
            print(f"Llama 8B, offload as {name}: {taken:.2f} s")
            bsk.unload("large")

    def attach(self) -> None:
        bsk.nn.offload(twin_of(self.large_llama), "large", direct=False)
        command = [sys.executable, __file__, "--as-second-process", *["--small"] * self.small]
        subprocess.run(command, check=True)
        bsk.unload("large")


def used_mib() -> float:
    """Of the whole GPU, so nothing else may be allocating."""
    synchronize()
    free, total = torch.cuda.mem_get_info() if DEVICE == "cuda" else (0, 0)
    return (total - free) / 2**20


def attach_as_second_process(shape: tuple[int, ...]) -> None:
    model = make_llama(shape, "meta")
    x = torch.ones(1, max(shape[1:3]), device=DEVICE).bfloat16()
    before = used_mib()
    taken = seconds(partial(bsk.nn.attach, model, "large", device=DEVICE, direct=True))
    layers = [module for module in model.modules() if isinstance(module, bsk.nn.Linear)]
    for layer in layers:
        layer(x[:, : layer.in_features])
    more = used_mib() - before
    bsk.check()
    print(f"Llama 8B, attach {len(layers)} layers: {taken:.2f} s, and {more:.0f} MiB of the GPU")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; the default is all")
    parser.add_argument("--small", action="store_true", help="tiny shapes, to try the script")
    parser.add_argument("--as-second-process", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"a case is one of {', '.join(CASES)}, not {min(unknown)!r}")
    if DEVICE != "cuda" and not arguments.small:
        parser.error("PyTorch sees no GPU; --small runs on the CPU")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", "prune=True|the daemon serves")
    torch.manual_seed(0)
    cases = Cases(arguments.small)
    if arguments.as_second_process:
        attach_as_second_process(cases.large_shape)
        return
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU")
    failed = []
    with bsk.local_daemon("0" if DEVICE == "cuda" else "cpu"):
        for case in arguments.cases or CASES:
            try:
                getattr(cases, case)()
            except Exception:  # the other cases are still worth their time
                traceback.print_exc()
                failed.append(case)
    if failed:
        sys.exit(f"these cases failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
