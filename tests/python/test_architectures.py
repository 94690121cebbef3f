"""bskctl load, on tiny random models as transformers saves them."""

import pytest
import torch
import transformers
from conftest import ask
from loading import (
    assert_holds_exactly,
    assert_refused,
    contents,
    load,
    load_model,
    write,
    write_json,
)
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

SIZES = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SPEECH = {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "decoder_attention_heads": 2}
MODELS = {
    "gpt2": {"add_cross_attention": True},
    "openai-gpt": {},
    "imagegpt": {},
    "gpt_bigcode": {},
    "starcoder2": {"intermediate_size": 16, "num_key_value_heads": 2},
    "bert": {"intermediate_size": 8},
    "albert": {"intermediate_size": 8},
    "t5": {"d_ff": 8},
    "whisper": {**SPEECH, "pad_token_id": 0, "decoder_layers": 1},
    "mamba": {},
}


def saved(folder, model_type, **settings):
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **settings)
    model = transformers.AutoModel.from_config(config).half()
    model.save_pretrained(folder)
    return model


def assert_loads_as(folder, model):
    """Each linear layer is the matrix that it applies, and the daemon has every tensor."""
    expected = {
        f"m/{path}": module.weight.T if isinstance(module, Conv1D) else module.weight
        for path, module in model.named_modules()
        if isinstance(module, Conv1D | torch.nn.Linear)
    }
    tables = {
        f"m/{path}"
        for path, module in model.named_modules()
        if isinstance(module, torch.nn.Embedding)
    }
    loaded = {weight["name"] for weight in load_model("m", folder)}
    assert loaded - tables == set(expected)
    assert loaded & tables
    for name, matrix in expected.items():
        assert torch.equal(contents(name), matrix.float()), name
    assert_holds_exactly("m", load_file(folder / "model.safetensors"))


@pytest.mark.parametrize("model_type", MODELS)
def test_every_linear_layer(model_type, tmp_path):
    assert_loads_as(tmp_path, saved(tmp_path, model_type, **MODELS[model_type]))


@pytest.mark.parametrize("model_type", ["gpt2", "gpt_bigcode"])
def test_with_no_configuration_the_biases_decide(model_type, tmp_path):
    model = saved(tmp_path, model_type)
    (tmp_path / "config.json").unlink()
    assert_loads_as(tmp_path, model)


def test_square_conv1d_layers(tmp_path):
    layer = saved(tmp_path, "gpt2", n_inner=16).h[0].mlp.c_fc
    for path in (tmp_path, tmp_path / "model.safetensors"):
        load(path, "--tensor", "h.0.mlp.c_fc.weight")
        assert torch.equal(contents(), layer.weight.T.float())
    (tmp_path / "config.json").unlink()
    assert_refused(tmp_path, "it may be GPT-2's Conv1D", "--tensor", "h.0.mlp.c_fc")


def test_conv1d_in_half_of_a_model(tmp_path):
    w = torch.randn(4, 4).half()
    write(tmp_path, {"encoder.c_fc.weight": w, "decoder.c_fc.weight": w})
    write_json(tmp_path, {"model_type": "encoder-decoder", "decoder": {"model_type": "gpt2"}})
    ask("load", "m", tmp_path)
    assert torch.equal(contents("m/encoder.c_fc"), w.float())
    assert torch.equal(contents("m/decoder.c_fc"), w.T.float())


def test_conv1d_that_is_in_doubt(tmp_path):
    write_json(tmp_path, {"model_type": "gpt2"})
    write(tmp_path, {"c_fc.weight": torch.ones(8, 2), "c_fc.bias": torch.ones(8)})
    assert_refused(tmp_path, "the shapes of the biases disagree")
    codes = torch.ones(4, 4, dtype=torch.int8)
    write(tmp_path, {"c_fc.weight": codes, "c_fc.weight_scale": torch.ones(4)})
    assert_refused(tmp_path, "only as plain floats")


def test_granites_stacked_experts(tmp_path):
    saved(tmp_path, "granitemoe", intermediate_size=8, num_local_experts=3)
    ask("load", "m", tmp_path)
    name = "layers.0.block_sparse_moe.output_linear"
    experts = load_file(tmp_path / "model.safetensors")[f"{name}.weight"]
    x = write(tmp_path, {"x": torch.eye(8).half()})
    ask("gemm", f"m/{name}", x, "-o", tmp_path / "y")
    assert torch.equal(load_file(tmp_path / "y")["y"].mT, experts)
