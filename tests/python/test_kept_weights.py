"""What the daemon leaves in the descriptor store, and what the next one takes back."""

import contextlib
import fcntl
import json
import os
import random
import signal
import threading
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
from blackwellsparsek._connection import connection_for
from blackwellsparsek._model import Model
from conftest import HAS_GPU, ask, bskctl, fork, names
from loading import contents, stored_file, write
from restarting import managed
from tiny_models import llama, logits, opened

on_cpu_only = pytest.mark.skipif(HAS_GPU, reason="it is for the cpu backend")


@pytest.fixture
def manager(tmp_path):
    with managed(tmp_path) as running:
        yield running


def matrix(rows=64, cols=128, density=1.0):
    return (torch.randn(rows, cols) * (torch.rand(rows, cols) < density)).half()


def large():
    """It takes an allocation of its own."""
    return matrix(1024, 1024)


def listing():
    """All that the daemon says of its weights and models, but for who is using them."""
    usage = {"handles", "mappings", "mapped_by", "users", "used_by"}
    return [
        {key: value for key, value in entry.items() if key not in usage}
        for kind in ("weights", "models")
        for entry in ask(kind)[kind]
    ]


def store_status():
    return ask("status")["store"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_all_comes_back_as_it_was(manager, how):
    kinds = {
        "dense": (matrix(), {"shared": True}),
        "trusting": (large(), {"shared": True, "trust_users": True}),
        "blocks": (matrix(256, 256, 0.0005).to_sparse_bsr((16, 16)), {}),
        "bitmap": (matrix(256, 256, 0.3), {"sparse": True}),
        "int4": (matrix(), {"dtype": "int4"}),
        "fp8": (matrix(), {"dtype": torch.float8_e4m3fn}),
    }
    for name, (tensor, options) in kinds.items():
        bsk.Weight(tensor, name=name, **options)
    bsk.Weight(matrix()).publish("named later")
    bsk.publish_model(llama(), "model")
    bsk.publish_model(llama(), "model")
    before = listing(), {name: contents(name) for name in kinds}, logits(bsk.open_model("model"))
    unnamed = bsk.Weight(matrix())
    for _ in range(2):
        manager.restart(how)
        assert listing() == before[0]
        assert all(torch.equal(contents(name), before[1][name]) for name in kinds)
        assert torch.equal(logits(bsk.open_model("model")), before[2])
    assert "dropped" not in manager.log()
    assert store_status() == {"kept_weights": len(names()), "unkept_weights": 0, "failure": None}
    bsk.publish_model(llama(), "model")
    assert [own["version"] for own in ask("models")["models"] if own["current"]] == [3]
    with pytest.raises(bsk.Error, match="did not outlive a restart"):
        bsk.linear(matrix(), unnamed)


@on_cpu_only
def test_tuning_comes_back(manager, tmp_path):
    cache = tmp_path / "cache"
    bsk.Weight(matrix(16, 16).to_sparse_bsr((16, 16)), name="w", sparse=True)
    ask("tune", "w", "--cache", cache)
    entries = json.loads(cache.read_text())  # the default may have won
    cache.write_text(json.dumps({key: ["split"] * len(own) for key, own in entries.items()}))
    ask("tune", "w", "--cache", cache)
    manager.restart()
    assert [weight["tuned"] for weight in ask("weights")["weights"]] == [True]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_owners_and_their_quotas_come_back(manager, tmp_path):
    def load_as_another_user():
        os.chdir(tmp_path)  # that user cannot reach it by its path
        os.environ["BSK_SOCKET"] = Path(manager.path).name
        os.seteuid(12345)
        connection_for(-1)
        os.seteuid(0)
        bsk.nn.offload(torch.nn.Sequential(torch.nn.Linear(128, 64).half()), "theirs", direct=False)

    for path in (tmp_path, manager.path):
        Path(path).chmod(0o777)
    assert os.waitpid(fork(load_as_another_user), 0)[1] == 0
    manager.restart()
    [weight] = ask("weights")["weights"]
    assert (weight["owner"], weight["shared"]) == (12345, False)
    (tmp_path / "config").write_text("[quota]\nweight_memory = 1K\n")
    manager.restart()
    assert names() == set()
    assert 'dropped the kept model "theirs"' in manager.log()
    assert "weight_memory" in manager.log()


def test_unloading_empties_the_store(manager):
    bsk.Weight(large(), name="one")
    model = opened(llama(), "model")
    assert len(manager.stored) > 4
    bsk.unload("one")
    bsk.unload("model")
    assert len(manager.stored) == 1  # the manifest
    logits(model)
    manager.restart()
    assert ask("weights")["weights"] == []


def test_a_full_store_is_reported_and_the_weight_serves(tmp_path):
    with managed(tmp_path, places=4) as manager:
        tensors = {name: large() for name in "abc"}
        for name, tensor in tensors.items():
            bsk.Weight(tensor, name=name)
        assert torch.equal(contents("c"), tensors["c"].float())
        assert "1 of 3 named weights would not outlive a restart" in manager.log()
        assert "only 2 of 3 named weights are kept" in bskctl("status").stdout
        assert "raise FileDescriptorStoreMax=" in bskctl("doctor").stdout
        bsk.unload("a")
        assert store_status() == {"kept_weights": 2, "unkept_weights": 0, "failure": None}
        bsk.Weight(large(), name="d")
        manager.restart()
        assert names() == {"b", "c"}
        assert 'kept weight "d": the descriptor store had no room' in manager.log()
        assert torch.equal(contents("c"), tensors["c"].float())


@pytest.mark.parametrize("places", [0, 1])
def test_a_store_with_no_room_at_all(tmp_path, places):
    with managed(tmp_path, places=places) as manager:
        bsk.Weight(matrix(), name="w")
        assert store_status()["unkept_weights"] == 1
        manager.restart()
        assert names() == set()


def test_status_and_doctor_say_whether_weights_are_kept(tmp_path):
    def verdict():
        checks = bskctl("doctor").stdout.splitlines()
        return next(line.split()[1] for line in checks if line.startswith("restarts "))

    assert (store_status(), verdict()) == (None, "warning")
    assert "weights are not kept across restarts" in bskctl("status").stdout
    with managed(tmp_path):
        bsk.Weight(matrix(), name="w")
        assert verdict() == "ok"
        assert "named weights are kept across restarts: 1 now" in bskctl("status").stdout


def replace_stored(manager, place, change):
    """Sealed memory cannot be changed, so a changed copy takes its place."""
    name, fd = manager.stored[place]
    data = change(bytearray(os.pread(fd, os.fstat(fd).st_size, 0)))
    copy = os.memfd_create("copy", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
    os.write(copy, data)
    fcntl.fcntl(copy, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    os.close(fd)
    manager.stored[place] = name, copy


def largest_stored(manager):
    return max(range(len(manager.stored)), key=lambda i: os.fstat(manager.stored[i][1]).st_size)


@on_cpu_only
@pytest.mark.parametrize("damage", ["a bit", "the last bit", "two words swapped"])
def test_a_damaged_model_is_dropped_whole_and_loaded_again(manager, tmp_path, damage):
    def change(data):
        if damage == "two words swapped":
            data[0:8], data[8:16] = data[8:16], data[0:8]
        else:
            data[0 if damage == "a bit" else sizes["model/big"] - 1] ^= 0x80
        return data

    tensors = {"first.weight": matrix(), "big.weight": matrix(4096, 4096), "last.weight": matrix()}
    write(tmp_path, tensors, "model.safetensors")
    loading = ["load", "model", tmp_path, "--if-changed"]
    ask(*loading)
    bsk.Weight(matrix(), name="other")
    sizes = {weight["name"]: weight["bytes"] for weight in ask("weights")["weights"]}
    manager.stop()
    replace_stored(manager, largest_stored(manager), change)
    manager.start()
    assert names() == {"other"}
    assert 'dropped the kept model "model": "model/big": it is damaged' in manager.log()
    assert len(ask(*loading)["loaded"]) == 3
    assert names() == sizes.keys()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:1] + b"\x63" + data[2:], "packed in version 99 of the layout"),
        (lambda data: data + b"\xf8\x07\x01", "cannot read their list"),  # a field of the future
        (lambda data: data[:-3], "cannot read their list"),
    ],
)
def test_what_this_build_cannot_read_is_dropped(manager, change, cause):
    bsk.Weight(matrix(), name="w")
    manager.stop()
    replace_stored(manager, -1, change)
    manager.start()
    assert names() == set()
    assert cause in manager.log()
    bsk.Weight(matrix(), name="new")
    assert len(manager.stored) == 2


