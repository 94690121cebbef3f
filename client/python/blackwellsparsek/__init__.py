"""Sparse GEMM and MLA decode for PyTorch, run by the bskd daemon."""

from . import nn
from ._connection import check
from ._daemon import local_daemon
from ._dispatch import chain
from ._gemm import gated_linear, linear, rms_norm, sparse_mm
from ._library import Error
from ._mla import mla_append, mla_decode, mla_step
from ._weight import Weight, unload

__all__ = [
    "Error",
    "Weight",
    "chain",
    "check",
    "gated_linear",
    "linear",
    "local_daemon",
    "mla_append",
    "mla_decode",
    "mla_step",
    "nn",
    "rms_norm",
    "sparse_mm",
    "unload",
]
