"""Objects that live in processes of their own, where the parent calls their methods by name."""

import contextlib
import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch

CONTEXT = multiprocessing.get_context("spawn")


@torch.no_grad()
def _serve(pipe: Connection, make: Callable[..., object], arguments: Sequence[object]) -> None:
    served = make(*arguments)
    with contextlib.suppress(EOFError):
        while True:
            method, *given = pipe.recv()
            pipe.send(getattr(served, method)(*given))


class Worker:
    """It holds make(*arguments)."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._pipe, theirs = CONTEXT.Pipe()
        self._process = CONTEXT.Process(target=_serve, args=(theirs, make, arguments), daemon=True)
        self._process.start()
        theirs.close()

    def start(self, *call: object) -> None:
        self._pipe.send(call)

    def result(self) -> Any:
        return self._pipe.recv()

    def ask(self, *call: object) -> Any:
        self.start(*call)
        return self.result()

    def stop(self) -> None:
        self._pipe.close()
        self._process.join()


def ask_all(workers: Sequence[Worker], *call: object) -> list[Any]:
    """They work side by side."""
    for worker in workers:
        worker.start(*call)
    return [worker.result() for worker in workers]
