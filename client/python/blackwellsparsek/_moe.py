"""Mixture-of-experts layers: the routing, the grouped product, and the whole layer."""

from typing import Literal

import torch

from ._autograd import without_gradient
from ._dispatch import operator
from ._gemm import Activation, activation_code, as_tokens
from ._mode import without_weight
from ._structs import JobType
from ._weight import Weight, weight_by_key
from ._work import Encoder, Work

_GROUPED_GEMM, _MOE, _ROUTE = JobType("grouped_gemm"), JobType("moe"), JobType("moe_route")
_INTERLEAVED = 1
_SCORINGS, _NORMALISE = {"softmax": 0, "sigmoid": 1}, 2


def _key_of(name: str, weight: Weight) -> int:
    if not isinstance(weight, Weight):
        raise TypeError(f"{name} must be a bsk.Weight, not {type(weight)}")
    return weight._key


@operator("y")
def _grouped_gemm(
    x: torch.Tensor, key: int, experts: torch.Tensor, bias: torch.Tensor | None, y: torch.Tensor
) -> Work:
    weight = weight_by_key(key)

    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (x, experts, y, bias))
        encoder.jobs.append(_GROUPED_GEMM.pack(weight._handle, *tensors, 0))

    return Work(weight._connection, weight.direct, (x, experts, bias), (y,), encode)


def grouped_linear(
    x: torch.Tensor,
    weight: Weight,
    experts: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """y[t, j] = x[t, j] @ weight[e].T + bias[e], where e is experts[t, j]; or zeros if e is -1.

    Args:
        x: [tokens, k, depth], or [tokens, depth] to give each of a token's experts the same.
        weight: [experts, features, depth].
        experts: [tokens, k], in int32 or int64.
    """
    key = _key_of("weight", weight)
    y = x.new_empty((*experts.shape, weight.shape[-2]), dtype=out_dtype)
    _grouped_gemm(x, key, experts, bias, y)
    return without_gradient(y, x, bias)


@operator("y")
def _moe(
    x: torch.Tensor,
    gate_up_key: int,
    down_key: int,
    experts: torch.Tensor,
    weights: torch.Tensor,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    activation: int,
    swiglu: list[float],
    beta: float,
    flags: int,
    y: torch.Tensor,
) -> Work:
    gate_up, down = weight_by_key(gate_up_key), weight_by_key(down_key)
    if gate_up._connection is not down._connection:
        raise ValueError("gate_up and down must be on one device of one daemon")
    inner = x.new_empty((*experts.shape, down.shape[-1]))

    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (x, experts, weights, inner, y, gate_up_bias, down_bias))
        job = _MOE.pack(gate_up._handle, down._handle, *tensors, activation, *swiglu, beta, flags)
        encoder.jobs.append(job)

    inputs = (x, experts, weights, inner, gate_up_bias, down_bias)
    return Work(down._connection, gate_up.direct and down.direct, inputs, (y,), encode)


def moe(
    x: torch.Tensor,
    gate_up: Weight,
    down: Weight,
    experts: torch.Tensor,
    weights: torch.Tensor,
    *,
    gate_up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    activation: Activation = "silu",
    swiglu_alpha: float = 1.0,
    swiglu_beta: float = 0.0,
    swiglu_limit: float | None = None,
    interleaved: bool = False,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """For each token, the weighted sum of down(activation(gate(x)) * up(x)) over its experts.

    Args:
        x: [..., hidden].
        gate_up: [experts, 2 * inner, hidden], with the gate's rows first.
        down: [experts, hidden, inner].
        experts, weights: [..., k]. An expert of -1 is skipped.
        gate_up_bias, down_bias: [experts, rows].
        swiglu_alpha: SiLU becomes gate * sigmoid(alpha * gate).
        swiglu_beta: is added to up, after the limit.
        swiglu_limit: bounds the gate from above, and up from both sides.
        interleaved: the rows of gate_up alternate between the gate and up.
    """
    if not x.shape[:-1] == experts.shape[:-1] == weights.shape[:-1]:
        raise ValueError(
            f"x is {list(x.shape)}, experts {list(experts.shape)} and weights "
            f"{list(weights.shape)}; they must agree in all but the last axis"
        )
    if swiglu_limit is not None and not swiglu_limit > 0:
        raise ValueError(f"swiglu_limit is {swiglu_limit}, but must be positive or None")
    y = x.new_empty(x.shape, dtype=out_dtype)
    _moe(
        as_tokens(x),
        _key_of("gate_up", gate_up),
        _key_of("down", down),
        as_tokens(experts),
        as_tokens(weights),
        gate_up_bias,
        down_bias,
        activation_code(activation),
        [float(swiglu_alpha), float(swiglu_beta), float(swiglu_limit or 0)],
        0.0,
        _INTERLEAVED if interleaved else 0,
        as_tokens(y),
    )
    return without_gradient(y, x, weights, gate_up_bias, down_bias)


@operator("experts", "weights")
def _moe_route(
    logits: torch.Tensor,
    experts: torch.Tensor,
    weights: torch.Tensor,
    bias: torch.Tensor | None,
    grouping: list[int],
    scale: float,
    flags: int,
    direct: bool | None = None,
) -> Work:
    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (logits, experts, weights, bias))
        encoder.jobs.append(_ROUTE.pack(*tensors, *grouping, scale, flags))

    return Work(None, without_weight(direct), (logits, bias), (experts, weights), encode)


def moe_route(
    logits: torch.Tensor,
    top_k: int,
    *,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    normalise: bool = True,
    bias: torch.Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    group_top_k: int = 1,
    scale: float = 1.0,
    direct: bool | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's best experts in int32, and their weights in float32. Both are [..., top_k].

    Args:
        logits: [..., experts].
        normalise: divide the chosen experts' scores by their sum.
        bias: [experts]. It is added to the scores for the choice, but not for the weights.
        groups, top_groups: choose only within the best few of this many equal groups.
        group_top_k: a group's score is the sum of its best 1 or 2.
        scale: multiplies the weights.
        direct: as for linear().
    """
    if scoring not in _SCORINGS:
        raise ValueError(f"scoring is one of {list(_SCORINGS)}, not {scoring!r}")
    grouping = [groups, top_groups, group_top_k]
    if not all(0 < count < 2**31 for count in (top_k, *grouping)):
        raise ValueError("top_k, groups, top_groups and group_top_k must be positive")
    shape = (*logits.shape[:-1], top_k)
    experts = logits.new_empty(shape, dtype=torch.int32)
    weights = logits.new_empty(shape, dtype=torch.float32)
    flags = _SCORINGS[scoring] | (_NORMALISE if normalise else 0)
    rows = as_tokens(logits), as_tokens(experts), as_tokens(weights)
    _moe_route(*rows, bias, grouping, float(scale), flags, direct)
    return experts, without_gradient(weights, logits, bias)
