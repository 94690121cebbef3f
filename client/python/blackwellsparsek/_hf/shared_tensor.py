"""A parameter that stands for a weight in the daemon, so that its module needs no change.

torch.compile sees the parameter go into a custom op, which finds the weight as it runs. What is
traced here reads no attribute of the parameter, only its type. A guard on an attribute would make
each call check all of the model's guards again, which takes a millisecond.
"""

import weakref
from functools import cached_property
from typing import Any

import torch
from torch._C import DisableTorchFunctionSubclass
from torch.compiler import is_compiling
from torch.nn import functional

from .._autograd import without_gradient
from .._dispatch import define
from .._embedding import embedding
from .._gemm import RESULT_TYPES
from .._lazy_tensor import Function, LazyTensor, Source
from .version import Rows

_read = torch.compiler.disable(Rows.read)
_read_tensor = torch.compiler.disable(LazyTensor.read)


class SharedTensor(LazyTensor):
    """Products and lookups run on the packed weight. Anything else unpacks it for the call."""

    @cached_property
    def source(self) -> Rows:
        """of() sets it, so this is a transpose that a compiled function has made."""
        return rows_in(self).transpose()

    @classmethod
    def of(cls, source: Source, dtype: torch.dtype, device: torch.device) -> "SharedTensor":
        if is_compiling():  # where a tensor that is no parameter could be copied
            return _read(source, dtype, device)  # type: ignore[no-any-return]
        tensor = super().of(source, dtype, device)
        vars(tensor.untyped_storage())["rows"] = weakref.ref(source)
        return tensor

    def read(self) -> Any:
        return _read_tensor(self)

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        run = _ON_PACKED_WEIGHTS.get(func)
        if run is not None and (result := run(*args, **(kwargs or {}))) is not None:
            return result
        if func in _LAYER_OPS:
            with DisableTorchFunctionSubclass():
                return (func if is_compiling() else _LAYER_OPS[func])(*args)
        return super().__torch_function__(func, types, args, kwargs)

    def stand_for(self, other: LazyTensor) -> None:
        super().stand_for(other)
        version = self.source.layer.version
        if self.is_cuda and version.choice.waits_for_cuda:
            version.choice.waits_for_cuda = False
            version.map(is_on_cpu=False)


class SharedMatrix(SharedTensor):
    """A whole weight."""


class SharedTranspose(SharedTensor):
    """A whole weight's transpose."""


class SharedPart(SharedTensor):
    """One of the matrices of a fused weight."""


def class_for(rows: Rows) -> type[SharedTensor]:
    if len(rows.shape) != 2 or (rows.transposed and not rows.is_whole):
        return SharedTensor
    return SharedTranspose if rows.transposed else SharedMatrix if rows.is_whole else SharedPart


def shared_tensor(rows: Rows, dtype: torch.dtype, device: torch.device) -> SharedTensor:
    return class_for(rows).of(rows, dtype, device)


# torch.compile replays a CUDA graph for any parameters at the addresses that it was captured with.
# The graph has its own weights, so no other parameter may ever get one of those addresses.
_compiled_with: dict[int, torch.UntypedStorage] = {}


def rows_in(tensor: torch.Tensor) -> Rows:
    """A compiled function may pass on a plain view of a SharedTensor."""
    storage = tensor.untyped_storage()
    if "rows" not in vars(storage):
        raise RuntimeError(
            "a compiled function has copied a shared weight; use the parameter itself"
        )
    if tensor.is_cuda:
        _compiled_with[storage.data_ptr()] = storage
    rows: Rows = vars(storage)["rows"]()
    return rows


_LAYER_OPS: dict[Function, Function] = {}


def define_layer_op(name: str, schema: str, run: Function, fake: Function) -> Any:
    """A custom op that takes SharedTensors as they are. `run` finds their values with rows_in()."""
    op = define(name, schema, run, fake)
    _LAYER_OPS[op] = run
    return op


def _run_product(x: torch.Tensor, tensor: torch.Tensor, bias: Any, features: int) -> torch.Tensor:
    layer = rows_in(tensor).layer
    assert layer.shape[0] == features
    return layer.multiply(x, bias).contiguous()


