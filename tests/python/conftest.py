"""The tests use the installed package, and a private daemon: on the GPU if there is one."""

import json
import subprocess

import blackwellsparsek as bsk
import pytest
import torch

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")


@pytest.fixture(scope="session", autouse=True)
def daemon():
    with bsk.local_daemon("0" if HAS_GPU else "cpu") as socket:
        yield socket


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def bskctl(*arguments):
    return subprocess.run(
        ["bskctl", *map(str, arguments)], capture_output=True, text=True, errors="replace"
    )


def ask(*arguments):
    outcome = bskctl(*arguments, "--json")
    assert outcome.returncode == 0, outcome.stderr
    return json.loads(outcome.stdout)


def device_status(key):
    return ask("status")["devices"][0][key]


def names():
    return {weight["name"] for weight in ask("weights")["weights"]} - {None}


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
