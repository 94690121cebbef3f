"""What a call asks for, before its tensors have their addresses."""

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ._connection import Connection
from ._structs import NO_TENSOR, pack_tensor

Operands = tuple[torch.Tensor | None, ...]


class Encoder:
    """Collects jobs, and keeps alive what they point to."""

    def __init__(self, address: Callable[[torch.Tensor], int]) -> None:
        self.jobs: list[bytes] = []
        self.kept: list[bytes] = []
        self._address = address

    def tensor(self, tensor: torch.Tensor | None, transposed: bool = False) -> bytes:
        if tensor is None:
            return NO_TENSOR
        return pack_tensor(tensor, self._address(tensor), transposed)


class Work(NamedTuple):
    connection: Connection | None  # that of its weights, if it has any
    direct: bool | None  # None follows its chain, and is served alone
    inputs: Operands
    outputs: Operands
    encode: Callable[[Encoder], None]  # which keeps its weights alive
    slots: torch.Tensor | None = None  # of an append, which writes only these in its caches
    caches: Operands = ()  # among the outputs


def present(operands: Operands) -> list[torch.Tensor]:
    return [tensor for tensor in operands if tensor is not None]


def encode(works: Sequence[Work], address: Callable[[torch.Tensor], int]) -> Encoder:
    encoder = Encoder(address)
    for work in works:
        work.encode(encoder)
    return encoder


def extent(tensor: torch.Tensor) -> range:
    """The addresses from its first byte to its last."""
    if not tensor.numel():
        return range(0)
    last = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


class AddressSet:
    """`extents` are in order, and those that overlapped have been joined."""

    def __init__(self) -> None:
        self.extents: list[range] = []

    def add(self, own: range) -> None:
        if own:
            place = self._overlapping(own)
            joined = [own, *self.extents[place]]
            start, stop = min(each.start for each in joined), max(each.stop for each in joined)
            self.extents[place] = [range(start, stop)]

    def overlaps(self, own: range) -> bool:
        return bool(own and self.extents[self._overlapping(own)])

    def _overlapping(self, own: range) -> slice:
        return slice(
            bisect.bisect_right(self.extents, own.start, key=lambda each: each.stop),
            bisect.bisect_left(self.extents, own.stop, key=lambda each: each.start),
        )
