"""RoPE with the append, and grouped-query attention, against FP64."""

import random

import blackwellsparsek as bsk
import pytest
import torch
from conftest import HAS_GPU, needs_gpu, relative_error

FP8 = torch.float8_e4m3fn


def paged(lengths, page_size, kv_heads, channels, dtype, by_head=False):
    """Two caches full of NaN, and a shuffled page table that has -1 where it is not needed."""
    needed = [-(-length // page_size) for length in lengths]
    pages = torch.randperm(sum(needed) + 2).int().split([*needed, 2])
    table = torch.full((len(lengths), max(needed) + 1), -1, dtype=torch.int32)
    for row, own in zip(table, pages, strict=False):
        row[: len(own)] = own
    caches = torch.full((sum(needed) + 2, 2, page_size, kv_heads, channels), torch.nan).to(dtype)
    if by_head:
        caches = caches.transpose(2, 3).contiguous().transpose(2, 3)
    return caches[:, 0], caches[:, 1], table, torch.tensor(lengths, dtype=torch.int32)


def places(table, page_size, first, end):
    positions = torch.arange(first, end)
    return table[positions // page_size].long(), positions % page_size


def rotated(x, cos_sin, interleaved):
    """Each pair is a complex number. x is [tokens, heads, channels]."""
    turn = torch.complex(*cos_sin.double().chunk(2, 1))[:, None]
    count = 2 * turn.shape[-1]
    pairs = (x[..., :count:2], x[..., 1:count:2]) if interleaved else x[..., :count].chunk(2, -1)
    turned = torch.view_as_real(torch.complex(*pairs) * turn)
    return torch.cat([(turned if interleaved else turned.mT).flatten(-2), x[..., count:]], -1)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_append(seed, random_mode):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype, channels = draw.choice([torch.float16, torch.bfloat16]), draw.choice([8, 64, 128, 256])
    kv_heads, group, page_size = draw.choice([1, 3]), draw.choice([1, 5]), draw.choice([1, 7, 16])
    tokens = 400 if seed == 0 else draw.choice([1, 4])  # the first has more than one part
    lengths = [tokens + 20, 0, tokens - 1, tokens]
    scales = {"k_scale": 0.02, "v_scale": 0.3} if seed % 3 == 1 else {}
    cache = paged(lengths, page_size, kv_heads, channels, FP8 if scales else dtype, seed % 2)
    qkv = torch.randn(4, tokens, (group + 2) * kv_heads, channels).to(dtype)
    q, k, v = qkv.tensor_split([-2 * kv_heads, -kv_heads], dim=2)
    given = q.double(), k.double(), v.double()
    cos_sin = torch.randn(tokens + 20, draw.choice([channels, channels // 2]))
    gains = {"q_gain": torch.randn(channels), "k_gain": torch.randn(channels).half()}
    norms = gains | {"epsilon": 0.25} if draw.random() < 0.5 else {}
    interleaved = draw.random() < 0.5
    bsk.rope_append(q, k, v, cos_sin, *cache, interleaved=interleaved, **norms, **scales)

    def assert_rounded(got, exact, scale=1.0):
        kind = torch.finfo(got.dtype)
        exact = (exact / scale).clamp(kind.min, kind.max)
        torch.testing.assert_close(got.double(), exact, rtol=kind.eps / 2, atol=kind.tiny + 1e-5)

    for i, length in enumerate(lengths):
        first = max(length - tokens, 0)
        padding = tokens - (length - first)
        exact = [each[i, padding:] for each in given]
        for j, gain in enumerate(gains.values()):
            if norms:
                exact[j] = exact[j] * (exact[j].square().mean(-1, True) + 0.25).rsqrt() * gain
            exact[j] = rotated(exact[j], cos_sin[first:length], interleaved)
        assert torch.equal(q[i, :padding].double(), given[0][i, :padding])
        assert_rounded(q[i, padding:], exact[0])
        at = places(cache[2][i], page_size, first, length)
        assert_rounded(cache[0][at], exact[1], scales.get("k_scale", 1))
        assert_rounded(cache[1][at], exact[2], scales.get("v_scale", 1))
    written = sum(min(length, tokens) for length in lengths) * kv_heads * channels
    assert [int(own.float().isfinite().sum()) for own in cache[:2]] == [written, written]


def exact_attention(q, k, v, scale, window, sinks):
    """For one sequence. Each is [tokens, heads, channels]."""
    k, v = (own.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for own in (k, v))
    behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    logits = scale * torch.einsum("thc,khc->htk", q.double(), k)
    logits = logits.where((behind >= 0) & (behind < (window or len(k))), -torch.inf)
    extra = torch.full((q.shape[1],), -torch.inf) if sinks is None else sinks
    logits = torch.cat([logits, extra.double()[:, None, None].expand(-1, len(q), 1)], dim=2)
    return torch.einsum("htk,khc->thc", logits.softmax(2).nan_to_num()[..., :-1], v)


def assert_attends(q, cache, window, has_sinks, scales):
    """It first fills the sequences' places in the caches."""
    sinks = 2 * torch.randn(q.shape[2]) if has_sinks else None
    exact = []
    for own, row, length in zip(q, cache[2], cache[3].tolist(), strict=True):
        at, values = places(row, cache[0].shape[1], 0, length), []
        for pages, name in zip(cache, ("k_scale", "v_scale"), strict=False):
            pages[at] = torch.randn(length, *pages.shape[2:]).to(pages.dtype)
            values.append(pages[at].double() * scales.get(name, 1))
        exact.append(exact_attention(own, *values, 0.2, window, sinks))
    out = bsk.gqa_decode(q, *cache, 0.2, window=window, sinks=sinks, **scales)
    assert relative_error(out, torch.stack(exact)) < torch.finfo(q.dtype).eps / 2


@pytest.mark.parametrize("seed", range(40))
def test_a_random_decode(seed, random_mode):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype, channels = draw.choice([torch.float16, torch.bfloat16]), draw.choice([8, 64, 128, 256])
    kv_heads, group, page_size = draw.choice([1, 3]), draw.choice([1, 7]), draw.choice([1, 7, 16])
    tokens, window = draw.choice([1, 3, 16]), draw.choice([None, 1, 9])
    lengths = [draw.randint(1, 3) for _ in range(130)] if seed == 0 else [40, 0, tokens - 1, tokens]
    scales = {"k_scale": 0.5, "v_scale": 3.0} if seed % 3 == 1 else {}
    cache = paged(lengths, page_size, kv_heads, channels, FP8 if scales else dtype, seed % 2)
    q = torch.randn(len(lengths), group * kv_heads, tokens, channels).to(dtype).transpose(1, 2)
    assert_attends(q, cache, window, draw.random() < 0.5, scales)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=needs_gpu) for n in range(2, 80))])
def test_long_and_uneven_sequences(seed, random_mode):
    """A GPU splits their keys in many ways."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype, channels = draw.choice([torch.float16, torch.bfloat16]), draw.choice([40, 64, 128, 256])
    kv_heads, group = draw.choice([1, 2, 8]), draw.choice([1, 4, 12]) if HAS_GPU else 1
    tokens, window = draw.choice([1, 1, 5]), draw.choice([None, None, 100, 5000])
    longest = draw.choice([200, 1500, 20000]) if HAS_GPU else 300
    others = draw.choice([0, 3, 40])
    lengths = [longest, *(draw.randint(0, min(longest, 700)) for _ in range(others))]
    scales = {"k_scale": 0.5, "v_scale": 3.0} if seed % 3 == 1 else {}
    with torch.device("cuda" if HAS_GPU else "cpu"):
        page_size = draw.choice([1, 16, 100])
        cache = paged(lengths, page_size, kv_heads, channels, FP8 if scales else dtype, seed % 2)
        q = torch.randn(len(lengths), tokens, group * kv_heads, channels).to(dtype)
        assert_attends(q, cache, window, draw.random() < 0.5, scales)


@pytest.mark.parametrize("dtype", [torch.bfloat16, FP8])
@pytest.mark.parametrize("which", [0, 1])
def test_a_nan_in_the_cache_reaches_its_own_sequence(dtype, which):
    cache = paged([300, 300], 4, 1, 64, dtype)
    for pages in cache[:2]:
        pages.copy_(torch.randn(pages.shape))
    cache[which][cache[2][1, 50], 3, 0, 9:10] = torch.tensor([torch.nan]).to(dtype)
    out = bsk.gqa_decode(torch.randn(2, 1, 2, 64).bfloat16(), *cache, 0.1)
    assert out[0].isfinite().all()
    assert out[1, ..., 9].isnan().all()


def small():
    k_cache, v_cache, table, lengths = paged([5, 3], 4, 2, 8, torch.float16)
    q, k, v = (torch.randn(2, 1, heads, 8).half() for heads in (4, 2, 2))
    cache = {"k_cache": k_cache.zero_(), "v_cache": v_cache.zero_(), "page_table": table}
    return {"q": q, **cache, "lengths": lengths}, {"k": k, "v": v, "cos_sin": torch.ones(5, 8)}


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lengths": int32(5, 13)}, "sequence 1 has length 13, outside the 0 to 12"),
        ({"lengths": int32(-1, 3)}, "sequence 0 has length -1"),
        ({"lengths": int32(5, 5)}, "sequence 1 uses page -1, outside the cache's 5 pages"),
        ({"page_table": int32([0, 1], [5, 0])}, "sequence 1 uses page 5"),
        ({"page_table": int32([0, 1])}, r"page_table is \[1, 2\], but must be \[batch, pages\]"),
        ({"lengths": int32(1)}, r"must be \[batch\], which is \[2\]"),
        ({"q": torch.zeros(2, 1, 3, 8).half()}, "the cache's heads must divide q's"),
        ({"q": torch.zeros(2, 1, 4, 4).half()}, "a multiple of 8"),
        ({"q": torch.zeros(2, 1, 4, 8).bfloat16()}, "k_cache is f16, but must be bf16 or"),
        ({"v_cache": torch.zeros(5, 4, 1, 8).half()}, "must be as k_cache is"),
        ({"v_cache": torch.zeros(5, 4, 2, 9).half()[..., :8]}, "start at a multiple of 8"),
        ({"k_scale": 2}, "k_cache has a scale of 2"),
    ],
)
def test_both_jobs_name_what_is_wrong(change, cause):
    common, new = small()
    with pytest.raises(bsk.Error, match=cause):
        bsk.rope_append(**common | new | change)
    with pytest.raises(bsk.Error, match=cause):
        bsk.gqa_decode(**common | change, scale=1)


def test_each_job_names_what_is_wrong():
    common, new = small()
    for change, cause in [
        ({"cos_sin": torch.ones(4, 8)}, "sequence 0 has a token at 4, outside cos_sin's 4 rows"),
        ({"cos_sin": torch.ones(5, 10)}, "a cosine and a sine for each pair"),
        ({"k": common["q"]}, r"k is \[2, 1, 4, 8\], but must be"),
        ({"v": common["v_cache"][:2, :1]}, "v overlaps a cache"),
        ({"q_gain": torch.ones(4)}, r"q_gain is \[4\]"),
        ({"epsilon": -1}, "epsilon is -1"),
    ]:
        with pytest.raises(bsk.Error, match=cause):
            bsk.rope_append(**common | new | change)
    for change, cause in [
        ({"q": torch.zeros(2, 17, 4, 8).half()}, "the limit is 16 tokens"),
        ({"sinks": torch.ones(2)}, r"must be \[heads\]"),
        ({"scale": torch.nan}, "must be finite"),
        ({"window": 0}, "window is 0"),
    ]:
        with pytest.raises((bsk.Error, ValueError), match=cause):
            bsk.gqa_decode(**common | {"scale": 1} | change)


def test_without_a_table_nothing_turns():
    common, new = small()
    before = common["q"].clone()
    bsk.rope_append(**common | new | {"cos_sin": None})
    assert torch.equal(common["q"], before)
    assert torch.equal(common["k_cache"][common["page_table"][1, 0], 2], new["k"][1, 0])
