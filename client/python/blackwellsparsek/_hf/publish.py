"""Gives the daemon a transformers model."""

import contextlib
import copy
import warnings
from collections.abc import Collection
from typing import Any

import torch
import transformers
from transformers.utils.logging import tqdm

from .. import _structs as structs
from .._layer_mode import ModeChoice
from .._lazy_tensor import LazyTensor
from .._library import NOT_FOUND, Error
from .._loss import pruning_warning
from .._model import Model
from .._packing import pack_layers
from .._spec import Spec, WeightType, weight_type
from .._weight import Device, check_sharing, connect
from . import files
from .absorbed import pack_halves
from .build import Recipe, contents_for, stored_state
from .layout import Format, Layer, Matrix, Packing, layout_like, new_layout
from .version import Version


def packing_from(
    format: WeightType | None,
    group_size: int | None,
    zero_points: bool,
    two_of_four: bool,
    prune: bool,
    sparse: bool | None,
    keep: Collection[str],
    fuse: bool,
) -> Packing:
    dtype = None if format is None else weight_type(format)
    patterns = (keep,) if isinstance(keep, str) else tuple(sorted(keep))
    return Packing(
        Format(dtype, group_size, zero_points, two_of_four, prune, sparse), patterns, fuse
    )


def _values(key: str, tensor: Any) -> torch.Tensor:
    if isinstance(tensor, LazyTensor):
        return tensor.read()
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
        kind = "meta tensor" if getattr(tensor, "is_meta", False) else type(tensor).__name__
        raise TypeError(f"{key} is a {kind}; gather the model's values into plain tensors first")
    values: torch.Tensor = tensor.detach()
    return values


def _rows_of(matrix: Matrix) -> torch.Tensor:
    values = _values(matrix.keys[0], matrix.tensor)
    return values.mT if matrix.transposed else values


def _spec_of(layer: Layer) -> Spec:
    parts = [_rows_of(matrix) for matrix in layer.matrices]
    return Spec(torch.cat(parts) if parts[1:] else parts[0], **layer.format._asdict())


def _places(layers: dict[str, Layer]) -> dict[str, files.Place]:
    places: dict[str, files.Place] = {}
    for name, layer in layers.items():
        first = 0
        for matrix in layer.matrices:
            rows = matrix.tensor.shape[-1 if matrix.transposed else -2]
            places |= dict.fromkeys(matrix.keys, files.Place(name, first, rows, matrix.transposed))
            first += rows
    return places


def _config_of(model: Any, dtype: torch.dtype | None) -> bytes:
    config = copy.deepcopy(model.config)
    config.architectures, config.dtype = [type(model).__name__], dtype or model.dtype
    text: str = config.to_json_string()
    return text.encode()


def write_model(
    draft: Model, model: Any, layers: dict[str, Layer], dtype: torch.dtype | None = None
) -> None:
    """Fills the draft. `dtype` is for the model's readers, if it is not the model's own."""
    packed = pack_layers(layers, lambda name: _spec_of(layers[name]), lambda _: draft.pack)
    progress = tqdm(packed, "Packing weights", len(layers), leave=False, delay=1, disable=None)
    results = list(progress)
    if warning := pruning_warning([energy for _, _, energy in results]):
        warnings.warn(warning, stacklevel=3)
    pack_halves(draft, model, {name: weight for name, weight, _ in results}, dtype or model.dtype)
    places = _places(layers)
    tensors = {
        key: _values(key, tensor).to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, tensor in model.state_dict(keep_vars=True).items()
        if key not in places
    }
    files.write_contents(draft, files.Contents(places, tensors, converted=True))
    draft.add_file(files.CONFIG, _config_of(model, dtype))
    if model.can_generate():
        draft.add_file(files.GENERATION_CONFIG, model.generation_config.to_json_string().encode())


def open_if_present(connection: Any, name: str) -> Model | None:
    try:
        return Model.open(connection, name)
    except Error as error:
        if error.status != NOT_FOUND:
            raise
        return None


def _unwrapped(model: Any) -> Any:
    while hasattr(model, "_orig_mod") or isinstance(model, _PARALLEL):
        model = model.module if isinstance(model, _PARALLEL) else model._orig_mod
    if getattr(model, "peft_config", None):
        raise TypeError("the model has PEFT adapters; publish what merge_and_unload() returns")
    if not isinstance(model, transformers.PreTrainedModel):
        raise TypeError(
            f"expected a transformers model, not {type(model).__name__}; "
            "bsk.nn.offload() shares the linear layers of any module"
        )
    return model


_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def _layout_of_update(
    model: Any, current: Model, device: torch.device, prune: bool
) -> tuple[dict[str, Layer], torch.dtype | None]:
    version = Version(current, device, ModeChoice(False), fast_accumulation=False)
    contents = contents_for(model.state_dict(keep_vars=True).keys(), version, Recipe())
    state = stored_state(version, contents)
    layers = layout_like(model, state, prune)
    version.forget_handles()
    return layers, files.read_config(current, {}).dtype


def publish_model(
    model: torch.nn.Module,
    name: str,
    format: WeightType | None = None,
    *,
    group_size: int | None = None,
    zero_points: bool = False,
    two_of_four: bool = False,
    prune: bool = False,
    sparse: bool | None = None,
    keep: Collection[str] = (),
    fuse: bool = False,
    shared: bool | None = None,
    trust_users: bool | None = None,
    device: Device = None,
) -> int:
    """Makes a transformers model the new version of `name`, all at once. Returns its number.

    The model itself does not change. Readers keep their version until they call refresh().

    The options are as for from_pretrained(). If none of them but `prune` says how to pack, each
    layer keeps the format that it has in the current version. The sharing stays as it is, too.
    """
    source = _unwrapped(model)
    packing = packing_from(format, group_size, zero_points, two_of_four, prune, sparse, keep, fuse)
    device = torch.device(source.device if device is None else device)
    connection = connect(device)
    with contextlib.ExitStack() as handles:
        flags, update = 0, None
        if current := open_if_present(connection, name):
            handles.callback(current.close)
            flags = current.info().flags
            if packing == Packing(Format(prune=prune)) and files.is_whole(current):
                update = _layout_of_update(source, current, device, prune)
        layers, dtype = update or (new_layout(source, packing), None)
        if prune and not any(layer.format.prune for layer in layers.values()):
            layers = new_layout(source, packing)
        shared = bool(flags & structs.SHARED) if shared is None else shared
        if trust_users is None:
            trust_users = shared and bool(flags & structs.TRUSTS_USERS)
        check_sharing(shared, trust_users)
        draft = Model.create(connection, name, shared, trust_users)
        handles.callback(draft.close)
        write_model(draft, source, layers, dtype)
        draft.publish()
        number: int = draft.info().version
        return number
