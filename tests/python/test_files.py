"""bskctl load and bskctl gemm, on one matrix of a safetensors file."""

import json
import struct

import numpy as np
import pytest
import torch
from conftest import ask, assert_product, bskctl, pruned, relative_error
from loading import assert_refused, contents, load, write, write_json
from random_cases import e2m1_values
from safetensors.torch import load_file


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_dense_then_gemm(dtype, tmp_path):
    w, x = torch.randn(20, 30).to(dtype), torch.randn(2, 4, 30).to(dtype)
    load(write(tmp_path, {"anything": w}))
    assert bskctl("gemm", "w", write(tmp_path, {"x": x}), "-o", tmp_path / "y").returncode == 0
    half = dtype if dtype.itemsize == 2 else torch.float16
    assert_product(load_file(tmp_path / "y")["y"], x.to(half), w.to(half))


@pytest.mark.parametrize(("dtype", "loss"), [("int8", 0.015), ("fp8", 0.05), ("nvfp4", 0.12)])
def test_quantising_then_gemm(dtype, loss, tmp_path):
    w, x = torch.randn(40, 128), torch.randn(5, 128)
    load(write(tmp_path, {"weight": w}), "--dtype", dtype)
    ask("gemm", "w", write(tmp_path, {"x": x}), "-o", tmp_path / "y")
    assert loss / 4 < relative_error(load_file(tmp_path / "y")["y"], x @ w.T) < loss


@pytest.mark.parametrize(
    ("key", "shape"),
    [("weight_scale", ()), ("weight_scale", (200, 1)), ("weight_scale_inv", (2, 3))],
)
def test_fp8(key, shape, tmp_path):
    codes, scales = (
        torch.randn(200, 300).to(torch.float8_e4m3fn),
        (torch.rand(shape) + 1).bfloat16(),
    )
    load(write(tmp_path, {"a.weight": codes, f"a.{key}": scales, "a.input_scale": torch.ones(1)}))
    if key.endswith("inv"):
        scales = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :300]
    assert relative_error(contents(), codes.float() * scales.float()) < 1e-6


def nvfp4_layer(prefix, rows, modelopt):
    codes, scales = (
        torch.randint(256, (rows, 16), dtype=torch.uint8),
        torch.rand(rows, 2).to(torch.float8_e4m3fn),
    )
    factor = 2.0**-rows
    values = e2m1_values(codes).float() * scales.float().repeat_interleave(16, 1) * factor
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
def test_nvfp4_and_fused_layers_with_different_scales(modelopt, tmp_path):
    layers = [
        nvfp4_layer(f"0.{name}_proj", rows, modelopt)
        for name, rows in [("q", 8), ("k", 2), ("v", 3)]
    ]
    path = write(
        tmp_path, {key: tensor for tensors, _ in layers for key, tensor in tensors.items()}
    )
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


def test_the_2_4_bitmask(tmp_path):
    w = pruned(torch.randn(10, 44).bfloat16())
    assert load(write(tmp_path, bitmask_layer(w)))["two_of_four"]
    assert torch.equal(contents(), w.float())
    broken = bitmask_layer(w)
    broken["a.bitmask"][3, 0] = 255
    assert_refused(write(tmp_path, broken), "row 3 of its bitmask has 26 bits set, for 22 values")


def test_choosing_a_tensor(tmp_path):
    path = write(
        tmp_path,
        {"a.weight": torch.ones(2, 4), "b.weight": torch.ones(3, 4), "b.bias": torch.ones(3)},
    )
    assert_refused(path, '2 matrices; choose one, as in --tensor "a"')
    assert_refused(path, 'no tensor "c"', "--tensor", "c")
    assert_refused(path, "neither a matrix", "--tensor", "b.bias")
    assert load(path, "--tensor", "b.weight")["rows"] == 3


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (
            {"a.qweight": torch.ones(2, 2, dtype=torch.int32)},
            'qweight, but there is no tensor "a.scales"',
        ),
        (
            {"a.weight": torch.ones(2, 2, dtype=torch.int8), "a.weight_zero_point": torch.ones(1)},
            "weight_zero_point",
        ),
        ({"a.weight": torch.ones(2, 8, dtype=torch.uint8)}, 'no tensor "a.weight_scale"'),
        ({"a.weight": torch.ones(2, 2).to(torch.float8_e5m2)}, "F8_E5M2, is not supported"),
        ({"a.weight": torch.tensor([[0, 1e9]])}, "row 0, column 1: 1e+09 is too large for f16"),
    ],
)
def test_unsupported_layers(tensors, message, tmp_path):
    assert_refused(write(tmp_path, tensors), message)


def test_broken_safetensors(tmp_path):
    def crafted(header):
        text = json.dumps(header).encode()
        return write(tmp_path, struct.pack("<Q", len(text)) + text + bytes(8), "x.safetensors")

    whole = write(tmp_path, {"w": torch.ones(8, 8)}).read_bytes()
    assert_refused(
        write(tmp_path, whole[:-1], "x.safetensors"), 'tensor "w": it claims bytes 0 to 256'
    )
    assert_refused(
        write(tmp_path, b"\xff" * 8 + whole[8:], "x.safetensors"),
        "claims a header of 18446744073709551615",
    )
    assert_refused(write(tmp_path, whole.replace(b"shape", b'sh"pe'), "x.safetensors"), "not JSON")
    assert_refused(
        crafted({"w": {"dtype": "F16", "shape": [1 << 30, 1 << 30], "data_offsets": [0, 8]}}),
        "but it has 8 bytes",
    )
    assert_refused(
        crafted({"w": {"dtype": "F16", "shape": [1 << 40, 1 << 40], "data_offsets": [0, 8]}}),
        "possible lengths",
    )


