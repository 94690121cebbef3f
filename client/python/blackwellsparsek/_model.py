"""Sets of named weights that change all at once. Each is on one device."""

from collections.abc import Callable

from . import _structs as structs
from ._connection import Connection
from ._library import c_text, libbsk
from ._weight import Weight


class Model:
    """A handle on a model. Layer `L` is the weight named `name`/`L`."""

    def __init__(
        self, connection: Connection, name: str, make: Callable[..., int], *arguments: object
    ) -> None:
        self._connection, self._name = connection, name
        self._added: dict[str, Weight] = {}
        self._handle, self.close = connection.open_handle(
            self, libbsk.bsk_model_close, make, c_text(name), *arguments
        )

    @classmethod
    def create(cls, connection: Connection, name: str, shared: bool) -> "Model":
        """An empty one, which nobody sees until it is published."""
        return cls(connection, name, libbsk.bsk_model_create, structs.SHARED * shared)

    @classmethod
    def open(cls, connection: Connection, name: str) -> "Model":
        """A snapshot, which a later publish() does not change."""
        return cls(connection, name, libbsk.bsk_model_open)

    def add(self, layer: str, weight: Weight) -> None:
        self._connection.call(
            libbsk.bsk_model_add_weight, self._handle, c_text(layer), weight._handle
        )
        self._added[layer] = weight

    def carry_over(self, weight: Weight) -> None:
        """Adds a weight that this process had under the model's name, if its layer is free."""
        ours, theirs, name = self._connection, weight._connection, weight._name or ""
        layer = name.removeprefix(f"{self._name}/")
        same_device = (theirs.instance, theirs.uuid) == (ours.instance, ours.uuid)
        if same_device and layer != name and layer not in self._added:
            self.add(layer, weight if theirs is ours else Weight._open_on(ours, name))

    def publish(self) -> None:
        self._connection.call(libbsk.bsk_model_publish, self._handle)
        for layer, weight in self._added.items():
            weight._name = f"{self._name}/{layer}"

    def weight(self, layer: str) -> Weight:
        weight = Weight._made_by(
            self._connection, libbsk.bsk_model_get_weight, self._handle, c_text(layer)
        )
        weight._name = f"{self._name}/{layer}"
        return weight
