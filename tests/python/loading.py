"""What the tests of bskctl load share."""

import json

import blackwellsparsek as bsk
import torch
from conftest import ask, bskctl, names
from safetensors.torch import save_file

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"


def load(path, *options):
    return ask("load", "w", path, *options)["loaded"][0]


def contents(name="w"):
    """Exactly, for a weight of 16 bits or NVFP4. With 8 bits, x's scale costs a rounding."""
    weight = bsk.Weight.open(name)
    dtype = weight.dtype if weight.dtype == torch.float16 else torch.bfloat16
    return bsk.linear(torch.eye(weight.shape[1], dtype=dtype), weight, out_dtype=torch.float32).T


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
