"""Several processes decode one model: with bsk.Decoder, and then with transformers alone.

The model has Llama 3 8B's shape and random weights, and the mean context is 1,024. transformers has
a static cache and torch.compile, first with a copy of the model in each process, and then in one
process that batches. Every text is checked. It needs a GPU, except with --small.

Compiling takes minutes, so each figure also goes to standard error as soon as it is known.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import blackwellsparsek as bsk
import torch
from time_direct import DEVICE, LLAMA_8B, LLAMA_SMALL, make_llama
from workers import CONTEXT, Worker, ask_all

FORMATS: dict[str, dict[str, Any]] = {
    "bf16": {},
    "2:4": {"two_of_four": True, "prune": True},
    "int4": {"format": "int4"},
}
# How far a token may fall short of the best, in the logits' spread. A random token lacks 4. With 32
# random layers, passes in BF16 and in FP32 differ by 0.07 in each logit, and so by 0.1 in a lead.
MOST_SHORTFALL, MEAN_SHORTFALL = 0.6, 0.02

if DEVICE == "cpu":
    torch.set_num_threads(1)  # or each replica's threads would take every core from the daemon


class Task(NamedTuple):
    shape: tuple[int, ...]
    prompt_tokens: int
    new_tokens: int


class Clock:
    """A streamer that notes when each step ends. First it waits until every prompt has been run."""

    def __init__(self, barrier: Any) -> None:
        self.barrier = barrier
        self.times: list[float] = []

    def put(self, _ids: torch.Tensor) -> None:
        if len(self.times) == 1 and self.barrier:
            self.barrier.wait()
        self.times.append(time.monotonic())

    def end(self) -> None:
        pass


class Replica:
    def __init__(self, task: Task, seed: int, barriers: dict[int, Any]) -> None:
        self.task, self.seed, self.barriers = task, seed, barriers
        self.options: dict[str, Any] = {}

    def open_shared(self, name: str) -> None:
        self.model = bsk.open_model(name)
        self.generate = bsk.Decoder(self.model).generate

    def make_own(self) -> None:
        self.model = make_llama(self.task.shape, DEVICE)
        self.generate, self.options = self.model.generate, {"cache_implementation": "static"}

    def forget_graphs(self) -> None:
        """Or torch.compile would make the next shape dynamic."""
        torch.compiler.reset()

    def decode(self, processes: int, batch: int) -> tuple[list[float], list[list[int]]]:
        """The times of the steps, and the texts."""
        task, clock = self.task, Clock(self.barriers.get(processes))
        generator = torch.Generator().manual_seed(self.seed)
        prompts = torch.randint(task.shape[0], (batch, task.prompt_tokens), generator=generator)
        self.model.generation_config.eos_token_id = None
        self.texts = self.generate(
            prompts.to(DEVICE), max_new_tokens=task.new_tokens, streamer=clock, **self.options
        )
        return clock.times[1:], self.texts.tolist()

    def check(self) -> None:
        """Each new token is the best, or nearly, in one eager pass over its text."""
        count = self.task.new_tokens
        for text in self.texts:
            logits = self.model(text[None, :-1], logits_to_keep=count).logits[0].float()
            chosen = logits.gather(1, text[-count:, None])[:, 0]
            shortfalls = (logits.amax(1) - chosen) / logits.std(1)
            most, mean = float(shortfalls.max()), float(shortfalls.mean())
            if not (most <= MOST_SHORTFALL and mean <= MEAN_SHORTFALL):
                raise ArithmeticError(f"tokens fall short by up to {most}, and {mean} on average")


def tokens_a_second(replicas: Sequence[Worker], label: str, batch: int = 1) -> tuple[float, Any]:
    """Of all together, while all are decoding. It also gives the first one's texts."""
    times, texts = zip(*ask_all(replicas, "decode", len(replicas), batch), strict=True)
    ask_all(replicas, "check")
    start, end = max(own[len(own) // 8] for own in times), min(own[-1] for own in times)
    speed = batch * sum(start < moment <= end for own in times for moment in own) / (end - start)
    print(f"{label}, {len(replicas)} x batch {batch}: {speed:.0f} tokens a second", file=sys.stderr)
    return speed, texts[0]


def publish(task: Task, formats: Sequence[str]) -> None:
    plain = make_llama(task.shape, DEVICE)
    warnings.filterwarnings("ignore", ".*prun")  # which harms a real model
    for name in formats:
        bsk.publish_model(plain, name, fuse=True, **FORMATS[name])


def time_shared(replicas: Sequence[Worker], name: str, counts: Sequence[int]) -> dict[int, float]:
    ask_all(replicas, "open_shared", name)
    results = {count: tokens_a_second(replicas[:count], f"bsk in {name}") for count in counts}
    if any(texts != results[counts[0]][1] for _, texts in results.values()):
        raise ArithmeticError("a replica's tokens depend on its company")
    return {count: speed for count, (speed, _) in results.items()}


def time_transformers(replicas: Sequence[Worker], batches: Sequence[int]) -> dict[str, Any]:
    """The first run of each shape compiles it."""
    ask_all(replicas, "make_own")
    ask_all(replicas, "decode", len(replicas), 1)
    separate = {
        count: tokens_a_second(replicas[:count], "transformers")[0] for count in {1, len(replicas)}
    }
    batching = {}
    for batch in batches:
        replicas[0].ask("forget_graphs")
        replicas[0].ask("decode", 1, batch)
        batching[batch] = tokens_a_second(replicas[:1], "transformers", batch)[0]
    return {"processes": separate, "one_that_batches": batching}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a tiny model")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--replicas", nargs="+", type=int, default=[1, 4, 16])
    parser.add_argument(
        "--copies", type=int, default=4, help="the processes with transformers alone; 0 for none"
    )
    options = parser.parse_args()
    if DEVICE == "cpu" and not options.small:
        parser.error("there is no GPU; give --small")
    task = Task(LLAMA_SMALL, 8, 200) if options.small else Task(LLAMA_8B, 880, 256)
    barriers = {n: CONTEXT.Barrier(n) for n in (*options.replicas, options.copies) if n > 1}

    with bsk.local_daemon("0" if DEVICE == "cuda" else "cpu"):
        replicas = [Worker(Replica, task, seed, barriers) for seed in range(max(options.replicas))]
        Worker(publish, task, options.formats).stop()
        ours = {name: time_shared(replicas, name, options.replicas) for name in options.formats}
        [device] = json.loads(subprocess.check_output(["bskctl", "status", "--json"]))["devices"]
        for replica in replicas:
            replica.stop()
    report = {"device": device["name"], "mps": device["mps"], "bsk": ours}
    if options.copies:
        copies = [Worker(Replica, task, seed, barriers) for seed in range(options.copies)]
        report["transformers"] = time_transformers(copies, [options.copies])
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
