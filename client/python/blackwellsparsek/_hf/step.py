"""The calls of one decoding step of a transformers model, from the last ids to the logits."""

from typing import Any

import torch

from .._embedding import _embedding
from .._gemm import activation_code, gate
from .._moe import _moe, moe_route
from .experts import ACTIVATIONS
from .step_cache import PagedCache
from .step_calls import Calls, activation_dtype, check_fusion


class Step:
    """The residual stays in FP32, and each layer adds to it in place."""

    def __init__(self, model: Any, cache: PagedCache) -> None:
        self._model, self._cache, self._calls = model, cache, Calls(activation_dtype(model))
        self._multiplier = getattr(model.model.layers[0], "residual_multiplier", 1.0)

    def logits(self, ids: torch.Tensor) -> torch.Tensor:
        body, calls = self._model.model, self._calls
        table = calls.weight(body.embed_tokens.weight)
        check_fusion(table, [body.embed_tokens])
        residual = self._cache.cos_sin.new_empty((len(ids), table.shape[1]))
        _embedding(ids, table._key, residual)
        scale = getattr(body, "embedding_multiplier", 1.0)  # which the first layer applies
        for index, layer in enumerate(body.layers):
            x = calls.norm(layer.input_layernorm, residual, scale)
            attended = self._cache.attend(calls, index, x)
            calls.linear([layer.self_attn.o_proj], attended, residual, self._multiplier, scale)
            scale = 1.0
            x = calls.norm(layer.post_attention_layernorm, residual)
            block = layer.mlp if hasattr(layer, "mlp") else layer.block_sparse_moe
            (self._experts if hasattr(block, "experts") else self._mlp)(block, x, residual)
        is_scaled = hasattr(self._model, "logits_scaling")
        alpha = 1 / self._model.config.logits_scaling if is_scaled else 1.0
        return calls.linear([self._model.lm_head], calls.norm(body.norm, residual), None, alpha)

    def _mlp(self, block: Any, x: torch.Tensor, residual: torch.Tensor) -> None:
        calls = self._calls
        sums = calls.linear([block.gate_proj, block.up_proj], x, None)
        inner = gate(sums, activation=ACTIVATIONS[type(block.act_fn)], out_dtype=calls.dtype)
        calls.linear([block.down_proj], inner, residual, self._multiplier, 1.0)

    def _experts(self, block: Any, x: torch.Tensor, residual: torch.Tensor) -> None:
        router, experts = block.gate if hasattr(block, "gate") else block.router, block.experts
        scale = self._multiplier * getattr(router, "routed_scaling_factor", 1.0)
        logits = self._calls.linear([router], x, None)
        routing = moe_route(logits, router.top_k, scale=scale, **_rule_of(router))
        gate_up, down = (
            self._calls.weight(own)._key for own in (experts.gate_up_proj, experts.down_proj)
        )
        activation = activation_code(ACTIVATIONS[type(experts.act_fn)])
        _moe(x, gate_up, down, *routing, None, None, activation, [1.0, 0.0, 0.0], 1.0, 0, residual)
        if hasattr(block, "shared_experts") and block.shared_experts.up_proj.out_features:
            self._mlp(block.shared_experts, x, residual)


def _rule_of(router: Any) -> dict[str, Any]:
    """As moe_route() takes it."""
    rule: dict[str, Any] = {"normalise": getattr(router, "norm_topk_prob", True)}
    method = getattr(router, "topk_method", None)  # DeepSeek-V2's
    if method is not None:
        rule["normalise"] = False
    if hasattr(router, "e_score_correction_bias"):
        rule |= {"scoring": "sigmoid", "bias": router.e_score_correction_bias}
    if hasattr(router, "num_group") and method != "greedy":
        rule |= {"groups": router.num_group, "top_groups": router.topk_group}
        rule["group_top_k"] = 1 if method else 2
    return rule
