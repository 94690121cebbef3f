"""Runs transformers' stacked experts on the daemon's weights, through its ExpertsInterface."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers.activations import ACT2CLS
from transformers.integrations.moe import ExpertsInterface, _default_apply_gate

from .._autograd import without_gradient
from .._gemm import Activation, in_16_bits
from .._moe import grouped_linear, moe
from .shared_tensor import SharedTensor, define_layer_op, rows_in

_IMPLEMENTATION = "bsk"
ACTIVATIONS: dict[object, Activation] = {
    ACT2CLS["silu"]: "silu",
    torch.nn.SiLU: "silu",
    torch.nn.ReLU: "relu",
    ACT2CLS["gelu_new"]: "gelu_tanh",
    ACT2CLS["gelu_pytorch_tanh"]: "gelu_tanh",
}


def _stack_names(module: Any) -> tuple[str, ...]:
    """None unless transformers lets bsk run this module, and it is just two products."""
    if not hasattr(module, "has_gate") or getattr(module, "has_post_expert_norm", False):
        return ()
    names = "gate_up_proj" if module.has_gate else "up_proj", "down_proj"
    stacks = [module._parameters.get(name) for name in names]
    are_batches = all(own is not None and own.dim() == 3 and len(own) > 1 for own in stacks)
    return names if are_batches else ()


def expert_stacks(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, Any]]:
    """The key, the module and the parameter of each batch of experts that bsk can use packed."""
    for path, module in model.named_modules(remove_duplicate=False):
        for name in _stack_names(module):
            yield f"{path}.{name}", module, module._parameters[name]


def use_shared_experts(model: torch.nn.Module) -> None:
    for _, module, stack in expert_stacks(model):
        if isinstance(stack, SharedTensor):
            module.config._experts_implementation = _IMPLEMENTATION  # type: ignore[union-attr]


def _run_moe(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    experts: torch.Tensor,
    weights: torch.Tensor,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    activation: Any,
    swiglu: list[float],
    interleaved: bool,
) -> torch.Tensor:
    first, second = rows_in(gate_up).layer.weight, rows_in(down).layer.weight
    return moe(
        in_16_bits(in_16_bits(x, first), second),
        first,
        second,
        experts,
        weights,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        activation=activation,
        swiglu_alpha=swiglu[0],
        swiglu_beta=swiglu[1],
        swiglu_limit=swiglu[2] or None,
        interleaved=interleaved,
        out_dtype=x.dtype,
    )


def _run_product(
    x: torch.Tensor, stack: torch.Tensor, experts: torch.Tensor, bias: Any, features: int
) -> torch.Tensor:
    weight = rows_in(stack).layer.weight
    assert weight.shape[1] == features
    return grouped_linear(in_16_bits(x, weight), weight, experts, bias, out_dtype=x.dtype)


_LAYER_MOE = define_layer_op(
    "layer_moe",
    "(Tensor x, Tensor gate_up, Tensor down, Tensor experts, Tensor weights, Tensor? gate_up_bias,"
    " Tensor? down_bias, str activation, float[] swiglu, bool interleaved) -> Tensor",
    _run_moe,
    lambda x, *_: x.new_empty(x.shape),
)
_LAYER_GROUPED_PRODUCT = define_layer_op(
    "layer_grouped_product",
    "(Tensor x, Tensor stack, Tensor experts, Tensor? bias, SymInt features) -> Tensor",
    _run_product,
    lambda x, _stack, experts, _bias, features: x.new_empty((*experts.shape, features)),
)


def _gate_of(module: Any) -> tuple[str, list[float], bool] | None:
    """The job's activation, SwiGLU terms and interleaving; or None if the job lacks this gate."""
    if type(module).__name__ == "GptOssExperts":
        return "silu", [float(module.alpha), 1.0, float(module.limit)], True
    is_plain = module.has_gate and type(module)._apply_gate is _default_apply_gate
    activation = ACTIVATIONS.get(type(module.act_fn)) if is_plain else None
    return None if activation is None else (activation, [1.0, 0.0, 0.0], False)


def _bias(module: Any, name: str) -> Any:
    return getattr(module, f"{name}_bias") if module.has_bias else None


def _product(module: Any, name: str, x: torch.Tensor, experts: torch.Tensor) -> Any:
    stack = getattr(module, name)
    features = stack.shape[2 if module.is_transposed else 1]
    return _LAYER_GROUPED_PRODUCT(x, stack, experts, _bias(module, name), features)


def _forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> Any:
    x, experts, weights = hidden_states, top_k_index, top_k_weights
    first = "gate_up_proj" if module.has_gate else "up_proj"
    stacks = getattr(module, first), module.down_proj
    if not all(isinstance(stack, SharedTensor) for stack in stacks):
        return type(module).forward.__wrapped__(module, x, experts, weights)
    if gate := _gate_of(module):
        biases = _bias(module, first), _bias(module, "down_proj")
        y = _LAYER_MOE(x, *stacks, experts, weights, *biases, *gate)
    else:
        activate = module._apply_gate if module.has_gate else module.act_fn
        inner = activate(_product(module, first, x, experts).flatten(0, 1))
        outputs = _product(module, "down_proj", inner.unflatten(0, experts.shape), experts)
        y = (outputs.float() * weights[..., None]).sum(1).to(x.dtype)
    return without_gradient(y, x, weights)


ExpertsInterface.register(_IMPLEMENTATION, _forward)
