"""Packs a model's layers, several at a time."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ._loss import Energy
from ._spec import Spec
from ._threads import Call
from ._weight import Weight

_AT_ONCE = 8  # weights that the daemon may pack side by side


@contextlib.contextmanager
def errors_naming(layer: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.args = (f"{layer}: {error}",)
        raise


def pack_layers(
    layers: Iterable[str],
    make_spec: Callable[[str], Spec],
    packer_for: Callable[[Spec], Callable[[str, Spec], Weight]],
) -> Iterator[tuple[str, Weight, Energy]]:
    """The two functions run on this thread. What `packer_for` returns runs on another."""
    under_way: deque[tuple[str, Spec, Call[Weight]]] = deque()

    def finish_oldest() -> tuple[str, Weight, Energy]:
        layer, spec, call = under_way.popleft()
        with errors_naming(layer):
            return layer, call.result(), spec.energy()

    for layer in layers:
        if len(under_way) == _AT_ONCE:
            yield finish_oldest()
        with errors_naming(layer):
            spec = make_spec(layer)
            pack = packer_for(spec)
        under_way.append((layer, spec, Call(partial(pack, layer, spec))))
    while under_way:
        yield finish_oldest()
