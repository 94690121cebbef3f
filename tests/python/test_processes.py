"""Forks, signals, quotas, and a daemon that stops or dies."""

import contextlib
import os
import signal
import subprocess
import threading
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
from conftest import (
    assert_ctrl_c_ends,
    assert_product,
    check_fails,
    daemon_pid,
    eventually,
    fork,
    kill,
    names,
    own_daemon,
    stopped,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

IDENTITY = torch.eye(8).half()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_a_forked_child_leaves_its_parent_alone_and_connects_for_itself():
    x, sparse = torch.randn(4, 8).half(), IDENTITY.to_sparse_csr()
    inherited = [bsk.Weight(IDENTITY, name="forked")]
    bsk.sparse_mm(sparse, IDENTITY)

    def in_the_child():
        for _ in range(300):
            with pytest.raises(bsk.Error, match="fork"):
                bsk.linear(-x, inherited[0])
        inherited.clear()
        assert torch.equal(bsk.linear(x, bsk.Weight.open("forked")), x)
        assert torch.equal(bsk.sparse_mm(sparse, IDENTITY), IDENTITY)
        bsk.check()

    child = fork(in_the_child)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        assert torch.equal(bsk.linear(x, inherited[0]), x)
    assert ended[1] == 0
    assert torch.equal(bsk.linear(x, inherited[0]), x)
    bsk.unload("forked")


def test_a_forked_child_may_leave_the_block_of_its_parents_daemon():
    with contextlib.ExitStack() as block:
        block.enter_context(bsk.local_daemon("cpu"))
        bsk.Weight(IDENTITY, name="still")
        assert os.waitpid(fork(block.close), 0)[1] == 0
        assert names() == {"still"}


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_script_leaves_no_daemon(ending):
    """A thread that has ended started it, and a child of the script lives on."""
    report, reporter = os.pipe()

    def script():
        block, paths = bsk.local_daemon("cpu"), []
        starter = threading.Thread(target=lambda: paths.append(block.__enter__()))
        starter.start()
        starter.join()
        bsk.Weight(IDENTITY)
        os.write(reporter, f"{fork(signal.pause)} {paths[0]}".encode())
        signal.pause()

    pid = fork(script)
    os.close(reporter)
    survivor, path = os.read(report, 4096).decode().split(" ", 1)
    os.close(report)
    try:
        daemon = daemon_pid(path)
        os.kill(pid, ending)
        eventually(lambda: not is_running(daemon) and not Path(path).parent.exists())
    finally:
        for own in (pid, int(survivor)):
            os.kill(own, signal.SIGKILL)
        os.waitpid(pid, 0)


def test_check_fails_for_as_long_as_the_daemon_is_away():
    with own_daemon("cpu") as pid:
        bsk.Weight(IDENTITY)
        bsk.check()
        kill(pid)
        assert [check_fails() for _ in range(3)] == [True] * 3
        with subprocess.Popen(["bskd", "--device", "cpu"], stderr=subprocess.DEVNULL) as again:
            try:
                eventually(lambda: not check_fails())
            finally:
                again.terminate()
    bsk.check()


def test_ctrl_c_ends_every_wait_for_a_stopped_daemon():
    x, total = torch.randn(4, 8).half(), torch.zeros(4, 8).half()

    def model():
        return torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(10))).half()

    with own_daemon("cpu") as pid:
        with stopped(pid):
            assert_ctrl_c_ends(lambda: bsk.Weight(IDENTITY))  # as it connects
        weights = [bsk.Weight(IDENTITY) for _ in range(3)]
        bsk.linear(x, weights[0], add_to=total.clone())
        with stopped(pid):
            for call in [
                lambda: bsk.linear(-x, weights[0], add_to=total),
                lambda: bsk.linear(2 * x, weights[0]),
                lambda: bsk.Weight(IDENTITY, name="interrupted"),
                lambda: bsk.Weight.open("none"),
                lambda: weights[0].publish("late"),
                lambda: bsk.unload("none"),
                lambda: bsk.nn.offload(model(), "interrupted"),
                lambda: bsk.nn.attach(model(), "none"),
            ]:
                assert_ctrl_c_ends(call)
            del weights[1:]
            bsk.check()
        assert torch.equal(bsk.linear(x, weights[0]), x)
        assert not total.any()
        assert names() == {"late"}


def test_a_block_ends_though_its_daemon_is_stopped():
    with own_daemon("cpu") as pid:
        weight = bsk.Weight(IDENTITY)
        bsk.linear(IDENTITY, weight)
        os.kill(pid, signal.SIGSTOP)
    assert not is_running(pid)


@pytest.mark.parametrize("quota", ["plans", "doorbells"])
def test_more_shapes_than_the_quota(quota, device, tmp_path):
    (tmp_path / "bskd.conf").write_text(f"[quota]\n{quota} = 10\n")
    x, w = (torch.randn(shape, device=device).half() for shape in [(30, 8), (8, 8)])
    with own_daemon(device, tmp_path / "bskd.conf"):
        weight = bsk.Weight(w)
        for y in [bsk.linear(x[:tokens], weight) for tokens in range(30, 0, -1)]:
            assert_product(y, x[: len(y)], w)
        bsk.check()
