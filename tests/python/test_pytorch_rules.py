"""What PyTorch expects of any operation: versions, views, batches and gradients."""

import threading

import blackwellsparsek as bsk
import pytest
import torch
from conftest import assert_product
from torch.autograd import forward_ad


def halves(device, *shapes):
    return [torch.randn(shape, device=device).half() for shape in shapes]


def negative_view(tensor):
    """It has the same values, but its memory holds their opposites."""
    return torch._neg_view(-tensor)


def attend(kv, cache):
    """Appends a token to slot 0, and attends to it alone."""
    zero = torch.zeros(1, 1, dtype=torch.int32, device=kv.device)
    bsk.mla_append(kv, zero[0], cache)
    return bsk.mla_decode(kv[None, None], cache, zero, zero[0] + 1, 0.1)[0]


@pytest.mark.parametrize("chained", [False, True])
def test_autograd_sees_that_a_saved_tensor_was_written(chained, device):
    x, w, leaf = halves(device, (2, 3, 8), (8, 8), (2, 3, 8))
    residual = torch.ones_like(leaf)
    loss = (leaf.requires_grad_() * residual).sum()
    with bsk.chain() if chained else torch.no_grad():
        bsk.linear(x, w, add_to=residual)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_append_moves_its_caches_versions(device):
    kv, cache, rope, q, w = halves(
        device, (1, 1, 576), (1, 16, 1, 512), (1, 16, 64), (1, 1, 1, 64), (1, 512, 64)
    )
    zero = torch.zeros(1, 1, dtype=torch.int32, device=device)
    versions = [(cache._version, rope._version)]
    bsk.mla_append(kv, zero, cache, cache_rope=rope)
    versions.append((cache._version, rope._version))
    weights = bsk.Weight(w), bsk.Weight(w.mT)
    bsk.mla_step(q, q, kv, zero, cache, zero, zero[0] + 1, *weights, 0.1, cache_rope=rope)
    versions.append((cache._version, rope._version))
    for first, second, third in zip(*versions, strict=True):
        assert first < second < third


def test_a_cache_of_fp8_is_taken_as_its_bytes(device):
    kv = torch.randn(1, 576, device=device).bfloat16()
    plain = torch.zeros(1, 16, 656, dtype=torch.uint8, device=device)
    fp8 = torch.zeros(1, 16, 656, device=device).to(torch.float8_e4m3fn)
    version = fp8._version
    assert torch.equal(attend(kv, fp8), attend(kv, plain))
    assert torch.equal(fp8.view(torch.uint8), plain)
    assert fp8._version > version


def test_gradients_of_what_is_written_are_right_or_refused():
    x, w, leaf, kv, cache = halves("cpu", (3, 8), (8, 8), (3, 8), (1, 576), (1, 16, 576))
    leaf.requires_grad_()
    bsk.linear(x, w, add_to=2 * leaf).sum().backward()
    assert (leaf.grad == 2).all()
    with pytest.raises(RuntimeError, match="inference only"):
        bsk.linear(x, w, add_to=2 * leaf, activation="relu").sum().backward()
    for residual in (leaf, leaf[:]):
        with pytest.raises(RuntimeError, match="leaf"):
            bsk.linear(x, w, add_to=residual)
    cache = 2 * cache.requires_grad_()
    bsk.mla_append(kv, torch.tensor([0]), cache)
    with pytest.raises(RuntimeError, match="inference only"):
        cache.sum().backward()


def test_a_tangent_is_refused():
    x, w = halves("cpu", (3, 8), (8, 8))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward mode"):
        bsk.linear(forward_ad.make_dual(x, x), w)


@pytest.mark.parametrize("negative", range(4))
def test_negative_views_as_operands_of_linear(negative, device):
    x, w, bias, residual = plain = halves(device, (3, 8), (5, 8), (5,), (3, 5))
    views = [negative_view(own) if i == negative else own.clone() for i, own in enumerate(plain)]
    with bsk.chain():
        bsk.linear(*views[:3], add_to=views[3])
    assert torch.equal(views[3], bsk.linear(x, w, bias, add_to=residual))


def test_negative_views_elsewhere(device):
    x, w, gain, kv, cache = halves(device, (3, 8), (6, 8), (8,), (1, 576), (1, 16, 576))
    codes, scales = torch.ones(6, 8, dtype=torch.int8, device=device), torch.ones(6, device=device)

    def results(view):
        own_cache = view(cache)
        return [
            bsk.rms_norm(view(x), gain, 0),
            bsk.rms_norm(x, view(gain), 0),
            bsk.gated_linear(view(x), w),
            bsk.sparse_mm(w.to_sparse_csr(), view(x.T)),
            bsk.linear(x, bsk.Weight(view(w))),
            bsk.linear(x, bsk.Weight.concatenate([w, view(w)])),
            bsk.linear(x, bsk.Weight(codes, scales=view(scales))),
            attend(view(kv), cache.clone()),
            attend(kv, own_cache),
            own_cache,
        ]

    for got, right in zip(results(negative_view), results(torch.clone), strict=True):
        assert torch.equal(got, right)


