"""Times grouped-query attention on pages of 16 tokens, beside cuDNN on a cache with no pages.

Calls run back to back in a CUDA graph, in direct mode, on enough caches to pass the L2 cache. Every
result is checked first. It needs a daemon and a GPU.
"""

import statistics
from collections.abc import Callable

import blackwellsparsek as bsk
import torch
from timing import Product, graph_of, microseconds
from torch.nn import attention, functional

HEADS, KV_HEADS, CHANNELS, PAGE_SIZE = 32, 8, 128, 16
SCALE = CHANNELS**-0.5
CASES = [(batch, context) for batch in (1, 8, 64) for context in (1024, 8192)]
REPLAYS, LEAST_CALLS = 7, 8

# From keys and values, [batch, context, kv heads, channels], to a function of q with its own cache.
Contender = Callable[[torch.Tensor, torch.Tensor], Product]


def paged(k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Two caches whose pages are shuffled, their page table, and the lengths."""
    batch, context, *head = k.shape
    order = torch.randperm(batch * context // PAGE_SIZE, device="cuda")
    caches = (own.view(-1, PAGE_SIZE, *head)[order] for own in (k, v))
    lengths = torch.full((batch,), context, dtype=torch.int32, device="cuda")
    return *caches, order.argsort().int().view(batch, -1), lengths


def ours(k: torch.Tensor, v: torch.Tensor) -> Product:
    k_cache, v_cache, table, lengths = paged(k, v)
    return lambda q: bsk.gqa_decode(q, k_cache, v_cache, table, lengths, SCALE, direct=True)


def cudnn(k: torch.Tensor, v: torch.Tensor) -> Product:
    keys, values = (own.transpose(1, 2).contiguous() for own in (k, v))

    def attend(q: torch.Tensor) -> torch.Tensor:
        with attention.sdpa_kernel(attention.SDPBackend.CUDNN_ATTENTION):
            by_head = q.transpose(1, 2)
            out = functional.scaled_dot_product_attention(by_head, keys, values, enable_gqa=True)
        return out.transpose(1, 2)

    return attend


def check(out: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    """Some of the sequences, against FP64."""
    out, q, k, v = (own[::9].double() for own in (out, q, k, v))
    logits = SCALE * torch.einsum("bhgc,bkhc->bhgk", q.view(len(q), KV_HEADS, -1, CHANNELS), k)
    exact = torch.einsum("bhgk,bkhc->bhgc", logits.softmax(3), v).reshape(out.shape)
    error = float((out - exact).norm() / exact.norm())
    if not error <= 4e-3:
        raise ArithmeticError(f"attention is wrong by {error:.2%}")


def time_case(contenders: list[Contender], batch: int, context: int) -> list[float]:
    k, v = torch.randn(2, batch, context, KV_HEADS, CHANNELS, device="cuda", dtype=torch.bfloat16)
    q = k.new_empty(batch, 1, HEADS, CHANNELS).normal_()
    copies = 3 * torch.cuda.get_device_properties(0).L2_cache_size // (2 * k.nbytes) + 1
    calls = [[make(k, v) for _ in range(copies)] * -(-LEAST_CALLS // copies) for make in contenders]
    for own in calls:
        check(own[0](q), q, k, v)
    graphs = [graph_of(own, q) for own in calls]
    rounds = [[microseconds(graph) / len(calls[0]) for graph in graphs] for _ in range(REPLAYS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def compare(peers: list[Contender]) -> None:
    """Prints each time in µs, and bsk's speed-up over each peer."""
    print(f"{'':12}", *(f"{name:>8}" for name in ["bsk", *(peer.__name__ for peer in peers)]))
    speedups = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch, context in CASES:
            times = time_case([ours, *peers], batch, context)
            print(f"{f'{batch} x {context}':12}", *(f"{us:8.1f}" for us in times))
            speedups.append([us / times[0] for us in times[1:]])
    for peer, own in zip(peers, zip(*speedups, strict=True), strict=True):
        mean = statistics.geometric_mean(own)
        print(f"over {peer.__name__}: geometric mean {mean:.2f}, worst {min(own):.2f}")


if __name__ == "__main__":
    compare([cudnn])
