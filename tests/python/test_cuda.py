import gc
import os
import subprocess
import sys
import time

import blackwellsparsek as bsk
import pytest
import torch
from conftest import (
    assert_ctrl_c_ends,
    assert_product,
    check_fails,
    device_status,
    eventually,
    kill,
    needs_gpu,
    own_daemon,
    stopped,
)

pytestmark = needs_gpu


def random(*shape):
    return torch.randn(shape, device="cuda").half()


def test_jobs_keep_their_place_on_the_current_stream():
    w, x = random(64, 64), random(8, 64)
    weight, late = bsk.Weight(w), torch.zeros_like(x)
    bsk.linear(late, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(x)
        y = bsk.linear(late, weight).clone()
    torch.cuda.synchronize()
    assert_product(y, x, w)


def test_a_graph_replays_and_keeps_its_weight():
    w, x = random(64, 64), random(8, 64)
    weight, graph = bsk.Weight(w), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = bsk.linear(x * 2, weight)
    del weight
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_product(y, 2 * x, w)
        time.sleep(0.2)
    bsk.check()


def test_a_reused_address_is_not_stale():
    w = random(64, 4096)
    weight, addresses = bsk.Weight(w), []
    for _ in range(6):
        x = random(4096, 4096)
        addresses.append(x.data_ptr())
        assert_product(bsk.linear(x, weight)[::500], x[::500], w)
        del x
        torch.cuda.empty_cache()
    assert len(set(addresses)) < len(addresses)


def test_released_memory_leaves_the_daemon():
    weight, x = bsk.Weight(random(8, 8192)), random(1 << 16, 8192)
    bsk.linear(x, weight)
    torch.cuda.synchronize()
    held, size = device_status("buffer_bytes"), x.nbytes
    del x
    gc.collect()
    torch.cuda.empty_cache()
    deadline = time.monotonic() + 20
    while device_status("buffer_bytes") > held - 0.95 * size:
        assert time.monotonic() < deadline


@pytest.mark.parametrize("next_call", [bsk.check, lambda: bsk.rms_norm(random(1, 8), None, 0)])
def test_a_failure_on_the_stream_raises_later(next_call):
    bsk.mla_append(random(1, 576), torch.tensor([99], device="cuda"), random(1, 16, 576))
    torch.cuda.synchronize()
    with pytest.raises(bsk.Error, match="slot 99"):
        next_call()
    bsk.check()


def test_check_fails_while_a_graph_of_a_dead_daemon_lives():
    x, graph = random(8, 64), torch.cuda.CUDAGraph()
    with own_daemon("cuda") as pid:
        weight = bsk.Weight(random(64, 64))
        with torch.cuda.graph(graph):
            bsk.linear(x, weight)
        del weight
        graph.replay()
        torch.cuda.synchronize()
        bsk.check()
        kill(pid)
        graph.replay()
        torch.cuda.synchronize()
        assert check_fails()
    try:
        for _ in range(2):
            with pytest.raises(bsk.Error, match="capture it again"):
                bsk.check()
    finally:
        graph.reset()
    eventually(lambda: not check_fails())


def test_an_interrupted_call_puts_nothing_on_the_stream():
    w, x = random(64, 64), random(8, 64)
    total = torch.zeros_like(x)
    with own_daemon("cuda") as pid:
        weight = bsk.Weight(w)
        bsk.linear(x, weight)
        torch.cuda.synchronize()
        with stopped(pid):
            assert_ctrl_c_ends(lambda: bsk.linear(x, weight, add_to=total))
        assert_product(bsk.linear(x, weight, add_to=total), x, w)


def test_all_of_that_with_expandable_segments():
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not expandable"]
    outcome = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout
