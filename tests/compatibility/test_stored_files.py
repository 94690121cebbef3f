"""The release's files still open, and mean today what they meant to it."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest

EVERY_KEY = """[daemon]
socket_mode = 0640
max_connections = 9
hello_timeout_ms = 5000
spin_us = 0
doorbell_spin_us = 2K
slice_us = 100
cohort_step_wait_us = 1000
cohort_plan_wait_us = 10

[quota]
connections = 8
buffers = 1234
host_buffers = 12
host_memory = 3G
device_addresses = 1T
weights = 56
weight_handles = 78
weight_memory = 40G
plans = 90
planned_jobs = 1K
doorbells = 21
queued_jobs = 43
pending_loads = 65
max_priority = normal
max_share = 7
"""

CONFIGURATIONS = {
    "as installed": "# See bskd(8).\n",
    "every key": EVERY_KEY,
    "a user": f"{EVERY_KEY}[user {os.getuid()}]\nplans = 9\nadministrator = yes\n",
    "untidy": "\ufeff; a\r\n[Daemon]# b\r\n\tSocket_Mode:600 # c\r\n[QUOTA] d\r\n  plans=2m",
    "long lines": f"{'#' * 500}\n[quota]\n{' ' * 150}plans = 3{' ' * 300}\n\0",
}


def ask(version, *command):
    return json.loads(version.run("bskctl", *command, "--json"))


@pytest.fixture
def matrix(tmp_path):
    path = tmp_path / "a b.mtx"
    path.write_text("%%MatrixMarket matrix coordinate real general\n4 8 2\n1 1 5\n4 7 -2\n")
    return path


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration(name, release, today, tmp_path):
    (tmp_path / "bskd.conf").write_bytes(CONFIGURATIONS[name].encode())

    def meaning(version):
        with version.serving("--config", tmp_path / "bskd.conf"):
            mode = Path(os.environ["BSK_SOCKET"]).stat().st_mode
            return {"socket_mode": mode, **ask(version, "status")["quota"]}

    assert meaning(release).items() <= meaning(today).items()


def test_a_load_list(release, today, matrix):
    """The release stored this matrix as dense, and today it stays sparse by default."""
    (matrix.parent / "full.mtx").write_text("%%MatrixMarket matrix array real general\n1 2\n3\n4\n")
    header = json.dumps({"x": {"dtype": "F32", "shape": [8, 8], "data_offsets": [0, 256]}}).encode()
    identity = [row == col for row in range(8) for col in range(8)]
    x, y = matrix.parent / "x", matrix.parent / "y"
    x.write_bytes(struct.pack(f"<Q{len(header)}s64f", len(header), header, *identity))
    names = ["plain", "$HOME/*#1", "pruned", "full"]
    lines = [
        "\ufeff# name, file, options",
        "",
        f'plain "{matrix.name}" --shared ',
        f"\t'$HOME/*#1' '{matrix.name}' --block 2x2 --dtype bf16",
        r"pruned a\ b.mtx --prune",
        "full full.mtx",
    ]
    (matrix.parent / "weights").write_text("\r\n".join(lines))

    def values(name):
        release.run("bskctl", "gemm", name, x, "-o", y)
        return y.read_bytes()

    def meaning(version):
        with version.serving():
            version.run("bsk-load-list", "weights", cwd=matrix.parent)
            weights = [weight | {"handles": 0} for weight in ask(release, "weights")["weights"]]
            for key in ("form", "bytes", "stored_elements", "fill"):
                del weights[0][key], weights[1][key]
            return weights, [values(name) for name in names[:3]]

    old = meaning(release)
    assert [weight["name"] for weight in old[0]] == names
    assert meaning(today) == old


def test_a_benchmark_report(release, today, tmp_path):
    small = ("--shape", "16x64x64", "--batch", "1", "--context", "64", "--repeats", "1")
    bench = ("bench", "bsr", "dense", "sparse24", "nvfp4", "mla", "handoff", *small)
    with release.serving():
        report = ask(release, *bench)
    rows = [row for suite in report["suites"].values() for row in suite]

    def verdict(us):
        for row in rows:
            row["kernel_us" if "kernel_us" in row else "round_us"] = us
        (tmp_path / "old").write_text(json.dumps(report))
        command = ["bskctl", *bench, "--compare", tmp_path / "old"]
        outcome = subprocess.run(command, env=today.environment(), capture_output=True, text=True)
        # Another version may add in another order.
        lines = [line for line in outcome.stderr.splitlines() if "bits have changed" not in line]
        return outcome.returncode, lines

    with today.serving():
        assert verdict(1e12) == (0, [f"0 of {len(rows)} cases are slower"])
        status, lines = verdict(1e-6)
    assert (status, f"{len(rows)} of {len(rows)} cases are slower" in lines) == (1, True)


def test_a_tuning_cache(release, today, matrix, tmp_path):
    """A result is for one form, so it serves today only if the weight is stored as it was."""
    cache = tmp_path / "cache"

    def tuned(version, *options):
        with version.serving():
            version.run("bskctl", "load", "w", matrix, *options)
            rows = ask(version, "tune", "w", "--cache", cache)["tuned"]
            return [(row["tokens"], row["kernel"], row["cached"]) for row in rows]

    measured = tuned(release)
    assert {cached for _, _, cached in tuned(today)} == {False}
    assert tuned(today, "--dense") == [(tokens, kernel, True) for tokens, kernel, _ in measured]
