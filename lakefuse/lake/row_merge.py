"""Finds the tables that a merge should join by the row, has that done, and stores the result."""

import dataclasses
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from lakefuse.history.diff import Change, diff, walk
from lakefuse.history.merge import Side, is_unsettled
from lakefuse.lake.requests import ThreeWayRequest
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.chunks import PlainBytes, write_content
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry, Writer, is_directory
from lakefuse.objects.store import Objects
from lakefuse.policy.settings import Settings
from lakefuse.provenance.records.joining import joined_origin
from lakefuse.tables import Table, TableError, UnknownColumn, belongs_in_table, is_piece_name, is_table_name
from lakefuse.tables.child_process import TableProcess
from lakefuse.tables.merging.merge import merge_rows
from lakefuse.tables.merging.results import MergedTable
from lakefuse.tables.source import holds_unreadable_rows
from lakefuse.tables.stored import stored_table

_SUMMARIES = (b"_metadata", b"_common_metadata")
"""Dask and pyarrow would believe these over the files beside them."""

Sides = tuple[Entry | None, Entry, Entry]


@dataclass(frozen=True)
class Edits:
    """By path within the table. A table that is one file has the empty path."""

    failed: bool = False
    merged: dict[bytes, Entry | None] = field(default_factory=dict)
    """What to change in dest."""
    undone: dict[bytes, Entry | None] = field(default_factory=dict)
    """The base's entries for the source's changes that `merged` accounts for."""


def is_mergeable_name(path: bytes) -> bool:
    name = os.fsdecode(path)
    return (is_table_name(name) and not name.lower().endswith((".xlsx", ".xlsm"))) or is_piece_name(name)


def _leaves_one_table(name: str) -> bool:
    """Of the directory that holds this path. Spark names JSON Lines `part-*.json`."""
    return belongs_in_table(re.sub(r"\.json(\.gz)?$", ".jsonl", name))


def _checksum_of(path: bytes) -> bytes:
    """Hadoop refuses a file that does not match this one."""
    directory, name = os.path.split(path)
    return join_path(directory, b"." + name + b".crc")


