"""W_UK and W_UV, with which DeepSeek's attention works on the latent cache.

They are the two halves of kv_b_proj, as batches with a matrix for each head. They are layers of the
model in the daemon, though no module has them as parameters. bskctl makes them too.
"""

from collections.abc import Iterator
from typing import Any

import torch

from .._embedding import unpack
from .._gemm import _gemm
from .._library import NOT_FOUND, Error
from .._matrix import HALVES
from .._mla import LATENT, MOST_HEADS, ROPE
from .._model import Model
from .._spec import Spec
from .._weight import Weight
from .version import Layer, Version

_ATTENTIONS = ("DeepseekV2Attention", "DeepseekV3Attention", "DeepseekV32Attention")
_SOURCE, _HALVES = "kv_b_proj", ("w_uk", "w_uv")


def is_latent(module: Any) -> bool:
    return type(module).__name__ in _ATTENTIONS


def has_sizes_of_the_jobs(attention: Any) -> bool:
    channels = attention.kv_lora_rank, attention.qk_rope_head_dim
    is_aligned = attention.qk_nope_head_dim % 8 == (attention.q_lora_rank or 0) % 8 == 0
    return channels == (LATENT, ROPE) and is_aligned and attention.num_heads <= MOST_HEADS


def latent_attentions(model: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for path, module in model.named_modules():
        if is_latent(module) and has_sizes_of_the_jobs(module):
            yield path, module


def pack_halves(draft: Model, model: Any, weights: dict[str, Weight], dtype: torch.dtype) -> None:
    """They have the values that kv_b_proj was packed with, in 16 bits. `dtype` is the model's."""
    for path, attention in latent_attentions(model):
        source = weights[f"{path}.{_SOURCE}"]
        half = next(own for own in (source.dtype, dtype, torch.bfloat16) if own in HALVES)
        by_head = unpack(source, half).view(attention.num_heads, -1, LATENT)
        w_uk, w_uv = by_head.tensor_split([attention.qk_nope_head_dim], dim=1)
        for name, values in zip(_HALVES, (w_uk.mT, w_uv), strict=True):
            draft.pack(f"{path}.{name}", Spec(values.contiguous(), None, False, False))


def _names_beside(layer: str) -> list[str]:
    is_source = layer.endswith(_SOURCE)
    return [layer.removesuffix(_SOURCE) + name for name in _HALVES if is_source]


def open_halves(version: Version) -> None:
    """Those that the version has, beside the layers that are open."""
    for name in [name for layer in version.layers for name in _names_beside(layer)]:
        try:
            version.layer(name)
        except Error as error:
            if error.status != NOT_FOUND:
                raise


def halves_of(layer: Layer) -> list[Layer]:
    """W_UK and W_UV for a kv_b_proj, or none."""
    names, layers = _names_beside(layer.name), layer.version.layers
    return [layers[name] for name in names] if all(name in layers for name in names) else []


def times_heads(x: torch.Tensor, half: Weight, dtype: torch.dtype) -> torch.Tensor:
    """Multiplies each head of x, which is [batch, tokens, heads, width], by its own matrix."""
    y = x.new_empty((*x.shape[:3], half.shape[-2]), dtype=dtype)
    x_by_head, y_by_head = (own.view(-1, *own.shape[2:]).transpose(0, 1) for own in (x, y))
    _gemm(x_by_head, half._key, None, None, y_by_head, 1.0, 0.0, 0, False, 0)
    return y
