"""Runs jobs, direct or in the daemon, one call at a time or as a chain."""

import contextlib
import inspect
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_char_p
from typing import Any, ParamSpec

import torch

from ._connection import Connection, connection_for
from ._library import DAEMON_GONE, TIMEOUT, WRONG_DEVICE, Error, enqueue_direct, libbsk
from ._staging import run_on_copies
from ._structs import pack_pointers
from ._work import AddressSet, Work, encode, extent, present

P = ParamSpec("P")

_OPERATORS = torch.library.Library("bsk", "FRAGMENT")


def _run_direct(connection: Connection, works: Sequence[Work], stream: int | None) -> None:
    connection.check_process()
    connection.uses_direct = True
    encoder = encode(works, torch.Tensor.data_ptr)
    count = len(encoder.jobs)
    jobs = c_char_p(encoder.jobs[0]) if count == 1 else (c_char_p * count)(*encoder.jobs)
    connection.expect(enqueue_direct(connection.client, jobs, count, stream))


def _hand_off(connection: Connection, works: Sequence[Work], index: int) -> None:
    if index != torch._C._cuda_getDevice():
        with torch.cuda.device(index):
            return _hand_off(connection, works, index)
    encoder = encode(works, torch.Tensor.data_ptr)
    jobs, count = pack_pointers(encoder.jobs), len(encoder.jobs)
    stream = torch._C._cuda_getCurrentRawStream(index)
    connection.uses_served = connection.uses_streams = True
    status = libbsk.bsk_try_dispatch(connection.client, jobs, count, stream)
    if status == TIMEOUT or status in DAEMON_GONE:  # nothing is queued, and call() reconnects
        connection.call(libbsk.bsk_prepare_dispatch, jobs, count, stream, keep=(works, encoder))
        status = libbsk.bsk_dispatch(connection.client, jobs, count, stream)
    return connection.expect(status)


def _run(works: Sequence[Work], connection: Connection | None, direct: bool | None) -> None:
    """`connection` is that of their weights, if they have any."""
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
    on_gpu = first.is_cuda
    if not on_gpu and not first.is_cpu:
        raise ValueError(f"bsk takes CUDA and CPU tensors, not those on {device}")
    connection = connection or connection_for(first.get_device(), bool(direct))
    if not on_gpu:
        if direct and not connection.on_gpu:
            _run_direct(connection, works, None)
        else:
            run_on_copies(connection, works)
    elif not connection.on_gpu:
        raise Error(
            f"the tensors are on {device}, but the weight is on the daemon's cpu device",
            WRONG_DEVICE,
        )
    elif direct:
        _run_direct(connection, works, torch._C._cuda_getCurrentRawStream(device.index))
    else:
        _hand_off(connection, works, device.index)


def _run_alone(work: Work) -> None:
    _run((work,), work.connection, work.direct)


def _run_together(works: Sequence[Work]) -> None:
    connections = {work.connection for work in works} - {None}
    if len(connections) > 1:
        raise ValueError("the weights of a chain must be on one device of one daemon")
    modes = {work.direct for work in works}
    weight_modes = {work.direct for work in works if work.connection}
    if False in modes and weight_modes == {True}:  # libbsk would run all of these direct
        for _, group in itertools.groupby(works, lambda work: work.direct is False):
            _run_together(list(group))
    else:
        _run(works, next(iter(connections), None), True in modes and False not in modes)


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
        self._written, self._works_in_written = AddressSet(), 0

    def add(self, work: Work) -> None:
        self._works.append(work)
        for tensor in work.inputs + work.outputs:
            if tensor is not None and not tensor.is_inference():  # which has no version
                self._versions.append((tensor, tensor._version))

    def will_write(self, tensor: torch.Tensor) -> bool:
        for work in self._works[self._works_in_written :]:
            for output in present(work.outputs):
                self._written.add(extent(output))
        self._works_in_written = len(self._works)
        return self._written.overlaps(extent(tensor))

    def run(self) -> None:
        works, versions = self._works, self._versions
        self._works, self._versions = [], []
        self._written, self._works_in_written = AddressSet(), 0
        for tensor, version in versions:
            if _has_changed(tensor, version):
                raise RuntimeError(
                    f"a tensor {list(tensor.shape)} was changed in place before its chain had run; "
                    "change it after the `with` block"
                )
        if works:
            _run_together(works)


