"""Memory for large transfers. New memory costs more to fault in than to fill, so it is used again."""

import ctypes
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

LARGE = 4 << 20
"""The C library reuses smaller buffers well enough."""
_HUGE_PAGE = 2 << 20

_spare: deque[mmap.mmap] = deque(maxlen=4)
"""It has no lock, since a buffer can come back on any thread at any moment."""


def large_buffer(size: int) -> memoryview:
    """It starts on a page and may hold old bytes. It is lent again once no view of it is left."""
    pages = _pages(-(-size // _HUGE_PAGE) * _HUGE_PAGE)
    lent = (ctypes.c_char * len(pages)).from_buffer(pages)
    # Or it would come back as the program starts to exit, even if it is in use.
    weakref.finalize(lent, _spare.append, pages).atexit = False
    return memoryview(lent).cast("B")[:size]


def _pages(size: int) -> mmap.mmap:
    for pages in reversed(list(_spare)):
        if len(pages) == size:
            with suppress(ValueError):  # Another thread took it first.
                _spare.remove(pages)
                return pages
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def joined(parts: Sequence[bytes]) -> bytes | memoryview:
    if (size := sum(map(len, parts))) < LARGE:
        return b"".join(parts)
    buffer, at = large_buffer(size), 0
    for part in parts:
        buffer[at : at + len(part)] = part
        at += len(part)
    return buffer


def free_spare_buffers() -> None:
    _spare.clear()
