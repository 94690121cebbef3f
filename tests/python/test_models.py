import copy
import json
import subprocess
import sys
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
from conftest import HAS_GPU, ask, names, names_under, pruned, relative_error
from tiny_models import assert_same_state, llama
from torch.nn.utils import prune
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

EXAMPLES = Path(__file__).parents[2] / "client/python/examples"

pytestmark = pytest.mark.filterwarnings("ignore:the model has torch.float32 layers")

ATTACH = """
import sys, torch, blackwellsparsek as bsk
with torch.device("meta"):
    model = torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.ReLU(), torch.nn.Linear(24, 8))
bsk.nn.attach(model, "small")
biases, x = torch.load(sys.argv[1])
model.load_state_dict(biases, assign=True)
torch.save(model(x), sys.argv[1])
"""


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.ReLU(), torch.nn.Linear(24, 8))


@pytest.mark.skipif(HAS_GPU, reason="the GPU's host may have no network")
@torch.no_grad()
def test_a_pruned_language_model():
    model = AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    tokens = torch.tensor([[504, 3575, 282, 4649, 314]])
    layers = [module for module in model.model.modules() if isinstance(module, torch.nn.Linear)]
    whole = [layer.weight.data for layer in layers]
    for layer in layers:
        layer.weight.data = pruned(layer.weight.data.half()).float()
    exact = model(tokens).logits
    for layer in layers:  # as bsk.nn.Linear does
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
    rounding = relative_error(model(tokens).logits, exact)
    for layer, weight in zip(layers, whole, strict=True):
        layer.weight.data = weight
    unpruned = model(tokens).logits

    with pytest.warns(UserWarning, match=r"removed 1\d\.\d% of the weights' energy"):
        bsk.nn.offload(model, "smol", prune=True, exclude=["lm_head"])
    assert sum(isinstance(module, bsk.nn.Linear) for module in model.modules()) == len(layers)
    assert relative_error(model(tokens).logits, exact) < 2 * rounding
    assert relative_error(unpruned, exact) > 50 * rounding
    assert len(ask("unload", "smol")["unloaded"]) == len(layers)


def test_a_second_process_attaches_without_the_weights(tmp_path):
    model, x = small_model(), torch.randn(3, 16)
    plain = model(x).detach()
    bsk.nn.offload(model, "small")
    assert relative_error(model(x), plain) < 2e-3
    torch.save((model.state_dict(), x), tmp_path / "file")
    subprocess.run([sys.executable, "-c", ATTACH, tmp_path / "file"], check=True)
    assert torch.equal(torch.load(tmp_path / "file"), model(x))


def test_a_refused_layer_changes_nothing():
    model = small_model()
    model[0].weight.data = pruned(model[0].weight.data)
    with pytest.raises(bsk.Error, match=r"^2: row 0"):
        bsk.nn.offload(model, "refused", two_of_four=True)
    assert type(model[0]) is torch.nn.Linear
    assert not any(name.startswith("refused") for name in names())


def layers(*paths):
    return torch.nn.ModuleDict({path: torch.nn.Linear(8, 8, bias=False).half() for path in paths})


def values_of(name):
    return bsk.linear(torch.eye(8).half(), bsk.Weight.open(name)).T


def test_a_refused_name_changes_nothing():
    first, second = layers("a", "b"), layers("a", "n" * 255)
    a = first["a"].weight
    bsk.nn.offload(first, "kept")
    with pytest.raises(bsk.Error, match="255"):
        bsk.nn.offload(second, "kept")
    assert type(second["a"]) is torch.nn.Linear
    assert names_under("kept") == {"kept/a", "kept/b"}
    assert torch.equal(values_of("kept/a"), a)


