"""Multi-head latent attention, for decoding.

A vector of 576 channels is 512 latent ones, then 64 for RoPE. Give it whole, or give the 512 and
put the 64 in the argument named `..._rope`. A cache is [pages, page size, channels]: 576 in the
queries' type, or in uint8 656 for FP8 or 352 for NVFP4. The FP8 one may also be float8_e4m3fn. A
cache may have FlashMLA's head axis of 1.
"""

import torch

from ._autograd import check_writable, without_gradient
from ._dispatch import operator
from ._mode import without_weight
from ._structs import JobType, address_of
from ._weight import Weight, weight_by_key
from ._work import Encoder, Work

_MLA_APPEND = JobType("mla_append")
_MLA_DECODE = JobType("mla_decode")
_MLA_STEP = JobType("mla_step")
_MLA_ROPE_APPEND = JobType("mla_rope_append")
_SPARSE_MLA_DECODE = JobType("sparse_mla_decode")

LATENT, ROPE = 512, 64
TOKEN_BYTES = {"fp8": 656, "nvfp4": 352}
MOST_TOKENS, MOST_HEADS, MOST_SLOTS = 8, 128, 1 << 15  # of a sequence's queries, and of a list
BATCH_INVARIANT, NO_WAIT = 2, 4


def _pages(cache: torch.Tensor | None) -> torch.Tensor | None:
    if cache is None:
        return None
    if cache.dtype == torch.float8_e4m3fn and cache.shape[-1:] == (TOKEN_BYTES["fp8"],):
        cache = cache.view(torch.uint8)
    return cache.squeeze(2) if cache.dim() == 4 else cache


def _prepare_to_overwrite(cache: torch.Tensor, cache_rope: torch.Tensor | None) -> None:
    """No gradient may flow to what an append replaces."""
    for name, tensor in (("cache", cache), ("cache_rope", cache_rope)):
        if tensor is not None and tensor.requires_grad:
            check_writable(name, tensor)
            without_gradient(tensor, tensor)


def _check_queries(q: torch.Tensor) -> None:
    if q.dim() != 4:
        raise ValueError(f"q is {list(q.shape)}, but must be [batch, tokens, heads, channels]")


@operator("cache", "cache_rope")
def _mla_append(
    kv: torch.Tensor,
    kv_rope: torch.Tensor | None,
    slots: torch.Tensor,
    cache: torch.Tensor,
    cache_rope: torch.Tensor | None,
    direct: bool | None = None,
) -> Work:
    inputs, outputs = (kv, kv_rope, slots), (_pages(cache), _pages(cache_rope))

    def encode(encoder: Encoder) -> None:
        encoder.jobs.append(_MLA_APPEND.pack(*map(encoder.tensor, inputs + outputs)))

    return Work(None, without_weight(direct), inputs, outputs, encode, slots, outputs)


def mla_append(
    kv: torch.Tensor,
    slots: torch.Tensor,
    cache: torch.Tensor,
    *,
    kv_rope: torch.Tensor | None = None,
    cache_rope: torch.Tensor | None = None,
    direct: bool | None = None,
) -> None:
    """Writes tokens into the cache, quantising them if it is quantised.

    `kv` is [batch,] tokens, channels. A slot is page * page size + place, or -1 to skip the token.
    """
    _prepare_to_overwrite(cache, cache_rope)
    _mla_append(kv.detach(), kv_rope, slots, cache, cache_rope, direct)


@operator("q_rope", "cache", "cache_rope")
def _mla_rope_append(
    q_rope: torch.Tensor | None,
    kv: torch.Tensor,
    kv_rope: torch.Tensor | None,
    cos_sin: torch.Tensor,
    cache: torch.Tensor,
    cache_rope: torch.Tensor | None,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    gain: torch.Tensor | None,
    epsilon: float,
    interleaved: bool,
    direct: bool | None = None,
) -> Work:
    caches = _pages(cache), _pages(cache_rope)
    operands = q_rope, kv, kv_rope, cos_sin, *caches, page_table, lengths, gain

    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, operands)
        encoder.jobs.append(_MLA_ROPE_APPEND.pack(*tensors, epsilon, interleaved))

    inputs = kv, kv_rope, cos_sin, page_table, lengths, gain
    return Work(None, without_weight(direct), inputs, (q_rope, *caches), encode)


def mla_rope_append(
    q_rope: torch.Tensor | None,
    kv: torch.Tensor,
    cos_sin: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    interleaved: bool = False,
    gain: torch.Tensor | None = None,
    epsilon: float = 0.0,
    kv_rope: torch.Tensor | None = None,
    cache_rope: torch.Tensor | None = None,
    direct: bool | None = None,
) -> None:
    """Applies RoPE to q_rope in place, and to each new token on its way into the cache.

    Args:
        q_rope: [batch, tokens, heads, 64], or None.
        kv: [batch, tokens, channels].
        gain, epsilon: for an RMSNorm of the latent channels.

    The other arguments are as for rope_append(). DeepSeek's RoPE is `interleaved`.
    """
    for name, tensor in ("q_rope", q_rope), ("cache", cache), ("cache_rope", cache_rope):
        check_writable(name, tensor)
    paged = cache, cache_rope, page_table, lengths
    _mla_rope_append(
        q_rope, kv, kv_rope, cos_sin, *paged, gain, float(epsilon), interleaved, direct
    )


