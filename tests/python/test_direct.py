"""Direct mode: the same results and errors as serving, with no daemon after the open."""

import os
import runpy
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
from conftest import (
    HAS_GPU,
    assert_product,
    device_status,
    eventually,
    fork,
    kill,
    names,
    needs_gpu,
    own_daemon,
    stopped,
)
from random_cases import same_bits

pytestmark = pytest.mark.filterwarnings("ignore:prune=True")

FORMATS = {
    "f16": lambda w, **options: bsk.Weight(w, **options),
    "2:4": lambda w, **options: bsk.Weight(w, prune=True, **options),
    "blocks": lambda w, **options: bsk.Weight(w.tril().to_sparse_bsr((16, 16)), **options),
    "csr": lambda w, **options: bsk.Weight((w * (w > 2)).to_sparse_csr(), **options),
    "fp8": lambda w, **options: bsk.Weight(w, dtype="fp8", **options),
    "int8": lambda w, **options: bsk.Weight(w, dtype="int8", **options),
    "nvfp4": lambda w, **options: bsk.Weight(w, dtype="nvfp4", **options),
    "int4": lambda w, **options: bsk.Weight(w, dtype="int4", zero_points=True, **options),
    "mxfp4": lambda w, **options: bsk.Weight(w, dtype="mxfp4", **options),
    "int8a16": lambda w, **options: bsk.Weight(w, dtype="int8a16", **options),
    "fp8a16": lambda w, **options: bsk.Weight(w, dtype="fp8a16", **options),
    "block fp8": lambda w, **options: bsk.Weight(
        w.to(torch.float8_e4m3fn), block_scales=w[:1, :2].float().abs(), **options
    ),
    "concatenated": lambda w, **options: bsk.Weight.concatenate(w.chunk(2), **options),
}


def halves(device, *shapes):
    return [torch.randn(shape, device=device).half() for shape in shapes]


def layers(device):
    return torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.Linear(24, 8)).to(device).half()


@pytest.fixture
def daemon_on_device(device):
    """A daemon on a GPU would serve CPU tensors."""
    with own_daemon(device):
        yield


def served_jobs():
    if HAS_GPU:
        torch.cuda.synchronize()
    return device_status("jobs")


def products(x, weight, bias):
    tokens = x.reshape(-1, x.shape[-1])
    return [
        bsk.linear(x, weight),
        bsk.linear(x, weight, bias),
        bsk.linear(x, weight, bias.float()),
        bsk.linear(x, weight, bias.repeat_interleave(2)[::2]),
        bsk.linear(x, weight, bias, activation="silu", out_dtype=torch.float32),
        bsk.linear(tokens, weight, add_to=bias.repeat(len(tokens), 1)),
        bsk.linear(torch._neg_view(x), weight),
        bsk.linear(x, weight, torch._neg_view(bias)),
        bsk.nn.Linear(weight, bias)(x),
        bsk.gated_linear(x, weight, bias),
        bsk.sparse_mm(weight, tokens.T),
        bsk.sparse_mm(weight, tokens.T.contiguous()),
    ]


class Others:
    """The operations that have no Weight, and the MLA step."""

    def __init__(self, device, direct):
        torch.manual_seed(1)
        self.x, self.w, self.kv, self.q, self.cache, uk = halves(
            device, (3, 32), (16, 32), (1, 1, 576), (1, 1, 2, 576), (1, 16, 576), (2, 512, 64)
        )
        self.sparse, self.direct = self.w.to_sparse_csr(), direct
        self.weights = [bsk.Weight(each, direct=direct) for each in (uk, uk.mT)]

    def __call__(self):
        x, q, cache, mode = self.x, self.q, self.cache.clone(), {"direct": self.direct}
        zero = torch.zeros(1, 1, dtype=torch.int32, device=x.device)
        bsk.mla_append(self.kv, zero + 1, cache, **mode)
        step = q[..., :64], q[..., 512:], self.kv, zero + 2, cache, zero, zero[0] + 3
        return [
            bsk.rms_norm(x, self.w[0], 1e-5, **mode),
            bsk.linear(x, self.w, **mode),
            bsk.gated_linear(x, self.sparse, **mode),
            bsk.sparse_mm(self.sparse, x.T.contiguous(), **mode),
            *bsk.mla_decode(q, cache, zero, zero[0] + 2, 0.1, **mode),
            bsk.mla_step(*step, *self.weights, 0.1),
            cache,
        ]


