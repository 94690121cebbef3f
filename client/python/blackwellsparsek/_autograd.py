"""Tells autograd that bsk has no gradients."""

from typing import Any

import torch
from torch.autograd import forward_ad

_NO_GRADIENTS = "bsk is for inference only, and has no gradients"


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, _source: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(_ctx: Any, *_gradients: torch.Tensor) -> Any:
        raise RuntimeError(f"{_NO_GRADIENTS}; use torch.no_grad()")


def _has_tangent(source: object) -> bool:
    return isinstance(source, torch.Tensor) and forward_ad.unpack_dual(source).tangent is not None


def without_gradient(result: torch.Tensor, *sources: object) -> torch.Tensor:
    """The same tensor, which raises if a gradient is to flow from it to a source."""
    if forward_ad._current_level >= 0 and any(map(_has_tangent, sources)):
        raise RuntimeError(f"{_NO_GRADIENTS} in forward mode either")
    if torch.is_grad_enabled():
        for source in sources:
            if isinstance(source, torch.Tensor) and source.requires_grad:
                result = _NoGradient.apply(result, source)  # type: ignore[no-untyped-call]
    return result


def check_writable(name: str, tensor: torch.Tensor | None) -> None:
    """PyTorch's own rule for what an operation writes in place."""
    if tensor is None or not (tensor.requires_grad and torch.is_grad_enabled()):
        return
    if (tensor if tensor._base is None else tensor._base).is_leaf:
        raise RuntimeError(
            f"{name} is a leaf that requires grad, or a view of one, and cannot be used in an "
            "in-place operation; use torch.no_grad()"
        )
