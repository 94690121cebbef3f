"""The manual's recipe for pruning, on a real model. `tests/run --pruner` installs the pruner."""

import os
import subprocess
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
import transformers

SOURCE = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def daemon():
    """One for each case, because only the first load of a model warns."""
    with bsk.local_daemon("cpu"):
        yield


@torch.no_grad()
def loss_of(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer((SOURCE / "docs/security.md").read_text(), return_tensors="pt").input_ids
    return float(model(tokens[:, :512], labels=tokens[:, :512]).loss)


@pytest.mark.parametrize(
    ("flags", "options"), [([], {"sparse": True}), (["--2:4"], {"two_of_four": True})]
)
def test_it_shrinks_the_model_and_loses_far_less_than_magnitudes_do(flags, options, tmp_path):
    script, text = SOURCE / "client/python/examples/prune.py", SOURCE / "docs/files.md"
    command = [os.environ["BSK_TEST_PRUNER"], script, MODEL, text, tmp_path, "--windows=8"]
    subprocess.run([*command, *flags], check=True)
    whole, pruned = bsk.from_pretrained(MODEL), bsk.from_pretrained(tmp_path, **options)
    with pytest.warns(UserWarning, match="prune=True removed"):
        by_magnitude = bsk.from_pretrained(MODEL, prune=True)
    assert bsk.sharing(pruned).shared_bytes < 0.7 * bsk.sharing(whole).shared_bytes
    assert loss_of(pruned) < (loss_of(whole) + loss_of(by_magnitude)) / 2