@pytest.mark.parametrize("source", ["folder", "folder/model.safetensors"])
def test_a_load_skips_what_has_not_changed(manager, tmp_path, source):
    def loads(*options):
        return "unchanged" not in ask("load", "w", path, "--if-changed", *options)

    (tmp_path / "folder").mkdir()
    path = tmp_path / source
    write(tmp_path / "folder", {"a.weight": matrix()}, "model.safetensors")
    assert [loads(), loads()] == [True, False]
    manager.restart()
    assert not loads()
    assert [loads("--dtype=int8"), loads("--dtype=int8"), loads()] == [True, False, True]
    write(tmp_path / "folder", {"a.weight": matrix()}, "model.safetensors")
    assert [loads(), loads()] == [True, False]
    bsk.unload("w")
    assert loads()
    assert "w is loaded already" in bskctl("load", "w", path, "--if-changed").stderr


# ---- Kills ----


def publish_numbered(name, number):
    """Its layers and its file all hold the number. Odd and even ones differ in their layers."""
    draft = Model.create(connection_for(-1), name, shared=False)
    draft.add_file("number", str(number).encode())
    for layer in layers_of(number):
        draft.add(layer, bsk.Weight(torch.full((8, 8), float(number), dtype=torch.float16)))
    draft.publish()


