import json
import subprocess
import sys
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
from conftest import HAS_GPU, ask, names, pruned, relative_error
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

EXAMPLES = Path(__file__).parents[2] / "client/python/examples"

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
    command = [
        sys.executable,
        EXAMPLES / "replicas.py",
        "--small",
        "--replicas",
        "2",
        "--seconds",
        "0.4",
    ]
    result = json.loads(subprocess.check_output(command))
    assert result["bsk"]["logit_error"] < 0.02
    assert result["bsk"]["jobs_a_launch"] > 1
