"""bskctl load, on whole models: it uses, knowingly leaves out or refuses all that they hold."""

import os
import pty
import subprocess

import pytest
import torch
from conftest import ask, bskctl, names_under
from loading import LFS_POINTER, assert_refused, contents, load, other_tensors, write, write_json

INDEX = "model.safetensors.index.json"
FLOATS, ONE = torch.eye(4), torch.ones(1)
FP8, I8 = FLOATS.to(torch.float8_e4m3fn), FLOATS.to(torch.int8)
U8, I32 = FLOATS.to(torch.uint8), FLOATS.to(torch.int32)


def layer(**tensors):
    """A double underscore in a name is a dot."""
    return {"l." + name.replace("__", "."): tensor for name, tensor in tensors.items()}


# ---- Tensors ----

REFUSED_LAYERS = {
    'there is no tensor "l.weight_scale"': layer(weight=FP8),
    'what tensor "l.qscale_weight" does': layer(weight=FP8, qscale_weight=ONE),
    'what tensor "l.scale" does to these I8': layer(weight=I8, scale=ONE),
    'what tensor "l.scale" does to these F32': layer(weight=FLOATS, scale=ONE),
    '"l.weight_scale_inv" does': layer(weight=FP8, weight_scale=ONE, weight_scale_inv=ONE),
    '"l.weight_scale_2" does': layer(weight=FP8, weight_scale=ONE, weight_scale_2=ONE),
    '"l.weight_bias" does': layer(weight=FP8, weight_scale=ONE, weight_bias=ONE),
    'what tensor "l" does': layer(weight=FLOATS) | {"l": ONE},
    '"l.mask" does': layer(weight=FLOATS, mask=I8[0]),
    '"l.v_input.weight" does': layer(weight=FLOATS, v_input__weight=FLOATS),
    '"l.zero_point"), a sign of asymmetric': layer(weight=I8, scale=ONE, zero_point=ONE),
    "pre_quant_scale": layer(weight=I8, weight_scale=ONE, pre_quant_scale=ONE),
    "F8_E4M3FNUZ": layer(weight=FLOATS.to(torch.float8_e4m3fnuz), weight_scale=ONE),
    "F8_E5M2": layer(weight=FLOATS.to(torch.float8_e5m2), weight_scale=ONE),
    "GPTQ or AWQ": layer(qweight=I32, qzeros=I32, scales=FLOATS),
    "another layout of GPTQ or AWQ": layer(qweight=I32.short(), scaled_zeros=FLOATS),
    'no tensor "l.weight_shape"': layer(weight_packed=I32, weight_scale=FLOATS),
    'no tensor "l.row_offsets"': layer(compressed=FLOATS[0], bitmask=U8, shape=I32[0]),
    "MXFP4": layer(down_proj_blocks=I8.view(1, 1, 1, 16), down_proj_scales=U8[None]),
    "torchao": layer(_weight_qdata=FP8, _weight_scale=ONE),
    "bitsandbytes": layer(weight=U8.view(16, 1), weight__absmax=ONE),
    '"l.SCB"), a sign of bitsandbytes': layer(weight=I8, SCB=FLOATS[0]),
    "HQQ": layer(W_q=U8, scale=FLOATS, zero=FLOATS),
    "quanto": layer(weight___data=I8, weight___scale=ONE),
    "MLX": layer(weight=I32.view(torch.uint32), scales=FLOATS, biases=FLOATS),
    "LoRA": layer(lora_A__weight=FLOATS, lora_B__weight=FLOATS),
    '"l.lora_A.x.weight"), a sign of a LoRA': layer(weight=FLOATS, lora_A__x__weight=FLOATS),
    "weight norm": layer(weight_g=FLOATS[:, :1], weight_v=FLOATS),
    "parametrisation": layer(parametrizations__weight__original=FLOATS),
    "pruning": layer(weight_orig=FLOATS, weight_mask=FLOATS),
}


