"""bskctl load, on Matrix Market files as SciPy and people write them."""

import os
from pathlib import Path

import blackwellsparsek as bsk
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from conftest import assert_product
from loading import LFS_POINTER, assert_refused, contents, load, write

COLLECTION = Path(os.environ.get("BSK_TEST_MATRICES", "/nonexistent"))
BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "% a comment\n2 3 4\n1 1 1.5\n2 3 -.125\n1 1 1e0\n2 1 0\n"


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
def test_text_as_people_save_it(text, tmp_path):
    load(write(tmp_path, text))
    assert contents().tolist() == [[2.5, 0, 0], [0, 0, -0.125]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "starts with %%MatrixMarket; it is empty"),
        ("\x1b[1m" + CLEAN, r"it starts with \x1b[1m%%MatrixMarket"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (LFS_POINTER, "it is a Git LFS pointer"),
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
def test_broken_text(text, message, tmp_path):
    assert_refused(write(tmp_path, text), message)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
def test_unsigned_integers(form, tmp_path):
    scipy.io.mmwrite(tmp_path / "m.mtx", form(np.array([[1, 0], [7, 300]], np.uint32)))
    assert "unsigned-integer" in (tmp_path / "m.mtx").read_text()
    load(tmp_path / "m.mtx")
    assert contents().tolist() == [[1, 0], [7, 300]]


@pytest.mark.parametrize(
    "text",
    [BANNER + "1 2 2\n1 1 {}\n1 2 {}\n", BANNER.replace("coordinate", "array") + "1 2\n{}\n{}\n"],
)
def test_values_that_underflow(text, tmp_path):
    path = write(tmp_path, text.format(1.5e-9, 2.5e-9))
    assert_refused(path, "too small for f16, which changes them by 100% of their norm; bf16 has")
    load(path, "--dtype", "bf16")
    assert torch.equal(contents(), torch.tensor([[1.5e-9, 2.5e-9]]).bfloat16().float())
    for tiny in ("1e-60", "1e-200", "1e-400"):
        assert_refused(
            write(tmp_path, text.format(tiny, 0)), "too small for bf16", "--dtype", "bf16"
        )
    load(write(tmp_path, text.format("1e-400", 2)))
    assert contents().tolist() == [[0, 2]]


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
