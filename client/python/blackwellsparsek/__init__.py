"""Sparse GEMM and MLA decode for PyTorch, run by the bskd daemon."""

import importlib
from typing import TYPE_CHECKING, Any

from . import nn
from ._connection import check
from ._daemon import local_daemon
from ._dispatch import chain
from ._embedding import embedding
from ._gemm import gate, gated_linear, layer_norm, linear, rms_norm, sparse_mm
from ._gqa import gqa_decode, rope_append
from ._indexer import indexer_scores, top_k
from ._library import Error
from ._mla import mla_append, mla_decode, mla_rope_append, mla_step, sparse_mla_decode
from ._moe import grouped_linear, moe, moe_route
from ._sample import sample
from ._sharing import sharing
from ._weight import Weight, unload

if TYPE_CHECKING:
    from ._hf.decoder import Decoder as Decoder
    from ._hf.opening import from_pretrained as from_pretrained
    from ._hf.opening import open_model as open_model
    from ._hf.publish import publish_model as publish_model
    from ._hf.refreshing import refresh as refresh

# These need transformers, which is optional and slow to import. So `import *` leaves them out.
_WITH_TRANSFORMERS = {
    "Decoder": "decoder",
    "from_pretrained": "opening",
    "open_model": "opening",
    "publish_model": "publish",
    "refresh": "refreshing",
}

__all__ = [
    "Error",
    "Weight",
    "chain",
    "check",
    "embedding",
    "gate",
    "gated_linear",
    "gqa_decode",
    "grouped_linear",
    "indexer_scores",
    "layer_norm",
    "linear",
    "local_daemon",
    "mla_append",
    "mla_decode",
    "mla_rope_append",
    "mla_step",
    "moe",
    "moe_route",
    "nn",
    "rms_norm",
    "rope_append",
    "sample",
    "sharing",
    "sparse_mla_decode",
    "sparse_mm",
    "top_k",
    "unload",
]


def __getattr__(name: str) -> Any:
    if name not in _WITH_TRANSFORMERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"._hf.{_WITH_TRANSFORMERS[name]}", __name__), name)
