"""Calls that the daemon checks once, and then runs many times, on its own copies of CPU tensors."""

import ctypes
from collections.abc import Sequence

import torch

from ._connection import Connection
from ._library import libbsk
from ._staging import Copies
from ._structs import HOST_MEMORY, pack_pointers
from ._work import Work, encode, present


class Plan:
    """The tensors give the copies their first values. read() and write() reach the copies."""

    def __init__(self, connection: Connection, works: Sequence[Work]) -> None:
        connection.check_process()
        self._connection = connection
        tensors = [tensor for work in works for tensor in present(work.inputs + work.outputs)]
        self._copies = Copies(tensors, self._allocate)
        encoder = encode(works, self._copies.address)
        jobs = pack_pointers(encoder.jobs), len(encoder.jobs)
        self._handle, _ = connection.open_handle(
            self, libbsk.bsk_plan_destroy, libbsk.bsk_plan_create, *jobs, keep=(works, encoder)
        )

    def _allocate(self, size: int) -> int:
        address, _ = self._connection.open_handle(
            self, libbsk.bsk_free, libbsk.bsk_alloc, HOST_MEMORY, size
        )
        return address

    def run(self) -> None:
        self._connection.call(libbsk.bsk_plan_run, self._handle, keep=self)

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        """What a contiguous tensor's copy holds now."""
        values = torch.empty_like(tensor)
        ctypes.memmove(values.data_ptr(), self._copies.address(tensor), tensor.nbytes)
        return values

    def write(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        source = torch.empty_like(tensor).copy_(values)
        ctypes.memmove(self._copies.address(tensor), source.data_ptr(), tensor.nbytes)
