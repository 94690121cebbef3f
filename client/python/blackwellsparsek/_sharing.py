"""How much of a model lies in the daemon."""

import logging
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import torch

from ._lazy_tensor import LazyTensor
from ._weight import Weight

_SMALL_SHARE = 0.5

_logger = logging.getLogger(__package__)
if not _logger.level:
    _logger.setLevel(logging.INFO)


class Sharing(NamedTuple):
    name: str | None  # these two are None for a model of nn.offload() or nn.attach()
    version: int | None
    fraction: float  # of the parameters, which the daemon holds
    shared_bytes: int  # packed
    own_bytes: int  # of the parameters that each process has for itself
    direct: bool

    def __str__(self) -> str:
        return (
            f"{self.fraction:.1%} of the parameters are shared, in {_size(self.shared_bytes)}, and "
            f"run {'direct' if self.direct else 'served'}; this process holds "
            f"{_size(self.own_bytes)}"
        )


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def _own_parameters(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {key: own for key, own in model.named_parameters() if not isinstance(own, LazyTensor)}


def sharing(model: torch.nn.Module) -> Sharing:
    """How much of a model the daemon holds, and how it runs."""
    layers = [each.source.layer for each in model.parameters() if isinstance(each, LazyTensor)]
    attributes = [vars(module).get("weight") for module in model.modules()]
    weights = {layer.weight for layer in layers}
    weights |= {weight for weight in attributes if isinstance(weight, Weight)}
    own = _own_parameters(model).values()
    shared = sum(torch.Size(weight.shape).numel() for weight in weights)
    return Sharing(
        layers[0].version.name if layers else None,
        layers[0].version.number if layers else None,
        shared / max(shared + sum(tensor.numel() for tensor in own), 1),
        sum(weight.nbytes for weight in weights),
        sum(tensor.nbytes for tensor in own),
        bool(weights) and all(weight.direct for weight in weights),
    )


def report(model: torch.nn.Module, event: str, advice: str, stacklevel: int) -> None:
    """Logs what is shared, to standard error unless the program has set up logging."""
    summary = sharing(model)
    if _logger.hasHandlers():
        _logger.info("%s: %s", event, summary)
    elif _logger.isEnabledFor(logging.INFO):
        print(f"bsk {event}: {summary}", file=sys.stderr)
    if summary.fraction < _SMALL_SHARE:
        by_kind: Counter[str] = Counter()
        for key, tensor in _own_parameters(model).items():
            by_kind[type(model.get_submodule(key.rpartition(".")[0])).__name__] += tensor.numel()
        warnings.warn(
            f"only {summary.fraction:.0%} of the model's parameters are shared. Each process keeps "
            f"the rest, most of which is in {' and '.join(dict(by_kind.most_common(2)))} "
            f"modules{advice}",
            stacklevel=stacklevel + 1,
        )
