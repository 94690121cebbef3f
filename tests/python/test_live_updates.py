"""publish_model() and refresh()."""

import os
import signal

import blackwellsparsek as bsk
import peft
import pytest
import torch
from blackwellsparsek._model import Model
from conftest import HAS_GPU, ask, eventually, fork, needs_gpu, own_daemon, relative_error
from tiny_models import (
    DEVICE,
    TOKENS,
    assert_agrees,
    assert_same_state,
    listed,
    llama,
    logits,
    opened,
    tiny,
    versions_of,
)

FORMATS = ["bf16", "fp8", "int8", "nvfp4", "int4", "mxfp4", "int8a16", "fp8a16"]
OPTIONS = [{"format": format} for format in FORMATS] + [
    {"format": "int4", "group_size": 32, "zero_points": True, "keep": ["*.0.*"], "fuse": True},
    {"prune": True},
]

pytestmark = pytest.mark.filterwarnings("error:.*not at the addresses", "ignore:prune=True")


@pytest.fixture
def name(request):
    yield request.node.name
    if any(row["current"] for row in versions_of(request.node.name)):
        bsk.unload(request.node.name)


def keys_of(model):
    """A Weight keeps its key only if the new version is mapped at its address."""
    return {own.source.layer.weight._key for own in model.parameters() if hasattr(own, "source")}


def assert_holds_versions(name, *numbers):
    eventually(lambda: {row["version"] for row in versions_of(name)} == set(numbers))


def refresh_to_new_addresses(model):
    if not HAS_GPU:
        return bsk.refresh(model)
    with pytest.warns(UserWarning, match="not at the addresses"):
        return bsk.refresh(model)


def test_a_reader_keeps_its_version_until_it_refreshes(name):
    first, second, third = llama(), llama(), llama()
    early = opened(first, name)
    with torch.inference_mode():
        late = bsk.open_model(name)
    assert not bsk.refresh(early)
    assert bsk.publish_model(second.to(DEVICE), name) == 2
    assert_agrees(early, first)
    assert bsk.refresh(early)
    assert not bsk.refresh(early)
    assert_same_state(early, second)
    assert_same_state(late, first)
    assert_holds_versions(name, 1, 2)
    bsk.publish_model(third, name)
    assert bsk.refresh(late)
    assert bsk.refresh(early)
    assert_agrees(late, third)
    assert_holds_versions(name, 3)
    eventually(lambda: len(ask("weights", name)["weights"]) == 15)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_an_update_keeps_the_formats_and_the_addresses(options, name):
    model, later = opened(llama(), name, **options), llama()
    before = keys_of(model), listed(model)["formats"], model.model.norm.weight.data_ptr()
    bsk.publish_model(later.float(), name, prune="prune" in options)
    assert bsk.refresh(model)
    assert (keys_of(model), listed(model)["formats"], model.model.norm.weight.data_ptr()) == before
    expected = logits(opened(later.half(), "expected", **options))
    assert relative_error(logits(model), expected) < 0.05
    assert relative_error(logits(opened(llama(), "expected", **options)), expected) > 0.5
    bsk.unload("expected")


@pytest.mark.parametrize(("model_type", "options"), [("llama", ["--fuse"]), ("gpt2", [])])
def test_updates_from_bskctl_and_from_python(model_type, options, tmp_path):
    first, second, third = (tiny(model_type) for _ in range(3))
    first.save_pretrained(tmp_path)
    ask("load", "mixed", tmp_path, *options)
    model = bsk.open_model("mixed")
    before = keys_of(model)
    bsk.publish_model(second, "mixed")
    assert bsk.refresh(model)
    assert_same_state(model, second)
    third.save_pretrained(tmp_path)
    ask("load", "mixed", tmp_path, *options)
    assert bsk.refresh(model)
    assert_same_state(model, third)
    assert keys_of(model) == before
    bsk.unload("mixed")


def test_another_format_or_architecture(name):
    model, later = opened(llama(), name), llama()
    bsk.publish_model(later, name, "int8a16")
    assert refresh_to_new_addresses(model)
    assert 1e-3 < relative_error(logits(model), logits(later)) < 0.03
    for changed in (llama(rms_norm_eps=0.1), llama(vocab_size=32, tie_word_embeddings=False)):
        bsk.publish_model(changed, name, "f16")
        assert refresh_to_new_addresses(model)
        assert_agrees(model, changed)
    bsk.publish_model(later := llama(vocab_size=32, tie_word_embeddings=False), name)
    assert bsk.refresh(model)
    assert_same_state(model, later)
    bsk.publish_model(tiny("gpt2"), name)
    with pytest.raises(ValueError, match="GPT2LMHeadModel, but this model is a LlamaForCausalLM"):
        bsk.refresh(model)
    assert_same_state(model, later)


