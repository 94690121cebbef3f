"""A model on the daemon's weights does what any transformers model does, or says why not."""

import copy
import gc
import os
import pickle

import blackwellsparsek as bsk
import peft
import pytest
import torch
import transformers
from blackwellsparsek._hf.version import Rows
from conftest import HAS_GPU, eventually, fork, needs_gpu, own_daemon, relative_error
from tiny_models import (
    DEVICE,
    TOKENS,
    assert_agrees,
    assert_same_state,
    llama,
    logits,
    opened,
    tiny,
    versions_of,
)

BACKEND = "inductor" if HAS_GPU else "aot_eager"
GREEDY = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}


@pytest.fixture
def plain():
    return llama(initializer_range=0.2)


@pytest.fixture
def model(plain, request):
    yield opened(plain, request.node.name)
    bsk.unload(request.node.name)


def generate(model, **options):
    return model.generate(input_ids=TOKENS.to(model.device), **GREEDY, **options).tolist()


def test_generate(model, plain):
    assert generate(model) == generate(plain)
    assert generate(model, num_beams=2) == generate(plain, num_beams=2)
    assert model.num_parameters() == plain.num_parameters()
    assert "direct" in repr(model.lm_head.weight)


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "falcon", "gemma2"])
def test_no_weight_is_unpacked_to_run_it(model_type, monkeypatch):
    model = opened(tiny(model_type), model_type)
    monkeypatch.setattr(Rows, "read", None)
    assert logits(model).isfinite().all()


@pytest.mark.parametrize("options", [{}, {"format": "int4", "fuse": True}], ids=str)
def test_a_static_cache_with_torch_compile(options, plain):
    torch.compiler.reset()
    model = opened(plain, f"static {options}", **options)
    expected = generate(model)
    mode = "reduce-overhead" if HAS_GPU else None
    config = transformers.CompileConfig(fullgraph=True, backend=BACKEND, mode=mode)
    config._compile_all_devices = True
    assert generate(model, cache_implementation="static", compile_config=config) == expected
    assert hasattr(model, "_compiled_call")


@pytest.mark.parametrize("model_type", ["gpt2", "t5", "falcon"])
def test_other_architectures_compile_whole(model_type):
    auto = {"auto": transformers.AutoModelForSeq2SeqLM} if model_type == "t5" else {}
    model = opened(
        tiny(model_type, num_hidden_layers=1, use_cache=False, **auto), f"whole {model_type}"
    )
    expected = logits(model)
    model.compile(fullgraph=True, backend=BACKEND)
    assert relative_error(logits(model), expected) < 4e-3


@pytest.mark.parametrize("fuse", [False, True])
def test_one_compiled_function_serves_each_layer_with_its_own_weights(fuse):
    torch.compiler.reset()
    models = [opened(llama(), f"{name} {fuse}", fuse=fuse) for name in "ab"]
    mlps = [layer.mlp for model in models for layer in model.model.layers]
    run = torch.compile(lambda mlp, x: mlp(x), fullgraph=True, backend="aot_eager")
    x = torch.randn(3, 64, device=DEVICE).half()
    run(mlps[0], x)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert all(torch.equal(run(mlp, x), mlp(x)) for mlp in mlps)
    other = opened(llama(), f"c {fuse}", fuse=not fuse).model.layers[0].mlp
    assert torch.equal(run(other, x), other(x))


@needs_gpu
def test_a_graph_of_a_model_that_has_gone_is_not_replayed_for_the_next():
    torch.compiler.reset()
    run = torch.compile(lambda mlp, x: mlp(x), fullgraph=True, mode="reduce-overhead")
    x = torch.randn(3, 64, device=DEVICE).half()
    for _ in range(4):
        mlp = opened(llama(), "in turn").model.layers[0].mlp
        for _ in range(3):  # the third replays a graph
            assert relative_error(run(mlp, x), mlp(x)) < 4e-3
        del mlp
        gc.collect()


def test_inputs_that_overflow_fp16_where_transformers_expects_them():
    def make():
        plain = tiny("t5", transformers.AutoModelForSeq2SeqLM, torch.float32, d_ff=96)
        plain.encoder.block[0].layer[1].layer_norm.weight *= 1e3
        plain.encoder.block[0].layer[1].DenseReluDense.wi.weight *= 1e3
        return plain

    model = opened(plain := make(), "overflowing")
    assert_agrees(model, plain)
    bsk.publish_model(later := make(), "overflowing")
    bsk.refresh(model)
    assert_agrees(model, later)


def test_another_type(model, plain):
    assert_agrees(model.float(), plain.float())
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same_state(model, plain)


@needs_gpu
def test_another_device(model, plain):
    assert_agrees(model.cpu(), plain)
    assert_agrees(model.cuda(), plain)