def assert_same_bits(got, wanted):
    for index, pair in enumerate(zip(got, wanted, strict=True)):
        assert same_bits(*pair), f"result {index} differs"


@pytest.mark.filterwarnings("ignore:the daemon serves")
@pytest.mark.parametrize("form", FORMATS)
def test_products_have_the_same_bits_as_served(form, device):
    w, bias = halves(device, (48, 160), (48,))
    served, direct = (FORMATS[form](w, direct=direct) for direct in (False, True))
    assert (served.direct, direct.direct) == (False, True)
    for x in halves(device, (160,), (2, 1, 3, 160), (128, 160)):
        assert_same_bits(products(x, direct, bias), products(x, served, bias))


def test_other_operations_have_the_same_bits_as_served(device):
    assert_same_bits(Others(device, True)(), Others(device, False)())


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: bsk.linear(x[:, :8].contiguous(), w),
        lambda x, w: bsk.linear(x.bfloat16(), w),
        lambda x, w: bsk.linear(x[0, 0], w),
        lambda x, w: bsk.linear(x, w, x[0, :3]),
        lambda x, w: bsk.linear(x, w, x[0].double()),
        lambda x, w: bsk.linear(x, w, x[0].int()),
        lambda x, w: bsk.linear(x, w, x[0].to("meta")),
        lambda x, w: bsk.linear(x.to("meta"), w),
        lambda x, w: bsk.linear(x, w, add_to=x),
        lambda x, w: bsk.linear(x.requires_grad_(), w).sum().backward(),
        lambda x, w: bsk.linear(x, w, x[0].clone().requires_grad_()).sum().backward(),
        lambda x, w: bsk.sparse_mm(w, x),
    ],
)
def test_errors_are_the_same_as_served(call, device):
    x, w = halves(device, (4, 16), (16, 16))
    errors = []
    for direct in (False, True):
        with pytest.raises((RuntimeError, TypeError, ValueError)) as caught:
            call(x.clone(), bsk.Weight(w, direct=direct))
        errors.append((caught.type, str(caught.value), getattr(caught.value, "status", None)))
    assert errors[0] == errors[1]


def test_no_tokens_give_an_empty_result(device):
    x, w = halves(device, (2, 0, 16), (8, 16))
    assert bsk.linear(x, bsk.Weight(w, direct=True)).shape == (2, 0, 8)


def test_a_fault_is_reported_once(device):
    kv, cache = halves(device, (1, 576), (1, 16, 576))

    def append_and_check():
        bsk.mla_append(kv, torch.tensor([99], device=device), cache, direct=True)
        cache.cpu()
        bsk.check()

    with pytest.raises(bsk.Error, match="slot 99"):
        append_and_check()
    bsk.check()


def test_calls_go_on_without_the_daemon(device):
    x, w, bias = halves(device, (3, 16), (16, 16), (16,))
    with own_daemon(device) as pid:
        weight, others = bsk.Weight(w, direct=True), Others(device, True)
        model = bsk.nn.offload(layers(device), "model")

        def results():
            with bsk.chain():
                chained = bsk.linear(bsk.rms_norm(x, None, 0), weight)
            bsk.check()
            return [*products(x, weight, bias), *others(), model(x), chained]

        before = results()
        with stopped(pid):
            assert_same_bits(results(), before)
        kill(pid)
        assert_same_bits(results(), before)
        with pytest.raises(bsk.Error):
            bsk.Weight.open("model/0", device)
        assert_same_bits(others(), before[12:-2])
    assert same_bits(model(x), before[-2])
    bsk.check()


@pytest.mark.usefixtures("daemon_on_device")
def test_a_chain_is_served_where_it_must_be(device):
    x, w = halves(device, (3, 16), (16, 16))
    direct, served = bsk.Weight(w, direct=True), bsk.Weight(w)
    results, counts = [], []
    for norm_mode, second in [(None, direct), (False, direct), (True, served)]:
        before = served_jobs()
        with bsk.chain():
            y = bsk.linear(bsk.linear(bsk.rms_norm(x, None, 0, direct=norm_mode), direct), second)
        counts.append(served_jobs() - before)
        results.append(y)
    assert counts == [0, 1, 3]
    assert_same_bits(results[1:], results[:-1])


