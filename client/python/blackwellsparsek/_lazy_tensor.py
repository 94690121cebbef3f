"""Tensors whose values lie elsewhere, and are read whenever PyTorch needs them."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch
from torch._C import DisableTorchFunctionSubclass
from torch.utils._pytree import tree_leaves, tree_map_only

Function = Callable[..., Any]
Lazy = TypeVar("Lazy", bound="LazyTensor")

_READ_ONLY = (
    "this weight lies in the daemon, where other processes share it, so it cannot be changed. "
    "Leave an adapter unmerged. Or change a plain transformers model, and give that to "
    "bsk.publish_model(); save_pretrained() writes a checkpoint to start from"
)
_PROPERTIES_WITH_VALUES = {"T", "mT", "H", "mH", "real", "imag"}
_NEED_NO_VALUES = set(
    """__hash__ __len__ _has_compatible_shallow_copy_type _is_view data_ptr dim element_size
    empty_like full_like get_device is_complex is_conj is_contiguous is_floating_point is_inference
    is_neg is_pinned is_shared ndimension nelement new_empty new_full new_ones new_tensor new_zeros
    numel ones_like requires_grad_ share_memory_ size storage_offset stride untyped_storage
    zeros_like""".split()  # noqa: SIM905
)
_CONVERSIONS = {"to", "cpu", "cuda", "float", "half", "bfloat16"}
_IN_PLACE_OPERATORS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


class Source(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, dtype: torch.dtype, device: torch.device) -> torch.Tensor: ...


class LazyTensor(torch.Tensor):
    """It is read-only. Its own memory is one NaN, for code that gets past __torch_function__."""

    source: Any

    @classmethod
    def of(cls: type[Lazy], source: Source, dtype: torch.dtype, device: torch.device) -> Lazy:
        with torch.inference_mode(False):
            nan = torch.full((), torch.nan, dtype=dtype, device=device)
            tensor = torch.Tensor._make_subclass(cls, nan.expand(source.shape))
        tensor.source = source
        return tensor

    def stand_for(self, other: "LazyTensor") -> None:
        """Takes the other's source, type and device."""
        with DisableTorchFunctionSubclass():
            self.data, self.source = other, other.source

    def read(self) -> torch.Tensor:
        values: torch.Tensor = self.source.read(self.dtype, self.device)
        return values

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _name_of(func)
        first = args[0] if args else kwargs.get("tensor")
        is_property = func.__name__ in ("__get__", "__set__")
        if isinstance(first, LazyTensor) and name == "data":
            return first._alias() if len(args) == 1 else first._set_data(args[1])
        if name in _NEED_NO_VALUES or (is_property and name not in _PROPERTIES_WITH_VALUES):
            with DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if name in ("copy_", "equal") and _are_the_same(*args[:2]):
            return first if name == "copy_" else True
        if any(isinstance(each, LazyTensor) for each in _written(name, first, kwargs)):
            raise RuntimeError(_READ_ONLY)
        if isinstance(first, LazyTensor):
            if name == "detach" or (name == "__getitem__" and args[1] is ...):
                return first._alias()
            if name in _CONVERSIONS:
                return first._convert(func, args[1:], kwargs)
        if name in ("to", "type_as") and not isinstance(first, LazyTensor):
            return func(first, *tree_map_only(LazyTensor, _empty, args[1:]), **kwargs)
        args, kwargs = tree_map_only(LazyTensor, LazyTensor.read, (args, kwargs))
        return func(*args, **kwargs)

    def _alias(self: Lazy) -> Lazy:
        return self.of(self.source, self.dtype, self.device)

    def _convert(self, func: Function, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        like = func(_empty(self), *tree_map_only(LazyTensor, _empty, args), **kwargs)
        if kwargs.get("copy") or like.is_meta or not like.is_floating_point():
            return like.new_empty(self.shape) if like.is_meta else self.read().to(like)
        if (like.dtype, like.device) == (self.dtype, self.device):
            return self
        return self.of(self.source, like.dtype, like.device)

    def _set_data(self, value: Any) -> None:
        """Module.to() does this, with the result of _convert()."""
        if not _are_the_same(self, value):
            raise RuntimeError(_READ_ONLY)
        self.stand_for(value)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({self.source}, dtype={self.dtype}, device='{self.device}')"

    def __reduce_ex__(self, _protocol: object) -> Any:
        state = {key: value for key, value in vars(self).items() if key != "source"}
        return _rebuild, (type(self), self.source, self.dtype, self.device, state)

    __deepcopy__ = None  # type: ignore[assignment] # so a copy is made as a pickle is


def _rebuild(
    kind: type[Lazy], source: Source, dtype: torch.dtype, device: torch.device, state: Any
) -> Lazy:
    tensor = kind.of(source, dtype, device)
    vars(tensor).update(state)
    return tensor


def _name_of(func: Any) -> str:
    """For the getter or setter of a property, it is the property's."""
    name: str = func.__name__
    return getattr(func.__self__, "__name__", "") if name in ("__get__", "__set__") else name


def _are_the_same(a: object, b: object = None) -> bool:
    return isinstance(a, LazyTensor) and isinstance(b, LazyTensor) and a.source is b.source


def _written(name: str, first: object, kwargs: dict[str, Any]) -> list[object]:
    in_place = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
    return tree_leaves([first if in_place or kwargs.get("inplace") else None, kwargs.get("out")])


def _empty(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device)
