"""What a matrix loses to rounding and to pruning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

_MOST_ROUNDING = 2**-7  # of a matrix's Frobenius norm
_CHUNK = 1 << 20  # elements at a time, so that a large matrix needs little more memory


def _chunks(values: torch.Tensor) -> Sequence[torch.Tensor]:
    return values.split(max(1, _CHUNK * len(values) // values.numel())) if values.numel() else []


def _finite(values: torch.Tensor) -> torch.Tensor:
    return (values if values.dtype == torch.float64 else values.float()).nan_to_num(0, 0, 0)


def _norm(values: torch.Tensor) -> float:
    """Tiny values are scaled up first, or their squares would vanish."""
    peak = values.abs().max()
    return float(peak) and float(peak) * float((values / peak).norm())


def check_rounding(values: torch.Tensor, rounded: torch.Tensor) -> None:
    """Raises unless `rounded` is a fair copy of one matrix's values."""
    advice = "; dtype=torch.bfloat16 has more range" if rounded.dtype == torch.float16 else ""
    norm = error = 0.0
    for given, narrow in zip(_chunks(values), _chunks(rounded), strict=True):
        exact = _finite(given)
        if narrow.isinf().any() and exact[narrow.isinf()].any():
            raise ValueError(
                f"the matrix has values that are too large for {rounded.dtype}{advice}"
            )
        norm = math.hypot(norm, _norm(exact))
        error = math.hypot(error, _norm(exact - _finite(narrow)))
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
    pruned = whole = 0.0
    for chunk in _chunks(rows):
        squares = torch.nn.functional.pad(_finite(chunk), (0, -chunk.shape[-1] % 4)).double() ** 2
        a, b, c, d = squares.reshape(-1, 4).unbind(1)
        pruned += float((a + b).minimum(c + d).minimum(a.minimum(b) + c.minimum(d)).sum())
        whole += float(squares.sum())
    return Energy(pruned, whole)


def pruning_warning(energies: Sequence[Energy]) -> str | None:
    pruned = sum(energy.pruned for energy in energies)
    if not pruned:
        return None
    share = pruned / sum(energy.whole for energy in energies)
    return (
        f"prune=True removed {100 * share:.3g}% of the weights' energy (their sum of squares). "
        "A model that was not trained for 2:4 may become useless, so measure its accuracy"
    )