def _room_for_results(q: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    _check_queries(q)
    batch, tokens, heads, _ = q.shape
    lse = q.new_empty((batch, heads, tokens), dtype=torch.float32)
    return q.new_empty((batch, tokens, heads, LATENT)), lse


@operator("out", "lse")
def _mla_decode(
    q: torch.Tensor,
    q_rope: torch.Tensor | None,
    cache: torch.Tensor,
    cache_rope: torch.Tensor | None,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    scale: float,
    causal: bool,
    direct: bool | None = None,
    flags: int = 0,
) -> Work:
    inputs = (q, q_rope, _pages(cache), _pages(cache_rope), page_table, lengths)

    def encode(encoder: Encoder) -> None:
        encoder.jobs.append(
            _MLA_DECODE.pack(*map(encoder.tensor, (*inputs, out, lse)), scale, causal | flags)
        )

    return Work(None, without_weight(direct), inputs, (out, lse), encode)


def mla_decode(
    q: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
    causal: bool = True,
    *,
    q_rope: torch.Tensor | None = None,
    cache_rope: torch.Tensor | None = None,
    batch_invariant: bool = False,
    direct: bool | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns out [batch, tokens, heads, 512], and lse [batch, heads, tokens] in base e.

    `q` is [batch, tokens, heads, channels]. `page_table` and `lengths` are int32, and the lengths
    count the query tokens. `scale` is the model's own, which is seldom 576 ** -0.5.

    With `batch_invariant`, a sequence's bits do not depend on the rest of even a large batch.
    """
    out, lse = _room_for_results(q)
    sources = (q, q_rope, cache, cache_rope)
    flags = BATCH_INVARIANT * batch_invariant
    _mla_decode(*sources, page_table, lengths, out, lse, scale, causal, direct, flags)
    return without_gradient(out, *sources), without_gradient(lse, *sources)


@operator("out", "lse")
def _sparse_mla_decode(
    q: torch.Tensor,
    q_rope: torch.Tensor | None,
    cache: torch.Tensor,
    cache_rope: torch.Tensor | None,
    indices: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    scale: float,
    flags: int,
    direct: bool | None = None,
) -> Work:
    inputs = (q, q_rope, _pages(cache), _pages(cache_rope), indices)

    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (*inputs, out, lse))
        encoder.jobs.append(_SPARSE_MLA_DECODE.pack(*tensors, scale, flags))

    return Work(None, without_weight(direct), inputs, (out, lse), encode)


def sparse_mla_decode(
    q: torch.Tensor,
    cache: torch.Tensor,
    indices: torch.Tensor,
    scale: float,
    *,
    q_rope: torch.Tensor | None = None,
    cache_rope: torch.Tensor | None = None,
    batch_invariant: bool = False,
    direct: bool | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """As mla_decode(), but each query token attends to its own list of slots.

    `indices` is [batch, tokens, k], in int32. A slot is page * page size + place, and -1 is
    skipped. A token with none gets zeros, and an lse of -inf.
    """
    out, lse = _room_for_results(q)
    sources = (q, q_rope, cache, cache_rope)
    flags = BATCH_INVARIANT * batch_invariant
    _sparse_mla_decode(*sources, indices, out, lse, float(scale), flags, direct)
    return without_gradient(out, *sources), without_gradient(lse, *sources)


@operator("cache", "cache_rope", "y")
def _mla_step(
    q: torch.Tensor,
    q_rope: torch.Tensor,
    kv: torch.Tensor,
    kv_rope: torch.Tensor | None,
    slots: torch.Tensor,
    cache: torch.Tensor,
    cache_rope: torch.Tensor | None,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    uk_key: int,
    uv_key: int,
    y: torch.Tensor,
    scale: float,
) -> Work:
    w_uk, w_uv = weight_by_key(uk_key), weight_by_key(uv_key)
    if w_uk._connection is not w_uv._connection:
        raise ValueError("w_uk and w_uv must be on one device of one daemon")
    caches = (_pages(cache), _pages(cache_rope))
    absorbed, attended = q.new_empty((2, *q.shape[:3], LATENT))
    appended = (kv, kv_rope, slots, *caches)
    decoded = (absorbed, q_rope, *caches, page_table, lengths, attended, None)

    def encode(encoder: Encoder) -> None:
        append = _MLA_APPEND.pack(*map(encoder.tensor, appended))
        decode = _MLA_DECODE.pack(*map(encoder.tensor, decoded), scale, True)
        encoder.kept += (append, decode)
        encoder.jobs.append(
            _MLA_STEP.pack(
                address_of(append),
                address_of(decode),
                w_uk._handle,
                w_uv._handle,
                encoder.tensor(q),
                encoder.tensor(y),
            )
        )

    inputs, direct = (q, *appended, *decoded), w_uk.direct and w_uv.direct
    return Work(w_uk._connection, direct, inputs, (*caches, y), encode, slots, caches)


def mla_step(
    q: torch.Tensor,
    q_rope: torch.Tensor,
    kv: torch.Tensor,
    slots: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    w_uk: Weight,
    w_uv: Weight,
    scale: float,
    *,
    kv_rope: torch.Tensor | None = None,
    cache_rope: torch.Tensor | None = None,
) -> torch.Tensor:
    """A layer's whole step in one hand-off: the append, W_UK, a causal decode, and W_UV.

    `q` is [batch, tokens, heads, width], `w_uk` [heads, 512, width] and `w_uv` [heads, out, 512].
    Returns [batch, tokens, heads, out]. It runs direct if both weights are direct.
    """
    _check_queries(q)
    _prepare_to_overwrite(cache, cache_rope)
    y = q.new_empty((*q.shape[:3], w_uv.shape[-2]))
    _mla_step(
        q,
        q_rope,
        kv,
        kv_rope,
        slots,
        cache,
        cache_rope,
        page_table,
        lengths,
        w_uk._key,
        w_uv._key,
        y,
        scale,
    )
    return without_gradient(y, q, q_rope, kv, kv_rope, cache, cache_rope)
