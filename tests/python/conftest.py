"""The tests use a private daemon: on the GPU if there is one."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import struct
import subprocess
import threading
import time
import traceback

import blackwellsparsek as bsk
import pytest
import torch

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")


@pytest.fixture(scope="session", autouse=True)
def daemon(tmp_path_factory):
    config = tmp_path_factory.mktemp("daemon") / "config"
    config.write_text("" if HAS_GPU else "[daemon]\nspin_us = 20\n")  # leaves the cores to PyTorch
    with bsk.local_daemon("0" if HAS_GPU else "cpu", config=config) as path:
        yield path


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def random_mode(seed, monkeypatch):
    """Direct or served. It takes none of the test's own random numbers."""
    monkeypatch.setenv("BSK_DIRECT", random.Random(f"mode {seed}").choice("01"))


@contextlib.contextmanager
def own_daemon(device, config=None):
    """One that a test may stop or kill. Yields its process id."""
    with bsk.local_daemon("0" if device == "cuda" else "cpu", config=config) as path:
        yield daemon_pid(path)


def daemon_pid(path):
    with socket.socket(socket.AF_UNIX) as probe:
        eventually(lambda: probe.connect_ex(path) == 0)
        return struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def fork(body):
    if (child := os.fork()) == 0:
        try:
            body()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return child


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


@contextlib.contextmanager
def stopped(pid):
    """If the block hangs, the daemon goes on after a while, and the test fails."""
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED)
    rescue = threading.Timer(30, os.kill, (pid, signal.SIGCONT))
    rescue.start()
    try:
        yield
        assert rescue.is_alive(), "the block waited for the stopped daemon"
    finally:
        rescue.cancel()
        os.kill(pid, signal.SIGCONT)


def assert_ctrl_c_ends(call):
    """For a call that would wait for ever."""

    def press_and_call():
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            call()
        except Exception as error:
            raised.append(error)
        raised.append("it did not wait")
        threading.Event().wait(30)

    raised = []
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        press_and_call()
    signal.signal(signal.SIGINT, previous)
    assert not raised


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def check_fails():
    try:
        bsk.check()
    except bsk.Error:
        return True
    return False


def bskctl(*arguments):
    return subprocess.run(
        ["bskctl", *map(str, arguments)], capture_output=True, text=True, errors="replace"
    )


def example(name):
    """A C example's program, which no package has."""
    return shutil.which(f"example_{name}") or f"{os.environ['BSK_BUILD']}/bin/example_{name}"


def ask(*arguments):
    outcome = bskctl(*arguments, "--json")
    assert outcome.returncode == 0, outcome.stderr
    return json.loads(outcome.stdout)


def device_status(key):
    return ask("status")["devices"][0][key]


def names():
    return {weight["name"] for weight in ask("weights")["weights"]} - {None}


def names_under(name):
    return {each for each in names() if each.partition("/")[0] == name}


def assert_product(got, x, w, addend=0):
    """got is x @ w.T + addend, but for FP32 sums and one rounding."""
    x, w = x.cpu().double(), w.cpu().double()
    exact = x @ w.mT + addend
    kind = torch.finfo(got.dtype)
    allowed = 2**-19 * (x.abs() @ w.abs().mT + abs(addend)) + kind.eps / 2 * (
        exact.abs() + kind.tiny
    )
    assert got.shape == exact.shape
    assert ((got.cpu().double() - exact).abs() <= allowed).all()


def relative_error(got, exact):
    exact = exact.cpu().double()
    return float((got.cpu().double() - exact).norm() / exact.norm())


def pruned(matrix):
    """The two largest of each four, and of equals the first."""
    fours = matrix.unflatten(-1, (-1, 4))
    smallest = fours.float().abs().argsort(dim=-1, descending=True, stable=True)[..., 2:]
    return fours.scatter(-1, smallest, 0).flatten(-2)
