"""Matrices that the daemon holds."""

import ctypes
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from . import _structs as structs
from ._connection import Connection, connection_for
from ._library import c_text, libbsk
from ._matrix import HALVES, Matrix, read_matrix

WeightType = torch.dtype | str
Device = torch.device | str | int | None

_TYPES: dict[WeightType, int] = {
    **{dtype: structs.DTYPES[dtype] for dtype in (*HALVES, torch.float8_e4m3fn, torch.int8)},
    "nvfp4": structs.NVFP4,
}
_keys = itertools.count(1)
_by_key: weakref.WeakValueDictionary[int, "Weight"] = weakref.WeakValueDictionary()


def _connect(device: Device) -> Connection:
    device = torch.device("cpu" if device is None else device)
    if device.type != "cuda":
        return connection_for(-1)
    return connection_for(torch.cuda.current_device() if device.index is None else device.index)


def _pack(tensor: torch.Tensor | None) -> bytes:
    if tensor is None:
        return structs.NO_TENSOR
    if tensor.is_meta:
        raise ValueError("a meta tensor has no values to make a weight of")
    if tensor.is_cuda:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a weight cannot be made while a graph is being captured; make a bsk.Weight first"
            )
        torch.cuda.current_stream(tensor.device).synchronize()
    return structs.pack_tensor(tensor if tensor.dim() else tensor[None], tensor.data_ptr())


def _spec(
    matrix: Matrix, flags: int, dtype: WeightType | None, *scales: torch.Tensor | None
) -> bytes:
    if dtype is not None and dtype not in _TYPES:
        raise TypeError(f"a weight's dtype is one of {list(_TYPES)}, not {dtype!r}")
    return structs.WEIGHT_SPEC.pack(
        structs.WEIGHT_SPEC.size, 0, flags,
        structs.DENSE if matrix.row_offsets is None else structs.BSR,
        _pack(matrix.values), *matrix.size, _pack(matrix.row_offsets), _pack(matrix.columns),
        0 if dtype is None else _TYPES[dtype], 0, *map(_pack, scales),
    )  # fmt: skip


def _flags(two_of_four: bool, prune: bool) -> int:
    return structs.TWO_OF_FOUR * two_of_four | structs.PRUNE * prune


def _close(connection: Connection, handle: int) -> None:
    libbsk.bsk_weight_close(connection.client, handle)


class Weight:
    """A snapshot of a matrix, or of a batch of them, packed on the daemon's device.

    Args:
        matrix: a dense or sparse tensor, or a SciPy sparse matrix.
        name: with one, it outlives this process, and replaces its namesake.
        shared: other users may open it by that name.
        dtype: float16, bfloat16, float8_e4m3fn, int8 or "nvfp4". The default is the matrix's own,
            and float16 for a wider one.
        two_of_four: the matrix is 2:4.
        prune: make it so, by magnitude.
        scales, block_scales: of a matrix that is quantised already.
        device: the default is the matrix's GPU, or else the daemon's first.
    """

    shape: tuple[int, ...]
    dtype: WeightType
    nbytes: int

    def __init__(
        self,
        matrix: Any,
        *,
        name: str | None = None,
        shared: bool = False,
        dtype: WeightType | None = None,
        two_of_four: bool = False,
        prune: bool = False,
        scales: torch.Tensor | None = None,
        block_scales: torch.Tensor | None = None,
        device: Device = None,
    ) -> None:
        source = read_matrix(matrix, dtype)
        connection = _connect(source.values.device if device is None else device)
        spec = _spec(source, _flags(two_of_four, prune), dtype, scales, block_scales)
        self._hold(connection, libbsk.bsk_weight_create, spec)
        if name is not None:
            self.publish(name, shared=shared)

    @classmethod
    def open(cls, name: str, device: Device = None) -> "Weight":
        """The weight that has this name now."""
        weight = cls.__new__(cls)
        weight._hold(_connect(device), libbsk.bsk_weight_open, c_text(name))
        return weight

    @classmethod
    def concatenate(
        cls,
        matrices: Sequence[torch.Tensor],
        *,
        dtype: WeightType | None = None,
        two_of_four: bool = False,
        prune: bool = False,
        scales: Sequence[torch.Tensor] | None = None,
        block_scales: Sequence[torch.Tensor] | None = None,
        device: Device = None,
    ) -> "Weight":
        """One weight with the rows of several dense matrices, such as q, k and v."""
        sources = [read_matrix(matrix, dtype) for matrix in matrices]
        absent = [None] * len(sources)
        specs = [
            _spec(source, _flags(two_of_four, prune), dtype, *own_scales)
            for source, *own_scales in zip(
                sources, scales or absent, block_scales or absent, strict=True
            )
        ]
        connection = _connect(sources[0].values.device if device is None and sources else device)
        weight = cls.__new__(cls)
        weight._hold(
            connection, libbsk.bsk_weight_concatenate, structs.pack_pointers(specs), len(specs)
        )
        return weight

    def publish(self, name: str, *, shared: bool = False) -> None:
        """Gives it a name, if it has none."""
        connection = self._connection
        connection.expect(
            libbsk.bsk_weight_publish(
                connection.client, self._handle, c_text(name), structs.SHARED * shared
            )
        )

    def _hold(self, connection: Connection, make: Any, *arguments: object) -> None:
        handle = ctypes.c_uint64()
        connection.expect(make(connection.client, *arguments, ctypes.byref(handle)))
        weakref.finalize(self, _close, connection, handle.value).atexit = False
        info = structs.WeightInfo(ctypes.sizeof(structs.WeightInfo))
        connection.expect(libbsk.bsk_weight_get_info(connection.client, handle, ctypes.byref(info)))
        self.shape = (info.batch, info.rows, info.cols)[info.batch == 1 :]
        self.dtype = next(dtype for dtype, code in _TYPES.items() if code == info.dtype)
        self.nbytes = info.bytes
        self._block_scaled = bool(info.flags & structs.BLOCK_SCALED)
        self._connection, self._handle, self._key = connection, handle.value, next(_keys)
        _by_key[self._key] = self

    def __repr__(self) -> str:
        return f"Weight(shape={self.shape}, dtype={self.dtype})"

    def __deepcopy__(self, _memo: object) -> "Weight":
        return self

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Weight cannot be pickled; give it a name, and open that in the other process"
        )


def unload(name: str, device: Device = None) -> None:
    """Removes a name. The memory goes with the last Weight that is open on it."""
    connection = _connect(device)
    connection.expect(libbsk.bsk_weight_unload(connection.client, c_text(name)))


def weight_by_key(key: int) -> Weight:
    """A custom op can take a number, but no Weight."""
    return _by_key[key]


class _Snapshots:
    """The packed copies of sparse tensors, while PyTorch's version counters vouch for them."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[int, Weight, object]] = {}

    def __call__(self, tensor: torch.Tensor) -> Weight:
        key = id(tensor)
        known = self._by_id.get(key)
        if known is not None and known[0] == tensor._version and known[1]._connection.is_current:
            return known[1]
        if tensor.dtype not in HALVES:
            raise TypeError(
                f"the sparse tensor is {tensor.dtype}; "
                "bsk multiplies float16 and bfloat16, so convert both operands"
            )
        weight = Weight(tensor)
        if not tensor.is_inference():  # which has no counter
            self._by_id[key] = (
                tensor._version,
                weight,
                weakref.ref(tensor, lambda _: self._by_id.pop(key, None)),
            )
        return weight


snapshot_of = _Snapshots()
