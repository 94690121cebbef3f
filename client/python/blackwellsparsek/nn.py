"""Linear layers whose weights the daemon holds."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import torch

from ._dispatch import copied
from ._gemm import linear
from ._matrix import HALVES
from ._weight import Device, Weight, WeightType

__all__ = ["Linear", "attach", "offload"]

Model = TypeVar("Model", bound=torch.nn.Module)

_AT_ONCE = 8  # weights that the daemon may pack side by side


class Linear(torch.nn.Module):
    """Stands in for torch.nn.Linear. The bias stays in this process.

    Its input is rounded to the type that the weight needs, and its output has the input's type.
    """

    def __init__(self, weight: Weight, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        self.weight = weight
        self.out_features, self.in_features = weight.shape
        self.register_parameter(
            "bias", None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        given = x.dtype
        if self.weight.dtype in HALVES:
            x = copied(x, x.to(self.weight.dtype))
        elif self.weight.dtype == "nvfp4" and given not in HALVES:
            x = copied(x, x.bfloat16())
        return linear(x, self.weight, self._parameters["bias"], out_dtype=given)

    def extra_repr(self) -> str:
        return f"{self.weight}, bias={self.bias is not None}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state_dict.pop(f"{prefix}weight", None)  # the daemon has it
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _layers(model: torch.nn.Module, exclude: Collection[str]) -> dict[str, torch.nn.Linear]:
    """Not subclasses: their owners may read their weights."""
    patterns = [exclude] if isinstance(exclude, str) else exclude
    layers = {
        path: module
        for path, module in model.named_modules(remove_duplicate=False)
        if path
        and type(module) is torch.nn.Linear
        and not any(fnmatchcase(path, pattern) for pattern in patterns)
    }
    if not layers:
        raise ValueError("the model has no torch.nn.Linear inside it")
    return layers


def _for_each(
    layers: dict[str, torch.nn.Linear], make: Callable[[str], Weight]
) -> dict[str, Weight]:
    def make_one(path: str) -> Weight:
        try:
            return make(path)
        except Exception as error:
            error.args = (f"{path}: {error}",)
            raise

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(layers, pool.map(make_one, layers), strict=True))


def _replace(model: Model, layers: dict[str, torch.nn.Linear], weights: dict[str, Weight]) -> Model:
    for path, weight in weights.items():
        model.set_submodule(path, Linear(weight, layers[path].bias))
    return model


def offload(
    model: Model,
    name: str,
    *,
    dtype: WeightType | None = None,
    prune: bool = False,
    two_of_four: bool = False,
    shared: bool = False,
    exclude: Collection[str] = (),
    device: Device = None,
) -> Model:
    """Moves a model's linear layers to the daemon, each under `name`/its path. Returns the model.

    `exclude` has patterns of paths to leave, such as "lm_head" or "*.gate". The rest is as for
    Weight. If a layer is refused, neither the model nor any name changes.
    """
    layers = _layers(model, exclude)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # the other threads do not share this one's stream
    weights = _for_each(
        layers,
        lambda path: Weight(
            layers[path].weight, dtype=dtype, prune=prune, two_of_four=two_of_four, device=device
        ),
    )
    for path, weight in weights.items():
        weight.publish(f"{name}/{path}", shared=shared)
    return _replace(model, layers, weights)


def attach(
    model: Model, name: str, *, exclude: Collection[str] = (), device: Device = None
) -> Model:
    """Gives a model the layers that offload() or `bskctl load` put under `name`. Returns the model.

    Its own linear weights are never read, so they may be on the meta device.
    """
    layers = _layers(model, exclude)

    def open_layer(path: str) -> Weight:
        own = layers[path].weight
        weight = Weight.open(f"{name}/{path}", own.device if device is None else device)
        if weight.shape != own.shape:
            raise ValueError(f"the daemon's weight is {list(weight.shape)}, not {list(own.shape)}")
        return weight

    return _replace(model, layers, _for_each(layers, open_layer))
