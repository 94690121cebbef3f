"""A private daemon, for a script that has no service to use."""

import contextlib
import os
import shutil
import subprocess
import sysconfig
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from ._connection import forget_connections
from ._library import NOT_FOUND, UNAVAILABLE, Error


def _find_bskd() -> str:
    """The one that came with this package, or else the one on the PATH."""
    found = shutil.which("bskd", path=sysconfig.get_path("scripts")) or shutil.which("bskd")
    if found is None:
        raise Error("bskd is not on the PATH", NOT_FOUND)
    return found


def _point_at(socket: str | None) -> None:
    forget_connections()
    if socket is None:
        del os.environ["BSK_SOCKET"]
    else:
        os.environ["BSK_SOCKET"] = socket


@contextlib.contextmanager
def local_daemon(device: str | None = None, *, config: str | Path | None = None) -> Iterator[str]:
    """Runs a daemon for the length of a `with` block, and yields its socket.

    This process and its children use it. `device` and `config` are as bskd takes them. With no GPU
    and no `device`, it warns and serves the CPU.
    """
    if device is None and not torch.cuda.is_available():
        warnings.warn(
            'PyTorch sees no GPU, so bsk runs on the CPU, slowly; device="cpu" says so',
            stacklevel=3,
        )
        device = "cpu"
    previous = os.environ.get("BSK_SOCKET")
    with tempfile.TemporaryDirectory(prefix="bsk-") as folder, tempfile.TemporaryFile("w+") as log:
        socket = Path(folder, "bsk.sock")
        command = [_find_bskd(), "--socket", str(socket), "--device", device or "all"]
        with subprocess.Popen(
            command + (["--config", str(config)] if config else []), stderr=log
        ) as daemon:
            _point_at(str(socket))
            try:
                while not socket.exists():
                    if daemon.poll() is not None:
                        log.seek(0)
                        raise Error(f"the daemon did not start: {log.read().strip()}", UNAVAILABLE)
                    time.sleep(0.01)
                yield str(socket)
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()  # or the jobs still on streams would fail
            finally:
                _point_at(previous)
                daemon.terminate()