def test_a_model_is_replaced_and_unloaded_whole():
    bsk.nn.offload(layers("a", "b"), "whole")
    bsk.nn.offload(layers("b", "c"), "whole")
    assert names_under("whole") == {"whole/b", "whole/c"}
    bsk.unload("whole")
    assert not names_under("whole")


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_second_offload_keeps_the_first_ones_layers(reconnects):
    model = layers("a", "b")
    a = model["a"].weight
    bsk.nn.offload(model, "twice", exclude=["b"])
    if reconnects:
        with bsk.local_daemon("cpu"):
            pass
    bsk.nn.offload(model, "twice", dtype="int8")
    assert torch.equal(values_of("twice/a"), a)
    assert bsk.Weight.open("twice/b").dtype == torch.int8


def test_attach_reads_one_version():
    class Replacing(dict):
        """Publishes another model as attach() comes to this layer's weight."""

        def __getitem__(self, key):
            if key == "weight":
                bsk.nn.offload(layers("a", "b"), "moving")
            return super().__getitem__(key)

    first, replica, x = layers("a", "b"), layers("a", "b"), torch.eye(8).half()
    bsk.nn.offload(first, "moving")
    replica["b"].__dict__["_parameters"] = Replacing(replica["b"]._parameters)
    bsk.nn.attach(replica, "moving")
    assert torch.equal(replica["b"](x), first["b"](x))
    assert not torch.equal(values_of("moving/b").T, first["b"](x))


def test_attach_finds_a_layer_that_was_named_alone():
    model, x = layers("a", "b"), torch.eye(8).half()
    bsk.nn.offload(model, "partly", exclude=["b"])
    bsk.Weight(model["b"].weight, name="partly/b")
    assert torch.equal(bsk.nn.attach(layers("a", "b"), "partly")["b"](x), model["b"](x))


def test_a_refused_attach_changes_nothing():
    bsk.nn.offload(layers("a"), "short")
    replica = layers("a", "b")
    with pytest.raises(bsk.Error, match='no weight is named "short/b"'):
        bsk.nn.attach(replica, "short")
    assert type(replica["a"]) is torch.nn.Linear


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.filterwarnings("error", "ignore:the daemon serves")
def test_a_wider_layer_says_that_it_computes_in_fp16(dtype):
    x = torch.full((1, 8), 1e5, dtype=dtype)
    with pytest.warns(UserWarning, match="computes in FP16"):
        bsk.nn.offload(layers("a").to(dtype), "range", dtype=torch.float16)
    with pytest.warns(UserWarning, match="computes in FP16"):
        bsk.nn.attach(layers("a").to(dtype), "range")
    converted = bsk.nn.attach(layers("a"), "range").to(dtype)
    with pytest.warns(UserWarning, match="computes in FP16"):
        converted["a"](x)
    assert bsk.nn.offload(layers("a").to(dtype), "range", dtype="bf16")["a"](x).isfinite().all()


def test_offloading_to_groups_keeps_a_wider_input():
    plain, x = torch.nn.Sequential(torch.nn.Linear(128, 64)), torch.randn(8, 128)
    exact = plain(x).detach()
    model = bsk.nn.offload(plain, "groups", dtype="int4", group_size=32, zero_points=True)
    assert (model[0].weight.group_size, model[0].weight.has_zero_points) == (32, True)
    assert model(x).dtype == torch.float32
    assert 0.03 < relative_error(model(x), exact) < 0.08


@pytest.mark.filterwarnings("error")
def test_load_state_dict_names_the_weights_that_it_ignores():
    model, other = bsk.nn.offload(small_model().half(), "loaded"), small_model().half()
    with pytest.warns(UserWarning, match=r"ignored 0\.weight, 2\.weight:") as caught:
        model.load_state_dict(other.state_dict())
    assert len(caught) == 1
    assert torch.equal(model[2].bias, other[2].bias)
    with pytest.warns(UserWarning, match="ignored weight:"):
        model[0].load_state_dict(other[0].state_dict())
    model.load_state_dict(model.state_dict())


