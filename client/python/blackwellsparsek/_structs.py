"""libbsk's structs. Those of jobs are packed as bytes, which is quicker than ctypes."""

import ctypes
import functools
from ctypes import c_char, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64
from struct import Struct, calcsize

import torch

from ._library import last_error, libbsk

DTYPES = {
    torch.float16: 1,
    torch.bfloat16: 2,
    torch.float32: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.uint8: 6,
    torch.float8_e4m3fn: 7,
    torch.int8: 8,
}
ACTIVATIONS = {None: 0, "relu": 1, "gelu_tanh": 2, "silu": 3}
EIGHT_BITS = (torch.float8_e4m3fn, torch.int8)
HOST_MEMORY = 1
DENSE, BSR = 1, 2
SHARED, TWO_OF_FOUR, PRUNE, BLOCK_SCALED, TRUSTS_USERS, ZERO_POINTS = 1, 4, 8, 16, 32, 64
STORE_SPARSE, STORE_DENSE = 128, 256
EXCLUSIVE = 0x10000
WHOLE_ROW = -1
STARTS_STEP, FAST_ACCUMULATION = 1, 2

_SCALE_GROUP = 128
_MAX_RANK = 4
TENSORS = [Struct("Qii" + f"{rank}q{8 * (_MAX_RANK - rank)}x" * 2) for rank in range(_MAX_RANK + 1)]
NO_TENSOR = bytes(TENSORS[0].size)
_TENSOR = f"{len(NO_TENSOR)}s"
_FIELD_TYPES = {b"T": _TENSOR, b"W": "Q", b"P": "Q", b"f": "f", b"I": "I"}


def pack_tensor(tensor: torch.Tensor, address: int, transposed: bool = False) -> bytes:
    dtype, axes = DTYPES.get(tensor.dtype), [*tensor.shape, *tensor.stride()]
    rank = len(axes) // 2
    if dtype is None or not 0 < rank <= _MAX_RANK:
        raise TypeError(f"bsk takes no {tensor.dtype} tensor of shape {list(tensor.shape)}")
    if transposed:
        for last in (rank - 1, -1):
            axes[last - 1], axes[last] = axes[last], axes[last - 1]
    return TENSORS[rank].pack(address, dtype, rank, *axes)


def check_count(name: str, value: int, least: int = 1) -> int:
    """For a job's uint32_t."""
    if not least <= value < 2**32:
        raise ValueError(f"{name} is {value}, but must be from {least} to 2**32 - 1")
    return value


def scale_groups(width: int, block_scaled: bool) -> int:
    """How many scales a quantised token has."""
    return -(-width // _SCALE_GROUP) if block_scaled else 1


class _JobField(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("offset", c_uint32), ("type", c_char))


class JobType:
    """An operation's struct, as libbsk describes it. pack() takes its fields in their order."""

    def __init__(self, operation: str) -> None:
        header, fields = (c_uint32 * 2)(), (_JobField * 64)()
        count = c_size_t(len(fields))
        if status := libbsk.bsk_job_layout(operation.encode(), header, fields, ctypes.byref(count)):
            raise last_error(status)
        size, code = header
        layout = "=II"
        for field in fields[: count.value]:
            layout += f"{field.offset - calcsize(layout)}x{_FIELD_TYPES[field.type]}"
        whole = Struct(f"{layout}{size - calcsize(layout)}x")
        self.pack = functools.partial(whole.pack, size, code)


GEMM, QUANTISE = JobType("gemm"), JobType("quantise")
WEIGHT_SPEC = Struct("NPIiTqqqTTiiTTQqTP".replace("T", _TENSOR))  # the second i is padding


class ConnectOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("socket", c_char_p),
        ("device", c_char_p),
        ("name", c_char_p),
        ("priority", c_int),
        ("share", c_uint32),
    )


class Info(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("instance", c_uint64),
        ("version", c_char * 32),
        ("device", c_char * 48),
        ("device_name", c_char * 96),
        ("memory", c_int),
        ("max_jobs", c_uint32),
        ("graph_nodes", c_uint32),
        ("priority", c_int),
        ("mps", c_uint32),
        ("keeps_weights", c_uint32),
    )


class WeightInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("structure", c_int),
        ("dtype", c_int),
        ("batch", c_int64),
        ("rows", c_int64),
        ("cols", c_int64),
        ("bytes", c_uint64),
        ("owner", c_uint32),
        ("flags", c_uint32),
        ("group_size", c_int64),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("version", c_uint64),
        ("owner", c_uint32),
        ("flags", c_uint32),
        ("weights", c_uint64),
        ("weight_bytes", c_uint64),
        ("file_bytes", c_uint64),
        ("id", c_uint64),
    )


def address_of(packed: bytes) -> int:
    """It is valid while `packed` lives."""
    return ctypes.c_void_p.from_buffer(c_char_p(packed)).value or 0


def pack_pointers(structs: list[bytes]) -> bytes:
    return b"".join(map(c_char_p, structs))
