"""bskctl load, on tiny random models that compressed-tensors quantises and transformers saves."""

import blackwellsparsek as bsk
import pytest
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.transform import (
    TransformArgs,
    TransformConfig,
    TransformScheme,
    apply_transform_config,
)
from conftest import relative_error
from loading import assert_refused, contents, load_model, state_dict
from tiny_models import listed, logits
from transformers import LlamaConfig, LlamaForCausalLM


def tiny_llama():
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=16, num_hidden_layers=1, **sizes))


def save(model, folder):
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="200KB")
    compressor.update_config(folder)
    return compressor


def quantised(scheme):
    """In place of calibration, its scales are random powers of two: the products stay exact."""
    model = tiny_llama()
    if isinstance(scheme, str):
        scheme = preset_name_to_scheme(scheme, ["Linear"])
    else:
        scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**scheme))
    config = QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for name, parameter in model.named_parameters():
        if name.endswith("scale"):
            exponents = torch.randint(-7, -4, parameter.shape)
            parameter.data.copy_(2.0 ** (-exponents if "global" in name else exponents))
        elif name.endswith("zero_point"):
            is_asymmetric = not scheme.weights.symmetric and "weight" in name
            parameter.data.copy_(torch.randint(-8, 8, parameter.shape) * is_asymmetric)
    return model


def assert_holds_the_layers_of(model, folder):
    loaded = load_model("m", folder)
    assert len(loaded) == 8
    assert state_dict("m").keys() == tiny_llama().state_dict().keys()
    for name in (weight["name"] for weight in loaded):
        layer = model.get_submodule(name.removeprefix("m/"))
        expected = layer.weight if hasattr(layer, "quantization_scheme") else layer.weight.half()
        assert relative_error(contents(name), expected.detach()) < 1e-6, name


@pytest.mark.parametrize(
    "scheme",
    [
        "FP8",
        "FP8_DYNAMIC",
        "FP8_BLOCK",
        "W8A8",
        "NVFP4",
        "NVFP4A16",
        "W4A16",
        "W4A16_ASYM",
        "W8A16",
        "MXFP4A16",
        {"num_bits": 8, "strategy": "channel", "symmetric": False},
    ],
)
def test_schemes_that_load(scheme, tmp_path):
    model = quantised(scheme)
    save(model, tmp_path).decompress_model(model)
    assert_holds_the_layers_of(model, tmp_path)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ({"num_bits": 3, "strategy": "channel"}, "num_bits is 3"),
        ({"num_bits": 4, "strategy": "group", "group_size": 16}, "a group size of 32, 64 or 128"),
        ({"num_bits": 4, "strategy": "tensor"}, 'strategy is "tensor"'),
        ("MXFP8", "mxfp8-quantized"),
        ({"type": "float", "strategy": "group", "group_size": 128}, 'strategy is "group"'),
        ({"type": "float", "strategy": "block", "block_structure": [192, 128]}, "[192,128]"),
    ],
)
def test_schemes_that_are_refused(scheme, message, tmp_path):
    save(quantised(scheme), tmp_path)
    assert_refused(tmp_path, message)


def transformed(*locations):
    model = tiny_llama()
    places = [TransformArgs(targets="re:.*q_proj", location=each) for each in locations]
    scheme = TransformScheme(type="hadamard", apply=places)
    apply_transform_config(model, TransformConfig(config_groups={"v": scheme}))
    return model


def test_a_transform_of_the_input(tmp_path):
    save(transformed("input", "weight_input"), tmp_path)
    assert_refused(tmp_path, 'tensor "model.layers.0.self_attn.q_proj.v_input.weight"')
    message = 'transform_config.config_groups.v.apply.0.location is "input"'
    assert_refused(tmp_path, message, "--tensor", "lm_head")


def test_a_transform_that_is_in_the_weights(tmp_path):
    model = transformed("weight_input")
    save(model, tmp_path)
    assert_holds_the_layers_of(model, tmp_path)


@pytest.mark.parametrize(
    ("scheme", "options", "formats"),
    [
        ("W4A16", {}, {"int4", "f16"}),
        ("W4A16", {"format": "int4", "fuse": True}, {"int4", "bf16"}),
        ("NVFP4A16", {"name": "-h"}, {"nvfp4", "f16"}),
        ("FP8_BLOCK", {"format": "fp8a16"}, {"fp8a16", "bf16"}),
    ],
)
def test_from_pretrained_takes_them_as_they_are(scheme, options, formats, tmp_path):
    packed, plain = quantised(scheme), tiny_llama()
    save(packed, tmp_path).decompress_model(packed)
    plain.load_state_dict({key: packed.get_parameter(key) for key in plain.state_dict()})
    model = bsk.from_pretrained(tmp_path, **options)
    assert relative_error(logits(model), logits(plain)) < 0.02
    assert set(listed(model)["formats"]) == formats
    assert bsk.sharing(bsk.from_pretrained(tmp_path, **options)) == bsk.sharing(model)
    with pytest.raises(bsk.Error, match=r"quantised to .* already.*`format`"):
        bsk.from_pretrained(tmp_path, format="mxfp4")
