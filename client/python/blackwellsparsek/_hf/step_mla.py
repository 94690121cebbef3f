"""DeepSeek's latent attention in a decoding step, with V3.2's indexer."""

from typing import Any

import torch

from .._gemm import layer_norm
from .._gqa import rope_append
from .._indexer import indexer_scores, top_k
from .._mla import (
    LATENT,
    NO_WAIT,
    ROPE,
    TOKEN_BYTES,
    _mla_decode,
    _room_for_results,
    mla_rope_append,
    sparse_mla_decode,
)
from .absorbed import halves_of, times_heads
from .step_cache import PagedCache, new_rotary, rope_rows
from .step_calls import Calls


def _halves(attention: Any) -> list[Any]:
    return [layer.weight for layer in halves_of(attention.kv_b_proj.weight.source.layer)]


class Latents(PagedCache):
    PAGE_SIZE = 64

    def __init__(self, model: Any, lengths: list[int], new_tokens: int, format: str | None) -> None:
        super().__init__(model, lengths, new_tokens)
        attention = model.model.layers[0].self_attn
        w_uk = _halves(attention)[0]
        self._dtype, self._direct = w_uk.dtype, w_uk.direct
        token = (torch.uint8, TOKEN_BYTES[format]) if format else (self._dtype, LATENT + ROPE)
        self._latents = self.new_pages(*token)
        # While all of a sequence's tokens fit its list, the indexer has nothing to choose.
        indexer = getattr(attention, "indexer", None)
        chooses = indexer is not None and max(lengths) + new_tokens - 1 > indexer.index_topk
        self._keys = self.new_pages(self._dtype, 1, attention.indexer.head_dim) if chooses else None

    def fill(self, sequence: int, prompt: torch.Tensor) -> None:
        """It starts from the layers' inputs, since each transformers caches something else."""
        body, own = self.model.model, slice(sequence, sequence + 1)
        inputs = body(prompt, use_cache=False, output_hidden_states=True).hidden_states
        cos_sin = rope_rows(new_rotary(self.model), torch.arange(prompt.shape[1])).to(prompt.device)
        table = self.page_table[own], self.lengths[own]
        for index, layer in enumerate(body.layers):
            module, x = layer.self_attn, layer.input_layernorm(inputs[index])
            kv = module.kv_a_proj_with_mqa(x).to(self._dtype)
            self._append(index, None, kv, cos_sin, table)
            if self._keys is not None:
                k = module.indexer.k_norm(module.indexer.wk(x)).to(self._dtype)[:, :, None]
                self._append_key(index, k.clone(), k, cos_sin, table)

    def attend(self, calls: Calls, layer: int, x: torch.Tensor) -> torch.Tensor:
        module, table = self.model.model.layers[layer].self_attn, (self.page_table, self.lengths)
        first = module.q_proj if module.q_lora_rank is None else module.q_a_proj
        both = calls.linear([first, module.kv_a_proj_with_mqa], x, self._dtype)
        heads, kv = both.tensor_split([-LATENT - ROPE], dim=1)
        q_input = x
        if module.q_lora_rank is not None:
            q_input = calls.norm(module.q_a_layernorm, heads)
            heads = calls.linear([module.q_b_proj], q_input, self._dtype)
        q, q_rope = heads.view(len(x), 1, module.num_heads, -1).tensor_split([-ROPE], dim=3)
        self._append(layer, q_rope, kv[:, None], self.cos_sin, table)

        w_uk, w_uv = _halves(module)
        absorbed = times_heads(q, w_uk, self._dtype)
        cache, scale = self._latents[layer], module.scaling
        if self._keys is None:
            out, lse = _room_for_results(absorbed)
            _mla_decode(absorbed, q_rope, cache, None, *table, out, lse, scale, True, None, NO_WAIT)
        else:
            slots = self._choose(calls, layer, x, q_input)
            out, _ = sparse_mla_decode(absorbed, cache, slots, scale, q_rope=q_rope)
        return times_heads(out, w_uv, x.dtype).view(len(x), -1)

    def _choose(
        self, calls: Calls, layer: int, x: torch.Tensor, q_input: torch.Tensor
    ) -> torch.Tensor:
        """The slots that each token attends to."""
        assert self._keys is not None
        indexer = self.model.model.layers[layer].self_attn.indexer
        shape, norm = (len(x), 1, -1, indexer.head_dim), indexer.k_norm
        q = calls.linear([indexer.wq_b], q_input, self._dtype).view(shape)
        k = calls.linear([indexer.wk], x, None)
        k = layer_norm(k, norm.weight, norm.bias, norm.eps, out_dtype=self._dtype).view(shape)
        table = self.page_table, self.lengths
        self._append_key(layer, q, k, self.cos_sin, table)
        weights = calls.linear([indexer.weights_proj], x, None, indexer.n_heads**-0.5)[:, None]
        scores = indexer_scores(q, weights, self._keys[layer], *table, indexer.softmax_scale)
        return top_k(
            scores,
            indexer.index_topk,
            lengths=self.lengths,
            page_table=self.page_table,
            page_size=self.PAGE_SIZE,
        )

    def _append(
        self,
        layer: int,
        q_rope: torch.Tensor | None,
        kv: torch.Tensor,
        cos_sin: torch.Tensor,
        table: tuple[torch.Tensor, torch.Tensor],
    ) -> None:
        module = self.model.model.layers[layer].self_attn
        may_choose = type(module).__name__ == "DeepseekV3Attention"  # the others ignore the setting
        mla_rope_append(
            q_rope,
            kv,
            cos_sin,
            self._latents[layer],
            *table,
            interleaved=not may_choose or bool(module.config.rope_interleave),
            gain=module.kv_a_layernorm.weight,
            epsilon=module.kv_a_layernorm.variance_epsilon,
            direct=self._direct,
        )

    def _append_key(
        self,
        layer: int,
        q: torch.Tensor,
        k: torch.Tensor,
        cos_sin: torch.Tensor,
        table: tuple[torch.Tensor, torch.Tensor],
    ) -> None:
        assert self._keys is not None
        rope_append(q, k, None, cos_sin, self._keys[layer], None, *table, direct=self._direct)
