"""Grouped-query attention in a decoding step."""

from typing import Any

import torch
import transformers

from .._gqa import gqa_decode, rope_append
from .step_cache import PagedCache
from .step_calls import Calls, activation_dtype

_FP8 = torch.float8_e4m3fn


class KeysAndValues(PagedCache):
    PAGE_SIZE = 16

    def __init__(self, model: Any, lengths: list[int], new_tokens: int, format: str | None) -> None:
        super().__init__(model, lengths, new_tokens)
        head = model.config.num_key_value_heads, model.model.layers[0].self_attn.head_dim
        dtype = _FP8 if format == "fp8" else activation_dtype(model)
        self._keys, self._values = (self.new_pages(dtype, *head) for _ in range(2))

    def fill(self, sequence: int, prompt: torch.Tensor) -> None:
        filled: Any = transformers.DynamicCache()  # with no configuration, it keeps every token
        self.model.model(prompt, None, None, filled)  # the cache's keyword depends on the version
        for keys, values, layer in zip(self._keys, self._values, filled.layers, strict=True):
            for pages, own in (keys, layer.keys), (values, layer.values):
                most = torch.finfo(_FP8).max if pages.dtype == _FP8 else torch.inf
                tokens = pages.view(len(self.lengths), -1, *pages.shape[2:])[sequence]
                tokens[: prompt.shape[1]] = own[0].transpose(0, 1).clamp(-most, most)

    def attend(self, calls: Calls, layer: int, x: torch.Tensor) -> torch.Tensor:
        module, kv_heads = self.model.model.layers[layer].self_attn, self._keys.shape[-2]
        qkv = calls.linear([module.q_proj, module.k_proj, module.v_proj], x, calls.dtype)
        heads = qkv.view(len(x), 1, -1, module.head_dim)
        q, k, v = heads.tensor_split([-2 * kv_heads, -kv_heads], dim=2)
        paged = self._keys[layer], self._values[layer], self.page_table, self.lengths
        norms: dict[str, Any] = {}
        if hasattr(module, "q_norm"):
            norms = {"q_gain": module.q_norm.weight, "k_gain": module.k_norm.weight}
            norms["epsilon"] = module.q_norm.variance_epsilon
        rope_append(q, k, v, self.cos_sin, *paged, **norms)
        return gqa_decode(q, *paged, module.scaling, window=_window_of(module)).view(len(x), -1)


def _window_of(attention: Any) -> int | None:
    """Qwen's layers each have their own. Llama and Granite ignore their configuration's."""
    name = type(attention).__name__
    owner = attention.config if name.startswith(("Mistral", "Mixtral")) else attention
    return getattr(owner, "sliding_window", None)
