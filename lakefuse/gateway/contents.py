"""What a new file's bytes come from: a request's body, or stretches of stored files."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from lakefuse.gateway.bodies import Body
from lakefuse.gateway.errors import S3Error
from lakefuse.objects.chunks import LOOKAHEAD, parts_at
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content
from lakefuse.objects.store import Objects

MAX_PUT = 5 << 30
"""For one request, as in S3."""


class Incoming:
    """A body as it arrives. The chunker never goes back beyond its last cut, so that is all that is kept."""

    def __init__(self, body: Body) -> None:
        if body.size is None:
            raise S3Error("MissingContentLength", "an upload must state its length")
        if body.size > MAX_PUT:
            raise S3Error(
                "EntityTooLarge", f"one request is limited to {MAX_PUT} bytes: use a multipart upload"
            )
        self.size = body.size
        self._blocks = iter(body)
        self._start, self._held = 0, b""

    def read(self, offset: int, length: int) -> bytes:
        blocks = [self._held[offset - self._start :]]
        count = len(blocks[0])
        while count < length:
            blocks.append(next(self._blocks))
            count += len(blocks[-1])
        self._start, self._held = offset, b"".join(blocks)
        return self._held[:length]

    def finish(self) -> None:
        """Raises unless the body was all that its headers said."""
        if any(self._blocks) or self._start + len(self._held) > self.size:
            raise S3Error(
                "IncompleteBody", f"the body is longer than the {self.size} bytes that were announced"
            )


class Stretch(NamedTuple):
    content: Content
    start: int
    end: int


class Joined:
    """Stretches end to end. Only what lies near their edges is read, and cut again as one file would be."""

    def __init__(self, objects: Objects, stretches: Sequence[Stretch]) -> None:
        self._objects, self._stretches = objects, stretches
        self._starts = [0, *accumulate(one.end - one.start for one in stretches)]
        self.size = self._starts[-1]

    def _within(self, offset: int) -> tuple[Stretch, int]:
        at = bisect_right(self._starts, offset) - 1
        return self._stretches[at], self._stretches[at].start + offset - self._starts[at]

    def read(self, offset: int, length: int) -> bytes:
        blocks = []
        while length:
            stretch, inner = self._within(offset)
            count = min(length, stretch.end - inner)
            blocks.append(FileReader(self._objects, stretch.content).read(inner, count))
            offset, length = offset + count, length - count
        return b"".join(blocks)

    def known_zeros(self, offset: int) -> int:
        return 0

    def known_part(self, offset: int, height: int) -> Content | None:
        if offset >= self.size:
            return None
        stretch, inner = self._within(offset)
        for part in parts_at(self._objects, stretch.content, inner):
            if part.height <= height and inner + part.size + LOOKAHEAD <= stretch.end:
                return part
        return None
