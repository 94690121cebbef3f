"""NVIDIA's 2:4 library, through PyTorch: what a process would use without bsk."""

from collections.abc import Callable
from typing import Any

import torch

_found: dict[object, Any] = {}


def cusparselt_linear(matrix: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """x -> x @ matrix.T, with the fastest algorithm that its search finds for each shape."""
    compressed, shape = torch._cslt_compress(matrix), matrix.shape
    out_dtype = {torch.float8_e4m3fn: torch.float16, torch.int8: torch.bfloat16}.get(matrix.dtype)

    def multiply(x: torch.Tensor) -> torch.Tensor:
        tokens = len(x)
        if tokens % 8:  # which it needs
            x = torch.nn.functional.pad(x, (0, 0, 0, -tokens % 8))
        key = (shape, len(x), x.dtype)
        if key not in _found:
            search = torch._C._cusparselt.mm_search  # type: ignore[attr-defined]
            _found[key] = search(compressed, x.T, None, None, out_dtype, False)
        algorithm, splits, split_mode, _ = _found[key]
        product = torch._cslt_sparse_mm(
            compressed, x.T, None, None, out_dtype, False, algorithm, splits, split_mode
        )
        return product.T[:tokens]

    return multiply