@pytest.mark.parametrize("compiles", [False, True])
def test_any_operation_sees_the_real_values(compiles, model, plain):
    ours, theirs = (each.model.layers[0].mlp.up_proj.weight for each in (model, plain))
    uses = [
        lambda w: w.T[3:5],
        lambda w: w.t().t().clone(),
        lambda w: torch.cat([w, w.data]).amax(0),
        lambda w: w.detach().double().sum(1),
        lambda w: w.to("cpu", torch.int32),
        lambda w: w.new_ones(2).type_as(w),
        lambda w: torch.tensor(w.cpu().numpy()),
    ]
    for use in uses:
        run = torch.compile(use, backend="aot_eager") if compiles else use
        assert torch.equal(run(ours).cpu(), use(theirs))


def test_no_operation_changes_a_weight(model, plain):
    weight = model.lm_head.weight
    changes = [
        weight.zero_,
        lambda: weight.data.mul_(2),
        lambda: weight.__setitem__(0, 1),
        lambda: setattr(weight, "data", torch.zeros_like(weight)),
        lambda: torch.nn.init.normal_(weight),
        lambda: torch.add(weight, 1, out=weight),
        lambda: model.load_state_dict(llama().state_dict()),
        lambda: model.resize_token_embeddings(128, mean_resizing=False),
    ]
    for change in changes:
        with pytest.raises(RuntimeError, match=r"cannot be changed.*publish_model"):
            change()
    assert_same_state(model, plain)


@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_is_a_copy_and_loads_back(assign, model, plain):
    state = model.state_dict()
    assert state["lm_head.weight"] is state["model.embed_tokens.weight"]
    state["lm_head.weight"].zero_()
    assert_same_state(model, plain)
    plain.model.norm.weight *= 2
    model.load_state_dict(plain.to(DEVICE).state_dict(), assign=assign)
    assert_agrees(model, plain)
    assert bsk.sharing(model).fraction > 0.98


def test_weights_stay_tied_if_the_gpu_fills_up_meanwhile(model, monkeypatch):
    places = iter([model.device])
    monkeypatch.setattr(
        "blackwellsparsek._hf.version.device_for_unpacking",
        lambda _: next(places, torch.device("cpu", 0)),
    )
    state = model.state_dict()
    assert state["model.layers.0.mlp.up_proj.weight"].is_cpu
    assert state["lm_head.weight"] is state["model.embed_tokens.weight"]


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_adapter_for_each_reader(model_type, tmp_path):
    plain = tiny(model_type)
    bsk.publish_model(plain, f"base {model_type}")
    pairs = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        tuned = peft.get_peft_model(copy.deepcopy(plain), config)
        tuned.save_pretrained(folder)
        base = bsk.open_model(f"base {model_type}")
        pairs.append((peft.PeftModel.from_pretrained(base, folder), tuned))
    for ours, theirs in pairs:
        assert_agrees(ours, theirs)
        assert relative_error(logits(ours), logits(plain)) > 0.1
        for safely in (False, True):
            with pytest.raises(RuntimeError, match="Leave an adapter unmerged"):
                ours.merge_and_unload(safe_merge=safely)
        assert_agrees(ours, theirs)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])
def test_a_copy_keeps_the_version_and_moves_on_alone(clone, plain):
    model, later = opened(plain, "copied"), llama(initializer_range=0.2)
    bsk.publish_model(later, "copied")
    twin = clone(model)
    assert_agrees(twin, plain)
    assert bsk.sharing(twin) == bsk.sharing(model)
    assert bsk.refresh(twin)
    assert_agrees(twin, later)
    assert_agrees(model, plain)


def test_a_pickle_of_a_version_that_has_gone(plain):
    name = "gone"
    saved = pickle.dumps(opened(llama(), name))
    bsk.unload(name)
    gc.collect()
    eventually(lambda: not versions_of(name))
    assert bsk.publish_model(plain, name) == 1
    late = pickle.loads(saved)
    with pytest.raises(bsk.Error, match=r"no longer has version 1 .* bsk\.refresh"):
        logits(late)
    assert bsk.refresh(late)
    assert_agrees(late, plain)


def agrees_in_a_worker(_rank, model, expected):
    assert torch.equal(logits(model), expected)
    assert bsk.sharing(model).direct


def test_a_spawned_worker(model):
    torch.multiprocessing.spawn(agrees_in_a_worker, (model, logits(model)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(HAS_GPU, reason="CUDA does not survive fork()")
def test_a_forked_worker(plain):
    with own_daemon("cpu"):
        model = opened(plain, "forked")
        expected = logits(model)
        bsk.publish_model(llama(), "forked")

        def work():
            torch.set_num_threads(1)
            agrees_in_a_worker(0, model, expected)
            assert bsk.refresh(model)
            assert not torch.equal(logits(model), expected)

        assert os.waitpid(fork(work), 0)[1] == 0
        assert torch.equal(logits(model), expected)
