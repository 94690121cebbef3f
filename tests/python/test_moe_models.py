"""Checkpoints and transformers models that have experts."""

import json
import pickle

import blackwellsparsek as bsk
import pytest
import torch
import transformers
from blackwellsparsek._hf import checkpoint
from conftest import ask, bskctl, relative_error
from loading import assert_refused, state_dict, write, write_json
from random_cases import e2m1_values
from safetensors.torch import load_file
from test_grouped_files import awq, quantised
from tiny_models import assert_agrees, assert_same_state, logits, opened, tiny

CHOICE = {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
LOCAL = CHOICE | {"num_local_experts": 4}
DEEPSEEK = CHOICE | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1}
DEEPSEEK |= {"first_k_dense_replace": 1, "num_key_value_heads": 4}
DEEPSEEK |= {"q_lora_rank": 32, "kv_lora_rank": 32, "v_head_dim": 16}
DEEPSEEK |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
MODELS = {
    "mixtral": LOCAL,
    "qwen3_moe": CHOICE | {"num_experts": 4},
    "granitemoe": LOCAL,
    "deepseek_v3": DEEPSEEK,
    "gpt_oss": LOCAL | {"head_dim": 16},
}


def with_experts(model_type, **settings):
    """Their weights are large enough to decide the logits."""
    model = tiny(model_type, **MODELS[model_type] | settings)
    for name, parameter in model.named_parameters():
        if ".experts." in name:
            parameter.normal_(std=0.2)
        parameter.copy_(parameter.half())  # DeepSeek's router is in FP32, which bskctl rounds
    return model


def assert_shares_experts(model):
    assert bsk.sharing(model).fraction > 0.97
    assert model.config._experts_implementation == "bsk"


@pytest.mark.parametrize("model_type", MODELS)
@pytest.mark.parametrize("loader", ["python", "bskctl"])
def test_a_model(model_type, loader, tmp_path):
    plain = with_experts(model_type)
    plain.save_pretrained(tmp_path / "in")
    if loader == "python":
        bsk.from_pretrained(tmp_path / "in", "any")
    else:
        ask("load", "any", tmp_path / "in", "--stack-experts", "--fuse")
    model = bsk.open_model("any")
    assert_shares_experts(model)
    assert_agrees(model, plain)
    model.save_pretrained(tmp_path / "out")
    assert_same_state(type(plain).from_pretrained(tmp_path / "out"), plain)
    bsk.unload("any")


@pytest.mark.parametrize("hidden_act", ["silu", "gelu"])  # the job lacks the second
def test_compiling_copying_and_updating(hidden_act):
    plain = with_experts("mixtral", hidden_act=hidden_act)
    model = opened(plain, "moe", format="f16")
    assert_agrees(model, plain)
    block, x = model.model.layers[0].mlp, torch.randn(1, 3, 64, device=model.device).half()
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x), block(x))
    assert torch.equal(logits(pickle.loads(pickle.dumps(model))), logits(model))
    later = with_experts("mixtral", hidden_act=hidden_act)
    bsk.publish_model(later, "moe")
    assert bsk.refresh(model)
    assert_shares_experts(model)
    assert_agrees(model, later)
    assert torch.equal(compiled(x), block(x))


def test_a_quantised_model_runs_on_the_values_that_it_unpacks_to():
    plain = with_experts("qwen3_moe")
    model = opened(plain, "int4", format="int4", keep=["*.0.mlp.experts.down_proj"])
    types = {row["name"]: row["dtype"] for row in ask("weights", "int4/*experts*")["weights"]}
    assert sorted(types.values()) == ["f16", "int4", "int4", "int4"]
    plain.load_state_dict(model.state_dict())
    assert_agrees(model, plain)


def test_no_expert_is_read_until_it_is_packed(tmp_path):
    with_experts("mixtral").save_pretrained(tmp_path)
    tensors = checkpoint.Checkpoint(str(tmp_path), {}).state_dict()
    model = transformers.MixtralForCausalLM.from_pretrained(
        None, config=transformers.AutoConfig.from_pretrained(tmp_path), state_dict=tensors
    )
    assert model.model.layers[0].mlp.experts.gate_up_proj.untyped_storage().nbytes() == 2


