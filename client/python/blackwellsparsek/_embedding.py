"""Rows of a packed weight: some by their ids, or all of them."""

import math

import torch

from ._connection import Connection
from ._dispatch import copied, operator, unchained
from ._gemm import RESULT_TYPES
from ._structs import JobType
from ._weight import Device, Weight, weight_by_key
from ._work import Encoder, Work

_EMBEDDING = JobType("embedding")
_PIECE_ELEMENTS = 1 << 22  # that unpack() reads at a time, unless one row has more
_PIECE_ROWS = 1 << 20


@operator("y")
def _embedding(ids: torch.Tensor, key: int, y: torch.Tensor) -> Work:
    weight = weight_by_key(key)

    def encode(encoder: Encoder) -> None:
        job = _EMBEDDING.pack(weight._handle, encoder.tensor(ids), encoder.tensor(y), 0)
        encoder.jobs.append(job)

    return Work(weight._connection, weight.direct, (ids,), (y,), encode)


def _result_type(weight: Weight, dtype: torch.dtype | None) -> torch.dtype:
    if not isinstance(weight, Weight):
        raise TypeError(f"expected a bsk.Weight, not {type(weight)}")
    if dtype is None:
        return torch.float16 if weight.dtype == torch.float16 else torch.bfloat16
    if dtype not in RESULT_TYPES:
        raise TypeError(f"a weight's rows are read as one of {list(RESULT_TYPES)}, not {dtype}")
    return dtype


def embedding(
    ids: torch.Tensor, weight: Weight, *, out_dtype: torch.dtype | None = None
) -> torch.Tensor:
    """weight[ids], as torch.nn.functional.embedding gives it, for a Weight in any format.

    The rows of a batch are numbered on from one matrix to the next. An id that is out of range is
    an Error: at once for CPU tensors, and otherwise from a later call or check().

    Args:
        ids: int32 or int64, of any shape.
        out_dtype: the default is the weight's type if that has 16 bits, and else bfloat16.
    """
    dtype = _result_type(weight, out_dtype)
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"ids must be int32 or int64, not {ids.dtype}")
    count, cols = ids.numel(), weight.shape[-1]
    y = ids.new_empty((*ids.shape, cols), dtype=dtype)
    _embedding(copied(ids, ids.reshape(count)), weight._key, y.view(count, cols))
    return y


def device_of(connection: Connection) -> torch.device:
    """The CPU also stands for a GPU that this process cannot see."""
    for index in range(torch.cuda.device_count() if connection.on_gpu else 0):
        if connection.uuid == f"GPU-{torch.cuda.get_device_properties(index).uuid}":
            return torch.device("cuda", index)
    return torch.device("cpu")


def device_for_unpacking(device: torch.device) -> torch.device:
    """A whole model, unpacked, may be more than the GPU has room for."""
    if device.type != "cuda":
        return device
    free, total = torch.cuda.mem_get_info(device)
    return device if 2 * free > total else torch.device("cpu")


def unpack(weight: Weight, dtype: torch.dtype | None = None, device: Device = None) -> torch.Tensor:
    """The dense matrix, or batch of them, that a weight stands for.

    The default type is that of embedding(), and the default device is the weight's.
    """
    dtype = _result_type(weight, dtype)
    dense = torch.empty(
        weight.shape,
        dtype=dtype,
        device=device_of(weight._connection) if device is None else device,
    )
    count, cols = math.prod(weight.shape[:-1]), weight.shape[-1]
    rows = dense.view(count, cols)
    step = min(max(_PIECE_ELEMENTS // max(cols, 1), 1), _PIECE_ROWS)
    is_in_reach = dense.is_cpu or dense.device == device_of(weight._connection)
    with unchained():
        for first in range(0, count, step):
            piece = rows[first : first + step]
            ids = torch.arange(
                first, first + len(piece), device=dense.device if is_in_reach else "cpu"
            )
            if is_in_reach:
                _embedding(ids, weight._key, piece)
            else:
                piece.copy_(embedding(ids, weight, out_dtype=dtype))
    return dense
