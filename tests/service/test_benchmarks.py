"""`bskctl bench`: its progress, its reports when it stops early, and comparing reports."""

import contextlib
import json
import os
import pty
import re
import signal
import statistics
import subprocess
import sys

import pytest
from conftest import SOURCE, attempt, run

BENCH = ("bskctl", "bench", "bsr", "--shape", "64x256x512", "--repeats", "1")
SWEEP = ("bskctl", "bench", "bsr", "--sweep", "--block", "32", "--density", "0.5", "--shape")
LAYERS = ("bskctl", "bench", "layers", "--repeats", "1", "--model", "qwen2.5-7b", "--format", "fp8")
MOE = ("bskctl", "bench", "moe", "--repeats", "1", "--model", "mixtral-8x7b", "--format", "int4")
STEP = ("bskctl", "bench", "step", "--format", "int4", "--context", "21")

pytestmark = pytest.mark.usefixtures("daemon")


@contextlib.contextmanager
def on_a_terminal(*command):
    """Yields the process, and a function that reads its standard error up to some text."""
    ours, theirs = pty.openpty()
    with (
        os.fdopen(ours, "rb", buffering=0) as terminal,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, text=True) as process,
    ):
        os.close(theirs)

        def read_until(text):
            shown = b""
            while not shown.endswith(text.encode()):
                shown += terminal.read(1)
            return shown.decode()

        try:
            yield process, read_until
        finally:
            process.kill()


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_progress_shows_on_a_terminal_alone(options):
    with on_a_terminal(*BENCH, *options) as (process, read_until):
        shown = read_until("\r\033[K")
        assert "\r" not in process.stdout.read()
        assert process.wait() == 0
    assert re.findall(r"\rbsr \[(#*) *\] (\d)/2", shown) == [("", "0"), ("#" * 20, "1")]
    assert attempt(*BENCH, *options).stderr == ""


@pytest.mark.parametrize(
    ("suite", "last"),
    [
        (("bsr", "--sweep", "--shape", "1x128x128"), "31/32"),
        (("mla", "--batch", "1"), "0/1"),
        (("handoff",), "6/7"),
    ],
)
def test_other_suites_show_progress(suite, last):
    with on_a_terminal("bskctl", "bench", *suite) as (_, read_until):
        assert read_until("\r\033[K").endswith(f"] {last}\033[K\r\033[K")


@contextlib.contextmanager
def held_in_the_last_suite(daemon, *options):
    """A benchmark that has finished the dense suite, and waits for a daemon that has stopped."""
    command = ("bskctl", "bench", "dense", "tenants", "--repeats", "1", *options)
    with on_a_terminal(*command) as (process, read_until):
        read_until("tenants [")
        daemon.send_signal(signal.SIGSTOP)
        try:
            yield process
        finally:
            daemon.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_reports_its_finished_cases(daemon, number):
    with held_in_the_last_suite(daemon, "--json") as process:
        process.send_signal(number)
        report = json.load(process.stdout)
        assert process.wait() == -number
    assert (report["incomplete"], report["error"]) == (True, f"interrupted by {number.name}")
    assert [row["kernel_us"] > 0 for row in report["suites"]["dense"]] == [True] * 5


def test_an_interrupted_table_is_printed(daemon):
    with held_in_the_last_suite(daemon) as process:
        process.send_signal(signal.SIGINT)
        assert "\ntenants\nCASE " in process.stdout.read()


def test_a_failed_run_reports_its_finished_cases(daemon):
    with held_in_the_last_suite(daemon, "--json") as process:
        daemon.kill()
        report = json.load(process.stdout)
        assert process.wait() == 1
    assert (report["incomplete"], report["error"][:9]) == (True, "tenants: ")
    assert len(report["suites"]["dense"]) == 5


def test_a_failure_keeps_the_earlier_cases_of_its_suite():
    outcome = attempt("bskctl", "bench", "bsr", "--sweep", "--shape", "1x48x48", "--json")
    report = json.loads(outcome.stdout)
    assert (outcome.returncode, report["incomplete"]) == (2, True)
    assert [row["block"] for row in report["suites"]["bsr"]] == [16] * 8


def test_an_interrupted_run_leaves_no_weight():
    def names():
        return [row["name"] for row in json.loads(run("bskctl", "weights", "--json"))["weights"]]

    with on_a_terminal("bskctl", "bench", "tenants") as (process, read_until):
        read_until("2/3")
        while process.poll() is None and not any(names()):
            pass
        process.terminate()
        process.wait()
    assert not any(names())


@pytest.fixture
def compare(tmp_path):
    def outcome_against(report, command=BENCH):
        (tmp_path / "old").write_text(json.dumps(report))
        outcome = attempt(*command, "--compare", tmp_path / "old")
        return outcome.returncode, outcome.stderr.splitlines()

    return outcome_against


@pytest.fixture
def slow():
    """A report that no run is slower than."""
    report = json.loads(run(*BENCH, "--json"))
    for row in report["suites"]["bsr"]:
        row["kernel_us"] = 1e12
    return report


