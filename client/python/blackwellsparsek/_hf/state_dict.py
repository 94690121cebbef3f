"""Gives state_dict() the values of shared weights, and lets load_state_dict() take them back."""

from typing import Any

import torch

from .shared_tensor import SharedTensor


def _unpack_state(
    module: torch.nn.Module, state_dict: dict[str, Any], prefix: str, _metadata: object
) -> None:
    for name, parameter in module._parameters.items():
        tensor: Any = state_dict.get(prefix + name)
        if tensor is not parameter and isinstance(tensor, SharedTensor):  # not for keep_vars
            state_dict[prefix + name] = tensor.source.read_once(tensor.dtype, tensor.device)


def _load_state(
    module: torch.nn.Module, state_dict: dict[str, Any], prefix: str, *_rest: object
) -> None:
    """A weight that is given its own values stays shared."""
    for name, parameter in module._parameters.items():
        given = state_dict.get(prefix + name)
        if isinstance(parameter, SharedTensor) and isinstance(given, torch.Tensor):
            if not torch.equal(parameter.source.read(given.dtype, given.device), given):
                parameter.copy_(given)  # which says why it cannot
            state_dict[prefix + name] = parameter


def add_state_dict_hooks(module: torch.nn.Module) -> None:
    """For a module that has a SharedTensor as a parameter."""
    module.register_state_dict_post_hook(_unpack_state)
    module.register_load_state_dict_pre_hook(_load_state)
