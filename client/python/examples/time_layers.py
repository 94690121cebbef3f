"""Times FP8 and 2:4 beside their own peers, on the layers that `bskctl bench layers` has.

As there, calls run back to back in a CUDA graph, in direct mode, on enough weights to pass the L2
cache. Every result is checked first. It needs a daemon and a GPU.
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import blackwellsparsek as bsk
import torch
from cusparselt import cusparselt_linear
from timing import Product, check_product, graph_of, microseconds

E4M3 = torch.float8_e4m3fn
REPLAYS = 5

MODELS = {  # the hidden, inner and key widths
    "llama3.2-1b": (2048, 8192, 512),
    "llama3-8b": (4096, 14336, 1024),
    "llama3-70b": (8192, 28672, 1024),
    "qwen2.5-7b": (3584, 18944, 512),
}


@dataclass
class Contender:
    make: Callable[[], Product]  # with a copy of the weight of its own
    matrix: torch.Tensor  # the weight's values
    bytes_each: float  # of an element, as it is stored
    tolerance: float = 4e-3
    x_dtype: torch.dtype = torch.bfloat16


def ours(matrix: torch.Tensor, **options: Any) -> Callable[[], Product]:
    return lambda: functools.partial(bsk.linear, weight=bsk.Weight(matrix, direct=True, **options))


def random_matrix(rows: int, cols: int, pruned: bool = False) -> torch.Tensor:
    matrix = torch.randn(rows, cols, device="cuda", dtype=torch.bfloat16)
    if pruned:
        fours = matrix.view(rows, -1, 4)
        fours.scatter_(2, fours.abs().topk(2, largest=False).indices, 0)
    return matrix


def fp8(rows: int, cols: int) -> list[Contender]:
    """bsk's time includes quantising x, and so does its error. The peer's do not."""
    matrix, one = random_matrix(rows, cols).to(E4M3), torch.ones((), device="cuda")

    def scaled_mm() -> Product:
        w = matrix.clone().T
        return lambda x: torch._scaled_mm(x, w, one, one, out_dtype=torch.bfloat16)

    return [Contender(ours(matrix), matrix, 1, 0.04), Contender(scaled_mm, matrix, 1, x_dtype=E4M3)]


def sparse24(rows: int, cols: int) -> list[Contender]:
    matrix = random_matrix(rows, cols, pruned=True)
    makers = [ours(matrix, two_of_four=True), lambda: cusparselt_linear(matrix)]
    return [Contender(make, matrix, 9 / 8) for make in makers]


def fast_fp8_sparse24(rows: int, cols: int) -> list[Contender]:
    matrix = random_matrix(rows, cols, pruned=True).to(E4M3)
    options: dict[str, Any] = {"fast_accumulation": True, "out_dtype": torch.float16}
    makers: list[Callable[[], Product]] = [
        lambda: functools.partial(ours(matrix, two_of_four=True)(), **options),
        lambda: cusparselt_linear(matrix),
    ]
    return [Contender(make, matrix, 5 / 8, x_dtype=E4M3) for make in makers]


def layers(model: str) -> Iterator[tuple[int, int]]:
    hidden, inner, key = MODELS[model]
    yield from ((hidden + 2 * key, hidden), (hidden, hidden), (2 * inner, hidden), (hidden, inner))


def time_layer(contenders: Sequence[Contender], counts: Sequence[int]) -> Iterator[list[float]]:
    """For each count of tokens, each contender's time for one product."""
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    copies = [
        [c.make() for _ in range(int(3 * l2_bytes / (c.matrix.numel() * c.bytes_each)) + 1)]
        for c in contenders
    ]
    for tokens in counts:
        graphs = []
        for contender, products in zip(contenders, copies, strict=True):
            x = random_matrix(tokens, contender.matrix.shape[1]).to(contender.x_dtype)
            check_product(products[0](x), x, contender.matrix, contender.tolerance)
            calls = products * (4 if tokens <= 128 and len(products) < 8 else 1)
            graphs.append((graph_of(calls, x), len(calls), x))
        rounds = [[microseconds(graph) / n for graph, n, _ in graphs] for _ in range(REPLAYS)]
        yield [statistics.median(times) for times in zip(*rounds, strict=True)]


def compare(
    contenders_for: Callable[[int, int], list[Contender]],
    counts: Sequence[int],
    shapes: Sequence[tuple[int, int]],
) -> None:
    """Prints the first contender's speed-up over the best of the others."""
    print(f"{contenders_for.__name__:12}", *(f"{tokens:6}" for tokens in counts))
    speedups = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for rows, cols in shapes:
            times = time_layer(contenders_for(rows, cols), counts)
            row = [min(peers) / us for us, *peers in times]
            print(f"{f'{rows}x{cols}':12}", *(f"{speedup:6.2f}" for speedup in row))
            speedups += row
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}, worst {min(speedups):.2f}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="time this model's layers alone")
    model = parser.parse_args().model
    shapes = [shape for name in ([model] if model else MODELS) for shape in layers(name)]
    compare(fp8, (1, 8, 24, 48, 96, 128), shapes)
    compare(sparse24, (256, 384, 1000, 4096), shapes)
    compare(fast_fp8_sparse24, (8192,), [(8192, 8192)])


if __name__ == "__main__":
    main()
