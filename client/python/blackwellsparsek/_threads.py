"""Keeps the main thread out of libbsk's waits, during which Python could not handle Ctrl-C.

An interrupted call goes on in the background, so that its connection stays in order. Its function
must keep alive all that libbsk is using.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.1  # a signal that another thread receives does not end a wait

_idle_queues: list[SimpleQueue["Call[Any]"]] = []
os.register_at_fork(after_in_child=_idle_queues.clear)


class Call(Generic[T]):
    """Starts a function on a worker thread, for which the process does not wait as it exits."""

    def __init__(self, function: Callable[[], T]) -> None:
        # Each is taken out as it is used, so that the worker is never left to free a weight.
        self._functions = [function]
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._running = threading.Lock()
        self._running.acquire()
        try:
            queue = _idle_queues.pop()
        except IndexError:
            queue = SimpleQueue()
            threading.Thread(target=_work, args=(queue,), name="bsk-call", daemon=True).start()
        queue.put(self)

    def result(self) -> T:
        """Waits for it. Call this once."""
        while not self._running.acquire(timeout=_POLL_SECONDS):
            pass
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def _run(self, queue: SimpleQueue["Call[Any]"]) -> None:
        try:
            self._results.append(self._functions.pop()())
        except BaseException as error:
            self._errors.append(error)
        _idle_queues.append(queue)
        self._running.release()


def _work(queue: SimpleQueue[Call[Any]]) -> None:
    while True:
        queue.get()._run(queue)


def interruptibly(function: Callable[[], T]) -> T:
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return function()  # only the main thread handles signals, and only it runs at the very end
    return Call(function).result()


def prefetched(items: Iterator[T], lead: int) -> Iterator[T]:
    """A worker thread takes the items, up to `lead` ahead of their use. No item may be None."""
    wanted: SimpleQueue[bool] = SimpleQueue()
    taken: SimpleQueue[T | None] = SimpleQueue()

    def take() -> None:
        try:
            while wanted.get() and (item := next(items, None)) is not None:
                taken.put(item)
        finally:
            taken.put(None)

    for _ in range(lead):
        wanted.put(True)
    call = Call(take)
    try:
        while (item := _get(taken)) is not None:
            wanted.put(True)
            yield item
        call.result()
    finally:
        wanted.put(False)


def _get(queue: SimpleQueue[T]) -> T:
    while True:
        with contextlib.suppress(Empty):
            return queue.get(timeout=_POLL_SECONDS)
