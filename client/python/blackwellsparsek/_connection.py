"""This process's connections: one for each of the daemon's devices that it uses."""

import atexit
import ctypes
import os
import re
import sys
import threading
import weakref
from pathlib import Path

import torch

from ._library import DEVICE_LOST, UNAVAILABLE, Error, last_error, libbsk
from ._structs import HOST_MEMORY, ConnectOptions, Info

_TRIM_SECONDS = 0.25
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
        self.is_current = True
        weakref.finalize(self, libbsk.bsk_disconnect, client).atexit = False

        info = Info(ctypes.sizeof(Info))
        self.expect(libbsk.bsk_get_info(client, ctypes.byref(info)))
        self.uuid: str = info.device.decode()
        self.staging_lock = threading.Lock()
        self._staging = ctypes.c_void_p()
        self._staging_bytes = 0

    def expect(self, status: int) -> None:
        """Raises unless a call succeeded. If the daemon has gone, later calls connect afresh."""
        if status:
            error = last_error(status)
            if status in (UNAVAILABLE, DEVICE_LOST):
                self.is_current = False
            raise error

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


class _Pool:
    """Its thread tells the daemon of the memory that PyTorch has released."""

    def __init__(self) -> None:
        self.by_index: dict[int, Connection] = {}
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._trimmer = threading.Thread(target=self._trim, name="bsk-trim", daemon=True)

    def current(self) -> set[Connection]:
        return {connection for connection in self.by_index.copy().values() if connection.is_current}

    def connect(self, index: int) -> Connection:
        made = Connection(
            None if index < 0 else f"GPU-{torch.cuda.get_device_properties(index).uuid}"
        )
        with self._lock:
            made = next((known for known in self.current() if known.uuid == made.uuid), made)
            self.by_index[index] = made
            if self._trimmer.ident is None:
                self._trimmer.start()
        return made

    def stop(self) -> None:
        self._stopping.set()
        if self._trimmer.is_alive():
            self._trimmer.join(timeout=1)

    def _trim(self) -> None:
        while not self._stopping.wait(_TRIM_SECONDS):
            for client in (connection.client for connection in self.current()):
                libbsk.bsk_trim(client)


_pool = _Pool()


def connection_for(index: int) -> Connection:
    """For a CUDA device, or with -1 the daemon's default."""
    known = _pool.by_index.get(index)
    return known if known is not None and known.is_current else _pool.connect(index)


def forget_connections() -> None:
    """Later calls connect afresh. Each old connection ends with the last of its weights."""
    for connection in _pool.current():
        connection.is_current = False
    _pool.by_index.clear()


def check() -> None:
    """Raises if a job on a stream has failed. Call it after synchronising."""
    for connection in _pool.current():
        connection.expect(libbsk.bsk_check(connection.client))


def _start_over() -> None:
    global _pool
    forget_connections()
    _pool = _Pool()


os.register_at_fork(after_in_child=_start_over)
atexit.register(lambda: _pool.stop())