@pytest.mark.parametrize("message", REFUSED_LAYERS)
def test_a_layer_that_is_not_understood(message, tmp_path):
    write(tmp_path, REFUSED_LAYERS[message] | {"lm_head.weight": FLOATS})
    assert_refused(tmp_path, message)
    assert_refused(tmp_path, message, "--tensor", "l")
    load(tmp_path, "--tensor", "lm_head")
    assert_refused(write(tmp_path, REFUSED_LAYERS[message]), message)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("l.kernel", FLOATS, "is neither part of a linear layer nor known to be harmless"),
        ("l.codes", U8[0], "is neither"),
        ("l.weight", I8[0], "is neither"),
        ("l.weight_scale", ONE, "is neither"),
        ("mlp.experts.down_proj", FLOATS.view(2, 2, 4), "holds stacked experts"),
        ("mlp.switch_mlp.up_proj.weight", FLOATS.view(2, 2, 4), "holds stacked experts"),
    ],
)
def test_a_tensor_outside_every_layer(name, tensor, message, tmp_path):
    write(tmp_path, {"lm_head.weight": FLOATS, name: tensor})
    assert_refused(tmp_path, f'tensor "{name}" {message}')


def test_a_tensor_with_a_scale_beside_it(tmp_path):
    for values in (FLOATS, FP8):
        path = write(tmp_path, {"experts.up": values, "experts.up_scale_inv": ONE})
        assert_refused(path, "experts.up", "--tensor", "experts.up")


HARMLESS = {
    "biases": {"l.bias": ONE},
    "scales of activations or caches": {"l.input_scale": ONE, "attn.k_scale": ONE},
    "buffers": {"position_ids": I32[0], "attn.causal_mask": U8[0], "rotary.inv_freq": ONE},
    "convolutions": {"conv1.weight": FLOATS.view(1, 2, 2, 4)},
    "parameters of other kinds of layer": {"logit_scale": ONE},
    "norm gains and other vectors": {"norm\x1b.weight": ONE},
}
HARMLESS_TENSORS = {name: tensor for kind in HARMLESS.values() for name, tensor in kind.items()}


def test_one_matrix_says_what_it_left_out(tmp_path):
    path = write(tmp_path, layer(weight=FP8, weight_scale=ONE) | HARMLESS_TENSORS)
    answer = ask("load", "said", path)
    assert {kind: set(each) for kind, each in answer["left_out"].items()} == {
        kind: set(each) for kind, each in HARMLESS.items()
    }
    assert answer["files"] == []
    lines = bskctl("load", "said", path).stderr.splitlines()
    assert "bskctl: left out scales of activations or caches: attn.k_scale and 1 more" in lines
    assert r"bskctl: left out norm gains and other vectors: norm\x1b.weight" in lines


def test_embed_out_is_a_linear_layer_despite_its_name(tmp_path):
    write(tmp_path, layer(weight=FP8, weight_scale=ONE) | {"embed_out.weight": FLOATS})
    answer = ask("load", "said", tmp_path)
    assert {weight["name"] for weight in answer["loaded"]} == {"said/l", "said/embed_out"}
    assert answer["embeddings"] == []


def test_a_folder_leaves_out_only_the_scales_of_quantised_activations(tmp_path):
    kind = "scales of activations or caches"
    write(tmp_path, layer(weight=FP8, weight_scale=ONE) | HARMLESS_TENSORS)
    assert ask("load", "said", tmp_path)["left_out"] == {kind: sorted(HARMLESS[kind])}
    assert other_tensors("said").keys() == HARMLESS_TENSORS.keys() - HARMLESS[kind].keys()
    write(tmp_path, layer(weight=FLOATS) | HARMLESS_TENSORS)
    assert ask("load", "said", tmp_path)["left_out"] == {}
    assert other_tensors("said").keys() == HARMLESS_TENSORS.keys()


# ---- Configuration ----


