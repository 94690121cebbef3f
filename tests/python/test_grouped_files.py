"""bskctl load, on GPTQ, AWQ, pack-quantized and MXFP4 files made from the published layouts."""

from typing import NamedTuple

import blackwellsparsek as bsk
import pytest
import torch
from conftest import ask, bskctl, pruned, relative_error
from loading import assert_refused, contents, load, state_dict, weight_map, write, write_json
from random_cases import e2m1_values
from safetensors.torch import load_file

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


class Quantised(NamedTuple):
    bits: int
    codes: torch.Tensor  # [out, in], unsigned
    zeros: torch.Tensor  # [out, groups], unsigned
    scales: torch.Tensor  # [out, groups]
    groups: torch.Tensor  # of each column

    def values(self):
        return (self.codes - self.zeros[:, self.groups]) * self.scales[:, self.groups].double()


def quantised(bits=4, group=128, symmetric=False, rows=24, cols=384, dtype=torch.float16):
    groups = torch.arange(cols) // (cols if group == -1 else group)
    shape = rows, int(groups[-1]) + 1
    zeros = torch.full(shape, 2 ** (bits - 1)) if symmetric else torch.randint(1, 2**bits, shape)
    scales = ((torch.rand(shape) + 0.05) / 64).to(dtype)
    return Quantised(bits, torch.randint(2**bits, (rows, cols)), zeros, scales, groups)


def assert_holds(*parts, name="w"):
    """As the makers' kernels do, it rounds each element once. Whole rows need no rounding."""
    weight, half = bsk.Weight.open(name), parts[0].scales.dtype
    exact = torch.cat([part.values() for part in parts])
    got = bsk.linear(torch.eye(weight.shape[1], dtype=half), weight, out_dtype=torch.float32).T
    assert torch.equal(got, (exact if weight.group_size == -1 else exact.to(half)).float())


