"""Matrices that the daemon holds."""

import ctypes
import itertools
import os
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _structs as structs
from ._connection import Connection, connection_for
from ._dispatch import check_computed
from ._library import c_text, libbsk
from ._loss import pruning_warning
from ._matrix import HALVES
from ._spec import TYPE_CODES, Spec, WeightType

Device = torch.device | str | int | None

_keys = itertools.count(1)
_by_key: weakref.WeakValueDictionary[int, "Weight"] = weakref.WeakValueDictionary()


def connect(device: Device) -> Connection:
    device = torch.device("cpu" if device is None else device)
    if device.type != "cuda":
        return connection_for(-1)
    return connection_for(torch.cuda.current_device() if device.index is None else device.index)


def _warn_of_pruning(specs: Sequence[Spec]) -> None:
    if warning := pruning_warning([spec.energy() for spec in specs]):
        warnings.warn(warning, stacklevel=3)


class Weight:
    """A snapshot of a matrix, or of a batch of them, packed on the daemon's device.

    Args:
        matrix: a dense or sparse tensor, or a SciPy sparse matrix.
        name: with one, it outlives this process, and replaces its namesake.
        shared: other users may open it by that name.
        dtype: "f16", "bf16", "fp8", "int8" or "nvfp4", or the torch.dtype of one. The default is
            the matrix's own, and float16 for a wider one.
        two_of_four: the matrix is 2:4.
        prune: make it so, by magnitude. It warns of what that removes.
        scales, block_scales: of a matrix that is quantised already.
        device: the default is the matrix's GPU, or else the daemon's first.
    """

    shape: tuple[int, ...]
    dtype: WeightType
    nbytes: int
    _name: str | None = None  # the last that this process knew it by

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
        spec = Spec(matrix, dtype, two_of_four, prune, scales, block_scales)
        self._create(connect(spec.device if device is None else device), spec)
        _warn_of_pruning([spec])
        if name is not None:
            self.publish(name, shared=shared)

    @classmethod
    def open(cls, name: str, device: Device = None) -> "Weight":
        """The weight that has this name now."""
        return cls._open_on(connect(device), name)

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
        absent = [None] * len(matrices)
        specs = [
            Spec(matrix, dtype, two_of_four, prune, *own_scales)
            for matrix, *own_scales in zip(
                matrices, scales or absent, block_scales or absent, strict=True
            )
        ]
        weight = cls._made_by(
            connect(specs[0].device if device is None and specs else device),
            libbsk.bsk_weight_concatenate,
            structs.pack_pointers([spec.packed for spec in specs]),
            len(specs),
            keep=specs,
        )
        _warn_of_pruning(specs)
        return weight

    def publish(self, name: str, *, shared: bool = False) -> None:
        """Gives it a name, if it has none."""
        self._connection.call(
            libbsk.bsk_weight_publish, self._handle, c_text(name), structs.SHARED * shared
        )
        self._name = name

    @classmethod
    def _of_spec(cls, connection: Connection, spec: Spec) -> "Weight":
        weight = cls.__new__(cls)
        weight._create(connection, spec)
        return weight

    @classmethod
    def _open_on(cls, connection: Connection, name: str) -> "Weight":
        weight = cls._made_by(connection, libbsk.bsk_weight_open, c_text(name))
        weight._name = name
        return weight

    @classmethod
    def _made_by(
        cls,
        connection: Connection,
        make: Callable[..., int],
        *arguments: object,
        keep: object = None,
    ) -> "Weight":
        weight = cls.__new__(cls)
        weight._hold(connection, make, *arguments, keep=keep)
        return weight

    def _create(self, connection: Connection, spec: Spec) -> None:
        self._hold(connection, libbsk.bsk_weight_create, spec.packed, keep=spec)
        if spec.is_batch and len(self.shape) == 2:
            self.shape = (1, *self.shape)

    def _hold(
        self, connection: Connection, make: Callable[..., int], *arguments: object, keep: object
    ) -> None:
        handle, _ = connection.open_handle(
            self, libbsk.bsk_weight_close, make, *arguments, keep=keep
        )
        info = structs.WeightInfo(ctypes.sizeof(structs.WeightInfo))
        connection.call(libbsk.bsk_weight_get_info, handle, ctypes.byref(info))
        self.shape = (info.batch, info.rows, info.cols)[info.batch == 1 :]
        self.dtype = next(dtype for dtype, code in TYPE_CODES.items() if code == info.dtype)
        self.nbytes = info.bytes
        self._block_scaled = bool(info.flags & structs.BLOCK_SCALED)
        self._connection, self._handle, self._key = connection, handle, next(_keys)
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
    """Removes a weight's name, or a whole model's: `name` and every `name`/... at once.

    A weight's memory goes with the last Weight that is open on it.
    """
    connect(device).call(libbsk.bsk_model_unload, c_text(name))


def weight_by_key(key: int) -> Weight:
    """A custom op can take a number, but no Weight."""
    return _by_key[key]


class _Snapshots:
    """The packed copies of sparse tensors, while PyTorch's version counters are unchanged."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[int, Weight, object]] = {}

    def clear(self) -> None:
        self._by_id.clear()

    def __call__(self, tensor: torch.Tensor) -> Weight:
        key = id(tensor)
        known = self._by_id.get(key)
        if known is not None and known[0] == tensor._version and known[1]._connection.is_current:
            check_computed(tensor, "a sparse tensor is to be packed")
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
os.register_at_fork(after_in_child=snapshot_of.clear)
