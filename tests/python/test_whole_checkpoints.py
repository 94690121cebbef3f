"""bskctl load, on what makes a folder a whole model: its files, its tables, and --keep."""

import json

import blackwellsparsek as bsk
import pytest
import torch
from conftest import ask, bskctl, names_under, own_daemon
from loading import (
    assert_holds_exactly,
    assert_refused,
    load,
    load_model,
    other_tensors,
    stored_file,
    weight_map,
    write,
    write_json,
)


def matrices(**rows):
    return {f"{name}.weight": torch.randn(count, 64).half() for name, count in rows.items()}


def formats(*arguments):
    """The type of each layer's weight."""
    loaded = load_model("m", *arguments)
    return {weight["name"].removeprefix("m/"): weight["dtype"] for weight in loaded}


# ---- Files ----


@pytest.mark.parametrize("options", [[], ["--fuse"]])
def test_the_daemon_holds_every_tensor(options, tmp_path):
    others = {
        "q_proj.bias": torch.randn(8).half(),
        "norm.weight": torch.randn(3).bfloat16(),
        "attn.mask": torch.tensor([True, False, True]),
        "bn.num_batches_tracked": torch.tensor(7),
        "conv.weight": torch.randn(1, 1, 3, 1, 1),
        "token_type_embeddings.weight": torch.randn(2, 64),
        "empty.bias": torch.ones(0),
    }
    tensors = matrices(q_proj=8, k_proj=4, v_proj=2, embed_tokens=20) | others
    write(tmp_path, dict(list(tensors.items())[::2]), "1.safetensors")
    write(tmp_path, dict(list(tensors.items())[1::2]), "2.safetensors")
    ask("load", "m", tmp_path, *options)
    assert_holds_exactly("m", tensors)
    assert {key: tensor.dtype for key, tensor in other_tensors("m").items()} == {
        key: tensor.dtype for key, tensor in others.items()
    }
    layer, first_row = ("qkv_proj", 8) if options else ("k_proj", 0)
    place = {"layer": layer, "first_row": first_row, "rows": 4, "transposed": False}
    assert weight_map("m")["k_proj.weight"] == place

    file = stored_file("m", "tensors.safetensors")
    start = 8 + int.from_bytes(file[:8], "little")
    for key, entry in json.loads(file[8:start]).items():
        assert (start + entry["data_offsets"][0]) % others[key].element_size() == 0


def test_files_are_stored_as_they_are_and_counted(tmp_path):
    files = {
        "config.json": b'{ "limit":\tInfinity }\r\n',
        "generation_config.json": b"{}",
        "tokenizer.model": bytes(range(256)),
        "empty": b"",
    }
    paths = [write(tmp_path, content, name) for name, content in files.items()]
    matrix = write(tmp_path, matrices(l=8))
    command = ("load", "m", tmp_path, "--file", paths[2], "--file", paths[3])
    answer = ask(*command)
    files["weights.json"] = stored_file("m", "weights.json")
    assert {name: stored_file("m", name) for name in files} == files
    assert stored_file("m", "tensors.safetensors") is None
    sizes = {name: len(content) for name, content in files.items()}
    assert {file["name"]: file["bytes"] for file in answer["files"]} == sizes
    assert (answer["weight_bytes"], answer["file_bytes"]) == (1024, sum(sizes.values()))
    assert f"1.0 KiB in 1 weight, and {sum(sizes.values())} B in 5 files" in bskctl(*command).stderr

    assert ask("load", "m", matrix, "--file", paths[3])["files"] == [{"name": "empty", "bytes": 0}]
    assert stored_file("m", "config.json") is None


def test_files_that_are_refused(tmp_path):
    write(tmp_path, matrices(l=8))
    config = write(tmp_path, "{}", "config.json")
    many = [word for i in range(64) for word in ("--file", write(tmp_path, "", f"{i}.txt"))]
    assert_refused(tmp_path, "config.json: the model would have two files", "--file", config)
    assert_refused(tmp_path, "0.txt: the model would have two files", *many[:2] * 2)
    assert_refused(tmp_path, "absent: cannot open it", "--file", tmp_path / "absent")
    assert_refused(tmp_path, "it is not a regular file", "--file", tmp_path)
    assert_refused(tmp_path, "has 64 files, which is the limit", *many)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(17 << 30)
    assert_refused(tmp_path, "a model's file has at most 16 GiB", "--file", file.name)


def test_a_quota_that_refuses_a_file(tmp_path):
    write(tmp_path, matrices(l=8) | {"conv.weight": torch.ones(4, 512, 512)})
    with own_daemon("cpu", write(tmp_path, "[quota]\nhost_memory = 2M\n", "bskd.conf")):
        assert_refused(tmp_path, "tensors.safetensors, which has the tensors that are not weights")
        assert_refused(tmp_path, "host_memory")


