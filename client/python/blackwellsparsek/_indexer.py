"""Chooses the tokens that sparse attention reads: the indexer's scores, and their top k."""

import torch

from ._autograd import without_gradient
from ._dispatch import operator
from ._mode import without_weight
from ._structs import JobType, check_count
from ._work import Encoder, Work

_INDEXER_SCORES, _TOP_K = JobType("indexer_scores"), JobType("top_k")


@operator("scores")
def _indexer_scores(
    q: torch.Tensor,
    weights: torch.Tensor,
    k_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    scores: torch.Tensor,
    k_scales: torch.Tensor | None,
    scale: float,
    direct: bool | None = None,
) -> Work:
    inputs = q, weights, k_cache, page_table, lengths

    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (*inputs, scores, k_scales))
        encoder.jobs.append(_INDEXER_SCORES.pack(*tensors, scale, 0))

    return Work(None, without_weight(direct), (*inputs, k_scales), (scores,), encode)


def indexer_scores(
    q: torch.Tensor,
    weights: torch.Tensor,
    k_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
    *,
    k_scales: torch.Tensor | None = None,
    direct: bool | None = None,
) -> torch.Tensor:
    """For each key, the sum over heads of weight * relu(scale * q . key). A later key gets -inf.

    The result is [batch, tokens, positions], in float32, with all that the table has pages for.

    Args:
        q: [batch, tokens, heads, channels].
        weights: [batch, tokens, heads].
        k_cache: [pages, page size, channels], in q's type or in FP8. It may have a head axis of 1.
        page_table, lengths: as for rope_append().
        k_scales: [pages, page size], in float32: what each key is multiplied by.
    """
    if k_cache.dim() not in (3, 4) or page_table.dim() != 2:
        raise ValueError(
            f"k_cache is {list(k_cache.shape)} and page_table {list(page_table.shape)}, but they "
            "must be [pages, page size, channels] and [batch, pages]"
        )
    keys = k_cache.unsqueeze(2) if k_cache.dim() == 3 else k_cache
    scores = q.new_empty((*q.shape[:2], page_table.shape[1] * keys.shape[1]), dtype=torch.float32)
    _indexer_scores(q, weights, keys, page_table, lengths, scores, k_scales, float(scale), direct)
    return without_gradient(scores, q, weights, k_cache, k_scales)


@operator("indices")
def _top_k(
    scores: torch.Tensor,
    indices: torch.Tensor,
    lengths: torch.Tensor | None,
    page_table: torch.Tensor | None,
    page_size: int,
    direct: bool | None = None,
) -> Work:
    def encode(encoder: Encoder) -> None:
        tensors = map(encoder.tensor, (scores, indices, lengths, page_table))
        encoder.jobs.append(_TOP_K.pack(*tensors, page_size, 0))

    return Work(None, without_weight(direct), (scores, lengths, page_table), (indices,), encode)


def top_k(
    scores: torch.Tensor,
    k: int,
    *,
    lengths: torch.Tensor | None = None,
    page_table: torch.Tensor | None = None,
    page_size: int | None = None,
    direct: bool | None = None,
) -> torch.Tensor:
    """The positions of each token's k greatest scores, in order, as int32 [batch, tokens, k].

    Of equal scores it takes the earliest. It never takes -inf, and fills up a short list with -1.

    Args:
        scores: [batch, tokens, positions].
        lengths: [batch], in int32. Later positions are not read.
        page_table, page_size: turn the positions into slots, as sparse_mla_decode() takes them.
    """
    indices = scores.new_empty((*scores.shape[:-1], check_count("k", k, 0)), dtype=torch.int32)
    size = 0 if page_size is None else check_count("page_size", page_size)
    _top_k(scores, indices, lengths, page_table, size, direct)
    return indices
