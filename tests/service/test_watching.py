import contextlib
import json
import os
import re
import subprocess
import sys

import pytest
from conftest import SOURCE, attempt, run, serving

NAME = 'a"b\\c%s{é}'
BENCH = ("bskctl", "bench", "bsr", "--shape", "64x256x512", "--repeats", "5")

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


def test_top(daemon, busy_client):
    with busy_client(NAME) as client:
        [row] = json.loads(run("bskctl", "top", "--json"))["clients"]
        assert NAME in run("bskctl", "top")
    assert (row["name"], row["pid"], row["buffer_bytes"]) == (NAME, client.pid, 1 << 20)
    assert 0 < row["device_share"] < 1.1
    assert row["jobs_a_second"] > 0
    assert 0 < row["p50_us"] <= row["p99_us"]


def test_metrics(daemon, busy_client, tmp_path):
    with busy_client(NAME):
        run("bskctl", "metrics", "-o", tmp_path / "bsk.prom")
    text = (tmp_path / "bsk.prom").read_text()
    assert run("promtool", "check", "metrics", input=text) == ""
    assert r'name="a\"b\\c%s{é}"' in text
    samples = dict(re.findall(r"^(\w+)\S* (\S+)$", text, re.M))
    assert (samples["bsk_up"], samples["bsk_jobs_per_launch"]) == ("1", "1")
    assert (
        int(samples["bsk_handoff_seconds_count"]) == int(samples["bsk_handoff_seconds_bucket"]) > 0
    )


def test_metrics_with_no_daemon():
    outcome = attempt("bskctl", "metrics")
    assert (outcome.returncode, "\nbsk_up 0\n" in outcome.stdout) == (1, True)
    run("promtool", "check", "metrics", input=outcome.stdout)


def test_names_stay_text_in_the_log(busy_client):
    with serving("--log-level", "debug") as daemon:
        with busy_client(NAME), busy_client("x\n<0>forged") as refused:
            assert refused.wait() == 1
        daemon.terminate()
        log = daemon.stderr.read()
    assert f'has joined as "{NAME}"' in log
    assert "forged" not in log


def test_doctor(daemon):
    checks = {
        check["check"]: check for check in json.loads(run("bskctl", "doctor", "--json"))["checks"]
    }
    assert [checks[name]["verdict"] for name in ("socket", "device", "hand-off")] == [
        "ok",
        "warning",
        "ok",
    ]
    assert "--device cpu" in checks["device"]["remedy"]
    outcome = attempt("bskctl", "doctor", "--socket", "/nonexistent")
    assert (outcome.returncode, "systemctl enable" in outcome.stdout) == (1, True)


def test_comparing_benchmarks(daemon, tmp_path):
    report = json.loads(run(*BENCH, "--json"))
    rows = report["suites"]["bsr"]
    assert re.fullmatch("[0-9a-f]{16}", rows[0]["checksum"])

    def compare(us):
        for row in rows:
            row["kernel_us"] = us
        (tmp_path / "old").write_text(json.dumps(report))
        outcome = attempt(*BENCH, "--compare", tmp_path / "old")
        return outcome.returncode, outcome.stderr

    assert compare(1e9) == (0, "0 of 2 cases are slower\n")
    assert compare(1e-3)[0] == 1
    rows[0]["checksum"] = "0"
    assert compare(1e9)[1].count("its bits have changed") == 1
    for row in rows:
        row["shape"] = "other"
    assert "none of these cases" in compare(1e9)[1]
    report["device"] = "another card"
    assert 'differs in "device"' in compare(1e9)[1]


def test_the_plots_are_drawn(tmp_path):
    run(
        sys.executable,
        SOURCE / "docs/plots/draw.py",
        *(SOURCE / "docs/plots").glob("*.json"),
        "-o",
        tmp_path,
    )
    assert "128x128" in (tmp_path / "density.svg").read_text()
    assert "sparse24" in (tmp_path / "roofline.svg").read_text()
