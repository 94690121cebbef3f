"""from_pretrained() and open_model(): what they load, and when."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
import transformers
from blackwellsparsek._hf import checkpoint
from conftest import HAS_GPU, ask, pruned, relative_error
from tiny_models import (
    DEVICE,
    TOKENS,
    assert_agrees,
    assert_same_state,
    listed,
    llama,
    logits,
    tiny,
    versions_of,
)

ENCODER = {"auto": transformers.AutoModelForMaskedLM}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
ARCHITECTURES = {
    "llama": {},
    "gemma2": {"head_dim": 16},  # whose embedding is a subclass
    "gpt2": {},
    "gpt_neox": {},
    "falcon": {},  # whose layers multiply by weight.T
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 32},
    "mamba": {},  # which reads its layers' weights
    "mixtral": EXPERTS,  # whose checkpoint has other tensors than the model
    "bert": ENCODER,
    "t5": {"auto": transformers.AutoModelForSeq2SeqLM, "d_ff": 96, "d_kv": 8},
}
PUBLISHED = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 4e-3,
    "openai-community/gpt2": 2e-3,
    "google-t5/t5-small": 2e-3,
    "openai/whisper-tiny": 2e-3,
    "sentence-transformers/all-MiniLM-L6-v2": 2e-3,
}


@pytest.fixture
def saved(tmp_path):
    plain = llama()
    plain.save_pretrained(tmp_path, max_shard_size="50KB")
    return plain


@pytest.mark.skipif(HAS_GPU, reason="the GPU's host may have no network")
@pytest.mark.parametrize("source", PUBLISHED)
@torch.no_grad()
def test_a_published_model(source):
    """In BF16, plain SmolLM2 is itself 9% from FP32 on these tokens, which would hide a fault."""
    settings = {"encoder_layers": 1} if "whisper" in source else {}  # which is slow on a CPU
    model = bsk.from_pretrained(source, dtype=torch.float32, **settings)
    plain = type(model).from_pretrained(source, dtype=torch.float32, **settings)
    inputs = {"input_features": torch.randn(1, 80, 3000)} if settings else {"input_ids": TOKENS}
    inputs |= {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    assert relative_error(model(**inputs)[0], plain(**inputs)[0]) < PUBLISHED[source]
    assert bsk.sharing(model).fraction > 0.97
    if "gpt2" in source:
        run = [
            transformers.pipeline("text-generation", m, tokenizer=source) for m in (model, plain)
        ]
        ours, theirs = (each("The sky is", max_new_tokens=4, do_sample=False) for each in run)
        assert ours == theirs
    bsk.unload(bsk.sharing(model).name)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
@pytest.mark.parametrize("loader", ["python", "bskctl"])
@pytest.mark.filterwarnings("ignore:only .* are shared")
def test_an_architecture(model_type, loader, tmp_path):
    plain = tiny(model_type, **ARCHITECTURES[model_type])
    plain.save_pretrained(tmp_path / "in")
    if loader == "python":
        bsk.from_pretrained(tmp_path / "in", "any")
    else:
        ask("load", "any", tmp_path / "in")
    plain = type(plain).from_pretrained(tmp_path / "in")
    shutil.rmtree(tmp_path / "in")
    model = bsk.open_model("any")
    assert (type(model), model.device.type) == (type(plain), DEVICE)
    assert bsk.sharing(model).direct
    assert_agrees(model, plain)
    model.save_pretrained(tmp_path / "out")
    assert_same_state(type(plain).from_pretrained(tmp_path / "out"), plain)
    bsk.unload("any")


@pytest.mark.parametrize("loader", ["python", "bskctl"])
def test_fused_layers(loader, saved, tmp_path):
    if loader == "python":
        bsk.from_pretrained(tmp_path, "fused", fuse=True)
    else:
        ask("load", "fused", tmp_path, "--fuse")
    model = bsk.open_model("fused")
    assert listed(model)["weights"] == 1 + 2 * 4
    assert_agrees(model, saved)
    assert_same_state(model, saved)
    ours, theirs = (each.model.layers[0].self_attn for each in (model, saved))
    x = torch.randn(2, 64).half()
    moved = x.to(DEVICE, copy=True)
    ours.q_proj(moved)
    assert relative_error(ours.k_proj(moved.neg_()), theirs.k_proj(-x)) < 2e-3
    assert relative_error(ours.v_proj(2 * moved), theirs.v_proj(-2 * x)) < 2e-3
    bsk.unload("fused")


def test_a_format_spares_the_embedding_and_what_is_kept(saved, tmp_path):
    model = bsk.from_pretrained(tmp_path, format="int4", group_size=32, keep=["*.o_proj"])
    weights = ask("weights", bsk.sharing(model).name)["weights"]
    halves = {weight["name"].rpartition(".")[2] for weight in weights if weight["dtype"] == "f16"}
    assert (halves, len(weights)) == ({"embed_tokens", "o_proj"}, 1 + 2 * 7)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert 0.01 < relative_error(logits(model), logits(saved)) < 0.2
    saved.load_state_dict(model.state_dict())
    assert_agrees(model, saved)


def test_a_checkpoint_that_is_2_4(saved, tmp_path):
    with pytest.raises(bsk.Error, match=r"q_proj: row 0"):
        bsk.from_pretrained(tmp_path, "sparse", two_of_four=True)
    assert not versions_of("sparse")
    for matrix in (own for own in saved.model.layers.parameters() if own.dim() == 2):
        matrix.copy_(pruned(matrix))
    saved.save_pretrained(tmp_path, max_shard_size="50KB")
    assert_agrees(bsk.from_pretrained(tmp_path, "sparse", two_of_four=True), saved)


def test_a_pickled_checkpoint(tmp_path):
    plain = llama()
    plain.config.architectures = ["LlamaForCausalLM"]
    plain.config.save_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"neither model\.safetensors nor"):
        bsk.from_pretrained(tmp_path)
    torch.save(plain.state_dict(), tmp_path / "pytorch_model.bin")
    assert_agrees(bsk.from_pretrained(tmp_path), plain)


def test_a_later_call_reads_no_weights(saved, tmp_path, monkeypatch, caplog):
    first = bsk.from_pretrained(tmp_path)
    monkeypatch.setattr(checkpoint, "safe_open", None)
    monkeypatch.chdir(tmp_path)
    second = bsk.from_pretrained(".", dtype="auto", attn_implementation="eager", device_map=DEVICE)
    assert bsk.sharing(second) == bsk.sharing(first)
    assert second.config._attn_implementation == "eager"
    assert re.match(r'opened ".*", version 1: 9\d\.\d% of the parameters', caplog.messages[-1])


def test_a_changed_checkpoint_is_loaded_again(saved, tmp_path):
    first = bsk.from_pretrained(tmp_path)
    times = {path: path.stat() for path in tmp_path.iterdir()}
    other = llama()
    other.save_pretrained(tmp_path / "other", max_shard_size="50KB")
    for path, stat in times.items():  # with the same sizes, inodes and modification times
        path.write_bytes((tmp_path / "other" / path.name).read_bytes())
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert_agrees(bsk.from_pretrained(tmp_path), other)
    assert_agrees(first, saved)


def test_a_checkpoint_that_changes_meanwhile_is_refused(saved, tmp_path, monkeypatch):
    def load_and_touch(*arguments, load=checkpoint._load_tensor):
        os.utime(tmp_path / "config.json", (1, 1))
        return load(*arguments)

    monkeypatch.setattr(checkpoint, "_load_tensor", load_and_touch)
    with pytest.raises(RuntimeError, match="changed while it was being loaded"):
        bsk.from_pretrained(tmp_path, "moving target")
    assert not versions_of("moving target")


def test_other_options_are_another_model(saved, tmp_path):
    calls = [{}, {"format": "int8"}, {"dtype": torch.bfloat16}, {"num_hidden_layers": 1}]
    models = [bsk.from_pretrained(tmp_path, **options) for options in calls]
    assert len({bsk.sharing(model).name for model in models}) == len(calls)
    assert (models[2].dtype, len(models[3].model.layers)) == (torch.bfloat16, 1)
    bare = bsk.open_model(bsk.sharing(models[0]).name, model_class=transformers.AutoModel)
    assert_agrees(bare, saved.model)


def test_what_is_refused(saved, tmp_path):
    with pytest.raises(TypeError, match="fromat is no option"):
        bsk.from_pretrained(tmp_path, fromat="int4")
    with pytest.raises(TypeError, match="not 'int3'"):
        bsk.from_pretrained(tmp_path, format="int3")
    with pytest.raises(ValueError, match="'o_proj', which matches no layer"):
        bsk.from_pretrained(tmp_path, keep="o_proj")
    with pytest.raises(ValueError, match="one device"):
        bsk.from_pretrained(tmp_path, device_map={"model": 0})
    with pytest.raises(bsk.Error, match='named "absent"'):
        bsk.open_model("absent")
    bsk.nn.offload(saved, "layers alone")
    with pytest.raises(bsk.Error, match="not a whole transformers model"):
        bsk.open_model("layers alone")


def test_with_no_daemon_it_says_how_to_start_one(saved, tmp_path, monkeypatch):
    with bsk.local_daemon("cpu"):
        assert_agrees(bsk.from_pretrained(tmp_path), saved)
        monkeypatch.setenv("BSK_SOCKET", str(tmp_path / "none"))
        bsk._connection.forget_connections()
        with pytest.raises(bsk.Error, match=r"systemctl start bskd.*local_daemon"):
            bsk.from_pretrained(tmp_path)
        monkeypatch.undo()


START_TOGETHER = """
import re, sys, blackwellsparsek as bsk
from transformers import LlamaForCausalLM

def status(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

load, before = bsk.from_pretrained, status("VmRSS")
print(flush=True)
input()
model = load(sys.argv[1], "together", device="cpu")
print(status("VmHWM") - before)
"""


def test_two_that_start_together_load_once_and_never_hold_the_whole(tmp_path):
    llama(hidden_size=512, intermediate_size=1024, num_hidden_layers=48).save_pretrained(tmp_path)
    command = [sys.executable, "-c", START_TOGETHER, tmp_path]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = [subprocess.Popen(command, **pipes, text=True) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    outputs = [process.communicate() for process in processes]
    events = [re.findall(r'bsk (\w+) "together", version 1', errors) for _, errors in outputs]
    assert sorted(events) == [["loaded"], ["opened"]], outputs
    assert len(versions_of("together")) == 1
    size = Path(tmp_path, "model.safetensors").stat().st_size
    assert all(int(growth) < size / 3 for growth, _ in outputs)
    bsk.unload("together")
