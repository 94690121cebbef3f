"""Ties a model to a version, and moves it on to later ones."""

import copy
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch

from .._model import Model
from .._weight import connect
from . import files
from .build import Recipe, Slot, State, build, contents_for, place_of, slots_of, stored_state
from .shared_tensor import SharedTensor, class_for, shared_tensor
from .version import Rows, Version

_NOT_OF_THE_NETWORK = {"_name_or_path", "transformers_version", "architectures", "use_cache"}


@dataclass
class _Attachment:
    version: Version
    recipe: Recipe
    slots: dict[str, Slot]
    config_text: bytes | None
    config: object
    kept_for_graphs: list[torch.Tensor] = field(default_factory=list)


def _network_of(config: Any) -> object:
    if not isinstance(config, dict):
        return config
    return {key: _network_of(own) for key, own in config.items() if key not in _NOT_OF_THE_NETWORK}


def _config_of(snapshot: Model) -> object:
    return _network_of(files.read_config(snapshot, {}).to_dict())


@torch.inference_mode(False)  # or its tensors could not be updated
def attach(version: Version, recipe: Recipe) -> Any:
    model = build(version, recipe).to(version.device)
    version.map(is_on_cpu=version.device.type == "cpu")
    text, config = version.snapshot.read(files.CONFIG), _config_of(version.snapshot)
    model._bsk_attachment = _Attachment(version, recipe, slots_of(model), text, config)
    return model


def _owner_in(model: torch.nn.Module) -> Any:
    """The model may have been wrapped, by PEFT or torch.compile."""
    if "_bsk_attachment" in vars(model):
        return model
    owners = [module for module in model.modules() if "_bsk_attachment" in vars(module)]
    if len(owners) != 1:
        raise TypeError(
            "expected one model of bsk.from_pretrained() or bsk.open_model(), but this "
            f"{type(model).__name__} holds {len(owners)}"
        )
    return owners[0]


def _fits(slots: dict[str, Slot], state: State) -> bool:
    """Whether each tensor has a place of its shape and kind, and tied ones are still tied."""
    if slots.keys() != state.keys():
        return False
    taken: dict[int, Rows] = {}
    for key, value in state.items():
        own = slots[key].tensor
        kind = type(own) if isinstance(own, SharedTensor) else None
        if (
            kind != (class_for(value) if isinstance(value, Rows) else None)
            or own.shape != value.shape
        ):
            return False
        if isinstance(value, Rows) and taken.setdefault(id(own), value) is not value:
            return False
    return True


def _update_in_place(attachment: _Attachment, contents: files.Contents, new: Version) -> bool:
    """If it returns False, nothing has changed."""
    tensors = {key: slot.tensor for key, slot in attachment.slots.items()}
    own = {key: t for key, t in tensors.items() if not isinstance(t, SharedTensor)}
    places = {key: place_of(t.source) for key, t in tensors.items() if key not in own}
    if places != contents.places or _shapes(own) != _shapes(contents.tensors):
        return False
    if not attachment.version.become(new):
        return False
    for key, tensor in own.items():
        tensor.data.copy_(contents.tensors[key])
    return True


def _shapes(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in tensors.items()}


@torch.inference_mode(False)
def _exchange_tensors(attachment: _Attachment, state: State, new: Version) -> None:
    """For other formats, or a served model. A graph sees none of the new values."""
    slots = attachment.slots
    new.map(is_on_cpu=next(iter(slots.values())).tensor.is_cpu)
    for key, value in state.items():
        own = slots[key].tensor
        if isinstance(value, Rows):
            value.layer.has_large_inputs = own.source.layer.has_large_inputs
            own.stand_for(shared_tensor(value, own.dtype, own.device))
        else:
            own.data = value.to(own.device, own.dtype)
    attachment.version = new


def _rebuild(owner: Any, attachment: _Attachment, new: Version) -> None:
    """For another architecture. The model keeps only its identity."""
    config = files.read_config(new.snapshot, {})
    if type(config) is not type(owner.config):
        raise ValueError(
            f'version {new.number} of "{new.name}" is a {", ".join(config.architectures or "?")}, '
            f"but this model is a {type(owner).__name__}; use bsk.open_model()"
        )
    known = {id(slot.tensor) for slot in attachment.slots.values()}
    fresh = attach(new, attachment.recipe._replace(model_class=type(owner)))
    if any(id(parameter) not in known for parameter in owner.parameters()):
        raise ValueError(
            f'version {new.number} of "{new.name}" has other shapes or settings, which the '
            "parameters that were added to this model may not fit; use bsk.open_model()"
        )
    fresh.to(owner.device, owner.dtype)
    fresh.name_or_path = fresh.config.name_or_path = owner.name_or_path
    slots = fresh._bsk_attachment.slots
    slots |= {key: Slot(owner, slot.name) for key, slot in slots.items() if slot.module is fresh}
    vars(owner).clear()
    vars(owner).update(vars(fresh))


def _update_elsewhere(owner: Any, contents: files.Contents | None, new: Version) -> None:
    attachment: _Attachment = owner._bsk_attachment
    old, tensors = attachment.version, [*owner.parameters(), *owner.buffers()]
    on_gpu = [t.data for t in tensors if t.is_cuda and not isinstance(t, SharedTensor)]
    if contents and _fits(attachment.slots, state := stored_state(new, contents)):
        _exchange_tensors(attachment, state, new)
    else:
        _rebuild(owner, attachment, new)
    may_be_in_a_graph = on_gpu and old.may_be_in_a_graph()
    old.forget_handles()
    if may_be_in_a_graph:
        owner._bsk_attachment.kept_for_graphs = attachment.kept_for_graphs + on_gpu
        warnings.warn(
            f'version {new.number} of "{new.name}" is not at the addresses of version '
            f"{old.number}, so CUDA graphs go on with the old one until you capture them again",
            stacklevel=3,
        )


def refresh(model: torch.nn.Module) -> bool:
    """Moves a model on to the current version of its name. Returns whether that was a new one.

    Nothing may run the model meanwhile. In direct mode, with unchanged shapes and formats, the new
    values appear at the old addresses, so captured graphs and compiled functions go on.
    """
    owner = _owner_in(model)
    attachment: _Attachment = owner._bsk_attachment
    old = attachment.version
    snapshot = Model.open(connect(old.device), old.name)
    new = Version(snapshot, old.device, copy.copy(old.choice), old.fast_accumulation)
    if new.identity == old.identity:
        snapshot.close()
        return False
    text = snapshot.read(files.CONFIG)
    is_alike = text == attachment.config_text or _config_of(snapshot) == attachment.config
    recipe = attachment.recipe._replace(model_class=type(owner))
    contents = contents_for(attachment.slots.keys(), new, recipe) if is_alike else None
    if contents and _update_in_place(attachment, contents, new):
        new.forget_handles()
    else:
        _update_elsewhere(owner, contents, new)
    attachment.config_text = text
    if owner.device.type == "cuda":
        torch.cuda.synchronize(owner.device)
    return True
