"""The jobs on experts, against FP64 and against transformers' routers."""

import random

import blackwellsparsek as bsk
import pytest
import torch
import transformers
from conftest import assert_product, needs_gpu, relative_error
from torch.nn import functional

MODES = pytest.mark.parametrize("direct", [False, True])
GPT_OSS = {"swiglu_alpha": 1.702, "swiglu_beta": 1, "swiglu_limit": 0.7, "interleaved": True}
ACTIVATIONS = {
    "silu": functional.silu,
    "relu": functional.relu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}


def layer(experts=4, hidden=48, inner=40, **options):
    shapes = (experts, 2 * inner, hidden), (experts, hidden, inner)
    return [bsk.Weight((torch.randn(s) / s[2] ** 0.5).bfloat16(), **options) for s in shapes]


def tokens(count=5, k=2, experts=4, hidden=48):
    chosen = torch.randint(-1, experts, (count, k))
    return torch.randn(count, hidden).bfloat16(), chosen, torch.rand(count, k)


def as_quantised(rows, dtype):
    """The values that the job multiplies by a weight of this type."""
    if dtype not in (torch.int8, torch.float8_e4m3fn):
        return rows.double()
    scales = rows.float().abs().amax(-1, keepdim=True) / (127 if dtype == torch.int8 else 448)
    codes = rows / scales
    return (codes.round() if dtype == torch.int8 else codes.to(dtype)).double() * scales


def exact_moe(x, gate_up, down, experts, weights, activation="silu", **options):
    """It rounds the inner activations to x's type, as the job does."""

    def product(rows, weight, bias):
        matrices = weight.unpack(torch.float32).to(x.device).view(-1, *weight.shape[-2:])
        rows = as_quantised(rows, weight.dtype).expand(*experts.shape, -1)
        sums = rows.new_zeros(*experts.shape, weight.shape[-2])
        for expert in experts.unique().tolist():
            sums[experts == expert] = rows[experts == expert] @ matrices[expert].double().T
        return sums if bias is None else sums + bias[experts]

    sums = product(x[:, None], gate_up, options.get("gate_up_bias"))
    if options.get("interleaved"):
        limit = options["swiglu_limit"]
        gate, up = sums[..., ::2].clamp(max=limit), sums[..., 1::2].clamp(-limit, limit)
        inner = gate * torch.sigmoid(options["swiglu_alpha"] * gate) * (up + options["swiglu_beta"])
    else:
        gate, up = sums.chunk(2, -1)
        inner = ACTIVATIONS[activation](gate) * up
    outputs = product(inner.to(x.dtype), down, options.get("down_bias"))
    return (outputs * weights.double().where(experts >= 0, 0)[..., None]).sum(1)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_layer(seed, random_mode, device):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    count, hidden, inner = draw.choice([1, 3, 9]), draw.randint(9, 200), draw.randint(9, 200)
    gate_up, down = layer(count, hidden, inner)
    x, experts, weights = tokens(draw.choice([2, 7, 70]), draw.randint(2, 4), count, hidden)
    experts[0] = 0
    x, experts, weights = x.to(device), experts.to(device), weights.to(device)
    options = dict(draw.choice([GPT_OSS, *({"activation": name} for name in ACTIVATIONS)]))
    if draw.random() < 0.5:
        options["gate_up_bias"] = torch.randn(count, 2 * inner, device=device).half()
        options["down_bias"] = torch.randn(hidden, count, device=device).T
    if draw.random() < 0.5:
        x, experts, weights = x.T.contiguous().T, experts.int(), weights.bfloat16()
    y = bsk.moe(x, gate_up, down, experts, weights, out_dtype=torch.float32, **options)
    assert relative_error(y, exact_moe(x, gate_up, down, experts, weights, **options)) < 5e-4


