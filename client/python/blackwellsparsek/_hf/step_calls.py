"""The calls that stand for a model's norms and linear layers, in a decoding step."""

import itertools
from typing import Any

import torch

from .._gemm import _gemm, rms_norm
from .._matrix import HALVES
from .._structs import STARTS_STEP
from .._weight import Weight
from .decodable import refusal
from .shared_tensor import SharedTensor


def activation_dtype(model: Any) -> torch.dtype:
    """The type in which the model's layers take x."""
    weights = (
        own.source.layer.weight for own in model.parameters() if isinstance(own, SharedTensor)
    )
    types = (*(weight.dtype for weight in weights), model.dtype, torch.bfloat16)
    return next(dtype for dtype in types if isinstance(dtype, torch.dtype) and dtype in HALVES)


class Calls:
    """Its first product starts the step."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self._starts_step = dtype, True

    def weight(self, matrix: torch.Tensor) -> Weight:
        """One that is each process's own, such as a small embedding, is packed for this step."""
        if isinstance(matrix, SharedTensor):
            return matrix.source.layer.weight
        return Weight(matrix.to(self.dtype), direct=False)

    def norm(self, module: Any, x: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
        """Of x times `scale`."""
        epsilon = module.variance_epsilon / scale**2
        return rms_norm(x, module.weight, epsilon, out_dtype=self.dtype)

    def linear(
        self,
        modules: list[Any],
        x: torch.Tensor,
        y: torch.Tensor | torch.dtype | None,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> torch.Tensor:
        """The modules' results side by side, times alpha, plus beta * y. Fused ones are one job.

        `y` may be just the type of a new result, which is FP32 by default.
        """
        if not isinstance(y, torch.Tensor):
            features = sum(module.weight.shape[0] for module in modules)
            y = x.new_empty((len(x), features), dtype=y or torch.float32)
        first = 0
        for weight, group in itertools.groupby(modules, lambda module: self.weight(module.weight)):
            parts = list(group)
            check_fusion(weight, parts)
            bias = _bias_of(parts, alpha)
            columns = y[:, first : first + weight.shape[0]]
            flags, self._starts_step = STARTS_STEP * self._starts_step, False
            _gemm(x, weight._key, None, bias, columns, alpha, beta, 0, False, flags)
            first += weight.shape[0]
        return y


def _bias_of(modules: list[Any], alpha: float) -> torch.Tensor | None:
    """A module that has none gets zeros, if another has one."""
    given = [bias for module in modules if (bias := getattr(module, "bias", None)) is not None]
    if not given:
        return None
    biases = [
        given[0].new_zeros(own.weight.shape[0]) if own.bias is None else own.bias for own in modules
    ]
    return alpha * torch.cat(biases).float()


def check_fusion(weight: Weight, modules: list[Any]) -> None:
    matrices = [module.weight for module in modules]
    firsts = [0, *itertools.accumulate(matrix.shape[0] for matrix in matrices)]
    found = [m.source.first if isinstance(m, SharedTensor) else 0 for m in matrices]
    if [*found, weight.shape[0]] != firsts:
        raise refusal(f"{weight}, whose rows are not those of its layers in order")
