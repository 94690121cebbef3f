import gc
import os
import random

import blackwellsparsek as bsk
import numpy as np
import pytest
import scipy.sparse
import torch
from conftest import ask, assert_product, device_status, pruned, relative_error
from torch.nn import functional

HALVES = [torch.float16, torch.bfloat16]


def blocky(rows, cols, block, density, dtype, device="cpu"):
    kept = torch.rand(rows, cols) < density
    mask = kept.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return (torch.randn(mask.shape) * mask).to(device, dtype)


@pytest.mark.parametrize("seed", range(40))
def test_generated_sparse_products(seed, device):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    block = draw.choice([(1, 1), (3, 7), (16, 16), (32, 32), (64, 16), (128, 128)])
    counts = [draw.randint(1, 300 // side) for side in block]
    dtype = draw.choice(HALVES)
    dense = blocky(*counts, block, draw.choice([0, 0.05, 0.3, 1]), dtype, device)
    a = dense.cpu().to_sparse_csr() if block == (1, 1) else dense.cpu().to_sparse_bsr(block)
    columns = draw.choice([0, 1, 7, 64, 200])
    b = torch.randn(dense.shape[1], 2 * columns, device=device).to(dtype)
    b = draw.choice([b[:, :columns].contiguous(), b[:, ::2], b.T.contiguous().T[:, :columns]])
    c = bsk.sparse_mm(a.to(device), b)
    assert (c.dtype, c.device, c.is_contiguous()) == (dtype, b.device, True)
    assert_product(c, dense, b.T)


@pytest.mark.parametrize("layout", ["coo", "csc", "bsc", "batch"])
def test_other_layouts(layout):
    dense = blocky(4, 6, (2, 4), 0.5, torch.float16)
    if layout == "batch":
        dense = torch.stack([dense, dense.flip(0)])
    convert = {
        "coo": torch.Tensor.to_sparse,
        "csc": torch.Tensor.to_sparse_csc,
        "bsc": lambda matrix: matrix.to_sparse_bsc((2, 4)),
        "batch": lambda matrix: matrix.to_sparse_bsr((2, 4)),
    }
    b = torch.randn(24, 5).half()
    assert_product(bsk.sparse_mm(convert[layout](dense), b), dense, b.T)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr"])
def test_scipy(form, device):
    matrix = scipy.sparse.random_array(
        (60, 90), density=0.1, format=form, rng=np.random.default_rng(1)
    )
    matrix.data = matrix.data.astype(np.float16).astype(np.float64)
    if form == "bsr":
        matrix = matrix.tobsr((4, 3))
    b = torch.randn(90, 9).half()
    c = bsk.sparse_mm(bsk.Weight(matrix, device=device), b.to(device))
    assert relative_error(c, torch.from_numpy(matrix @ b.double().numpy())) < 2**-11


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("packed", [False, True])
def test_linear(dtype, packed, device):
    x, w, bias = (
        torch.randn(shape, device=device).to(dtype) for shape in [(2, 3, 70), (50, 70), (50,)]
    )
    weight = bsk.Weight(w) if packed else w
    assert_product(bsk.linear(x, weight, bias), x, w, bias.cpu().double())
    assert_product(bsk.linear(x.transpose(0, 1), weight), x.transpose(0, 1), w)
    assert_product(bsk.linear(x[0, 0], weight, out_dtype=torch.float32)[None], x[0, :1], w)
    residual = torch.randn(2, 3, 50, device=device).to(dtype)
    before = residual.cpu().double()
    assert bsk.linear(x, weight, add_to=residual) is residual
    assert_product(residual, x, w, before)
    exact = functional.silu(x.double() @ w.double().T)
    assert (
        relative_error(bsk.linear(x, weight, activation="silu"), exact) < torch.finfo(dtype).eps / 2
    )


@pytest.mark.parametrize(
    ("dtype", "loss"),
    [
        (torch.int8, 0.015),
        (torch.float8_e4m3fn, 0.05),
        ("nvfp4", 0.12),
        ("int4", 0.12),
        ("mxfp4", 0.13),
        ("int8a16", 0.01),
        ("fp8a16", 0.03),
    ],
)
def test_quantised_weights(dtype, loss, device):
    x, w = (
        torch.randn(9, 256, device=device).bfloat16(),
        torch.randn(130, 256, device=device).bfloat16(),
    )
    weight = bsk.Weight(w, dtype=dtype)
    assert (weight.dtype, weight.shape) == (dtype, (130, 256))
    assert loss / 4 < relative_error(bsk.linear(x, weight), x.double() @ w.double().T) < loss
    assert relative_error(bsk.sparse_mm(weight, x.T), w.double() @ x.double().T) < loss


def test_concatenated_int4_codes(device):
    codes = torch.randint(256, (12, 64), dtype=torch.uint8, device=device)
    points = torch.randint(16, (12, 2), dtype=torch.uint8, device=device)
    scales, x = torch.rand(12, 2, device=device).half(), torch.randn(3, 128, device=device).half()
    groups = {"dtype": "int4", "group_size": 64}
    whole = bsk.Weight(codes, block_scales=scales, zero_points=points, **groups)
    joined = bsk.Weight.concatenate(
        codes.split(8), block_scales=scales.split(8), zero_points=points.split(8), **groups
    )
    assert repr(joined) == "Weight(shape=(12, 128), dtype=int4, group_size=64, zero_points=True)"
    assert torch.equal(bsk.linear(x, joined), bsk.linear(x, whole))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": "int4", "group_size": 48}, bsk.Error, "group_size is 48"),
        ({"dtype": "int4", "group_size": 32.0}, TypeError, "integer"),
        ({"dtype": "int4", "zero_points": 8}, TypeError, "True, False or a tensor"),
        ({"dtype": "mxfp4", "zero_points": True}, bsk.Error, "zero points are not offered"),
        ({"group_size": 32}, bsk.Error, "group_size is 32"),
    ],
)
def test_groups_that_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        bsk.Weight(torch.ones(4, 96).half(), **options)


