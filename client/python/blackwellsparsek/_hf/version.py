"""One version of a model as a process reads it, which survives a fork and a pickle."""

import os
import weakref
from functools import cached_property
from typing import Any

import torch

from .._embedding import device_for_unpacking, embedding, unpack
from .._gemm import RESULT_TYPES, linear_of_any_type
from .._layer_mode import ModeChoice
from .._library import NOT_FOUND, Error
from .._model import Model
from .._threads import interruptibly
from .._weight import Weight, connect
from .files import identity_of

_WITHIN_FP16 = 2**15

_versions: weakref.WeakSet["Version"] = weakref.WeakSet()


class Version:
    """A forked child or a copy opens the same version again, which some process must still hold."""

    def __init__(
        self, snapshot: Model, device: torch.device, choice: ModeChoice, fast_accumulation: bool
    ) -> None:
        self.snapshot = snapshot
        self.name, self.identity = snapshot.name, identity_of(snapshot)
        self.device, self.choice, self.fast_accumulation = device, choice, fast_accumulation
        self.layers: dict[str, Layer] = {}
        _versions.add(self)

    @property
    def number(self) -> int:
        return self.identity[1]

    @cached_property
    def snapshot(self) -> Model:
        connection = connect(self.device)
        try:
            snapshot = Model.open(connection, self.name, self.number)
            if identity_of(snapshot) == self.identity:
                return snapshot
        except Error as error:
            if error.status != NOT_FOUND:
                raise
        raise Error(
            f'the daemon no longer has version {self.number} of "{self.name}", which this model '
            "was copied from; call bsk.refresh(model), or bsk.open_model()",
            NOT_FOUND,
        )

    def layer(self, name: str) -> "Layer":
        if name not in self.layers:
            self.layers[name] = Layer(self, name, self.snapshot.weight(name))
        return self.layers[name]

    def map(self, is_on_cpu: bool) -> None:
        """Maps the weights, if the model is to run direct."""
        weights = [layer.weight for layer in self.layers.values()]

        def map_all() -> None:
            for weight in weights:
                if not weight.direct:
                    self.choice.apply_to(weight, is_on_cpu)

        interruptibly(map_all)
        if weights and not self.choice.waits_for_cuda:
            self.choice.warn_if_slow(weights[-1], stacklevel=1)

    def may_be_in_a_graph(self) -> bool:
        """libbsk counts only the graphs that have served jobs."""
        snapshot = vars(self).get("snapshot")
        connection = snapshot and snapshot.connection
        return bool(connection and (connection.uses_direct or connection.is_in_a_graph()))

    def become(self, later: "Version") -> bool:
        """Maps the weights of a version with the same layers in place of its own, if it can."""
        if "snapshot" not in vars(self):  # after a fork
            return False
        if not later.snapshot.replace({name: layer.weight for name, layer in self.layers.items()}):
            return False
        self.snapshot.close_soon()
        self.snapshot, self.identity = later.snapshot, later.identity
        return True

    def forget_handles(self) -> None:
        """That closes them. Its layers refer to it, so they would wait for a collection."""
        vars(self).pop("snapshot", None)
        for layer in self.layers.values():
            vars(layer).pop("weight", None)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "snapshot"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _versions.add(self)


class Layer:
    """One of a version's weights. It may be fused from several matrices, such as q, k and v."""

    has_large_inputs = False  # which FP16 cannot hold

    def __init__(self, version: Version, name: str, weight: Weight) -> None:
        self.version, self.name, self.weight = version, name, weight
        self.shape = weight.shape

    @cached_property
    def weight(self) -> Weight:
        weight = self.version.snapshot.weight(self.name)
        self.version.choice.apply_to(weight, self.version.device.type == "cpu")
        return weight

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if self.has_large_inputs and x.dtype == torch.float32:
            scales = (x.abs().amax(-1, keepdim=True) / _WITHIN_FP16).clamp_min(1)
            y = linear_of_any_type(x / scales, self.weight, None, self.version.fast_accumulation)
            return y * scales if bias is None else bias.addcmul(y, scales)
        return linear_of_any_type(x, self.weight, bias, self.version.fast_accumulation)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "weight"}


class Rows:
    """A matrix that is some rows of a layer's weight, or their transpose."""

    _unpacked: "weakref.ref[torch.Tensor] | None" = None
    _unpacked_as: object = None

    def __init__(self, layer: Layer, first: int, count: int, transposed: bool) -> None:
        self.layer, self.first, self.count, self.transposed = layer, first, count, transposed
        *batch, rows, cols = layer.shape
        self.is_whole = count == rows
        self.shape = (*batch, cols, count) if transposed else (*batch, count, cols)

    def transpose(self) -> "Rows":
        return Rows(self.layer, self.first, self.count, not self.transposed)

    def read(self, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        exact = dtype if dtype in RESULT_TYPES else torch.float32
        if self.is_whole:
            rows = unpack(self.layer.weight, exact, device)
        else:
            ids = torch.arange(self.first, self.first + self.count, device=device)
            rows = embedding(ids, self.layer.weight, out_dtype=exact)
        return (rows.mT.contiguous() if self.transposed else rows).to(dtype)

    def read_once(self, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """Tied parameters get one tensor, as they do in any other state dict."""
        known = self._unpacked() if self._unpacked else None
        wanted = self.layer.version.identity, dtype, device
        if known is None or known._version or self._unpacked_as != wanted:
            with torch.inference_mode(False):
                known = self.read(dtype, device_for_unpacking(device)).data  # a new version counter
            self._unpacked, self._unpacked_as = weakref.ref(known), wanted
        return known

    def __repr__(self) -> str:
        weight, version = self.layer.weight, self.layer.version
        return f"{version.name}/{self.layer.name}, {weight}, {version.choice.describe(weight)}"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_unpacked"}


def _forget_all_handles() -> None:
    for version in list(_versions):
        version.forget_handles()


os.register_at_fork(after_in_child=_forget_all_handles)
