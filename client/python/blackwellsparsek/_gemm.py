"""Matrix products, and the norm and the gate that go between them."""

from typing import Literal

import torch
from torch.compiler import is_compiling

from ._autograd import check_writable, without_gradient
from ._dispatch import copied, operator, unchained
from ._matrix import HALVES
from ._mode import asked_for, without_weight
from ._structs import (
    ACTIVATIONS,
    EIGHT_BITS,
    FAST_ACCUMULATION,
    GEMM,
    NO_TENSOR,
    QUANTISE,
    STARTS_STEP,
    JobType,
    address_of,
    scale_groups,
)
from ._weight import Weight, snapshot_of, weight_by_key
from ._work import Encoder, Work

Activation = Literal["relu", "gelu_tanh", "silu"]

RESULT_TYPES = (*HALVES, torch.float32)
_GATED_GEMM = JobType("gated_gemm")
_GATE, _RMS_NORM = JobType("gate"), JobType("rms_norm")


def _room_to_quantise(
    x: torch.Tensor, weight: Weight | None
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    if weight is None or weight.dtype not in EIGHT_BITS or x.dtype == weight.dtype:
        return None, None
    assert isinstance(weight.dtype, torch.dtype)
    groups = scale_groups(x.shape[-1], weight._block_scaled)
    return x.new_empty(x.shape, dtype=weight.dtype), x.new_empty(
        (*x.shape[:-1], groups), dtype=torch.float32
    )


@operator("y")
def _gemm(
    x: torch.Tensor,
    key: int,
    dense: torch.Tensor | None,
    bias: torch.Tensor | None,
    y: torch.Tensor,
    alpha: float,
    beta: float,
    activation: int,
    gated: bool,
    flags: int,
    direct: bool | None = None,
) -> Work:
    weight = weight_by_key(key) if dense is None else None
    codes, scales = _room_to_quantise(x, weight)
    sums = y.new_empty((y.shape[0], 2 * y.shape[1]), dtype=torch.float32) if gated else y

    def encode(encoder: Encoder) -> None:
        tensor = encoder.tensor
        tokens, token_scales = tensor(x), NO_TENSOR
        if codes is not None:
            source, tokens, token_scales = tokens, tensor(codes), tensor(scales)
            encoder.jobs.append(QUANTISE.pack(source, tokens, token_scales, 0))
        handle = 0 if weight is None else weight._handle
        job = GEMM.pack(
            handle,
            tensor(dense),
            tokens,
            tensor(sums),
            tensor(bias),
            alpha,
            beta,
            0 if gated else activation,
            flags,
            token_scales,
        )
        if gated:
            encoder.kept.append(job)
            job = _GATED_GEMM.pack(address_of(job), tensor(y), activation, 0)
        encoder.jobs.append(job)

    inputs = (x, dense, bias, codes, scales, sums if gated else None)
    if weight is None:
        return Work(None, without_weight(direct), inputs, (y,), encode)
    return Work(weight._connection, weight.direct, inputs, (y,), encode)


@operator("c")
def _mm(key: int, b: torch.Tensor, c: torch.Tensor) -> Work:
    """The plainest product. It needs no transposed views, which take PyTorch microseconds."""
    weight = weight_by_key(key)

    def encode(encoder: Encoder) -> None:
        x, y = encoder.tensor(b, transposed=True), encoder.tensor(c, transposed=True)
        encoder.jobs.append(
            GEMM.pack(weight._handle, NO_TENSOR, x, y, NO_TENSOR, 1, 0, 0, 0, NO_TENSOR)
        )

    return Work(weight._connection, weight.direct, (b,), (c,), encode)


def _operand(
    weight: Weight | torch.Tensor, direct: bool | None
) -> tuple[Weight | torch.Tensor, int, torch.Tensor | None]:
    """What must stay alive, and then the key and the dense tensor, of which _gemm() uses one."""
    if not isinstance(weight, Weight):
        if not isinstance(weight, torch.Tensor):
            raise TypeError(f"expected a tensor or a bsk.Weight, not {type(weight)}")
        if weight.layout == torch.strided:
            return weight, 0, weight
        weight = snapshot_of(weight, bool(asked_for(direct)))
    elif direct is not None and direct != weight.direct:
        raise ValueError(
            f"the call has direct={direct}, but its Weight has direct={weight.direct}; "
            "a call follows its Weight, so choose where that is made or opened"
        )
    return weight, weight._key, None


def _result_type(x: torch.Tensor) -> torch.dtype:
    return torch.float32 if x.dtype in EIGHT_BITS else x.dtype


def activation_code(activation: Activation | None) -> int:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation is one of {list(ACTIVATIONS)}, not {activation!r}")
    return ACTIVATIONS[activation]


def _flags(fast_accumulation: bool, starts_step: bool = False) -> int:
    return (FAST_ACCUMULATION if fast_accumulation else 0) | (STARTS_STEP if starts_step else 0)


def as_tokens(x: torch.Tensor) -> torch.Tensor:
    """[..., width] as [tokens, width]."""
    if x.dim() == 0:
        raise ValueError("x is a scalar, but must be [..., width]")
    return x if x.dim() == 2 else copied(x, x.reshape(x.shape[:-1].numel(), x.shape[-1]))


def _has_a_view_as_tokens(y: torch.Tensor) -> bool:
    if y.dim() <= 2 or y.is_contiguous():
        return True
    axes = [(y.shape[axis], y.stride(axis)) for axis in range(y.dim() - 1) if y.shape[axis] != 1]
    return all(axes[i - 1][1] == axes[i][0] * axes[i][1] for i in range(1, len(axes)))


def _features(weight: Weight | torch.Tensor) -> int:
    shape = weight.shape
    if len(shape) != 2 and not (isinstance(weight, Weight) and shape[0] == 1):
        raise ValueError(f"the weight is {list(shape)}, but must be one matrix")
    return shape[-2]


def _batch_of_product(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    """As in torch.matmul, a batch of one goes with any."""
    if len(left) == 3 == len(right) and left[0] != right[0]:
        if 1 not in (left[0], right[0]):
            raise ValueError(f"a is {list(left)} and b is {list(right)}, but their batches differ")
        return (left[0] * right[0],)
    return left[:-2] or right[:-2]


def sparse_mm(
    a: Weight | torch.Tensor,
    b: torch.Tensor,
    *,
    fast_accumulation: bool = False,
    direct: bool | None = None,
) -> torch.Tensor:
    """a @ b, as torch.sparse.mm gives it, for a sparse tensor or a Weight and a dense `b`.

    `fast_accumulation` and `direct` are as for linear().
    """
    held, key, dense = _operand(a, direct)
    fast = None if is_compiling() or not isinstance(held, Weight) else held._fast_path
    if fast and (c := fast.mm(b)) is not None:
        return c if held is a else without_gradient(c, a)
    left, right = tuple(held.shape), tuple(b.shape)
    if b.layout != torch.strided or len(right) not in (2, 3) or right[-2] != left[-1]:
        raise ValueError(
            f"a is {list(left)}, so b must be dense with {left[-1]} rows, not {list(right)}"
        )
    c = b.new_empty(*_batch_of_product(left, right), left[-2], right[-1], dtype=_result_type(b))
    if dense is None and held.dtype == b.dtype and not fast_accumulation:
        _mm(key, b, c)
    else:
        _gemm(b.mT, key, dense, None, c.mT, 1.0, 0.0, 0, False, _flags(fast_accumulation), direct)
    return without_gradient(c, a, b)


def _check_residual(
    add_to: torch.Tensor, shape: tuple[int, ...], out_dtype: torch.dtype | None
) -> None:
    if add_to.shape != shape:
        raise ValueError(f"add_to is {list(add_to.shape)}, but the result is {list(shape)}")
    if out_dtype is not None and out_dtype != add_to.dtype:
        raise ValueError(
            f"add_to is {add_to.dtype} and takes the result, but out_dtype is {out_dtype}"
        )
    check_writable("add_to", add_to)


def linear(
    x: torch.Tensor,
    weight: Weight | torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    activation: Activation | None = None,
    out_dtype: torch.dtype | None = None,
    add_to: torch.Tensor | None = None,
    starts_step: bool = False,
    fast_accumulation: bool = False,
    direct: bool | None = None,
) -> torch.Tensor:
    """activation(x @ weight.T + bias), as torch.nn.functional.linear gives it.

    An FP8 or INT8 weight has x quantised for it, token by token.

    Args:
        add_to: a residual, which joins the sum before the activation and takes the result in place.
        starts_step: this is the first product of a decoding step; see the manual on cohorts.
        fast_accumulation: let an FP8 product keep its sums in the tensor cores. With many tokens
            that is faster, and less accurate. It changes no other product.
        direct: run in this process, with no hand-off. A call with a Weight follows the Weight. For
            a tensor, the default is $BSK_DIRECT, and then False.
    """
    held, key, dense = _operand(weight, direct)
    is_plain = activation is None and add_to is None and out_dtype in (None, x.dtype)
    if is_plain and not is_compiling() and isinstance(weight, Weight):
        fast = weight._fast_path
        if fast and (y := fast.linear(x, bias, fast_accumulation)) is not None:
            return y
    shape = (*x.shape[:-1], _features(held))
    if add_to is not None:
        _check_residual(add_to, shape, out_dtype)
        if not _has_a_view_as_tokens(add_to):
            with unchained():
                total = add_to.contiguous()
                linear(
                    x,
                    weight,
                    bias,
                    activation=activation,
                    add_to=total,
                    starts_step=starts_step,
                    fast_accumulation=fast_accumulation,
                    direct=direct,
                )
                return add_to.copy_(total)
    tokens = as_tokens(x)
    y = x.new_empty(shape, dtype=out_dtype or _result_type(x)) if add_to is None else add_to
    rows = y if y.dim() == 2 else y.view(tokens.shape[0], shape[-1])
    _gemm(
        tokens,
        key,
        dense,
        bias,
        rows,
        1.0,
        float(add_to is not None),
        activation_code(activation),
        False,
        _flags(fast_accumulation, starts_step),
        direct,
    )
    # With no activation, autograd is right to pass the sum's gradient on to add_to.
    return without_gradient(y, x, weight, bias, None if activation is None else add_to)


def in_16_bits(x: torch.Tensor, weight: Weight) -> torch.Tensor:
    """In a type that goes with the weight."""
    if weight.dtype in HALVES:
        return copied(x, x.to(weight.dtype))
    return x if x.dtype in HALVES else copied(x, x.bfloat16())


def linear_of_any_type(
    x: torch.Tensor, weight: Weight, bias: torch.Tensor | None, fast_accumulation: bool
) -> torch.Tensor:
    """For a model's layer: x is rounded to the type that the weight needs, and y has x's type."""
    fast = None if is_compiling() else weight._fast_path
    if fast and (y := fast.linear(x, bias, fast_accumulation)) is not None:
        return y
    taken = x if weight.dtype in EIGHT_BITS else in_16_bits(x, weight)
    return linear(taken, weight, bias, out_dtype=x.dtype, fast_accumulation=fast_accumulation)


def gated_linear(
    x: torch.Tensor,
    weight: Weight | torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    activation: Activation = "silu",
    fast_accumulation: bool = False,
    direct: bool | None = None,
) -> torch.Tensor:
    """activation(gate) * up, where the weight has the gate's rows and then up's.

    `fast_accumulation` and `direct` are as for linear().
    """
    held, key, dense = _operand(weight, direct)
    tokens = as_tokens(x)
    width, odd = divmod(_features(held), 2)
    if odd:
        raise ValueError(
            f"the weight is {list(held.shape)}, but needs as many rows for up as for the gate"
        )
    y = x.new_empty((*x.shape[:-1], width), dtype=_result_type(x))
    _gemm(
        tokens,
        key,
        dense,
        bias,
        y.view(tokens.shape[0], width),
        1.0,
        0.0,
        activation_code(activation),
        True,
        _flags(fast_accumulation),
        direct,
    )
    return without_gradient(y, x, weight, bias)


@operator("y")
def _gate(x: torch.Tensor, activation: int, y: torch.Tensor, direct: bool | None = None) -> Work:
    def encode(encoder: Encoder) -> None:
        encoder.jobs.append(_GATE.pack(encoder.tensor(x), encoder.tensor(y), activation, 0))

    return Work(None, without_weight(direct), (x,), (y,), encode)


def gate(
    x: torch.Tensor,
    *,
    activation: Activation = "silu",
    out_dtype: torch.dtype | None = None,
    direct: bool | None = None,
) -> torch.Tensor:
    """activation(gate) * up, where x has the gate's columns and then up's."""
    tokens = as_tokens(x)
    y = x.new_empty((*x.shape[:-1], x.shape[-1] // 2), dtype=out_dtype)
    _gate(tokens, activation_code(activation), as_tokens(y), direct)
    return without_gradient(y, x)


@operator("y")
def _rms_norm(
    x: torch.Tensor,
    gain: torch.Tensor | None,
    epsilon: float,
    y: torch.Tensor,
    direct: bool | None = None,
    centred: bool = False,
    bias: torch.Tensor | None = None,
) -> Work:
    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (x, y, gain))
        encoder.jobs.append(_RMS_NORM.pack(*tensors, epsilon, centred, encoder.tensor(bias)))

    return Work(None, without_weight(direct), (x, gain, bias), (y,), encode)


def rms_norm(
    x: torch.Tensor,
    gain: torch.Tensor | None,
    epsilon: float,
    *,
    out_dtype: torch.dtype | None = None,
    direct: bool | None = None,
) -> torch.Tensor:
    """x / sqrt(mean(x * x) + epsilon) * gain, over the last axis. `direct` is as for linear()."""
    y = x.new_empty(x.shape, dtype=out_dtype)
    _rms_norm(as_tokens(x), gain, epsilon, as_tokens(y), direct, False, None)
    return without_gradient(y, x, gain)


def layer_norm(
    x: torch.Tensor,
    gain: torch.Tensor | None,
    bias: torch.Tensor | None,
    epsilon: float,
    *,
    out_dtype: torch.dtype | None = None,
    direct: bool | None = None,
) -> torch.Tensor:
    """rms_norm() of x less its mean, plus the bias."""
    y = x.new_empty(x.shape, dtype=out_dtype)
    _rms_norm(as_tokens(x), gain, epsilon, as_tokens(y), direct, True, bias)
    return without_gradient(y, x, gain, bias)