@pytest.mark.parametrize("nan", [0x7F, 0xFF])
@pytest.mark.parametrize("block", [None, (4, 8)])
def test_fp8a16_refuses_a_nan(nan, block, device):
    codes = torch.ones(8, 72, dtype=torch.uint8, device=device)
    codes[5, 70] = nan
    if block:
        blocks = codes.to_sparse_bsr(block)
        parts = (
            blocks.crow_indices(),
            blocks.col_indices(),
            blocks.values().view(torch.float8_e4m3fn),
        )
        matrix = torch.sparse_bsr_tensor(*parts, codes.shape, check_invariants=False)
    else:
        matrix = codes.view(torch.float8_e4m3fn)
    with pytest.raises(bsk.Error, match="row 5, column 70 is a NaN"):
        bsk.Weight(matrix, dtype="fp8a16")


def test_mxfp4_takes_pytorchs_type_of_scale():
    codes = torch.full((1, 16), 0x22, dtype=torch.uint8)  # ones
    scales = torch.tensor([[0.25]]).to(torch.float8_e8m0fnu)
    weight = bsk.Weight(codes, dtype="mxfp4", block_scales=scales)
    assert bsk.linear(torch.ones(1, 32).half(), weight).item() == 8


def test_pruning(device):
    x, w = torch.randn(5, 64, device=device).half(), torch.randn(40, 64, device=device).half()
    with pytest.warns(UserWarning, match="energy"):
        assert_product(bsk.linear(x, bsk.Weight(w, prune=True)), x, pruned(w))
    with pytest.raises(bsk.Error, match="row 0, column 2"):
        bsk.Weight(w, two_of_four=True)


def test_a_chain_is_one_hand_off_with_the_same_bits(device):
    x, gain = (
        torch.randn(3, 64, device=device).bfloat16(),
        torch.randn(64, device=device).bfloat16(),
    )
    gate, up, down = (
        torch.randn(shape, device=device).bfloat16() / 8 for shape in [(96, 64), (96, 64), (64, 96)]
    )
    gate_up, last = bsk.Weight.concatenate([gate, up]), bsk.Weight(down)

    def block():
        return bsk.linear(bsk.gated_linear(bsk.rms_norm(x, gain, 1e-5), gate_up), last)

    apart = block()
    plans = device_status("plans")
    with bsk.chain():
        together = block()
    assert device_status("plans") == plans + 1
    assert torch.equal(together, apart)
    normed = functional.rms_norm(x.double(), (64,), gain.double(), 1e-5)
    exact = (functional.silu(normed @ gate.double().T) * (normed @ up.double().T)) @ down.double().T
    assert relative_error(together, exact) < 2**-7


def test_a_chain_refuses_to_copy_what_it_has_yet_to_compute():
    x = torch.randn(2, 3, 8).half()
    with pytest.raises(ValueError, match="has not run yet"), bsk.chain():
        bsk.rms_norm(bsk.rms_norm(x, None, 0).transpose(0, 1), None, 0)


def test_parts_keep_their_own_scales():
    parts = [torch.randint(-128, 128, (rows, 32), dtype=torch.int8) for rows in (5, 3)]
    scales = [torch.tensor(0.5), torch.tensor([1.0, 2, 4])]
    x = torch.randint(-128, 128, (2, 32), dtype=torch.int8)
    whole = torch.cat([parts[0] * 0.5, parts[1] * scales[1][:, None]])
    assert_product(bsk.linear(x, bsk.Weight.concatenate(parts, scales=scales)), x, whole)
    with pytest.raises(bsk.Error, match="part 1: its columns"):
        bsk.Weight.concatenate([parts[0], parts[1][:, 1:]])


