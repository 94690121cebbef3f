"""What a person reads: each command's table."""

import json
import re
import struct
import subprocess
from pathlib import Path

import pytest
from conftest import attempt, cells

WEIGHTS = (
    "NAME STRUCTURE TYPE BATCH ROWS COLS BLOCKS FORM FILL SIZE TUNED OWNER SHARED HANDLES DEVICE"
)
CASE = "SHAPE,TYPE,LAYOUT"
RESULT = "KERNEL us,SPREAD,CLIENT us,TFLOP/s,OF COPY"
PEERS = "OVER cuBLAS,cuBLASLt us,OVER cuBLASLt"
FORMAT = f"{CASE},STORED,{RESULT},DENSE cuBLAS us,{PEERS},OVER BLOCKS ALONE"

pytestmark = pytest.mark.usefixtures("daemon")


def printed(*arguments):
    """The paragraphs of its standard output."""
    outcome = attempt("bskctl", *arguments)
    assert outcome.returncode == 0, outcome.stderr
    return [paragraph.splitlines() for paragraph in outcome.stdout.split("\n\n")]


def column(rows, heading):
    return [row[heading] for row in rows]


@pytest.fixture
def load(tmp_path):
    matrix = tmp_path / "w.mtx"
    matrix.write_text("%%MatrixMarket matrix array real general\n16 32\n" + "2\n" * 512)
    return lambda name, *options: printed("load", name, matrix, *options)


def test_status(daemon):
    [title], table, [kept] = printed("status")
    assert kept.startswith("weights are not kept across restarts")
    assert re.fullmatch(rf"bskd [\d.]+, process {daemon.pid}, up \d+ s", title)
    headings = "DEVICE NAME KERNELS MPS MEMORY CLIENTS WEIGHTS BUFFERS JOBS"
    [row] = cells(table, headings.split())
    assert (row["DEVICE"], row["MPS"], row["WEIGHTS"], row["JOBS"]) == ("cpu", "no", "0 B", "0")
    assert re.fullmatch(r"\d+\.\d [MGT]iB", row["MEMORY"])


def test_load_weights_and_unload(load):
    assert cells(printed("weights")[0], WEIGHTS.split()) == []
    [row] = cells(load("m/层", "--dtype", "bf16", "--shared")[0], WEIGHTS.split())
    assert list(row.values())[:7] == ["m/层", "dense", "bf16", "1", "16", "32", "-"]
    assert (row["SIZE"], row["TUNED"], row["SHARED"]) == ("1.0 KiB", "no", "yes")

    names = ["m/层", "m/模型的第二层", "m/cafe\u0301", "more", "m/" + "x" * 200, "m"]
    for name in names[1:]:
        load(name)
    assert column(cells(printed("weights")[0], WEIGHTS.split()), "NAME") == names
    unloaded = cells(printed("unload", "m")[0], ["UNLOADED", "DEVICE"])
    assert column(unloaded, "UNLOADED") == ["m", *(name for name in names if "/" in name)]
    assert column(cells(printed("weights")[0], WEIGHTS.split()), "NAME") == ["more"]


def test_models_and_the_total_of_weights(load):
    for name in ("one", "two", "two"):
        load(name, "--dtype", "bf16")
    headings = "NAME VERSION FORMAT SIZE WEIGHTS OWNER SHARED USERS DEVICE"
    rows = cells(printed("models")[0], headings.split())
    assert [list(row.values())[:5] for row in rows] == [
        ["one", "1", "bf16", "1.0 KiB", "1"],
        ["two", "2", "bf16", "1.0 KiB", "1"],
    ]
    assert printed("weights")[1] == ["total: 2 weights, 2.0 KiB"]
    table, total = printed("weights", "t*")
    assert column(cells(table, WEIGHTS.split()), "NAME") == ["two"]
    assert total == ["total: 1 weight, 1.0 KiB"]


def test_clients_and_top(busy_client):
    with busy_client("replica 2") as client:
        [clients], [top] = printed("clients"), printed("top")
    headings = "PID USER NAME PRIORITY SHARE BUFFERS SIZE WEIGHTS PLANS QUEUED JOBS SECONDS DEVICE"
    [row] = cells(clients, headings.split())
    assert (row["PID"], row["NAME"], row["SIZE"]) == (str(client.pid), "replica 2", "1.0 MiB")
    headings = "PID,USER,PRIORITY,GPU,JOBS/s,QUEUE,P50 us,P99 us,MEMORY,DEVICE,NAME"
    [row] = cells(top, headings.split(","))
    assert (row["PID"], row["NAME"], row["PRIORITY"]) == (str(client.pid), "replica 2", "normal")
    assert re.fullmatch(r"\d+\.\d%", row["GPU"])


def test_doctor():
    table, *remedies = printed("doctor")
    rows = cells(table, ["CHECK", "VERDICT", "FINDING"])
    assert column(rows, "CHECK") == ["driver", "socket", "device", "hand-off", "restarts"]
    assert list(rows[2].values()) == ["device", "warning", "cpu, with the cpu kernels"]
    assert [line.split(":")[0] for [line] in remedies] == [
        row["CHECK"] for row in rows if row["VERDICT"] != "ok"
    ]


