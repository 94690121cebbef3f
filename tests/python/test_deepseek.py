"""DeepSeek on its latent cache, by the model's own calls and by a Decoder, against transformers."""

import contextlib
import copy
import json
import re

import blackwellsparsek as bsk
import pytest
import torch
import transformers
from blackwellsparsek._hf import latent_attention
from conftest import ask, relative_error
from loading import assert_refused, write, write_json
from random_cases import e2m1_values
from test_decoder import assert_greedy, lively
from test_moe_models import block_fp8, requantise
from tiny_models import DEVICE, TOKENS, opened

SIZES = {"num_key_value_heads": 4, "qk_nope_head_dim": 16, "v_head_dim": 32, "q_lora_rank": 32}
SIZES |= {"n_routed_experts": 8, "num_experts_per_tok": 2, "first_k_dense_replace": 1}
SIZES |= {"n_group": 2, "topk_group": 1, "routed_scaling_factor": 1.5, "n_shared_experts": 2}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "mscale": 1.0}
YARN |= {"mscale_all_dim": 0.7, "original_max_position_embeddings": 8}
INDEXER = {"index_n_heads": 12, "index_head_dim": 128, "index_topk": 8}
MODELS = {
    "v2-lite": ("deepseek_v2", {"q_lora_rank": None, "topk_method": "greedy"}),
    "v2": ("deepseek_v2", {"topk_method": "group_limited_greedy", "attention_bias": True}),
    "v3": ("deepseek_v3", {"rope_parameters": YARN, "max_position_embeddings": 32}),
    "v3 with halves": ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False}),
    "v3.2": ("deepseek_v32", INDEXER),
    "v3.2 with long lists": ("deepseek_v32", INDEXER | {"index_topk": 64}),
}
PROMPT = torch.tensor([[3, 9, 4, 11, 7, 50, 21, 88, 5, 61, 17]])


@pytest.fixture(autouse=True)
def unloaded():
    yield
    with contextlib.suppress(bsk.Error):
        bsk.unload("deepseek")


def deepseek(name, **settings):
    """Its routers hold 16-bit values, as those of real checkpoints do."""
    model_type, own = MODELS[name]
    model = lively(model_type, **SIZES | own | settings)
    for key, tensor in model.state_dict().items():
        if key.endswith("e_score_correction_bias"):
            tensor.normal_(std=0.2)
        elif "kv_b_proj" in key:
            tensor /= 2
        tensor.copy_(tensor.to(model.dtype))
    return model


def assert_decodes(plain, model, margin=0.02, **options):
    [text] = bsk.Decoder(model, **options).generate(PROMPT, 12)
    assert len(text) == 23
    assert_greedy(plain, text, 11, margin)


@torch.no_grad()
def stepwise_logits(model, mask=None):
    """Of a prompt, and then of steps with one token and with several."""
    tokens = torch.cat([PROMPT, TOKENS], 1).repeat(2, 1).to(model.device)
    tokens[1] = tokens[1].flip(0)
    cache, rows = transformers.DynamicCache(config=model.config), []
    for start, end in (0, 11), (11, 12), (12, 15), (15, 16):
        own = None if mask is None else mask[:, :end].to(model.device)
        rows.append(model(tokens[:, start:end], own, None, cache).logits[:, -1].cpu())
    return torch.stack(rows)


def assert_agrees_stepwise(model, plain, mask=None):
    """An indexer is transformers' own in both. Rounding may turn its near ties, so one follows."""
    choices = []
    with contextlib.ExitStack() as hooks:
        for ours, theirs in zip(model.modules(), plain.modules(), strict=True):
            if type(ours).__name__.endswith("Indexer"):
                hooks.push(ours.register_forward_hook(lambda *own: choices.append(own[2].cpu())))
                hooks.push(theirs.register_forward_hook(lambda *_: choices.pop(0)))
        assert relative_error(stepwise_logits(model, mask), stepwise_logits(plain, mask)) < 0.01