@pytest.mark.parametrize("move", [bsk.nn.offload, bsk.nn.attach])
@pytest.mark.filterwarnings("error")
def test_an_exclusion_that_matches_nothing_is_a_warning(move):
    def make():
        return torch.nn.ModuleDict({"attention": layers("q_proj", "k_proj")})

    bsk.nn.offload(make(), "excluding")
    with pytest.warns(UserWarning, match="'q_proj', which matches no linear layer"):
        move(make(), "excluding", exclude=["q_proj"])
    model = move(make(), "excluding", exclude=["*.q_proj"])
    assert type(model["attention"]["q_proj"]) is torch.nn.Linear


@pytest.mark.filterwarnings("error")
def test_an_offloaded_model_saves_its_matrices(tmp_path):
    plain = llama()
    model = bsk.nn.offload(copy.deepcopy(plain), "saved")
    model.save_pretrained(tmp_path)
    assert_same_state(LlamaForCausalLM.from_pretrained(tmp_path), plain)
    model.load_state_dict(plain.state_dict())


@torch.no_grad()
def test_pytorchs_own_encoder(device):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).to(device).eval()
    x, padding = torch.randn(2, 3, 16, device=device), torch.zeros(2, 3, dtype=bool, device=device)
    padding[0, 2] = True
    exact = model(x, src_key_padding_mask=padding)[~padding]
    bsk.nn.offload(model, "encoder")
    assert relative_error(model(x, src_key_padding_mask=padding)[~padding], exact) < 2e-3


@pytest.mark.parametrize("move", [bsk.nn.offload, bsk.nn.attach])
def test_a_small_share_is_a_warning(move, caplog):
    bsk.nn.offload(torch.nn.Sequential(torch.nn.Linear(8, 8)).half(), "little")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False), torch.nn.Embedding(24, 8)).half()
    with pytest.warns(UserWarning, match="only 25% .* in Embedding modules") as caught:
        move(model, "little")
    assert caught[-1].filename == __file__
    assert '"little": 25.0% of the parameters are shared' in caplog.messages[-1]
    assert bsk.sharing(model).own_bytes == 24 * 8 * 2


def test_hooks_stay_with_their_layer():
    model, x = layers("a"), torch.eye(8).half()
    model["a"].register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    negation = model["a"].register_forward_hook(lambda _, __, y: -y)
    before = model["a"](x)
    assert torch.equal(bsk.nn.offload(model, "hooked")["a"](x), before)
    negation.remove()
    assert torch.equal(model["a"](x), -before)


def test_a_weight_that_a_hook_computes_is_not_stale():
    model, x = layers("a"), torch.eye(8).half()
    layer = prune.l1_unstructured(model["a"], "weight", 0.5)
    layer.weight_orig.data *= 2
    assert torch.equal(bsk.nn.offload(model, "masked")["a"](x), layer(x))


def test_a_forward_that_would_be_lost_is_a_warning():
    model = layers("a", "b")
    model["b"].forward = torch.neg
    with pytest.warns(UserWarning, match="set on b will be lost"):
        bsk.nn.offload(model, "patched")


@torch.no_grad()
def test_a_model_attaches_to_a_checkpoint_that_bskctl_loaded(tmp_path, device):
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = LlamaForCausalLM(config).half()
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert len(ask("load", "tiny", tmp_path)["loaded"]) == 15
    tokens = torch.tensor([[1, 5, 9]], device=device)
    model.to(device, torch.float32)
    theirs = model(tokens).logits
    assert relative_error(bsk.nn.attach(model, "tiny")(tokens).logits, theirs) < 2e-3


def test_the_replicas_example():
    """It checks each text, and that a replica has the same one alone and in company."""
    options = ["--small", "--formats", "2:4", "--replicas", "1", "2", "--copies", "0"]
    output = subprocess.check_output([sys.executable, EXAMPLES / "replicas.py", *options])
    speeds = json.loads(output)["bsk"]["2:4"]
    assert list(speeds) == ["1", "2"]
    assert min(speeds.values()) > 0
