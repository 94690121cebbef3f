"""The plugin in real vLLM, on the cpu backend. `tests/run --vllm` installs both."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
import transformers

VLLM = Path(os.environ["BSK_TEST_VLLM"])
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, NEW_TOKENS = [3, 9, 4, 11, 7], 12
ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
FLAGS = ["--load-format=bsk", "--max-model-len=64", "--max-num-batched-tokens=64"]
FLAGS += ["--max-num-seqs=4", "--kv-cache-memory-bytes=100M", "--host=127.0.0.1"]


@pytest.fixture(autouse=True)
def daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    with bsk.local_daemon("cpu"):
        yield


class Engine(contextlib.AbstractContextManager):
    def __init__(self, folder, model, *flags, **options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._log, self._model = folder / f"{self._port}.log", str(model)
        command = [VLLM, "serve", model, *FLAGS, f"--port={self._port}", *flags]
        command += [f"--model-loader-extra-config={json.dumps(options)}"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command,
                env=os.environ | ENVIRONMENT,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __exit__(self, *_exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def log(self):
        return self._log.read_text()

    def refusal(self):
        assert self._process.wait(600)
        return self.log()

    def _ask(self, path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self._port}/{path}",
            body and json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=300) as response:
            return response.read()

    def complete(self, prompt=PROMPT):
        """The greedy tokens, once the engine has started."""
        deadline = time.monotonic() + 900
        while True:
            with contextlib.suppress(OSError):
                self._ask("health")
                break
            assert self._process.poll() is None, self.log()[-8000:]
            assert time.monotonic() < deadline, self.log()[-8000:]
            time.sleep(0.5)
        body = {"model": self._model, "prompt": prompt, "max_tokens": NEW_TOKENS, "temperature": 0}
        body |= {"return_token_ids": True, "ignore_eos": True}
        return json.loads(self._ask("v1/completions", body))["choices"][0]["token_ids"]


def run_python(script, *arguments, **variables):
    command = [VLLM.with_name("python"), "-c", script, *arguments]
    environment = os.environ | ENVIRONMENT | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def ask(kind):
    listing = subprocess.run(["bskctl", kind, "--json"], capture_output=True, check=True)
    return json.loads(listing.stdout)[kind]


@torch.no_grad()
def assert_greedy(plain, tokens, prompt=PROMPT, margin=0.05):
    """Each token is the plain model's best, or short by this share of the logits' spread."""
    assert len(tokens) == NEW_TOKENS
    logits = plain(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].float()
    shortfalls = logits.max(1).values - logits[range(NEW_TOKENS), tokens]
    assert (shortfalls <= margin * logits.std(1)).all(), shortfalls / logits.std(1)


def saved(folder, model_type, **settings):
    """Its weights are large enough that every layer decides the tokens."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        model_type, initializer_range=0.1, **sizes | settings
    )
    plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    for bias in (own for key, own in plain.named_parameters() if key.endswith("bias")):
        torch.nn.init.normal_(bias, std=0.3)
    plain.save_pretrained(folder / "model")
    return plain.float().eval()


def tiny_engine(folder, *flags, **options):
    return Engine(folder, folder / "model", "--skip-tokenizer-init", *flags, **options)


def test_two_engines_on_one_copy_answer_as_transformers_does(tmp_path):
    prompt = transformers.AutoTokenizer.from_pretrained(REAL)("The capital of France is").input_ids
    plain = transformers.AutoModelForCausalLM.from_pretrained(REAL, dtype=torch.float32)
    flags = REAL, "--enforce-eager", "--dtype=float16"
    with Engine(tmp_path, *flags) as first, Engine(tmp_path, *flags) as second:
        for engine in (first, second):
            assert_greedy(plain, engine.complete(prompt), prompt)
        assert sorted("bsk loaded" in engine.log() for engine in (first, second)) == [False, True]
        [model] = ask("models")
        assert (model["version"], model["users"]) == (1, 2)
        assert all(len(weight["mapped_by"]) == 2 for weight in ask("weights"))


