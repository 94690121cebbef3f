"""Runs jobs on CPU tensors, by copying them to memory that the daemon shares, and back."""

import bisect
import ctypes
import threading
from collections.abc import Callable, Sequence

import torch

from ._connection import Connection
from ._library import libbsk
from ._structs import pack_pointers
from ._threads import interruptibly
from ._work import AddressSet, Work, encode, extent, present

_ALIGNMENT = 256


def _bytes_like(tensor: torch.Tensor, address: int) -> torch.Tensor:
    """The memory at `address` in the tensor's layout, with a last axis for each element's bytes."""
    size = tensor.element_size()
    memory = (ctypes.c_char * len(extent(tensor))).from_address(address)
    return torch.frombuffer(memory, dtype=torch.uint8).as_strided(
        (*tensor.shape, size), (*(size * stride for stride in tensor.stride()), 1)
    )


class Copies:
    """Tensors that share memory have copies that do."""

    def __init__(self, tensors: list[torch.Tensor], allocate: Callable[[int], int]) -> None:
        addresses = AddressSet()
        for tensor in tensors:
            addresses.add(extent(tensor))
        extents = addresses.extents
        place = allocate(sum(len(own) + _ALIGNMENT for own in extents))
        self._starts = [own.start for own in extents]
        self._shifts = []
        for own in extents:
            place += (own.start - place) % _ALIGNMENT
            ctypes.memmove(place, own.start, len(own))
            self._shifts.append(place - own.start)
            place += len(own)

    def address(self, tensor: torch.Tensor) -> int:
        if not tensor.numel():
            return 0
        return tensor.data_ptr() + self._shifts[bisect.bisect(self._starts, tensor.data_ptr()) - 1]

    def copy_back(self, work: Work) -> None:
        """Only what it wrote, because another thread may be writing what lies between."""
        for tensor in filter(torch.Tensor.numel, present(work.outputs)):
            is_cache = any(tensor is cache for cache in work.caches)
            if not is_cache and len(extent(tensor)) == tensor.nbytes:
                ctypes.memmove(tensor.data_ptr(), self.address(tensor), tensor.nbytes)
                continue
            own = _bytes_like(tensor, tensor.data_ptr())
            copy = _bytes_like(tensor, self.address(tensor))
            if is_cache and work.slots is not None:
                slots = work.slots[work.slots >= 0].long()
                rows = slots // tensor.shape[1], slots % tensor.shape[1]
                own[rows] = copy[rows]
            else:
                own.copy_(copy)


def run_on_copies(connection: Connection, works: Sequence[Work]) -> None:
    """Jobs that are interrupted keep the staging memory until they end, and write nothing."""
    connection.check_process()
    writing, is_wanted = threading.Lock(), True

    def run() -> None:
        tensors = [tensor for work in works for tensor in present(work.inputs + work.outputs)]
        with connection.staging_lock:
            if not is_wanted:
                return
            connection.uses_served = True
            connection.recover()
            copies = Copies(tensors, connection.staging)
            encoder = encode(works, copies.address)
            connection.expect(
                libbsk.bsk_dispatch_and_wait(
                    connection.client, pack_pointers(encoder.jobs), len(encoder.jobs)
                )
            )
            with writing:
                for work in works if is_wanted else ():
                    copies.copy_back(work)

    try:
        interruptibly(run)
    finally:
        with writing:
            is_wanted = False
