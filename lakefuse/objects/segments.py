"""Sorted, range-readable maps from id prefixes to packs, so that a cold mount needs no whole index.

Segments are hints derived from the packs. A missing or damaged one costs time, never data.
"""

import heapq
import io
import struct
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from lakefuse.errors import Corrupt, StoreError
from lakefuse.objects.packs import Pack, Placed
from lakefuse.storage.base import MissingKey, Storage

_PREFIX = 8
_RECORD = _PREFIX + 4
_BUCKET = struct.Struct(">II")
_BUCKET_RECORDS = 1024
_READ_SIZE = 8 << 20
"""More than the largest header."""
_AFTER_ALL = b"\xff" * 33
_TAIL_PACKS = 48
_TAIL_OBJECTS = 30_000


class Segment(NamedTuple):
    first: int
    end: int
    bits: int

    @property
    def name(self) -> str:
        return f"{self.first:010d}-{self.end:010d}-{self.bits:02d}"


def deserve_a_segment(packs: list[Pack]) -> bool:
    return len(packs) >= _TAIL_PACKS or sum(pack.count for pack in packs) >= _TAIL_OBJECTS


def _bucket_of(record: bytes, bits: int) -> int:
    return int.from_bytes(record[:4], "big") >> (32 - bits)


def _records(data: bytes) -> Iterator[bytes]:
    return (data[at : at + _RECORD] for at in range(0, len(data), _RECORD))


