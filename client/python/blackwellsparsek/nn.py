"""Linear layers whose weights the daemon holds."""

import contextlib
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

import torch
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ._connection import Connection
from ._dispatch import copied
from ._gemm import linear
from ._loss import Energy, pruning_warning
from ._matrix import HALVES
from ._model import Model
from ._spec import Spec, WeightType
from ._threads import Call
from ._weight import Device, Weight, connect

__all__ = ["Linear", "attach", "offload"]

Module = TypeVar("Module", bound=torch.nn.Module)
Layers = dict[str, torch.nn.Linear]

_AT_ONCE = 8  # weights that the daemon may pack side by side
_MOST_NAMED = 20  # in one warning
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)  # they compute a layer's weight
_FORWARD_HOOK_TABLES = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)
_FP16_RANGE = (
    "computes in FP16 (torch.float16), where an input above 65504 gives inf or NaN and one under "
    "6e-5 loses precision; dtype=torch.bfloat16 keeps the range"
)


class Linear(torch.nn.Module):
    """Stands in for torch.nn.Linear. The bias stays in this process.

    Its input is rounded to the type that the weight needs, and its output has the input's type.
    """

    def __init__(self, weight: Weight, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        self.weight = weight
        self.out_features, self.in_features = weight.shape[-2:]
        self.register_parameter(
            "bias", None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)
        )
        self._warns_of_range = weight.dtype == torch.float16

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        given = x.dtype
        if self._warns_of_range and given != torch.float16 and not torch.compiler.is_compiling():
            warnings.warn(f"a bsk.nn.Linear is given {given}, but {_FP16_RANGE}", stacklevel=1)
            self._warns_of_range = False
        if self.weight.dtype in HALVES:
            x = copied(x, x.to(self.weight.dtype))
        elif self.weight.dtype == "nvfp4" and given not in HALVES:
            x = copied(x, x.bfloat16())
        return linear(x, self.weight, self._parameters["bias"], out_dtype=given)

    def extra_repr(self) -> str:
        return f"{self.weight}, bias={self.bias is not None}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        _ignore_weights(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _ignore_weights(
    model: torch.nn.Module, state_dict: dict[str, Any], prefix: str, *_rest: object
) -> None:
    """As a hook on a whole model, it gives one warning for all layers."""
    modules = model.named_modules(prefix=prefix.removesuffix("."), remove_duplicate=False)
    keys = [f"{path}.weight".removeprefix(".") for path, own in modules if isinstance(own, Linear)]
    if ignored := [key for key in keys if state_dict.pop(key, None) is not None]:
        warnings.warn(
            f"load_state_dict() ignored {_listed(ignored)}: the daemon holds those weights. "
            "To change them, load into a plain model and offload that",
            stacklevel=1,
        )


def _layers(model: torch.nn.Module, exclude: Collection[str]) -> Layers:
    """Not subclasses: their owners may read their weights."""
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    linear_layers = {
        path: module
        for path, module in model.named_modules(remove_duplicate=False)
        if path and isinstance(module, torch.nn.Linear | Linear)
    }
    layers = {
        path: module
        for path, module in linear_layers.items()
        if type(module) is torch.nn.Linear
        and not any(fnmatchcase(path, pattern) for pattern in patterns)
    }
    if not layers:
        raise ValueError("the model has no torch.nn.Linear inside it")
    for pattern in patterns:
        if not any(fnmatchcase(path, pattern) for path in linear_layers):
            warnings.warn(
                f"exclude has {pattern!r}, which matches no linear layer. A pattern must match a "
                f"whole path, such as {next(iter(layers))!r}, and * stands for any text",
                stacklevel=3,
            )
    if patched := [path for path, layer in layers.items() if "forward" in vars(layer)]:
        warnings.warn(
            f"the forward() that was set on {_listed(patched)} will be lost; to keep it, list "
            "those layers in exclude",
            stacklevel=3,
        )
    return layers


def _compute_weight(layer: torch.nn.Linear) -> None:
    """torch.nn.utils' pruning and norms leave it stale from a change until the next forward()."""
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, _WEIGHT_HOOKS):
            hook(layer, ())