@pytest.fixture
def absorbed_calls(monkeypatch):
    calls, times_heads = [], latent_attention.times_heads
    monkeypatch.setattr(
        latent_attention, "times_heads", lambda *own: calls.append(1) or times_heads(*own)
    )
    return calls


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint(name, tmp_path, absorbed_calls):
    plain = deepseek(name)
    plain.save_pretrained(tmp_path)
    model = bsk.from_pretrained(tmp_path, "deepseek", fuse=name in ("v2-lite", "v3"))
    assert "mlp.gate" in repr(model.model.layers[1].mlp.gate.weight)  # so it is shared
    padding = torch.arange(16) >= torch.tensor([[0], [4]])
    for mask in None, padding.long():
        assert_agrees_stepwise(model, plain, mask)
    assert len(absorbed_calls) == 2 * 3 * 2 * 2  # masks, steps, layers, and W_UK and W_UV
    assert_decodes(plain, model)


@pytest.mark.parametrize("name", ["v2-lite", "v2"])
def test_bskctl_fuses_the_projections_of_x_only_for_mla(name, tmp_path):
    def weights(*options):
        loaded = ask("load", "deepseek", tmp_path, "--stack-experts", "--fuse", *options)["loaded"]
        return {weight["name"].rpartition(".")[2] for weight in loaded}

    plain = deepseek(name, attention_bias=False)
    plain.save_pretrained(tmp_path)
    assert weights() & {"qkv_a_proj", "kv_a_proj_with_mqa"} == {"kv_a_proj_with_mqa"}
    assert weights("--mla") & {"qkv_a_proj", "kv_a_proj_with_mqa"} == {"qkv_a_proj"}
    assert_decodes(plain, bsk.open_model("deepseek"))


def test_a_batch_gives_each_prompts_own_tokens():
    decoder = bsk.Decoder(opened(deepseek("v3.2"), "deepseek"))
    alone = [decoder.generate(PROMPT[:, first:], 70)[0, -70:].tolist() for first in (0, 6)]
    mask = (torch.arange(11) >= torch.tensor([[0], [6]])).long()
    assert decoder.generate(PROMPT.repeat(2, 1), 70, attention_mask=mask)[:, 11:].tolist() == alone


@pytest.mark.parametrize(("cache_format", "margin"), [("fp8", 0.3), ("nvfp4", 1)])
def test_a_quantised_cache(cache_format, margin):
    """A token that was chosen blindly would fall short by more than 2."""
    plain = deepseek("v3")
    assert_decodes(plain, opened(plain, "deepseek"), margin, cache_format=cache_format)


