"""Bring the bytes of a source's files into the store, several requests at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from lakefuse.errors import SourceChanged
from lakefuse.objects.chunks import PlainBytes, write_content
from lakefuse.objects.model import Content, Writer
from lakefuse.storage import Listed, Storage
from lakefuse.storage.base import Archived

_FILES_AT_ONCE = 16
_RANGES_AT_ONCE = 16
_RANGE = 2 << 20
_REPORT_SECONDS = 0.2


def copy_files(
    storage: Storage, files: Sequence[Listed], writer: Writer, on_progress: Callable[[int, int], None]
) -> dict[str, Content]:
    """Each file's stored content, by key, unless it is archived.

    `on_progress` gets bytes done and in all, and may raise.
    """
    total, waiting = sum(file.size for file in files), iter(files)
    contents: dict[str, Content] = {}
    reached: dict[str, int] = {}
    """How far each file has been read."""
    stopping = threading.Event()

    def read(file: Listed, offset: int, length: int) -> bytes:
        if stopping.is_set():
            raise CancelledError
        reached[file.key], end = offset, offset + length

        def get(start: int) -> bytes:
            return storage.get(file.key, start, min(_RANGE, end - start), version=file.version)

        starts = range(offset, end, _RANGE)
        try:
            return b"".join(ranges.map(get, starts) if len(starts) > 1 else map(get, starts))
        except SourceChanged:
            raise SourceChanged(
                f"{storage.url}/{file.key} changed while it was being copied", hint="import again"
            ) from None

    def work() -> None:
        while not stopping.is_set() and (file := next(waiting, None)):
            with suppress(Archived):
                contents[file.key] = write_content(writer, PlainBytes(file.size, partial(read, file)))
            reached[file.key] = file.size

    with (
        ThreadPoolExecutor(_RANGES_AT_ONCE, "range") as ranges,
        ThreadPoolExecutor(_FILES_AT_ONCE, "copy") as pool,
    ):
        running = {pool.submit(work) for _ in range(min(_FILES_AT_ONCE, len(files)))}
        try:
            while running:
                finished, running = wait(running, _REPORT_SECONDS, "FIRST_EXCEPTION")
                for worker in finished:
                    worker.result()
                on_progress(sum(list(reached.values())), total)
        finally:
            stopping.set()
    return contents
