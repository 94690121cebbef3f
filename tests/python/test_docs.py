"""Runs the docs' examples. A `console` block is one that needs root, a GPU or a whole build."""

import re
import subprocess
from pathlib import Path

import blackwellsparsek as bsk
import pytest
import torch
from conftest import HAS_GPU
from safetensors.torch import save_file

SOURCE = Path(__file__).parents[2]
PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]


def blocks(language):
    """Those of one page run in order, and share their variables."""
    found = {
        page.name: re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        for page in PAGES
    }
    return [pytest.param("\n".join(texts), id=name) for name, texts in found.items() if texts]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.filterwarnings("ignore:PyTorch sees no GPU")
@pytest.mark.parametrize("code", blocks("python"))
def test_python(code):
    if HAS_GPU and "from_pretrained" in code:
        pytest.skip("the GPU's host may have no network")
    exec(code if HAS_GPU else code.replace('"cuda"', '"cpu"'), {})


@pytest.mark.parametrize("code", blocks("sh"))
def test_shell(code):
    layers = {
        f"model.layers.0.mlp.{name}_proj.weight": torch.randn(64, 64).half()
        for name in ("gate", "up", "down")
    }
    Path("checkpoint").mkdir()
    save_file(layers, "checkpoint/model.safetensors")
    save_file({"x": torch.randn(2, 64)}, "x.safetensors")
    Path("matrix.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n")
    subprocess.run(["bash", "-euc", code], check=True)


@pytest.mark.parametrize("text", blocks("ini"))
def test_configuration(text):
    Path("bskd.conf").write_text(text)
    with bsk.local_daemon("cpu", config="bskd.conf"):
        bsk.Weight(torch.eye(2))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
