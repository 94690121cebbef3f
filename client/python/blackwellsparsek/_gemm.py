"""Matrix products, and the norm that goes between them."""

from typing import Literal

import torch

from ._autograd import check_writable, without_gradient
from ._connection import connection_for
from ._dispatch import copied, operator, unchained
from ._structs import ACTIVATIONS, NO_TENSOR, JobType, address_of
from ._weight import Weight, snapshot_of, weight_by_key
from ._work import Encoder, Work

Activation = Literal["relu", "gelu_tanh", "silu"]

_GEMM = JobType("gemm")
_GATED_GEMM = JobType("gated_gemm")
_QUANTISE = JobType("quantise")
_RMS_NORM = JobType("rms_norm")

_EIGHT_BITS = (torch.float8_e4m3fn, torch.int8)
_SCALE_GROUP = 128


def _room_to_quantise(
    x: torch.Tensor, weight: Weight | None
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    if weight is None or weight.dtype not in _EIGHT_BITS or x.dtype == weight.dtype:
        return None, None
    assert isinstance(weight.dtype, torch.dtype)
    groups = -(-x.shape[-1] // _SCALE_GROUP) if weight._block_scaled else 1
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
    beta: float,
    activation: int,
    gated: bool,
    starts_step: bool,
) -> Work:
    weight = weight_by_key(key) if dense is None else None
    codes, scales = _room_to_quantise(x, weight)
    sums = y.new_empty((y.shape[0], 2 * y.shape[1]), dtype=torch.float32) if gated else y

    def encode(encoder: Encoder) -> None:
        tensor = encoder.tensor
        tokens, token_scales = tensor(x), NO_TENSOR
        if codes is not None:
            source, tokens, token_scales = tokens, tensor(codes), tensor(scales)
            encoder.jobs.append(_QUANTISE.pack(source, tokens, token_scales, 0))
        handle = 0 if weight is None else weight._handle
        job = _GEMM.pack(
            handle,
            tensor(dense),
            tokens,
            tensor(sums),
            tensor(bias),
            1,
            beta,
            0 if gated else activation,
            starts_step,
            token_scales,
        )
        if gated:
            encoder.kept.append(job)
            job = _GATED_GEMM.pack(address_of(job), tensor(y), activation, 0)
        encoder.jobs.append(job)

    connection = connection_for(x.get_device()) if weight is None else weight._connection
    return Work(connection, (x, dense, bias, codes, scales, sums if gated else None), (y,), encode)


@operator("c")
def _mm(key: int, b: torch.Tensor, c: torch.Tensor) -> Work:
    """The plainest product. It needs no transposed views, which take PyTorch microseconds."""
    weight = weight_by_key(key)

    def encode(encoder: Encoder) -> None:
        x, y = encoder.tensor(b, transposed=True), encoder.tensor(c, transposed=True)
        encoder.jobs.append(
            _GEMM.pack(weight._handle, NO_TENSOR, x, y, NO_TENSOR, 1, 0, 0, 0, NO_TENSOR)
        )

    return Work(weight._connection, (b,), (c,), encode)


def _operand(
    weight: Weight | torch.Tensor,
) -> tuple[Weight | torch.Tensor, int, torch.Tensor | None]:
    """What must stay alive, and then the key and the dense tensor, of which _gemm() uses one."""
    if not isinstance(weight, Weight):
        if not isinstance(weight, torch.Tensor):
            raise TypeError(f"expected a tensor or a bsk.Weight, not {type(weight)}")
        if weight.layout == torch.strided:
            return weight, 0, weight
        weight = snapshot_of(weight)
    return weight, weight._key, None


def _result_type(x: torch.Tensor) -> torch.dtype:
    return torch.float32 if x.dtype in _EIGHT_BITS else x.dtype


def _activation_code(activation: Activation | None) -> int:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation is one of {list(ACTIVATIONS)}, not {activation!r}")
    return ACTIVATIONS[activation]


def _as_tokens(x: torch.Tensor) -> torch.Tensor:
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


def sparse_mm(a: Weight | torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """a @ b, as torch.sparse.mm gives it, for a sparse tensor or a Weight and a dense `b`."""
    held, key, dense = _operand(a)
    left, right = tuple(held.shape), tuple(b.shape)
    if b.layout != torch.strided or len(right) not in (2, 3) or right[-2] != left[-1]:
        raise ValueError(
            f"a is {list(left)}, so b must be dense with {left[-1]} rows, not {list(right)}"
        )
    c = b.new_empty(*_batch_of_product(left, right), left[-2], right[-1], dtype=_result_type(b))
    if dense is None and held.dtype == b.dtype:
        _mm(key, b, c)
    else:
        _gemm(b.mT, key, dense, None, c.mT, 0.0, 0, False, False)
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
) -> torch.Tensor:
    """activation(x @ weight.T + bias), as torch.nn.functional.linear gives it.

    An FP8 or INT8 weight has x quantised for it, token by token.

    Args:
        add_to: a residual, which joins the sum before the activation and takes the result in place.
        starts_step: this is the first product of a decoding step; see the manual on cohorts.
    """
    held, key, dense = _operand(weight)
    shape = (*x.shape[:-1], _features(held))
    if add_to is not None:
        _check_residual(add_to, shape, out_dtype)
        if not _has_a_view_as_tokens(add_to):
            with unchained():
                total = add_to.contiguous()
                linear(
                    x, weight, bias, activation=activation, add_to=total, starts_step=starts_step
                )
                return add_to.copy_(total)
    tokens = _as_tokens(x)
    y = x.new_empty(shape, dtype=out_dtype or _result_type(x)) if add_to is None else add_to
    rows = y if y.dim() == 2 else y.view(tokens.shape[0], shape[-1])
    _gemm(
        tokens,
        key,
        dense,
        bias,
        rows,
        float(add_to is not None),
        _activation_code(activation),
        False,
        starts_step,
    )
    # With no activation, autograd is right to pass the sum's gradient on to add_to.
    return without_gradient(y, x, weight, bias, None if activation is None else add_to)


def gated_linear(
    x: torch.Tensor,
    weight: Weight | torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    activation: Activation = "silu",
) -> torch.Tensor:
    """activation(gate) * up, where the weight has the gate's rows and then up's."""
    held, key, dense = _operand(weight)
    tokens = _as_tokens(x)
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
        0.0,
        _activation_code(activation),
        True,
        False,
    )
    return without_gradient(y, x, weight, bias)


@operator("y")
def _rms_norm(x: torch.Tensor, gain: torch.Tensor | None, epsilon: float, y: torch.Tensor) -> Work:
    def encode(encoder: Encoder) -> None:
        encoder.jobs.append(_RMS_NORM.pack(*map(encoder.tensor, (x, y, gain)), epsilon, 0))

    return Work(connection_for(x.get_device()), (x, gain), (y,), encode)


def rms_norm(x: torch.Tensor, gain: torch.Tensor | None, epsilon: float) -> torch.Tensor:
    """x / sqrt(mean(x * x) + epsilon) * gain, over the last axis."""
    y = x.new_empty(x.shape)
    _rms_norm(_as_tokens(x), gain, epsilon, _as_tokens(y))
    return without_gradient(y, x, gain)