def test_a_call_cannot_contradict_its_weight():
    x, w = halves("cpu", (8, 8), (8, 8))
    for direct in (False, True):
        weight = bsk.Weight(w, direct=direct)
        assert_product(bsk.linear(x, weight, direct=direct), x, w)
        with pytest.raises(ValueError, match="follows its Weight"):
            bsk.linear(x, weight, direct=not direct)


def test_threads_share_a_weight(device):
    w, *inputs = halves(device, (8, 16), (1, 16), (2, 16), (3, 16))
    weight, results = bsk.Weight(w, direct=True), {}

    def work(x):
        results[len(x)] = torch.stack([bsk.linear(x, weight) for _ in range(200)])

    threads = [threading.Thread(target=work, args=(x,)) for x in inputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for x in inputs:
        assert_product(results[len(x)], x.expand(200, -1, -1), w)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_use_its_parents_mapping():
    x = torch.eye(8).half()
    with own_daemon("cpu"):
        weight = bsk.Weight(x, direct=True)

        def be_refused():
            with pytest.raises(bsk.Error, match="does not survive fork"):
                bsk.linear(x, weight)

        assert os.waitpid(fork(be_refused), 0)[1] == 0


@pytest.mark.filterwarnings("ignore:the daemon serves")
@pytest.mark.usefixtures("daemon_on_device")
def test_the_environment_sets_the_default(device, monkeypatch):
    (x,) = halves(device, (16, 16))
    for setting, direct in [("", False), ("0", False), ("1", True)]:
        monkeypatch.setenv("BSK_DIRECT", setting)
        assert bsk.Weight(x, name="default").direct == direct
        assert bsk.Weight.open("default").direct == direct
        assert bsk.Weight.open("default", direct=not direct).direct != direct
        assert bsk.nn.offload(layers(device), "default")[0].direct == (setting != "0")
        before = served_jobs()
        bsk.rms_norm(x, None, 0)
        assert (served_jobs() == before) == direct
    monkeypatch.setenv("BSK_DIRECT", "yes")
    for call in (lambda: bsk.Weight(x), lambda: bsk.rms_norm(x, None, 0)):
        with pytest.raises(ValueError, match="BSK_DIRECT is 0 or 1, not 'yes'"):
            call()


@pytest.mark.filterwarnings("ignore:the daemon serves")
def test_a_refusal_raises_if_direct_was_asked_for_and_else_falls_back(device, tmp_path):
    (tmp_path / "bskd.conf").write_text("[quota]\ndirect = no\n")
    (x,) = halves(device, (16, 16))
    with own_daemon(device, tmp_path / "bskd.conf"):
        with pytest.raises(bsk.Error, match="direct = no"):
            bsk.Weight(x, name="refused", direct=True)
        with pytest.raises(bsk.Error, match="direct = no"):
            bsk.nn.offload(layers(device), "refused", direct=True)
        assert not names()
        model = bsk.nn.offload(layers(device), "model")
        for each in (model, bsk.nn.attach(layers(device), "model")):
            assert not each[1].direct
            assert "served (the daemon's configuration has direct = no" in repr(each[1])
        assert model(x).shape == (16, 8)


@pytest.mark.filterwarnings("ignore:the daemon serves")
def test_a_priority_keeps_a_model_served(device, monkeypatch):
    monkeypatch.setenv("BSK_PRIORITY", "low")
    with own_daemon(device):
        model = bsk.nn.offload(layers(device), "model")
        assert not model[0].direct
        assert "asked for a priority" in repr(model)
        assert repr(bsk.nn.attach(layers(device), "model", direct=True)[0]).endswith("direct)")


def test_trusting_users_needs_sharing():
    with pytest.raises(ValueError, match="needs shared=True"):
        bsk.Weight(torch.eye(8), name="trusting", trust_users=True)
    with pytest.raises(ValueError, match="needs shared=True"):
        bsk.nn.offload(layers("cpu"), "trusting", trust_users=True)
    model = bsk.nn.offload(layers("cpu"), "trusting", shared=True, trust_users=True, exclude="1")
    with pytest.raises(bsk.Error, match="only the weight trusts"):
        bsk.nn.offload(model, "trusting", shared=True)
    bsk.unload("trusting")


@pytest.mark.parametrize("has_mps", [False, True])
def test_a_served_model_warns_once_on_a_gpu_without_mps(has_mps, device, monkeypatch):
    (x,) = halves(device, (3, 16))
    connection = bsk.Weight(x)._connection
    monkeypatch.setattr(connection, "on_gpu", True)
    monkeypatch.setattr(connection, "has_mps", has_mps)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bsk.nn.offload(layers(device), "slow", direct=False)(x)
        bsk.nn.attach(layers(device), "slow", direct=True)(x)
    assert len(caught) == (not has_mps)
    for warning in caught:
        assert "The reason: direct=False. Pass direct=True" in str(warning.message)
        assert warning.filename == __file__
    bsk.unload("slow")


@pytest.mark.usefixtures("daemon_on_device")
def test_compiled_calls_run_direct(device):
    model = bsk.nn.offload(layers(device), "compiled", dtype="int8")

    def step(x):
        return model(bsk.rms_norm(x * 2, None, 1e-5, direct=True)) + 1

    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled, before = torch.compile(step, fullgraph=True, backend=backend), served_jobs()
    (x,) = halves(device, (2, 3, 16))
    assert torch.equal(compiled(x), step(x))
    assert served_jobs() == before


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_timing_example(monkeypatch, capsys):
    example = Path(__file__).parents[2] / "client/python/examples/time_direct.py"
    monkeypatch.setattr(sys, "argv", [example.name, "--small", "prompt", "offload"])
    runpy.run_path(str(example), run_name="__main__")
    output = capsys.readouterr().out
    assert "of plain's speed" in output
    assert "offload as nvfp4" in output


@needs_gpu
def test_cuda_tensors_are_refused_with_a_weight_on_the_cpu():
    x, w = halves("cpu", (3, 8), (8, 8))
    with own_daemon("cpu"), pytest.raises(bsk.Error, match="cpu device"):
        bsk.linear(x.cuda(), bsk.Weight(w, direct=True))


@needs_gpu
def test_a_model_on_the_cpu_waits_for_cuda():
    script = """
import torch, blackwellsparsek as bsk
model = bsk.nn.offload(torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False)).half(), "waiting")
assert not model[0].direct and not torch.cuda.is_initialized()
assert model.cuda()[0].direct
bsk.unload("waiting")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_gpu
def test_every_operation_in_a_graph():
    x, w, bias = halves("cuda", (5, 160), (48, 160), (48,))
    weights, others = [make(w, direct=True) for make in FORMATS.values()], Others("cuda", True)

    def results():
        return [y for weight in weights for y in products(x, weight, bias)] + others()

    results()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = results()
    for _ in range(2):
        x.normal_(), others.x.normal_(), others.q.normal_()
        graph.replay()
        assert_same_bits(captured, results())


@needs_gpu
@pytest.mark.parametrize("in_graphs", [False, True])
def test_several_streams_at_once(in_graphs):
    """The products are so deep that they split their sums, which takes scratch memory."""
    w, *inputs = halves("cuda", (128, 16384), *[(4, 16384)] * 3)
    weight = bsk.Weight(w, direct=True)
    wanted, results = [bsk.linear(x, weight) for x in inputs], {}

    def work(index):
        results[index] = [bsk.linear(inputs[index], weight) for _ in range(50)]

    graphs = [torch.cuda.CUDAGraph() for _ in inputs] if in_graphs else []
    for index, graph in enumerate(graphs):
        with torch.cuda.graph(graph):
            work(index)
    torch.cuda.synchronize()
    for index in range(len(inputs)):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            graphs[index].replay() if in_graphs else work(index)
    torch.cuda.synchronize()
    for index, right in enumerate(wanted):
        assert_same_bits(results[index], [right] * 50)


@needs_gpu
def test_a_graph_keeps_its_weight_for_as_long_as_it_lives():
    x, w = halves("cuda", (8, 64), (64, 64))
    with own_daemon("cuda"):
        weight, graph = bsk.Weight(w, direct=True), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = bsk.linear(x, weight)
        del weight
        assert device_status("weight_bytes")
        graph.replay()
        assert_product(y, x, w)
        graph.reset()
        eventually(lambda: not device_status("weight_bytes"))
