"""Times MLA's dense and sparse decodes, on each kind of cache, with queries in BF16.

Calls run back to back in a CUDA graph, in direct mode, on enough caches to pass the L2 cache. Every
result is checked first. It needs a daemon and a GPU.
"""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import blackwellsparsek as bsk
import torch
from timing import Product, graph_of, microseconds

SCALE = 0.13523378
TOKEN_BYTES = {"bf16": 1152, "fp8": 656, "nvfp4": 352}
REPLAYS, LEAST_CALLS = 7, 4
FP8 = torch.float8_e4m3fn


class Case(NamedTuple):
    batch: int
    heads: int
    context: int
    cache: str = "bf16"
    page_size: int = 64
    tokens: int = 1
    top_k: int = 0  # for a sparse decode


CASES = [
    *(Case(128, heads, 4096, cache) for cache in TOKEN_BYTES for heads in (16, 64, 128)),
    Case(128, 128, 4096, tokens=2),
    *(Case(128, heads, 4096, page_size=1) for heads in (16, 128)),
    *(Case(128, heads, 32768, "fp8", top_k=2048) for heads in (64, 128)),
    *(Case(batch, heads, 4096) for batch in (1, 8) for heads in (16, 128)),
    Case(1, 16, 32768),
]


class Operands(NamedTuple):
    cache: torch.Tensor
    page_table: torch.Tensor
    lengths: torch.Tensor
    slots: torch.Tensor  # [batch, tokens, those that each attends to]


# It gives a function of q, or None for a case that it cannot run.
Contender = Callable[[Case, Operands], Product | None]


def make_operands(case: Case) -> Operands:
    """The pages are shuffled, and so are the lists."""
    pages = case.batch * case.context // case.page_size
    cache = torch.empty(pages, case.page_size, TOKEN_BYTES[case.cache], dtype=torch.uint8)
    cache = cache.view(torch.bfloat16) if case.cache == "bf16" else cache
    table = torch.randperm(pages, dtype=torch.int32).view(case.batch, -1)
    slots = (table[..., None] * case.page_size + torch.arange(case.page_size)).flatten(1).int()
    for own in slots:
        bsk.mla_append(
            torch.randn(case.context, 576, dtype=torch.bfloat16), own, cache, direct=True
        )
    slots = slots[:, None].expand(-1, case.tokens, -1)
    if case.top_k:
        slots = slots.gather(2, torch.rand(slots.shape).topk(case.top_k).indices)
    return Operands(cache, table, table.new_full((case.batch,), case.context), slots)


def ours(case: Case, own: Operands) -> Product:
    if case.top_k:
        return lambda q: bsk.sparse_mla_decode(q, own.cache, own.slots, SCALE, direct=True)[0]
    return lambda q: bsk.mla_decode(q, *own[:3], SCALE, direct=True)[0]


def values_of(tokens: torch.Tensor) -> torch.Tensor:
    """What cached tokens stand for, in FP64."""
    if tokens.dtype != torch.uint8:
        return tokens.double()
    if tokens.shape[1] == TOKEN_BYTES["fp8"]:
        codes, scales, rope = (part.contiguous() for part in tokens.split([512, 16, 128], 1))
        latent = codes.view(FP8).double() * scales.view(torch.float32).repeat_interleave(128, 1)
        return torch.cat([latent, rope.view(torch.bfloat16)], 1)
    codes, rope, scales = tokens.split([256, 64, 32], 1)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()
    latent = torch.cat([sizes, -sizes])[torch.stack([codes & 15, codes >> 4], 2).long()].flatten(1)
    scales = scales.view(FP8).double().view(-1, 4, 8).mT.flatten(1).repeat_interleave(16, 1)
    return torch.cat([latent * scales, rope.view(FP8).double()], 1)


def check(out: torch.Tensor, q: torch.Tensor, own: Operands) -> None:
    """The last token of some of the sequences."""
    for sequence in range(0, len(q), 9):
        values = values_of(own.cache.flatten(0, 1)[own.slots[sequence, -1]])
        exact = (SCALE * q[sequence, -1].double() @ values.T).softmax(1) @ values[:, :512]
        error = float((out[sequence, -1] - exact).norm() / exact.norm())
        if not error <= 5e-3:
            raise ArithmeticError(f"attention is wrong by {error:.2%}")


def time_case(contenders: list[Contender], case: Case) -> list[float | None]:
    read = case.batch * (case.top_k or case.context) * TOKEN_BYTES[case.cache]
    copies = 3 * torch.cuda.get_device_properties(0).L2_cache_size // read + 1
    operands = [make_operands(case) for _ in range(copies)]
    q = torch.randn(case.batch, case.tokens, case.heads, 576, dtype=torch.bfloat16)
    repeats, graphs = -(-LEAST_CALLS // copies), {}
    for make in contenders:
        if calls := [call for own in operands if (call := make(case, own))]:
            for call, own in zip(calls, operands, strict=True):
                check(call(q), q, own)
            graphs[make] = graph_of(calls * repeats, q), calls
    rounds = [{make: microseconds(own[0]) for make, own in graphs.items()} for _ in range(REPLAYS)]
    return [
        statistics.median(own[make] for own in rounds) / (copies * repeats)
        if make in graphs
        else None
        for make in contenders
    ]


def compare(peers: list[Contender], cases: list[Case] = CASES) -> None:
    """Prints each time in µs."""
    names = *Case._fields, "bsk", *(peer.__name__ for peer in peers)
    print(*(f"{name:>9}" for name in names))
    with torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        for case in cases:
            times = ("" if us is None else f"{us:.1f}" for us in time_case([ours, *peers], case))
            print(*(f"{cell:>9}" for cell in (*case, *times)))


if __name__ == "__main__":
    compare([])
