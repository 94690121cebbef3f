"""Four processes decode one model: from one copy in a bsk daemon, and then each with its own.

Run it under MPS. Without a GPU, give --small.
"""

import argparse
import functools
import json
import multiprocessing
import random
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import blackwellsparsek as bsk
import torch
from cusparselt import cusparselt_linear
from llama import SMALL, Decoder, Shape, random_matrix

PROMPT = (11, 47, 3, 150)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    torch.set_num_threads(1)  # or each replica's threads would take every core from the daemon


class Replica:
    """Lives in a process of its own, which calls the methods that the first process asks for."""

    def __init__(self, shape: Shape, sparse: bool) -> None:
        self.shape, self.sparse = shape, sparse
        # cuSPARSELt is much faster on a few tokens in FP16 than in BF16.
        self.dtype = torch.float16 if sparse else torch.bfloat16
        self.weights: dict[str, Any] = {}

    def matrix(self, index: int) -> torch.Tensor:
        _, parts, cols = list(self.shape.matrices())[index]
        return random_matrix(index, sum(parts), cols, self.sparse, DEVICE, self.dtype)

    def load_daemon(self) -> None:
        def load(index: int, entry: tuple[str, list[int], int]) -> None:
            parts = self.matrix(index).split(entry[1])
            weight = bsk.Weight.concatenate(parts, two_of_four=self.sparse, direct=False)
            weight.publish(f"llama/{entry[0]}")

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(load, *zip(*enumerate(self.shape.matrices()), strict=True)))

    def open_weights(self) -> None:
        self.weights = {
            name: bsk.Weight.open(f"llama/{name}", direct=False)
            for name, _, _ in self.shape.matrices()
        }

    def make_own_weights(self) -> None:
        for index, (name, _, _) in enumerate(self.shape.matrices()):
            matrix = self.matrix(index)
            dense = functools.partial(torch.nn.functional.linear, weight=matrix)
            self.weights[name] = (
                cusparselt_linear(matrix) if self.sparse and matrix.is_cuda else dense
            )

    def exact_logits(self) -> Any:
        """In FP32, with each weight made afresh as it is needed."""
        weights = {
            name: lambda x, index=index: x @ self.matrix(index).float().T
            for index, (name, _, _) in enumerate(self.shape.matrices())
        }
        self.decoder = Decoder(self.shape, weights, 1, DEVICE, torch.float32)
        self.step: Callable[[], None] = self.decoder.step
        return self.prompt_logits()

    def prepare(self, batch: int) -> None:
        self.decoder = Decoder(self.shape, self.weights, batch, DEVICE, self.dtype)
        self.step = self.decoder.step
        self.step()
        if DEVICE == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.step()
            self.step = graph.replay
            torch.cuda.empty_cache()

    def prompt_logits(self) -> Any:
        self.decoder.position.zero_()
        for token in PROMPT:
            self.decoder.tokens.fill_(token)
            self.step()
        logits = self.decoder.logits.float().cpu().numpy()
        bsk.check()
        return logits

    def decode(self, start: float, seconds: float) -> float:
        """Tokens a second. It begins at a random time, and counts from `start` on."""
        time.sleep(max(start - time.monotonic(), 0) * random.random())
        tokens = 0
        while time.monotonic() < start + seconds:
            self.step()
            chosen = self.decoder.tokens.tolist()
            tokens += len(chosen) * (start <= time.monotonic() < start + seconds)
        bsk.check()
        return tokens / seconds

    def used_bytes(self) -> int:
        """Of the whole GPU."""
        free, total = torch.cuda.mem_get_info() if DEVICE == "cuda" else (0, 0)
        return total - free


def serve(pipe: Connection, shape: Shape, sparse: bool) -> None:
    replica = Replica(shape, sparse)
    with torch.inference_mode():
        while request := pipe.recv():
            pipe.send(getattr(replica, request[0])(*request[1:]))


class Processes:
    def __init__(self, count: int, shape: Shape, sparse: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipes, self.processes = [], []
        for _ in range(count):
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            self.processes.append(
                context.Process(target=serve, args=(theirs, shape, sparse), daemon=True)
            )
            self.processes[-1].start()

    def ask(self, *request: object, count: int | None = None) -> list[Any]:
        for pipe in self.pipes[:count]:
            pipe.send(request)
        return [pipe.recv() for pipe in self.pipes[:count]]

    def tokens_a_second(self, seconds: float, count: int | None = None) -> float:
        return float(sum(self.ask("decode", time.monotonic() + seconds / 4, seconds, count=count)))

    def stop(self) -> None:
        for pipe in self.pipes:
            pipe.send(None)
        for process in self.processes:
            process.join()


def device_status() -> Any:
    return json.loads(subprocess.check_output(["bskctl", "status", "--json"]))["devices"][0]


def measure(replicas: Processes, exact: Any, seconds: float) -> dict[str, float]:
    replicas.ask("prepare", 1)
    errors = [
        float(torch.from_numpy(logits - exact).norm() / torch.from_numpy(exact).norm())
        for logits in replicas.ask("prompt_logits")
    ]
    return {
        "logit_error": max(errors),
        "gpu_gib": replicas.ask("used_bytes", count=1)[0] / 2**30,
        "one_alone": replicas.tokens_a_second(seconds / 2, count=1),
    }


def compare(count: int, shape: Shape, sparse: bool, seconds: float) -> dict[str, Any]:
    with bsk.local_daemon("0" if DEVICE == "cuda" else "cpu"):
        loader, shared = Processes(1, shape, sparse), Processes(count, shape, sparse)
        loader.ask("load_daemon")
        [exact] = loader.ask("exact_logits")
        loader.stop()
        shared.ask("open_weights")
        ours = measure(shared, exact, seconds)
        before = device_status()
        ours["together"] = shared.tokens_a_second(seconds)
        after = device_status()
        ours["jobs_a_launch"] = (after["launched_jobs"] - before["launched_jobs"]) / (
            after["launches"] - before["launches"]
        )
        shared.stop()

    separate = Processes(count, shape, sparse)
    separate.ask("make_own_weights")
    theirs = measure(separate, exact, seconds)
    theirs["together"] = separate.tokens_a_second(seconds)
    separate.ask("prepare", count, count=1)
    theirs["one_batching_all"] = separate.tokens_a_second(seconds / 2, count=1)
    separate.stop()
    return {
        "device": after["name"],
        "mps": after["mps"],
        "weights": "2:4" if sparse else "dense",
        "bsk": ours,
        "pytorch": theirs,
        "speedup": ours["together"] / theirs["together"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dense", action="store_true", help="dense BF16 weights, not 2:4 FP16")
    parser.add_argument("--small", action="store_true", help="a tiny model")
    parser.add_argument("--replicas", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=3, help="to time each case for")
    options = parser.parse_args()
    if DEVICE == "cpu" and not options.small:
        parser.error("there is no GPU; give --small")
    result = compare(
        options.replicas, SMALL if options.small else Shape(), not options.dense, options.seconds
    )
    print(json.dumps(result, indent=2))
    if not result["bsk"]["logit_error"] <= 1.25 * result["pytorch"]["logit_error"]:
        sys.exit("bsk's logits are further from FP32's than PyTorch's own in 16 bits")


if __name__ == "__main__":
    main()
