"""Decides which weights a model's matrices become."""

from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from transformers.pytorch_utils import Conv1D

from .._matrix import HALVES
from .._spec import WeightType
from .._weight import Weight
from .build import FP32_ROUTERS, State, matrix_layers
from .experts import expert_stacks
from .version import Rows

_SMALL_TABLE = 0.01  # of the parameters. Such an embedding, as of positions, is not packed
# A choice of experts, or of tokens to attend to, is too delicate to quantise.
ROUTERS = ("*.gate", "*.router", "*.router.*", "*.indexer.weights_proj")
_FUSIONS = (
    ("qkv_proj", ("q_proj", "k_proj", "v_proj")),
    ("qkv_a_proj", ("q_proj", "kv_a_proj_with_mqa")),
    ("qkv_a_proj", ("q_a_proj", "kv_a_proj_with_mqa")),
    ("gate_up_proj", ("gate_proj", "up_proj")),
)


class Format(NamedTuple):
    """As Weight takes them."""

    dtype: WeightType | None = None
    group_size: int | None = None
    zero_points: bool = False
    two_of_four: bool = False
    prune: bool = False
    sparse: bool | None = None

    @classmethod
    def of(cls, weight: Weight, prune: bool) -> "Format":
        is_2_4 = weight._two_of_four
        grouping = weight.group_size, weight.has_zero_points
        return cls(weight.dtype, *grouping, is_2_4, prune and is_2_4, weight._drops_zeros or None)


class Packing(NamedTuple):
    """What the user has asked for."""

    format: Format = Format()
    keep: tuple[str, ...] = ()
    fuse: bool = False


class Matrix(NamedTuple):
    keys: list[str]  # several if it is tied
    modules: list[torch.nn.Module]
    tensor: torch.Tensor

    @property
    def path(self) -> str:
        return self.keys[0].removesuffix(".weight")

    @property
    def transposed(self) -> bool:
        module = self.modules[0]
        return bool(module.is_transposed) if self.tensor.dim() == 3 else isinstance(module, Conv1D)

    def matches(self, patterns: Collection[str]) -> bool:
        paths = [key.removesuffix(".weight") for key in self.keys]
        return any(fnmatchcase(path, pattern) for path in paths for pattern in patterns)


class Layer(NamedTuple):
    """One weight, with the rows of its matrices in turn."""

    format: Format
    matrices: list[Matrix]


def _matrices(model: Any) -> list[Matrix]:
    by_id: dict[int, Matrix] = {}
    layers: list[tuple[str, torch.nn.Module, Any]] = [
        (key, module, module.weight) for key, module in matrix_layers(model)
    ]
    for key, module, weight in [*layers, *expert_stacks(model)]:
        matrix = by_id.setdefault(id(weight), Matrix([], [], weight))
        matrix.keys.append(key)
        matrix.modules.append(module)
    return [matrix for matrix in by_id.values() if matrix.tensor.numel()]


def _is_table(matrix: Matrix) -> bool:
    return all(isinstance(module, torch.nn.Embedding) for module in matrix.modules)


def _exact_half(router: torch.Tensor, dtype: torch.dtype) -> torch.dtype | None:
    """transformers keeps such a router in FP32, so it is shared only if that changes no value."""
    half, values = dtype if dtype in HALVES else torch.float16, router.float() + 0
    return half if torch.equal(values.to(half).float(), values) else None


def _fuse(layers: dict[str, Layer]) -> None:
    for name, parts in _FUSIONS:
        for first in [path for path in layers if path.endswith(f".{parts[0]}")]:
            parent = first.removesuffix(parts[0])
            found = [layers[parent + part] for part in parts if parent + part in layers]
            kinds = {(layer.format, layer.matrices[0].tensor.shape[1]) for layer in found}
            if len(found) == len(parts) and len(kinds) == 1:
                matrices = [layers.pop(parent + part).matrices[0] for part in parts]
                layers[parent + name] = Layer(found[0].format, matrices)


def new_layout(model: Any, packing: Packing) -> dict[str, Layer]:
    matrices, head = _matrices(model), model.get_output_embeddings()
    for pattern in packing.keep:
        if not any(matrix.matches([pattern]) for matrix in matrices):
            raise ValueError(
                f"keep has {pattern!r}, which matches no layer. A pattern must match a whole path, "
                f"such as {matrices[-1].path!r}, and * stands for any text"
            )
    small = _SMALL_TABLE * sum(parameter.numel() for parameter in model.parameters())
    layers = {}
    for matrix in matrices:
        if _is_table(matrix) and matrix.tensor.numel() < small:
            continue
        if type(matrix.modules[0]).__name__ in FP32_ROUTERS:
            if dtype := _exact_half(matrix.tensor, model.dtype):
                layers[matrix.path] = Layer(Format(dtype), [matrix])
            continue
        is_outer = any(m is head or isinstance(m, torch.nn.Embedding) for m in matrix.modules)
        is_kept = is_outer or matrix.matches((*packing.keep, *ROUTERS))
        layers[matrix.path] = Layer(Format() if is_kept else packing.format, [matrix])
    if packing.fuse:
        _fuse(layers)
    return layers


def layout_like(model: Any, current: State, prune: bool) -> dict[str, Layer]:
    """Each matrix keeps its layer and format. A new one takes the commonest format."""
    shared = {key: rows for key, rows in current.items() if isinstance(rows, Rows)}
    formats = {key: Format.of(rows.layer.weight, prune) for key, rows in shared.items()}
    commonest = Counter(formats.values()).most_common(1)[0][0]
    layers = {
        name: layer
        for name, layer in new_layout(model, Packing(commonest)).items()
        if not any(key in current for key in layer.matrices[0].keys)
    }
    known = [(m, key) for m in _matrices(model) if (key := _first_of(m.keys, shared))]
    for matrix, key in sorted(known, key=lambda each: shared[each[1]].first):
        layers.setdefault(shared[key].layer.name, Layer(formats[key], [])).matrices.append(matrix)
    return layers


def _first_of(keys: list[str], among: Collection[str]) -> str | None:
    return next((key for key in keys if key in among), None)
