"""A weight loses no values without a word."""

import blackwellsparsek as bsk
import numpy as np
import pytest
import scipy.sparse
import torch
from conftest import pruned, relative_error

TINY = torch.tensor([[1.5e-9, 0], [0, 2.5e-9]])
FORMS = {
    "dense": lambda: TINY,
    "float64": lambda: TINY.double(),
    "bfloat16": lambda: TINY.bfloat16(),
    "csr": TINY.to_sparse_csr,
    "scipy": lambda: scipy.sparse.coo_array(TINY.numpy()),
    "subnormal": lambda: TINY * 100,
    "too tiny to square": lambda: TINY * 1e-20,
    "one of a batch": lambda: torch.stack([torch.eye(2), TINY]),
    "one of a sparse batch": lambda: torch.stack([torch.eye(2), TINY]).to_sparse_csr(),
}


def values_of(weight):
    identity = torch.eye(weight.shape[-1], dtype=weight.dtype)
    return bsk.sparse_mm(weight, identity)


@pytest.mark.parametrize("form", FORMS)
def test_tiny_values_need_bf16(form):
    matrix = FORMS[form]()
    with pytest.raises(ValueError, match=r"too small for torch\.float16.*bfloat16"):
        bsk.Weight(matrix, dtype=torch.float16)
    exact = torch.from_numpy(matrix.toarray()) if form == "scipy" else matrix.to_dense()
    assert relative_error(values_of(bsk.Weight(matrix, dtype=torch.bfloat16)), exact) < 2**-8


def test_every_way_to_make_a_weight_refuses_them():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    model[0].weight.data = TINY
    with pytest.raises(ValueError, match=r"^0: .*too small"):
        bsk.nn.offload(model, "tiny")
    with pytest.raises(ValueError, match="too small"):
        bsk.Weight.concatenate([torch.eye(2), TINY])
    with pytest.raises(ValueError, match=r"too small for torch\.bfloat16"):
        bsk.Weight(TINY.double() * 1e-200, dtype="int8")


@pytest.mark.parametrize("ordinary", [1, 0, torch.inf])
def test_a_few_tiny_values_among_ordinary_ones_are_fine(ordinary):
    matrix = torch.tensor([[ordinary], [1e-9 if ordinary == 1 else 0]])
    assert values_of(bsk.Weight(matrix)).tolist() == [[ordinary], [0]]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integers(dtype):
    matrix = scipy.sparse.csr_array(np.array([[3, 0], [0, 2048]], dtype))
    assert values_of(bsk.Weight(matrix)).tolist() == [[3, 0], [0, 2048]]
    with pytest.raises(ValueError, match="too large"):
        bsk.Weight(matrix * 100)


@pytest.mark.parametrize(("dtype", "entry"), [(np.int8, 100), (np.uint8, 200), (np.int16, 20000)])
def test_repeated_integers_add_up_without_wrapping(dtype, entry):
    matrix = scipy.sparse.coo_array((np.array([entry, entry], dtype), ([0, 0], [0, 0])))
    assert values_of(bsk.Weight(matrix)).tolist() == [[2 * entry]]
    assert bsk.Weight(scipy.sparse.eye_array(2, dtype=np.int8)).dtype == torch.int8


def test_pruning_int4_codes_says_what_it_removes():
    codes = torch.tensor([[0x43, 0x65]], dtype=torch.uint8)  # 1, 2, 3 and 4 above the zero point
    groups = {"group_size": -1, "zero_points": torch.tensor([[2]], dtype=torch.uint8)}
    with pytest.warns(UserWarning, match="removed 16.7% of"):
        bsk.Weight(codes, dtype="int4", prune=True, **groups)


@pytest.mark.parametrize("block", [None, (1, 1), (2, 3)])
@pytest.mark.filterwarnings("error:prune")
def test_pruning_says_what_it_removes(block):
    def make(matrix):
        return bsk.Weight(matrix if block is None else matrix.to_sparse_bsr(block), prune=True)

    w = torch.randn(6, 24).half()
    share = 1 - pruned(w).double().square().sum() / w.double().square().sum()
    with pytest.warns(UserWarning, match=f"removed {100 * share:.3g}% of the weights' energy"):
        make(w)
    make(pruned(w))