# ---- Embedding tables ----


@pytest.mark.parametrize(
    ("options", "dtype"), [("--dtype int4", "bf16"), ("--prune", "f16"), ("--block 16", "f16")]
)
def test_tables_stay_16_bit_and_dense(options, dtype, tmp_path):
    tables = matrices(wpe=20) | {"wte.weight": torch.randint(-99, 99, (4096, 64)).float()}
    write(tmp_path, tables | matrices(l=8))
    loaded = {each["name"]: each for each in load_model("m", tmp_path, *options.split())}
    assert (loaded["m/wpe"]["dtype"], loaded["m/wte"]["dtype"]) == ("f16", dtype)
    for key, table in tables.items():
        name = "m/" + key.removesuffix(".weight")
        assert loaded[name]["form"] == "dense"
        assert torch.equal(bsk.Weight.open(name).unpack(torch.float32, "cpu"), table.float())


def test_a_quantised_table_keeps_its_codes(tmp_path):
    codes, scales = torch.randint(-99, 99, (20, 64), dtype=torch.int8), torch.rand(20, 1)
    table, linear = {"embed.weight": codes, "embed.weight_scale": scales}, matrices(l=8)
    write(tmp_path, table | linear)
    assert formats(tmp_path, "--dtype", "f16") == {"l": "f16", "embed": "i8"}
    assert_holds_exactly("m", linear | {"embed.weight": codes * scales})
    write(tmp_path, table | linear | {"embed.weight_shift": scales})
    assert formats(tmp_path) == {"l": "f16"}
    assert other_tensors("m").keys() == {*table, "embed.weight_shift"}


def test_copies_of_a_table_are_stored_once(tmp_path):
    table = torch.randn(300, 64).half()
    copies = ("lm_head", "shared", "encoder.embed_tokens", "decoder.embed_tokens")
    tensors = {f"{name}.weight": table for name in copies} | matrices(l=300)
    write(tmp_path, tensors)
    write_json(tmp_path, {"tie_word_embeddings": True})
    assert formats(tmp_path).keys() == {"l", "lm_head"}
    assert_holds_exactly("m", tensors)
    int8 = (tmp_path, "--dtype", "int8")
    assert formats(*int8) == {"l": "i8", "lm_head": "i8", "shared": "f16"}
    assert formats(*int8, "--keep", "lm_head") == {"l": "i8", "lm_head": "f16"}

    write_json(tmp_path, {"tie_word_embeddings": False})
    assert formats(tmp_path).keys() == {"l", "lm_head", "shared"}

    write_json(tmp_path, {})
    tensors["lm_head.weight"] = table.clone()
    tensors["lm_head.weight"][-1, -1] += 1
    write(tmp_path, tensors)
    assert formats(tmp_path).keys() == {"l", "lm_head", "shared"}
    assert_holds_exactly("m", tensors)


# ---- --keep ----


def test_kept_layers_stay_16_bit_and_dense(tmp_path):
    tensors = matrices(**{"a.gate": 8, "a.gate_proj": 8, "a.up_proj": 8, "lm_head": 8})
    write(tmp_path, tensors)
    options = (tmp_path, "--dtype", "int8", "--prune", "--keep", "*.gate", "--keep", "lm_head")
    assert formats(*options, "--fuse") == {
        "a.gate": "f16",
        "a.gate_up_proj": "i8",
        "lm_head": "f16",
    }
    for more in (["--keep", "a.*_proj"], ["--fuse", "--keep", "a.gate_up_proj"]):
        ask("load", "m", *options, *more)
        assert_holds_exactly("m", tensors)
    assert load(*options[:-4], "--tensor", "lm_head", "--keep", "lm_*")["dtype"] == "f16"


def test_patterns_that_are_refused(tmp_path):
    quantised = {"l.weight": torch.ones(8, 64, dtype=torch.int8), "l.weight_scale": torch.ones(1)}
    write(tmp_path, matrices(gate_proj=8, up_proj=8) | quantised)
    assert_refused(tmp_path, '--keep "up" matches no layer', "--keep", "up_proj", "--keep", "up")
    assert_refused(tmp_path, '"l" is quantised already', "--keep", "l")
    assert_refused(tmp_path, 'matches "up_proj" but not "gate_proj"', "--fuse", "--keep", "up*")
    matrix = write(tmp_path, "%%MatrixMarket matrix coordinate real general\n1 1 0\n")
    assert_refused(matrix, "matches no layer", "--keep", "*")
    assert "256 times" in bskctl("load", "broken", tmp_path, *["--keep", "*"] * 257).stderr
    assert not names_under("broken")