def test_a_compiled_engine_restarts_and_reads_no_weights(tmp_path):
    plain = saved(tmp_path, "qwen2", tie_word_embeddings=True)
    with tiny_engine(tmp_path) as engine:
        tokens = engine.complete()
    assert_greedy(plain, tokens)
    with tiny_engine(tmp_path) as engine:
        assert engine.complete() == tokens
        assert "bsk attached" in engine.log()
        assert "Loading safetensors" not in engine.log()

    plain = saved(tmp_path, "qwen2", tie_word_embeddings=True, vocab_size=128)
    with tiny_engine(tmp_path, "--enforce-eager") as engine:
        assert_greedy(plain, engine.complete())
    assert [model["version"] for model in ask("models")] == [2]


def test_two_ranks_have_a_shard_each_of_the_experts(tmp_path):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    plain = saved(tmp_path, "qwen2_moe", shared_expert_intermediate_size=128, **experts)
    with tiny_engine(tmp_path, "--enforce-eager", "--tensor-parallel-size=2") as engine:
        assert_greedy(plain, engine.complete())
        assert [model["users"] for model in ask("models")] == [1, 1]
    stacks = [own for own in ask("weights") if own["name"].endswith("w13_weight")]
    assert [(own["batch"], own["rows"]) for own in stacks] == [(4, 128)] * 4


def test_two_stages_of_a_pipeline(tmp_path):
    """On the CPU, vLLM prepares a later stage only as it compiles."""
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    plain = saved(tmp_path, "qwen3_moe", **experts)
    with tiny_engine(tmp_path, "--pipeline-parallel-size=2") as engine:
        assert_greedy(plain, engine.complete())
    assert [model["weights"] for model in ask("models")] == [4, 4]


def test_the_memory_plan_is_told_what_the_daemon_holds(tmp_path):
    """Only vLLM's workers for GPUs ask, so this asks as they do."""
    script = """
import sys, vllm
from vllm.model_executor.model_loader import get_model_loader
def ask(worker):
    return get_model_loader(worker.load_config).get_external_weight_memory(worker.vllm_config)
options = {"skip_tokenizer_init": True, "max_model_len": 64, "kv_cache_memory_bytes": 10**8}
engine = vllm.LLM(sys.argv[1], load_format="bsk", enforce_eager=True, **options)
print("held:", *engine.collective_rpc(ask))
"""
    saved(tmp_path, "llama")
    outcome = run_python(script, tmp_path / "model", VLLM_ALLOW_INSECURE_SERIALIZATION="1")
    assert f"held: {sum(weight['bytes'] for weight in ask('weights'))}\n" in outcome.stdout
    assert ask("weights")


@pytest.mark.parametrize(
    ("options", "described"),
    [
        ({"two_of_four": True, "prune": True}, {"form": "128x64 2:4"}),
        ({"format": "int4", "group_size": 64}, {"dtype": "int4", "group_size": 64}),
    ],
)
@pytest.mark.filterwarnings("ignore:prune=True")
def test_a_format(tmp_path, options, described):
    """The reference has the same rounded weights."""
    saved(tmp_path, "llama")
    with tiny_engine(tmp_path, "--enforce-eager", keep=["*.down_proj"], **options) as engine:
        tokens = engine.complete()
    for weight in ask("weights"):
        assert (described.items() <= weight.items()) != ("down_proj" in weight["name"])
    assert_greedy(bsk.from_pretrained(tmp_path / "model", keep="*.down_proj", **options), tokens)


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (["--enable-lora"], {}, "--load-format bsk does not support --enable-lora"),
        ([], {"fromat": "int4"}, 'bsk has no option "fromat"'),
    ],
)
def test_a_refusal_names_the_option(tmp_path, flags, options, message):
    saved(tmp_path, "llama")
    with tiny_engine(tmp_path, "--enforce-eager", *flags, **options) as engine:
        assert message in engine.refusal()
    assert ask("models") == []


def test_another_version_is_refused_only_when_bsk_is_asked_for():
    script = """
import vllm
from blackwellsparsek._vllm import register
from vllm.config import LoadConfig
from vllm.model_executor.model_loader import get_model_loader
vllm.__version__ = "0.33.0"
register()
get_model_loader(LoadConfig())
get_model_loader(LoadConfig(load_format="bsk"))
"""
    outcome = run_python(script)
    assert outcome.stderr.endswith("--load-format bsk needs vLLM 0.32, not 0.33.0\n")
