"""Clients, through restarts of a daemon that keeps its weights."""

import contextlib
import ctypes
import gc
import os
import pickle
import resource
import signal
import subprocess
import threading
import time
import weakref
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
from blackwellsparsek._connection import connection_for
from blackwellsparsek._library import libbsk
from blackwellsparsek._structs import HOST_MEMORY
from conftest import ask, assert_product, device_status, eventually, example, needs_gpu
from restarting import killing, managed
from tiny_models import DEVICE, TOKENS, llama, logits, tiny


@pytest.fixture
def manager(tmp_path):
    with managed(tmp_path) as running:
        yield running


def operands(device="cpu"):
    return torch.randn(4, 64, device=device).half(), torch.randn(32, 64, device=device).half()


def open_descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_served_calls_go_on(manager, device, how):
    x, w = operands(device)
    weight = bsk.Weight(w, name="w", direct=False)
    for _ in range(3):
        assert_product(bsk.linear(x, weight), x, w)
        assert_product(bsk.linear(x, w), x, w)
        bsk.check()
        manager.restart(how)
    bsk.check()
    assert len(ask("clients")["clients"]) == 1
    del weight
    eventually(lambda: ask("weights")["weights"][0]["handles"] == 0)


def test_an_error_keeps_nothing_of_its_caller_alive(manager):
    def fail():
        held = torch.ones(1)
        with pytest.raises(bsk.Error):
            bsk.Weight.open("absent")
        return weakref.ref(held)

    gc.disable()
    try:
        assert fail()() is None
    finally:
        gc.enable()


def test_a_process_that_is_short_of_descriptors_goes_on(manager):
    x, w = operands()
    weight = bsk.Weight(w, name="w", direct=False)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        for _ in range(256):
            stack.enter_context(Path(os.devnull).open("rb"))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        client = connection_for(-1).client
        for memory in [ctypes.c_void_p() for _ in range(40)]:
            assert not libbsk.bsk_alloc(client, HOST_MEMORY, 1, ctypes.byref(memory))
            stack.callback(libbsk.bsk_free, client, memory)
        for _ in range(2):
            assert_product(bsk.linear(x, weight), x, w)
            manager.restart()


def test_a_call_waits_for_the_next_daemon(manager):
    x, w = operands()
    weight = bsk.Weight(w, name="w", direct=False)
    manager.stop()
    (starter := threading.Timer(0.3, manager.start)).start()
    assert_product(bsk.linear(x, weight), x, w)
    starter.join()


def test_a_call_that_is_cut_off_raises_and_writes_nothing(manager):
    x, w = operands()
    weight, total = bsk.Weight(w, name="w", direct=False), torch.zeros(4, 32).half()
    bsk.linear(x, weight, add_to=total.clone())
    os.kill(manager.pid, signal.SIGSTOP)
    (killer := threading.Timer(0.3, manager.restart)).start()
    with pytest.raises(bsk.Error, match="daemon"):
        bsk.linear(x, weight, add_to=total)
    killer.join()
    assert not total.any()
    assert_product(bsk.linear(x, weight), x, w)
    assert_product(bsk.linear(x, w), x, w)
    bsk.check()
    assert len(ask("clients")["clients"]) == 1


def test_another_weight_of_the_same_name_is_never_taken_for_it(manager):
    x, w = operands()
    bsk.publish_model(llama(), "model")
    weight, model = bsk.Weight(w, name="w", direct=False), bsk.open_model("model", direct=False)
    logits(model)
    bsk.unload("model")
    bsk.Weight(-w, name="w")
    manager.restart()
    bsk.publish_model(llama(), "model")  # version 1 again
    for call in (lambda: bsk.linear(x, weight), lambda: logits(model)):
        with pytest.raises(bsk.Error, match="did not outlive a restart") as caught:
            call()
        assert caught.value.status == 9
    assert bsk.refresh(model)
    logits(model)


@pytest.mark.parametrize("direct", [False, True])
def test_a_model_is_still_its_version(manager, direct):
    bsk.publish_model(llama(), "model")
    model = bsk.open_model("model", direct=direct)
    before, pickled = logits(model), pickle.dumps(model)
    manager.restart()
    assert torch.equal(logits(model), before)
    assert not bsk.refresh(model)
    assert torch.equal(logits(pickle.loads(pickled)), before)
    bsk.publish_model(llama(), "model")
    assert torch.equal(logits(model), before)
    assert bsk.refresh(model)
    assert torch.equal(logits(model), logits(bsk.open_model("model", direct=direct)))
    assert not torch.equal(logits(model), before)


