"""PyTorch's block-sparse Triton kernel, tuned: what a process would use without bsk."""

import functools
import math

import torch
from timing import check_product, gpu_microseconds
from torch.sparse._triton_ops import bsr_dense_addmm

# A tile's columns, then the kernel's stages and warps.
WIDE_TILES = [(256, 3, 8), (256, 2, 8), (256, 3, 4), (128, 1, 4), (128, 3, 4), (128, 3, 8)]
NARROW_TILES = [(32, 3, 4), (32, 6, 4), (32, 4, 2)]


def tuned_microseconds(matrix: torch.Tensor, block: tuple[int, int], b: torch.Tensor) -> float:
    """The best time for matrix @ b, where the dense `matrix` has whole blocks of zeros."""
    blocks = matrix.half().to_sparse_bsr(block)
    values = blocks.values().to(matrix.dtype)
    a = torch.sparse_bsr_tensor(blocks.crow_indices(), blocks.col_indices(), values, matrix.shape)
    sums = {torch.int8: torch.int32, torch.float8_e4m3fn: torch.float16}.get(b.dtype, b.dtype)
    tokens = b.shape[1]
    c = b.new_empty((len(matrix), tokens), dtype=sums)
    best = math.inf
    for columns, stages, warps in WIDE_TILES if tokens >= 256 else NARROW_TILES:
        splits = max(tokens // columns, 1)
        meta = {"SPLIT_N": splits, "GROUP_SIZE_ROW": 4, "num_stages": stages, "num_warps": warps}
        multiply = functools.partial(bsr_dense_addmm, c, a, b, beta=0, out=c.zero_(), meta=meta)
        check_product(multiply(), matrix, b.T, 4e-3 if b.dtype == torch.bfloat16 else 2e-3)
        best = min(best, gpu_microseconds(multiply))
    return best


def random_blocks(lengths: torch.Tensor, depth: int, block: tuple[int, int]) -> torch.Tensor:
    """A dense matrix whose block rows have so many random blocks each."""
    kept = torch.rand(len(lengths), depth // block[1], device="cuda").argsort() < lengths[:, None]
    kept = kept.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return torch.randn(kept.shape, device="cuda") * kept
