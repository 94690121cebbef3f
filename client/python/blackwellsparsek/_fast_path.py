"""The commonest direct products, in as little host time as Python allows.

Each method returns None for a call that it does not cover. The general path then runs that call,
or says what is wrong with it. The jobs are the same either way.
"""

from collections.abc import Callable
from ctypes import c_char_p
from struct import Struct

import torch
from torch.autograd import forward_ad

from ._connection import Connection
from ._dispatch import this_thread
from ._library import enqueue_direct
from ._matrix import HALVES
from ._structs import (
    DTYPES,
    EIGHT_BITS,
    FAST_ACCUMULATION,
    GEMM,
    NO_TENSOR,
    QUANTISE,
    TENSORS,
    scale_groups,
)

Template = tuple[Callable[..., bytes], list[bytes]]

_HOLE = 0x7A5A_5A5A_5A5A_5A7B  # stands for an address or a length that each call gives
_ALIGNMENT = 256
_vector, _matrix = TENSORS[1].pack, TENSORS[2].pack
_TwoJobs = c_char_p * 2


def _template(job: bytes) -> Template:
    """A function that packs it, and the constant parts, which go on either side of each hole."""
    parts = job.split(Struct("Q").pack(_HOLE))
    return Struct("=" + "Q".join(f"{len(part)}s" for part in parts)).pack, parts


class FastPath:
    """For one mapped matrix, whose Weight the caller keeps alive. Threads may share it."""

    def __init__(
        self,
        connection: Connection,
        handle: int,
        shape: tuple[int, ...],
        dtype: torch.dtype | str,
        block_scaled: bool,
    ) -> None:
        self._connection, self._handle = connection, handle
        self._client, self._on_gpu = connection.client, connection.on_gpu
        self._rows, self._cols = shape
        self._x_types = (dtype,) if dtype in HALVES else HALVES
        self._codes = DTYPES[dtype] if dtype in EIGHT_BITS else 0
        self._groups = scale_groups(self._cols, block_scaled)
        self._templates: dict[tuple[torch.dtype, torch.dtype | None], Template] = {}

    def linear(
        self, x: torch.Tensor, bias: torch.Tensor | None, fast_accumulation: bool
    ) -> torch.Tensor | None:
        if not self._takes(x):
            return None
        *shape, width = x.shape
        if width != self._cols:
            return None
        if bias is None:
            bias_type, bias_address = None, 0
        elif self._takes_bias(bias, x):
            bias_type, bias_address = bias.dtype, bias.data_ptr()
        else:
            return None
        y, tokens = x.new_empty(*shape, self._rows), x.numel() // width
        if self._codes:
            flags = FAST_ACCUMULATION if fast_accumulation else 0
            self._quantise_and_multiply(x, tokens, self._bias(bias_type, bias_address), y, flags)
            return y
        types = x.dtype, bias_type
        pack, (a, b, c, d, e, f) = self._templates.get(types) or self._prepare(*types)
        job = pack(a, x.data_ptr(), b, tokens, c, y.data_ptr(), d, tokens, e, bias_address, f)
        self._enqueue(c_char_p(job), 1, x)
        return y

    def mm(self, b: torch.Tensor) -> torch.Tensor | None:
        if self._codes or not self._takes(b) or b.dim() != 2:
            return None
        depth, tokens = b.shape
        if depth != self._cols:
            return None
        c, code = b.new_empty(self._rows, tokens), DTYPES[b.dtype]
        x = _matrix(b.data_ptr(), code, 2, tokens, depth, 1, tokens)
        y = _matrix(c.data_ptr(), code, 2, tokens, self._rows, 1, tokens)
        self._enqueue(c_char_p(self._gemm(x, y, NO_TENSOR, NO_TENSOR)), 1, b)
        return c

    def _takes(self, x: torch.Tensor) -> bool:
        """libbsk refuses the memory of another GPU."""
        return (
            x.dtype in self._x_types
            and (x.is_cuda if self._on_gpu else x.is_cpu)
            and x.layout is torch.strided
            and x.is_contiguous()
            and x.ndim > 0
            and x.numel() > 0
            and not x.is_neg()
            and not (x.requires_grad and torch.is_grad_enabled())
            and forward_ad._current_level < 0
            and this_thread.chain is None
        )

    def _takes_bias(self, bias: torch.Tensor, x: torch.Tensor) -> bool:
        return (
            bias.dtype in DTYPES
            and bias.device == x.device
            and bias.shape == (self._rows,)
            and bias.is_contiguous()
            and not bias.is_neg()
            and not (bias.requires_grad and torch.is_grad_enabled())
        )

    def _enqueue(self, jobs: object, count: int, x: torch.Tensor) -> None:
        stream = torch._C._cuda_getCurrentRawStream(x.get_device()) if self._on_gpu else None
        if status := enqueue_direct(self._client, jobs, count, stream):
            self._connection.check_process()
            self._connection.expect(status)

    def _gemm(self, x: bytes, y: bytes, bias: bytes, x_scales: bytes, flags: int = 0) -> bytes:
        return GEMM.pack(self._handle, NO_TENSOR, x, y, bias, 1, 0, 0, flags, x_scales)

    def _bias(self, dtype: torch.dtype | None, address: int) -> bytes:
        if dtype is None:
            return _vector(address, 0, 0, 0, 0)
        return _vector(address, DTYPES[dtype], 1, self._rows, 1)

    def _prepare(self, dtype: torch.dtype, bias_type: torch.dtype | None) -> Template:
        x = _matrix(_HOLE, DTYPES[dtype], 2, _HOLE, self._cols, self._cols, 1)
        y = _matrix(_HOLE, DTYPES[dtype], 2, _HOLE, self._rows, self._rows, 1)
        template = _template(self._gemm(x, y, self._bias(bias_type, _HOLE), NO_TENSOR))
        self._templates[dtype, bias_type] = template
        return template

    def _quantise_and_multiply(
        self, x: torch.Tensor, tokens: int, bias: bytes, y: torch.Tensor, flags: int
    ) -> None:
        """The codes and their scales share one allocation, which has x's two-byte elements."""
        rows, cols, groups, half = self._rows, self._cols, self._groups, DTYPES[x.dtype]
        code_bytes = -(-tokens * cols // _ALIGNMENT) * _ALIGNMENT
        room = x.new_empty(code_bytes // 2 + 2 * tokens * groups)
        start = room.data_ptr()
        source = _matrix(x.data_ptr(), half, 2, tokens, cols, cols, 1)
        codes = _matrix(start, self._codes, 2, tokens, cols, cols, 1)
        scales = _matrix(start + code_bytes, DTYPES[torch.float32], 2, tokens, groups, groups, 1)
        sums = _matrix(y.data_ptr(), half, 2, tokens, rows, rows, 1)
        quantise = QUANTISE.pack(source, codes, scales, 0)
        self._enqueue(_TwoJobs(quantise, self._gemm(codes, sums, bias, scales, flags)), 2, x)
