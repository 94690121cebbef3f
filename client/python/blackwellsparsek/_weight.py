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
from ._fast_path import FastPath
from ._library import c_text, libbsk
from ._loss import pruning_warning
from ._matrix import HALVES
from ._mode import asked_for
from ._spec import TYPE_CODES, Spec, WeightType

Device = torch.device | str | int | None

_keys = itertools.count(1)
_by_key: weakref.WeakValueDictionary[int, "Weight"] = weakref.WeakValueDictionary()


def connect(device: Device) -> Connection:
    device = torch.device("cpu" if device is None else device)
    if device.type != "cuda":
        return connection_for(-1)
    return connection_for(torch.cuda.current_device() if device.index is None else device.index)


def check_sharing(shared: bool, trust_users: bool) -> None:
    if trust_users and not shared:
        raise ValueError("trust_users=True needs shared=True, or other users could not open it")


def _warn_of_pruning(specs: Sequence[Spec]) -> None:
    if warning := pruning_warning([spec.energy() for spec in specs]):
        warnings.warn(warning, stacklevel=3)


class Weight:
    """A snapshot of a matrix, or of a batch of them, packed on the daemon's device.

    Args:
        matrix: a dense or sparse tensor, or a SciPy sparse matrix.
        name: with one, it outlives this process, and replaces its namesake.
        shared: other users may open it by that name.
        trust_users: they may also map it for direct mode, which would let them change it.
        dtype: "f16", "bf16", "fp8" or "int8", or the torch.dtype of one; or "nvfp4", "int4",
            "mxfp4", "int8a16" or "fp8a16". The default is the matrix's own, and float16 for a
            wider one.
        group_size: the columns that share a scale in "int4" or "int8a16": 32, 64, 128, or -1 for a
            whole row. The default is 128 for "int4", and a whole row for "int8a16".
        zero_points: True to quantise with one for each group. With uint8 codes, a tensor of them.
        two_of_four: the matrix is 2:4.
        prune: make it so, by magnitude. It warns of what that removes.
        sparse: True to store just the non-zeros, even of a dense tensor, or False to store every
            element. By default a sparse matrix stays so if that is faster, or if it is
            under a third full.
        scales, block_scales: of a matrix that is quantised already.
        device: the default is the matrix's GPU, or else the daemon's first.
        direct: map it into this process, so that calls with it need no hand-off. It raises Error if
            that is refused. The default is $BSK_DIRECT, and then False.
    """

    shape: tuple[int, ...]
    dtype: WeightType
    group_size: int | None  # if its format has groups
    has_zero_points: bool
    nbytes: int
    _name: str | None = None  # the last that this process knew it by
    _is_mapped = False
    _fast_path: FastPath | None = None

    def __init__(
        self,
        matrix: Any,
        *,
        name: str | None = None,
        shared: bool = False,
        trust_users: bool = False,
        dtype: WeightType | None = None,
        group_size: int | None = None,
        zero_points: bool | torch.Tensor = False,
        two_of_four: bool = False,
        prune: bool = False,
        sparse: bool | None = None,
        scales: torch.Tensor | None = None,
        block_scales: torch.Tensor | None = None,
        device: Device = None,
        direct: bool | None = None,
    ) -> None:
        direct = asked_for(direct)
        if name is not None:
            check_sharing(shared, trust_users)
        spec = Spec(
            matrix, dtype, two_of_four, prune, scales, block_scales, zero_points, group_size, sparse
        )
        self._create(connect(spec.device if device is None else device), spec, trust_users)
        if direct:
            self._map()
        _warn_of_pruning([spec])
        if name is not None:
            self.publish(name, shared=shared)

    @classmethod
    def open(cls, name: str, device: Device = None, *, direct: bool | None = None) -> "Weight":
        """The weight that has this name now."""
        direct = asked_for(direct)
        weight = cls._open_on(connect(device), name)
        if direct:
            weight._map()
        return weight

    @classmethod
    def concatenate(
        cls,
        matrices: Sequence[torch.Tensor],
        *,
        dtype: WeightType | None = None,
        group_size: int | None = None,
        zero_points: bool | Sequence[torch.Tensor] = False,
        two_of_four: bool = False,
        prune: bool = False,
        sparse: bool | None = None,
        scales: Sequence[torch.Tensor] | None = None,
        block_scales: Sequence[torch.Tensor] | None = None,
        device: Device = None,
        direct: bool | None = None,
    ) -> "Weight":
        """One weight with the rows of several dense matrices, such as q, k and v."""
        direct = asked_for(direct)
        absent = [None] * len(matrices)
        points: Sequence[bool | torch.Tensor] = (
            [zero_points] * len(matrices) if isinstance(zero_points, bool) else zero_points
        )
        specs = [
            Spec(
                matrix,
                dtype,
                two_of_four,
                prune,
                of_rows,
                of_blocks,
                own_points,
                group_size,
                sparse,
            )
            for matrix, of_rows, of_blocks, own_points in zip(
                matrices, scales or absent, block_scales or absent, points, strict=True
            )
        ]
        packed = [spec.pack() for spec in specs]
        weight = cls._made_by(
            connect(specs[0].device if device is None and specs else device),
            libbsk.bsk_weight_concatenate,
            structs.pack_pointers(packed),
            len(specs),
            keep=(specs, packed),
        )
        if direct:
            weight._map()
        _warn_of_pruning(specs)
        return weight

    @property
    def direct(self) -> bool:
        """Whether calls with it run in this process. If not, the daemon serves them."""
        return self._is_mapped

    def publish(self, name: str, *, shared: bool = False) -> None:
        """Gives it a name, if it has none."""
        self._connection.call(
            libbsk.bsk_weight_publish, self._handle, c_text(name), structs.SHARED * shared
        )
        self._name = name

    def unpack(self, dtype: torch.dtype | None = None, device: Device = None) -> torch.Tensor:
        """The dense matrix or batch, by default on the weight's device, typed as by embedding()."""
        from ._embedding import unpack  # which imports this module

        return unpack(self, dtype, device)

    @classmethod
    def _of_spec(cls, connection: Connection, spec: Spec, model: int, layer: bytes) -> "Weight":
        weight = cls.__new__(cls)
        weight._create(connection, spec, model=model, layer=layer)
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

    def _create(
        self,
        connection: Connection,
        spec: Spec,
        trust_users: bool = False,
        model: int = 0,
        layer: bytes = b"",
    ) -> None:
        packed = spec.pack(trust_users, model, layer)
        self._hold(connection, libbsk.bsk_weight_create, packed, keep=(spec, layer))
        if spec.is_batch and len(self.shape) == 2:
            self.shape = (1, *self.shape)

    def _hold(
        self, connection: Connection, make: Callable[..., int], *arguments: object, keep: object
    ) -> None:
        handle, self._closer = connection.open_handle(
            self, libbsk.bsk_weight_close, make, *arguments, keep=keep
        )
        info = structs.WeightInfo(ctypes.sizeof(structs.WeightInfo))
        connection.call(libbsk.bsk_weight_get_info, handle, ctypes.byref(info))
        self.shape = (info.batch, info.rows, info.cols)[info.batch == 1 :]
        self.dtype = next(dtype for dtype, code in TYPE_CODES.items() if code == info.dtype)
        self.group_size = info.group_size or None
        self.has_zero_points = bool(info.flags & structs.ZERO_POINTS)
        self.nbytes = info.bytes
        self._block_scaled = bool(info.flags & structs.BLOCK_SCALED)
        self._two_of_four = bool(info.flags & structs.TWO_OF_FOUR)
        self._drops_zeros = bool(info.flags & structs.STORE_SPARSE)
        self._connection, self._handle, self._key = connection, handle, next(_keys)
        _by_key[self._key] = self

    def _map(self) -> None:
        self._connection.call(libbsk.bsk_weight_map, self._handle, keep=self)
        self._run_direct()

    def _take_handle(self, handle: int) -> None:
        """For one that is like its own, and is mapped in its place. The caller closes the old."""
        self._closer.detach()
        self._handle = handle
        self._closer = self._connection.own(self, libbsk.bsk_weight_close, handle)
        self._run_direct()

    def _run_direct(self) -> None:
        connection = self._connection
        self._is_mapped = connection.uses_direct = True
        if len(self.shape) == 2:
            self._fast_path = FastPath(
                connection, self._handle, self.shape, self.dtype, self._block_scaled
            )

    @classmethod
    def __torch_function__(cls, *_call: object) -> Any:
        """With this, torch.nn.TransformerEncoderLayer calls its layers, and not a fused kernel."""
        return NotImplemented

    def __repr__(self) -> str:
        groups = "" if self.group_size is None else f", group_size={self.group_size}"
        zero_points = ", zero_points=True" if self.has_zero_points else ""
        return f"Weight(shape={self.shape}, dtype={self.dtype}{groups}{zero_points})"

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
    """The packed copies of sparse tensors, while PyTorch's version counters are unchanged.

    A tensor that is used both direct and served has a copy for each.
    """

    def __init__(self) -> None:
        self._by_id: dict[tuple[int, bool], tuple[int, Weight, int, object]] = {}

    def clear(self) -> None:
        self._by_id.clear()

    def __call__(self, tensor: torch.Tensor, direct: bool = False) -> Weight:
        key = id(tensor), direct
        known = self._by_id.get(key)
        is_fresh = known is not None and known[0] == tensor._version
        is_held = known is not None and (direct or known[2] == known[1]._connection.instance)
        if known and is_fresh and is_held and known[1]._connection.is_usable(direct):
            check_computed(tensor, "a sparse tensor is to be packed")
            return known[1]
        if tensor.dtype not in HALVES:
            raise TypeError(
                f"the sparse tensor is {tensor.dtype}; "
                "bsk multiplies float16 and bfloat16, so convert both operands"
            )
        weight = Weight(tensor, direct=direct)
        if not tensor.is_inference():  # which has no counter
            self._by_id[key] = (
                tensor._version,
                weight,
                weight._connection.instance,  # the next daemon has no weight without a name
                weakref.ref(tensor, lambda _: self._by_id.pop(key, None)),
            )
        return weight


snapshot_of = _Snapshots()
os.register_at_fork(after_in_child=snapshot_of.clear)
