"""The wheel in $BSK_WHEEL, installed with --target, uses the NVIDIA libraries that PyTorch does."""

import os
import re
import shutil
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import BUILD, MAP_WEIGHT, MAPPED, SERVED, attempt, run, serving

CACHE = (BUILD / "CMakeCache.txt").read_text()
needs_cuda = pytest.mark.skipif("BSK_CUDA:BOOL=ON" not in CACHE, reason="the build has no CUDA")
pytestmark = pytest.mark.skipif("BSK_WHEEL" not in os.environ, reason="$BSK_WHEEL is not set")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """PyTorch is not in it."""
    folder = tmp_path_factory.mktemp("target")
    pip = (sys.executable, "-m", "pip")
    run(*pip, "install", "--no-deps", "--no-compile", "--target", folder, os.environ["BSK_WHEEL"])
    return folder


@pytest.fixture(autouse=True)
def _use_the_wheel(target, monkeypatch):
    monkeypatch.setenv("PATH", str(target / "bin"), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(target))
    monkeypatch.delenv("LD_LIBRARY_PATH")


@pytest.fixture
def nvidia():
    return Path(find_spec("torch").origin).resolve().parents[1] / "nvidia"


@pytest.fixture
def toolkit():
    return Path(re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.*)", CACHE, re.M)[1]).parents[1]


def nvidia_libraries(listing):
    return {Path(path) for path in re.findall(r"/\S*/lib(?:cudart|cublas|cusparse\.)\S*", listing)}


def assert_one_of_each(listing, folder):
    paths = nvidia_libraries(listing)
    names = [path.name.split(".")[0] for path in paths]
    assert names.count("libcudart") == names.count("libcublasLt") == 1, paths
    assert all(path.is_relative_to(folder) for path in paths), paths


def compile_with_the_wheel(root, target, output, *flags):
    package = target / "blackwellsparsek"
    linking = (package / "libbsk.so.1", f"-Wl,-rpath,{package}")
    run("cc", MAP_WEIGHT, f"-I{root}/usr/include", *linking, *flags, "-o", output)
    return output


@needs_cuda
def test_no_file_names_the_toolkit(target, toolkit):
    for path in filter(Path.is_file, (target / "blackwellsparsek").rglob("*")):
        assert bytes(toolkit) not in path.read_bytes(), path
        assert bytes(toolkit.resolve()) not in path.read_bytes(), path


@needs_cuda
def test_the_runpaths_lead_to_the_packages_beside(target, nvidia, tmp_path):
    package = shutil.copytree(target / "blackwellsparsek", tmp_path / "blackwellsparsek")
    (tmp_path / "nvidia").symlink_to(nvidia)
    for path in (package / "bskd", package / "bskctl", *package.glob("libbsk-kernels.so.*")):
        assert_one_of_each(run("ldd", path), package / "../nvidia")


@needs_cuda
def test_the_commands_prefer_pytorchs_libraries_to_a_toolkits(nvidia, toolkit, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(toolkit / "lib64"))
    with serving() as daemon:
        assert_one_of_each(Path(f"/proc/{daemon.pid}/maps").read_text(), nvidia)


@needs_cuda
def test_direct_mode_shares_pytorchs_libraries(root, target, nvidia, tmp_path):
    client = compile_with_the_wheel(root, target, tmp_path / "client.so", "-shared", "-fPIC")
    script = f"""if True:
        import ctypes, blackwellsparsek as bsk
        with bsk.local_daemon("cpu"):
            ctypes.CDLL("{client}").main()
        print(open("/proc/self/maps").read())"""
    output = run(sys.executable, "-c", script)
    assert output.startswith(MAPPED)
    assert f"{target}/blackwellsparsek/libbsk-kernels.so" in output
    assert_one_of_each(output, nvidia)


@needs_cuda
def test_direct_mode_refuses_a_second_runtime(root, target, daemon, tmp_path):
    runtime = tmp_path / "libcudart.so.11"
    run("cc", "-shared", "-xc", "/dev/null", "-o", runtime)
    client = compile_with_the_wheel(root, target, tmp_path / "client")
    output = run(client, env=os.environ | {"LD_PRELOAD": str(runtime)})
    assert re.search(r"built with CUDA 1\d, but this process uses CUDA 11; build bsk", output)
    assert output.endswith(SERVED)


@needs_cuda
@pytest.mark.parametrize(
    ("name", "unknown", "message"),
    [
        (rb"libcudart\.so\.\d\d", b"libcudart.so.99", r"built with CUDA 99, but .* CUDA 1\d's;"),
        (
            rb"cudaMalloc\0",
            b"cudaFuture\0",
            "needs cudaFuture, which PyTorch's CUDA libraries lack;",
        ),
    ],
    ids=["major", "minor"],
)
def test_a_daemon_for_another_cuda_says_so(name, unknown, message, target, tmp_path, monkeypatch):
    copy = shutil.copytree(target, tmp_path / "copy")
    program = copy / "blackwellsparsek/bskd"
    program.write_bytes(re.sub(name, unknown, program.read_bytes()))
    monkeypatch.setenv("PYTHONPATH", str(copy))
    outcome = attempt("bskd", "--version")
    assert outcome.returncode == 127
    assert re.fullmatch(f"bskd .*{message} install a PyTorch .*\n", outcome.stderr)


def test_a_command_becomes_its_program(target, monkeypatch):
    def ignored_signals(process):
        return re.search(r"SigIgn:.*", Path(f"/proc/{process.pid}/status").read_text())[0]

    with serving() as daemon:
        assert Path(f"/proc/{daemon.pid}/exe").resolve() == target / "blackwellsparsek/bskd"
        assert f"process {daemon.pid}," in run("bskctl", "status")
        ignored = ignored_signals(daemon)
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait() == 0
    assert attempt("bskctl", "status").returncode == 1
    monkeypatch.setenv("PATH", str(BUILD / "bin"), prepend=":")
    with serving() as daemon:
        assert ignored == ignored_signals(daemon)


def test_a_command_does_not_import_pytorch():
    imports = run("bskctl", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "_blackwellsparsek_launcher" in imports
    assert not re.search(r"\| +torch$", imports, re.M)
