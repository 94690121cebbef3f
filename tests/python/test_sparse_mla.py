"""Sparse attention's jobs, and MLA's RoPE, against PyTorch in FP64."""

import blackwellsparsek as bsk
import pytest
import torch
from conftest import relative_error
from random_cases import Dice, random_cases, same_bits
from test_random_mla import FP8, TOLERANCES, halves, stored_cache, stored_values


def assert_near(got, exact, tolerance):
    """Both may be all zeros."""
    assert (got.double() - exact).norm() <= tolerance * exact.norm()


def attention(q, stored, indices, scale):
    keys = stored[indices.long().clamp_min(0)]
    logits = scale * torch.einsum("bthc,btkc->bthk", q.double(), keys)
    logits = logits.masked_fill(indices[:, :, None] < 0, -torch.inf)
    return logits.softmax(-1).nan_to_num() @ keys[..., :512], logits.logsumexp(-1).mT


@random_cases(on_cpu=20, on_gpu=150)
def test_a_sparse_decode(device, seed):
    dice = Dice(seed)
    most_batch, most_slots, most_heads = (40, 2100, 128) if device == "cuda" else (3, 140, 20)
    half, width = dice.choice(list(TOLERANCES)), dice.choice([576, 656, 656, 352])
    page_size, tokens = dice.choice([1, 16, 48, 64]), dice.choice([1, 1, 2, dice.randint(1, 8)])
    heads = dice.choice([most_heads, most_heads // 2, dice.length(most_heads)])
    cache, stored = stored_cache(torch.randn(960, 576, device=device).to(half), width, page_size)
    cache.view(torch.uint8)[0, 0] = 0xFF  # NaN, in a slot that no list has
    shape = dice.length(most_batch), tokens, dice.choice([64, dice.length(most_slots)])
    indices = torch.randint(1, 960, shape, dtype=torch.int32, device=device)
    skipped = torch.tensor([0, 0.1, 0.99, 1], device=device)[torch.randint(4, shape[:2])]
    indices[torch.rand(shape, device=device) < skipped[..., None]] = -1
    q = torch.randn(*shape[:2], heads, 576, device=device).to(half)

    arguments = halves(dice, q, "q") | halves(dice, cache, "cache", width == 576)
    arguments |= {"indices": dice.laid_out(indices), "scale": 0.13523378}
    out, lse = bsk.sparse_mla_decode(**arguments, batch_invariant=dice.chance(0.3))
    exact, exact_lse = attention(q, stored, indices, 0.13523378)
    assert_near(out, exact, TOLERANCES[half])
    assert not out[(indices < 0).all(-1)].any()
    torch.testing.assert_close(lse.double(), exact_lse, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("heads", [4, 64])
def test_an_empty_list_gives_zeros_and_a_bad_slot_fails_the_job(heads, device):
    cache = torch.randn(2, 16, 576, device=device).bfloat16()
    q, indices = cache.new_ones(3, 2, heads, 576), cache.new_zeros(3, 2, 70, dtype=torch.int32)
    out, lse = bsk.sparse_mla_decode(q, cache, indices[..., :0], 0.1)
    assert (out.any(), lse.unique().tolist()) == (False, [-torch.inf])

    def run(lists):
        out, _ = bsk.sparse_mla_decode(q, cache, lists, 0.1)
        out.cpu()
        bsk.check()
        return out

    for slot in 32, -2:
        indices[2, 1, 69] = slot
        with pytest.raises(bsk.Error, match=f"token 5 has slot {slot}, outside the cache's 32"):
            run(indices)
    assert relative_error(run(indices[..., :69]), cache[0, 0, :512].expand(3, 2, heads, -1)) < 1e-6
    with pytest.raises(bsk.Error, match=r"indices is \[3, 1, 70\], but must be \[3, 2, 70\]"):
        run(indices[:, :1])
    with pytest.raises(bsk.Error, match="the limit is 32768 slots"):
        run(indices[..., :1].expand(3, 2, 32769))


@pytest.mark.parametrize(("heads", "width"), [(16, 576), (128, 576), (128, 656), (40, 352)])
def test_a_sequences_bits_do_not_depend_on_its_batch_or_its_table(heads, width, device):
    longest = 9000 if device == "cuda" else 70
    cache, _ = stored_cache(torch.randn(1024, 576, device=device).bfloat16(), width, 64)
    table = torch.randint(16, (20, longest // 64 + 40), dtype=torch.int32, device=device)
    lengths = torch.randint(longest, (20,), dtype=torch.int32, device=device)
    q = torch.randn(20, 1, heads, 576, device=device).bfloat16()
    few = bsk.mla_decode(q[:8], cache, table[:8], lengths[:8], 0.1)
    many = bsk.mla_decode(q, cache, table, lengths, 0.1, batch_invariant=True)
    for own in (slice(b, b + 1) for b in (0, 7, 19)):
        alone = bsk.mla_decode(q[own], cache, table[own, :-39], lengths[own], 0.1)
        for batch in (few, many)[own.start > 7 :]:
            assert all(map(same_bits, alone, (result[own] for result in batch)))


def paging(dice, lengths, page_size, device):
    """A page table, and each sequence's slots."""
    pages = max(lengths) // page_size + dice.randint(1, 3)
    table = torch.randperm(len(lengths) * pages, device=device).int().view(len(lengths), pages)
    return table, (table[..., None] * page_size + torch.arange(page_size, device=device)).flatten(1)


@random_cases(on_cpu=20, on_gpu=100)
def test_the_indexers_scores(device, seed):
    dice = Dice(seed)
    half, page_size = dice.choice(list(TOLERANCES)), dice.choice([1, 16, 64, 100])
    heads, channels = dice.choice([64, dice.length(128)]), dice.choice([128, 128, 64, 8, 104])
    most_batch, longest = (50, 5000) if device == "cuda" else (3, 150)
    lengths = [
        dice.choice([0, *[dice.length(longest)] * 5]) for _ in range(dice.length(most_batch))
    ]
    table, slots = paging(dice, lengths, page_size, device)
    tokens, cache_dtype = dice.choice([1, 1, 3]), dice.choice([half, FP8])
    keys = torch.randn(table.numel(), page_size, channels, device=device).to(cache_dtype)
    scales = torch.rand(keys.shape[:2], device=device) if dice.chance(0.5) else None
    q = torch.randn(len(lengths), tokens, heads, channels, device=device).to(half)
    weights = torch.randn(q.shape[:3], device=device).to(dice.choice([half, torch.float32]))
    lengths = torch.tensor(lengths, dtype=torch.int32, device=device)
    scores = bsk.indexer_scores(
        dice.laid_out(q), dice.laid_out(weights), keys, table, lengths, 0.3, k_scales=scales
    )

    stored = keys.double() * (1 if scales is None else scales[..., None])
    logits = 0.3 * torch.einsum("bthc,bkc->bthk", q.double(), stored.flatten(0, 1)[slots])
    exact = (logits.relu() * weights[..., None]).sum(2)
    visible = lengths[:, None] - torch.arange(tokens, device=device).flip(0)
    exact[torch.arange(slots.shape[1], device=device) >= visible[..., None]] = -torch.inf
    torch.testing.assert_close(scores.double(), exact, atol=1e-4, rtol=1e-5)


@random_cases(on_cpu=30, on_gpu=150)
def test_top_k(device, seed):
    dice = Dice(seed)
    longest, page_size = 40000 if device == "cuda" else 300, dice.choice([1, 48, 64])
    lengths = [dice.choice([0, *[dice.length(longest)] * 5]) for _ in range(dice.length(4))]
    table, slots = paging(dice, lengths, page_size, device)
    scores = torch.randn(len(lengths), dice.choice([1, 3]), slots.shape[1], device=device)
    scores = scores.round(decimals=dice.choice([0, 1, 9])).to(
        dice.choice([*TOLERANCES, torch.float32])
    )
    scores[torch.rand_like(scores) < dice.choice([0, 0.1, 0.999])] = -torch.inf
    scores[torch.rand_like(scores) < dice.choice([0, 0.01])] = torch.nan
    k, options = dice.choice([2048, dice.length(longest)]), {}
    allowed = scores.cpu().float() + 0.0  # which has no -0.0
    if dice.chance(0.7):
        options["lengths"] = torch.tensor(lengths, dtype=torch.int32, device=device)
        for own, length in zip(allowed, lengths, strict=True):
            own[:, length:] = -torch.inf
    if dice.chance(0.5):
        options |= {"page_table": table, "page_size": page_size}
    found = bsk.top_k(dice.laid_out(scores), k, **options).cpu()

    values, order = (own[..., :k] for own in allowed.sort(descending=True, stable=True))
    for b, t in torch.ones(scores.shape[:2]).nonzero():
        chosen = order[b, t][values[b, t] != -torch.inf].sort().values
        expected = (slots[b].cpu()[chosen] if "page_table" in options else chosen).tolist()
        assert found[b, t].tolist() == expected + [-1] * (k - len(expected))


def test_the_indexers_bad_operands_are_named(device):
    def assert_fails(cause, call, *arguments, **options):
        def run():
            call(*arguments, **options).cpu()
            bsk.check()

        with pytest.raises(bsk.Error, match=cause):
            run()

    q, keys = (torch.ones(shape, device=device).half() for shape in ((1, 1, 2, 8), (2, 16, 8)))
    table, lengths = (torch.tensor(own, device=device).int() for own in ([[0, -1]], [17]))
    scoring, scores = (bsk.indexer_scores, q, q[..., 0], keys), torch.ones(1, 1, 40, device=device)
    assert_fails("sequence 0 uses page -1", *scoring, table, lengths, 1)
    assert_fails("length 34, outside the 0 to 32", *scoring, table, 2 * lengths, 1)
    assert_fails(r"k_scales is \[1, 2\]", *scoring, table, lengths, 1, k_scales=table.float())
    paged = {"page_table": table, "page_size": 16}
    assert_fails("sequence 0 uses page -1", bsk.top_k, scores, 20, lengths=lengths, **paged)
    assert_fails("length 51, outside the 0 to 40", bsk.top_k, scores, 2, lengths=3 * lengths)
    assert_fails("pages for only 32 positions", bsk.top_k, scores, 2, **paged)
    assert_fails("both page_table and page_size", bsk.top_k, scores, 2, page_table=table)


def turned(vectors, cos_sin, interleaved):
    pairs = vectors.double().unflatten(-1, (32, 2) if interleaved else (2, 32))
    x, y = pairs.unbind(-1 if interleaved else -2)
    cos, sin = cos_sin.double().chunk(2, -1)
    return torch.stack([x * cos - y * sin, y * cos + x * sin], -1 if interleaved else -2).flatten(
        -2
    )


@random_cases(on_cpu=20, on_gpu=80)
def test_rope_and_the_append(device, seed):
    dice = Dice(seed)
    half, width = dice.choice(list(TOLERANCES)), dice.choice([576, 656, 352])
    page_size, tokens = dice.choice([1, 16, 48]), dice.choice([1, 1, 3, 70])
    lengths = [dice.randint(0, 90) for _ in range(dice.length(5))]
    table, slots = paging(dice, lengths, page_size, device)
    kv = torch.randn(len(lengths), tokens, 576, device=device).to(half)
    q = torch.randn(*kv.shape[:2], dice.length(128), 80, device=device).to(half)
    cos_sin = torch.randn(90, 64, device=device).to(dice.choice([half, torch.float32]))
    gain = torch.randn(512, device=device).to(half) if dice.chance(0.7) else None
    cache = kv.new_zeros(
        (table.numel(), page_size, width), dtype=half if width == 576 else torch.uint8
    )
    lengths, interleaved = torch.tensor(lengths, device=device).int(), dice.chance(0.5)
    given_q, has_q = q.clone(), dice.chance(0.8)
    bsk.mla_rope_append(
        given_q[..., 16:] if has_q else None,
        **halves(dice, kv, "kv"),
        cos_sin=dice.laid_out(cos_sin),
        cache=cache,
        page_table=table,
        lengths=lengths,
        interleaved=interleaved,
        gain=gain,
        epsilon=0.1,
    )

    positions = lengths[:, None] - tokens + torch.arange(tokens, device=device)
    is_real, exact_q = positions >= 0, q.double()
    rows = cos_sin[positions[is_real]]
    if has_q:
        exact_q[is_real, :, 16:] = turned(q[is_real][..., 16:], rows[:, None], interleaved)
    torch.testing.assert_close(given_q, exact_q.to(half))
    latent, rope = kv[is_real].double().split([512, 64], 1)
    if gain is not None:
        latent = gain * latent / (latent.square().mean(1, keepdim=True) + 0.1).sqrt()
    expected = torch.zeros_like(cache)
    own_slots = slots.gather(1, positions.clamp_min(0))[is_real]
    bsk.mla_append(
        torch.cat([latent, turned(rope, rows, interleaved)], 1).to(half), own_slots, expected
    )
    assert (cache == expected).float().mean() > 0.998  # the rest round the other way
    assert_near(stored_values(cache), stored_values(expected), 5e-3)


def test_ropes_bad_operands_are_named(device):
    def assert_fails(cause, **changes):
        def run():
            bsk.mla_rope_append(**operands | changes)
            cache.cpu()
            bsk.check()

        with pytest.raises(bsk.Error, match=cause):
            run()

    cache, one = torch.zeros(2, 16, 576, device=device).half(), torch.ones(1, device=device).int()
    operands = {"q_rope": None, "kv": cache[:1, :1].clone(), "cos_sin": cache[0, :4, :64].clone()}
    operands |= {"cache": cache, "page_table": one[None], "lengths": one}
    assert_fails("a token at 4, outside cos_sin's 4 rows", lengths=5 * one)
    assert_fails("sequence 0 uses page 2", page_table=2 * one[None])
    assert_fails("length 17, outside the 0 to 16", lengths=17 * one)
    assert_fails("kv overlaps the cache", kv=cache[:1, :1])
    assert_fails(r"cos_sin is \[4, 32\]", cos_sin=operands["cos_sin"][:, :32])
    assert_fails(r"q_rope is \[1, 1, 2, 32\]", q_rope=cache.new_zeros(1, 1, 2, 32))


@pytest.mark.parametrize("width", [5, 128, 5000])
def test_layer_norm(width, device):
    x = 100 + torch.randn(3, width, device=device)
    gain, bias = torch.randn(2, width, device=device).half()
    for vectors in (gain, bias), (None, None):
        exact = [None if own is None else own.double() for own in vectors]
        expected = torch.nn.functional.layer_norm(x.double(), [width], *exact, eps=0.1)
        assert relative_error(bsk.layer_norm(x, *vectors, 0.1), expected) < 2e-5
    with pytest.raises(bsk.Error, match=r"bias is \[4\], but y is"):
        bsk.layer_norm(x, gain, bias[:4], 0.1)
