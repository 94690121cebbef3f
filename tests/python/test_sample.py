"""Sampling, against transformers' rules for top-k and top-p."""

import blackwellsparsek as bsk
import pytest
import torch
import transformers

DRAWS = 20000


@pytest.mark.parametrize("direct", [False, True])
def test_greedy_takes_the_first_of_the_greatest(direct):
    logits = torch.randn(2, 150, 999).bfloat16()
    logits[0, 0, 5:9], logits[1, 1, :500] = 9, -torch.inf
    assert torch.equal(bsk.sample(logits, direct=direct), logits.argmax(2))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1.0, None, 1.0), (0.5, 4, 1.0), (2.0, None, 0.7), (1.5, 6, 0.8), (1.0, 99, 1e-9)],
)
def test_the_draws_follow_the_distribution(temperature, top_k, top_p):
    logits = torch.cat([1.5 * torch.randn(1, 11), torch.tensor([[-torch.inf]])], dim=1)
    kept = transformers.TopKLogitsWarper(top_k or 12)(None, logits / temperature)
    expected = DRAWS * transformers.TopPLogitsWarper(top_p)(None, kept)[0].softmax(0)
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    counts = bsk.sample(logits.expand(DRAWS, -1), **options).bincount(minlength=12)
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all()


@pytest.mark.parametrize(("top_k", "top_p"), [(50, 1.0), (None, 0.9), (3000, 0.5), (1, 1.0)])
def test_a_real_vocabulary(device, top_k, top_p):
    """An id's noise is fixed, so leaving ids out beforehand must give the same draws."""
    logits = 3 * torch.randn(6, 128256, device=device)
    kept = transformers.TopKLogitsWarper(top_k or 128256)(None, logits.double() / 0.8)
    is_out = transformers.TopPLogitsWarper(top_p)(None, kept).isinf()
    for seed in range(3):
        got = bsk.sample(logits, temperature=0.8, top_k=top_k, top_p=top_p, seed=seed)
        expected = bsk.sample(logits.masked_fill(is_out, -torch.inf), temperature=0.8, seed=seed)
        assert torch.equal(got, expected)


def test_the_seed_and_the_counter_fix_a_draw():
    logits, counters = torch.zeros(200, 1000), torch.zeros(200, dtype=torch.int32)
    first, second = (bsk.sample(logits, temperature=1, counters=counters) for _ in range(2))
    assert counters.eq(2).all()
    assert torch.equal(first, bsk.sample(logits, temperature=1))
    assert torch.equal(first[:3], bsk.sample(logits[:3], temperature=1))
    reseeded = bsk.sample(logits, temperature=1, seed=1)
    assert len({*first.tolist(), *second.tolist(), *reseeded.tolist()}) > 400  # 451 are expected


def test_ties_are_kept_together():
    logits = torch.tensor([1.0, 3, 3, 3, 2]).expand(300, -1)
    for options in {"top_k": 2}, {"top_p": 0.1}:
        assert bsk.sample(logits, temperature=1, **options).unique().tolist() == [1, 2, 3]


@pytest.mark.parametrize("bad", [[0, torch.nan], [0, torch.inf], [-torch.inf, -torch.inf]])
def test_logits_with_no_finite_greatest_fail(bad):
    logits = torch.zeros(200, 2)
    logits[150] = torch.tensor(bad)
    with pytest.raises(bsk.Error, match=r"token 150's greatest logit, for id ., is not finite"):
        bsk.sample(logits)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": -1}, "temperature is -1"),
        ({"top_p": 0}, "top_p 0"),
        ({"top_k": 0}, "top_k is 0"),
        ({"seed": 2**32}, "seed is 4294967296"),
        ({"counters": torch.zeros(3, dtype=torch.int32)}, r"must be \[tokens\], which is \[2\]"),
        ({"logits": torch.zeros(2, 0)}, "no id to choose"),
    ],
)
def test_wrong_options_are_named(options, cause):
    with pytest.raises((bsk.Error, ValueError), match=cause):
        bsk.sample(**{"logits": torch.zeros(2, 4)} | options)