def weights(**settings):
    return {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": settings}}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bits": 4, "quant_method": "hqq"}, 'quant_method is "hqq", which bsk does not support'),
        ({"quant_method": "fp8", "weight_block_size": [100, 150]}, "size is [100,150]"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, 'fmt is "e5m2"'),
        ({"quant_method": "fp8", "shuffled": 1}, "shuffled is 1, and bsk does not know"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, '"NVFP4_AWQ"'),
        ({"format": "marlin-24"}, '"marlin-24"'),
        ({"sparsity_config": {"format": "sparse-csr"}}, '"sparse-csr"'),
        (weights(block_structure=[100, 100]), "config_groups.g.weights.block_structure is"),
        (weights(strategy="group"), 'strategy is "group"'),
        (weights(symmetric=False), "symmetric is false"),
        (weights(actorder="group"), 'actorder is "group"'),
        ("fp8", 'quantization_config is "fp8"'),
    ],
)
def test_settings_that_the_tensors_do_not_show(settings, message, tmp_path):
    codes = torch.ones(200, 300).to(torch.float8_e4m3fn)
    tensors = layer(weight=codes, weight_scale=torch.ones(2, 3))
    path = write(tmp_path, tensors)
    write_json(tmp_path, {"quantization_config": settings})
    assert_refused(path, message)
    write(tmp_path, tensors | {"lm_head.weight": FLOATS})
    write_json(tmp_path, {"text_config": {"quantization_config": settings}})
    assert_refused(tmp_path, message)
    assert_refused(tmp_path, message, "--tensor", "l")
    load(tmp_path, "--tensor", "lm_head")


def test_modelopts_configuration(tmp_path):
    def configure(**settings):
        configuration = {"producer": {"name": "modelopt"}, "quantization": settings}
        write_json(tmp_path, configuration, "hf_quant_config.json")

    write(tmp_path, layer(weight=FP8, weight_scale=ONE))
    configure(quant_algo="FP8", kv_cache_quant_algo="FP8", exclude_modules=["lm_head"])
    load(tmp_path)
    configure(quant_algo="MIXED_PRECISION", quantized_layers={"a.0": {"quant_algo": "W4A8_AWQ"}})
    assert_refused(tmp_path, 'quantization.quantized_layers.a.0.quant_algo is "W4A8_AWQ"')


def test_json_as_python_and_editors_write_it(tmp_path):
    write(tmp_path, layer(weight=FLOATS))
    write_json(tmp_path, {"name": '"', "limits": [torch.inf, -torch.inf, torch.nan]})
    load(tmp_path)
    write(tmp_path, '\ufeff{"quantization_config": {"quant_method": "NaN"}}', "config.json")
    assert_refused(tmp_path, 'quant_method is "NaN"')


@pytest.mark.parametrize("name", ["config.json", "hf_quant_config.json", INDEX, "1.safetensors"])
def test_a_broken_file_in_the_folder(name, tmp_path):
    write(tmp_path, layer(weight=FLOATS))
    write(tmp_path, LFS_POINTER, name)
    assert_refused(tmp_path, f"{name}: it is a Git LFS pointer")
    write(tmp_path, "[]", name)
    assert_refused(tmp_path, f"{name}: it")
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to("gone")
    assert_refused(tmp_path, f"{name}: cannot open it")


# ---- Shards ----


def write_shards(folder, *shards):
    files = [f"model-{i + 1}-of-{len(shards)}.safetensors" for i in range(len(shards))]
    index = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
    write_json(folder, {"weight_map": index}, INDEX)
    return [write(folder, shard, file) for file, shard in zip(files, shards, strict=True)]


def test_a_scale_in_the_next_shard(tmp_path):
    first, second = write_shards(
        tmp_path, layer(weight=FP8), layer(weight_scale=ONE / 2) | {"m.weight": FLOATS}
    )
    assert_refused(first, f'tensor "l.weight_scale" is in another shard, {second.name}')
    assert ask("load", "w", second)["left_out"] == {
        "parts of layers in other shards": ["l.weight_scale"]
    }
    load(tmp_path, "--tensor", "l")
    assert torch.allclose(contents(), FLOATS / 2)


def test_a_zero_point_in_an_absent_shard(tmp_path):
    first, second = write_shards(
        tmp_path, layer(weight=I8, weight_scale=ONE), layer(weight_zero_point=ONE)
    )
    second.unlink()
    assert_refused(first, '"l.weight_zero_point"), a sign of')
    assert_refused(tmp_path, f"{second.name}: cannot open it")
    (tmp_path / INDEX).unlink()
    assert_refused(first, "another shard may hold its zero point")
    assert_refused(tmp_path, "is one of 2 shards, but the folder holds 1")