def test_tune(load, tmp_path):
    load("m/a")
    load("m/b")
    [table] = printed("tune", "m", "--cache", tmp_path / "cache")
    rows = cells(table, ["NAME", "TOKENS", "KERNEL", "us", "DEFAULT us", "CACHED"])
    assert [(row["NAME"], row["TOKENS"], row["CACHED"]) for row in rows] == [
        (name, str(256 << i), cached)
        for name, cached in [("m/a", "no"), ("m/b", "yes")]
        for i in range(6)
    ]
    assert all(0 < float(row["us"]) <= float(row["DEFAULT us"]) for row in rows[:6])
    assert column(rows[6:], "us") == ["-"] * 6


def test_gemm(load, tmp_path):
    load("w")
    header = json.dumps({"x": {"dtype": "F32", "shape": [3, 32], "data_offsets": [0, 384]}})
    (tmp_path / "x").write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(384))
    [table] = printed("gemm", "w", tmp_path / "x", "-o", tmp_path / "y")
    assert cells(table, ["WROTE", "TYPE", "SHAPE"]) == [
        {"WROTE": "y", "TYPE": "f32", "SHAPE": "[3, 16]"}
    ]


SUITES = {
    "bsr": (
        18,
        f"{CASE},BLOCK,STORED,ROWS,FORM,{RESULT},DENSE cuBLAS,RATIO,{PEERS},cuSPARSE,OVER 16 BITS",
    ),
    "dense": (5, f"{CASE},KERNEL,{RESULT},cuBLAS,{PEERS}"),
    "sparse24": (21, FORMAT),
    "nvfp4": (4, FORMAT),
    "mla": (
        12,
        "BATCH,HEADS,TOKENS,CONTEXT,UNEVEN,CACHE,KERNEL us,SPREAD,CLIENT us,GB/s,OF COPY,TFLOP/s,"
        "OF cuBLAS,ERROR,STORAGE LOSS",
    ),
    "handoff": (3, "WAY,ROUND us,P99 us,IN-PROCESS us,ADDED us"),
    "tenants": (
        6,
        "CASE,P50 us,P99 us,MAX us,ADDED P99 us,FLOOD'S TIME,BUFFERS/s,WEIGHTS/s,TIME RATIO,"
        "JOBS/s,JOBS A LAUNCH,SPEEDUP",
    ),
}


@pytest.mark.parametrize("suite", SUITES)
def test_bench(suite):
    count, headings = SUITES[suite]
    preface, [title, *lines] = printed("bench", suite, "--repeats", "1")
    assert "Kernel times leave out the hand-off" in preface[1]
    assert title == suite
    rows = cells(lines[: count + 1], headings.split(","))
    assert len(rows) == count
    time = next(heading for heading in headings.split(",") if heading.endswith(" us"))
    assert float(rows[0][time]) > 0
    assert all("  " not in legend for legend in lines[count + 1 :])


def test_a_sweep():
    _, [_, *table] = printed("bench", "bsr", "--sweep", "--shape", "16x128x128", "--block", "32")
    tokens = ["1", "16", "64", "128", "256", "512", "1024", "2048", "8192"]
    form = "FORM; THEN TIME OVER cuBLAS'S, BY TOKENS"
    rows = cells(table, ["WEIGHT", "BLOCK", "STORED", form, *tokens])
    assert column(rows, "STORED") == [f"{share}.0%" for share in (5, 10, 20, 35, 50, 70, 85, 100)]


def test_the_layers():
    _, layers, step, summary = printed("bench", "layers", "--format", "nvfp4", "--repeats", "1")
    assert [layers[0], step[0], summary[0]] == ["layers", "layers_step", "layers_summary"]
    headings = "MODEL,LAYER,WEIGHT,FORMAT,1 TOKEN us,1,8,24,48,96,192,384,1000,4096,B1,B8,B24"
    rows = cells(layers[1:6], headings.split(","))
    assert column(rows, "LAYER") == ["qkv", "o", "gate_up", "down"]
    headings = "MODEL,FORMAT,PRODUCTS,WEIGHTS,STEP us,SPREAD,cuBLAS us,OVER cuBLAS"
    assert column(cells(step[1:3], headings.split(",")), "MODEL") == ["llama3-8b"]
    headings = "FORMAT,MEAN us,OVER cuBLAS,LEAST,LEAST AT,TIME/BOUND,MOST,MOST AT"
    assert column(cells(summary[1:3], headings.split(",")), "FORMAT") == ["nvfp4"]


def test_output_that_cannot_be_written_is_a_failure():
    with Path("/dev/full").open("w") as full:
        outcome = subprocess.run(
            ["bskctl", "bench", "handoff"], stdout=full, stderr=subprocess.PIPE
        )
    assert (outcome.returncode, b"cannot write the output" in outcome.stderr) == (1, True)
