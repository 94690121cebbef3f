import json
import os
import re
import sys

import pytest
from conftest import BUILD, SOURCE, attempt, run, serving

NAME = 'a"b\\c%s{é}'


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
    assert samples["bsk_mapped_bytes"] == samples["bsk_client_mapped_bytes"] == "0"
    assert (samples["bsk_up"], samples["bsk_jobs_per_launch"]) == ("1", "1")
    assert (
        int(samples["bsk_handoff_seconds_count"]) == int(samples["bsk_handoff_seconds_bucket"]) > 0
    )


def test_metrics_that_cannot_be_written_leave_no_file(daemon, tmp_path):
    (tmp_path / "taken").mkdir()
    outcome = attempt("bskctl", "metrics", "-o", tmp_path / "taken")
    assert (outcome.returncode, "taken: Is a directory" in outcome.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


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


FAKE_DRIVER = r"""
#include "client/lib/cuda/driver.h"
#define DEFINE(name, parameters) int name() __attribute__((alias("succeed")));
/* With no daemon to connect to, doctor calls only cuInit(0) and cuDriverGetVersion(). */
static int succeed(int *version) {
    if (version)
        *version = VERSION;
    return 0;
}
DRIVER_FUNCTIONS(DEFINE)
"""


@pytest.mark.parametrize("version", [12060, 12080, 13000])
def test_doctor_wants_a_driver_that_this_build_can_use(version, root, tmp_path):
    folders = (SOURCE, SOURCE / "client/include", BUILD / "generated")
    flags = ("-shared", "-w", f"-DVERSION={version}", *(f"-I{folder}" for folder in folders))
    run("cc", "-xc", "-", *flags, "-o", tmp_path / "libcuda.so.1", input=FAKE_DRIVER)
    toolkit = re.search(r"libcublas\.so\.(\d+)", run("readelf", "-d", root / "usr/bin/bskctl"))
    oldest = max(12080, 1000 * int(toolkit[1]) if toolkit else 0)

    with_it = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    driver = json.loads(
        attempt("bskctl", "doctor", "--json", "--socket", "/nonexistent", env=with_it).stdout
    )["checks"][0]
    assert driver["verdict"] == ("problem" if version < oldest else "ok")
    if version < oldest:
        assert f"CUDA {oldest // 1000}.{oldest % 1000 // 10} or later" in driver["remedy"]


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
    assert "int4: geometric mean" in (tmp_path / "layers.svg").read_text()
