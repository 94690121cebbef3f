"""What a matrix loses to rounding and to pruning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

_MOST_ROUNDING = 2**-7  # of a matrix's Frobenius norm
# Elements at a time, so that a large matrix needs little more memory.
_CPU_CHUNK, _GPU_CHUNK = 1 << 20, 1 << 24


def _chunks(values: torch.Tensor) -> Sequence[torch.Tensor]:
    chunk = _GPU_CHUNK if values.is_cuda else _CPU_CHUNK
    return values.split(max(1, chunk * len(values) // values.numel())) if values.numel() else []


def _totals(norms: list[torch.Tensor], count: int) -> list[float]:
    """Each chunk has given `count` norms. Only this waits for the device."""
    values = torch.stack(norms).tolist() if norms else []
    return [math.hypot(*values[first::count]) for first in range(count)]


def _finite(values: torch.Tensor) -> torch.Tensor:
    return (values if values.dtype == torch.float64 else values.float()).nan_to_num(0, 0, 0)


def _norm(values: torch.Tensor) -> torch.Tensor:
    """Tiny values are scaled up first, or their squares would vanish."""
    peak = values.abs().max()
    return peak.double() * (values / peak.where(peak > 0, 1)).square_().sum().sqrt()


def check_rounding(values: torch.Tensor, rounded: torch.Tensor) -> None:
    """Raises unless `rounded` is a fair copy of one matrix's values."""
    advice = "; dtype=torch.bfloat16 has more range" if rounded.dtype == torch.float16 else ""
    norms: list[torch.Tensor] = []
    for given, narrow in zip(_chunks(values), _chunks(rounded), strict=True):
        exact = _finite(given)
        overflows = (narrow.isinf() & (exact != 0)).any().double()
        norms += overflows, _norm(exact), _norm(exact - _finite(narrow))
    overflow, norm, error = _totals(norms, 3)
    if overflow:
        raise ValueError(f"the matrix has values that are too large for {rounded.dtype}{advice}")
    if error > _MOST_ROUNDING * norm:
        raise ValueError(
            f"the matrix's values are too small for {rounded.dtype}, which would change it by "
            f"{error / norm:.1%}{advice}"
        )


class Energy(NamedTuple):
    """Sums of squares."""

    pruned: float
    whole: float


def energy_of(rows: torch.Tensor) -> Energy:
    """For a matrix that is to keep the two largest of each four columns."""
    norms = []
    for chunk in _chunks(rows):
        sizes = (chunk.nan_to_num(0, 0, 0) if chunk.element_size() == 2 else _finite(chunk)).abs_()
        if padding := -chunk.shape[-1] % 4:
            sizes = torch.nn.functional.pad(sizes, (0, padding))
        a, b, c, d = sizes.reshape(-1, 4).unbind(1)
        smallest_two = a.minimum(b).minimum(c.maximum(d)), c.minimum(d).minimum(a.maximum(b))
        norms += [
            torch.linalg.vector_norm(part, dtype=torch.float64) for part in (*smallest_two, sizes)
        ]
    first, second, whole = _totals(norms, 3)
    return Energy(first**2 + second**2, whole**2)


def pruning_warning(energies: Sequence[Energy]) -> str | None:
    pruned = sum(energy.pruned for energy in energies)
    if not pruned:
        return None
    share = pruned / sum(energy.whole for energy in energies)
    return (
        f"prune=True removed {100 * share:.3g}% of the weights' energy (their sum of squares). "
        "A model that was not trained for 2:4 may become useless, so measure its accuracy"
    )