@pytest.mark.filterwarnings("ignore:the daemon serves")
def test_a_served_reader(name):
    bsk.publish_model(llama(), name)
    model, later = bsk.open_model(name, direct=False, device="cpu"), llama()
    logits(model)
    bsk.publish_model(later, name)
    assert bsk.refresh(model)
    assert not bsk.sharing(model).direct
    assert_agrees(model, later)


def test_an_adapter_stays_on(name):
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    model, later = peft.get_peft_model(opened(llama(), name), config), llama()
    bsk.publish_model(later, name)
    assert bsk.refresh(model)
    expected = peft.get_peft_model(later, config)
    peft.set_peft_model_state_dict(expected, peft.get_peft_model_state_dict(model))
    assert_agrees(model, expected)
    with pytest.raises(TypeError, match="merge_and_unload"):
        bsk.publish_model(expected, name)
    bsk.publish_model(llama(hidden_size=32), name)
    with pytest.raises(ValueError, match="parameters that were added"):
        bsk.refresh(model)
    assert_agrees(model, expected)


def test_a_compiled_model_is_not_compiled_again(name):
    torch.compiler.reset()
    options = {"mode": "reduce-overhead"} if HAS_GPU else {"backend": "aot_eager"}
    model = torch.compile(opened(llama(use_cache=False), name), fullgraph=True, **options)
    for _ in range(3):  # the third replays a graph
        logits(model)
    with torch.compiler.set_stance("fail_on_recompile"):
        bsk.publish_model(later := llama(), name)
        assert bsk.refresh(model)
        assert_agrees(model, later)
        bsk.publish_model(last := llama(), name, "int8a16")
        assert refresh_to_new_addresses(model)
        assert relative_error(logits(model), logits(last)) < 0.03


@needs_gpu
@torch.no_grad()
def test_a_graph_goes_on(name):
    first, later = llama(), llama()
    model, tokens, graph = opened(first, name), TOKENS.cuda(), torch.cuda.CUDAGraph()
    mask = torch.ones(1, 1, 5, 5, dtype=torch.bool, device="cuda").tril()
    model(tokens, attention_mask=mask, use_cache=False)
    with torch.cuda.graph(graph):
        result = model(tokens, attention_mask=mask, use_cache=False).logits
    bsk.publish_model(later.cuda(), name)
    graph.replay()
    assert relative_error(result, logits(first)) < 4e-3
    assert bsk.refresh(model)
    graph.replay()
    assert relative_error(result, logits(later)) < 4e-3
    assert_holds_versions(name, 2)
    bsk.publish_model(first, name, "int8a16")
    assert refresh_to_new_addresses(model)
    graph.replay()
    assert relative_error(result, logits(later)) < 4e-3


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(HAS_GPU, reason="CUDA does not survive fork()")
def test_a_publisher_that_dies_changes_nothing():
    with own_daemon("cpu"):
        first, later = llama(), llama()
        model = opened(first, "kept")

        def publish_and_die():
            torch.set_num_threads(1)
            Model.add_file = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            bsk.publish_model(later, "kept")

        assert os.waitpid(fork(publish_and_die), 0)[1] == signal.SIGKILL
        assert not bsk.refresh(model)
        assert_same_state(bsk.open_model("kept"), first)
        eventually(lambda: len(ask("weights")["weights"]) == 15)


def test_what_is_refused(name, tmp_path):
    model = opened(first := llama(), name)
    with pytest.raises(TypeError, match="expected a transformers model, not Linear"):
        bsk.publish_model(torch.nn.Linear(2, 2), name)
    with pytest.raises(TypeError, match="meta tensor"):
        bsk.publish_model(llama().to("meta"), name, device=DEVICE)
    with pytest.raises(TypeError, match="expected one model of"):
        bsk.refresh(first)
    assert not bsk.refresh(model)
    first.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="is being replaced"):
        bsk.from_pretrained(tmp_path, name)
    bsk.unload(name)
    with pytest.raises(bsk.Error, match="named"):
        bsk.refresh(model)
    assert_agrees(model, first)
