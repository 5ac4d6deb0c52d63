"""The mtimes that only this machine shows: those of files whose content was replaced with no new commit.

They lie apart from the staged nodes, so that they are no staged change. Each holds for as long as its
file has the content and the committed mtime for which it was made.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from blake3 import blake3

from lakefuse.errors import NoSpace
from lakefuse.objects.model import Entry
from lakefuse.staging import records
from lakefuse.staging.database import Database


class _Shown(NamedTuple):
    version: bytes
    mtime_ns: int


def _digest(data: bytes) -> bytes:
    return blake3(data).digest(16)


def _version(entry: Entry) -> bytes:
    return _digest(b"%d %s" % (entry.mtime_ns, entry.fingerprint))


class LocalMtimes:
    """A branch is named by its repo's id and its own name."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.branches: dict[tuple[str, str], dict[bytes, _Shown]] = {}
        for key, value in database.scan(records.MTIME):
            branch, shown = msgspec.msgpack.decode(value, type=tuple[tuple[str, str], _Shown])
            self.branches.setdefault(branch, {})[key] = shown

    @staticmethod
    def _key(branch: tuple[str, str], path: bytes) -> bytes:
        return records.MTIME + _digest(records.encode((branch, path)))  # A path can outgrow LMDB's keys.

    def of(self, branch: tuple[str, str], path: bytes, entry: Entry) -> int:
        shown = self.branches.get(branch, {}).get(self._key(branch, path))
        return shown.mtime_ns if shown and shown.version == _version(entry) else entry.mtime_ns

    def set(self, branch: tuple[str, str], files: Iterable[tuple[bytes, Entry]]) -> None:
        """Show the present time for these entries, whenever they are at those paths."""
        now = time.time_ns()
        if new := {self._key(branch, path): _Shown(_version(entry), now) for path, entry in files}:
            self.branches.setdefault(branch, {}).update(new)
            with suppress(NoSpace):  # A reset is a way out of a full disk.
                self._database.write({key: records.encode((branch, shown)) for key, shown in new.items()})

    def forget(self, branch: tuple[str, str]) -> None:
        if gone := self.branches.pop(branch, None):
            with suppress(NoSpace):
                self._database.write(dict.fromkeys(gone))