@pytest.mark.parametrize("dtype", ["fp8", "int8", "nvfp4", "int4", "mxfp4", "int8a16", "fp8a16"])
def test_a_format_gives_what_the_gated_linear_of_each_expert_does(dtype):
    matrices = torch.randn(3, 272, 160).bfloat16() / 12, torch.randn(3, 160, 136).bfloat16() / 12
    x, experts, weights = tokens(6, 2, 3, 160)
    stacks = [bsk.Weight(batch, dtype=dtype) for batch in matrices]
    y = bsk.moe(x, *stacks, experts, weights, out_dtype=torch.float32)
    expected = torch.zeros_like(y)
    for expert in range(3):
        gate_up, down = (bsk.Weight(batch[expert], dtype=dtype) for batch in matrices)
        output = bsk.linear(bsk.gated_linear(x, gate_up), down, out_dtype=torch.float32)
        expected += output * (weights * (experts == expert)).sum(1, keepdim=True)
    assert relative_error(y, expected) < 1e-6


def on_gpu(tensors):
    return [tensor.cuda() for tensor in tensors]


@needs_gpu
@pytest.mark.filterwarnings("ignore:prune=True removed")
@pytest.mark.parametrize("seed", range(60))
def test_a_large_layer_gives_the_same_bits_direct_and_served(seed):
    draw = random.Random(seed)
    count, hidden, inner = (
        draw.choice([1, 5, 40]),
        draw.choice([520, 1024]),
        draw.choice([300, 768]),
    )
    dtype = [None, "fp8", "int8", "int4", "mxfp4", "nvfp4"][seed % 6]
    sparse = {"two_of_four": True, "prune": True} if seed % 6 < 4 and seed % 5 == 0 else {}
    shapes = (count, 2 * inner, hidden), (count, hidden, inner)
    stacks = [(torch.randn(s, device="cuda") / s[2] ** 0.5).bfloat16() for s in shapes]
    x, experts, weights = on_gpu(tokens(draw.choice([1, 128, 129, 700, 9000]), 4, count, hidden))
    experts[: draw.choice([1, len(x) // 2 + 1])] = 0
    options = dict(draw.choice([GPT_OSS, {}]), down_bias=0.1 * x.new_empty(count, hidden).normal_())
    results = []
    for direct in (False, True):
        gate_up, down = (bsk.Weight(s, dtype=dtype, direct=direct, **sparse) for s in stacks)
        results.append(bsk.moe(x, gate_up, down, experts, weights, **options))
    assert torch.equal(*results)
    # A rounding can change a token's scale, and so many of its 8-bit codes. In FP64, rounding the
    # first sums to BF16 moves an FP8 layer by 1.6%, and its worst token by 4.6%.
    overall, worst = {"fp8": (0.025, 0.06), "int8": (0.015, 0.03)}.get(dtype, (0.008, 0.008))
    exact = exact_moe(x, gate_up, down, experts, weights, **options)
    assert relative_error(results[0], exact) < overall
    assert ((results[0] - exact).norm(dim=1) <= worst * exact.norm(dim=1).max()).all()


@needs_gpu
@MODES
def test_a_layer_that_outgrows_the_scratch_memory(direct):
    gate_up, down = layer(3, 16384, 64, direct=direct)
    x, experts, weights = on_gpu(tokens(1500, 8, 3, 16384))
    y = bsk.moe(x, gate_up, down, experts, weights, out_dtype=torch.float32)
    assert relative_error(y, exact_moe(x, gate_up, down, experts, weights)) < 5e-4


@needs_gpu
@MODES
def test_one_graph_serves_any_routing(direct):
    gate_up, down = layer(40, direct=direct)
    x, logits = torch.randn(9, 48, device="cuda").bfloat16(), torch.zeros(9, 40, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        routing = bsk.moe_route(logits, 3, direct=direct)
        y = bsk.moe(x, gate_up, down, *routing, out_dtype=torch.float32)
    for _ in range(3):
        logits.normal_()
        graph.replay()
        assert torch.equal(routing[0].long(), logits.topk(3).indices)
        assert relative_error(y, exact_moe(x, gate_up, down, *routing)) < 5e-4


@MODES
@pytest.mark.parametrize("inner", [40, 4200])  # a GPU splits the longer sums
def test_a_token_does_not_depend_on_its_neighbours(direct, inner, device):
    gate_up, down = layer(inner=inner, direct=direct)
    x, experts, weights = (tensor.to(device) for tensor in tokens(128))
    x[5] = torch.nan
    together = bsk.moe(x, gate_up, down, experts, weights)
    for token in (0, 6, 127):
        alone = bsk.moe(x[token], gate_up, down, experts[token], weights[token])
        assert torch.equal(alone, together[token])


@MODES
def test_a_bad_expert_fails_only_its_own_job(direct, device):
    gate_up, down = layer(direct=direct)
    x, experts, weights = (tensor.to(device) for tensor in tokens())

    def run(chosen):
        y = bsk.moe(x, gate_up, down, chosen, weights, out_dtype=torch.float32)
        if device == "cuda":
            torch.cuda.synchronize()
            bsk.check()
        return y

    bad = experts.clone()
    bad[3, 1] = 4
    with pytest.raises(bsk.Error, match="token 3 has expert 4, outside the weight's 4 experts"):
        run(bad)
    assert run(torch.full_like(experts, -1)).eq(0).all()
    assert relative_error(run(experts), exact_moe(x, gate_up, down, experts, weights)) < 5e-4


def test_devices_can_divide_the_experts():
    gate_up, down = layer(6)
    x, experts, weights = tokens(9, 3, 6)
    total = 0
    for first in (0, 3):
        own = [bsk.Weight(weight.unpack()[first : first + 3]) for weight in (gate_up, down)]
        is_here = (experts >= first) & (experts < first + 3)
        local = (experts - first).where(is_here, -1), weights.where(is_here, torch.nan)
        total += bsk.moe(x, *own, *local, out_dtype=torch.float32)
    whole = bsk.moe(x, gate_up, down, experts, weights, out_dtype=torch.float32)
    assert relative_error(total, whole) < 1e-6


def test_more_tokens_than_a_chunk_on_one_of_512_experts():
    gate_up, down = layer(512, 8, 8)
    x, experts, weights = tokens(1100, 32, 512, 8)
    experts[:1050] = 511
    y = bsk.moe(x, gate_up, down, experts, weights, out_dtype=torch.float32)
    assert relative_error(y, exact_moe(x, gate_up, down, experts, weights)) < 5e-4
    experts[1099, 3] = 2**32
    with pytest.raises(bsk.Error, match="token 1099 has expert 2147483647, outside"):
        bsk.moe(x, gate_up, down, experts, weights)


@MODES
def test_a_grouped_product_with_an_x_for_each_choice(direct):
    matrices, x = torch.randn(3, 20, 33).half(), torch.randn(4, 2, 33).half()
    experts = torch.randint(3, (4, 2))
    y = bsk.grouped_linear(x, bsk.Weight(matrices, direct=direct), experts)
    assert_product(y[:, :, None], x[:, :, None], matrices[experts])


@MODES
def test_a_whole_layer_runs_in_a_chain_and_compiled(direct):
    gate_up, down = layer(direct=direct)
    router = bsk.Weight(torch.randn(4, 48).bfloat16(), direct=direct)

    def block(x):
        with bsk.chain():
            return bsk.moe(x, gate_up, down, *bsk.moe_route(bsk.linear(x, router), 2))

    x = torch.randn(2, 3, 48).bfloat16()
    experts, weights = bsk.moe_route(bsk.linear(x, router), 2)
    expected = bsk.moe(x, gate_up, down, experts, weights)
    assert torch.equal(block(x), expected)
    assert torch.equal(torch.compile(block, backend="aot_eager", fullgraph=True)(x), expected)


def test_wrong_arguments_are_named():
    (gate_up, down), (x, experts, weights) = layer(), tokens()
    with pytest.raises(TypeError, match=r"down must be a bsk\.Weight"):
        bsk.moe(x, gate_up, down.unpack(), experts, weights)
    with pytest.raises(ValueError, match="must agree in all but the last axis"):
        bsk.moe(x[:2], gate_up, down, experts, weights)
    with pytest.raises(bsk.Error, match="down has 3 experts, but the other weight has 4"):
        bsk.moe(x, gate_up, layer(3)[1], experts, weights)
    with pytest.raises(bsk.Error, match="gate_up has 4097 experts; the limit is 4096"):
        bsk.moe(x, *layer(4097, 2, 1), experts, weights)
    with pytest.raises(bsk.Error, match=r"must be \[2 \* inner, hidden\] and"):
        bsk.moe(x, gate_up, layer(inner=8)[1], experts, weights)
    with pytest.raises(bsk.Error, match="unless the activation is SiLU"):
        bsk.moe(x, gate_up, down, experts, weights, activation="relu", swiglu_alpha=2)
    with pytest.raises(bsk.Error, match="token 0 has expert -2"):
        bsk.moe(x, gate_up, down, experts.index_fill(0, torch.tensor(0), -2), weights)


# ---- Routing ----

DEEPSEEK = {"n_routed_experts": 32, "n_group": 8, "topk_group": 3, "routed_scaling_factor": 2.5}
IN_GROUPS = {"groups": 8, "top_groups": 3, "scale": 2.5}
RULES = {
    "mixtral": ({"num_local_experts": 32}, {}),
    "granitemoe": ({"num_local_experts": 32}, {}),
    "gpt_oss": ({"num_local_experts": 32}, {}),
    "qwen3_moe": ({"num_experts": 32, "norm_topk_prob": False}, {"normalise": False}),
    "deepseek_v2": (
        DEEPSEEK | {"topk_method": "group_limited_greedy"},
        IN_GROUPS | {"normalise": False},
    ),
    "deepseek_v3": (DEEPSEEK, IN_GROUPS | {"scoring": "sigmoid", "group_top_k": 2}),
}


@pytest.mark.parametrize("model_type", RULES)
@torch.no_grad()
def test_routing_is_as_the_models(model_type):
    """The model's router is the identity, and a hook sees what its experts are given."""
    settings, options = RULES[model_type]
    sizes = {"hidden_size": 32, "intermediate_size": 8, "moe_intermediate_size": 8, "vocab_size": 8}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"num_experts_per_tok": 5, "first_k_dense_replace": 0}
    config = transformers.AutoConfig.for_model(model_type, **sizes | settings)
    model = transformers.AutoModel.from_config(config).eval()
    block = next(module for module in model.modules() if hasattr(module, "experts"))
    bias = None
    for name, tensor in block.state_dict().items():
        if name.endswith("correction_bias"):
            bias = tensor.uniform_(-1, 0.2)
        elif name.startswith(("gate.", "router.")):
            tensor.copy_(torch.eye(32) if tensor.dim() == 2 else torch.zeros(32))
    given = []
    block.experts.register_forward_pre_hook(lambda _, inputs: given.extend(inputs[1:]))
    logits = 2 * torch.randn(150, 32)
    block(logits[None])
    ours, theirs = (
        torch.zeros(150, 32).scatter(1, experts.long(), weights)
        for experts, weights in (bsk.moe_route(logits, 5, bias=bias, **options), given)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)


@MODES
def test_routing_of_ties_and_extremes(direct):
    inf = torch.inf
    logits = torch.tensor([[1, 3, 3, 3], [-inf, 0, -inf, -inf], [0, -300, -200, -400]])
    experts, weights = bsk.moe_route(logits.half(), 2, direct=direct)
    assert experts.tolist() == [[1, 2], [1, 0], [0, 2]]
    assert weights.tolist() == [[0.5, 0.5], [1, 0], [1, 0]]
    experts, weights = bsk.moe_route(torch.tensor([5, torch.nan, 1, torch.nan]), 3, direct=direct)
    assert experts.tolist() == [1, 3, 0]
    assert weights.isnan().all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"top_k": 9}, "choose 9 experts, but has only 8"),
        ({"groups": 3}, "must divide the 8 experts"),
        ({"groups": 2, "top_groups": 3}, "be no greater"),
        ({"groups": 8, "top_groups": 4, "group_top_k": 2}, "group_top_k is 2"),
        ({"bias": torch.ones(7)}, r"bias is \[7\], but must be \[experts\]"),
        ({"scale": torch.inf}, "must be finite"),
        ({"scoring": "tanh"}, "scoring is one of"),
        ({"groups": -1}, "must be positive"),
    ],
)
def test_a_wrong_rule_is_refused(options, cause):
    with pytest.raises((bsk.Error, ValueError), match=cause):
        bsk.moe_route(torch.randn(2, 8), **{"top_k": 2} | options)
