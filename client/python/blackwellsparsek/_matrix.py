"""Turns PyTorch's and SciPy's matrices into the tensors of a bsk_weight_spec."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ._loss import check_rounding

HALVES = (torch.float16, torch.bfloat16)
_CODES = (torch.float8_e4m3fn, torch.int8, torch.uint8)


class Matrix(NamedTuple):
    """Dense, or with offsets BSR or CSR."""

    values: torch.Tensor
    size: tuple[int, int, int] = (0, 0, 0)
    row_offsets: torch.Tensor | None = None
    columns: torch.Tensor | None = None

    def values_by_matrix(self) -> Sequence[torch.Tensor]:
        """One for each member of the batch."""
        if self.row_offsets is None:
            return self.values.unbind() if self.values.dim() == 3 else [self.values]
        block_rows = max(1, (len(self.row_offsets) - 1) // max(1, self.size[0]))
        return self.values.tensor_split(self.row_offsets[block_rows:-1:block_rows].tolist())

    def in_fours(self) -> torch.Tensor:
        """Its values, in rows that each start at a multiple of four columns."""
        if self.row_offsets is None or self.columns is None:
            return self.values.flatten(0, -2)
        blocks = self.values if self.values.dim() == 3 else self.values[:, None, None]
        _, height, width = blocks.shape
        block_rows = torch.repeat_interleave(self.row_offsets.diff().long())
        within_block = torch.arange(max(height, width), device=blocks.device)
        rows = block_rows[:, None, None] * height + within_block[:height, None]
        columns = self.columns.long()[:, None, None] * width + within_block[:width]
        places = (rows * (self.size[2] + -self.size[2] % 4) + columns).flatten()
        groups, group_of = (places // 4).unique(return_inverse=True)
        fours = blocks.new_zeros((len(groups), 4), dtype=torch.float32)
        return fours.index_put_((group_of, places % 4), blocks.flatten().float(), accumulate=True)


def _from_scipy(matrix: Any) -> Matrix:
    if matrix.ndim != 2:
        raise ValueError(f"a SciPy weight is a matrix, not {list(matrix.shape)}")
    given = matrix.dtype
    matrix = matrix.copy() if matrix.format in ("bsr", "csr") else matrix.tocoo(copy=True)
    if given.kind in "iu":  # whose repeated entries could wrap around as they add up
        matrix.data = matrix.data.astype("float64")
    matrix = matrix if matrix.format == "bsr" else matrix.tocsr()
    matrix.sum_duplicates()
    if given == "int8" and (matrix.data.clip(-128, 127) == matrix.data).all():
        matrix.data = matrix.data.astype(given)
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


def _from_batch_of_coordinates(tensor: torch.Tensor) -> Matrix:
    """PyTorch compresses no batch of them, so they are stacked into one tall matrix."""
    batch, rows, cols = tensor.shape
    member, row, column = tensor._indices()
    tall = torch.sparse_coo_tensor(
        torch.stack([member * rows + row, column]),
        tensor._values(),
        (batch * rows, cols),
        check_invariants=True,
    )
    return _from_compressed_rows(tall.to_sparse_csr())._replace(size=(batch, rows, cols))


def _from_torch(tensor: torch.Tensor) -> Matrix:
    if tensor.dim() not in (2, 3) or (tensor.layout != torch.strided and tensor.dense_dim()):
        raise ValueError(f"a weight is a matrix or a batch of them, not {list(tensor.shape)}")
    if tensor.layout == torch.strided:
        return Matrix(tensor)
    if tensor.is_sparse and tensor.dim() == 3:
        return _from_batch_of_coordinates(tensor)
    if tensor.layout == torch.sparse_bsc:
        tensor = tensor.to_sparse_bsr(tensor.values().shape[-2:])
    return _from_compressed_rows(
        tensor if tensor.layout == torch.sparse_bsr else tensor.to_sparse_csr()
    )


def _narrow(matrix: Matrix, dtype: torch.dtype) -> Matrix:
    if matrix.values.is_complex():
        raise TypeError("complex matrices are not supported")
    if matrix.values.dtype == dtype:
        return matrix
    narrow = matrix._replace(values=matrix.values.to(dtype))
    for values, rounded in zip(matrix.values_by_matrix(), narrow.values_by_matrix(), strict=True):
        check_rounding(values, rounded)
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
        return _narrow(result, dtype)
    if given in HALVES or given in _CODES:
        return result
    return _narrow(result, torch.bfloat16 if dtype else torch.float16)