def _run_lookup(ids: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return embedding(ids, rows_in(table).layer.weight, out_dtype=table.dtype)


_LAYER_PRODUCT = define_layer_op(
    "layer_product",
    "(Tensor x, Tensor weight, Tensor? bias, SymInt features) -> Tensor",
    _run_product,
    lambda x, _weight, _bias, features: x.new_empty((*x.shape[:-1], features)),
)
_LAYER_LOOKUP = define_layer_op(
    "layer_lookup",
    "(Tensor ids, Tensor table) -> Tensor",
    _run_lookup,
    lambda ids, table: table.new_empty((*ids.shape, table.shape[1])),
)


def _product(x: torch.Tensor, tensor: Any, bias: torch.Tensor | None, features: int) -> Any:
    """With all of the rows of the tensor's layer."""
    if not is_compiling():
        return tensor.source.layer.multiply(x, bias)
    return without_gradient(_LAYER_PRODUCT(x, tensor, bias, features), x, bias)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _place_of(part: SharedPart) -> tuple[int, int, int, int]:
    """What tells its layer's values from others, its first row, its end, and the layer's rows."""
    rows = part.source
    values = hash((id(rows.layer), rows.layer.version.number))
    return values, rows.first, rows.first + rows.count, rows.layer.shape[0]


_kept: tuple[torch.Tensor, tuple[int, int, int], torch.Tensor] | None = None


def _product_with_part(x: torch.Tensor, part: SharedPart) -> torch.Tensor:
    """The product with the whole layer is kept, in case its next part is given the same x."""
    global _kept
    kept, (values, first, end, features) = _kept, _place_of(part)
    changes = 0 if is_compiling() or x.is_inference() else x._version
    if kept is not None and kept[0] is x and kept[1] == (values, changes, first):
        y = kept[2]
    else:
        y = _product(x, part, None, features)
    _kept = (x, (values, changes, end), y) if end < features else None
    return y[..., first:end].contiguous()


def _rows(tensor: SharedTensor) -> int:
    """Quicker than its `shape`, which would come back through __torch_function__."""
    return tensor.shape[0] if is_compiling() else tensor.source.count


def _linear(input: torch.Tensor, weight: Any, bias: torch.Tensor | None = None) -> Any:
    if isinstance(weight, SharedPart):
        y = _product_with_part(input, weight)
        return y if bias is None else y + bias
    return (
        _product(input, weight, bias, _rows(weight)) if isinstance(weight, SharedMatrix) else None
    )


def _matmul(input: torch.Tensor, other: Any, **options: object) -> Any:
    is_linear = isinstance(other, SharedTranspose) and not options
    return _product(input, other, None, other.shape[1]) if is_linear else None


def _addmm(input: torch.Tensor, mat1: torch.Tensor, mat2: Any, **options: object) -> Any:
    is_linear = isinstance(mat2, SharedTranspose) and input.shape == mat2.shape[1:] and not options
    return _product(mat1, mat2, input, mat2.shape[1]) if is_linear else None


def _embedding(
    input: torch.Tensor,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    *_for_training: object,
    **_named_for_training: object,
) -> Any:
    is_lookup = isinstance(weight, SharedMatrix) and max_norm is None
    if not is_lookup or weight.dtype not in RESULT_TYPES:
        return None
    if is_compiling():
        return _LAYER_LOOKUP(input, weight)
    return embedding(input, weight.source.layer.weight, out_dtype=weight.dtype)


def _transpose(tensor: Any) -> Any:
    if not isinstance(tensor, SharedMatrix):
        return None
    with DisableTorchFunctionSubclass():
        view = tensor.t().as_subclass(SharedTranspose)
    if not is_compiling():
        view.source = tensor.source.transpose()
    return view


def _widen(tensor: Any, dtype: object = None, **options: object) -> Any:
    """DeepSeek's routers do this. A product has x's type, whatever the weight's is."""
    if not isinstance(tensor, SharedMatrix) or dtype is not torch.float32 or options:
        return None
    return tensor if is_compiling() else tensor.float()


# Each returns None for a call that it does not cover.
_ON_PACKED_WEIGHTS: dict[Function, Function] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    torch.addmm: _addmm,
    torch.matmul: _matmul,
    torch.Tensor.matmul: _matmul,
    torch.Tensor.__matmul__: _matmul,
    torch.Tensor.type: _widen,
    torch.Tensor.t: _transpose,
    torch.ops.aten.t.default: _transpose,
    torch.ops.aten.alias.default: lambda tensor: tensor,
    torch.Tensor.T.__get__: _transpose,  # type: ignore[attr-defined]
}
