"""The released commit, built without CUDA inside $BSK_BUILD, which is today's build."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from listening import wait_until_listening

RELEASE = "212e98e"
SOURCE = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BSK_BUILD", SOURCE / "build")).absolute()


def run(*command, **options):
    """Returns its standard output."""
    outcome = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout


@dataclass
class Version:
    source: Path
    build: Path

    def environment(self):
        """In which its programs and its libbsk are the ones that are found."""
        path = f"{self.build}/bin:{self.source}/deploy/systemd:{os.environ['PATH']}"
        return os.environ | {"PATH": path, "LD_LIBRARY_PATH": f"{self.build}/lib"}

    def run(self, *command, **options):
        return run(*command, env=self.environment(), **options)

    @contextlib.contextmanager
    def serving(self, *flags, device="cpu"):
        """Its daemon, on $BSK_SOCKET."""
        command = [self.build / "bin/bskd", "--device", device, *flags]
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            socket = Path(folder, "bsk.sock")
            patch.setenv("BSK_SOCKET", str(socket))
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
                try:
                    wait_until_listening(daemon, socket)
                    yield
                finally:
                    daemon.terminate()


@pytest.fixture(scope="session")
def today():
    return Version(SOURCE, BUILD)


@pytest.fixture(scope="session")
def release():
    folder = BUILD / f"release-{RELEASE}"
    version = Version(folder / "source", folder / "build")
    git = ["git", "-C", SOURCE]
    if not shutil.which("git") or subprocess.call(
        [*git, "cat-file", "-e", f"{RELEASE}^{{commit}}"]
    ):
        pytest.skip(f"this clone lacks commit {RELEASE}")
    if not (folder / "built").exists():
        if subprocess.call(["pkg-config", "--exists", "libprotobuf-c"]):
            pytest.skip("this machine cannot build bsk; deploy/install-packages prepares it")
        version.source.mkdir(parents=True, exist_ok=True)
        run(*git, "archive", "--output", folder / "source.tar", RELEASE)
        run("tar", "--extract", "--file", folder / "source.tar", "--directory", version.source)
        unoptimised = ("-DBSK_CUDA=OFF", "-DCMAKE_BUILD_TYPE=None")
        run("cmake", "-G", "Ninja", "-S", version.source, "-B", version.build, *unoptimised)
        run("cmake", "--build", version.build, "--target", "bsk", "bskctl", "bskd")
        (folder / "built").touch()
    return version
