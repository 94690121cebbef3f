"""Linear layers whose weights the daemon holds."""

import contextlib
import warnings
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

import torch
from torch.compiler import is_compiling
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ._connection import Connection
from ._embedding import device_for_unpacking
from ._gemm import RESULT_TYPES, linear_of_any_type
from ._layer_mode import ModeChoice
from ._library import NOT_FOUND, Error
from ._loss import Energy, pruning_warning
from ._model import Model
from ._packing import errors_naming, pack_layers
from ._sharing import report
from ._spec import Spec, WeightType
from ._threads import interruptibly
from ._weight import Device, Weight, check_sharing, connect

__all__ = ["Linear", "attach", "offload"]

Module = TypeVar("Module", bound=torch.nn.Module)
Layers = dict[str, torch.nn.Linear]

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
    It runs direct if its weight does. `fast_accumulation` is as for bsk.linear().
    """

    def __init__(
        self, weight: Weight, bias: torch.Tensor | None = None, *, fast_accumulation: bool = False
    ) -> None:
        super().__init__()
        self.weight, self.fast_accumulation = weight, fast_accumulation
        self.out_features, self.in_features = weight.shape[-2:]
        self.register_parameter(
            "bias", None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)
        )
        self._warns_of_range = weight.dtype == torch.float16
        self._choice = ModeChoice.following_weight()
        self._like = torch.empty(0, device="cpu")  # has the type and device for state_dict()

    @property
    def direct(self) -> bool:
        """Whether it runs in this process. If the daemon serves it, its repr says why."""
        return self.weight.direct

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not is_compiling() and (self._warns_of_range or not self.weight._is_mapped):
            self._prepare_for(x)
        return linear_of_any_type(x, self.weight, self._parameters["bias"], self.fast_accumulation)

    def extra_repr(self) -> str:
        return f"{self.weight}, bias={self.bias is not None}, {self._choice.describe(self.weight)}"

    def _prepare_for(self, x: torch.Tensor) -> None:
        if self._warns_of_range and x.dtype != torch.float16:
            warnings.warn(f"a bsk.nn.Linear is given {x.dtype}, but {_FP16_RANGE}", stacklevel=1)
            self._warns_of_range = False
        if self._waits_for_cuda() and x.is_cuda and not torch.cuda.is_current_stream_capturing():
            self._choice.apply_to(self.weight, is_on_cpu=False)
        self._choice.warn_if_slow(self.weight, stacklevel=1)

    def _waits_for_cuda(self) -> bool:
        return self._choice.waits_for_cuda and not self.direct

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Linear":
        """For to() and cuda(). The layer may have no tensor of its own to show where it goes."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._like = fn(self._like)
        if self._waits_for_cuda() and self._like.is_cuda:
            self._choice.apply_to(self.weight, is_on_cpu=False)
            self._choice.warn_if_slow(self.weight, stacklevel=1)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not keep_vars:
            dtype = self._like.dtype if self._like.dtype in RESULT_TYPES else torch.float32
            device = device_for_unpacking(self._like.device)
            destination[f"{prefix}weight"] = self.weight.unpack(dtype, device)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        _ignore_weights(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _holds(weight: Weight, given: object) -> bool:
    if not isinstance(given, torch.Tensor) or given.dtype not in RESULT_TYPES or given.is_meta:
        return False
    return torch.equal(weight.unpack(given.dtype, given.device), given)


def _ignore_weights(
    model: torch.nn.Module, state_dict: dict[str, Any], prefix: str, *_rest: object
) -> None:
    """As a hook on a whole model, it gives one warning for all that differ from the daemon's."""
    modules = model.named_modules(prefix=prefix.removesuffix("."), remove_duplicate=False)
    layers = {f"{path}.weight".removeprefix("."): own for path, own in modules}
    ignored = [
        key
        for key, layer in layers.items()
        if isinstance(layer, Linear) and key in state_dict
        if not _holds(layer.weight, state_dict.pop(key))
    ]
    if ignored:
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
    layers: Layers,
    make_spec: Callable[[torch.Tensor], Spec],
    device: Device,
    drafts: _Models,
    choice: ModeChoice,
) -> Iterator[tuple[str, Weight, Energy]]:
    def spec_of(path: str) -> Spec:
        _compute_weight(layers[path])
        return make_spec(layers[path].weight)

    def pack(draft: Model, path: str, spec: Spec) -> Weight:
        weight = draft.pack(path, spec)
        choice.apply_to(weight, is_on_cpu=spec.device.type == "cpu")
        return weight

    def packer_for(spec: Spec) -> Callable[[str, Spec], Weight]:
        return partial(pack, drafts.on(connect(spec.device if device is None else device)))

    return pack_layers(layers, spec_of, packer_for)


