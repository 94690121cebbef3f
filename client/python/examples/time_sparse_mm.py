"""bsk.sparse_mm beside PyTorch's BSR product and its tuned Triton kernel. Needs a daemon and a GPU.

The case is 8192 x 8192 x 8192 in FP16, with 22% of the 128 x 128 blocks. bsk runs it direct, and
then served, where its time includes the hand-off to the daemon and back.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import blackwellsparsek as bsk
import torch
from timing import check_product, gpu_microseconds
from triton_bsr import random_blocks, tuned_microseconds

SIDE, BLOCK, KEPT = 8192, 128, 14


def host_microseconds(work: Callable[[], object]) -> float:
    samples = []
    for _ in range(40):
        torch.cuda.synchronize()
        for _ in range(10):
            start = time.perf_counter()
            work()
            samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples)


def main() -> None:
    lengths = torch.full((SIDE // BLOCK,), KEPT, device="cuda")
    dense = random_blocks(lengths, SIDE, (BLOCK, BLOCK)).half()
    a, b = dense.to_sparse_bsr(BLOCK), torch.randn(SIDE, SIDE, device="cuda").half()

    def checked_time(work: Callable[[], torch.Tensor]) -> float:
        check_product(work(), dense, b.T, 1e-3)
        return gpu_microseconds(work)

    ours = {}
    for mode in ("direct", "served"):
        multiply = partial(bsk.sparse_mm, a, b, direct=mode == "direct")
        ours[mode] = checked_time(multiply), host_microseconds(multiply)
    torch.cuda.synchronize()
    bsk.check()
    peers = {
        "PyTorch": checked_time(lambda: a @ b),
        "Triton, tuned": tuned_microseconds(dense, (BLOCK, BLOCK), b),
    }
    print(torch.cuda.get_device_name())
    for name, theirs in peers.items():
        print(f"{name}: {theirs:.0f} us")
    for mode, (gpu, host) in ours.items():
        ratios = " and ".join(f"{theirs / gpu:.2f}" for theirs in peers.values())
        print(f"bsk, {mode}: {gpu:.0f} us, {ratios} times as fast; {host:.1f} us of host time")


if __name__ == "__main__":
    main()