class _PerThread(threading.local):
    chain: _Chain | None = None


this_thread = _PerThread()


@contextlib.contextmanager
def _collecting() -> Iterator[_Chain]:
    outer, this_thread.chain = this_thread.chain, _Chain()
    try:
        yield this_thread.chain
    finally:
        this_thread.chain = outer


@contextlib.contextmanager
def _gathering() -> Iterator[None]:
    with _collecting() as gathered:
        yield
    gathered.run()


@contextlib.contextmanager
def recording() -> Iterator[list[Work]]:
    """Lists the bsk calls in a `with` block, and does not run them."""
    with _collecting() as recorded:
        yield recorded._works


def chain() -> contextlib.AbstractContextManager[None]:
    """Makes the bsk calls in a `with` block one hand-off.

    They run in order as the block ends. Until then only other bsk calls may use their results, and
    nothing may change their inputs. Under torch.compile each call is a hand-off of its own.

    They run direct, with no hand-off, if one of them is direct and none has to be served.
    """
    if torch.compiler.is_compiling() or this_thread.chain is not None:
        return contextlib.nullcontext()
    return _gathering()


@contextlib.contextmanager
def _pausing(gathered: _Chain) -> Iterator[None]:
    gathered.run()
    this_thread.chain = None
    try:
        yield
    finally:
        this_thread.chain = gathered


def unchained() -> contextlib.AbstractContextManager[None]:
    """For a call that PyTorch must help with: it runs at once, after the chain's earlier ones."""
    if torch.compiler.is_compiling() or this_thread.chain is None:
        return contextlib.nullcontext()
    return _pausing(this_thread.chain)


def check_computed(tensor: torch.Tensor, use: str) -> None:
    """Raises if this thread's chain has yet to fill the tensor."""
    if this_thread.chain is None:
        return
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    if this_thread.chain.will_write(tensor):
        raise ValueError(f"{use}, but its chain has not run yet; do that after the `with` block")


def copied(x: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Returns `result`, which PyTorch has made from `x`, unless a chain has yet to fill `x`."""
    if (
        not torch.compiler.is_compiling()
        and this_thread.chain
        and result.data_ptr() != x.data_ptr()
    ):
        check_computed(x, "x must be copied to another type or layout")
    return result


def _run_resolved(describe: Callable[..., Work], args: Sequence[Any], outputs: list[int]) -> None:
    """For negative views, whose memory holds the opposites of their values."""
    with unchained(), torch.no_grad():
        plain = [arg.resolve_neg() if isinstance(arg, torch.Tensor) else arg for arg in args]
        _run_alone(describe(*plain))
        for place in outputs:
            if plain[place] is not args[place]:
                args[place].copy_(plain[place])


def define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """torch.library.custom_op() would do, but its wrappers take twice as long as a whole call."""
    _OPERATORS.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _OPERATORS.impl(name, run, "CompositeExplicitAutograd")
    _OPERATORS.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"bsk::{name}", fake, lib=_OPERATORS)
    return getattr(torch.ops.bsk, name).default


def operator(*outputs: str) -> Callable[[Callable[P, Work]], Callable[P, None]]:
    """Makes a function that describes work into one that does it, and a custom op of the same name.

    The op writes the arguments that `outputs` names. Eager calls give their arguments by position,
    and skip PyTorch's dispatcher, which costs more than the rest of a call.
    """

    def decorate(describe: Callable[P, Work]) -> Callable[P, None]:
        def run_now(*args: P.args, **kwargs: P.kwargs) -> None:
            if this_thread.chain is not None:
                raise RuntimeError("a compiled function cannot run inside bsk.chain()")
            _run_alone(describe(*args, **kwargs))

        schema = torch.library.infer_schema(_returning_nothing(describe), mutates_args=outputs)
        op = define(describe.__name__.lstrip("_"), schema, run_now, lambda *_, **__: None)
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
            if this_thread.chain is None:
                _run_alone(work)
            else:
                this_thread.chain.add(work)

        return call

    return decorate


def _returning_nothing(function: Callable[..., Work]) -> Callable[..., None]:
    def stub() -> None: ...

    stub.__signature__ = inspect.signature(function).replace(return_annotation=None)  # type: ignore[attr-defined]
    return stub
