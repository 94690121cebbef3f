"""Times GPU work as `bskctl bench` does: each launch after an L2 flush, or many in a CUDA graph."""

import functools
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

Product = Callable[[torch.Tensor], torch.Tensor]
REPEATS = 21
TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "i8": torch.int8,
}


def bench(suite: str) -> Any:
    """The report of one of bskctl's suites."""
    return json.loads(subprocess.check_output(["bskctl", "bench", suite, "--json"]))


def scaled_to(normal: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Normal random numbers, spread over an integer type's range."""
    return ((30 * normal).round().clamp(-127, 127) if dtype == torch.int8 else normal).to(dtype)


@functools.cache
def _l2_flush_operands() -> tuple[torch.Tensor, torch.Tensor]:
    weight = torch.randn(16384, 8192, device="cuda", dtype=torch.bfloat16)
    return weight[:1].clone(), weight


def gpu_microseconds(work: Callable[[], object]) -> float:
    """The stream sleeps until every launch is queued, so the host's time does not count."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(REPEATS)]
    flush = functools.partial(torch.nn.functional.linear, *_l2_flush_operands())
    flush()
    work()
    torch.cuda.synchronize()
    time.sleep(0.15)
    torch.cuda._sleep(100_000_000)
    for start, end in events:
        flush()
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return 1e3 * statistics.median(float(start.elapsed_time(end)) for start, end in events)


def graph_of(products: Sequence[Product], x: torch.Tensor) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for product in products:
            product(x)
    finally:
        graph.capture_end()
    return graph


def microseconds(graph: torch.cuda.CUDAGraph) -> float:
    """The first replay keeps the GPU busy while the host launches the second."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1e3 * float(start.elapsed_time(end))


def check_product(
    product: torch.Tensor, x: torch.Tensor, w: torch.Tensor, tolerance: float
) -> float:
    """Returns the relative error of a sample of x @ w.T, against FP64."""
    tokens, features = slice(None, None, -(-len(x) // 64)), slice(None, None, 61)
    exact = x[tokens].double() @ w[features].double().T
    error = float((product[tokens, features] - exact).norm() / exact.norm())
    if not error <= tolerance:
        raise ArithmeticError(f"a product is wrong by {error:.2%}")
    return error
