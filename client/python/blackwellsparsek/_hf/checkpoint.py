"""A checkpoint in a folder or on the Hugging Face Hub."""

import json
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from transformers.utils.hub import cached_file

from .._lazy_tensor import Function, LazyTensor
from .files import CONFIG, GENERATION_CONFIG, QUANTISATION_KEYS

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # the first that it has, or its shards
_QUANTISATION_FILES = ("hf_quant_config.json", "quantize_config.json")
_EXPERTS = re.compile("expert|moe")
_FIRST_EXPERTS_GATE = re.compile(r"\.experts\.0\.(gate_proj|w1)\.")
_LATENT_MODELS = ("deepseek_v2", "deepseek_v3", "deepseek_v32")
_FLOATS = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32}


class _Stored(NamedTuple):
    """A tensor that is read from its file each time."""

    shape: tuple[int, ...]
    load: Callable[[], torch.Tensor]

    def read(self, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return self.load().to(device, dtype)


class _StoredTensor(LazyTensor):
    """transformers stacks and joins the experts as it loads them, and that reads nothing yet."""

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        joins = func in (torch.stack, torch.cat) and args and options.keys() <= {"dim"}
        if not joins or not all(isinstance(part, cls) for part in args[0]):
            return super().__torch_function__(func, types, args, kwargs)
        parts = list(args[0])
        like = func([part.to("meta") for part in parts], *args[1:], **options)
        source = _Stored(
            tuple(like.shape), lambda: func([part.read() for part in parts], *args[1:], **options)
        )
        return cls.of(source, like.dtype, parts[0].device)


def _load_tensor(path: Path, key: str) -> Any:
    """The file stays mapped only for as long as this one tensor lives."""
    with safe_open(path, "pt") as file:
        return file.get_tensor(key)


def _open_safetensors(path: Path) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            part = file.get_slice(key)
            shape, dtype = tuple(part.get_shape()), _FLOATS.get(part.get_dtype())
            load = partial(_load_tensor, path, key)
            if dtype and (len(shape) == 2 or (len(shape) == 3 and _EXPERTS.search(key))):
                tensors[key] = _StoredTensor.of(_Stored(shape, load), dtype, torch.device("cpu"))
            else:
                tensors[key] = file.get_tensor(key)
    return tensors


def _open_pickle(path: Path) -> Any:
    return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))


class Checkpoint:
    def __init__(self, source: str, hub_options: dict[str, Any]) -> None:
        """It downloads the files that are not in the cache."""
        self._find: Callable[..., str | None] = partial(cached_file, source, **hub_options)
        self._source = source
        self.config = self._required(CONFIG)
        self.generation_config = self._optional(GENERATION_CONFIG)
        settings = [path for name in _QUANTISATION_FILES if (path := self._optional(name))]
        index, self._shards = self._find_weights()
        self._files = [self.config, self.generation_config, index, *settings, *self._shards]
        config = json.loads(self.config.read_bytes())
        parts = (config, config.get("text_config") or {})
        self.is_latent = config.get("model_type") in _LATENT_MODELS
        self.is_packed = bool(settings) or any(
            part.get(key) for part in parts for key in QUANTISATION_KEYS
        )

    def fingerprint(self) -> dict[str, list[int]]:
        """It changes with any write to a file, since no program can set a file's ctime."""
        stats = {path.name: path.stat() for path in self._files if path}
        return {
            name: [stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns]
            for name, stat in stats.items()
        }

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Its matrices are read only when they are used."""
        tensors: dict[str, torch.Tensor] = {}
        for path in self._shards:
            tensors |= (_open_safetensors if path.suffix == ".safetensors" else _open_pickle)(path)
        return tensors

    def has_separate_experts(self) -> bool:
        """Of the kind that bskctl can stack."""
        for path in (path for path in self._shards if path.suffix == ".safetensors"):
            with safe_open(path, "pt") as file:
                if any(map(_FIRST_EXPERTS_GATE.search, file.keys())):
                    return True
        return False

    def has_head_in_floats(self) -> bool:
        return isinstance(self.state_dict().get("lm_head.weight"), LazyTensor)

    def _required(self, name: str) -> Path:
        if path := self._optional(name):
            return path
        raise FileNotFoundError(f"{self._source} has no {name}")

    def _optional(self, name: str) -> Path | None:
        path = self._find(name, _raise_exceptions_for_missing_entries=False)
        return Path(path) if path else None

    def _find_weights(self) -> tuple[Path | None, list[Path]]:
        for name in _WEIGHT_FILES:
            if whole := self._optional(name):
                return None, [whole]
            if index := self._optional(f"{name}.index.json"):
                shards = set(json.loads(index.read_bytes())["weight_map"].values())
                return index, [self._required(shard) for shard in sorted(shards)]
        raise FileNotFoundError(f"{self._source} has neither {' nor '.join(_WEIGHT_FILES)}")