class Segments:
    def __init__(self, storage: Storage, prefix: str) -> None:
        self._storage = storage
        self._prefix = f"{prefix}segments/"
        self._chain: list[Segment] | None = None
        self._get = lru_cache(maxsize=1024)(self._fetch)

    def _fetch(self, segment: Segment, start: int, length: int) -> bytes:
        return self._storage.get(self._prefix + segment.name, start, length) if length > 0 else b""

    def _listed(self) -> list[Segment]:
        names = self._storage.names(self._prefix, r"(\d{10})-(\d{10})-([01]\d)")
        return [Segment(*map(int, name.groups())) for name in names]

    def chain(self, *, reload: bool = False) -> list[Segment]:
        """The fewest segments that cover the packs from the first on, without a gap."""
        if self._chain is None or reload:
            longest = {segment.first: segment for segment in sorted(self._listed())}
            chain, covered = [], 0
            while (segment := longest.get(covered)) and segment.end > covered:
                chain.append(segment)
                covered = segment.end
            self._chain = chain
        return self._chain

    def covered(self) -> int:
        chain = self.chain()
        return chain[-1].end if chain else 0

    def candidates(self, segment: Segment, object_id: bytes) -> list[int]:
        """Positions of the packs in `segment` that may hold the object."""
        header_size = _BUCKET.size << segment.bits
        bucket = _bucket_of(object_id, segment.bits)
        try:
            header = self._get(segment, 0, header_size)
            start = _BUCKET.unpack_from(header, (bucket - 1) * _BUCKET.size)[0] if bucket else 0
            end = _BUCKET.unpack_from(header, bucket * _BUCKET.size)[0]
            data = self._get(segment, header_size + start * _RECORD, (end - start) * _RECORD)
        except (MissingKey, struct.error):
            return []
        wanted = object_id[:_PREFIX]
        return [int.from_bytes(item[_PREFIX:], "big") for item in _records(data) if item.startswith(wanted)]

    def extend(self, packs: list[Pack], contents: Callable[[Pack], list[Placed]]) -> None:
        """Cover the newest packs if they are many, folding in earlier segments of no greater weight."""
        if not self._is_due(packs):
            return
        chain = list(self.chain(reload=True))
        if not self._is_due(packs):
            return
        first = self.covered()
        records, folded = _Records(), list[Segment]()
        for position in range(first, len(packs)):
            records.add(one.id[:_PREFIX] + position.to_bytes(4, "big") for one in contents(packs[position]))
        while chain and sum(pack.count for pack in packs[chain[-1].first : first]) <= 2 * len(records):
            folded.append(chain.pop())
            try:
                records.add(self._read_whole(folded[-1]))
            except MissingKey:
                return  # Another writer has just done the same.
            first = folded[-1].first
        segment = Segment(first, len(packs), min(19, (len(records) // _BUCKET_RECORDS).bit_length()))
        self._storage.create(self._prefix + segment.name, records.encode(segment.bits))
        self._chain = [*chain, segment]
        with suppress(StoreError):  # A writer may lack the right. Then a collector does it.
            for earlier in folded:
                self._storage.delete(self._prefix + earlier.name)

    def _is_due(self, packs: list[Pack]) -> bool:
        return deserve_a_segment(packs) and deserve_a_segment(packs[self.covered() :])

    def _read_whole(self, segment: Segment) -> Iterator[bytes]:
        """Its records, in order."""
        key, header_size = self._prefix + segment.name, _BUCKET.size << segment.bits
        data, offset, start = self._storage.get(key, 0, _READ_SIZE), 0, header_size
        for count, checksum in _BUCKET.iter_unpack(data[:header_size].ljust(header_size, b"\xff")):
            end = header_size + count * _RECORD
            if end > offset + len(data):
                data, offset = self._storage.get(key, start, max(end - start, _READ_SIZE)), start
            bucket = data[start - offset : end - offset]
            if zlib.crc32(bucket) != checksum or len(bucket) != end - start:
                raise Corrupt(f"{key} is damaged", hint="it is safe to delete")
            yield from _records(bucket)
            start = end

    def count_among(self, ids: Iterator[tuple[bytes, int]]) -> Counter[tuple[int, int]]:
        """By a pack's position and an id's number, how many objects seem to be among these ordered ids."""
        counts, prefix, number = Counter[tuple[int, int]](), b"", 0
        with suppress(MissingKey, Corrupt):
            for record in heapq.merge(*map(self._read_whole, self.chain(reload=True))):
                wanted = record[:_PREFIX]
                while prefix < wanted:
                    prefix, number = next(ids, (_AFTER_ALL, 0))
                if prefix.startswith(wanted):
                    counts[int.from_bytes(record[_PREFIX:], "big"), number] += 1
        return counts

    def damaged(self) -> Iterator[str]:
        """The keys of those that fail their checksums."""
        for segment in sorted(self._listed()):
            try:
                with suppress(MissingKey):  # It has been superseded since the listing.
                    deque(self._read_whole(segment), 0)
            except Corrupt:
                yield self._prefix + segment.name

    def remove_superseded(self) -> None:
        covered = self.chain(reload=True)
        for segment in self._listed():
            if segment not in covered and segment.end <= self.covered():
                self._storage.delete(self._prefix + segment.name)


class _Records:
    """End to end, and divided by their first byte. As separate objects they take five times the memory."""

    def __init__(self) -> None:
        self._parts = [bytearray() for _ in range(256)]

    def __len__(self) -> int:
        return sum(map(len, self._parts)) // _RECORD

    def add(self, records: Iterable[bytes]) -> None:
        for record in records:
            self._parts[record[0]] += record

    def encode(self, bits: int) -> bytes:
        """It uses them up."""
        output, header, count = io.BytesIO(), [], 0
        output.seek(_BUCKET.size << bits)
        buckets = groupby(self._drain(), lambda record: _bucket_of(record, bits))
        bucket, records = next(buckets, (-1, iter(())))
        for number in range(1 << bits):
            body = b""
            if number == bucket:
                body = b"".join(records)
                bucket, records = next(buckets, (-1, iter(())))
            count += output.write(body) // _RECORD
            header.append(_BUCKET.pack(count, zlib.crc32(body)))
        output.seek(0)
        output.write(b"".join(header))
        return output.getvalue()

    def _drain(self) -> Iterator[bytes]:
        while self._parts:
            yield from sorted(_records(bytes(self._parts.pop(0))))