def test_the_imaginary_part_of_a_conjugate():
    x = torch.randn(3, 8, dtype=torch.complex64).conj().imag
    assert torch.equal(bsk.rms_norm(x, None, 0), bsk.rms_norm(x.resolve_neg(), None, 0))


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        torch.Tensor.to_sparse,
        lambda a: a.to_sparse_bsr((2, 2)),
        lambda a: a.to_sparse_bsc((2, 2)),
        torch.clone,
        bsk.Weight,
    ],
    ids=["csr", "csc", "coo", "bsr", "bsc", "dense", "weight"],
)
def test_batches_broadcast_as_in_matmul(convert):
    for left, right in [((1,), ()), ((1,), (1,)), ((1,), (3,)), ((3,), (1,)), ((3,), ())]:
        a, b = halves("cpu", (*left, 2, 4), (*right, 4, 1))
        assert_product(bsk.sparse_mm(convert(a), b), a, b.mT)
    a, b = halves("cpu", (2, 2, 4), (3, 4, 1))
    with pytest.raises(ValueError, match="batches differ"):
        bsk.sparse_mm(convert(a), b)


@pytest.mark.parametrize("chained", [False, True])
def test_a_residual_with_no_view_as_a_matrix(chained, device):
    x, w, whole = halves(device, (2, 2, 8), (2, 8), (2, 3, 2))
    before, residual = whole.cpu().double(), whole[:, :2]
    with bsk.chain() if chained else torch.no_grad():
        normed = bsk.rms_norm(x, None, 0)
        assert bsk.linear(normed, w, add_to=residual) is residual
        after = bsk.rms_norm(normed, None, 0)
    assert_product(residual, normed, w, before[:, :2])
    assert torch.equal(whole[:, 2].cpu().double(), before[:, 2])
    assert torch.equal(after, bsk.rms_norm(normed, None, 0))


def test_a_residual_must_have_the_type_that_is_asked_for():
    x, w = halves("cpu", (8, 8), (8, 8))
    with pytest.raises(ValueError, match=r"out_dtype is torch\.float32"):
        bsk.linear(x, w, add_to=x.clone(), out_dtype=torch.float32)


@pytest.mark.parametrize(
    "use",
    [
        bsk.Weight,
        lambda h: bsk.Weight(h[1:].T, dtype="int8"),
        lambda h: bsk.Weight.concatenate([torch.zeros_like(h), h]),
        lambda h: bsk.Weight(torch.eye(4, dtype=torch.int8), scales=h[0]),
    ],
)
def test_a_weight_cannot_be_made_of_what_a_chain_has_yet_to_compute(use, device):
    x = torch.randn(4, 4, device=device)
    with pytest.raises(ValueError, match="has not run yet"), bsk.chain():
        use(bsk.rms_norm(x, None, 0))


def test_nor_can_a_sparse_tensor_be_used():
    x, w = halves("cpu", (4,), (4, 4))
    a = torch.eye(4).half().to_sparse_csr()
    bsk.sparse_mm(a, w)

    def use():
        bsk.linear(x, w, add_to=a.values())
        bsk.sparse_mm(a, w)

    with pytest.raises(ValueError, match="has not run yet"), bsk.chain():
        use()


def test_a_chain_sees_pytorch_change_its_tensors(device):
    (x,) = halves(device, (2, 3, 8))
    with pytest.raises(RuntimeError, match="changed in place"), bsk.chain():
        bsk.rms_norm(x, None, 0).mul_(2)
    with pytest.raises(RuntimeError, match="changed in place"), bsk.chain():
        bsk.rms_norm(x, None, 0), x.mul_(2)
    with bsk.chain():
        normed = bsk.rms_norm(x[0], None, 0)
        x[1].zero_()
    assert torch.equal(normed, bsk.rms_norm(x[0], None, 0))


def test_two_storages_over_the_same_memory_are_one_in_a_chain():
    x, w, total = halves("cpu", (3, 8), (8, 8), (3, 8))
    alias = torch.from_numpy(total[1:].numpy())
    with bsk.chain():
        bsk.linear(x, w, add_to=total)
        normed = bsk.rms_norm(alias, None, 0)
    assert torch.equal(normed, bsk.rms_norm(total[1:], None, 0))


@pytest.mark.parametrize("output", ["strided", "cache"])
def test_another_threads_writes_beside_a_cpu_output_are_kept(output):
    x, w, kv = halves("cpu", (3, 8), (288, 8), (2, 576))
    memory, slots = torch.zeros(3, 1, 576).half(), torch.tensor([0, -1])
    beside, done, lost = memory.numpy()[1, 0, 1:2], threading.Event(), []

    def count():
        for value in range(2048):
            beside[0] = value
            if done.wait(0.0001):
                break
            if beside[0] != value:
                lost.append(value)

    writer = threading.Thread(target=count)
    writer.start()
    for _ in range(200):
        if output == "cache":
            bsk.mla_append(kv, slots, memory)
        else:
            bsk.linear(x, w, add_to=memory[:, 0, ::2])
    done.set()
    writer.join()
    assert not lost
