"""bsk.Decoder, against transformers."""

import contextlib
import os
import subprocess

import blackwellsparsek as bsk
import pytest
import torch
import transformers
from conftest import HAS_GPU, ask, bskctl, device_status, eventually, example, fork, own_daemon
from tiny_models import TOKENS, llama, opened, tiny


@pytest.fixture(autouse=True)
def unloaded():
    """Or the next model would be an update, which keeps this one's layout."""
    yield
    with contextlib.suppress(bsk.Error):
        bsk.unload("decoded")


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, "factor": 4.0} | settings}


SHORT = {"original_max_position_embeddings": 8}
LONGER = {"max_position_embeddings": 32}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 4}
GRANITE = {"embedding_multiplier": 6.0, "residual_multiplier": 0.3, "logits_scaling": 3.0}
MODELS = [
    ("llama", {"attention_bias": True, "mlp_bias": True, "sliding_window": 2}),
    ("llama", rope("linear") | {"hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": True}),
    ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SHORT) | LONGER),
    ("llama", rope("yarn", **SHORT) | LONGER),
    ("llama", rope("longrope", short_factor=[1.0] * 8, long_factor=[3.0] * 8, **SHORT) | LONGER),
    ("llama", rope("dynamic") | {"max_position_embeddings": 8}),
    ("mistral", {"sliding_window": 3, "head_dim": 24}),
    ("qwen2", QWEN_WINDOW | {"max_window_layers": 1}),
    ("qwen3", {"head_dim": 32}),
    ("mixtral", EXPERTS | {"sliding_window": 6}),
    ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "mlp_only_layers": [1]}),
    ("granitemoe", EXPERTS | GRANITE | {"attention_multiplier": 0.1, "attention_bias": True}),
]


def lively(model_type, **settings):
    """Its weights are large enough that attention, and so each position, decides the tokens."""
    sizes = {"moe_intermediate_size": 32, "initializer_range": 0.15, "eos_token_id": None}
    return tiny(model_type, **sizes | settings)


@torch.no_grad()
def assert_greedy(plain, text, prompt_length, margin=0.01):
    """Each new token is the plain model's best, or short by this share of the logits' spread."""
    is_sparse = hasattr(plain.config, "index_topk")  # any other cache is to keep every token
    cache, start = transformers.DynamicCache(config=plain.config if is_sparse else None), 0
    for end in range(prompt_length, len(text)):
        logits = plain(text[None, start:end], None, None, cache).logits[0, -1].float()
        assert logits.max() - logits[text[end]] <= margin * logits.std()
        start = end


@pytest.mark.filterwarnings("ignore:only .* are shared")
@pytest.mark.parametrize(("model_type", "settings"), MODELS)
@pytest.mark.parametrize("fuse", [False, True])
def test_an_architecture(model_type, settings, fuse):
    plain = lively(model_type, **settings)
    [text] = bsk.Decoder(opened(plain, "decoded", fuse=fuse)).generate(TOKENS, max_new_tokens=20)
    assert (text[:5].tolist(), len(text)) == (TOKENS[0].tolist(), 25)
    assert_greedy(plain, text, 5)


@pytest.mark.parametrize(("format", "margin"), [("int4", 0.01), ("int8", 0.1)])
def test_a_quantised_model(format, margin):
    """INT8 quantises x too, which the plain model does not."""
    plain = lively("mixtral", **EXPERTS)
    model = opened(plain, "decoded", format=format)
    plain.load_state_dict(model.state_dict())
    assert_greedy(plain, bsk.Decoder(model).generate(TOKENS, 12)[0], 5, margin)


def test_an_fp8_cache():
    """A token that was chosen blindly would fall short by more than 2."""
    plain = lively("qwen3", head_dim=32)
    model = opened(plain, "decoded")
    assert_greedy(plain, bsk.Decoder(model, cache_format="fp8").generate(TOKENS, 12)[0], 5, 0.3)
    with pytest.raises(ValueError, match="not 'nvfp4'"):
        bsk.Decoder(model, cache_format="nvfp4")


@pytest.mark.skipif(HAS_GPU, reason="the GPU's tests download nothing")
def test_a_published_model():
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompt = transformers.AutoTokenizer.from_pretrained(source)("The sea is").input_ids
    model = bsk.from_pretrained(source, "decoded")
    [text] = bsk.Decoder(model).generate(torch.tensor([prompt]), 8)
    assert len(text) == len(prompt) + 8
    assert_greedy(type(model).from_pretrained(source, dtype=torch.float32), text, len(prompt), 0.05)


def test_the_c_example(tmp_path):
    def run(*ids):
        built = example("decode")
        return subprocess.run([built, "decoded", *ids], capture_output=True, text=True, check=False)

    plain = lively("llama", dtype=torch.bfloat16)
    plain.save_pretrained(tmp_path)
    bskctl("load", "decoded", tmp_path, "--fuse")
    text = torch.tensor([3, 9, 4, *map(int, run("3", "9", "4").stdout.split())])
    assert len(text) == 32
    assert_greedy(plain.float(), text, 3, 0.05)
    assert run("3x").stderr == "an id must be a number\n"


def test_a_batch_gives_each_prompts_own_tokens_until_its_end():
    decoder = bsk.Decoder(opened(lively("llama"), "decoded"))
    long, short = (decoder.generate(TOKENS[:, first:], 20)[0, -20:].tolist() for first in (0, 3))
    batch = {"input_ids": TOKENS.repeat(2, 1), "max_new_tokens": 20}
    batch["attention_mask"] = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 0, 1, 1]])
    assert decoder.generate(**batch)[:, 5:].tolist() == [long, short]

    ends = [short[2], long[6]]
    cut = [own[: min(own.index(end) for end in ends if end in own) + 1] for own in (long, short)]
    assert len(cut[0]) != len(cut[1])
    padded = [own + [95] * (max(map(len, cut)) - len(own)) for own in cut]
    assert decoder.generate(**batch, eos_token_id=ends, pad_token_id=95)[:, 5:].tolist() == padded


