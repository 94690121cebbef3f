"""Makes transformers models around tensors whose values lie elsewhere.

transformers' own loader does the work, so keys are renamed, tensors converted, weights tied and
buffers made just as for a checkpoint.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from .._threads import interruptibly
from . import files
from .absorbed import halves_of, open_halves
from .experts import expert_stacks, use_shared_experts
from .latent_attention import use_latent_attention
from .shared_tensor import SharedTensor, shared_tensor
from .state_dict import add_state_dict_hooks
from .version import Rows, Version

State = dict[str, Rows | torch.Tensor]

_CPU = torch.device("cpu")
# These only multiply by their weights. With those shared, the steps of a Decoder merge there too.
_LINEAR_ROUTERS = ("MixtralTopKRouter", "Qwen3MoeTopKRouter", "GraniteMoeTopKRouter")
FP32_ROUTERS = ("DeepseekV2TopkRouter", "DeepseekV3TopkRouter", "DeepseekV32TopkRouter")
_IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")


class Recipe(NamedTuple):
    """What a process has asked of a model, beyond its weights."""

    model_class: Any = None
    dtype: torch.dtype | str | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012

    def overrides(self) -> dict[str, Any]:
        """Those settings that change the configuration."""
        return {key: value for key, value in self.settings.items() if key not in _IMPLEMENTATIONS}


class Slot(NamedTuple):
    """Where a model has a parameter or a buffer."""

    module: torch.nn.Module
    name: str

    @property
    def tensor(self) -> Any:
        return getattr(self.module, self.name)


def slots_of(model: torch.nn.Module) -> dict[str, Slot]:
    modules = dict(model.named_modules(remove_duplicate=False))
    paths = {key: key.rpartition(".") for key in model.state_dict(keep_vars=True)}
    return {key: Slot(modules[path], name) for key, (path, _, name) in paths.items()}


def matrix_layers(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Those whose weights bsk can use packed, by those weights' keys."""
    fused = {m.out_proj for m in model.modules() if isinstance(m, torch.nn.MultiheadAttention)}
    for path, module in model.named_modules(remove_duplicate=False):
        weight = module._parameters.get("weight")
        is_layer = isinstance(module, torch.nn.Linear | torch.nn.Embedding | Conv1D)
        is_layer |= type(module).__name__ in _LINEAR_ROUTERS + FP32_ROUTERS
        if is_layer and module not in fused and weight is not None and weight.dim() == 2:
            yield f"{path}.weight", module


def _class_for(config: Any, wanted: Any) -> Any:
    if wanted is None:
        named = getattr(transformers, (config.architectures or [""])[0], None)
        wanted = named or transformers.AutoModel
    if issubclass(wanted, transformers.PreTrainedModel):
        return wanted
    with torch.device("meta"):
        return type(wanted.from_config(config))


def load(config: Any, generation_config: Any, tensors: dict[str, Any], recipe: Recipe) -> Any:
    model = _class_for(config, recipe.model_class).from_pretrained(
        None,
        config=config,
        state_dict=tensors,
        generation_config=generation_config,
        dtype=recipe.dtype,
        **{key: value for key, value in recipe.settings.items() if key in _IMPLEMENTATIONS},
    )
    return model.requires_grad_(False)


def stored_state(version: Version, contents: files.Contents) -> State:
    def open_all() -> dict[files.Place, Rows]:
        places = set(contents.places.values())
        rows = {place: Rows(version.layer(place.layer), *place[1:]) for place in places}
        open_halves(version)
        return rows

    rows = interruptibly(open_all)
    return {**contents.tensors, **{key: rows[place] for key, place in contents.places.items()}}


def _stand_ins(state: State) -> dict[str, torch.Tensor]:
    """With no type in the configuration, transformers takes the first tensor's."""
    plain = {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}
    dtype = next((own.dtype for own in plain.values() if own.is_floating_point()), torch.bfloat16)
    shared = {key: value for key, value in state.items() if isinstance(value, Rows)}
    return plain | {key: shared_tensor(rows, dtype, _CPU) for key, rows in shared.items()}