def test_a_direct_client_runs_throughout_and_is_counted_again(manager):
    bsk.publish_model(llama(), "model")
    model = bsk.open_model("model", direct=True)
    before, mapped = logits(model), device_status("mapped_bytes")
    assert mapped
    gc.collect()
    descriptors = open_descriptors("self"), open_descriptors(manager.pid), len(manager.stored)
    with killing(manager, 20, 0.3) as goes_on:
        while goes_on():
            assert torch.equal(logits(model), before)
            bsk.check()
    manager.stop()
    assert torch.equal(logits(model), before)
    bsk.check()
    manager.start()
    eventually(lambda: device_status("mapped_bytes") == mapped)
    assert [own["users"] for own in ask("models")["models"]] == [1]
    eventually(lambda: open_descriptors("self") <= descriptors[0])
    eventually(lambda: open_descriptors(manager.pid) <= descriptors[1])
    assert len(manager.stored) == descriptors[2]


@pytest.mark.parametrize("options", [{}, {"temperature": 1.0, "seed": 5}])
def test_a_decoder_goes_on_from_its_last_token(manager, options):
    bsk.publish_model(tiny("llama", initializer_range=0.15, eos_token_id=None), "model")
    decoder = bsk.Decoder(bsk.open_model("model", direct=True))
    prompts = torch.cat([TOKENS, TOKENS.flip(1)]).to(DEVICE)
    expected = decoder.generate(prompts, 400, **options)
    with killing(manager, 20, 0.1) as goes_on:
        while goes_on():
            assert torch.equal(decoder.generate(prompts, 400, **options), expected)


def test_a_step_that_ended_unseen_is_not_counted_twice(manager, monkeypatch):
    def run_then_lose_the_daemon(plan):
        run(plan)
        if next(steps) % 3 == 0:
            manager.restart()
            raise bsk.Error("the daemon has closed the connection", 9)

    bsk.publish_model(tiny("llama", initializer_range=0.15, eos_token_id=None), "model")
    decoder = bsk.Decoder(bsk.open_model("model", direct=True))
    expected = decoder.generate(TOKENS.to(DEVICE), 8)
    run, steps = bsk._plan.Plan.run, iter(range(100))
    monkeypatch.setattr(bsk._plan.Plan, "run", run_then_lose_the_daemon)
    assert torch.equal(decoder.generate(TOKENS.to(DEVICE), 8), expected)


def test_threads_get_right_numbers_or_an_error(manager):
    def multiply(x):
        while goes_on():
            try:
                results.append(torch.equal(bsk.linear(x, weight), x))
            except bsk.Error as error:
                results.append(error.status == 9)

    weight, results = bsk.Weight(torch.eye(64).half(), name="w", direct=False), []
    with killing(manager, 20, 0.05) as goes_on:
        threads = [threading.Thread(target=multiply, args=operands()[:1]) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(results) > 100
    assert all(results)


@needs_gpu
def test_a_job_on_a_stream_that_is_cut_off_is_reported(manager):
    x, w = operands("cuda")
    weight = bsk.Weight(w, name="w", direct=False)
    y = bsk.linear(x, weight)
    torch.cuda.synchronize()
    del y
    torch.cuda._sleep(2_000_000_000)
    bsk.linear(x, weight)
    manager.restart()
    torch.cuda.synchronize()
    with pytest.raises(bsk.Error, match="cut off"):
        bsk.check()
    assert_product(bsk.linear(x, weight), x, w)
    bsk.check()


@needs_gpu
@pytest.mark.parametrize("direct", [False, True])
def test_only_a_graph_with_served_jobs_must_be_captured_again(manager, direct):
    def captured():
        bsk.linear(x, weight)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            return graph, bsk.linear(x, weight)

    x, w = operands("cuda")
    weight = bsk.Weight(w, name="w", direct=direct)
    graph, y = captured()
    manager.restart()
    if not direct:
        graph.replay()
        torch.cuda.synchronize()
        for _ in range(2):
            with pytest.raises(bsk.Error, match="capture it again"):
                bsk.check()
        del graph
        time.sleep(0.1)  # CUDA says that it has gone from another thread
        graph, y = captured()
    graph.replay()
    assert_product(y, x, w)
    bsk.check()


def test_the_c_example(manager):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([example("reconnect")], **pipes) as program:
        assert program.stdout.readline() == "running\n"
        for how in (signal.SIGKILL, signal.SIGTERM):
            manager.restart(how)
            assert program.stdout.readline() == "reconnected\n"
        assert program.communicate()[0].endswith("products, all right\n")
    assert program.returncode == 0
