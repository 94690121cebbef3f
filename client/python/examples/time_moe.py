"""Times bsk.moe, in BF16 and in FP8 with block scales, beside a layer on torch._grouped_mm.

Calls run back to back in a CUDA graph, in direct mode. They take turns on several routings, so that
an expert's weights have left the L2 cache when it is next chosen. Every result is checked first.
It needs a daemon and a GPU.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Protocol

import blackwellsparsek as bsk
import torch
from timing import graph_of, microseconds
from torch.nn.functional import silu

BLOCK = 128
REPLAYS = 5
CHECKED_TOKENS = 8
TOKENS = (1, 8, 64, 512, 4096)
ROUTINGS = {"uniform": 0, "skewed": 1}  # an expert's probability is in proportion to 1 / rank**this


class Layer(NamedTuple):
    top_k: int
    experts: int
    hidden: int
    inner: int


LAYERS = {
    "qwen3-30b-a3b": Layer(8, 128, 2048, 768),
    "deepseek-v2-lite": Layer(6, 64, 2048, 1408),
    "mixtral-8x7b": Layer(2, 8, 4096, 14336),
}


class Point(NamedTuple):
    layer: str
    routing: str
    tokens: int

    def __str__(self) -> str:
        return f"{self.layer:16} {self.routing:7} {self.tokens:6}"


class Routing(NamedTuple):
    experts: torch.Tensor  # [tokens, k], in int32
    weights: torch.Tensor  # [tokens, k], in float32


class Matrices(NamedTuple):
    values: torch.Tensor  # [experts, rows, cols], in BF16 or E4M3
    scales: torch.Tensor | None  # of E4M3 values, for each block of 128 by 128

    def of_expert(self, expert: int) -> torch.Tensor:
        matrix = self.values[expert].float()
        if self.scales is not None:
            blocks = matrix.view(len(matrix) // BLOCK, BLOCK, -1, BLOCK)
            blocks *= self.scales[expert][:, None, :, None]
        return matrix


class Moe(Protocol):
    def __call__(self, x: torch.Tensor, routing: Routing) -> torch.Tensor: ...


Times = dict[str, float]  # microseconds, by contender


@dataclass(frozen=True)
class Contender:
    name: str
    make: Callable[[Matrices, Matrices], Sequence[Moe]]  # one for each setting; the fastest counts
    fp8: bool = False
    peer_of: tuple[str, ...] = ()  # the contenders whose speed-up over it is printed


def ours(gate_up: Matrices, down: Matrices) -> list[Moe]:
    first, second = (
        bsk.Weight(m.values, block_scales=m.scales, direct=True) for m in (gate_up, down)
    )
    return [lambda x, routing: bsk.moe(x, first, second, *routing)]


def grouped_mm(gate_up: Matrices, down: Matrices) -> list[Moe]:
    numbers = torch.arange(len(down.values), device="cuda", dtype=torch.int32)

    def moe(x: torch.Tensor, routing: Routing) -> torch.Tensor:
        tokens, top_k = routing.experts.shape
        experts, order = routing.experts.flatten().sort()
        ends = torch.searchsorted(experts, numbers, right=True, out_int32=True)
        rows = x.index_select(0, order // top_k)
        gate, up = torch._grouped_mm(rows, gate_up.values.mT, ends).chunk(2, dim=1)
        rows = torch._grouped_mm(silu(gate) * up, down.values.mT, ends)
        places = torch.arange(len(order), device="cuda")
        rows = rows.index_select(0, torch.empty_like(order).scatter_(0, order, places))
        return torch.bmm(routing.weights.to(x.dtype)[:, None], rows.view(tokens, top_k, -1))[:, 0]

    return [moe]


CONTENDERS = [
    Contender("bsk-bf16", ours),
    Contender("bsk-fp8", ours, fp8=True),
    Contender("grouped_mm", grouped_mm, peer_of=("bsk-bf16", "bsk-fp8")),
]


def random_matrices(experts: int, rows: int, cols: int, fp8: bool) -> Matrices:
    """They keep their input's size. The scales vary, so that the check notices a wrong one."""
    values = torch.randn(experts, rows, cols, device="cuda", dtype=torch.bfloat16)
    if not fp8:
        return Matrices(values.mul_(cols**-0.5), None)
    spread = 64  # E4M3 ends at 448, which is seven deviations
    scales = 0.5 + torch.rand(experts, rows // BLOCK, cols // BLOCK, device="cuda")
    return Matrices(values.mul_(spread).to(torch.float8_e4m3fn), scales * cols**-0.5 / spread)


def random_experts(layer: Layer, fp8: bool) -> tuple[Matrices, Matrices]:
    return (
        random_matrices(layer.experts, 2 * layer.inner, layer.hidden, fp8),
        random_matrices(layer.experts, layer.hidden, layer.inner, fp8),
    )


def random_inputs(point: Point) -> tuple[torch.Tensor, list[Routing]]:
    """The same in every run. Each routing ranks the experts anew, so that none stays in L2."""
    layer, tokens = LAYERS[point.layer], point.tokens
    rng = torch.Generator("cuda").manual_seed(tokens)
    routings = []
    for _ in range(8 if tokens <= 128 else 4):
        ranks = 1.0 + torch.randperm(layer.experts, device="cuda", generator=rng)
        odds = ranks.pow(-ROUTINGS[point.routing]).repeat(tokens, 1)
        experts = torch.multinomial(odds, layer.top_k, generator=rng)
        logits = torch.randn(tokens, layer.top_k, device="cuda", generator=rng)
        routings.append(Routing(experts.int(), logits.softmax(1)))
    return torch.randn(tokens, layer.hidden, device="cuda", generator=rng).bfloat16(), routings


def sample(rows: torch.Tensor) -> torch.Tensor:
    return rows[torch.linspace(0, len(rows) - 1, min(len(rows), CHECKED_TOKENS)).long()]


def reference(x: torch.Tensor, routing: Routing, gate_up: Matrices, down: Matrices) -> torch.Tensor:
    """The layer in FP32, for a sample of the tokens."""
    x, experts, weights = sample(x).float(), sample(routing.experts), sample(routing.weights)
    y = torch.zeros_like(x)
    for expert in set(experts.flatten().tolist()):
        gate, up = (x @ gate_up.of_expert(expert).T).chunk(2, dim=1)
        shares = (weights * (experts == expert)).sum(1, keepdim=True)
        y += shares * ((silu(gate) * up) @ down.of_expert(expert).T)
    return y


def check(y: torch.Tensor, exact: torch.Tensor, fp8: bool) -> None:
    """Quantising the inputs of both products to FP8 costs about 5%."""
    error = float((sample(y) - exact).norm() / exact.norm())
    if not error <= (0.07 if fp8 else 0.01):
        raise ArithmeticError(f"the result is wrong by {error:.2%}")


@contextmanager
def skipped_on_failure(*labels: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(*labels, f"FAILED: {type(error).__name__}: {error}", flush=True)


def time_point(
    point: Point,
    matrices: dict[bool, tuple[Matrices, Matrices]],
    entries: Sequence[tuple[Contender, Moe]],
) -> Times:
    x, routings = random_inputs(point)
    exact = {fp8: reference(x, routings[0], *pair) for fp8, pair in matrices.items()}
    graphs = []
    for contender, moe in entries:
        with skipped_on_failure(point, contender.name):
            check(moe(x, routings[0]), exact[contender.fp8], contender.fp8)
            calls = [functools.partial(moe, routing=routing) for routing in routings]
            graphs.append((contender.name, graph_of(calls, x)))
    rounds = [[microseconds(graph) / len(routings) for _, graph in graphs] for _ in range(REPLAYS)]
    times: Times = {}
    for (name, _), samples in zip(graphs, zip(*rounds, strict=True), strict=True):
        times[name] = min(statistics.median(samples), times.get(name, float("inf")))
    return times


def time_layer(
    layer: str, contenders: Sequence[Contender], counts: Sequence[int], routings: Sequence[str]
) -> Iterator[tuple[Point, Times]]:
    """A contender that fails is reported, and has no time."""
    matrices = {fp8: random_experts(LAYERS[layer], fp8) for fp8 in {c.fp8 for c in contenders}}
    entries = []
    for contender in contenders:
        with skipped_on_failure(layer, contender.name):
            entries += [(contender, moe) for moe in contender.make(*matrices[contender.fp8])]
    for routing, tokens in product(routings, counts):
        point, times = Point(layer, routing, tokens), {}
        with skipped_on_failure(point):
            times = time_point(point, matrices, entries)
        yield point, times


def speedup(times: Times, name: str, peer: str) -> float | None:
    return times[peer] / times[name] if name in times and peer in times else None


def cell(value: float | None, heading: str, decimals: int) -> str:
    return ("-" if value is None else f"{value:.{decimals}f}").rjust(len(heading))


def compare(
    contenders: Sequence[Contender] = CONTENDERS,
    layers: Sequence[str] = tuple(LAYERS),
    counts: Sequence[int] = TOKENS,
    routings: Sequence[str] = tuple(ROUTINGS),
) -> dict[Point, Times]:
    """Prints and returns each contender's microseconds, and prints the speed-ups over the peers."""
    names = [c.name for c in contenders]
    pairs = {f"{n}/{c.name}": (n, c.name) for n in names for c in contenders if n in c.peer_of}
    print(f"{'layer':16} routing tokens", *names, *pairs, sep="  ")
    results = {}
    with torch.cuda.stream(torch.cuda.Stream()):
        for layer in layers:
            for point, times in time_layer(layer, contenders, counts, routings):
                row = [cell(times.get(name), name, 1) for name in names]
                row += [cell(speedup(times, *pair), label, 2) for label, pair in pairs.items()]
                print(point, *row, sep="  ", flush=True)
                results[point] = times
            torch.cuda.empty_cache()
    for name, peer in pairs.values():
        speedups = {p: s for p, times in results.items() if (s := speedup(times, name, peer))}
        if speedups:
            worst = min(speedups, key=speedups.__getitem__)
            print(
                f"{name} over {peer}, at {len(speedups)} of {len(results)} points: "
                f"geometric mean {statistics.geometric_mean(speedups.values()):.2f}, "
                f"worst {speedups[worst]:.2f} ({', '.join(map(str, worst))})"
            )
    return results


def main(contenders: Sequence[Contender] = CONTENDERS) -> None:
    by_name = {c.name: c for c in contenders}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--tokens", nargs="+", type=int, default=TOKENS)
    parser.add_argument("--routings", nargs="+", choices=ROUTINGS, default=list(ROUTINGS))
    options = parser.parse_args()
    chosen = [c for c in contenders if c.name in options.contenders]
    results = compare(chosen, options.layers, options.tokens, options.routings)
    if any(len(times) < len(chosen) for times in results.values()):
        sys.exit("some contenders failed")


if __name__ == "__main__":
    main()
