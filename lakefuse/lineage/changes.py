"""What happened to a dataset's content between two versions, in words."""

import os
import stat
from collections import Counter
from itertools import islice
from pathlib import Path

from lakefuse import tables
from lakefuse.history.diff import diff, walk
from lakefuse.lineage.remarks import Remark, RemarkKind, counted
from lakefuse.lineage.table_reader import StoredTable, TableReader, Unreadable
from lakefuse.names import show_path
from lakefuse.objects.model import Content, Entry, is_directory
from lakefuse.objects.store import Objects
from lakefuse.units import format_size

MAX_FILES = 20_000
"""A description is asked for in passing, so the work for one version is bounded."""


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


def _as_table(reader: TableReader, path: bytes, old: Entry | None, new: Entry) -> list[Remark]:
    after = _stored_table(reader.objects, path, new)
    before = _stored_table(reader.objects, path, old) if after and old else None
    if after is None or (old and before is None):
        return []
    try:
        return reader.describe(before, after)
    except Unreadable as cause:
        return [_as_files(reader.objects, old, new), Remark(str(cause))]


def _stored_table(objects: Objects, path: bytes, entry: Entry) -> StoredTable | None:
    files = []
    for count, (below, found) in enumerate(walk(objects, entry)):
        if count > MAX_FILES:
            return None
        if isinstance(found.data, Content):
            if below and not tables.belongs_in_table(os.fsdecode(below)):
                return None
            files.append((os.fsdecode(below), found.data))
    stored = StoredTable(show_path(path), files)
    return stored if tables.is_table(stored.opened(lambda _: Path())) else None
