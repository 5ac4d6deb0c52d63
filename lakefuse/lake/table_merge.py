"""A merge of trees that knows tables: one with a log is a single value, and others may merge by the row."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from lakefuse.errors import ContentCollected
from lakefuse.history.diff import diff
from lakefuse.history.merge import Chooser, Merge
from lakefuse.history.splice import splice
from lakefuse.lake.delta_appends import LOG, appended_log
from lakefuse.lake.iceberg_paths import CATALOG_NOTE, is_catalog
from lakefuse.lake.row_merge import RowMerge
from lakefuse.names import split_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, Writer, tree_of
from lakefuse.tables.source import holds_unreadable_rows, is_piece_name
from lakefuse.tables.stored import log_format_of


def logged_table_around(reader: Reader, roots: Collection[Entry], path: bytes) -> bytes | None:
    """The Delta, Iceberg or Hudi table that a path lies inside, in any of these trees."""
    names = split_path(path)
    for directory in (b"/".join(names[:length]) for length in range(len(names))):
        if any(log_format_of(reader, trees.find(reader, root, directory)) for root in roots):
            return directory
    return None


def _is_piece(path: bytes) -> bool:
    name = os.fsdecode(path)
    return is_piece_name(name) or (holds_unreadable_rows(name) and os.path.basename(name).startswith("part-"))


class TableMerge(Merge):
    def __init__(self, writer: Writer, choose: Chooser, rows: RowMerge, named: Collection[bytes]) -> None:
        """`named` are the paths for which a side was chosen by name."""
        super().__init__(writer, choose)
        self._named = named
        self._rows = rows
        self._emptied: defaultdict[bytes, set[bytes]] = defaultdict(set)
        """For each table, the directories from which both sides removed the same piece."""

    def _entry(
        self, path: bytes, base: Entry | None, dest: Entry | None, source: Entry | None
    ) -> Entry | None:
        sides = base, dest, source
        if base and not (dest or source) and _is_piece(path):
            table = directory = os.path.dirname(path)
            while b"=" in os.path.basename(table):
                table = os.path.dirname(table)
            self._emptied[table].add(directory)
        if len({side and side.fingerprint for side in sides}) < 3:
            return super()._entry(path, *sides)
        if formats := set(filter(None, (log_format_of(self._writer, side) for side in sides))):
            if not (dest and source and self._rows.is_wanted(path)):
                if base and dest and source and formats == {"delta"} and not self._choose(path):
                    self._suggest_rows(path, base, dest, source)
                return self._settle(path, dest, source)
            if merged := base and formats == {"delta"} and self._appended(base, dest, source):
                self._rows.merged[path] = 0
                return merged
            self._rows.reasons[path] = (
                "it is a Delta table, and one side did more than append, or lacks a commit of the base's log"
                if formats == {"delta"}
                else f"{max(formats).title()} tables merge only as a whole"
            )
            return self._not_by_rows(path, dest, source)
        if dest is None or source is None:
            return super()._entry(path, *sides)
        return self._by_rows(path, base, dest, source)

    def _settle(self, path: bytes, dest: Entry | None, source: Entry | None) -> Entry | None:
        if is_catalog(self._rows.objects, dest):
            self._rows.notes[path] = (CATALOG_NOTE,)
        is_explained = path in self._rows.reasons or path in self._rows.merged
        if self._choose(path) and self._rows.is_wanted(path) and not is_explained:
            self._rows.taken_whole.append(path)
        return super()._settle(path, dest, source)

    def _not_by_rows(self, path: bytes, dest: Entry, source: Entry) -> Entry | None:
        """A side that was chosen for a table's cells must not drop all of the other's rows."""
        if path in self._named:
            return self._settle(path, dest, source)
        self.conflicts.append(path)
        return dest

    def _suggest_rows(self, path: bytes, base: Entry, dest: Entry, source: Entry) -> None:
        with suppress(ContentCollected):  # It is a conflict, whether or not its log can be read.
            if self._appended(base, dest, source):
                self._rows.notes[path] = ("both sides only appended to it, so --rows keeps the rows of both",)

    def _appended(self, base: Entry, dest: Entry, source: Entry) -> Entry | None:
        if (log := appended_log(self._writer, self._rows.objects, base, dest, source)) is None:
            return None
        # The source's checkpoints describe versions that now have other numbers.
        old_log = trees.lookup(self._writer, tree_of(base), LOG)
        files = Merge(self._writer)
        merged = files.roots(base, dest, splice(self._writer, source, {LOG: old_log}, None))
        return None if files.conflicts else splice(self._writer, merged, {LOG: log}, None)

    def _is_doubled(self, path: bytes, base: Entry | None, dest: Entry, source: Entry) -> bool:
        """Whether each side put pieces of its own in place of the same one, as Spark does on each run."""
        if not (emptied := self._emptied.pop(path, None)):
            return False
        ours, theirs = (
            {one.path for one in diff(self._writer, base, side, path) if not one.old and _is_piece(one.path)}
            for side in (dest, source)
        )
        return bool(
            emptied.intersection(*(map(os.path.dirname, own) for own in (ours - theirs, theirs - ours)))
        )

    def _by_rows(self, path: bytes, base: Entry | None, dest: Entry, source: Entry) -> Entry | None:
        edits = self._rows.edits(self._writer, path, base, dest, source, self._choose(path))
        if edits is None:
            merged = super()._entry(path, base, dest, source)
            if not (self._is_doubled(path, base, dest, source) and (edits := self._rows.doubling(path))):
                return merged
        if edits.failed:
            return self._not_by_rows(path, dest, source)
        if file := edits.merged.get(b""):
            dest, source = (
                replace(file, mode=one.mode, xattrs=one.xattrs, uid=one.uid, gid=one.gid)
                for one in (dest, source)
            )
            return super()._entry(path, base, dest, source)
        rest = super()._entry(path, base, dest, splice(self._writer, source, edits.undone, base))
        return splice(self._writer, rest or dest, edits.merged, source)