def test_comparing(slow, compare):
    assert "incomplete" not in slow
    assert compare(slow) == (0, ["0 of 2 cases are slower"])
    first = slow["suites"]["bsr"][0]
    assert re.fullmatch("[0-9a-f]{16}", first["checksum"])
    first["checksum"] = "0"
    assert compare(slow)[1][0].endswith("right, but its bits have changed")
    first["kernel_us"] = 1e-3
    status, lines = compare(slow)
    assert (status, lines[-2]) == (1, "1 of 2 cases are slower")


def test_a_comparison_names_what_either_report_lacks(slow, compare):
    slow["suites"]["bsr"][0]["shape"] = "other\033"
    slow["suites"]["handoff"] = [{"way": "socket", "round_us": 1}]
    slow["incomplete"] = True
    rest = "f16 X*Wt 16x16 density=0.21875 even default"
    assert compare(slow) == (
        0,
        [
            "the old report is of a run that stopped early",
            f"bsr 64x256x512 {rest}: not in the old report",
            f"bsr other\\x1b {rest}: not in this run",
            "handoff socket: not in this run",
            "3 could not be compared",
            "0 of 1 cases are slower",
        ],
    )


def test_each_point_of_a_sweep_is_a_case(compare):
    report = json.loads(run(*SWEEP, "16x64x64", "--json"))
    report["suites"]["bsr"][0]["tokens_1"]["kernel_us"] = 1e12
    status, lines = compare(report, (*SWEEP, "1x64x64"))
    assert (status, lines[0]) == (0, "bsr 64x64 block=32 density=0.5 tokens=16: not in this run")


@pytest.fixture
def layers():
    return json.loads(run(*LAYERS, "--json"))


def points_of(report):
    """Each point of the layers, by its name in the summary."""
    return {
        f"{row['model']} {row['layer']}, {key[7:]} token{'s' * (key != 'tokens_1')}": point
        for row in report["suites"]["layers"]
        for key, point in row.items()
        if key.startswith("tokens_")
    }


def test_the_summary_is_of_the_layers_points(layers):
    times = {name: point["kernel_us"] for name, point in points_of(layers).items()}
    [summary] = layers["suites"]["layers_summary"]
    assert summary["time_us"] == {
        "points": 20,
        "geometric_mean": pytest.approx(statistics.geometric_mean(times.values())),
        "worst": max(times.values()),
        "worst_point": max(times, key=times.get),
    }


def test_each_point_of_the_layers_is_a_case(layers, compare):
    for point in points_of(layers).values():
        point["kernel_us"] = 1e12
    points_of(layers)["qwen2.5-7b o, 24 tokens"]["kernel_us"] = 1e-3
    status, [slower, total, _] = compare(layers, LAYERS)
    assert slower.startswith("layers 128x128 qwen2.5-7b o fp8 tokens=24: slower")
    assert (status, total) == (1, "1 of 20 cases are slower")


def test_each_routing_of_the_experts_is_a_case(compare):
    report = json.loads(run(*MOE, "--json"))
    _, skewed = report["suites"]["moe"]
    for row in report["suites"]["moe"]:
        for tokens in 1, 8, 64:
            row[f"tokens_{tokens}"]["kernel_us"] = 1e12
    skewed["tokens_8"]["kernel_us"] = 1e-3
    status, [slower, total, _] = compare(report, MOE)
    assert slower.startswith("moe mixtral-8x7b int4 skewed tokens=8: slower")
    assert (status, total) == (1, "1 of 6 cases are slower")


def test_each_count_of_decoding_clients_is_a_case(compare):
    report = json.loads(run(*STEP, "--json"))
    rows = report["suites"]["step"]
    assert [(row["clients"], row["context"]) for row in rows] == [(n, 21) for n in (1, 4, 16, 16)]
    assert ["urgent_p99_us" in row for row in rows] == [False, False, False, True]
    for row, us in zip(rows, (1e12, 1e-3, 1e12, 1e12), strict=True):
        row["round_us"] = us
    status, [slower, total, *_] = compare(report, STEP)
    assert slower.startswith("step context=21 int4 clients=4: slower")
    assert (status, total) == (1, "1 of 4 cases are slower")


def test_a_heat_map_needs_speedups(layers, tmp_path):
    def draw():
        (tmp_path / "report").write_text(json.dumps(layers))
        return attempt(
            sys.executable, SOURCE / "docs/plots/draw.py", tmp_path / "report", "-o", tmp_path
        )

    assert "nothing to draw" in draw().stderr
    for point in points_of(layers).values():
        point["speedup_over_cublas"] = 1.25
    layers["suites"]["layers_summary"][0]["speedup_over_cublas"] = {"geometric_mean": 1.5}
    assert draw().returncode == 0
    picture = (tmp_path / "layers.svg").read_text()
    assert (picture.count(">1.25<"), "fp8: geometric mean 1.50" in picture) == (20, True)


def test_comparing_nothing_fails(slow, compare):
    for row in slow["suites"]["bsr"]:
        row["kernel_us"] = "n/a"
    for change, cause in [
        ({}, "none of these cases"),
        ({"suites": {}}, "none of these cases"),
        ({"suites": {"bsr": 1}}, "is not a report"),
        ({"device": "another card"}, 'differs in "device"'),
        ({"small": True}, 'differs in "small"'),
    ]:
        status, lines = compare(slow | change)
        assert (status, cause in lines[-1]) == (1, True)
    assert compare(slow)[1][0].endswith(": no kernel_us in the old report")
