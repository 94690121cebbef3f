"""The tests install the .deb of the build in $BSK_BUILD into an empty folder, and use that."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import unicodedata
from pathlib import Path

import pytest
from listening import wait_until_listening

SOURCE = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BSK_BUILD", SOURCE / "build")).absolute()

# A program that tries direct mode, and how its output ends with that and without.
MAP_WEIGHT = SOURCE / "tests/compatibility/map_weight.c"
MAPPED, SERVED = "mapped\n2 + 3 = 5\n", "\n2 + 3 = 5\n"


def attempt(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def run(*command, **options):
    """Returns what it printed."""
    outcome = attempt(*command, **options)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout + outcome.stderr


def cells(lines, headings):
    """A table's rows, once its headings are these and its every column is aligned."""

    def width(text):
        return sum(
            0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
            for c in text
        )

    table = [list(re.finditer(r"\S+( \S+)*", line)) for line in lines]
    assert [cell[0] for cell in table[0]] == headings
    assert [len(row) for row in table] == [len(headings)] * len(table)
    assert not any(line.endswith(" ") for line in lines)
    for column in zip(*table, strict=True):
        starts = {width(cell.string[: cell.start()]) for cell in column}
        ends = {width(cell.string[: cell.end()]) for cell in column}
        assert len(starts) == 1 or len(ends) == 1, f"{column[0][0]} is not aligned"
    return [dict(zip(headings, (cell[0] for cell in row), strict=True)) for row in table[1:]]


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
    socket = Path(os.environ["BSK_SOCKET"])
    with subprocess.Popen(
        ["bskd", "--device", "cpu", *flags], stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            wait_until_listening(process, socket)
            yield process
        finally:
            process.terminate()


@pytest.fixture
def daemon():
    with serving() as process:
        yield process


BUSY_CLIENT = r"""
#include <bsk/bsk.h>
#include <stdio.h>
int main(int argc, char **argv) {
    bsk_client *client;
    float *x;
    bsk_connect_options options = {sizeof options, .name = argv[1]};
    if (bsk_connect(&options, &client) || bsk_alloc(client, BSK_MEMORY_HOST, 1 << 20, (void **)&x))
        return 1;
    bsk_rms_norm norm = bsk_rms_norm_job(bsk_matrix(x, BSK_F32, 64, 1024), (bsk_tensor){0}, 1,
                                         bsk_matrix(x + 65536, BSK_F32, 64, 1024));
    for (int i = 0; bsk_run(client, &norm.job) == BSK_OK; i++)
        if (i == 0)
            fclose(stdout);
}
"""


@pytest.fixture
def busy_client(root, tmp_path):
    program = tmp_path / "busy"
    run(
        "cc",
        "-xc",
        "-",
        f"-I{root}/usr/include",
        f"-L{os.environ['LD_LIBRARY_PATH']}",
        "-lbsk",
        "-o",
        program,
        input=BUSY_CLIENT,
    )

    @contextlib.contextmanager
    def running(name):
        with subprocess.Popen([program, name], stdout=subprocess.PIPE) as client:
            client.stdout.read()
            try:
                yield client
            finally:
                client.kill()

    return running