def _undo_conversions(model: Any, slots: dict[str, Slot], state: State, name: str) -> None:
    """The loader converts the tensors of some models, but these are converted already."""
    if odd := sorted(slots.keys() ^ state.keys()):
        raise ValueError(
            f'only one of "{name}" and its {type(model).__name__} has {odd[0]}; the model that was '
            "published had other modules, or another version of transformers"
        )
    for key, value in state.items():
        tensor = slots[key].tensor
        if isinstance(value, torch.Tensor):
            tensor.data = value.to(tensor.dtype)
        elif not isinstance(tensor, SharedTensor):
            shared = shared_tensor(value, tensor.dtype, _CPU)
            setattr(*slots[key], torch.nn.Parameter(shared, requires_grad=False))
    model._weight_conversions = None  # so save_pretrained() converts them back


def _check_stacks(slots: dict[str, Slot], state: State, name: str) -> None:
    """Such a model would leave the stacks unused, and give its experts random values."""
    is_stacked = any(key.endswith(".experts.down_proj") for key in state)
    if is_stacked and any(".experts.0." in key for key in slots.keys() - state.keys()):
        raise ValueError(
            f'"{name}" has stacked experts, but this model has a module for each; load it with '
            "`bskctl load`, and leave out --stack-experts"
        )


def _unpack_others(model: Any, slots: dict[str, Slot], shares_experts: bool) -> None:
    """bskctl packs any matrix, but only some kinds of module can use it so."""
    usable = {id(module.weight) for _, module in matrix_layers(model)}
    usable |= {
        id(stack)
        for _, module, stack in expert_stacks(model)
        if shares_experts
        and isinstance(stack, SharedTensor)
        and stack.source.transposed == module.is_transposed
    }
    for slot in slots.values():
        tensor = slot.tensor
        if isinstance(tensor, SharedTensor) and id(tensor) not in usable:
            is_parameter = slot.name in slot.module._parameters
            values = tensor.read()
            setattr(*slot, torch.nn.Parameter(values, False) if is_parameter else values)


def _mark_large_inputs(model: Any, slots: dict[str, Slot]) -> None:
    """transformers names the modules that overflow FP16."""
    names = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
    for key, slot in slots.items():
        if isinstance(slot.tensor, SharedTensor) and any(f".{n}." in f".{key}" for n in names):
            slot.tensor.source.layer.has_large_inputs = True


def build(version: Version, recipe: Recipe) -> Any:
    """The model, on the CPU, with its weights not yet mapped."""
    snapshot = version.snapshot
    config, contents = (
        files.read_config(snapshot, recipe.overrides()),
        files.read_contents(snapshot),
    )
    state = stored_state(version, contents)
    model = load(config, files.read_generation_config(snapshot), _stand_ins(state), recipe)
    model.name_or_path = model.config.name_or_path = version.name
    slots = slots_of(model)
    if contents.converted and config.architectures == [type(model).__name__]:
        _undo_conversions(model, slots, state, version.name)
    _check_stacks(slots, state, version.name)
    has_own_experts = recipe.settings.get("experts_implementation") is not None
    _unpack_others(model, slots, not has_own_experts)
    use_shared_experts(model)
    if recipe.settings.get("attn_implementation") is None:
        use_latent_attention(model)
    _mark_large_inputs(model, slots)
    shared = [slot for slot in slots.values() if isinstance(slot.tensor, SharedTensor)]
    for module in {slot.module for slot in shared}:
        add_state_dict_hooks(module)
    used = [slot.tensor.source.layer for slot in shared]
    version.layers = {own.name: own for layer in used for own in (layer, *halves_of(layer))}
    return model


def place_of(rows: Rows) -> files.Place:
    return files.Place(rows.layer.name, rows.first, rows.count, rows.transposed)


def contents_for(keys: Any, version: Version, recipe: Recipe) -> files.Contents:
    """A version's tensors, as a model has them. That is quick if they have these keys already."""
    contents = files.read_contents(version.snapshot)
    if contents.converted and keys == contents.places.keys() | contents.tensors.keys():
        return contents
    state = build(version, recipe).state_dict(keep_vars=True)
    places = {key: place_of(t.source) for key, t in state.items() if isinstance(t, SharedTensor)}
    return files.Contents(places, {key: state[key] for key in state.keys() - places}, True)
