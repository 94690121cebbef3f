"""Which models a Decoder can run."""

from typing import Any

import torch

from .absorbed import halves_of, has_sizes_of_the_jobs, is_latent
from .experts import ACTIVATIONS
from .shared_tensor import SharedTensor

FAMILIES = (
    "Llama",
    "Mistral",
    "Qwen2",
    "Qwen3",
    "Mixtral",
    "Qwen3Moe",
    "GraniteMoe",
    "DeepseekV2",
    "DeepseekV3",
    "DeepseekV32",
)

_STATIC_ROPES = ("default", "linear", "llama3", "yarn")
GROWING_ROPES = ("dynamic", "longrope")  # whose frequencies depend on the sequence's length


def refusal(cause: str) -> NotImplementedError:
    return NotImplementedError(f"bsk.Decoder cannot run {cause}; use the model's own generate()")


def check_model(model: Any) -> None:
    """Refuses anything that a Step would leave out."""
    kind = type(model)
    family = kind.__name__.removesuffix("ForCausalLM")
    if family not in FAMILIES or family == kind.__name__:
        raise refusal(f"{kind.__name__}, but only the ForCausalLM of {', '.join(FAMILIES)}")
    known = (
        torch.nn.Linear,
        torch.nn.Embedding,
        torch.nn.ModuleList,
        torch.nn.LayerNorm,
        *ACTIVATIONS,
    )
    for path, module in model.named_modules():
        own = type(module)
        is_familys = own.__module__.startswith("transformers.") and own.__name__.startswith(family)
        if own not in known and not is_familys:
            raise refusal(f"{own.__name__}, which the model has as {path or 'its class'}")
        hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks):
            raise refusal(f"the hooks of {path or 'the model'}")
    if (rope := model.model.rotary_emb.rope_type) not in _STATIC_ROPES + GROWING_ROPES:
        raise refusal(f"RoPE of type {rope!r}")
    if not isinstance(model.lm_head.weight, SharedTensor):
        raise TypeError("bsk.Decoder takes a model from bsk.from_pretrained() or bsk.open_model()")
    for path, parameter in model.named_parameters():
        if parameter.dim() == 3 and not isinstance(parameter, SharedTensor):
            raise refusal(f"experts that are not shared, such as {path}")
    for layer in model.model.layers:
        if is_latent(layer.self_attn):
            _check_latent(layer.self_attn)


def _check_latent(attention: Any) -> None:
    if not has_sizes_of_the_jobs(attention):
        raise refusal(
            f"{attention.num_heads} heads with kv_lora_rank={attention.kv_lora_rank}, "
            f"qk_rope_head_dim={attention.qk_rope_head_dim} and "
            f"qk_nope_head_dim={attention.qk_nope_head_dim}, but only up to 128 with 512, 64 and a "
            "multiple of 8"
        )
    weight = attention.kv_b_proj.weight
    if not isinstance(weight, SharedTensor) or not halves_of(weight.source.layer):
        raise refusal("a model that lacks W_UK and W_UV, which `bskctl load --mla` adds")
