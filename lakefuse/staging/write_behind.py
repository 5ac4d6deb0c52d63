"""Sending a large file to disk while it is still being written, so that its `fsync` has little left to do."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_STEP = 8 << 20
_START_WRITING = 2
"""SYNC_FILE_RANGE_WRITE: it waits for nothing, and leaves any error for `fsync` to report."""

_sync_file_range = ctypes.CDLL(None).sync_file_range
_sync_file_range.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
_thread = ThreadPoolExecutor(1, "write-behind")


def appended(path: str, old_size: int, new_size: int) -> None:
    if old_size // _STEP < new_size // _STEP:
        _thread.submit(_start, path, old_size // _STEP * _STEP, new_size // _STEP * _STEP)


def _start(path: str, start: int, end: int) -> None:
    with suppress(OSError):
        fd = os.open(path, os.O_RDONLY)
        _sync_file_range(fd, start, end - start, _START_WRITING)
        os.close(fd)
