"""Calls that the daemon checks once, and then runs many times, with no help from this process."""

import ctypes
from collections.abc import Sequence

import torch

from ._connection import Connection
from ._library import libbsk
from ._staging import Copies
from ._structs import HOST_MEMORY, pack_pointers
from ._threads import interruptibly
from ._work import Work, encode, present


class Plan:
    """It works on GPU tensors where they lie, and on copies of CPU tensors.

    It is not ordered with any stream.
    """

    def __init__(self, connection: Connection, works: Sequence[Work]) -> None:
        connection.check_process()
        self._connection, connection.uses_served = connection, True
        tensors = [tensor for work in works for tensor in present(work.inputs + work.outputs)]
        self._copies = Copies([tensor for tensor in tensors if tensor.is_cpu], self._allocate)
        encoder = encode(works, self._address)
        jobs = pack_pointers(encoder.jobs), len(encoder.jobs)
        interruptibly(lambda: self._register([tensor for tensor in tensors if tensor.is_cuda]))
        self._handle, _ = connection.open_handle(
            self, libbsk.bsk_plan_destroy, libbsk.bsk_plan_create, *jobs, keep=(works, encoder)
        )

    def _allocate(self, size: int) -> int:
        address, _ = self._connection.open_handle(
            self, libbsk.bsk_free, libbsk.bsk_alloc, HOST_MEMORY, size
        )
        return address

    def _register(self, tensors: list[torch.Tensor]) -> None:
        """Their storages stay alive for as long as they are registered."""
        registered: dict[int, torch.UntypedStorage] = {}

        def unregister(client: int, _handle: int) -> int:
            while registered:
                address, storage = registered.popitem()
                libbsk.bsk_unregister_range(client, address, storage.nbytes())
            return 0

        connection = self._connection
        connection.own(self, unregister, 0)
        connection.recover()
        for storage in (tensor.untyped_storage() for tensor in tensors):
            address = storage.data_ptr()
            if address not in registered:
                connection.expect(
                    libbsk.bsk_register_range(connection.client, address, storage.nbytes())
                )
                registered[address] = storage

    def _address(self, tensor: torch.Tensor) -> int:
        return self._copies.address(tensor) if tensor.is_cpu else tensor.data_ptr()

    def run(self) -> None:
        self._connection.call(libbsk.bsk_plan_run, self._handle, keep=self)

    def read_ids(self, tensor: torch.Tensor) -> list[int]:
        """What the copy of a contiguous int64 CPU tensor holds now."""
        return (ctypes.c_int64 * len(tensor)).from_address(self._address(tensor))[:]

    def write(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        """Sets what the next run finds in a contiguous tensor. `values` are like it, on the CPU."""
        if tensor.is_cpu:
            ctypes.memmove(self._address(tensor), values.data_ptr(), tensor.nbytes)
        else:
            with torch.inference_mode():  # in which the tensor may have been made
                tensor.copy_(values)
            torch.cuda.current_stream(tensor.device).synchronize()
