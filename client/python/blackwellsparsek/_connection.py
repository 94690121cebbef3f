"""This process's connections: one for each of the daemon's devices that it uses."""

import atexit
import contextlib
import ctypes
import os
import queue
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch

from ._library import DAEMON_GONE, NOT_FOUND, UNAVAILABLE, Error, last_error, libbsk
from ._structs import HOST_MEMORY, ConnectOptions, Info
from ._threads import interruptibly

Closer: TypeAlias = "weakref.finalize[Any, Any]"

_TRIM_SECONDS = 0.25
_RELEASE_SECONDS = 0.25  # the longest that freeing an object waits for the daemon
_RESTART_MS = 30_000  # the longest that a call waits for a daemon that keeps its weights
_HOW_TO_START = (
    "Start one with `systemctl start bskd` or `bskd`, or a private one for this script "
    "with `with bsk.local_daemon():`"
)


class Connection:
    def __init__(self, uuid: str | None) -> None:
        name = re.sub(r"[^ -~]", "?", Path(sys.argv[0] if sys.argv else "").name)[:64] or "python"
        options = ConnectOptions(
            ctypes.sizeof(ConnectOptions), None, uuid and uuid.encode(), name.encode()
        )
        client = ctypes.c_void_p()
        if status := libbsk.bsk_connect(ctypes.byref(options), ctypes.byref(client)):
            error = last_error(status)
            raise Error(f"{error}. {_HOW_TO_START}", status) if status == UNAVAILABLE else error
        self.client = client.value
        self.socket = os.environ.get("BSK_SOCKET")
        self.is_current = True  # calls that name no weight use it
        self.has_ended = False  # its daemon has gone, and the program has been told
        self.uses_direct = False  # such jobs outlive the daemon, and may still fail
        self.uses_served = self.uses_streams = False  # streams for served jobs, that is
        self._pool = _pool
        weakref.finalize(self, _pool.release, partial(libbsk.bsk_disconnect, client)).atexit = False

        info = self._info()
        self.uuid: str = info.device.decode()
        self.on_gpu: bool = info.memory != HOST_MEMORY
        self.has_priority = bool(info.priority)
        self._note_daemon(info)
        self.staging_lock = threading.Lock()
        self._staging = ctypes.c_void_p()

    def _note_daemon(self, info: Info) -> None:
        self.instance: int = info.instance
        self.has_mps, self.is_expected_back = bool(info.mps), bool(info.keeps_weights)
        self._staging_bytes = 0  # the buffer may not have outlived the last daemon

    def recover(self) -> bool:
        """Reconnects if the daemon has gone. False if there is no other; the next call says why."""
        if libbsk.bsk_reconnect(self.client, _RESTART_MS if self.is_expected_back else 0):
            self.is_expected_back = False  # so that it does not wait again
            return False
        if (info := self._info()).instance != self.instance:
            self._note_daemon(info)
        if self.has_ended:
            self.is_current, self.has_ended = self in _pool.by_index.copy().values(), False
        return True

    def expect(self, status: int) -> None:
        """Raises unless a call succeeded. If the daemon has gone, later calls connect afresh."""
        if status in DAEMON_GONE:
            self.is_current, self.has_ended = False, True
        if status:
            raise last_error(status)  # a variable would keep the caller's frames in a cycle

    def call(self, function: Callable[..., int], *arguments: object, keep: object = None) -> None:
        """For a function of libbsk's that waits for the daemon. `keep` lives until that returns."""

        def call_and_check(_kept: object) -> None:
            self.recover()
            self.expect(function(self.client, *arguments))

        interruptibly(partial(call_and_check, keep))

    def open_handle(
        self,
        owner: object,
        close: Callable[..., int],
        make: Callable[..., int],
        *arguments: object,
        keep: object = None,
    ) -> "tuple[int, Closer]":
        """A new handle, and a function that closes it sooner than `owner`'s end would."""

        def make_and_own(_kept: object) -> "tuple[int, Closer]":
            handle = ctypes.c_uint64()
            self.recover()
            self.expect(make(self.client, *arguments, ctypes.byref(handle)))
            return handle.value, self.own(owner, close, handle.value)

        return interruptibly(partial(make_and_own, keep))

    def own(self, owner: object, close: Callable[..., int], handle: int) -> "Closer":
        closer = weakref.finalize(owner, self._pool.release, lambda: close(self.client, handle))
        closer.atexit = False
        return closer

    def close_soon(self, close: Callable[..., int], handles: Sequence[int]) -> None:
        """For handles that have no owner. This does not wait."""
        self._pool.post(lambda: [close(self.client, handle) for handle in handles])

    def is_usable(self, direct: bool) -> bool:
        """For calls that name no Weight. Direct ones go on with it until another replaces it."""
        return self.is_current or (direct and self in _pool.by_index.values())

    def check_process(self) -> None:
        """Raises in a forked child, where the staging lock may be held for ever."""
        if self._pool is not _pool:
            raise Error(
                "a Weight does not survive fork(); give it a name, and open that in the child",
                UNAVAILABLE,
            )

    def check_jobs(self) -> None:
        interruptibly(self._check_jobs)

    def _check_jobs(self) -> None:
        if self.uses_served or not self.uses_direct:  # direct jobs need not wait for a daemon
            self.recover()
        if not self.has_ended:
            self.expect(libbsk.bsk_check(self.client))
            return
        try:
            if self.uses_direct:
                self.expect(libbsk.bsk_check(self.client))
        except Error as error:
            if error.status not in DAEMON_GONE:  # which it has been told
                raise
        if self.is_in_a_graph():
            raise Error(
                "a CUDA graph has bsk calls for a daemon that has gone, and its replays skip them; "
                "delete the graph, and capture it again",
                UNAVAILABLE,
            )

    def is_in_a_graph(self) -> bool:
        return bool(self._info().graph_nodes)

    def staging(self, size: int) -> int:
        """The address of shared host memory, for whoever holds the staging lock."""
        if size > self._staging_bytes:
            self.expect(libbsk.bsk_free(self.client, self._staging))
            self._staging, self._staging_bytes = ctypes.c_void_p(), 0
            self.expect(
                libbsk.bsk_alloc(self.client, HOST_MEMORY, 2 * size, ctypes.byref(self._staging))
            )
            self._staging_bytes = 2 * size
        return self._staging.value or 0

    def _info(self) -> Info:
        info = Info(ctypes.sizeof(Info))
        self.expect(libbsk.bsk_get_info(self.client, ctypes.byref(info)))
        return info


