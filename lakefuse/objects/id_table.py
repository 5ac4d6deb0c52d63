"""Tables of more ids than fit in memory, for work that goes through a whole repo."""

import heapq
import logging
import sqlite3
import weakref
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

log = logging.getLogger(__name__)

IN_MEMORY = 300_000
"""Each time that this many have gathered, they move to disk."""
_AT_ONCE = 400
_UNSET = 2**63


class IdTable:
    """A number for each id. Of those that an id is given, the least stays. For one thread at a time.

    The file is one of SQLite's temporary ones, which has no name and so outlives no crash.
    """

    def __init__(self) -> None:
        self._recent: dict[bytes, int] = {}
        self._limit = IN_MEMORY
        self._stored: sqlite3.Connection | None = None

    def add(self, ids: Iterable[bytes], value: int = 0) -> None:
        recent = self._recent
        for one in ids:
            if recent.get(one, _UNSET) > value:
                recent[one] = value
        if len(recent) >= self._limit:
            self._move_to_disk()

    def put(self, one: bytes, value: int) -> None:
        self.add((one,), value)

    def lower(self, ids: Iterable[bytes], value: int = 0) -> list[bytes]:
        """As `add`. Returns the ids that were absent, or had a greater number."""
        recent = self._recent
        lowered = list(dict.fromkeys([one for one in ids if recent.get(one, _UNSET) > value]))
        if lowered and (stored := self._on_disk(lowered)):
            lowered = [one for one in lowered if stored.get(one, _UNSET) > value]
        self.add(lowered, value)
        return lowered

    def find(self, ids: Collection[bytes]) -> dict[bytes, int]:
        """Those that it has, with their numbers."""
        found, recent = self._on_disk(ids), self._recent
        found.update({one: min(recent[one], found.get(one, _UNSET)) for one in ids if one in recent})
        return found

    def get(self, one: bytes) -> int | None:
        recent = self._recent.get(one)
        row = self._stored and self._stored.execute("SELECT value FROM ids WHERE id = ?", (one,)).fetchone()
        return min(row[0], _UNSET if recent is None else recent) if row else recent

    def __contains__(self, one: bytes) -> bool:
        return one in self._recent or self.get(one) is not None

    def __iter__(self) -> Iterator[bytes]:
        """In order. An id may come twice. Add nothing meanwhile."""
        rows = self._stored.execute("SELECT id FROM ids ORDER BY id") if self._stored else ()
        return heapq.merge(sorted(self._recent), chain.from_iterable(rows))

    def items(self) -> Iterator[tuple[bytes, int]]:
        """As iterating, with each id's number. Where an id comes twice, the first counts."""
        rows = self._stored.execute("SELECT id, value FROM ids ORDER BY id") if self._stored else ()
        return heapq.merge(sorted(self._recent.items()), rows)

    def _on_disk(self, ids: Iterable[bytes]) -> dict[bytes, int]:
        found: dict[bytes, int] = {}
        if self._stored is not None:
            for some in _slices(sorted(ids)):
                query = f"SELECT id, value FROM ids WHERE id IN ({','.join('?' * len(some))})"
                found.update(self._stored.execute(query, some))
        return found

    def _move_to_disk(self) -> None:
        try:
            stored = self._stored = self._stored or self._create()
            for some in _slices(sorted(self._recent)):
                stored.execute(
                    f"INSERT INTO ids VALUES {','.join(['(?, ?)'] * len(some))} "
                    "ON CONFLICT (id) DO UPDATE SET value = min(value, excluded.value)",
                    [item for one in some for item in (one, self._recent[one])],
                )
        except sqlite3.OperationalError as error:
            # A full disk is a reason to collect garbage, and must not prevent it.
            log.warning("keeping ids in memory: %s", error)
            self._limit *= 2
        else:
            self._recent = {}

    def _create(self) -> sqlite3.Connection:
        stored = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, stored.close)
        stored.execute("PRAGMA journal_mode = MEMORY")
        stored.execute("PRAGMA cache_size = -16384")
        stored.execute("CREATE TABLE ids (id BLOB PRIMARY KEY, value INTEGER) WITHOUT ROWID")
        return stored


def _slices(ids: list[bytes]) -> Iterator[list[bytes]]:
    return (ids[at : at + _AT_ONCE] for at in range(0, len(ids), _AT_ONCE))
