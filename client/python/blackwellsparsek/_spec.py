"""A matrix and its options, made ready for bsk_weight_create()."""

import operator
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
    # No tensor has these types. They take an x of either 16-bit type.
    "nvfp4": 9,
    "int4": 10,
    "mxfp4": 11,
    "int8a16": 12,
    "fp8a16": 13,
}
_INT4_GROUP = 128  # by default
_TYPE_NAMES: dict[WeightType, WeightType] = {  # bskctl's
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8": torch.float8_e4m3fn,
    "int8": torch.int8,
}


def weight_type(dtype: WeightType) -> WeightType:
    if dtype not in TYPE_CODES and dtype not in _TYPE_NAMES:
        raise TypeError(f"a weight's dtype is one of {[*TYPE_CODES, *_TYPE_NAMES]}, not {dtype!r}")
    return _TYPE_NAMES.get(dtype, dtype)


def type_name(dtype: WeightType) -> str:
    """As bskctl has it."""
    return str(next((name for name, own in _TYPE_NAMES.items() if own == dtype), dtype))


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
        if not (stream := torch.cuda.current_stream(device)).query():
            interruptibly(stream.synchronize)


def _pack(tensor: torch.Tensor | None) -> bytes:
    if tensor is None:
        return structs.NO_TENSOR
    return structs.pack_tensor(tensor if tensor.dim() else tensor[None], tensor.data_ptr())


def _e8m0_as_bytes(scales: torch.Tensor | None, dtype: WeightType | None) -> torch.Tensor | None:
    """PyTorch has had the type since 2.7."""
    if dtype == "mxfp4" and scales is not None and str(scales.dtype) == "torch.float8_e8m0fnu":
        return scales.view(torch.uint8)
    return scales


class Spec:
    def __init__(
        self,
        matrix: Any,
        dtype: WeightType | None,
        two_of_four: bool,
        prune: bool,
        scales: torch.Tensor | None = None,
        block_scales: torch.Tensor | None = None,
        zero_points: bool | torch.Tensor = False,
        group_size: int | None = None,
        sparse: bool | None = None,
    ) -> None:
        if sparse is not None and not isinstance(sparse, bool):
            raise TypeError(f"sparse is True, False or None, not {sparse!r}")
        self._storage = {None: 0, True: structs.STORE_SPARSE, False: structs.STORE_DENSE}[sparse]
        if not isinstance(zero_points, bool | torch.Tensor):
            raise TypeError(f"zero_points is True, False or a tensor, not {type(zero_points)}")
        self._group_size = 0 if group_size is None else operator.index(group_size)
        self._wants_zero_points = zero_points is True
        points = None if isinstance(zero_points, bool) else zero_points
        dtype = None if dtype is None else weight_type(dtype)
        _await_values(matrix, scales, block_scales, points)
        self._matrix = source = read_matrix(matrix, dtype)
        of_codes = scales, _e8m0_as_bytes(block_scales, dtype), points
        self._tensors = [
            None if tensor is None else tensor.resolve_neg()
            for tensor in (source.values, source.row_offsets, source.columns, *of_codes)
        ]
        _await_values(*self._tensors)
        self._dtype, self._two_of_four, self._prune = dtype, two_of_four, prune
        self.device = source.values.device
        self.is_batch = len(matrix.shape) == 3

    def pack(self, trust_users: bool = False, model: int = 0, layer: bytes = b"") -> bytes:
        """A bsk_weight_spec, valid while this and `layer` live. `model` is a draft's handle."""
        values, row_offsets, columns, *all_scales, zero_points = map(_pack, self._tensors)
        flags = structs.TWO_OF_FOUR * self._two_of_four | structs.PRUNE * self._prune
        flags |= structs.ZERO_POINTS * self._wants_zero_points | self._storage
        return structs.WEIGHT_SPEC.pack(
            structs.WEIGHT_SPEC.size, 0, flags | structs.TRUSTS_USERS * trust_users,
            structs.DENSE if self._matrix.row_offsets is None else structs.BSR,
            values, *self._matrix.size, row_offsets, columns,
            0 if self._dtype is None else TYPE_CODES[self._dtype], 0, *all_scales, model,
            self._group_size, zero_points, structs.address_of(layer) if model else 0,
        )  # fmt: skip

    def energy(self) -> Energy:
        """What pruning takes from it. Ask once the daemon has checked its indices."""
        if not self._prune:
            return Energy(0, 0)
        is_packed = self._matrix.values.dtype == torch.uint8
        return energy_of(
            self._int4_values().flatten(0, -2) if is_packed else self._matrix.in_fours()
        )

    def _int4_values(self) -> torch.Tensor:
        """Of its codes, but for the rows' own scales."""
        pairs, (scales, zero_points) = self._matrix.values, self._tensors[-2:]
        codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).float()
        cols = codes.shape[-1]
        size = cols if self._group_size == structs.WHOLE_ROW else self._group_size or _INT4_GROUP

        def spread(groups: torch.Tensor | None, default: int) -> torch.Tensor | int:
            if groups is None:
                return default
            return groups.to(codes).repeat_interleave(size, -1)[..., :cols]

        return (codes - spread(zero_points, 8)) * spread(scales, 1)
