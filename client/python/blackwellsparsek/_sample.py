"""Chooses each token's next id from its logits."""

import torch

from ._dispatch import operator
from ._gemm import as_tokens
from ._mode import without_weight
from ._structs import JobType, check_count
from ._work import Encoder, Work

_SAMPLE = JobType("sample")


@operator("ids", "counters")
def _sample(
    logits: torch.Tensor,
    ids: torch.Tensor,
    counters: torch.Tensor | None,
    numbers: list[float],
    counts: list[int],
    direct: bool | None = None,
) -> Work:
    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (logits, ids, counters))
        encoder.jobs.append(_SAMPLE.pack(*tensors, *numbers, *counts, 0))

    return Work(None, without_weight(direct), (logits,), (ids, counters), encode)


def sampling(
    temperature: float, top_k: int | None, top_p: float, seed: int
) -> tuple[list[float], list[int]]:
    """The numbers and the counts for _sample()."""
    counts = [0 if top_k is None else check_count("top_k", top_k), check_count("seed", seed, 0)]
    return [float(temperature), float(top_p)], counts


def sample(
    logits: torch.Tensor,
    *,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int = 0,
    counters: torch.Tensor | None = None,
    direct: bool | None = None,
) -> torch.Tensor:
    """An id for each token, in int64, drawn from softmax(logits / temperature).

    The seed, a token's row and its counter fix its draw. So change the seed from one step to the
    next, or give the same `counters` each time.

    Args:
        logits: [..., ids].
        temperature: 0 takes the greatest logit.
        top_k, top_p: keep this many of the likeliest ids, and then the fewest of those that have
            this share of their probability. Ids that tie are kept together.
        counters: [tokens], in int32. The call adds 1 to each.
        direct: as for linear().
    """
    rows = as_tokens(logits)
    ids = logits.new_empty(rows.shape[0], dtype=torch.int64)
    _sample(rows, ids, counters, *sampling(temperature, top_k, top_p, seed), direct)
    return ids.view(logits.shape[:-1])
