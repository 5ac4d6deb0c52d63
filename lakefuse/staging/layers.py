"""A staged file's bytes: sparse local files, stacked on its committed content.

Writes go to the top layer. A commit seals the layers that it takes, and the next write starts a new
one, so writers carry on while the sealed bytes stay as they were.
"""

import errno
import os
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from lakefuse.errors import Corrupt
from lakefuse.objects.chunks import LOOKAHEAD, end_of_zeros, parts_at
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content
from lakefuse.objects.store import Objects
from lakefuse.platform.disk import sync_path, write_all, write_behind
from lakefuse.staging.cuts import Cuts

ExtentChanges = list[tuple[int, int | None]]
"""Starts of extents, each with its new end, or None if it is gone."""

_ID_BYTES = 12
_LARGEST_SKIP = 1 << 20
"""A writer that skips no more than this still counts as going through its file in order."""
_WRITE_BEHIND = 8 << 20
_NO_EXTENTS: list[int] = []
"""Shared by the layers whose floor is 0, since nothing can lie below that."""


class BackingFiles:
    """The directory of backing files, and those that nothing refers to any more."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = str(directory)
        self.unused: deque[tuple[bytes, list[int]]] = deque()
        self.written = 0
        """Bytes, since the lake was opened."""

    def path(self, backing_id: bytes) -> str:
        return f"{self.directory}/{backing_id.hex()}"


class Backing:
    """A local file. It is deleted once no node, snapshot or open file holds it, and the log says so."""

    __slots__ = ("_descriptor", "files", "id", "starts")

    def __init__(self, files: BackingFiles, backing_id: bytes, starts: list[int]) -> None:
        self.files = files
        self.id = backing_id
        self.starts = starts
        self._descriptor = -1

    def descriptor(self) -> int:
        """For writing. It stays open until `close`, since opening costs as much as a small write."""
        if self._descriptor < 0:
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        return self._descriptor

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __del__(self) -> None:
        self.close()
        self.files.unused.append((self.id, self.starts))

    @property
    def path(self) -> str:
        return self.files.path(self.id)


class Layer:
    """From `floor` up, the backing file is the truth. Below it, only within the written extents."""

    __slots__ = ("backing", "cuts", "ends", "filled", "floor", "sealed", "size", "starts")

    def __init__(self, backing: Backing, floor: int, size: int, starts: list[int], ends: list[int]) -> None:
        self.backing = backing
        self.floor = floor
        self.size = size
        self.starts = starts
        self.ends = ends
        self.sealed = False
        self.filled = floor
        """How far it has been written in order, from its floor."""
        self.cuts: Cuts | None = None

    @staticmethod
    def new(files: BackingFiles, floor: int) -> "Layer":
        starts, ends = ([], []) if floor else (_NO_EXTENTS, _NO_EXTENTS)
        return Layer(Backing(files, os.urandom(_ID_BYTES), starts), floor, floor, starts, ends)

    def emptied(self) -> "Layer":
        """What stands for it once its bytes are in the store. It has the same `name`, and never a file."""
        backing = Backing(self.backing.files, self.name + b"-", _NO_EXTENTS)
        layer = Layer(backing, self.size, self.size, _NO_EXTENTS, _NO_EXTENTS)
        layer.sealed = True
        return layer

    @property
    def name(self) -> bytes:
        """With the node's version, it names one state of a staged file."""
        return self.backing.id[:_ID_BYTES]

    @property
    def held(self) -> int:
        """How many of the file's bytes it holds."""
        return self.size - self.floor + sum(self.ends) - sum(self.starts)

    def as_it_stands(self) -> "Layer":
        """A copy for another thread to read, while this one may still be written."""
        if self.sealed:
            return self
        return _LayerView(self.backing, self.floor, self.size, self.starts.copy(), self.ends.copy())

    def write(self, offset: int, data: bytes) -> ExtentChanges:
        end = offset + len(data)
        if self.cuts is not None:
            self.cuts.forget(offset, end)
        fd = self.backing.descriptor()
        try:
            write_all(fd, data, offset)
        except OSError:
            # What a failed write left beyond the end must not show when the file grows.
            os.ftruncate(fd, min(self.size, os.fstat(fd).st_size))
            raise
        self.backing.files.written += len(data)
        if offset - _LARGEST_SKIP <= self.filled < end:
            self.filled = end
        if end > self.size:
            if end // _WRITE_BEHIND > self.size // _WRITE_BEHIND:
                write_behind(
                    self.backing.path, self.size - self.size % _WRITE_BEHIND, end - end % _WRITE_BEHIND
                )
            self.size = end
        return self._cover(offset, min(end, self.floor)) if offset < self.floor else []

    def _cover(self, start: int, end: int) -> ExtentChanges:
        first, last = bisect_left(self.ends, start), bisect_right(self.starts, end)
        changes: ExtentChanges = [(gone, None) for gone in self.starts[first:last]]
        if changes:
            start, end = min(start, self.starts[first]), max(end, self.ends[last - 1])
        self.starts[first:last], self.ends[first:last] = [start], [end]
        return [*changes, (start, end)]

    def resize_file(self, size: int) -> None:
        fd = os.open(self.backing.path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.ftruncate(fd, size)
        finally:
            os.close(fd)

    def resize(self, size: int) -> ExtentChanges:
        if self.cuts is not None:
            self.cuts.forget(size, self.size)
        self.floor, self.filled, self.size = min(self.floor, size), min(self.filled, size), size
        return self.drop_extents_from(size)

    def drop_extents_from(self, offset: int) -> ExtentChanges:
        keep = bisect_left(self.starts, offset)
        changes: ExtentChanges = [(gone, None) for gone in self.starts[keep:]]
        del self.starts[keep:], self.ends[keep:]
        if self.ends and self.ends[-1] > offset:
            self.ends[-1] = offset
            changes.append((self.starts[-1], offset))
        return changes

    def spans(self, start: int, end: int) -> Iterator[tuple[int, int, bool]]:
        """Cut a range into parts, each marked True if this layer holds it."""
        below_floor = min(end, self.floor)
        at = bisect_right(self.ends, start)
        while start < below_floor:
            own = at < len(self.starts) and self.starts[at] <= start
            limit = self.ends[at] if own else self.starts[at] if at < len(self.starts) else below_floor
            yield start, min(limit, below_floor), own
            start = min(limit, below_floor)
            at += own
        if start < end:
            yield start, end, True

    def read(self, start: int, end: int) -> bytes:
        data = self._read(start, end)
        if len(data) < end - start:
            raise Corrupt(
                f"the staged bytes in {self.backing.path} have been cut short",
                hint="write the file again, or reset it",
            )
        return data

    def _read(self, start: int, end: int) -> bytes:
        fd = os.open(self.backing.path, os.O_RDONLY)
        try:
            return os.pread(fd, end - start, start)
        finally:
            os.close(fd)

    def end_of_hole(self, start: int) -> int:
        with open(self.backing.path, "rb", buffering=0) as file:
            try:
                return file.seek(start, os.SEEK_DATA)
            except OSError as error:
                # Not the layer's size: what is missing from a file that was cut short is no hole.
                return max(file.seek(0, os.SEEK_END), start) if error.errno == errno.ENXIO else start

    def sync(self) -> None:
        with suppress(FileNotFoundError):  # A layer that was never written has no file.
            sync_path(self.backing.path)


class _LayerView(Layer):
    """A layer that a writer may truncate meanwhile. Such a mix of old and new is never committed."""

    __slots__ = ()

    def read(self, start: int, end: int) -> bytes:
        return self._read(start, end).ljust(end - start, b"\0")


class Layered:
    """The bytes that a stack of layers shows. It serves reads, and the chunker."""

    def __init__(
        self, objects: Objects, committed: FileReader, layers: tuple[Layer, ...],
        is_stored: Callable[[Content], bool] | None = None,
    ) -> None:  # fmt: skip
        """`is_stored` tells which of the layers' cuts need not be read again."""
        self._is_stored = is_stored
        self._objects = objects
        self._committed = committed
        self._layers = layers
        self.size = layers[-1].size if layers else committed.content.size

    def _sources(self, start: int, end: int) -> list[tuple[int, int, Layer | None]]:
        parts: list[tuple[int, int, Layer | None]] = [(start, end, None)]
        for layer in reversed(self._layers):
            cut: list[tuple[int, int, Layer | None]] = []
            for low, high, holder in parts:
                if holder is None:
                    cut.extend((a, b, layer if own else None) for a, b, own in layer.spans(low, high))
                else:
                    cut.append((low, high, holder))
            parts = cut
        return parts

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        if offset >= end:
            return b""
        parts = [
            layer.read(low, high) if layer else self._committed.read(low, high - low)
            for low, high, layer in self._sources(offset, end)
        ]
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def _first_source(self, offset: int) -> tuple[Layer | None, int]:
        """What holds the byte at this offset, and up to where."""
        end = self.size
        for layer in reversed(self._layers):
            _, end, own = next(layer.spans(offset, end))
            if own:
                return layer, end
        return None, end

    def known_part(self, offset: int, height: int) -> Content | None:
        if offset >= self.size:
            return None
        (layer, end), content = self._first_source(offset), self._committed.content
        if layer is not None:
            chunk = layer.cuts.chunk_at(offset) if layer.cuts else None
            fits = chunk is not None and offset + chunk.size + LOOKAHEAD <= end
            return chunk if chunk and fits and self._is_stored and self._is_stored(chunk) else None
        for part in parts_at(self._objects, content, offset):
            # The end of a file makes a cut of its own, and a cut depends on the bytes just beyond it.
            is_last = offset + part.size == content.size == self.size == end
            if part.height <= height and (is_last or offset + part.size + LOOKAHEAD <= end):
                return part
        return None

    def known_zeros(self, offset: int) -> int:
        layer, end = self._first_source(offset)
        if layer is None:
            return end_of_zeros(self._objects, self._committed.content, offset, end) - offset
        return min(layer.end_of_hole(offset), end) - offset
