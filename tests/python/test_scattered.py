"""Matrices and models whose zeros are scattered, from PyTorch and from files."""

import json

import blackwellsparsek as bsk
import numpy as np
import pytest
import torch
from conftest import ask, assert_product, relative_error
from loading import assert_refused, contents, load, load_model, write, write_json
from safetensors.torch import load_file
from tiny_models import DEVICE, assert_agrees, assert_same_state, llama, opened, tiny


def thinned(matrix, share):
    """Half of its zeros are -0.0."""
    return matrix * (torch.rand(matrix.shape) < share)


def form_of(weight):
    weight.publish("scattered")
    return forms_of("scattered")["scattered"]


def forms_of(name):
    rows = [row for row in ask("weights", name)["weights"] if row["name"]]
    return {row["name"].rpartition(".")[2]: row["form"] for row in rows}


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize(
    ("share", "form"), [(0.9, "dense"), (0.5, "bitmap"), (0.05, "tiled-coo"), (0.005, "coo")]
)
def test_a_dense_tensor_can_drop_its_zeros(share, form, direct):
    w = thinned(torch.randn(2, 700, 300), share).bfloat16().to(DEVICE).mT
    x = torch.randn(2, 5, 700).bfloat16().to(DEVICE)
    weight = bsk.Weight(w, sparse=True, direct=direct)
    assert form_of(weight) == form
    assert_product(bsk.sparse_mm(weight, x.mT).mT, x, w)
    assert torch.equal(weight.unpack(), w)


def test_zeros_in_blocks_get_a_form_for_blocks():
    kept = (torch.rand(8, 8) < 0.3).repeat_interleave(64, 0).repeat_interleave(64, 1)
    w = (torch.randn(512, 512) * kept).half()
    weight = bsk.Weight(w, sparse=True)
    assert form_of(weight) == "64x16"
    assert torch.equal(weight.unpack(device="cpu"), w)


@pytest.mark.parametrize(
    ("share", "sparse", "form"),
    [(0.3, None, "bitmap"), (0.3, False, "dense"), (0.5, None, "dense"), (0.5, True, "bitmap")],
)
def test_a_sparse_tensor_stays_so_under_a_third_unless_told(share, sparse, form):
    w = thinned(torch.randn(256, 500), share).half().to(DEVICE)
    weight = bsk.Weight(w.to_sparse_csr(), sparse=sparse)
    assert form_of(weight) == form
    assert torch.equal(weight.unpack(), w)


def test_what_is_not_offered_is_refused():
    with pytest.raises(bsk.Error, match="not in int4"):
        bsk.Weight(torch.zeros(4, 128), sparse=True, dtype="int4")
    with pytest.raises(TypeError, match="True, False or None"):
        bsk.Weight(torch.zeros(4, 4), sparse="bitmap")


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.5, 0.008), (0.008, 0.5)])
@pytest.mark.parametrize("tokens", [3, 200])
def test_a_layer_of_experts(shares, tokens):
    matrices = [
        thinned(torch.randn(4, n, 256) / 4, share)
        for n, share in zip((512, 256), shares, strict=True)
    ]
    x = torch.randn(tokens, 256).half().to(DEVICE)
    weights, experts = torch.rand(tokens, 4, device=DEVICE).topk(2)
    dense, sparse = (
        bsk.moe(x, *(bsk.Weight(each.half(), sparse=how) for each in matrices), experts, weights)
        for how in (False, True)
    )
    assert relative_error(sparse, dense) < 2**-10


def half_pruned(model):
    for name, parameter in model.named_parameters():
        if "layers" in name and parameter.dim() > 1:
            parameter.copy_(thinned(parameter, 0.5) + 0)
    return model


def test_a_model_stays_sparse_through_an_update():
    plain = half_pruned(llama(hidden_size=128))
    model = opened(plain, "thinned", sparse=True, fuse=True)
    assert_agrees(model, plain)
    plain = half_pruned(plain)
    bsk.publish_model(plain, "thinned")
    assert bsk.refresh(model)
    assert_agrees(model, plain)
    assert_same_state(model, plain)
    forms = forms_of("thinned")
    assert (forms["qkv_proj"], forms["embed_tokens"]) == ("bitmap", "dense")