def test_a_class_with_a_module_for_each_expert_refuses_stacks(tmp_path):
    class Separate(transformers.MixtralForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            for layer in self.model.layers:
                layer.mlp.experts = torch.nn.ModuleList([torch.nn.Linear(2, 2)])

    with_experts("mixtral").save_pretrained(tmp_path)
    ask("load", "stacked", tmp_path, "--stack-experts")
    with pytest.raises(ValueError, match="leave out --stack-experts"):
        bsk.open_model("stacked", model_class=Separate)


def requantise(folder, is_chosen, quantise, **settings):
    """Rewrites a checkpoint. Returns a plain model with the values that it then stands for."""
    stored, values = {}, {}
    for key, tensor in load_file(folder / "model.safetensors").items():
        parts, values[key] = quantise(key, tensor) if is_chosen(key) else ({key: tensor}, tensor)
        stored |= parts
    write(folder, values, "model.safetensors")
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    write(folder, stored, "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    write_json(folder, config | {"quantization_config": settings})
    return plain


def test_gpt_oss_in_mxfp4(tmp_path):
    def quantise(key, tensor):
        experts, cols, rows = tensor.shape
        blocks = torch.randint(256, (experts, rows, cols // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:3], dtype=torch.uint8)
        values = (e2m1_values(blocks) * 2.0 ** (scales[..., None] - 127.0)).flatten(2).mT
        return {f"{key}_blocks": blocks, f"{key}_scales": scales}, values.half()

    with_experts("gpt_oss").save_pretrained(tmp_path)
    plain = requantise(tmp_path, lambda key: key.endswith("_proj"), quantise, quant_method="mxfp4")
    model = bsk.from_pretrained(tmp_path)
    assert_shares_experts(model)
    assert_agrees(model, plain)


def block_fp8(key, tensor):
    scales = 2.0 ** torch.randint(-9, -6, [-(-length // 128) for length in tensor.shape])
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    spread = spread[: tensor.shape[0], : tensor.shape[1]]
    codes = (tensor / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {key: codes, f"{key}_scale_inv": scales}, (codes.float() * spread).half()


def test_deepseek_in_block_fp8(tmp_path):
    with_experts("deepseek_v3", moe_intermediate_size=256).save_pretrained(tmp_path)
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    plain = requantise(tmp_path, lambda key: ".experts." in key, block_fp8, **settings)
    model = bsk.from_pretrained(tmp_path)
    assert_shares_experts(model)
    assert_same_state(model, plain.half())
    assert relative_error(logits(model), logits(plain)) < 0.06  # x is rounded to FP8, twice


# ---- bskctl load ----

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


def expert_layers(make, count=3):
    return {f"experts.{n}.{name}": make() for n in range(count) for name in PROJECTIONS}


def assert_stacked(values):
    held = state_dict("w")
    gate, up, down = (
        torch.stack([matrix for key, matrix in values.items() if key.endswith(name)]).float()
        for name in PROJECTIONS
    )
    assert held.keys() == {"experts.gate_up_proj", "experts.down_proj"}
    assert torch.equal(held["experts.gate_up_proj"], torch.cat([gate, up], 1))
    assert torch.equal(held["experts.down_proj"], down)


def test_experts_stay_apart_unless_they_are_to_be_stacked(tmp_path):
    layers = expert_layers(lambda: torch.randn(40, 40).triu(9).half(), 12)
    write(tmp_path, {f"{key}.weight": matrix for key, matrix in layers.items()})
    assert "the MoE job needs --stack-experts" in bskctl("load", "w", tmp_path).stderr
    assert len(state_dict("w")) == 36
    assert "--stack-experts" not in bskctl("load", "w", tmp_path, "--stack-experts").stderr
    assert_stacked(layers)
    ask("load", "w", tmp_path, "--stack-experts", "--block", "16x16")
    assert_stacked(layers)


def test_stacked_experts_keep_their_own_scales(tmp_path):
    layers = expert_layers(lambda: (torch.randn(8, 16).to(torch.float8_e4m3fn), torch.rand(())))
    tensors = {f"{key}.weight": codes for key, (codes, _) in layers.items()}
    write(tmp_path, tensors | {f"{key}.weight_scale": scale for key, (_, scale) in layers.items()})
    ask("load", "w", tmp_path, "--stack-experts")
    assert_stacked({key: codes.float() * scale for key, (codes, scale) in layers.items()})


def test_stacked_experts_keep_their_zero_points(tmp_path):
    layers = expert_layers(quantised)
    write(tmp_path, {name: t for key, q in layers.items() for name, t in awq(q, key).items()})
    write_json(tmp_path, {"quantization_config": {"quant_method": "awq", "version": "gemm"}})
    ask("load", "w", tmp_path, "--stack-experts")
    assert_stacked({key: q.values() for key, q in layers.items()})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"experts.1.up_proj": None}, "numbered from 0 with no gap"),
        ({"experts.4.up_proj": torch.ones(8, 8)}, '"experts.4.up_proj" cannot be stacked'),
        ({"experts.2.down_proj": torch.ones(8, 9)}, "another shape or format than the first"),
        ({"experts.2.up_proj": torch.ones(8, 8).half()}, "another shape or format than the first"),
        ({"experts.down_proj": torch.ones(8, 8)}, 'a layer "experts.down_proj" already'),
    ],
)
def test_experts_that_differ_are_refused(changes, cause, tmp_path):
    layers = expert_layers(lambda: torch.ones(8, 8)) | changes
    write(tmp_path, {f"{key}.weight": own for key, own in layers.items() if own is not None})
    assert_refused(tmp_path, cause, "--stack-experts")
