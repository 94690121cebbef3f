"""A private daemon, for a script that has no service to use."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import _blackwellsparsek_launcher as launcher
import torch

from ._connection import forget_connections
from ._library import NOT_FOUND, UNAVAILABLE, Error
from ._threads import interruptibly

# It reads the daemon's process id, and then waits for the end of a pipe that only this process has
# open. So it cleans up however this process ends, and whichever thread started it.
_GUARD = """
read pid; read end
kill -TERM "$pid"; kill -CONT "$pid"
rm -rf -- "$1"
"""

_guard_pipes: set[IO[bytes]] = set()


def _close_guard_pipes() -> None:
    while _guard_pipes:
        _guard_pipes.pop().close()


os.register_at_fork(after_in_child=_close_guard_pipes)


def find_program(name: str) -> tuple[str, dict[str, str] | None]:
    """The one that came with this package, or else the one on the PATH, and its environment."""
    bundled = launcher.PACKAGE / name
    if bundled.exists():
        try:
            return str(bundled), launcher.environment_for(bundled)
        except launcher.MissingLibraryError as error:
            raise Error(str(error), UNAVAILABLE) from None
    found = shutil.which(name)
    if found is None:
        raise Error(f"{name} is not on the PATH", NOT_FOUND)
    return found, None


def _point_at(socket: str | None, ending: str | None = None) -> None:
    forget_connections(ending)
    if socket is None:
        os.environ.pop("BSK_SOCKET", None)
    else:
        os.environ["BSK_SOCKET"] = socket


def _stop(daemon: "subprocess.Popen[bytes]") -> None:
    try:
        daemon.terminate()
        daemon.send_signal(signal.SIGCONT)
        daemon.wait()
    finally:  # after Ctrl-C
        daemon.kill()


def _stop_guard(guard: "subprocess.Popen[bytes]", pipe: IO[bytes]) -> None:
    guard.kill()
    guard.wait()
    _guard_pipes.discard(pipe)
    pipe.close()


@contextlib.contextmanager
def _running(arguments: list[str]) -> Iterator[str]:
    """Yields the socket. Both processes have their own sessions, out of the reach of Ctrl-C."""
    (program, environment), owner = find_program("bskd"), os.getpid()
    environment = dict(environment or os.environ)
    environment.pop("NOTIFY_SOCKET", None)  # this script's service manager is not the daemon's
    with tempfile.TemporaryFile("w+") as log, contextlib.ExitStack() as clean_up:
        folder = tempfile.mkdtemp(prefix="bsk-")
        clean_up.callback(shutil.rmtree, folder, ignore_errors=True)
        socket = Path(folder, "bsk.sock")
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", folder],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert guard.stdin is not None
        _guard_pipes.add(guard.stdin)
        clean_up.callback(_stop_guard, guard, guard.stdin)
        daemon = subprocess.Popen(
            [program, "--socket", str(socket), *arguments],
            stderr=log,
            env=environment,
            start_new_session=True,
        )
        clean_up.callback(_stop, daemon)
        guard.stdin.write(b"%d\n" % daemon.pid)
        while not socket.exists():
            if daemon.poll() is not None:
                log.seek(0)
                raise Error(f"the daemon did not start: {log.read().strip()}", UNAVAILABLE)
            time.sleep(0.01)
        try:
            yield str(socket)
        finally:
            if os.getpid() != owner:  # a forked child leaves its parent's daemon alone
                clean_up.pop_all()


@contextlib.contextmanager
def local_daemon(device: str | None = None, *, config: str | Path | None = None) -> Iterator[str]:
    """Runs a daemon for the length of a `with` block, and yields its socket.

    This process and its children use it. `device` and `config` are as bskd takes them. With no GPU
    and no `device`, it warns and serves the CPU. The daemon also stops if this process is killed.
    """
    if device is None and not torch.cuda.is_available():
        warnings.warn(
            'PyTorch sees no GPU, so bsk runs on the CPU, slowly; device="cpu" says so',
            stacklevel=3,
        )
        device = "cpu"
    previous = os.environ.get("BSK_SOCKET")
    with _running(
        ["--device", device or "all", *(["--config", str(config)] if config else [])]
    ) as socket:
        _point_at(socket)
        try:
            yield socket
            if torch.cuda.is_initialized():  # or the jobs still on streams would fail
                interruptibly(partial(torch.cuda.synchronize, torch.cuda.current_device()))
        finally:
            _point_at(previous, ending=socket)
