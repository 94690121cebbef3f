"""Gets jobs to the daemon, one call at a time or as a chain."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec

import torch

from ._library import TIMEOUT, libbsk
from ._staging import run_on_copies
from ._structs import pack_pointers
from ._work import Work, encode, extent, overlap, present

P = ParamSpec("P")


def _run_on_stream(works: Sequence[Work], index: int) -> None:
    if index != torch._C._cuda_getDevice():
        with torch.cuda.device(index):
            return _run_on_stream(works, index)
    connection = works[0].connection
    encoder = encode(works, torch.Tensor.data_ptr)
    jobs, count = pack_pointers(encoder.jobs), len(encoder.jobs)
    stream = torch._C._cuda_getCurrentRawStream(index)
    status = libbsk.bsk_try_dispatch(connection.client, jobs, count, stream)
    if status == TIMEOUT:
        connection.call(libbsk.bsk_prepare_dispatch, jobs, count, stream, keep=(works, encoder))
        status = libbsk.bsk_dispatch(connection.client, jobs, count, stream)
    return connection.expect(status)


def _run(works: Sequence[Work]) -> None:
    first = works[0].inputs[0]
    assert first is not None
    device = first.device
    for work in works:
        for tensor in work.inputs + work.outputs:
            if tensor is not None and tensor.device != device:
                raise ValueError(
                    f"the tensors must be on one device, not on {device} and {tensor.device}"
                )
        for tensor in work.outputs:
            if tensor is not None:
                torch._C._increment_version((tensor,))
    if first.is_cuda:
        _run_on_stream(works, device.index)
    elif first.is_cpu:
        run_on_copies(works)
    else:
        raise ValueError(f"bsk takes CUDA and CPU tensors, not those on {device}")


def _has_changed(tensor: torch.Tensor, version: int) -> bool:
    """A version also moves with writes to the rest of the storage, and with without_gradient()."""
    return (
        tensor._version != version
        and not tensor.requires_grad
        and tensor.nbytes == tensor.untyped_storage().nbytes()
    )


class _Chain:
    """Calls that have yet to run."""

    def __init__(self) -> None:
        self._works: list[Work] = []
        self._versions: list[tuple[torch.Tensor, int]] = []

    def add(self, work: Work) -> None:
        self._works.append(work)
        for tensor in work.inputs + work.outputs:
            if tensor is not None and not tensor.is_inference():  # which has no version
                self._versions.append((tensor, tensor._version))

    def will_write(self, tensor: torch.Tensor) -> bool:
        own = extent(tensor)
        return any(
            overlap(own, extent(output)) for work in self._works for output in present(work.outputs)
        )

    def run(self) -> None:
        works, versions = self._works, self._versions
        self._works, self._versions = [], []
        if any(work.connection is not works[0].connection for work in works):
            raise ValueError("the weights of a chain must be on one device of one daemon")
        for tensor, version in versions:
            if _has_changed(tensor, version):
                raise RuntimeError(
                    f"a tensor {list(tensor.shape)} was changed in place before its chain had run; "
                    "change it after the `with` block"
                )
        if works:
            _run(works)


class _PerThread(threading.local):
    chain: _Chain | None = None


_thread = _PerThread()


@contextlib.contextmanager
def _gathering() -> Iterator[None]:
    _thread.chain = gathered = _Chain()
    try:
        yield
    finally:
        _thread.chain = None
    gathered.run()


def chain() -> contextlib.AbstractContextManager[None]:
    """Makes the bsk calls in a `with` block one hand-off.

    They run in order as the block ends. Until then only other bsk calls may use their results, and
    nothing may change their inputs. Under torch.compile each call is a hand-off of its own.
    """
    if torch.compiler.is_compiling() or _thread.chain is not None:
        return contextlib.nullcontext()
    return _gathering()


@contextlib.contextmanager
def _pausing(gathered: _Chain) -> Iterator[None]:
    gathered.run()
    _thread.chain = None
    try:
        yield
    finally:
        _thread.chain = gathered


def unchained() -> contextlib.AbstractContextManager[None]:
    """For a call that PyTorch must help with: it runs at once, after the chain's earlier ones."""
    if torch.compiler.is_compiling() or _thread.chain is None:
        return contextlib.nullcontext()
    return _pausing(_thread.chain)


def check_computed(tensor: torch.Tensor, use: str) -> None:
    """Raises if this thread's chain has yet to fill the tensor."""
    if _thread.chain is None:
        return
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    if _thread.chain.will_write(tensor):
        raise ValueError(f"{use}, but its chain has not run yet; do that after the `with` block")


def copied(x: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Returns `result`, which PyTorch has made from `x`, unless a chain has yet to fill `x`."""
    if not torch.compiler.is_compiling() and _thread.chain and result.data_ptr() != x.data_ptr():
        check_computed(x, "x must be copied to another type or layout")
    return result


def _run_resolved(describe: Callable[..., Work], args: Sequence[Any], outputs: list[int]) -> None:
    """For negative views, whose memory holds the opposites of their values."""
    with unchained(), torch.no_grad():
        plain = [arg.resolve_neg() if isinstance(arg, torch.Tensor) else arg for arg in args]
        _run((describe(*plain),))
        for place in outputs:
            if plain[place] is not args[place]:
                args[place].copy_(plain[place])


def operator(*outputs: str) -> Callable[[Callable[P, Work]], Callable[P, None]]:
    """Makes a function that describes work into one that does it, and a custom op of the same name.

    The op writes the arguments that `outputs` names. Eager calls give their arguments by position,
    and skip PyTorch's dispatcher, which costs more than the rest of a call.
    """

    def decorate(describe: Callable[P, Work]) -> Callable[P, None]:
        def run_now(*args: P.args, **kwargs: P.kwargs) -> None:
            if _thread.chain is not None:
                raise RuntimeError("a compiled function cannot run inside bsk.chain()")
            _run((describe(*args, **kwargs),))

        schema = torch.library.infer_schema(_returning_nothing(describe), mutates_args=outputs)
        op = torch.library.custom_op(
            f"bsk::{describe.__name__.lstrip('_')}", run_now, mutates_args=outputs, schema=schema
        )
        parameters = inspect.signature(describe).parameters
        output_places = [list(parameters).index(name) for name in outputs]
        tensor_places = [
            place
            for place, parameter in enumerate(parameters.values())
            if parameter.annotation in (torch.Tensor, torch.Tensor | None)
        ]

        def call(*args: P.args, **kwargs: P.kwargs) -> None:
            if torch.compiler.is_compiling():
                op(*args, **kwargs)
                return
            for place in tensor_places:
                tensor: Any = args[place]
                if tensor is not None and tensor.is_neg():
                    _run_resolved(describe, args, output_places)
                    return
            work = describe(*args, **kwargs)
            if _thread.chain is None:
                _run((work,))
            else:
                _thread.chain.add(work)

        return call

    return decorate


def _returning_nothing(function: Callable[..., Work]) -> Callable[..., None]:
    def stub() -> None: ...

    stub.__signature__ = inspect.signature(function).replace(return_annotation=None)  # type: ignore[attr-defined]
    return stub
