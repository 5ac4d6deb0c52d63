"""Sending a large file to disk while it is still being written, so that its `fsync` has little left to do."""

from concurrent.futures import ThreadPoolExecutor

from lakefuse.platform.disk import start_writing

_STEP = 8 << 20
_thread = ThreadPoolExecutor(1, "write-behind")


def appended(path: str, old_size: int, new_size: int) -> None:
    if old_size // _STEP < new_size // _STEP:
        _thread.submit(start_writing, path, old_size // _STEP * _STEP, new_size // _STEP * _STEP)
