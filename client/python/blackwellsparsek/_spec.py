"""A matrix and its options, made ready for bsk_weight_create()."""

from typing import Any

import torch

from . import _structs as structs
from ._dispatch import check_computed
from ._loss import Energy, energy_of
from ._matrix import HALVES, read_matrix
from ._threads import interruptibly

WeightType = torch.dtype | str

TYPE_CODES: dict[WeightType, int] = {
    **{dtype: structs.DTYPES[dtype] for dtype in (*HALVES, torch.float8_e4m3fn, torch.int8)},
    "nvfp4": 9,  # BSK_NVFP4, which no tensor has
}
_TYPE_NAMES: dict[WeightType, WeightType] = {  # bskctl's
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8": torch.float8_e4m3fn,
    "int8": torch.int8,
}


def _weight_type(dtype: WeightType) -> WeightType:
    if dtype not in TYPE_CODES and dtype not in _TYPE_NAMES:
        raise TypeError(f"a weight's dtype is one of {[*TYPE_CODES, *_TYPE_NAMES]}, not {dtype!r}")
    return _TYPE_NAMES.get(dtype, dtype)


def _await_values(*operands: object) -> None:
    """Returns once the host may read those that are tensors."""
    tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
    for tensor in tensors:
        if tensor.is_meta:
            raise ValueError("a meta tensor has no values to make a weight of")
        check_computed(tensor, "a weight is to be made of a tensor")
    for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a weight cannot be made while a graph is being captured; make a bsk.Weight first"
            )
        interruptibly(torch.cuda.current_stream(device).synchronize)


def _pack(tensor: torch.Tensor | None) -> bytes:
    if tensor is None:
        return structs.NO_TENSOR
    return structs.pack_tensor(tensor if tensor.dim() else tensor[None], tensor.data_ptr())


class Spec:
    """`packed` is a bsk_weight_spec, which is valid while this lives."""

    def __init__(
        self,
        matrix: Any,
        dtype: WeightType | None,
        two_of_four: bool,
        prune: bool,
        scales: torch.Tensor | None = None,
        block_scales: torch.Tensor | None = None,
    ) -> None:
        dtype = None if dtype is None else _weight_type(dtype)
        _await_values(matrix, scales, block_scales)
        self._matrix = source = read_matrix(matrix, dtype)
        self._tensors = [
            None if tensor is None else tensor.resolve_neg()
            for tensor in (source.values, source.row_offsets, source.columns, scales, block_scales)
        ]
        _await_values(*self._tensors)
        values, row_offsets, columns, *all_scales = map(_pack, self._tensors)
        self._prune = prune
        self.device = source.values.device
        self.is_batch = len(matrix.shape) == 3
        self.packed = structs.WEIGHT_SPEC.pack(
            structs.WEIGHT_SPEC.size, 0, structs.TWO_OF_FOUR * two_of_four | structs.PRUNE * prune,
            structs.DENSE if source.row_offsets is None else structs.BSR,
            values, *source.size, row_offsets, columns,
            0 if dtype is None else TYPE_CODES[dtype], 0, *all_scales,
        )  # fmt: skip

    def energy(self) -> Energy:
        """What pruning takes from it. Ask once the daemon has checked its indices."""
        return energy_of(self._matrix.in_fours()) if self._prune else Energy(0, 0)
