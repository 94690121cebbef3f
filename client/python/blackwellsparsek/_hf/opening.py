"""The two ways to get a model that runs on the daemon's weights."""

import os
from collections.abc import Collection
from typing import Any

import torch

from .._connection import Connection
from .._embedding import device_of
from .._layer_mode import ModeChoice
from .._model import Model
from .._sharing import report
from .._spec import WeightType
from .._weight import Device, check_sharing, connect
from .build import Recipe
from .loading import Request, ensure_loaded
from .publish import packing_from
from .refreshing import attach
from .version import Version

_HUB_OPTIONS = {
    "revision": None,
    "subfolder": "",
    "cache_dir": None,
    "token": None,
    "local_files_only": False,
    "force_download": False,
}


def _connect(device: Device, settings: dict[str, Any]) -> tuple[Connection, torch.device]:
    """It takes transformers' `device_map` out of the settings."""
    mapped = settings.pop("device_map", "auto")
    if isinstance(mapped, dict) or (device is not None and mapped != "auto"):
        raise ValueError("a bsk model lies on one device; give `device`, and no `device_map`")
    device = device if mapped == "auto" else mapped
    connection = connect(device)
    return connection, device_of(connection) if device is None else torch.device(device)


def _recipe(model_class: Any, dtype: torch.dtype | str | None, settings: dict[str, Any]) -> Recipe:
    return Recipe(model_class, settings.pop("torch_dtype", dtype), settings)


def _open(version: Version, recipe: Recipe, verb: str) -> Any:
    model = attach(version, recipe)
    report(model, f'{verb} "{version.name}", version {version.number}', "", stacklevel=3)
    return model


def open_model(
    name: str,
    *,
    model_class: Any = None,
    dtype: torch.dtype | str | None = None,
    device: Device = None,
    direct: bool | None = None,
    fast_accumulation: bool = False,
    **settings: Any,
) -> Any:
    """The transformers model that the daemon has under this name. It needs no checkpoint.

    Args:
        model_class: such as transformers.AutoModel. The default is the one in the configuration.
        dtype: of the activations and the small tensors. The default is the model's own.
        device: the default is the daemon's.
        direct, fast_accumulation: as for nn.offload().
        settings: `attn_implementation`, or changes to the configuration, as transformers has them.
    """
    choice = ModeChoice(direct)
    connection, device = _connect(device, settings)
    version = Version(Model.open(connection, name), device, choice, fast_accumulation)
    return _open(version, _recipe(model_class, dtype, settings), "opened")


def from_pretrained(
    source: str | os.PathLike[str],
    name: str | None = None,
    format: WeightType | None = None,
    *,
    group_size: int | None = None,
    zero_points: bool = False,
    two_of_four: bool = False,
    prune: bool = False,
    sparse: bool | None = None,
    keep: Collection[str] = (),
    fuse: bool = False,
    shared: bool = False,
    trust_users: bool = False,
    model_class: Any = None,
    dtype: torch.dtype | str | None = None,
    device: Device = None,
    direct: bool | None = None,
    fast_accumulation: bool = False,
    **settings: Any,
) -> Any:
    """A transformers model whose weights the daemon holds. Only the first process reads them.

    Args:
        source: a model on the Hugging Face Hub, or a checkpoint's folder.
        name: the model's in the daemon. The default is made from the source and the options.
        format: of the linear layers, as Weight's `dtype`. The default is the checkpoint's own.
        group_size, zero_points, two_of_four, prune, sparse, shared, trust_users: as for Weight.
        keep: patterns of layers that stay dense, in 16 bits, such as "*.down_proj". Embeddings,
            the output layer and the routers of experts always do.
        fuse: store q, k and v as one weight, and gate and up as another, for fewer launches.
        settings: also `revision`, `subfolder`, `cache_dir`, `token`, `local_files_only` and
            `force_download`, as transformers has them.

    The other arguments are as for open_model().
    """
    check_sharing(shared, trust_users)
    choice = ModeChoice(direct)
    packing = packing_from(format, group_size, zero_points, two_of_four, prune, sparse, keep, fuse)
    hub_options = {key: settings.pop(key, default) for key, default in _HUB_OPTIONS.items()}
    connection, device = _connect(device, settings)
    recipe = _recipe(model_class, dtype, settings)
    request = Request(os.fspath(source), hub_options, packing, recipe, shared, trust_users)
    snapshot, is_first = ensure_loaded(connection, name, request)
    version = Version(snapshot, device, choice, fast_accumulation)
    model = _open(version, recipe, "loaded" if is_first else "opened")
    model.name_or_path = model.config.name_or_path = request.source  # where its tokenizer is
    return model
