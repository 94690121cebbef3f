"""Sets of named weights and files that change all at once. Each is on one device."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _structs as structs
from ._connection import Connection
from ._library import NOT_FOUND, UNSUPPORTED, Error, c_text, libbsk
from ._spec import Spec
from ._threads import interruptibly
from ._weight import Weight


class Model:
    """A handle on a model. Layer `L` is the weight named `name`/`L`."""

    def __init__(
        self, connection: Connection, name: str, make: Callable[..., int], *arguments: object
    ) -> None:
        self.connection, self.name = connection, name
        self._added: dict[str, Weight] = {}
        self._handle, self.close = connection.open_handle(
            self, libbsk.bsk_model_close, make, c_text(name), *arguments
        )

    @classmethod
    def create(
        cls,
        connection: Connection,
        name: str,
        shared: bool = False,
        trust_users: bool = False,
        exclusive: bool = False,
    ) -> "Model":
        """An empty one, which nobody sees until it is published."""
        flags = structs.SHARED * shared | structs.TRUSTS_USERS * trust_users
        return cls(connection, name, libbsk.bsk_model_create, flags | structs.EXCLUSIVE * exclusive)

    @classmethod
    def open(cls, connection: Connection, name: str, version: int = 0) -> "Model":
        """A snapshot, which a later publish() does not change. The default is the current one."""
        if version:
            return cls(connection, name, libbsk.bsk_model_open_version, version)
        return cls(connection, name, libbsk.bsk_model_open)

    def close_soon(self) -> None:
        """This does not wait for the handles that are being closed already."""
        if self.close.detach():
            self.connection.close_soon(libbsk.bsk_model_close, [self._handle])

    def info(self) -> structs.ModelInfo:
        info = structs.ModelInfo(ctypes.sizeof(structs.ModelInfo))
        self.connection.call(libbsk.bsk_model_get_info, self._handle, ctypes.byref(info))
        return info

    def add(self, layer: str, weight: Weight) -> None:
        self.connection.call(
            libbsk.bsk_model_add_weight, self._handle, c_text(layer), weight._handle
        )
        self._added[layer] = weight

    def add_file(self, name: str, data: bytes) -> None:
        self.connection.call(libbsk.bsk_model_add_file, self._handle, c_text(name), data, len(data))

    def pack(self, layer: str, spec: Spec) -> Weight:
        """Adds a new weight, which shares allocations with the model's other small ones."""
        weight = Weight._of_spec(self.connection, spec, self._handle, c_text(layer))
        self.add(layer, weight)
        return weight

    def carry_over(self, weight: Weight) -> None:
        """Adds a weight that this process had under the model's name, if its layer is free."""
        ours, theirs, name = self.connection, weight._connection, weight._name or ""
        layer = name.removeprefix(f"{self.name}/")
        same_device = (theirs.instance, theirs.uuid) == (ours.instance, ours.uuid)
        if same_device and layer != name and layer not in self._added:
            self.add(layer, weight if theirs is ours else Weight._open_on(ours, name))

    def publish(self) -> None:
        self.connection.call(libbsk.bsk_model_publish, self._handle)
        for layer, weight in self._added.items():
            weight._name = f"{self.name}/{layer}"

    def weight(self, layer: str) -> Weight:
        weight = Weight._made_by(
            self.connection, libbsk.bsk_model_get_weight, self._handle, c_text(layer)
        )
        weight._name = f"{self.name}/{layer}"
        return weight

    def replace(self, weights: dict[str, Weight]) -> bool:
        """Makes mapped weights stand for its layers, at their addresses. False if it cannot."""
        connection, array = self.connection, ctypes.c_uint64 * len(weights)
        if not all(each.direct and each._connection is connection for each in weights.values()):
            return False

        def open_and_remap() -> bool:
            old, new = [weight._handle for weight in weights.values()], array()
            try:
                for index, layer in enumerate(weights):
                    place = ctypes.byref(new, index * ctypes.sizeof(ctypes.c_uint64))
                    connection.call(libbsk.bsk_model_get_weight, self._handle, c_text(layer), place)
                connection.call(libbsk.bsk_weight_remap, array(*old), new, len(old))
            except Error as error:
                connection.close_soon(libbsk.bsk_weight_close, list(filter(None, new)))
                if error.status != UNSUPPORTED:
                    raise
                return False
            for weight, handle in zip(weights.values(), new, strict=True):
                weight._take_handle(handle)
            connection.close_soon(libbsk.bsk_weight_close, old)
            return True

        return interruptibly(open_and_remap)

    @contextlib.contextmanager
    def file(self, name: str) -> Iterator[Path | None]:
        """A path that leads to one of its files during the block. None if there is no such file."""
        fd = ctypes.c_int(-1)
        try:
            self.connection.call(
                libbsk.bsk_model_open_file, self._handle, c_text(name), ctypes.byref(fd)
            )
        except Error as error:
            if error.status != NOT_FOUND:
                raise
            yield None
            return
        try:
            yield Path(f"/proc/self/fd/{fd.value}")
        finally:
            os.close(fd.value)

    def read(self, name: str) -> bytes | None:
        with self.file(name) as path:
            return path.read_bytes() if path else None
