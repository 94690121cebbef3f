"""Runs DeepSeek's attention on its latent cache, through transformers' AttentionInterface.

transformers would expand the whole cache to keys and values in each step. Here the modules pass on
their latents instead, and they are expanded only for a prompt.
"""

import functools
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

from .._autograd import without_gradient
from .._gemm import in_16_bits
from .._matrix import HALVES
from .._mla import LATENT, MOST_SLOTS, MOST_TOKENS, ROPE, mla_decode, sparse_mla_decode
from .absorbed import halves_of, latent_attentions, times_heads
from .shared_tensor import SharedMatrix, define_layer_op, rows_in

_IMPLEMENTATION = "bsk_mla"


def use_latent_attention(model: Any) -> None:
    attentions = [module for _, module in latent_attentions(model)]
    weights = [module.kv_b_proj.weight for module in attentions]
    if all(isinstance(own, SharedMatrix) and halves_of(own.source.layer) for own in weights):
        for module in attentions:
            module.config._attn_implementation = _IMPLEMENTATION
            module.expand_kv = functools.partial(_keep_latents, module)


def _keep_latents(module: Any, latent: torch.Tensor, rope: torch.Tensor) -> Any:
    if module.config._attn_implementation == _IMPLEMENTATION:
        return latent, rope
    return type(module).expand_kv(module, latent, rope)


def _run(
    query: torch.Tensor,
    latent: torch.Tensor,
    rope: torch.Tensor,
    kv_b_proj: torch.Tensor,
    positions: torch.Tensor | None,
    scale: float,
    width: int,
) -> torch.Tensor:
    """The cache is taken as pages of 1. With no `positions`, attention is causal."""
    w_uk, w_uv = (half.weight for half in halves_of(rows_in(kv_b_proj).layer))
    assert w_uv.shape[-2] == width
    batch, _, length, _ = latent.shape
    q, q_rope = query.transpose(1, 2).contiguous().tensor_split([-ROPE], dim=3)
    operands = times_heads(in_16_bits(q, w_uk), w_uk, q.dtype), latent.reshape(-1, 1, LATENT)
    options: dict[str, Any] = {"q_rope": q_rope, "cache_rope": rope.reshape(-1, 1, ROPE)}
    slots = torch.arange(batch * length, dtype=torch.int32, device=q.device).view(batch, length)
    if positions is None:
        lengths = slots.new_full((batch,), length)
        out, _ = mla_decode(*operands, slots, lengths, scale, direct=w_uk.direct, **options)
    else:
        lists = torch.where(positions < 0, -1, positions + slots[:, None, :1]).int()
        out, _ = sparse_mla_decode(*operands, lists, scale, direct=w_uk.direct, **options)
    return times_heads(in_16_bits(out, w_uv), w_uv, q.dtype)


_LAYER_LATENT_ATTENTION = define_layer_op(
    "layer_latent_attention",
    "(Tensor query, Tensor latent, Tensor rope, Tensor kv_b_proj, Tensor? positions, float scale,"
    " SymInt width) -> Tensor",
    _run,
    lambda query, *others: query.new_empty((*query.transpose(1, 2).shape[:3], others[-1])),
)


def _is_plain(projection: Any) -> bool:
    """W_UK and W_UV would leave out an adapter or a hook."""
    has_hooks = projection._forward_hooks or projection._forward_pre_hooks
    is_linear = type(projection) is torch.nn.Linear
    return is_linear and isinstance(projection.weight, SharedMatrix) and not has_hooks


def _can_absorb(module: Any, query: torch.Tensor, length: int, mask: Any, indices: Any) -> bool:
    tokens = query.shape[2]
    if indices is not None:
        has_lists = indices.shape[-1] <= MOST_SLOTS
    elif mask is None:  # which for several tokens aligns them with the cache's start
        has_lists = tokens in (1, length)
    else:
        has_lists = mask.dtype == torch.bool and mask.shape[1] == 1 and length <= MOST_SLOTS
    return (
        has_lists
        and tokens <= MOST_TOKENS
        and query.dtype in HALVES
        and _is_plain(module.kv_b_proj)
    )


def _is_allowed(mask: torch.Tensor) -> torch.Tensor:
    return mask if mask.dtype == torch.bool else mask == 0


def _positions(query: torch.Tensor, length: int, mask: Any, indices: Any) -> torch.Tensor | None:
    """Those that each token attends to, as [batch, tokens, k], with -1 for none."""
    if mask is None:
        return indices  # type: ignore[no-any-return]
    allowed = _is_allowed(mask[:, 0, :, :length]).expand(len(query), query.shape[2], length)
    if indices is None:
        return torch.where(allowed, torch.arange(length, device=query.device), -1)
    return torch.where(allowed.gather(2, indices.long().clamp_min(0)), indices, -1)


def _forward(
    module: Any,
    query: torch.Tensor,
    latent: torch.Tensor,
    rope: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float,
    dropout: float = 0.0,
    indices: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """DeepSeek-V3.2 gives its indexer's choice as `indices`."""
    mask, length = attention_mask, latent.shape[2]
    if not dropout and _can_absorb(module, query, length, mask, indices):
        positions = _positions(query, length, mask, indices)
        y = _LAYER_LATENT_ATTENTION(
            query, latent, rope, module.kv_b_proj.weight, positions, scaling, module.v_head_dim
        )
        return without_gradient(y, query, latent, rope), None
    if indices is not None:
        chosen = _positions(query, length, mask, indices).long() + 1  # type: ignore[union-attr]
        mask = indices.new_zeros((*indices.shape[:2], length + 1), dtype=torch.bool)
        mask = mask.scatter(2, chosen, True)[:, None, :, 1:]
    key, value = type(module).expand_kv(module, latent, rope)
    return sdpa_attention_forward(
        module, query, key, value, mask, dropout=dropout, scaling=scaling, **options
    )


transformers.AttentionInterface.register(_IMPLEMENTATION, _forward)
AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