@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_from_pretrained_and_the_decoder(model_type, tmp_path):
    plain = half_pruned(tiny(model_type, hidden_size=256))
    plain.save_pretrained(tmp_path)
    model = bsk.from_pretrained(tmp_path, f"thinned {model_type}", sparse=True)
    assert forms_of(f"thinned {model_type}")["down_proj"] == "bitmap"
    assert_agrees(model, plain)
    prompt = torch.tensor([[3, 9, 4]], device=DEVICE)
    tokens = bsk.Decoder(model).generate(prompt, max_new_tokens=4).cpu()
    logits = plain(tokens).logits[0, 2:-1].float()
    chosen = logits.gather(1, tokens[0, 3:, None])[:, 0]
    assert (logits.amax(1) - chosen).max() <= 0.02 * logits.std()


def test_offloading():
    layers = torch.nn.Sequential(torch.nn.Linear(256, 128, bias=False)).half().requires_grad_(False)
    w = layers[0].weight.copy_(thinned(layers[0].weight, 0.3))
    x = torch.randn(3, 256).half()
    assert_product(bsk.nn.offload(layers, "thinned layers", sparse=True)(x), x, w)
    assert forms_of("thinned layers") == {"thinned layers/0": "bitmap"}


# ---- Files ----


def bitmask_layer(w, name="a"):
    kept = w.float() != 0
    counts = kept.sum(1)
    return {
        f"{name}.compressed": w.view(torch.int8)[kept].view(w.dtype)
        if w.itemsize == 1
        else w[kept],
        f"{name}.bitmask": torch.from_numpy(np.packbits(kept.numpy(), axis=1, bitorder="little")),
        f"{name}.shape": torch.tensor(w.shape),
        f"{name}.row_offsets": counts.cumsum(0) - counts,
    }


def test_the_options_of_load(tmp_path):
    w = thinned(torch.randn(130, 203), 0.5).bfloat16()
    plain, masked = write(tmp_path, {"w": w}, "plain"), write(tmp_path, bitmask_layer(w), "masked")
    for path, options, form in [
        (plain, [], "dense"),
        (plain, ["--sparse"], "bitmap"),
        (masked, [], "bitmap"),
        (masked, ["--dense"], "dense"),
    ]:
        assert load(path, *options)["form"] == form
        assert torch.equal(contents(), w.float())
    assert load(masked, "--dtype", "int4")["dtype"] == "int4"
    assert_refused(plain, "not in int4", "--sparse", "--dtype", "int4")


def test_a_bitmask_of_fp8_is_expanded(tmp_path):
    w = thinned(torch.randn(32, 64), 0.5).to(torch.float8_e4m3fn)
    layer = bitmask_layer(w) | {"a.weight_scale": torch.tensor([0.5])}
    assert load(write(tmp_path, layer))["form"] == "dense"
    assert torch.equal(bsk.Weight.open("w").unpack(torch.float32, "cpu"), w.float() / 2)


@pytest.mark.parametrize(
    ("tensor", "value", "message"),
    [
        ("row_offsets", [0, 3, 2], "do not at row 2"),
        ("row_offsets", [1, 2, 4], "do not at row 0"),
        ("row_offsets", [0, 2, 7], "do not at row 3"),
        ("row_offsets", [0, 1, 4], "row 0 of its bitmask has 2 bits set, for 1 values"),
        ("row_offsets", [0, 2], "integers [rows]"),
        ("shape", [3, 9], "a shape that agrees"),
        ("shape", [3, -2], "a shape that agrees"),
    ],
)
def test_a_bitmask_that_disagrees_with_itself(tensor, value, message, tmp_path):
    layer = bitmask_layer(torch.ones(3, 2).half()) | {f"a.{tensor}": torch.tensor(value)}
    assert_refused(write(tmp_path, layer), message)


def test_a_checkpoint_in_sparse_bitmask(tmp_path):
    plain = half_pruned(llama(hidden_size=128))
    plain.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    for key in [key for key in tensors if key.endswith("proj.weight")]:
        tensors |= bitmask_layer(tensors.pop(key), key.removesuffix(".weight"))
    write(tmp_path, tensors, "model.safetensors")
    sparsity = {
        "format": "sparse-bitmask",
        "sparsity_structure": "unstructured",
        "ignore": ["lm_head"],
    }
    settings = {"quant_method": "compressed-tensors", "sparsity_config": sparsity}
    config = json.loads((tmp_path / "config.json").read_text())
    write_json(tmp_path, config | {"quantization_config": settings})
    assert len(load_model("fused bitmasks", tmp_path, "--fuse")) == 9
    model = bsk.from_pretrained(tmp_path, "bitmasks")
    assert forms_of("bitmasks")["q_proj"] == forms_of("fused bitmasks")["qkv_proj"] == "bitmap"
    assert_agrees(model, plain)
    assert_same_state(model, plain)