def _connect_to_gpu(index: int) -> Connection:
    return interruptibly(partial(Connection, f"GPU-{torch.cuda.get_device_properties(index).uuid}"))


def _connect_to_default() -> Connection:
    """This thread's GPU if the daemon serves it, and else the daemon's first."""
    if torch.cuda.is_initialized():
        try:
            return _connect_to_gpu(torch.cuda.current_device())
        except Error as error:
            if error.status != NOT_FOUND:
                raise
    return interruptibly(partial(Connection, None))


class _Pool:
    """Its thread closes handles, and tells the daemon of the memory that PyTorch has released.

    It also reconnects those that run direct, so that the next daemon counts their mappings.
    """

    def __init__(self) -> None:
        self.by_index: dict[int, Connection] = {}
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._kept_for_graphs: list[Connection] = []
        self._lock = threading.Lock()
        self._releases: queue.SimpleQueue[tuple[Callable[[], object], threading.Event]]
        self._releases = queue.SimpleQueue()
        self._is_behind = self._is_stopping = False
        self._thread = threading.Thread(target=self._release_and_trim, name="bsk-tidy", daemon=True)

    def connections(self) -> list[Connection]:
        with self._lock:
            return list(self._all)

    def connect(self, index: int) -> Connection:
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
        made = _connect_to_default() if index < 0 else _connect_to_gpu(index)
        self.keep_those_in_graphs()
        with self._lock:
            same = (known for known in self._all if known.is_current and known.uuid == made.uuid)
            connection = next(same, made)
            self._all.add(connection)
        self.by_index[index] = connection
        return connection

    def keep_those_in_graphs(self) -> None:
        """An old connection would end with its last Weight, but a graph may still need it."""
        self._kept_for_graphs = [
            known for known in self.connections() if not known.is_current and known.is_in_a_graph()
        ]

    def post(self, function: Callable[[], object]) -> threading.Event:
        done = threading.Event()
        self._releases.put((function, done))
        return done

    def release(self, function: Callable[[], object]) -> None:
        """For finalisers, which Ctrl-C cannot end. So it waits only while the daemon is prompt."""
        if self is not _pool:  # in a forked child
            return
        done = self.post(function)
        if not self._is_behind and threading.get_ident() != self._thread.ident:
            self._is_behind = not done.wait(_RELEASE_SECONDS)

    def stop(self) -> None:
        self._is_stopping = True
        if self._thread.is_alive():
            self.release(lambda: None)
            self._thread.join(timeout=1)

    def _release_and_trim(self) -> None:
        while not self._is_stopping:
            trim_at = time.monotonic() + _TRIM_SECONDS
            while not self._is_stopping and (left := trim_at - time.monotonic()) > 0:
                with contextlib.suppress(queue.Empty):
                    self._release_next(left)
            # Reconnecting waits for the streams of served jobs, which would spoil a capture.
            for client, reconnects in [
                (each.client, each.uses_direct and not each.uses_streams)
                for each in self.connections()
            ]:
                libbsk.bsk_trim(client)  # only this thread disconnects
                if reconnects:
                    libbsk.bsk_reconnect(client, 0)

    def _release_next(self, timeout: float) -> None:
        if self._releases.empty():
            self._is_behind = False
        function, done = self._releases.get(timeout=timeout)
        function()
        done.set()


_pool = _Pool()


def connection_for(index: int, direct: bool = False) -> Connection:
    """For a CUDA device, or with -1 the daemon's default."""
    known = _pool.by_index.get(index)
    direct = direct and known is not None and known.on_gpu == (index >= 0)
    if known is not None and known.is_usable(direct):
        return known
    is_same_socket = known is not None and known.socket == os.environ.get("BSK_SOCKET")
    if known is not None and is_same_socket and interruptibly(known.recover) and known.is_current:
        return known
    return _pool.connect(index)


def forget_connections(ending: str | None = None) -> None:
    """Later calls connect afresh. `ending` is the socket of a daemon that is about to stop."""
    for connection in _pool.connections():
        connection.is_current = False
        if ending is not None and connection.socket == ending:
            connection.has_ended, connection.is_expected_back = True, False
    _pool.keep_those_in_graphs()
    _pool.by_index.clear()


def check() -> None:
    """Raises if a job on a stream has failed. Call it after synchronising.

    It also raises if a restart cut a job off, while the daemon is away, and while a CUDA graph has
    calls for one that has gone.
    A process that has run only direct jobs does not need the daemon, and is not told.
    """
    _pool.keep_those_in_graphs()
    for connection in _pool.connections():
        connection.check_jobs()
    for index in list(_pool.by_index):
        connection_for(index)


def _reset_after_fork() -> None:
    global _pool
    _pool = _Pool()


os.register_at_fork(after_in_child=_reset_after_fork)
atexit.register(lambda: _pool.stop())
