"""bskctl load and bskctl gemm, on files that SciPy and the safetensors library write."""

import json
import os
import pty
import struct
import subprocess
from pathlib import Path

import blackwellsparsek as bsk
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from conftest import ask, assert_product, bskctl, names, pruned, relative_error
from safetensors.torch import load_file, save_file

COLLECTION = Path(os.environ.get("BSK_TEST_MATRICES", "/nonexistent"))
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "% a comment\n2 3 4\n1 1 1.5\n2 3 -.125\n1 1 1e0\n2 1 0\n"


def load(path, *options):
    return ask("load", "w", path, *options)["loaded"][0]


def contents(name="w"):
    """Exactly, for a weight of 16 bits or NVFP4. With 8 bits, x's scale costs a rounding."""
    weight = bsk.Weight.open(name)
    dtype = weight.dtype if weight.dtype == torch.float16 else torch.bfloat16
    return bsk.linear(torch.eye(weight.shape[1], dtype=dtype), weight, out_dtype=torch.float32).T


def assert_refused(path, message, *options):
    outcome = bskctl("load", "broken", path, *options)
    assert outcome.returncode == 1
    assert message in outcome.stderr
    assert not any(name.startswith("broken") for name in names())


@pytest.fixture
def written(tmp_path):
    def write(content, name=None):
        path = tmp_path / (
            name or ("file.safetensors" if isinstance(content, dict) else "file.mtx")
        )
        if isinstance(content, dict):
            save_file(
                {key: tensor.contiguous() for key, tensor in content.items()},
                path,
                {"format": "pt"},
            )
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


# ---- Matrix Market ----


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("block", [[], ["--block", "4x8"]])
def test_what_scipy_writes(dense, symmetry, block, tmp_path):
    matrix = scipy.sparse.random_array(
        (21, 21), density=0.1, rng=np.random.default_rng(0)
    ).toarray()
    matrix = {
        "general": matrix[:17],
        "symmetric": matrix + matrix.T,
        "skew-symmetric": matrix - matrix.T,
    }[symmetry]
    scipy.io.mmwrite(
        tmp_path / "m.mtx", matrix if dense else scipy.sparse.coo_array(matrix), symmetry=symmetry
    )
    described = load(tmp_path / "m.mtx", *block)
    assert torch.equal(contents(), torch.from_numpy(matrix).half().float())
    if block:
        padded = np.pad(matrix, [(0, -len(matrix) % 4), (0, 3)])
        assert described["blocks"] == scipy.sparse.bsr_array(padded, blocksize=(4, 8)).indices.size


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace(" ", "\t"),
        "\n" + CLEAN.replace("\n", " \n\n  "),
        CLEAN.upper(),
        CLEAN.lower().rstrip(),
        CLEAN.replace("% a", "%%" + "long " * 500),
    ],
)
def test_text_as_people_save_it(text, written):
    load(written(text))
    assert contents().tolist() == [[2.5, 0, 0], [0, 0, -0.125]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: this is neither"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("real", "complex"), 'line 1: "complex" is not supported'),
        (
            CLEAN.replace("2 3 -", "3 3 -"),
            'line 5: the row is "3", but must be a whole number from 1 to 2',
        ),
        (CLEAN.replace("1.5", "1,5"), 'line 4: "1,5" is not a number'),
        (CLEAN.replace("1.5", "\x1b[2J"), r'"\x1b[2J" is not a number'),
        (CLEAN.replace("1.5", "7e4"), "line 4: 70000 is too large for f16; bf16 has"),
        (
            CLEAN.replace("1.5", "6e4").replace("1e0", "6e4"),
            "the sum of the entries at row 1, column 1",
        ),
        (CLEAN.replace(" 1.5", ""), "line 4: it has 2 fields"),
        (CLEAN.replace("2 3 4", "2 3 5"), "ends after 4 of its 5"),
        (CLEAN.replace("2 3 4", "2 3 3"), "line 7: there is more"),
        (CLEAN.replace("general", "symmetric"), "must be square"),
        (BANNER + "9 9 999999999999\n", "line 2: it claims 999999999999 entries"),
        (BANNER + "99999999999 9 0\n", "from 0 to 16777216"),
        (BANNER.replace("coordinate", "array") + "9999999 9999999\n", "it claims"),
    ],
)
def test_broken_text(text, message, written):
    assert_refused(written(text), message)


