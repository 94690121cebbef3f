"""Grouped-query attention on a paged cache: RoPE with the append, and the decode."""

import torch

from ._autograd import check_writable, without_gradient
from ._dispatch import operator
from ._mode import without_weight
from ._structs import JobType, check_count
from ._work import Encoder, Work

_ROPE_APPEND, _GQA_DECODE = JobType("rope_append"), JobType("gqa_decode")
_INTERLEAVED = 1


@operator("q", "k_cache", "v_cache")
def _rope_append(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor | None,
    cos_sin: torch.Tensor | None,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor | None,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    q_gain: torch.Tensor | None,
    k_gain: torch.Tensor | None,
    numbers: list[float],
    flags: int,
    direct: bool | None = None,
) -> Work:
    operands = q, k, v, cos_sin, k_cache, v_cache, page_table, lengths, q_gain, k_gain

    def encode(encoder: Encoder) -> None:
        encoder.jobs.append(_ROPE_APPEND.pack(*map(encoder.tensor, operands), *numbers, flags))

    inputs = k, v, cos_sin, page_table, lengths, q_gain, k_gain
    return Work(None, without_weight(direct), inputs, (q, k_cache, v_cache), encode)


def rope_append(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor | None,
    cos_sin: torch.Tensor | None,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor | None,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    interleaved: bool = False,
    q_gain: torch.Tensor | None = None,
    k_gain: torch.Tensor | None = None,
    epsilon: float = 0.0,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    direct: bool | None = None,
) -> None:
    """Applies RoPE to q in place, and to k on its way into the cache. v goes there as it is.

    Args:
        q: [batch, tokens, heads, channels]. k and v have the cache's heads. For a cache of keys
            alone, v and v_cache are None.
        cos_sin: [positions, rotated channels]: a cosine for each pair, and then a sine for each.
        k_cache, v_cache: [pages, page size, kv heads, channels], in q's type or in FP8.
        page_table: [batch, pages], in int32.
        lengths: [batch], in int32. They count these tokens, which are each sequence's last.
        interleaved: channels 2i and 2i + 1 are a pair, and not i and i + rotated / 2.
        q_gain, k_gain, epsilon: for an RMSNorm of each head, before RoPE.
        k_scale, v_scale: what an FP8 cache's codes are multiplied by.
        direct: as for linear().
    """
    for name, tensor in ("q", q), ("k_cache", k_cache), ("v_cache", v_cache):
        check_writable(name, tensor)
    cache = k_cache, v_cache, page_table, lengths
    numbers = [float(epsilon), float(k_scale), float(v_scale)]
    flags = _INTERLEAVED if interleaved else 0
    _rope_append(q, k, v, cos_sin, *cache, q_gain, k_gain, numbers, flags, direct)


@operator("out")
def _gqa_decode(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    out: torch.Tensor,
    sinks: torch.Tensor | None,
    scales: list[float],
    window: int,
    direct: bool | None = None,
) -> Work:
    inputs = q, k_cache, v_cache, page_table, lengths

    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (*inputs, out, sinks))
        encoder.jobs.append(_GQA_DECODE.pack(*tensors, *scales, window, 0))

    return Work(None, without_weight(direct), (*inputs, sinks), (out,), encode)


def gqa_decode(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
    *,
    window: int | None = None,
    sinks: torch.Tensor | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    direct: bool | None = None,
) -> torch.Tensor:
    """Causal attention for each sequence's last tokens. The result is shaped as q is.

    Args:
        scale: of the logits, which is usually channels ** -0.5.
        window: the most keys that a token sees, its own among them.
        sinks: [heads]. Each is one more logit in the softmax, with no value.

    The other arguments are as for rope_append().
    """
    out = q.new_empty(q.shape)
    scales = [float(scale), float(k_scale), float(v_scale)]
    keys = 0 if window is None else check_count("window", window)
    _gqa_decode(q, k_cache, v_cache, page_table, lengths, out, sinks, scales, keys, direct)
    return without_gradient(out, q, k_cache, v_cache, sinks)
