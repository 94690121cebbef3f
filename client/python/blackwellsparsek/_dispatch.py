"""Gets jobs to the daemon: on the current stream for CUDA tensors, and by a copy for CPU ones."""

import contextlib
import ctypes
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, ParamSpec

import torch

from ._connection import Connection
from ._library import libbsk
from ._structs import NO_TENSOR, pack_pointers, pack_tensor

_ALIGNMENT = 256

Operands = tuple[torch.Tensor | None, ...]
P = ParamSpec("P")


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
    connection: Connection
    inputs: Operands
    outputs: Operands
    encode: Callable[[Encoder], None]  # which keeps its weights alive


def _present(operands: Operands) -> list[torch.Tensor]:
    return [tensor for tensor in operands if tensor is not None]


def _encode(works: Sequence[Work], address: Callable[[torch.Tensor], int]) -> Encoder:
    encoder = Encoder(address)
    for work in works:
        work.encode(encoder)
    return encoder


def _run_on_stream(works: Sequence[Work], index: int) -> None:
    if index != torch._C._cuda_getDevice():
        with torch.cuda.device(index):
            return _run_on_stream(works, index)
    connection = works[0].connection
    encoder = _encode(works, torch.Tensor.data_ptr)
    stream = torch._C._cuda_getCurrentRawStream(index)
    return connection.expect(
        libbsk.bsk_dispatch(
            connection.client, pack_pointers(encoder.jobs), len(encoder.jobs), stream
        )
    )


def _extents(tensors: list[torch.Tensor]) -> dict[int, range]:
    """The addresses that they cover in each storage."""
    extents: dict[int, range] = {}
    for tensor in filter(torch.Tensor.numel, tensors):
        last = sum(
            (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        own = range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())
        key = tensor.untyped_storage().data_ptr()
        known = extents.get(key, own)
        extents[key] = range(min(known.start, own.start), max(known.stop, own.stop))
    return extents


def _run_on_copies(works: Sequence[Work]) -> None:
    connection = works[0].connection
    outputs = [tensor for work in works for tensor in _present(work.outputs)]
    extents = _extents(outputs + [tensor for work in works for tensor in _present(work.inputs)])
    with connection.staging_lock:
        place = connection.staging(sum(len(extent) + _ALIGNMENT for extent in extents.values()))
        shifts = {}
        for key, extent in extents.items():
            place += (extent.start - place) % _ALIGNMENT
            ctypes.memmove(place, extent.start, len(extent))
            shifts[key] = place - extent.start
            place += len(extent)
        encoder = _encode(
            works,
            lambda tensor: tensor.data_ptr() + shifts.get(tensor.untyped_storage().data_ptr(), 0),
        )
        connection.expect(
            libbsk.bsk_dispatch_and_wait(
                connection.client, pack_pointers(encoder.jobs), len(encoder.jobs)
            )
        )
        for key, extent in _extents(outputs).items():
            ctypes.memmove(extent.start, extent.start + shifts[key], len(extent))


def _run(works: Sequence[Work]) -> None:
    first = works[0].inputs[0]
    assert first is not None
    device = first.device
    for _, inputs, outputs, _ in works:
        for tensor in inputs + outputs:
            if tensor is not None and tensor.device != device:
                raise ValueError(
                    f"the tensors must be on one device, not on {device} and {tensor.device}"
                )
    if first.is_cuda:
        _run_on_stream(works, device.index)
    elif first.is_cpu:
        _run_on_copies(works)
    else:
        raise ValueError(f"bsk takes CUDA and CPU tensors, not those on {device}")


class _Chain(threading.local):
    works: list[Work] | None = None


_chain = _Chain()


@contextlib.contextmanager
def _gathering() -> Iterator[None]:
    works: list[Work] = []
    _chain.works = works
    try:
        yield
    finally:
        _chain.works = None
    if any(work.connection is not works[0].connection for work in works):
        raise ValueError("the weights of a chain must be on one device of one daemon")
    if works:
        _run(works)


def chain() -> contextlib.AbstractContextManager[None]:
    """Makes the bsk calls in a `with` block one hand-off.

    They run in order as the block ends. Until then only other bsk calls may use their results, and
    nothing may change their inputs. Under torch.compile each call is a hand-off of its own.
    """
    if torch.compiler.is_compiling() or _chain.works is not None:
        return contextlib.nullcontext()
    return _gathering()


def copied(x: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Returns `result`, which PyTorch has made from `x`, unless a chain has yet to fill `x`."""
    if not torch.compiler.is_compiling() and _chain.works and not _shares_storage(x, result):
        pending = (tensor for work in _chain.works for tensor in _present(work.outputs))
        if any(_shares_storage(x, tensor) for tensor in pending):
            raise ValueError(
                "x must be copied to another type or layout, but its chain has not run yet"
            )
    return result


def _shares_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def operator(*outputs: str) -> Callable[[Callable[P, Work]], Callable[P, None]]:
    """Makes a function that describes work into one that does it, and a custom op of the same name.

    The op writes the arguments that `outputs` names. Eager calls skip PyTorch's dispatcher, which
    costs more than the rest of a call.
    """

    def decorate(describe: Callable[P, Work]) -> Callable[P, None]:
        def run_now(*args: P.args, **kwargs: P.kwargs) -> None:
            if _chain.works is not None:
                raise RuntimeError("a compiled function cannot run inside bsk.chain()")
            _run((describe(*args, **kwargs),))

        schema = torch.library.infer_schema(_returning_nothing(describe), mutates_args=outputs)
        op = torch.library.custom_op(
            f"bsk::{describe.__name__.lstrip('_')}", run_now, mutates_args=outputs, schema=schema
        )

        def call(*args: P.args, **kwargs: P.kwargs) -> None:
            if torch.compiler.is_compiling():
                op(*args, **kwargs)
            elif _chain.works is None:
                _run((describe(*args, **kwargs),))
            else:
                _chain.works.append(describe(*args, **kwargs))

        return call

    return decorate


def _returning_nothing(function: Callable[..., Work]) -> Callable[..., None]:
    def stand_in() -> None: ...

    stand_in.__signature__ = inspect.signature(function).replace(return_annotation=None)  # type: ignore[attr-defined]
    return stand_in


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, _source: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(_ctx: Any, *_gradients: torch.Tensor) -> Any:
        raise RuntimeError("bsk is for inference only, and has no gradients; use torch.no_grad()")


def without_gradient(result: torch.Tensor, *sources: object) -> torch.Tensor:
    """The same tensor, which raises if a gradient is to flow from it to a source."""
    if torch.is_grad_enabled():
        for source in sources:
            if isinstance(source, torch.Tensor) and source.requires_grad:
                result = _NoGradient.apply(result, source)  # type: ignore[no-untyped-call]
    return result