def _open_layer(snapshot: Model, path: str, own: torch.Tensor, choice: ModeChoice) -> Weight:
    with errors_naming(path):
        try:
            weight = snapshot.weight(path)
        except Error as error:
            if error.status != NOT_FOUND:
                raise
            weight = Weight._open_on(snapshot.connection, f"{snapshot.name}/{path}")  # named alone
        if weight.shape != own.shape:
            raise ValueError(f"the daemon's weight is {list(weight.shape)}, not {list(own.shape)}")
        choice.apply_to(weight, own.is_cpu)
    return weight


def _replacements(
    layers: Layers, weights: dict[str, Weight], choice: ModeChoice, fast_accumulation: bool
) -> dict[str, Linear]:
    replacements = {
        path: Linear(weights[path], layer.bias, fast_accumulation=fast_accumulation)
        for path, layer in layers.items()
    }
    for path, replacement in replacements.items():
        own = layers[path].weight
        replacement._like = own.new_empty(0, device="cpu" if own.is_meta else own.device)
        replacement._choice = choice
        if not choice.waits_for_cuda:
            choice.warn_if_slow(replacement.weight, stacklevel=3)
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


def _replace(model: Module, layers: Layers, replacements: dict[str, Linear], event: str) -> Module:
    for path, replacement in replacements.items():
        _copy_mode_and_hooks(replacement, layers[path])
        model.set_submodule(path, replacement)
    model.register_load_state_dict_pre_hook(_ignore_weights)  # type: ignore[no-untyped-call]
    report(model, event, ". For a transformers model, bsk.from_pretrained() shares more", 3)
    return model


def offload(
    model: Module,
    name: str,
    *,
    dtype: WeightType | None = None,
    group_size: int | None = None,
    zero_points: bool = False,
    prune: bool = False,
    two_of_four: bool = False,
    sparse: bool | None = None,
    fast_accumulation: bool = False,
    shared: bool = False,
    trust_users: bool = False,
    exclude: Collection[str] = (),
    device: Device = None,
    direct: bool | None = None,
) -> Module:
    """Moves a model's linear layers to the daemon, each under `name`/its path. Returns the model.

    They replace the whole of the daemon's earlier model of that name, apart from the layers that
    this model has from it. If anything is refused, neither the model nor any name changes.

    `exclude` has patterns of paths to leave, such as "lm_head" or "*.gate".

    `direct` is True for layers that run in this process, or False to have the daemon serve them.
    The default is $BSK_DIRECT. Without that they run direct where it is allowed, unless the
    connection asked for a priority.

    `fast_accumulation` is as for bsk.linear(), and the rest as for Weight.
    """
    check_sharing(shared, trust_users)
    choice, layers = ModeChoice(direct), _layers(model, exclude)
    make_spec = partial(
        Spec,
        dtype=dtype,
        two_of_four=two_of_four,
        prune=prune,
        sparse=sparse,
        zero_points=zero_points,
        group_size=group_size,
    )
    make_draft = partial(Model.create, name=name, shared=shared, trust_users=trust_users)
    earlier = [module.weight for module in model.modules() if isinstance(module, Linear)]
    weights, energies = {}, []
    with _Models(make_draft) as drafts:
        for path, weight, energy in _pack(layers, make_spec, device, drafts, choice):
            weights[path] = weight
            energies.append(energy)
        for draft in drafts.by_connection.values():
            for weight in earlier:
                draft.carry_over(weight)
        if warning := pruning_warning(energies):
            warnings.warn(warning, stacklevel=2)
        replacements = _replacements(layers, weights, choice, fast_accumulation)
        for draft in drafts.by_connection.values():
            draft.publish()
    return _replace(model, layers, replacements, f'offloaded "{name}"')


def attach(
    model: Module,
    name: str,
    *,
    fast_accumulation: bool = False,
    exclude: Collection[str] = (),
    device: Device = None,
    direct: bool | None = None,
) -> Module:
    """Gives a model the layers that offload() or `bskctl load` put under `name`. Returns the model.

    They all come from one version, and if one is refused the model does not change. Its own linear
    weights are never read, so they may be on the meta device. The options are as for offload().
    """
    choice, layers = ModeChoice(direct), _layers(model, exclude)
    with _Models(partial(Model.open, name=name)) as snapshots:
        wanted = []
        for path, layer in layers.items():
            own = layer.weight
            snapshot = snapshots.on(connect(own.device if device is None else device))
            wanted.append((snapshot, path, own))
        weights = interruptibly(lambda: {each[1]: _open_layer(*each, choice) for each in wanted})
    replacements = _replacements(layers, weights, choice, fast_accumulation)
    return _replace(model, layers, replacements, f'attached "{name}"')
