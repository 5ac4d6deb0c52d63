"""Bring the bytes of a source's files into the store, several requests at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from lakefuse.errors import SourceChanged
from lakefuse.objects.chunks import PlainBytes, write_content
from lakefuse.objects.model import Content, Writer
from lakefuse.storage import Listed, Storage

_FILES_AT_ONCE = 16
_RANGES_AT_ONCE = 16
_RANGE = 2 << 20
_REPORT_SECONDS = 0.2


def copy_files(
    storage: Storage, files: Sequence[Listed], writer: Writer, on_progress: Callable[[int, int], None]
) -> dict[str, Content]:
    """Each file's stored content, by key. `on_progress` gets bytes done and in all, and may raise."""
    total = sum(file.size for file in files)
    with (
        ThreadPoolExecutor(_RANGES_AT_ONCE, "range") as ranges,
        ThreadPoolExecutor(_FILES_AT_ONCE, "copy") as pool,
    ):
        copier = _Copier(storage, files, writer, ranges)
        running = {pool.submit(copier.work) for _ in range(min(_FILES_AT_ONCE, len(files)))}
        try:
            while running:
                finished, running = wait(running, _REPORT_SECONDS, "FIRST_EXCEPTION")
                for worker in finished:
                    worker.result()
                on_progress(sum(list(copier.reached.values())) + copier.finished_bytes, total)
        finally:
            copier.stopping.set()
    return copier.contents


class _Stopped(Exception):
    pass


class _Copier:
    def __init__(
        self, storage: Storage, files: Sequence[Listed], writer: Writer, ranges: ThreadPoolExecutor
    ) -> None:
        self.contents: dict[str, Content] = {}
        self.reached: dict[str, int] = {}
        """How far each file that is under way has been read."""
        self.finished_bytes = 0
        self.stopping = threading.Event()
        self._storage = storage
        self._waiting = iter(files)
        self._writer = writer
        self._ranges = ranges
        self._lock = threading.Lock()

    def work(self) -> None:
        while not self.stopping.is_set():
            with self._lock:
                file = next(self._waiting, None)
            if file is None:
                return
            content = write_content(self._writer, PlainBytes(file.size, partial(self._read, file)))
            with self._lock:
                self.contents[file.key] = content
                self.reached.pop(file.key, None)
                self.finished_bytes += file.size

    def _read(self, file: Listed, offset: int, length: int) -> bytes:
        if self.stopping.is_set():
            raise _Stopped
        self.reached[file.key] = offset
        end = offset + length

        def get(start: int) -> bytes:
            return self._storage.get(file.key, start, min(_RANGE, end - start), version=file.version)

        starts = range(offset, end, _RANGE)
        try:
            return b"".join(self._ranges.map(get, starts) if len(starts) > 1 else map(get, starts))
        except SourceChanged:
            raise SourceChanged(
                f"{self._storage.url}/{file.key} changed while it was being copied", hint="import again"
            ) from None