def test_sampling_repeats_and_streams():
    decoder = bsk.Decoder(opened(lively("llama"), "decoded"))
    options = {"max_new_tokens": 12, "temperature": 2.0, "top_k": 40}
    streamer = Streamer()
    text = decoder.generate(TOKENS, **options, streamer=streamer)
    assert streamer == [TOKENS.tolist(), *([token] for token in text[0, 5:].tolist()), "end"]
    assert torch.equal(torch.stack(list(decoder.stream(TOKENS, **options)), 1), text[:, 5:])
    assert not torch.equal(decoder.generate(TOKENS, **options, seed=1), text)


def test_granites_logits_scaling_is_a_temperature():
    model = opened(lively("granitemoe", **EXPERTS, logits_scaling=4.0), "decoded")
    unscaled = bsk.Decoder(bsk.open_model("decoded", logits_scaling=1.0))
    text = bsk.Decoder(model).generate(TOKENS, 12, temperature=0.5)
    assert torch.equal(text, unscaled.generate(TOKENS, 12, temperature=2.0))
    assert not torch.equal(text, unscaled.generate(TOKENS, 12, temperature=0.5))


class Streamer(list):
    def put(self, ids):
        self.append(ids.tolist())

    def end(self):
        self.append("end")


def buffers():
    return sum(client["buffers"] for client in ask("clients")["clients"])


def test_it_follows_a_refresh_and_keeps_nothing():
    model, later = opened(lively("llama"), "decoded"), lively("llama")
    decoder, plans, before = bsk.Decoder(model), device_status("plans"), buffers()
    steps = decoder.stream(TOKENS, 3)
    assert device_status("plans") == plans + 1
    assert buffers() > before
    del steps
    eventually(lambda: device_status("plans") == plans)
    eventually(lambda: buffers() <= before)
    bsk.publish_model(later, "decoded")
    bsk.refresh(model)
    assert_greedy(later, decoder.generate(TOKENS, 8)[0], 5)


@pytest.mark.skipif(HAS_GPU, reason="CUDA does not survive a fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("model_type", "options"), [("qwen3", {}), ("mixtral", {"format": "fp8"})])
def test_replicas_merge_and_get_the_tokens_that_they_get_alone(tmp_path, model_type, options):
    (tmp_path / "config").write_text("[daemon]\ncohort_step_wait_us = 1000000\nslice_us = 1000000")
    with own_daemon("cpu", tmp_path / "config"):
        bsk.publish_model(lively(model_type, head_dim=16), "replica", fuse=True, **options)
        decoder = bsk.Decoder(bsk.open_model("replica"))
        asks = [(TOKENS[:, i:], 40 - 5 * i) for i in range(3)]
        alone = [decoder.generate(*own, temperature=1.0) for own in asks]
        (started, has_started), (go, may_go) = os.pipe(), os.pipe()

        def replica(own, expected):
            torch.set_num_threads(1)  # OpenMP does not survive a fork
            try:
                steps = decoder.stream(*own, temperature=1.0)
            finally:
                os.write(has_started, b".")
            os.read(go, 1)
            assert torch.equal(torch.cat(list(steps)), expected[0, own[0].shape[1] :])

        children = [fork(lambda i=i: replica(asks[i], alone[i])) for i in range(3)]
        for _ in children:
            os.read(started, 1)
        before = ask("status")["devices"][0]
        os.write(may_go, b"...")
        assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
        for end in started, has_started, go, may_go:
            os.close(end)
        jobs, launches = (device_status(key) - before[key] for key in ("launched_jobs", "launches"))
        assert jobs > 1.5 * launches


def test_what_it_cannot_decode_is_refused():
    def assert_refuses(model, cause):
        with pytest.raises((NotImplementedError, TypeError), match=cause):
            bsk.Decoder(model)

    assert_refuses(llama(), r"takes a model from bsk\.from_pretrained")
    assert_refuses(opened(tiny("gemma"), "decoded/gemma"), "cannot run GemmaForCausalLM")
    assert_refuses(opened(llama(hidden_act="gelu"), "decoded/gelu"), "GELUActivation")
    model = opened(llama(), "decoded")
    assert_refuses(model.model, "cannot run LlamaModel")
    with model.model.layers[1].mlp.register_forward_hook(lambda *_: None):
        assert_refuses(model, r"the hooks of model\.layers\.1\.mlp")
    decoder = bsk.Decoder(model)
    for options, cause in [
        ({"attention_mask": torch.tensor([[1, 1, 1, 1, 0]])}, "on the left"),
        ({"attention_mask": torch.tensor([[1, 0, 1, 1, 1]])}, "on the left"),
        ({"input_ids": TOKENS[0]}, r"must be \[batch, tokens\]"),
        ({"max_new_tokens": 0}, "must be positive"),
        ({"top_k": 5}, "need a temperature"),
    ]:
        with pytest.raises(ValueError, match=cause):
            decoder.generate(**{"input_ids": TOKENS, "max_new_tokens": 2} | options)
    peft = pytest.importorskip("peft")
    peft.inject_adapter_in_model(peft.LoraConfig(target_modules=["q_proj"]), model)
    with pytest.raises(NotImplementedError, match=r"has as model\.layers\.0\.self_attn\.q_proj"):
        decoder.generate(TOKENS, 2)
