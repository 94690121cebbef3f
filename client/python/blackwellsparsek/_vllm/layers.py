"""vLLM's linear layers and experts, on weights that the daemon holds."""

from fnmatch import fnmatchcase
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)
from vllm.model_executor.layers.linear import (
    LinearBase,
    LinearMethodBase,
    UnquantizedLinearMethod,
    register_weight_loader_v2_supported_method,
)
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from .._dispatch import define
from .._gemm import Activation, linear_of_any_type
from .._hf.layout import ROUTERS
from .._matrix import HALVES
from .._moe import moe
from .._weight import Weight

_ACTIVATIONS: dict[str, Activation] = {"silu": "silu", "gelu_tanh": "gelu_tanh"}
_LEFT = (*ROUTERS, "*.kv_b_proj", "*.fused_qkv_a_proj")  # vLLM's own kernels read these matrices

# vLLM keeps compiled graphs on disk for later processes, so its graphs must find weights by name.
weights_by_name: dict[str, Weight] = {}


def _run_linear(x: torch.Tensor, name: str, bias: torch.Tensor | None) -> torch.Tensor:
    return linear_of_any_type(x, weights_by_name[name], bias, False)


def _run_experts(
    x: torch.Tensor,
    gate_up: str,
    down: str,
    experts: torch.Tensor,
    shares: torch.Tensor,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    activation: str,
) -> torch.Tensor:
    return moe(
        x,
        weights_by_name[gate_up],
        weights_by_name[down],
        experts,
        shares,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        activation=_ACTIVATIONS[activation],
    )


_linear = define(
    "vllm_linear",
    torch.library.infer_schema(_run_linear, mutates_args=()),
    _run_linear,
    lambda x, name, _bias: x.new_empty(*x.shape[:-1], weights_by_name[name].shape[0]),
)
_experts = define(
    "vllm_experts",
    torch.library.infer_schema(_run_experts, mutates_args=()),
    _run_experts,
    lambda x, *_rest: x.new_empty(x.shape),
)


class OnBsk:
    """A layer's method. Its matrices start in host memory, which costs nothing until it is filled.

    The loader then puts the names of their weights in `names`.
    """

    matrices: tuple[str, ...]
    names: list[str]


@register_weight_loader_v2_supported_method
class BskLinearMethod(OnBsk, LinearMethodBase):  # type: ignore[misc]
    matrices = ("weight",)

    def create_weights(self, layer: Any, *arguments: Any, **options: Any) -> None:
        with torch.device("cpu"):
            UnquantizedLinearMethod.create_weights(self, layer, *arguments, **options)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        return _linear(x, self.names[0], bias)


class BskMoEMethod(OnBsk, FusedMoEMethodBase):  # type: ignore[misc]
    """vLLM routes the tokens, and runs any shared experts as linear layers."""

    matrices = ("w13_weight", "w2_weight")

    def create_weights(self, layer: Any, *arguments: Any, **options: Any) -> None:
        settings = "swiglu_limit", "swiglu_alpha", "swiglu_beta", "apply_router_weight_on_input"
        unsupported = [key for key in settings if getattr(layer, key)]
        if layer.activation.value not in _ACTIVATIONS:
            unsupported.append(f"the activation {layer.activation.value}")
        if unsupported:
            raise ValueError(f"--load-format bsk does not support experts with {unsupported[0]}")
        device = torch.get_default_device()
        with torch.device("cpu"):
            UnquantizedFusedMoEMethod.create_weights(self, layer, *arguments, **options)
        for bias in (layer.w13_bias, layer.w2_bias) if self.moe.has_bias else ():
            bias.data = bias.data.to(device)

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def apply(
        self,
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        shared_experts: Any,
        shared_experts_input: Any,
    ) -> Any:
        biases = (layer.w13_bias, layer.w2_bias) if self.moe.has_bias else (None, None)
        return _experts(x, *self.names, topk_ids, topk_weights, *biases, layer.activation.value)


class BskConfig(QuantizationConfig):  # type: ignore[misc]
    """Gives each layer its method, as vLLM builds the model."""

    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        if isinstance(layer, RoutedExperts):
            return BskMoEMethod(layer.moe_config)
        if not isinstance(layer, LinearBase):
            return None
        if layer.params_dtype not in HALVES or any(fnmatchcase(prefix, own) for own in _LEFT):
            return UnquantizedLinearMethod()
        return BskLinearMethod()

    def get_name(self) -> str:
        return "bsk"

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return list(HALVES)

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BskConfig":
        return cls()