@pytest.mark.parametrize("name", ["bcsstk13", "dwt_992", "lp_e226", "rajat01", "young1c"])
def test_the_suitesparse_collection(name):
    path = COLLECTION / f"{name}.mtx"
    if not path.exists():
        pytest.skip(f"$BSK_TEST_MATRICES has no {path.name}")
    if name == "young1c":
        assert_refused(path, "complex")
        return
    if name == "bcsstk13":
        assert_refused(path, "bf16")
    matrix = scipy.sparse.csr_array(scipy.io.mmread(path), dtype=np.float32)
    load(path, "--dtype", "bf16")
    b = torch.randn(matrix.shape[1], 3).bfloat16()
    for weight in (bsk.Weight.open("w"), bsk.Weight(matrix, dtype=torch.bfloat16)):
        assert_product(bsk.sparse_mm(weight, b), torch.from_numpy(matrix.toarray()).bfloat16(), b.T)


# ---- safetensors ----


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_dense_then_gemm(dtype, written, tmp_path):
    w, x = torch.randn(20, 30).to(dtype), torch.randn(2, 4, 30).to(dtype)
    load(written({"anything": w}))
    assert bskctl("gemm", "w", written({"x": x}), "-o", tmp_path / "y").returncode == 0
    half = dtype if dtype.itemsize == 2 else torch.float16
    assert_product(load_file(tmp_path / "y")["y"], x.to(half), w.to(half))


@pytest.mark.parametrize(("dtype", "loss"), [("int8", 0.015), ("fp8", 0.05), ("nvfp4", 0.12)])
def test_quantising_then_gemm(dtype, loss, written, tmp_path):
    w, x = torch.randn(40, 128), torch.randn(5, 128)
    load(written({"weight": w}), "--dtype", dtype)
    ask("gemm", "w", written({"x": x}), "-o", tmp_path / "y")
    assert loss / 4 < relative_error(load_file(tmp_path / "y")["y"], x @ w.T) < loss


@pytest.mark.parametrize(
    ("key", "shape"),
    [("weight_scale", ()), ("weight_scale", (200, 1)), ("weight_scale_inv", (2, 3))],
)
def test_fp8(key, shape, written):
    codes, scales = (
        torch.randn(200, 300).to(torch.float8_e4m3fn),
        (torch.rand(shape) + 1).bfloat16(),
    )
    load(written({"a.weight": codes, f"a.{key}": scales, "a.input_scale": torch.ones(1)}))
    if key.endswith("inv"):
        scales = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :300]
    assert relative_error(contents(), codes.float() * scales.float()) < 1e-6