def test_a_sparse_tensor_is_packed_again_only_once_it_has_changed(device):
    dense = blocky(3, 3, (16, 16), 1, torch.float16, device)
    a, b = dense.to_sparse_bsr((16, 16)), torch.randn(48, 4, device=device).half()
    gc.collect()
    before = ask("weights")
    bsk.sparse_mm(a, b)
    snapshot = bsk._weight.snapshot_of(a)
    assert bsk._weight.snapshot_of(a) is snapshot
    a.values().mul_(2)
    assert_product(bsk.sparse_mm(a, b), 2 * dense, b.T)
    del a, snapshot
    assert ask("weights") == before


def test_an_inference_tensor_is_never_stale():
    with torch.inference_mode():
        a, b = torch.eye(4).half().to_sparse_csr(), torch.ones(4, 1).half()
        bsk.sparse_mm(a, b)
        a.values().mul_(3)
        assert bsk.sparse_mm(a, b).flatten().tolist() == [3] * 4


def test_a_weight_is_a_snapshot_that_a_name_keeps():
    w, x = torch.ones(2, 8).half(), torch.ones(1, 8).half()
    bsk.Weight(w, name="ones")
    w.zero_()
    assert bsk.linear(x, bsk.Weight.open("ones")).tolist() == [[8, 8]]
    bsk.unload("ones")
    with pytest.raises(bsk.Error, match="no weight is named"):
        bsk.Weight.open("ones")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda: bsk.sparse_mm(torch.eye(4).to_sparse_csr(), torch.eye(4)),
            TypeError,
            "float16 and bfloat16",
        ),
        (
            lambda: bsk.sparse_mm(torch.eye(4).half().to_sparse_csr(), torch.eye(3).half()),
            ValueError,
            "with 4 rows",
        ),
        (
            lambda: bsk.linear(torch.eye(4), bsk.Weight(torch.eye(4))),
            bsk.Error,
            "x is f32, but must be f16",
        ),
        (lambda: bsk.Weight(torch.eye(4) * 1e6), ValueError, "bfloat16 has more range"),
        (lambda: bsk.Weight(torch.eye(4).cfloat()), TypeError, "complex"),
        (lambda: bsk.Weight(torch.eye(4), name="a\0b"), ValueError, "NUL"),
        (lambda: bsk.Weight(torch.eye(4), dtype="fp9"), TypeError, "'fp8'.*not 'fp9'"),
        (lambda: bsk.Weight([[1]]), TypeError, "a tensor or a SciPy"),
    ],
)
def test_refusals(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_gradient_is_a_clear_error():
    x = torch.randn(2, 8).half().requires_grad_()
    y = bsk.linear(x, bsk.Weight(torch.eye(8)))
    assert torch.equal(y, x)
    with pytest.raises(RuntimeError, match="inference only"):
        y.sum().backward()


def test_compiling_needs_no_graph_break(device):
    weight = bsk.Weight(torch.randn(32, 16, device=device))

    def model(x):
        with bsk.chain():
            y = bsk.gated_linear(bsk.rms_norm(x * 2, None, 1e-5), weight)
        return bsk.sparse_mm(weight, y.T) + 1

    compiled = torch.compile(
        model, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for tokens in (3, 5, 6):
        x = torch.randn(tokens, 16, device=device).half()
        assert torch.equal(compiled(x), model(x))


def test_without_a_daemon_the_error_says_how_to_start_one(daemon, tmp_path):
    with bsk.local_daemon("cpu"):
        weight = bsk.Weight(torch.eye(2))
    with pytest.raises(bsk.Error):
        bsk.linear(torch.eye(2).half(), weight)
    assert os.environ["BSK_SOCKET"] == daemon
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BSK_SOCKET", str(tmp_path / "none"))
        with pytest.raises(bsk.Error, match="local_daemon"):
            bsk.Weight(torch.eye(2))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("f16", torch.float16),
        ("bf16", torch.bfloat16),
        ("fp8", torch.float8_e4m3fn),
        ("int8", torch.int8),
    ],
)
def test_types_have_the_names_that_bskctl_gives_them(name, dtype):
    assert bsk.Weight(torch.eye(4), dtype=name).dtype == dtype


@pytest.mark.parametrize("direct", [False, True])
def test_the_gate_alone(direct, device):
    x = torch.randn(2, 3, 40, device=device)
    expected = torch.nn.functional.silu(x[..., :20]) * x[..., 20:]
    torch.testing.assert_close(bsk.gate(x, direct=direct), expected)
    torch.testing.assert_close(bsk.gate(x, out_dtype=torch.float16), expected.half())
    with pytest.raises(bsk.Error, match="half the width"):
        bsk.gate(x[..., :39])
