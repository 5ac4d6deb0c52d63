"""Settings of the interpreter and the C library that suit a daemon."""

import ctypes
import faulthandler
import gc
import resource
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_REUSED = 12 << 20
"""Less than a pack: among smaller buffers, packs would fragment the heap."""


def tune_process() -> None:
    # The loop gives up the interpreter at each system call, and must get it back from a commit quickly.
    sys.setswitchinterval(0.0005)
    # No thread runs during a collection, so young generations stay small, and the oldest is left alone.
    gc.set_threshold(50_000, 1, 2000)
    faulthandler.enable()
    with suppress(OSError, ValueError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    # Reuse large buffers, across threads. Faulting in a new one costs as much as filling it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