def nvfp4(key, tensor):
    """As ModelOpt stores it."""
    codes = torch.randint(256, (len(tensor), tensor.shape[1] // 2), dtype=torch.uint8)
    scales = (2.0 ** torch.randint(-1, 1, (len(tensor), tensor.shape[1] // 16))).float()
    whole = 2 ** (tensor.float().std() / 2).log2().round()
    stored = {key: codes, f"{key}_scale": scales.to(torch.float8_e4m3fn), f"{key}_scale_2": whole}
    return stored, (e2m1_values(codes) * scales.repeat_interleave(16, 1) * whole).half()


@pytest.mark.parametrize("name", ["v2-lite", "v3", "v3.2"])
@pytest.mark.parametrize(
    ("quantise", "settings", "margin"),
    [
        (block_fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}, 0.6),
        (nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}, 0.02),
    ],
    ids=["fp8", "nvfp4"],
)
def test_a_quantised_checkpoint(name, quantise, settings, margin, tmp_path):
    """FP8 quantises x too, which turns near ties. So there an indexer or a router takes all."""
    name += " with long lists" * (name == "v3.2" and quantise is block_fp8)
    routing = {"num_experts_per_tok": 8, "topk_group": 2} if quantise is block_fp8 else {}
    deepseek(name, moe_intermediate_size=128, **routing).save_pretrained(tmp_path)
    is_linear = re.compile(r"((?<!weights)_proj|mqa|wq_b|wk)\.weight").search
    plain = requantise(tmp_path, is_linear, quantise, **settings)
    model = bsk.from_pretrained(tmp_path, "deepseek")
    for layer, theirs in zip(model.model.layers, plain.model.layers, strict=True):
        path = layer.self_attn.kv_b_proj.weight.source.layer.name.removesuffix("kv_b_proj")
        w_uk, w_uv = theirs.self_attn.kv_b_proj.weight.detach().view(4, 48, 512).split([16, 32], 1)
        for half, values in ("w_uk", w_uk.mT), ("w_uv", w_uv):
            ids = torch.arange(values.shape[:2].numel())
            held = bsk.embedding(ids, bsk.Weight.open(f"deepseek/{path}{half}"))
            assert torch.equal(held.float(), values.flatten(0, 1))
    assert_decodes(plain, model, margin)


def test_a_static_cache_compiling_copying_and_updating(absorbed_calls):
    plain, later = deepseek("v3"), deepseek("v3")
    model = opened(plain, "deepseek")
    options = {"max_new_tokens": 6, "do_sample": False, "disable_compile": True}
    [text] = model.generate(PROMPT.to(DEVICE), cache_implementation="static", **options).cpu()
    assert_greedy(plain, text, 11, 0.02)
    assert len(absorbed_calls) == 5 * 2 * 2
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    tokens = TOKENS.to(DEVICE)
    assert torch.equal(compiled(tokens, use_cache=False).logits, model(tokens).logits)
    assert torch.equal(stepwise_logits(copy.deepcopy(model)), stepwise_logits(model))
    for format in None, "int8a16":  # in place, and then with other weights
        bsk.publish_model(later, "deepseek", format)
        assert bsk.refresh(model)
        later.load_state_dict(model.state_dict())
        assert_agrees_stepwise(model, later)
        assert_decodes(later, model)
        later = deepseek("v3")


def test_what_w_uk_would_leave_out_runs_on_expanded_keys(absorbed_calls):
    plain = deepseek("v3")
    model = opened(plain, "deepseek")
    eager = bsk.open_model("deepseek", attn_implementation="eager")
    assert_agrees_stepwise(eager, plain)
    for layer in *model.model.layers, *plain.model.layers:
        layer.self_attn.kv_b_proj.register_forward_hook(lambda _module, _x, y: y / 2)
    assert_agrees_stepwise(model, plain)
    assert not absorbed_calls


def test_a_router_that_needs_fp32_stays_so():
    plain = deepseek("v3")
    router = plain.model.layers[1].mlp.gate
    router.weight.data = router.weight.float() * 1.0001
    model = opened(plain, "deepseek")
    assert type(model.model.layers[1].mlp.gate.weight) is torch.nn.Parameter
    assert_decodes(plain, model)


def test_refusals(tmp_path):
    with pytest.raises(NotImplementedError, match="kv_lora_rank=32"):
        bsk.Decoder(opened(deepseek("v3", kv_lora_rank=32), "deepseek"))
    deepseek("v3").save_pretrained(tmp_path)
    ask("load", "deepseek", tmp_path, "--stack-experts")
    with pytest.raises(NotImplementedError, match="bskctl load --mla"):
        bsk.Decoder(bsk.open_model("deepseek"))
    loaded = ask("load", "deepseek", tmp_path, "--stack-experts", "--mla")["loaded"]
    assert loaded[-1]["name"] == "deepseek/model.layers.1.self_attn.w_uv"
    with pytest.raises(ValueError, match="'fp8', 'nvfp4'\\], not 'int4'"):
        bsk.Decoder(bsk.open_model("deepseek"), "int4")

    config = json.loads((tmp_path / "config.json").read_text())
    write_json(tmp_path, config | {"qk_nope_head_dim": 48})
    assert_refused(tmp_path, "does not fit config.json's", "--mla")
    write_json(tmp_path, config | {"qk_nope_head_dim": None})
    assert_refused(tmp_path, "needs a config.json with", "--mla")
    write(
        tmp_path, {"a.weight": torch.ones(8, 8), "b.weight": torch.ones(8, 8)}, "model.safetensors"
    )
    assert_refused(tmp_path, "no layer named kv_b_proj", "--mla")