def words(codes, bits):
    """Packed along the last axis, from the lowest bits up."""
    padded = torch.nn.functional.pad(codes, (0, -codes.shape[-1] % (32 // bits)))
    return (padded.unflatten(-1, (-1, 32 // bits)) << torch.arange(0, 32, bits)).sum(-1).int()


def named(prefix, **tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def gptq(q, prefix="l", less=1):
    return named(
        prefix,
        qweight=words(q.codes, q.bits).T,
        qzeros=words((q.zeros.T - less) % 2**q.bits, q.bits),
        scales=q.scales.T,
        g_idx=q.groups.int(),
    )


def awq(q, prefix="l"):
    def pack(codes):
        return words(codes.T.unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1), 4)

    return named(prefix, qweight=pack(q.codes), qzeros=pack(q.zeros), scales=q.scales.T)


def pack_quantized(q, prefix="l"):
    tensors = named(
        prefix,
        weight_packed=words(q.codes, q.bits),
        weight_scale=q.scales,
        weight_shape=torch.tensor(q.codes.shape),
    )
    if (q.zeros == 2 ** (q.bits - 1)).all():
        return tensors
    return tensors | named(prefix, weight_zero_point=words(q.zeros.T, q.bits).T)


def checkpoint(folder, tensors, method, **settings):
    write(folder, tensors)
    write_json(folder, {"quantization_config": {"quant_method": method, **settings}})
    return folder


def compressed(folder, tensors, sparsity=None, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    settings = {"format": "pack-quantized", "config_groups": groups, "sparsity_config": sparsity}
    return checkpoint(folder, tensors, "compressed-tensors", **settings)


def assert_listed(weight, q, group, symmetric):
    assert weight["dtype"] == {4: "int4", 8: "int8a16"}[q.bits]
    assert (weight["group_size"], weight["zero_points"]) == (group, not symmetric)


# ---- GPTQ and AWQ ----


@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(
    ("bits", "group", "symmetric"),
    [(4, 128, True), (4, 32, False), (4, -1, False), (8, 64, False), (8, -1, True)],
)
def test_gptq(bits, group, symmetric, version, tmp_path):
    q = quantised(bits, group, symmetric, cols=352)
    settings = {"bits": bits, "group_size": group, "sym": symmetric, "checkpoint_format": version}
    tensors = gptq(q, less=int(version == "gptq"))
    weight = load(checkpoint(tmp_path, tensors, "gptq", **settings), "--tensor", "l")
    assert_listed(weight, q, group, symmetric)
    assert_holds(q)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("quantiser", "borrows"),
    [
        (None, False),
        (["optimum:1.24.0", "auto_gptq:0.7.1"], False),
        (["optimum:2.1.0", "gptqmodel:5.8.0"], True),
        (["gptqmodel:7.7.0"], True),
        ("gptqmodel:1.0.9", True),
    ],
)
def test_a_zero_point_of_0_in_gptqs_first_format(quantiser, borrows, bits, tmp_path):
    q = quantised(bits)
    q.zeros[1] = 0
    tensors = gptq(q, less=0 if borrows else 1)
    if borrows:
        tensors["l.qzeros"] -= {4: 0x11111111, 8: 0x01010101}[bits]
    checkpoint(tmp_path, tensors, "gptq", bits=bits, meta={"quantizer": quantiser})
    load(tmp_path, "--tensor", "l")
    assert_holds(q)


def test_gptq_as_autogptq_configures_it(tmp_path):
    """With static groups, desc_act leaves the columns in order. c_attn is never transposed."""
    q = quantised()
    write(tmp_path, gptq(q, "h.c_attn") | {"h.c_attn.bias": torch.zeros(24)})
    assert_refused(tmp_path, "bsk needs a config.json beside it")
    write_json(tmp_path, {"model_type": "gpt2"})
    settings = {"bits": 4, "group_size": 128, "damp_percent": 0.01, "desc_act": True}
    write_json(tmp_path, settings | {"static_groups": True}, "quantize_config.json")
    load(tmp_path)
    assert_holds(q, name="w/h.c_attn")
    place = {"layer": "h.c_attn", "first_row": 0, "rows": 24, "transposed": True}
    assert weight_map("w") == {"h.c_attn.weight": place}
    write_json(tmp_path, settings | {"is_marlin_format": True}, "quantize_config.json")
    assert_refused(tmp_path, "quantize_config.json: is_marlin_format is true")


def test_gptq_layers_that_differ(tmp_path):
    a, b = quantised(4, 128), quantised(8, 32)
    dynamic = {r"+:.*\.b": {"bits": 8, "group_size": 32}, "-:lm_head": {}}
    load(checkpoint(tmp_path, gptq(a, "m.a") | gptq(b, "m.b"), "gptq", bits=4, dynamic=dynamic))
    assert_holds(a, name="w/m.a")
    assert_holds(b, name="w/m.b")


@pytest.mark.parametrize(("group", "dtype"), [(128, torch.float16), (32, torch.bfloat16)])
def test_awq(group, dtype, tmp_path):
    q = quantised(group=group, dtype=dtype)
    q.zeros[1] = 0
    settings = {"bits": 4, "group_size": group, "version": "GEMM", "zero_point": True}
    weight = load(checkpoint(tmp_path, awq(q), "awq", **settings), "--tensor", "l.qweight")
    assert_listed(weight, q, group, symmetric=False)
    assert_holds(q)


@pytest.mark.parametrize(
    ("layout", "method", "settings", "message"),
    [
        (awq, "awq", {"version": "gemv"}, 'version is "gemv"'),
        (awq, "awq", {"version": "marlin"}, 'version is "marlin"'),
        (awq, "awq", {"bits": 8}, "bits is 8"),
        (gptq, "awq", {}, "AWQ's GEMM version has [in, out / 8]"),
        (awq, "gptq", {}, "GPTQ with B bits has"),
        (gptq, "gptq", {"bits": 3}, "bits is 3"),
        (gptq, "gptq", {"group_size": 1024}, "group_size is 1024"),
        (gptq, "gptq", {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        (gptq, "gptq", {"dynamic": {"l": {"bits": 2}}}, "dynamic.l.bits is 2"),
        (gptq, "gptq", {"rotation": "hadamard"}, "bsk does not know that setting"),
    ],
)
def test_settings_that_are_refused(layout, method, settings, message, tmp_path):
    assert_refused(checkpoint(tmp_path, layout(quantised()), method, **settings), message)


# ---- pack-quantized ----


@pytest.mark.parametrize(
    ("bits", "group", "symmetric"),
    [(4, 128, True), (4, 64, False), (4, -1, False), (8, 32, False), (8, -1, True)],
)
def test_pack_quantized(bits, group, symmetric, tmp_path):
    """Neither the rows nor the columns fill their last word."""
    q = quantised(bits, group, symmetric, rows=21, cols=330, dtype=torch.bfloat16)
    settings = {"strategy": "channel" if group == -1 else "group", "actorder": "weight"}
    compressed(tmp_path, pack_quantized(q), num_bits=bits, symmetric=symmetric, **settings)
    assert_listed(load(tmp_path, "--tensor", "l"), q, group, symmetric)
    assert_holds(q)


def test_pack_quantized_as_early_versions_wrote_it(tmp_path):
    q = quantised()
    tensors = pack_quantized(q) | named(
        "l", weight_zero_point=(q.zeros - 8).to(torch.int8), weight_g_idx=torch.full((384,), -1)
    )
    load(write(tmp_path, tensors))
    assert_holds(q)
    del tensors["l.weight_zero_point"]
    assert_refused(
        compressed(tmp_path, tensors, symmetric=False), 'no tensor "l.weight_zero_point"'
    )


@pytest.mark.parametrize("symmetric", [True, False])
def test_int4_with_2_4_stored_dense(symmetric, tmp_path):
    dense = quantised(symmetric=symmetric)
    zeros = dense.zeros[:, dense.groups]
    sparse = dense._replace(codes=pruned(dense.codes - zeros) + zeros)
    sparsity = {"format": "dense", "sparsity_structure": "2:4", "ignore": ["b"]}
    compressed(tmp_path, pack_quantized(sparse, "a") | pack_quantized(dense, "b"), sparsity)
    loaded = ask("load", "w", tmp_path)["loaded"]
    assert {each["name"]: each["two_of_four"] for each in loaded} == {"w/a": True, "w/b": False}
    assert_holds(sparse, name="w/a")
    assert_holds(dense, name="w/b")
    assert_refused(tmp_path, "is a third non-zero among four", "--2:4")
    load(tmp_path, "--tensor", "b", "--prune")
    assert_holds(sparse)


# ---- What they share ----

LAYOUTS = [(gptq, "gptq"), (awq, "awq"), (pack_quantized, "compressed-tensors")]


@pytest.mark.parametrize(("layout", "method"), LAYOUTS)
def test_fusing(layout, method, tmp_path):
    gate, up = quantised(rows=8), quantised(rows=16)
    load(checkpoint(tmp_path, layout(gate, "gate_proj") | layout(up, "up_proj"), method), "--fuse")
    assert_holds(gate, up, name="w/gate_up_proj")
    place = {"layer": "gate_up_proj", "first_row": 8, "rows": 16, "transposed": False}
    assert weight_map("w")["up_proj.weight"] == place


@pytest.mark.parametrize(("layout", "method"), LAYOUTS)
def test_layers_that_are_refused(layout, method, tmp_path):
    def refused(tensors, message, *options):
        assert_refused(checkpoint(tmp_path, tensors, method), message, *options)

    q = quantised(symmetric=True)
    order = "l.weight_g_idx" if layout is pack_quantized else "l.g_idx"
    refused(layout(q) | {order: q.groups.flip(0)}, "g_idx shows activation order")
    refused(layout(q) | {order: q.groups[1:]}, "it must hold 384 integers")
    refused(layout(quantised(group=16)), "24 scales for a row of 384 columns")
    refused(layout(q._replace(scales=q.scales / 0)), "is not finite")
    refused(layout(q), "quantised to int4 already", "--dtype", "nvfp4")
    refused(layout(q), "leave out --group-size", "--dtype", "int4", "--group-size", "32")
    refused(layout(q), "leave out --zero-points", "--dtype", "int4", "--zero-points")
    refused(layout(q), "blocks are not offered for int4", "--block", "16x16")
    if layout is not awq:
        refused(layout(quantised(bits=2, rows=32)), "4 or 8 bits")


def test_a_lone_shard_may_lack_the_order(tmp_path):
    tensors = gptq(quantised())
    del tensors["l.g_idx"]
    write_json(tmp_path, {"quantization_config": {"quant_method": "gptq"}})
    load(write(tmp_path, tensors))
    shard = write(tmp_path, tensors, "model-00001-of-00002.safetensors")
    assert_refused(shard, "another shard may hold its g_idx")


# ---- 8 bits with a 16-bit x ----


@pytest.mark.parametrize(
    ("dtype", "plain", "a16"),
    [(torch.int8, "i8", "int8a16"), (torch.float8_e4m3fn, "e4m3", "fp8a16")],
)
def test_8_bit_codes_with_either_x(dtype, plain, a16, tmp_path):
    codes, scales = (30 * torch.randn(20, 70)).to(dtype), torch.rand(20, 1).bfloat16()
    path = write(tmp_path, named("l", weight=codes, weight_scale=scales))
    assert load(path)["dtype"] == plain
    assert load(path, "--dtype", a16)["dtype"] == a16
    assert torch.equal(contents(), codes.float() * scales.float())


def test_fp8a16_with_block_scales_and_with_a_nan(tmp_path):
    codes, scales = torch.randn(130, 256).to(torch.float8_e4m3fn), 2.0 ** torch.arange(4).view(2, 2)
    tensors = named("l", weight=codes, weight_scale_inv=scales)
    load(write(tmp_path, tensors), "--dtype", "fp8a16")
    assert torch.equal(contents(), codes.float() * scales.kron(torch.ones(128, 128))[:130])
    codes.view(torch.uint8)[129, 35] = 0xFF
    assert_refused(write(tmp_path, tensors), "row 129, column 35 is a NaN", "--dtype", "fp8a16")


def test_int8_with_groups(tmp_path):
    q = quantised(8, 64, symmetric=True)
    tensors = named("l", weight=(q.codes - 128).to(torch.int8), weight_scale=q.scales)
    assert_listed(load(write(tmp_path, tensors)), q, 64, symmetric=True)
    assert_holds(q)


# ---- MXFP4 ----


@pytest.mark.parametrize("joint", ["_", "."], ids=["transformers", "original"])
def test_gpt_oss(joint, tmp_path):
    blocks = torch.randint(256, (3, 10, 5, 16), dtype=torch.uint8)
    scales = torch.randint(115, 130, (3, 10, 5), dtype=torch.uint8)
    exact = (e2m1_values(blocks) * 2.0 ** (scales[..., None].double() - 127)).flatten(2)
    layer = "mlp.experts.gate_up_proj"
    tensors = {f"{layer}{joint}blocks": blocks, f"{layer}{joint}scales": scales}
    others = {f"{layer}{joint}bias": torch.ones(3, 10), "mlp.router.weight": torch.ones(3, 160)}
    checkpoint(tmp_path, tensors | others, "mxfp4", modules_to_not_convert=["mlp.router"])
    ask("load", "w", tmp_path)
    held = state_dict("w")
    assert held.keys() == {layer, *others}
    assert torch.equal(held[layer].double(), exact.mT if joint == "_" else exact)
    identity = torch.eye(160).bfloat16()
    assert torch.equal(bsk.sparse_mm(bsk.Weight.open(f"w/{layer}"), identity).double(), exact)
    assert load(tmp_path, "--tensor", layer)["batch"] == 3
    assert load(write(tmp_path, tensors))["dtype"] == "mxfp4"
    assert_refused(write(tmp_path, tensors | {f"{layer}{joint}shift": scales}), "shift")
    scales[2, 1, 0] = 255
    assert_refused(write(tmp_path, tensors), "matrix 2: row 1, column 0 of block_scales")


# ---- bsk's own quantiser ----


@pytest.mark.parametrize(
    ("options", "listed", "loss"),
    [
        ("int4", ["128", "-"], 0.12),
        ("int4 --group-size 32 --zero-points", ["32", "yes"], 0.09),
        ("int4 --group-size row --2:4 --block 16x64", ["row", "-"], 0.12),
        ("mxfp4 --block 16x64", ["32", "-"], 0.12),
        ("int8a16 --group-size 64 --zero-points", ["64", "yes"], 0.008),
        ("fp8a16", ["row", "-"], 0.03),
    ],
)
def test_quantising(options, listed, loss, tmp_path):
    w, x = torch.randn(48, 256), torch.randn(16, 256)
    w = pruned(w) if "--2:4" in options else w
    table = bskctl("load", "w", write(tmp_path, {"weight": w}), "--dtype", *options.split()).stdout
    group, zero_points = table.splitlines()[1].split()[3:5]
    assert [group, zero_points if "ZERO POINTS" in table else "-"] == listed
    ask("gemm", "w", write(tmp_path, {"x": x}), "-o", tmp_path / "y")
    assert loss / 2 < relative_error(load_file(tmp_path / "y")["y"], x @ w.T) < loss


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--zero-points", "--zero-points needs --dtype int4 or int8a16"),
        ("--dtype fp8 --group-size 32", "--group-size needs --dtype"),
        ("--dtype int4 --group-size 48", '--group-size cannot be "48"'),
    ],
)
def test_options_that_do_not_go_together(options, message):
    outcome = bskctl("load", "w", "absent", *options.split())
    assert outcome.returncode == 2
    assert message in outcome.stderr