class RowMerge:
    def __init__(
        self, objects: Objects, settings: Settings, request: ThreeWayRequest,
        process: TableProcess, may_read: Callable[[bytes], bool],
    ) -> None:  # fmt: skip
        self.objects = objects
        self._settings = settings
        self._request = request
        self._process = process
        self._may_read = may_read
        self.merged: dict[bytes, int] = {}
        """The tables that were merged, each with the number of cells in which a side had to win."""
        self.reasons: dict[bytes, str] = {}
        """Why a table could not be merged by rows."""
        self.taken_whole: list[bytes] = []
        """The other paths at which rows were wanted, but a side won outright."""
        self.notes: dict[bytes, tuple[str, ...]] = {}
        self.clashing: dict[bytes, MergedTable] = {}

    def is_wanted(self, path: bytes) -> bool:
        return self._request.rows or bool(self._request.key) or self._settings.table_at(path).merge == "rows"

    def edits(
        self, writer: Writer, path: bytes, base: Entry | None, dest: Entry, source: Entry, side: Side | None
    ) -> Edits | None:
        """None unless the path is a table that should be merged by rows."""
        key = self._request.key or self._settings.table_at(path).key
        sides = base if is_directory(base) == is_directory(dest) else None, dest, source
        if not (self.is_wanted(path) and self._is_table(writer, path, sides, bool(key))):
            return None
        try:
            if not (is_directory(dest) or is_mergeable_name(path)):
                raise TableError("only CSV, TSV, JSON Lines and Parquet can be merged by rows")
            if not key:
                raise TableError("it has no key: give one with --key, or declare it in a [[table]]")
            if not self._may_read(path):
                raise TableError("you may not read all of it")
            old, ours, theirs = self._tables(writer, path, sides, key)
            merged = self._process.run(merge_rows, old, ours, theirs, key, side, self._process.scratch)
        except TableError as error:
            if isinstance(error, UnknownColumn) and is_directory(dest) and self._request.key:
                return None  # The key is meant for another table.
            self.reasons[path] = str(error) if isinstance(error, UnknownColumn) else error.message
            return Edits(failed=True)
        self.notes[path] = merged.notes
        if merged.clash_count and side is None:
            self.clashing[path] = merged
            return Edits(failed=True)
        self.merged[path] = merged.clash_count
        return Edits(False, self._stored(writer, sides, merged), self._undone(writer, sides))

    def doubling(self, path: bytes) -> Edits | None:
        """For a table whose files both sides replaced, and which `edits` did not merge."""
        if self.is_wanted(path):
            self.reasons[path] = (
                "both sides replaced its files, and no given or declared key matches their rows"
            )
            return Edits(failed=True)
        self.notes[path] = (
            "both sides replaced its files, so it may now hold rows twice; --rows --key COLUMN matches them",
        )
        return None

    def _is_table(self, writer: Writer, path: bytes, sides: Sides, has_key: bool) -> bool:
        base, dest, source = sides
        if isinstance(dest.data, Content) and isinstance(source.data, Content):
            name = os.fsdecode(path)
            return is_table_name(name) or is_piece_name(name) or holds_unreadable_rows(name)
        if not (has_key and is_directory(dest) and is_directory(source)):
            return False
        # `reference/*` sweeps up directories too, whose plain files are more likely a table each.
        is_declared = any(glob.matches(path) and glob.text[-1] != "*" for glob, _ in self._settings.tables)
        for side in (dest, source):
            names = (os.fsdecode(change.path) for change in _changed_rows(writer, base, side))
            fits = (_leaves_one_table(name) or (is_declared and "/" not in name) for name in names)
            if not (next(fits, False) and all(fits)):
                return False
        return True

    def _tables(self, writer: Writer, path: bytes, sides: Sides, key: Collection[str]) -> Iterator[Table]:
        """A partition that neither side changed is left out, if the key says which partition a row is in."""
        base, dest, source = sides
        changed = {
            os.path.dirname(one.path) for side in (dest, source) for one in _changed_rows(writer, base, side)
        }

        def matters(inside: bytes) -> bool:
            directory = os.path.dirname(inside)
            columns = {os.fsdecode(name).partition("=")[0] for name in directory.split(b"/")}
            return directory in changed or not columns <= set(key)

        for word, side in zip(("the base's", "dest's", "the source's"), sides, strict=True):
            files = [
                (inside, entry)
                for inside, entry in (walk(writer, side) if side else ())
                if not is_directory(entry) and (not inside or (is_mergeable_name(inside) and matters(inside)))
            ]
            if any(is_unsettled(entry) for _, entry in files):
                raise TableError("the two sides have several common ancestors, which disagree on it")
            if any(stat.S_ISLNK(entry.mode) for _, entry in files):
                raise TableError(f"{word} version holds a symbolic link")
            table = stored_table(os.fsdecode(path), files, partial(FileReader, self.objects))
            options = self._settings.table_at(path).options
            yield dataclasses.replace(table, name=f"{word} {table.name}", options=options)

    def _stored(self, writer: Writer, sides: Sides, merged: MergedTable) -> dict[bytes, Entry | None]:
        _, dest, source = sides
        edits: dict[bytes, Entry | None] = (
            {} if is_directory(dest) else {b"": source if merged.from_source else dest}
        )
        written = {
            os.fsencode(name) if is_directory(dest) else b"": at for name, at in merged.written.items()
        }
        for inside, model in _with_origins(writer, sides, written):
            content = self._content(writer, Path(written[inside]))
            edits[inside] = replace(model, data=content, mtime_ns=time.time_ns())
        edits |= dict.fromkeys(map(os.fsencode, merged.removed))
        if not is_directory(dest):
            return edits
        edits |= dict.fromkeys(map(_checksum_of, list(edits)))
        for inside in map(os.fsencode, merged.from_source):
            edits |= {one: trees.find(writer, source, one) for one in (inside, _checksum_of(inside))}
        return edits | dict.fromkeys(_SUMMARIES if edits else ())

    def _content(self, writer: Writer, location: Path) -> Content:
        # The child chose the name, and may have been taken over by a file that it parsed.
        name = self._process.scratch / location.name
        with open(name, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW)) as file:
            descriptor = file.fileno()
            size = os.fstat(descriptor).st_size
            content = write_content(
                writer, PlainBytes(size, lambda at, length: os.pread(descriptor, length, at))
            )
        name.unlink()
        return content

    def _undone(self, writer: Writer, sides: Sides) -> dict[bytes, Entry | None]:
        base, _, source = sides
        own = (*_SUMMARIES, b"_SUCCESS", b".crc")
        changes = diff(writer, base, source) if is_directory(source) else ()
        return {
            one.path: one.old
            for one in changes
            if _is_rewritten(one) and (is_mergeable_name(one.path) or one.path.endswith(own))
        }


def _with_origins(writer: Writer, sides: Sides, written: Collection[bytes]) -> Iterator[tuple[bytes, Entry]]:
    """An entry for each merged file. Unless both sides changed that very file, any piece may have fed it."""
    base, *ends = sides
    found = {path: [one for end in ends if (one := trees.find(writer, end, path))] for path in written}
    ours, theirs = (
        {one.path: one.new for one in _changed_rows(writer, base, end) if one.new} for end in ends
    )
    crossed = {path: found[path] for path in written if path and not (path in ours and path in theirs)}
    pieces = chain(*crossed.values(), ours.values(), theirs.values()) if crossed else ()
    of_table = joined_origin(writer, [one.origin for one in pieces])
    for path, entries in found.items():
        origin = of_table if path in crossed else joined_origin(writer, [one.origin for one in entries])
        yield path, replace(entries[0], origin=origin)


def _is_rewritten(change: Change) -> bool:
    old, new = (entry and entry.fingerprint for entry in (change.old, change.new))
    return old != new and not is_directory(change.old) and not is_directory(change.new)


def _changed_rows(writer: Writer, old: Entry | None, new: Entry) -> Iterator[Change]:
    return (
        change
        for change in diff(writer, old, new)
        if _is_rewritten(change) and is_mergeable_name(change.path)
    )
