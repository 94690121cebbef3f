"""What the tests of bskctl load share."""

import json

import blackwellsparsek as bsk
import torch
from blackwellsparsek._connection import connection_for
from blackwellsparsek._model import Model
from conftest import ask, bskctl, names
from safetensors.torch import load as parse_tensors
from safetensors.torch import save_file

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"


def load(path, *options):
    return ask("load", "w", path, *options)["loaded"][0]


def load_model(name, *arguments):
    """All of its weights."""
    answer = ask("load", name, *arguments)
    return answer["loaded"] + answer["embeddings"]


def contents(name="w"):
    """Exactly, for a weight that takes a 16-bit x. An 8-bit x's scale costs a rounding."""
    weight = bsk.Weight.open(name)
    dtype = weight.dtype if weight.dtype == torch.float16 else torch.bfloat16
    return bsk.linear(torch.eye(weight.shape[1], dtype=dtype), weight, out_dtype=torch.float32).T


def stored_file(model, name):
    """The bytes of one of a model's files, or None."""
    return Model.open(connection_for(-1), model).read(name)


def weight_map(model):
    return json.loads(stored_file(model, "weights.json"))["tensors"]


def other_tensors(model):
    file = stored_file(model, "tensors.safetensors")
    return {} if file is None else parse_tensors(file)


def state_dict(model):
    """All of a model's tensors, from the daemon alone. Those of weights are float32."""
    tensors = other_tensors(model)
    for key, place in weight_map(model).items():
        whole = bsk.Weight.open(f"{model}/{place['layer']}").unpack(torch.float32, "cpu")
        rows = whole.narrow(-2, place["first_row"], place["rows"])
        assert key not in tensors
        tensors[key] = rows.mT if place["transposed"] else rows
    return tensors


def assert_holds_exactly(model, expected):
    held = state_dict(model)
    assert held.keys() == expected.keys()
    for key, tensor in expected.items():
        assert torch.equal(held[key].double(), tensor.double()), key


def assert_refused(path, message, *options):
    outcome = bskctl("load", "broken", path, *options)
    assert outcome.returncode == 1, outcome
    assert message in outcome.stderr, outcome.stderr
    assert not any(name.startswith("broken") for name in names())


def write(folder, content, name=None, metadata=None):
    """Tensors by name as safetensors, and text or bytes as they are."""
    path = folder / (name or ("file.safetensors" if isinstance(content, dict) else "file.mtx"))
    if isinstance(content, dict):
        tensors = {key: tensor.contiguous().clone() for key, tensor in content.items()}
        save_file(tensors, path, {"format": "pt", **(metadata or {})})
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_json(folder, value, name="config.json"):
    write(folder, json.dumps(value), name)
