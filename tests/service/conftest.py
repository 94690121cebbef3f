"""The tests install the .deb of the build in $BSK_BUILD into an empty folder, and use that."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BSK_BUILD", SOURCE / "build")).absolute()


def attempt(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def run(*command, **options):
    """Returns what it printed."""
    outcome = attempt(*command, **options)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout + outcome.stderr


def install(package, root):
    """Its dependencies are the host's."""
    run(
        "dpkg",
        f"--root={root}",
        f"--log={root}/log",
        "--force-depends,script-chrootless,not-root",
        "--install",
        package,
    )


@pytest.fixture(scope="session")
def folder():
    """Unlike pytest's own, other users can enter it."""
    with tempfile.TemporaryDirectory(prefix="bsk-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def package(folder):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    [found] = folder.glob("bsk_*.deb")
    return found


@pytest.fixture(scope="session", autouse=True)
def root(folder, package):
    if os.geteuid() != 0:
        pytest.skip("only root can install a package")
    root = folder / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    (root / "etc").mkdir()
    for name in ("passwd", "group"):
        shutil.copy(Path("/etc", name), root / "etc")
    install(package, root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{root}/usr/bin", prepend=":")
        patch.setenv("LD_LIBRARY_PATH", str(next(root.rglob("libbsk.so")).parent))
        patch.setenv("BSK_SOCKET", str(folder / "bsk.sock"))
        yield root


@contextlib.contextmanager
def serving(*flags, **options):
    with subprocess.Popen(
        ["bskd", "--device", "cpu", *flags], stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            while not Path(os.environ["BSK_SOCKET"]).exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            yield process
        finally:
            process.terminate()


@pytest.fixture
def daemon():
    with serving() as process:
        yield process
