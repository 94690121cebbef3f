"""Times a whole model with Llama 3 8B's shape: opening it, decoding with it, and updating it.

The weights are random. Each contender decodes in a process of its own, with a static cache and
torch.compile. They compile side by side, and then take turns. It needs a GPU, except with --small.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import blackwellsparsek as bsk
import torch
import transformers
from time_direct import DEVICE, LLAMA_8B, LLAMA_SMALL, check_close, make_llama, seconds
from workers import Worker

MODELS: dict[str, dict[str, Any]] = {
    "bf16": {},
    "bf16, fused": {"fuse": True},
    "int4": {"format": "int4"},
    "int4, fused": {"format": "int4", "fuse": True},
}
FEW, MANY, ROUNDS = 8, 136, 5


def prompt() -> torch.Tensor:
    return torch.arange(3, 19, device=DEVICE)[None]


def generate(model: Any, tokens: int, **options: Any) -> Any:
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens, "max_cache_len": 256}
    return model.generate(prompt(), cache_implementation="static", **lengths, **options)


def check_decoding(model: Any) -> None:
    """The compiled steps give the logits of one eager pass over the same tokens."""
    output = generate(model, FEW, output_logits=True, return_dict_in_generate=True)
    eager = model(output.sequences[:, :-1], use_cache=False).logits[0, -FEW:]
    check_close(eager, torch.cat(output.logits), 0.1)


def seconds_a_token(model: Any) -> float:
    many, few = (seconds(partial(generate, model, tokens)) for tokens in (MANY, FEW))
    return (many - few) / (MANY - FEW)


def allocated_bytes() -> int:
    return torch.cuda.memory_allocated() if DEVICE == "cuda" else 0


class Reader:
    def __init__(self) -> None:
        self._open_model, _ = bsk.open_model, transformers.LlamaForCausalLM  # the imports

    def wait(self) -> None:
        """Until the process has started."""

    def open(self, name: str) -> str:
        start = time.perf_counter()
        self.model = self._open_model(name)
        taken, own = time.perf_counter() - start, allocated_bytes()
        return f"{taken:.2f} s, with {own / bsk.sharing(self.model).shared_bytes:.3%} of its own"

    def logits(self) -> Any:
        return self.model(prompt()).logits.float().cpu().numpy()

    def check(self) -> None:
        layer = self.model.model.layers[-1].mlp.up_proj
        x = torch.randn(1, layer.in_features, device=DEVICE).bfloat16()
        check_close(x @ layer.weight.clone().T, layer(x), 0.01)
        check_decoding(self.model)

    def time(self) -> float:
        return seconds_a_token(self.model)

    def refresh(self) -> float:
        return seconds(partial(bsk.refresh, self.model))


def time_updates(plain: Any, name: str, reader: Worker) -> None:
    publishing, refreshing = [], []
    for _ in range(3):
        plain.lm_head.weight.neg_()
        publishing.append(seconds(partial(bsk.publish_model, plain, name)))
        refreshing.append(reader.ask("refresh"))
        check_close(plain(prompt()).logits.cpu(), torch.from_numpy(reader.ask("logits")), 0.1)
    publish, refresh = statistics.median(publishing), statistics.median(refreshing)
    print(
        f"{name}: an update takes {publish:.2f} s to publish and {1e3 * refresh:.0f} ms to take up"
    )


def time_decoding(plain: Any, readers: dict[str, Worker]) -> None:
    for reader in readers.values():
        reader.start("check")
    check_decoding(plain)
    for reader in readers.values():
        reader.result()
    timers: dict[str, Callable[[], float]] = {"plain": partial(seconds_a_token, plain)}
    timers |= {name: partial(reader.ask, "time") for name, reader in readers.items()}
    rounds = [[timer() for timer in timers.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(timers, medians, strict=True):
        print(f"{name}: {1 / median:.0f} tokens a second, {medians[0] / median:.2f} of plain's")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny shapes, to try the script")
    shape = LLAMA_SMALL if parser.parse_args().small else LLAMA_8B
    if DEVICE != "cuda" and shape != LLAMA_SMALL:
        parser.error("PyTorch sees no GPU; --small runs on the CPU")
    with bsk.local_daemon("0" if DEVICE == "cuda" else "cpu"):
        readers = {name: Worker(Reader) for name in MODELS}
        plain = make_llama(shape, DEVICE)
        for reader in readers.values():
            reader.ask("wait")
        for name, options in MODELS.items():
            taken = seconds(partial(bsk.publish_model, plain, name, **options))
            print(f"{name}: published in {taken:.2f} s; opened in", readers[name].ask("open", name))
            if name == "bf16":
                time_updates(plain, name, readers[name])
        time_decoding(plain, readers)


if __name__ == "__main__":
    main()