def nvfp4_layer(prefix, rows, modelopt):
    codes, scales = (
        torch.randint(256, (rows, 16), dtype=torch.uint8),
        torch.rand(rows, 2).to(torch.float8_e4m3fn),
    )
    factor = 2.0**-rows
    values = (
        E2M1[torch.stack([codes % 16, codes // 16], -1).flatten(1).long()]
        * scales.float().repeat_interleave(16, 1)
        * factor
    )
    if modelopt:
        tensors = {"weight": codes, "weight_scale": scales, "weight_scale_2": torch.tensor(factor)}
    else:
        tensors = {
            "weight_packed": codes,
            "weight_scale": scales,
            "weight_global_scale": torch.tensor([1 / factor]),
        }
    return {f"{prefix}.{key}": tensor for key, tensor in tensors.items()}, values


@pytest.mark.parametrize("modelopt", [False, True])
def test_nvfp4_and_fused_layers_with_different_scales(modelopt, written, tmp_path):
    layers = [
        nvfp4_layer(f"0.{name}_proj", rows, modelopt)
        for name, rows in [("q", 8), ("k", 2), ("v", 3)]
    ]
    path = written({key: tensor for tensors, _ in layers for key, tensor in tensors.items()})
    load(path, "--tensor", "0.k_proj")
    assert torch.equal(contents(), layers[1][1])
    assert [weight["name"] for weight in ask("load", "m", tmp_path, "--fuse")["loaded"]] == [
        "m/0.qkv_proj"
    ]
    assert torch.equal(contents("m/0.qkv_proj"), torch.cat([values for _, values in layers]))


def bitmask_layer(w):
    mask = np.packbits((w != 0).numpy(), axis=1, bitorder="little")
    return {
        "a.compressed": w[w != 0].view(len(w), -1),
        "a.bitmask": torch.from_numpy(mask),
        "a.shape": torch.tensor(w.shape)[:, None],
    }


def test_the_2_4_bitmask(written):
    w = pruned(torch.randn(10, 44).bfloat16())
    assert load(written(bitmask_layer(w)))["two_of_four"]
    assert torch.equal(contents(), w.float())
    broken = bitmask_layer(w)
    broken["a.bitmask"][3, 0] = 255
    assert_refused(written(broken), "row 3 of its bitmask has 26 bits set, for 22 values")


def test_choosing_a_tensor(written):
    path = written(
        {"a.weight": torch.ones(2, 4), "b.weight": torch.ones(3, 4), "b.bias": torch.ones(3)}
    )
    assert_refused(path, '2 matrices; choose one, as in --tensor "a"')
    assert_refused(path, 'no tensor "c"', "--tensor", "c")
    assert_refused(path, "neither a matrix", "--tensor", "b.bias")
    assert load(path, "--tensor", "b.weight")["rows"] == 3


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"a.qweight": torch.ones(2, 2, dtype=torch.int32)}, '"a": it has qweight'),
        (
            {"a.weight": torch.ones(2, 2, dtype=torch.int8), "a.weight_zero_point": torch.ones(1)},
            "weight_zero_point",
        ),
        ({"a.weight": torch.ones(2, 8, dtype=torch.uint8)}, 'no tensor "a.weight_scale"'),
        ({"a.weight": torch.ones(2, 2).to(torch.float8_e5m2)}, "F8_E5M2, is not supported"),
        ({"a.weight": torch.tensor([[0, 1e9]])}, "row 0, column 1: 1e+09 is too large for f16"),
    ],
)
def test_unsupported_layers(tensors, message, written):
    assert_refused(written(tensors), message)


def test_broken_safetensors(written):
    def crafted(header):
        text = json.dumps(header).encode()
        return written(struct.pack("<Q", len(text)) + text + bytes(8), "x.safetensors")

    whole = written({"w": torch.ones(8, 8)}).read_bytes()
    assert_refused(written(whole[:-1], "x.safetensors"), 'tensor "w": it claims bytes 0 to 256')
    assert_refused(
        written(b"\xff" * 8 + whole[8:], "x.safetensors"), "claims a header of 18446744073709551615"
    )
    assert_refused(written(whole.replace(b"shape", b'sh"pe'), "x.safetensors"), "not JSON")
    assert_refused(
        crafted({"w": {"dtype": "F16", "shape": [1 << 30, 1 << 30], "data_offsets": [0, 8]}}),
        "but it has 8 bytes",
    )
    assert_refused(
        crafted({"w": {"dtype": "F16", "shape": [1 << 40, 1 << 40], "data_offsets": [0, 8]}}),
        "possible lengths",
    )


def test_a_folder_loads_whole_or_not_at_all(written, tmp_path):
    written({"a.weight": torch.eye(4)}, "1.safetensors")
    written({"b.weight": torch.eye(4)}, "2.safetensors")
    ask("load", "model", tmp_path, "--2:4")
    written({"a.weight": 2 * torch.eye(4)}, "1.safetensors")
    written({"b.weight": torch.ones(4, 4)}, "2.safetensors")
    assert '"b": row 0, column 2' in bskctl("load", "model", tmp_path, "--2:4").stderr
    assert torch.equal(contents("model/a"), torch.eye(4))
    written(
        json.dumps({"weight_map": {"a.weight": "1.safetensors", "c.weight": "3.safetensors"}}),
        "model.safetensors.index.json",
    )
    assert_refused(tmp_path, "3.safetensors: cannot open it")


def test_a_folder_shows_progress_and_needs_little_memory(written, tmp_path):
    written({f"{layer}.weight": torch.ones(1024, 2048).half() for layer in range(24)})
    ours, theirs = pty.openpty()
    command = ["prlimit", f"--data={32 << 20}", "bskctl", "load", "big", tmp_path]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"] 23/24" in os.read(ours, 1 << 16)
    assert len(ask("unload", "big")["unloaded"]) == 24
