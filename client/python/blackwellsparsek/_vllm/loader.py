"""Gives each of vLLM's ranks its shard of a model, which the first engine puts in the daemon."""

import contextlib
import dataclasses
import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import vllm
from vllm.distributed import get_pp_group, get_tp_group
from vllm.logger import init_logger
from vllm.model_executor.model_loader import DefaultModelLoader

from .._connection import Connection
from .._hf import files
from .._hf.checkpoint import Checkpoint
from .._hf.layout import Format
from .._hf.loading import is_anothers, locked_draft, stem_of
from .._hf.publish import open_if_present
from .._loss import pruning_warning
from .._model import Model
from .._packing import pack_layers
from .._spec import Spec
from .._weight import connect
from .layers import BskConfig, OnBsk, weights_by_name
from .options import check_supported, read_packing

_log = init_logger("vllm.bsk")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _layers(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, OnBsk]]:
    """Those that run on bsk, each with its path and its method."""
    for path, module in model.named_modules():
        if isinstance(method := getattr(module, "quant_method", None), OnBsk):
            yield path, module, method


def _matrices(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that become weights, by their keys in the state."""
    return {
        f"{path}.{key}": getattr(module, key)
        for path, module, method in _layers(model)
        for key in method.matrices
    }


def _other_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The rest of the state, with tied tensors once. Each engine has its own copy of these."""
    seen = set(map(id, _matrices(model).values()))
    others = {}
    for key, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in seen:
            seen.add(id(tensor))
            others[key] = tensor.data
    return others


def _use_weights(model: torch.nn.Module, snapshot: Model) -> None:
    """Code that reads a matrix itself then finds an empty one, and fails."""
    for path, module, method in _layers(model):
        method.names = []
        for key in method.matrices:
            weight = snapshot.weight(f"{path}.{key}")
            weight._map()
            method.names.append(f"{snapshot.name}/{path}.{key}")
            weights_by_name[method.names[-1]] = weight
            device = "cuda" if snapshot.connection.on_gpu else "cpu"
            empty = getattr(module, key).data.new_empty(0, device=device)
            setattr(module, key, torch.nn.Parameter(empty, requires_grad=False))


class Loader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        self._packing = read_packing(load_config.model_loader_extra_config)
        super().__init__(
            dataclasses.replace(load_config, load_format="hf", model_loader_extra_config={})
        )
        self._shard: tuple[Connection, str] | None = None

    def _find_shard(self, config: Any) -> tuple[Connection, str]:
        """This rank's device, and a name that has a hash of all that decides the shard."""
        check_supported(config)
        model, device = config.model_config, config.device_config.device
        connection = connect(device)
        if connection.on_gpu != (device.type == "cuda"):
            raise ValueError(f"vLLM runs on {device.type}, but the daemon serves {connection.uuid}")
        source = str(Path(model.model).resolve()) if Path(model.model).is_dir() else model.model
        ranks = [
            (group.rank_in_group, group.world_size) for group in (get_tp_group(), get_pp_group())
        ]
        settings = model.revision, model.dtype, model.hf_overrides, model.model_impl, model.convert
        digest = _digest([source, settings, self._packing, ranks, vllm.__version__, os.geteuid()])
        name = f"vllm:{stem_of(model.model)}:{digest[:12]}"
        if is_anothers(connection, name):
            raise ValueError(f'another user has taken the name "{name}"')
        return connection, name

    def get_external_weight_memory(self, vllm_config: Any) -> int:
        """What the daemon takes later, vLLM finds for itself as it measures the free memory."""
        current = open_if_present(*self._find_shard(vllm_config))
        return current.info().weight_bytes if current else 0

    def create_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        self._shard = self._find_shard(vllm_config)
        vllm_config.quant_config = BskConfig()
        vllm_config.additional_config["bsk"] = self._shard[1]  # a key of its compiled graphs
        return super().create_model(vllm_config, model_config, prefix)

    def load_weights(self, model: Any, model_config: Any) -> None:
        if self._shard is None:
            raise ValueError("--load-format bsk cannot reload a running engine's weights")
        connection, name = self._shard
        record = self._record(model, model_config)
        with contextlib.closing(locked_draft(connection, name)) as draft:
            snapshot = open_if_present(connection, name)
            is_there = snapshot is not None and snapshot.read(files.SOURCE) == record
            if snapshot and is_there:
                _read_other_tensors(model, snapshot)
            else:
                super().load_weights(model, model_config)
                if self._record(model, model_config) != record:
                    raise RuntimeError(f"{model_config.model} changed while it was being loaded")
                draft.add_file(files.SOURCE, record)
                self._fill(draft, model)
                draft.publish()
                snapshot = Model.open(connection, name, draft.info().version)
        _use_weights(model, snapshot)
        verb, mib = "attached to" if is_there else "loaded", snapshot.info().weight_bytes / 2**20
        _log.info('bsk %s "%s": %.1f MiB of weights are in the daemon', verb, name, mib)

    def _record(self, model: Any, model_config: Any) -> bytes:
        """It changes with the checkpoint's files, and with the layers that vLLM has built."""
        options = {"revision": model_config.revision, "cache_dir": self.load_config.download_dir}
        checkpoint = Checkpoint(model_config.model, options)
        shapes = {key: (own.shape, own.dtype) for key, own in model.state_dict().items()}
        return json.dumps({"files": checkpoint.fingerprint(), "layers": _digest(shapes)}).encode()

    def _fill(self, draft: Model, model: Any) -> None:
        def is_kept(key: str, patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(key.rpartition(".")[0], pattern) for pattern in patterns)

        def spec_of(key: str) -> Spec:
            format = Format() if is_kept(key, self._packing.keep) else self._packing.format
            return Spec(matrices[key].data, **format._asdict())

        matrices = _matrices(model)
        for pattern in self._packing.keep:
            if not any(is_kept(key, (pattern,)) for key in matrices):
                example = next(iter(matrices)).rpartition(".")[0]
                raise ValueError(
                    f'"keep" has {pattern!r}, which matches no layer such as {example}'
                )
        packed = pack_layers(matrices, spec_of, lambda _spec: draft.pack)
        if warning := pruning_warning([energy for _, _, energy in packed]):
            warnings.warn(warning, stacklevel=1)
        others = {key: own.cpu().contiguous() for key, own in _other_tensors(model).items()}
        draft.add_file(files.TENSORS, safetensors.torch.save(others))


def _read_other_tensors(model: torch.nn.Module, snapshot: Model) -> None:
    with snapshot.file(files.TENSORS) as path, safetensors.safe_open(path, "pt") as file:
        for key, tensor in _other_tensors(model).items():
            tensor.copy_(file.get_tensor(key))
