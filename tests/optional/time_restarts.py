"""Kills the daemon 20 times under a direct client, and 20 times under a decoder.

The model has Llama 3 8B's shape and random weights, or with --small a tiny one. Run it outside MPS,
with tests/support and client/python/examples on the PYTHONPATH. It fails if any token changes.
"""

import gc
import json
import os
import statistics
import sys
import tempfile
import threading
import time
from itertools import pairwise
from pathlib import Path

import blackwellsparsek as bsk
import torch
from service_manager import ServiceManager
from time_direct import DEVICE, LLAMA_8B, LLAMA_SMALL, make_llama, random_tokens

KILLS = 20


def seconds_to_start(manager):
    start = time.monotonic()
    manager.start()
    return time.monotonic() - start


def through_kills(manager, work):
    """Repeats `work`, whose result must not change. Gives the seconds of each start."""

    def kill_all():
        for _ in range(KILLS):
            time.sleep(0.4)
            manager.stop()
            starts.append(seconds_to_start(manager))

    expected, starts, killer = work(), [], threading.Thread(target=kill_all)
    killer.start()
    try:
        while killer.is_alive():
            assert torch.equal(work(), expected)
    finally:
        killer.join()
    assert len(starts) == KILLS
    return starts


def holdings(manager):
    gc.collect()
    time.sleep(1)  # for the client to reconnect, and the driver to free the last daemon's context
    free, total = torch.cuda.mem_get_info() if DEVICE == "cuda" else (0, 0)
    folders = {"client": Path("/proc/self/fd"), "daemon": Path(f"/proc/{manager.pid}/fd")}
    descriptors = {name: len(list(folder.iterdir())) for name, folder in folders.items()}
    return {"gpu_mib": (total - free) >> 20, "stored": len(manager.stored), **descriptors}


@torch.no_grad()
def measure(manager, shape):
    def direct_step():
        times.append(time.monotonic())
        tokens = model(prompt).logits.argmax(-1).cpu()
        bsk.check()
        return tokens

    empty_starts = []
    for _ in range(3):
        empty_starts.append(seconds_to_start(manager))
        manager.stop()
    manager.start()
    bsk.publish_model(make_llama(shape, DEVICE), "llama")
    model, prompt = bsk.open_model("llama", direct=True), random_tokens(1, 32)
    times = []
    direct_step()
    times.clear()
    starts = through_kills(manager, direct_step)
    decoder = bsk.Decoder(model)
    decoder.generate(prompt, 64, eos_token_id=[])
    before = holdings(manager)
    starts += through_kills(manager, lambda: decoder.generate(prompt, 64, eos_token_id=[]))
    decoder.generate(prompt, 64, eos_token_id=[])
    gaps = [1000 * (later - earlier) for earlier, later in pairwise(times)]
    return {
        "direct_step_ms": {"median": statistics.median(gaps), "longest": max(gaps)},
        "start_s": {"empty": statistics.median(empty_starts), "kept, slowest": max(starts)},
        "held": {"before": before, "after": holdings(manager)},
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        manager = ServiceManager(Path(folder), "0" if DEVICE == "cuda" else "cpu")
        os.environ["BSK_SOCKET"] = manager.path
        try:
            print(json.dumps(measure(manager, LLAMA_SMALL if "--small" in sys.argv else LLAMA_8B)))
        finally:
            manager.close()


if __name__ == "__main__":
    main()
