"""Turns PyTorch's and SciPy's matrices into the tensors of a bsk_weight_spec."""

import sys
from typing import Any, NamedTuple

import torch

HALVES = (torch.float16, torch.bfloat16)
_CODES = (torch.float8_e4m3fn, torch.int8, torch.uint8)


class Matrix(NamedTuple):
    """Dense, or with offsets BSR or CSR."""

    values: torch.Tensor
    size: tuple[int, int, int] = (0, 0, 0)
    row_offsets: torch.Tensor | None = None
    columns: torch.Tensor | None = None


def _from_scipy(matrix: Any) -> Matrix:
    matrix = matrix.copy() if matrix.format == "bsr" else matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    rows, cols = matrix.shape
    return Matrix(
        torch.from_numpy(matrix.data),
        (1, rows, cols),
        torch.from_numpy(matrix.indptr),
        torch.from_numpy(matrix.indices),
    )


def _from_compressed_rows(tensor: torch.Tensor) -> Matrix:
    offsets, columns, values = tensor.crow_indices(), tensor.col_indices(), tensor.values()
    if tensor.dim() == 2:
        return Matrix(values, (1, tensor.shape[0], tensor.shape[1]), offsets, columns)
    batch, blocks = columns.shape
    starts = torch.arange(batch + 1, device=offsets.device) * blocks
    offsets = torch.cat([(offsets[:, :-1] + starts[:-1, None]).flatten(), starts[-1:]])
    return Matrix(
        values.flatten(0, 1), (batch, tensor.shape[1], tensor.shape[2]), offsets, columns.flatten()
    )


def _from_torch(tensor: torch.Tensor) -> Matrix:
    if tensor.dim() not in (2, 3) or (tensor.layout != torch.strided and tensor.dense_dim()):
        raise ValueError(f"a weight is a matrix or a batch of them, not {list(tensor.shape)}")
    if tensor.layout == torch.strided:
        return Matrix(tensor)
    if tensor.layout == torch.sparse_bsc:
        tensor = tensor.to_sparse_bsr(tensor.values().shape[-2:])
    return _from_compressed_rows(
        tensor if tensor.layout == torch.sparse_bsr else tensor.to_sparse_csr()
    )


def _narrow(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if values.is_complex():
        raise TypeError("complex matrices are not supported")
    narrow = values.to(dtype)
    if narrow is not values and (narrow.isinf() & values.isfinite()).any():
        advice = "; dtype=torch.bfloat16 has more range" if dtype == torch.float16 else ""
        raise ValueError(f"the matrix has values that are too large for {dtype}{advice}")
    return narrow


def read_matrix(matrix: Any, dtype: torch.dtype | str | None) -> Matrix:
    """Its values have 16 bits unless they are quantised already. `dtype` is the weight's."""
    scipy = sys.modules.get("scipy.sparse")
    if scipy is not None and scipy.issparse(matrix):
        result = _from_scipy(matrix)
    elif isinstance(matrix, torch.Tensor):
        result = _from_torch(matrix.detach())
    else:
        raise TypeError(
            f"a weight is made from a tensor or a SciPy sparse matrix, not {type(matrix)}"
        )
    given = result.values.dtype
    if dtype in HALVES:
        assert isinstance(dtype, torch.dtype)
        return result._replace(values=_narrow(result.values, dtype))
    if given in HALVES or given in _CODES:
        return result
    return result._replace(
        values=_narrow(result.values, torch.bfloat16 if dtype else torch.float16)
    )