def layers_of(number):
    return ["a", "b", "odd"] if number % 2 else ["a", "b", "even", "even too"]


def number_in(name):
    """None if the model is absent. It fails if the model is torn."""
    held = {each for each in names() if each.startswith(f"{name}/")}
    if not held:
        return None
    number = int(stored_file(name, "number"))
    assert held == {f"{name}/{layer}" for layer in layers_of(number)}
    assert all((contents(each) == number).all() for each in held)
    return number


@on_cpu_only
def test_500_kills_leave_no_model_torn(manager):
    """Half come after some time, and half just after one of the messages to the store."""

    def kill_soon():
        if rng.random() < 0.5:
            threading.Timer(rng.uniform(0, 0.012), os.kill, (manager.pid, signal.SIGKILL)).start()
            return
        left = iter(range(rng.randrange(24)))

        def count():
            if next(left, None) is None:
                manager.on_message = lambda: None
                os.kill(manager.pid, signal.SIGKILL)

        manager.on_message = count

    def restart_once_dead():
        os.waitid(os.P_PID, manager.pid, os.WEXITED | os.WNOWAIT)
        manager.restart()

    def change_at_random():
        """What was cut off may have happened or not. What succeeded must last."""
        name, number = rng.choice("xy"), rng.choice([None, *rng.sample(range(2048), 3)])
        possible[name].add(number)
        with contextlib.suppress(bsk.Error):
            bsk.unload(name) if number is None else publish_numbered(name, number)
            possible[name] = {number}

    rng, possible, seen = random.Random(0), {"x": {None}, "y": {None}}, set()
    for _ in range(500):
        supervisor = threading.Thread(target=restart_once_dead)
        kill_soon()
        supervisor.start()
        while supervisor.is_alive():
            change_at_random()
        assert "dropped" not in manager.log()
        for name, numbers in possible.items():
            number = number_in(name)
            assert number in numbers
            possible[name] = {number}
            seen.add(number)
    assert len(seen) > 100
    for name in "xy":
        publish_numbered(name, 0)
        bsk.unload(name)
    assert len(manager.stored) == 1
