"""libbsk's functions and errors, as bsk.h declares them."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

TIMEOUT, UNSUPPORTED, NOT_FOUND, DENIED = 1, 3, 4, 5
WRONG_DEVICE, UNAVAILABLE, DEVICE_LOST, IN_USE = 8, 9, 10, 13
_RESTARTED = 14
DAEMON_GONE = UNAVAILABLE, DEVICE_LOST

_SONAME = "libbsk.so.1"
_ARGUMENTS: dict[str, list[Any]] = {
    "bsk_connect": [c_void_p, c_void_p],
    "bsk_reconnect": [c_void_p, c_int],
    "bsk_disconnect": [c_void_p],
    "bsk_get_info": [c_void_p, c_void_p],
    "bsk_alloc": [c_void_p, c_int, c_size_t, c_void_p],
    "bsk_free": [c_void_p, c_void_p],
    "bsk_register_range": [c_void_p, c_void_p, c_size_t],
    "bsk_unregister_range": [c_void_p, c_void_p, c_size_t],
    "bsk_weight_create": [c_void_p, c_void_p, c_void_p],
    "bsk_weight_concatenate": [c_void_p, c_void_p, c_size_t, c_void_p],
    "bsk_weight_publish": [c_void_p, c_uint64, c_char_p, c_uint32],
    "bsk_weight_open": [c_void_p, c_char_p, c_void_p],
    "bsk_weight_get_info": [c_void_p, c_uint64, c_void_p],
    "bsk_weight_map": [c_void_p, c_uint64],
    "bsk_weight_remap": [c_void_p, c_void_p, c_void_p, c_size_t],
    "bsk_weight_close": [c_void_p, c_uint64],
    "bsk_model_create": [c_void_p, c_char_p, c_uint32, c_void_p],
    "bsk_model_add_weight": [c_void_p, c_uint64, c_char_p, c_uint64],
    "bsk_model_add_file": [c_void_p, c_uint64, c_char_p, c_char_p, c_size_t],
    "bsk_model_publish": [c_void_p, c_uint64],
    "bsk_model_open": [c_void_p, c_char_p, c_void_p],
    "bsk_model_open_version": [c_void_p, c_char_p, c_uint64, c_void_p],
    "bsk_model_get_info": [c_void_p, c_uint64, c_void_p],
    "bsk_model_open_file": [c_void_p, c_uint64, c_char_p, c_void_p],
    "bsk_model_get_weight": [c_void_p, c_uint64, c_char_p, c_void_p],
    "bsk_model_close": [c_void_p, c_uint64],
    "bsk_model_unload": [c_void_p, c_char_p],
    "bsk_plan_create": [c_void_p, c_char_p, c_size_t, c_void_p],
    "bsk_plan_run": [c_void_p, c_uint64],
    "bsk_plan_destroy": [c_void_p, c_uint64],
    "bsk_try_dispatch": [c_void_p, c_char_p, c_size_t, c_void_p],
    "bsk_prepare_dispatch": [c_void_p, c_char_p, c_size_t, c_void_p],
    "bsk_dispatch": [c_void_p, c_char_p, c_size_t, c_void_p],
    "bsk_dispatch_and_wait": [c_void_p, c_char_p, c_size_t],
    "bsk_enqueue_direct": [c_void_p, ctypes.POINTER(c_char_p), c_size_t, c_void_p],
    "bsk_job_layout": [c_char_p, c_void_p, c_void_p, c_void_p],
    "bsk_check": [c_void_p],
    "bsk_trim": [c_void_p],
}


def _load() -> ctypes.CDLL:
    bundled = Path(__file__).with_name(_SONAME)
    library = ctypes.CDLL(str(bundled) if bundled.exists() else _SONAME)
    for name, arguments in _ARGUMENTS.items():
        getattr(library, name).argtypes = arguments
    library.bsk_last_error.restype = c_char_p
    return library


libbsk = _load()
enqueue_direct = libbsk.bsk_enqueue_direct  # it takes an array of jobs, or a c_char_p for one


class Error(RuntimeError):
    """A refusal or failure of the daemon or libbsk. `status` is its bsk_status."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def last_error(status: int) -> Error:
    """What a restart has lost is unavailable, whether or not the next daemon is there yet."""
    message = libbsk.bsk_last_error().decode(errors="replace")
    return Error(message, UNAVAILABLE if status == _RESTARTED else status)


def c_text(text: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL")
    return text.encode()
