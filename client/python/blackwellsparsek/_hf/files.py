"""The files that a transformers model has in the daemon. bskctl writes them too."""

import json
from typing import Any, NamedTuple

import safetensors.torch
import torch
import transformers

from .._library import NOT_FOUND, Error
from .._model import Model

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
SOURCE = "source.json"  # of from_pretrained(): the checkpoint and the options
TENSORS, _WEIGHTS = "tensors.safetensors", "weights.json"
_FORMAT_VERSION = 1
QUANTISATION_KEYS = ("quantization_config", "compression_config")


class Place(NamedTuple):
    """Where a matrix of the state dict lies."""

    layer: str
    first_row: int
    rows: int
    transposed: bool


class Contents(NamedTuple):
    places: dict[str, Place]
    tensors: dict[str, torch.Tensor]
    converted: bool  # they are as a model has them, and not as its checkpoint does


def _missing(snapshot: Model, file: str) -> Error:
    return Error(
        f'"{snapshot.name}" has no {file}, so it is not a whole transformers model. Load it with '
        "bsk.from_pretrained(), bsk.publish_model(), or `bskctl load` of a checkpoint's folder; "
        "bsk.nn.attach() takes linear layers alone",
        NOT_FOUND,
    )


def is_whole(snapshot: Model) -> bool:
    return all(snapshot.read(name) is not None for name in (CONFIG, _WEIGHTS))


def identity_of(snapshot: Model) -> tuple[int, int]:
    """Its id and its number. A number alone could come again, once every version has gone."""
    info = snapshot.info()
    return info.id, info.version


def read_contents(snapshot: Model) -> Contents:
    text = snapshot.read(_WEIGHTS)
    if text is None:
        raise _missing(snapshot, _WEIGHTS)
    listing = json.loads(text)
    if listing["version"] != _FORMAT_VERSION:
        raise ValueError(
            f'"{snapshot.name}" has version {listing["version"]} of {_WEIGHTS}, but this package '
            f"reads version {_FORMAT_VERSION}; upgrade it"
        )
    with snapshot.file(TENSORS) as path:
        tensors = safetensors.torch.load_file(path) if path else {}
    places = {key: Place(**place) for key, place in listing["tensors"].items()}
    return Contents(places, tensors, listing.get("converted", False))


def write_contents(draft: Model, contents: Contents) -> None:
    places = {key: place._asdict() for key, place in contents.places.items()}
    listing = {"version": _FORMAT_VERSION, "converted": contents.converted, "tensors": places}
    draft.add_file(_WEIGHTS, json.dumps(listing).encode())
    if contents.tensors:
        draft.add_file(TENSORS, safetensors.torch.save(contents.tensors))


def config_from(path: object, overrides: dict[str, Any]) -> Any:
    config, unused = transformers.AutoConfig.from_pretrained(
        str(path), trust_remote_code=False, return_unused_kwargs=True, **overrides
    )
    if unknown := sorted(set(unused) & set(overrides)):
        raise TypeError(f"{unknown[0]} is no option of bsk's, nor a setting of this model's")
    return config


def read_config(snapshot: Model, overrides: dict[str, Any]) -> Any:
    """The daemon has dealt with any quantisation, so transformers is not told of it."""
    with snapshot.file(CONFIG) as path:
        if path is None:
            raise _missing(snapshot, CONFIG)
        config = config_from(path, overrides)
    for part in (config, config.get_text_config()):
        for key in QUANTISATION_KEYS:
            vars(part).pop(key, None)
    return config


def read_generation_config(snapshot: Model) -> Any:
    text = snapshot.read(GENERATION_CONFIG)
    return text and transformers.GenerationConfig.from_dict(json.loads(text))
