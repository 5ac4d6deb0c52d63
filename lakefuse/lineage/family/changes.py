"""What happened to a dataset's content between two versions, in words."""

import stat
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from lakefuse import tables
from lakefuse.history.diff import diff, walk
from lakefuse.lineage.family.remarks import Kind, Remark, counted, listed
from lakefuse.names import show_path
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry, is_directory
from lakefuse.objects.store import Objects
from lakefuse.units import format_size

MAX_TABLE_BYTES = 512 << 20
MAX_FILES = 20_000
"""A description is asked for in passing, so the work for one version is bounded."""


class _TooLarge(Exception):
    pass


def describe_content(objects: Objects, path: bytes, old: Entry | None, new: Entry) -> list[Remark]:
    """`old` is None for a dataset that is new."""
    if old is not None and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return [Remark(f"replaced by a {_kind(new)}"), *describe_content(objects, path, None, new)]
    remarks = []
    if old is None or old.fingerprint != new.fingerprint:
        remarks = _as_table(objects, path, old, new) or [_as_files(objects, old, new)]
    if old is not None and old.mode != new.mode:
        remarks.append(Remark(f"mode {stat.S_IMODE(old.mode):o} changed to {stat.S_IMODE(new.mode):o}"))
    if old is not None and old.xattrs != new.xattrs:
        remarks.append(Remark("extended attributes changed"))
    return remarks


def _kind(entry: Entry) -> str:
    return "directory" if is_directory(entry) else "file" if isinstance(entry.data, Content) else "symlink"


def _as_files(objects: Objects, old: Entry | None, new: Entry) -> Remark:
    kind = Kind.DATA if old else None
    if isinstance(new.data, bytes):
        return Remark(f"points to {show_path(new.data)}", kind)
    if isinstance(new.data, Content):
        size = format_size(new.data.size)
        if old is None or not isinstance(old.data, Content):
            return Remark(size)
        was = format_size(old.data.size)
        return Remark(
            f"content changed, {size}" if was == size else f"content changed, {was} to {size}", kind
        )
    counts: Counter[tuple[str, str]] = Counter()
    for change in islice(diff(objects, old, new), MAX_FILES + 1):
        counts["directory" if is_directory(change.new or change.old) else "file", change.kind] += bool(
            change.path
        )
    if counts.total() > MAX_FILES:
        return Remark(f"over {MAX_FILES:,} files" + " changed" * bool(old), kind)
    if old is None:
        return Remark(counted(counts["file", "added"], "file"))
    words = [f"{counted(count, noun)} {verb}" for (noun, verb), count in sorted(counts.items()) if count]
    return Remark(", ".join(words), kind)


def _as_table(objects: Objects, path: bytes, old: Entry | None, new: Entry) -> list[Remark]:
    with tempfile.TemporaryDirectory(prefix="lakefuse-describe-") as directory:
        copies = _Copies(objects, Path(directory))
        try:
            if (after := copies.table(path, new)) is None:
                return []
            if old is None:
                shape = tables.shape(after)
                return [Remark(f"{counted(len(shape.columns), 'column')}, {counted(shape.rows, 'row')}")]
            if (before := copies.table(path, old)) is None:
                return []
            return list(_table_changes(tables.compare(before, after, limit=0)))
        except _TooLarge:
            cause = "too large to read in passing, so use `lakefuse compare`"
        except tables.TableError as error:
            cause = f"not read as a table: {error.message}"
    return [_as_files(objects, old, new), Remark(cause)]


def _table_changes(comparison: tables.Comparison) -> Iterator[Remark]:
    summary = comparison.summary
    same_rows = not summary.rows_added and not summary.rows_removed
    for change, verb in (("added", "added"), ("removed", "dropped")):
        if names := [column.name for column in comparison.columns if column.change == change]:
            columns = f"column{'s' * (len(names) > 1)} {listed(names)}"
            if change == "added" and same_rows:
                yield Remark(f"enriched with {columns}", Kind.ENRICHMENT)
            else:
                yield Remark(f"{verb} {columns}", Kind.SCHEMA)
    if renamed := [f"{c.old_name} to {c.name}" for c in comparison.columns if c.change == "renamed"]:
        yield Remark(f"renamed column {listed(renamed)}", Kind.SCHEMA)
    if retyped := [f"{c.name} from {c.old_type} to {c.new_type}" for c in comparison.columns if c.new_type]:
        yield Remark(f"changed the type of {listed(retyped)}", Kind.SCHEMA)
    counts = [
        (summary.rows_added, "row", "added"),
        (summary.rows_removed, "row", "removed"),
        (summary.values_changed, "value", "changed"),
    ]
    if words := [f"{counted(count, noun)} {verb}" for count, noun, verb in counts if count]:
        yield Remark(", ".join(words), Kind.DATA)
    if summary.identical:
        yield Remark("rewritten with the same rows and columns")


class _Copies:
    """Stored files as the local files that the table readers need, made only if they are read."""

    def __init__(self, objects: Objects, directory: Path) -> None:
        self._objects = objects
        self._directory = directory
        self._room = MAX_TABLE_BYTES
        self._made: dict[Content, Path] = {}

    def table(self, path: bytes, entry: Entry) -> tables.Table | None:
        name = show_path(path)
        if isinstance(entry.data, Content):
            table = tables.Table.file(name, partial(self._copy, entry.data))
            return table if tables.is_table(table) else None
        found = list(islice(walk(self._objects, entry), MAX_FILES + 1))
        parts = [
            tables.Part(
                below.decode(errors="surrogateescape"), partial(self._copy, file.data), file.data.content_id
            )
            for below, file in found
            if isinstance(file.data, Content)
        ]
        table = tables.Table.of(name, parts)
        # A plain directory of CSV files is more often several tables than one.
        partitioned = all(part.partition or part.name.startswith("part-") for part in table.parts)
        return table if len(found) <= MAX_FILES and partitioned and tables.is_table(table) else None

    def _copy(self, content: Content) -> Path:
        if content not in self._made:
            self._room -= content.size
            if self._room < 0:
                raise _TooLarge
            with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as file:
                file.writelines(FileReader(self._objects, content))
            self._made[content] = Path(file.name)
        return self._made[content]