@contextlib.contextmanager
def _errors_naming(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.args = (f"{path}: {error}",)
        raise


class _Models(contextlib.ExitStack):
    """A model on each device that has a layer."""

    def __init__(self, make: Callable[[Connection], Model]) -> None:
        super().__init__()
        self._make = make
        self.by_connection: dict[Connection, Model] = {}

    def on(self, connection: Connection) -> Model:
        if connection not in self.by_connection:
            self.by_connection[connection] = model = self._make(connection)
            self.callback(model.close)
        return self.by_connection[connection]


def _pack(
    layers: Layers, make_spec: Callable[[torch.Tensor], Spec], device: Device
) -> Iterator[tuple[str, Weight, Energy]]:
    under_way: deque[tuple[str, Spec, Call[Weight]]] = deque()

    def finish_oldest() -> tuple[str, Weight, Energy]:
        path, spec, call = under_way.popleft()
        with _errors_naming(path):
            return path, call.result(), spec.energy()

    for path, layer in layers.items():
        if len(under_way) == _AT_ONCE:
            yield finish_oldest()
        with _errors_naming(path):
            _compute_weight(layer)
            spec = make_spec(layer.weight)
            connection = connect(spec.device if device is None else device)
        under_way.append((path, spec, Call(partial(Weight._of_spec, connection, spec))))
    while under_way:
        yield finish_oldest()


def _replacements(layers: Layers, weights: dict[str, Weight]) -> dict[str, Linear]:
    replacements = {path: Linear(weights[path], layer.bias) for path, layer in layers.items()}
    narrowed = [
        path
        for path, layer in layers.items()
        if weights[path].dtype == torch.float16 and layer.weight.dtype != torch.float16
    ]
    if narrowed:
        warnings.warn(
            f"the model has {layers[narrowed[0]].weight.dtype} layers, but bsk {_FP16_RANGE}",
            stacklevel=3,
        )
    for path in narrowed:
        replacements[path]._warns_of_range = False
    return replacements


def _copy_mode_and_hooks(replacement: Linear, layer: torch.nn.Linear) -> None:
    """It shares the layer's tables of hooks where it can, so that their handles still work."""
    replacement.train(layer.training)
    for table in _FORWARD_HOOK_TABLES:
        hooks = getattr(layer, table)
        others = {key: hook for key, hook in hooks.items() if not isinstance(hook, _WEIGHT_HOOKS)}
        setattr(replacement, table, hooks if len(others) == len(hooks) else type(hooks)(others))


def _replace(model: Module, layers: Layers, replacements: dict[str, Linear]) -> Module:
    for path, replacement in replacements.items():
        _copy_mode_and_hooks(replacement, layers[path])
        model.set_submodule(path, replacement)
    model.register_load_state_dict_pre_hook(_ignore_weights)  # type: ignore[no-untyped-call]
    return model


def offload(
    model: Module,
    name: str,
    *,
    dtype: WeightType | None = None,
    prune: bool = False,
    two_of_four: bool = False,
    shared: bool = False,
    exclude: Collection[str] = (),
    device: Device = None,
) -> Module:
    """Moves a model's linear layers to the daemon, each under `name`/its path. Returns the model.

    They replace the whole of the daemon's earlier model of that name, apart from the layers that
    this model has from it. If anything is refused, neither the model nor any name changes.

    `exclude` has patterns of paths to leave, such as "lm_head" or "*.gate". The rest is as for
    Weight.
    """
    layers = _layers(model, exclude)
    make_spec = partial(Spec, dtype=dtype, two_of_four=two_of_four, prune=prune)
    earlier = [module.weight for module in model.modules() if isinstance(module, Linear)]
    weights, energies = {}, []
    with _Models(partial(Model.create, name=name, shared=shared)) as drafts:
        for path, weight, energy in _pack(layers, make_spec, device):
            draft = drafts.on(weight._connection)
            with _errors_naming(path):
                draft.add(path, weight)
            weights[path] = weight
            energies.append(energy)
        for draft in drafts.by_connection.values():
            for weight in earlier:
                draft.carry_over(weight)
        if warning := pruning_warning(energies):
            warnings.warn(warning, stacklevel=2)
        replacements = _replacements(layers, weights)
        for draft in drafts.by_connection.values():
            draft.publish()
    return _replace(model, layers, replacements)


def attach(
    model: Module, name: str, *, exclude: Collection[str] = (), device: Device = None
) -> Module:
    """Gives a model the layers that offload() or `bskctl load` put under `name`. Returns the model.

    They all come from one version, and if one is refused the model does not change. Its own linear
    weights are never read, so they may be on the meta device.
    """
    layers = _layers(model, exclude)
    weights = {}
    with _Models(partial(Model.open, name=name)) as snapshots:
        for path, layer in layers.items():
            own = layer.weight
            snapshot = snapshots.on(connect(own.device if device is None else device))
            with _errors_naming(path):
                weights[path] = weight = snapshot.weight(path)
                if weight.shape != own.shape:
                    raise ValueError(
                        f"the daemon's weight is {list(weight.shape)}, not {list(own.shape)}"
                    )
    return _replace(model, layers, _replacements(layers, weights))