def fp8(*shape):
    return torch.randn(shape).to(torch.float8_e4m3fn)


@pytest.mark.parametrize("prefix", ["l.", ""])
def test_a_scale_named_as_in_deepseeks_converted_files(prefix, tmp_path):
    codes = torch.tensor([[96.0]]).to(torch.float8_e4m3fn)
    load(write(tmp_path, {f"{prefix}weight": codes, f"{prefix}scale": torch.tensor([[1 / 960]])}))
    assert contents().item() == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 1, 3, 1), torch.float32), ((2, 3), torch.float8_e8m0fnu)]
)
def test_other_forms_of_block_scales(shape, dtype, tmp_path):
    codes, scales = fp8(256, 384), 2.0 ** torch.arange(-3, 3).view(2, 3)
    load(write(tmp_path, {"l.weight": codes, "l.weight_scale": scales.view(shape).to(dtype)}))
    assert relative_error(contents(), codes.float() * scales.kron(torch.ones(128, 128))) < 1e-6


def test_8_bit_values_alone_in_their_file_need_no_scale(tmp_path):
    load(write(tmp_path, {"w": torch.tensor([[3, -100]], dtype=torch.int8)}))
    assert relative_error(contents(), torch.tensor([[3, -100]])) < 1e-6


@pytest.mark.parametrize(
    ("values", "scales"),
    [((4, 256), (4, 2)), ((256, 256), (4, 4)), ((4, 4), (1, 4)), ((4, 4, 8), (4,))],
    ids=["groups", "blocks of 64", "columns", "matrices or rows"],
)
def test_scales_of_other_shapes(values, scales, tmp_path):
    path = write(tmp_path, {"l.weight": fp8(*values), "l.weight_scale": torch.ones(scales)})
    assert_refused(path, f"its weight_scale is {list(scales)}; bsk takes a scale for the tensor")


def test_nvfp4_that_may_be_swizzled(tmp_path):
    tensors, _ = nvfp4_layer("l", 4, modelopt=True)
    for key in ("quantization_config", "_quantization_metadata"):
        assert_refused(write(tmp_path, tensors, metadata={key: "{}"}), "may be swizzled")
    write_json(tmp_path, {"quantization": {"swizzled": True}}, "hf_quant_config.json")
    assert_refused(write(tmp_path, tensors), "hf_quant_config.json: quantization.swizzled is true")


def test_fusing_blames_the_layer_whose_rows_end_within_a_block(tmp_path):
    tensors = {}
    for name, rows in [("q", 256), ("k", 192), ("v", 192)]:
        tensors[f"{name}_proj.weight"] = fp8(rows, 256)
        tensors[f"{name}_proj.weight_scale_inv"] = torch.ones(2, 2)
    write(tmp_path, tensors)
    assert_refused(tmp_path, '"k_proj" cannot be fused: values is [192, 256]', "--fuse")
    write(tmp_path, tensors | {"qkv_proj.weight": torch.eye(2)})
    assert_refused(tmp_path, 'it has a layer "qkv_proj" already', "--fuse")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_values_that_underflow(dtype, tmp_path):
    tiny = torch.tensor([[1.5e-9, 2.5e-9]], dtype=dtype)
    path = write(tmp_path, {"w": tiny})
    assert_refused(path, "100% of their norm; bf16 has the range", "--dtype", "f16")
    load(path, "--dtype", "bf16")
    assert torch.equal(contents(), tiny.bfloat16().float())
    batch = write(tmp_path, {"w": torch.stack([torch.ones_like(tiny), tiny])})
    assert_refused(batch, "too small for f16", "--dtype", "f16")
    load(write(tmp_path, {"w": torch.tensor([[1.5e-9, 2]], dtype=dtype)}), "--dtype", "f16")
    assert contents().tolist() == [[0, 2]]
    outcome = bskctl("gemm", "w", write(tmp_path, {"x": tiny}), "-o", tmp_path / "y")
    assert 'tensor "x": its values are too small for f16' in outcome.stderr
    assert not (tmp_path / "y").exists()


def test_rounding_may_change_a_matrix_by_one_part_in_128(tmp_path):
    step = 2.0**-24  # between F16's smallest values
    load(write(tmp_path, {"w": torch.tensor([[32.25 * step]])}))
    assert_refused(write(tmp_path, {"w": torch.tensor([[31.25 * step]])}), "by 0.8% of their norm")


def test_scales_that_would_become_zero(tmp_path):
    scale = torch.tensor(1e-60, dtype=torch.float64)
    path = write(tmp_path, {"l.weight": fp8(2, 2), "l.weight_scale": scale})
    assert_refused(path, "weight_scale: its values are too small for f32")
    tensors, _ = nvfp4_layer("l", 4, modelopt=False)
    tensors["l.weight_global_scale"][0] = torch.inf
    assert_refused(write(tmp_path, tensors), "its weight_global_scale is inf")