def test_an_index_that_disagrees_with_the_shards(tmp_path):
    first, second = write_shards(tmp_path, {"a.weight": FLOATS}, {"b.weight": FLOATS})
    write(tmp_path, {"c.weight": FLOATS}, "consolidated.safetensors")
    assert ask("load", "w", tmp_path)["left_out"] == {
        "files that the index does not list": ["consolidated.safetensors"]
    }
    (tmp_path / "consolidated.safetensors").rename(tmp_path / "model.safetensors")
    assert_refused(tmp_path, f"it holds model.safetensors, which {INDEX} does not list")
    write(tmp_path, {"a.weight": FLOATS, "b.weight": FLOATS}, first.name)
    write(tmp_path, {"c.weight": FLOATS}, second.name)
    for path in (tmp_path, second):
        assert_refused(path, f'{second.name} lacks tensor "b.weight"')


def memory_to_start():
    """What bskctl's libraries take, which with CUDA is much."""
    for limit in range(8 << 20, 1 << 30, 8 << 20):
        command = ["prlimit", f"--data={limit}", "bskctl", "status"]
        if subprocess.run(command, capture_output=True).returncode == 0:
            return limit
    pytest.fail("bskctl does not start")


def test_a_folder_shows_progress_and_needs_little_memory(tmp_path):
    write(tmp_path, {f"{layer}.weight": torch.ones(1024, 2048).half() for layer in range(24)})
    ours, theirs = pty.openpty()
    command = [
        "prlimit",
        f"--data={memory_to_start() + (24 << 20)}",
        "bskctl",
        "load",
        "big",
        tmp_path,
    ]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"] 23/24" in os.read(ours, 1 << 16)
    assert len(ask("unload", "big")["unloaded"]) == 24


# ---- Replacing ----


def test_a_folder_loads_whole_or_not_at_all(tmp_path):
    write(tmp_path, {"a.weight": torch.eye(4)}, "1.safetensors")
    write(tmp_path, {"b.weight": torch.eye(4)}, "2.safetensors")
    ask("load", "model", tmp_path, "--2:4")
    write(tmp_path, {"a.weight": 2 * torch.eye(4)}, "1.safetensors")
    write(tmp_path, {"b.weight": torch.ones(4, 4)}, "2.safetensors")
    assert '"b": row 0, column 2' in bskctl("load", "model", tmp_path, "--2:4").stderr
    assert torch.equal(contents("model/a"), torch.eye(4))
    shards = {"a.weight": "1.safetensors", "c.weight": "3.safetensors"}
    write_json(tmp_path, {"weight_map": shards}, INDEX)
    assert_refused(tmp_path, "3.safetensors: cannot open it")


def test_a_bad_name_is_found_before_any_layer_is_read(tmp_path):
    write(tmp_path, {"a.weight": FLOATS, "b.weight": FLOATS})
    ask("load", "kept", tmp_path)
    write(tmp_path, {"a.weight": 1e9 * FLOATS, "b" * 255 + ".weight": FLOATS})
    assert "1 to 255 bytes" in bskctl("load", "kept", tmp_path).stderr
    assert names_under("kept") == {"kept/a", "kept/b"}
    assert torch.equal(contents("kept/a"), FLOATS)


def test_a_load_replaces_the_whole_model(tmp_path):
    write(tmp_path, {f"{name}_proj.weight": FLOATS for name in ("gate", "up", "down")})
    for options, expected in [
        ([], {"t/gate_proj", "t/up_proj", "t/down_proj"}),
        (["--fuse"], {"t/gate_up_proj", "t/down_proj"}),
        (["--tensor", "up_proj"], {"t"}),
        (["--fuse"], {"t/gate_up_proj", "t/down_proj"}),
    ]:
        ask("load", "t", tmp_path, *options)
        assert names_under("t") == expected
