"""What happened to a dataset's content between two versions, in words."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from lakefuse import tables
from lakefuse.errors import LakeError, MissingExtra
from lakefuse.history.diff import diff, walk
from lakefuse.lineage.remarks import Remark, RemarkKind, listed
from lakefuse.names import show_path
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry, is_directory
from lakefuse.objects.store import Objects
from lakefuse.tables.child_process import TableProcess
from lakefuse.tables.stored import log_format_of, stored_table
from lakefuse.units import counted, format_size

# A description is asked for in passing, so the work for one version is bounded.
MAX_FILES = 20_000
MAX_TABLE_BYTES = 512 << 20
"""Of the files that are read, in both versions together."""


class _TooLarge(LakeError):
    pass


class TableReader(NamedTuple):
    objects: Objects
    process: TableProcess
    settings: Callable[[bytes], tables.TableSettings]


def describe_content(reader: TableReader, path: bytes, old: Entry | None, new: Entry) -> list[Remark]:
    """`old` is None for a dataset that is new."""
    if old is not None and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return [Remark(f"replaced by a {_kind(new)}"), *describe_content(reader, path, None, new)]
    remarks = []
    if old is None or old.fingerprint != new.fingerprint:
        remarks = _as_table(reader, path, old, new) or [_as_files(reader.objects, old, new)]
    if old is not None and old.mode != new.mode:
        remarks.append(Remark(f"mode {stat.S_IMODE(old.mode):o} changed to {stat.S_IMODE(new.mode):o}"))
    if old is not None and old.xattrs != new.xattrs:
        remarks.append(Remark("extended attributes changed"))
    return remarks


def _kind(entry: Entry) -> str:
    return "directory" if is_directory(entry) else "file" if isinstance(entry.data, Content) else "symlink"


def _as_files(objects: Objects, old: Entry | None, new: Entry) -> Remark:
    kind = RemarkKind.DATA if old else None
    if isinstance(new.data, bytes):
        return Remark(f"points to {show_path(new.data)}", kind)
    if isinstance(new.data, Content):
        size = format_size(new.data.size)
        if old is None or not isinstance(old.data, Content):
            return Remark(size)
        was = format_size(old.data.size)
        return Remark(f"content changed, {size if was == size else f'{was} to {size}'}", kind)
    counts: Counter[tuple[str, str]] = Counter()
    for change in islice(diff(objects, old, new), MAX_FILES + 1):
        noun = "directory" if is_directory(change.new or change.old) else "file"
        counts[noun, change.kind] += bool(change.path)
    if counts.total() > MAX_FILES:
        return Remark(f"over {MAX_FILES:,} files" + " changed" * bool(old), kind)
    if old is None:
        return Remark(counted(counts["file", "added"], "file"))
    words = [f"{counted(count, noun)} {verb}" for (noun, verb), count in sorted(counts.items()) if count]
    return Remark(", ".join(words), kind)


def _as_table(reader: TableReader, path: bytes, old: Entry | None, new: Entry) -> list[Remark]:
    objects = reader.objects
    sizes: dict[bytes, int] = {}

    def read(content: Content) -> FileReader:
        sizes[content.id] = content.size
        if sum(sizes.values()) > MAX_TABLE_BYTES:
            raise _TooLarge("too large to read in passing, so use `lakefuse compare`")
        return FileReader(objects, content)

    try:
        after = _table(objects, path, new, read)
        before = _table(objects, path, old, read) if after and old else None
        if after is None or (old and before is None):
            return []
        declared = reader.settings(after.settings_path(path))
        return reader.process.run(
            _describe_table, before and before.declared(declared), after.declared(declared)
        )
    except (tables.TableError, MissingExtra) as error:
        return [_as_files(objects, old, new), Remark(f"not read as a table: {error.message}")]
    except _TooLarge as error:
        return [_as_files(objects, old, new), Remark(error.message)]


def _table(
    objects: Objects, path: bytes, entry: Entry, read: Callable[[Content], Iterable[bytes]]
) -> tables.Table | None:
    entries: list[tuple[bytes, Entry]] = []
    is_logged = log_format_of(objects, entry) is not None
    for below, found in walk(objects, entry):
        must_belong = below and isinstance(found.data, Content) and not is_logged
        if (must_belong and not tables.belongs_in_table(os.fsdecode(below))) or len(entries) > MAX_FILES:
            return None
        entries.append((below, found))
    table = stored_table(show_path(path), entries, read)
    return table if tables.is_table(table) else None


def _describe_table(old: tables.Table | None, new: tables.Table) -> list[Remark]:
    """Runs in the child process, and gives way to other work."""
    os.nice(max(10 - os.nice(0), 0))
    found = tables.shape(new) if old is None else tables.compare(old, new, limit=0)
    if isinstance(found, tables.Shape):
        remarks = [Remark(f"{counted(len(found.columns), 'column')}, {counted(found.rows, 'row')}")]
    else:
        remarks = list(_table_changes(found))
    # Any of the other sheets may have changed, and the description must not deny it.
    return remarks + [Remark(text) for text in dict.fromkeys(map(str, found.unread_sheets))]


def _table_changes(comparison: tables.Comparison) -> Iterator[Remark]:
    summary = comparison.summary
    same_rows = not summary.rows_added and not summary.rows_removed
    for change, verb in (("added", "added"), ("removed", "dropped")):
        if names := [column.name for column in comparison.columns if column.change == change]:
            if change == "added" and same_rows:
                yield _of_columns("enriched with column", names, RemarkKind.ENRICHMENT, plural="s")
            else:
                yield _of_columns(f"{verb} column", names, RemarkKind.SCHEMA, plural="s")
    if renamed := [f"{c.old_name} to {c.name}" for c in comparison.columns if c.change == "renamed"]:
        yield _of_columns("renamed column", renamed, RemarkKind.SCHEMA)
    if retyped := [f"{c.name} from {c.old_type} to {c.new_type}" for c in comparison.columns if c.new_type]:
        yield _of_columns("changed the type of", retyped, RemarkKind.SCHEMA)
    counts = [
        (summary.rows_added, "row", "added"),
        (summary.rows_removed, "row", "removed"),
        (summary.values_changed, "value", "changed"),
    ]
    if words := [f"{counted(count, noun)} {verb}" for count, noun, verb in counts if count]:
        yield Remark(", ".join(words), RemarkKind.DATA)
    if summary.identical:
        yield Remark("rewritten with the same rows and columns")


def _of_columns(words: str, columns: list[str], kind: RemarkKind, plural: str = "") -> Remark:
    if len(columns) == 1:
        return Remark(f"{words} {columns[0]}", kind)
    details = tuple(f"{words} {one}" for one in columns)
    return Remark(f"{words}{plural} {listed(columns)}", kind, details=details)
