"""Lookups in a weight, and unpacking one."""

import blackwellsparsek as bsk
import pytest
import torch
from conftest import HAS_GPU, needs_gpu

MODES = pytest.mark.parametrize("direct", [False, True])


@MODES
@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 3, 4)])
def test_a_lookup_is_as_pytorchs(device, direct, shape):
    table = torch.randn(50, 77, device=device).bfloat16()
    ids = torch.randint(50, shape, device=device)
    weight = bsk.Weight(table, direct=direct)
    assert torch.equal(bsk.embedding(ids, weight), table[ids])
    reversed_axes = ids.int().permute(tuple(reversed(range(ids.dim()))))
    wide = bsk.embedding(reversed_axes, weight, out_dtype=torch.float32)
    assert wide.dtype == torch.float32
    assert torch.equal(wide, table[reversed_axes].float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_code_comes_back(device, dtype):
    codes = torch.arange(-(2**15), 2**15, device=device).short().view(2, 128, 256)
    unpacked = bsk.Weight(codes.view(dtype)).unpack(device=device)
    assert unpacked.dtype == dtype
    assert torch.equal(unpacked.view(torch.int16), codes)


@MODES
def test_a_sparse_weight_is_unpacked_in_pieces(direct):
    matrix = torch.randn(4224, 1024).half()
    matrix *= torch.kron(torch.rand(66, 16) < 0.2, torch.ones(64, 64, dtype=torch.bool))
    weight = bsk.Weight(matrix.to_sparse_bsr((64, 64)), direct=direct)
    with bsk.chain():
        unpacked = weight.unpack()
        assert unpacked.is_cuda == HAS_GPU
        assert torch.equal(unpacked.cpu(), matrix)
    assert torch.equal(weight.unpack(torch.float32, "cpu"), matrix.float())


@pytest.mark.parametrize("dtype", ["fp8", "int8", "nvfp4", "int4", "mxfp4", "int8a16", "fp8a16"])
def test_a_quantised_weight_unpacks_to_what_it_multiplies_by(device, dtype):
    weight = bsk.Weight(torch.randn(130, 200, device=device).half(), dtype=dtype)
    identity = torch.eye(200, device=device).half()
    product = bsk.linear(identity, weight, out_dtype=torch.float32).T
    exact = weight.unpack(torch.float32, device)
    torch.testing.assert_close(exact, product, rtol=2**-10, atol=0)  # it rounds groups to f16
    assert torch.equal(weight.unpack(device=device), exact.bfloat16())


@MODES
def test_a_tied_head_runs_in_a_chain_and_compiled(device, direct):
    table = torch.randn(50, 64, device=device).half()
    weight = bsk.Weight(table, direct=direct)

    def model(ids):
        with bsk.chain():
            return bsk.linear(bsk.embedding(ids, weight), weight)

    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for tokens in (3, 5):
        ids = torch.randint(50, (2, tokens), device=device)
        expected = bsk.linear(table[ids], weight)
        assert torch.equal(model(ids), expected)
        assert torch.equal(compiled(ids), expected)


@needs_gpu
@MODES
def test_a_graph_reads_new_ids(direct):
    table, ids = torch.randn(50, 64, device="cuda").half(), torch.arange(3, device="cuda")
    weight, graph = bsk.Weight(table, direct=direct), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = bsk.embedding(ids, weight)
    ids += 7
    graph.replay()
    torch.cuda.synchronize()
    bsk.check()
    assert torch.equal(y, table[7:10])


@MODES
def test_a_bad_id_raises(device, direct):
    weight = bsk.Weight(torch.ones(50, 8, device=device).half(), direct=direct)

    def look_up(*ids):
        y = bsk.embedding(torch.tensor(ids, device=device), weight)
        if device == "cuda":
            torch.cuda.synchronize()
            bsk.check()
        return y

    with pytest.raises(bsk.Error, match="token 1 has id 50, outside the weight's 50 rows"):
        look_up(0, 50)
    assert look_up(49).eq(1).all()


def test_wrong_types_are_refused():
    weight, ids = bsk.Weight(torch.ones(4, 8).half()), torch.tensor([1])
    with pytest.raises(TypeError, match="ids must be int32 or int64"):
        bsk.embedding(ids.float(), weight)
    with pytest.raises(TypeError, match=r"expected a bsk\.Weight"):
        bsk.embedding(ids, torch.ones(4, 8))
    with pytest.raises(TypeError, match=r"not torch\.float64"):
        weight.unpack(torch.float64)
