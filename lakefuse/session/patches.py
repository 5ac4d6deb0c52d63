"""The change inside each file that differs between two places. Files are read as the calling user."""

import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from lakefuse import tables
from lakefuse.errors import InvalidValue, LakeError
from lakefuse.fs.info import Info
from lakefuse.names import is_within, parents, path_from_json, path_to_json
from lakefuse.session import documents, line_diff
from lakefuse.session.places import Place
from lakefuse.session.tables import ChangeKind, table_at
from lakefuse.text import decode

_TABLE_LOG = re.compile(rb"(.*?)/?(?<![^/])(_delta_log/.*|metadata/[^/]*\.metadata\.json)", re.DOTALL)
_LOGGED_FILE = re.compile(rb"(?<![^/])(_delta_log|metadata)(/|$)|\.(parquet|orc|avro|puffin|bin|crc)$")
"""What a table's summary can stand for, unlike a README beside it."""
_CHECKSUM = re.compile(rb"(?<![^/])\.([^/]+)\.crc$")
"""Hadoop writes one beside each piece."""
_PARTITIONS = re.compile(rb"(.*?)/?(?<![^/])([^/]+=[^/]*/)*[^/]+", re.DOTALL)


class KeyChange(msgspec.Struct, frozen=True):
    key: str
    change: ChangeKind
    old: Any
    new: Any


class Patch(msgspec.Struct, omit_defaults=True):
    """It has the field that `kind` names, and those of the others that apply."""

    path: str
    change: ChangeKind
    kind: Literal["text", "keys", "table", "size"]
    text: str | None = None
    keys: list[KeyChange] | None = None
    table: tables.Summary | None = None
    table_key: tuple[str, ...] = ()
    old_size: int | None = None
    new_size: int | None = None
    old_mode: str | None = None
    new_mode: str | None = None
    notes: list[str] = []
    comparison: tables.Comparison | None = None
    """Of a table, if its rows and cells were asked for."""


def by_table(scope: bytes, changes: Sequence[dict[str, str]]) -> dict[bytes, list[dict[str, str]]]:
    """The changes below `scope` by path, but with those of a table that is a directory under its path."""
    paths = [path_from_json(change["path"]) for change in changes]
    logged = {found[1] for path in paths if (found := _TABLE_LOG.fullmatch(path))}

    def table_of(path: bytes) -> bytes | None:
        around = (one for one in logged if is_within(path, one) and _LOGGED_FILE.search(path, len(one)))
        found = min(around, key=len, default=None)
        if found is None and tables.is_piece_name(os.fsdecode(_CHECKSUM.sub(rb"\1", path))):
            found = above[1] if (above := _PARTITIONS.fullmatch(path)) else None
        return found if found is not None and is_within(found, scope) else None

    grouped: dict[bytes, list[dict[str, str]]] = {}
    for path, change in zip(paths, changes, strict=True):
        grouped.setdefault(path if (table := table_of(path)) is None else table, []).append(change)
    return grouped


def patches(
    old: Place, new: Place, changes: Sequence[dict[str, str]], *, limit: int = 0, offset: int = 0
) -> Iterator[Patch]:
    """`changes` is the answer of `diff`. `limit` and `offset` page each table's rows and cells."""

    def sides(path: bytes) -> _Sides:
        below = path.removeprefix(new.path).lstrip(b"/")
        before = old._replace(path=os.path.join(old.path, below).rstrip(b"/"))
        return _Sides(before, new._replace(path=path), limit, offset)

    for path, group in by_table(new.path, changes).items():
        files, notes = [path_from_json(change["path"]) for change in group], []
        if files != [path]:
            if summary := (whole := sides(path)).table_patch():
                yield summary
                continue
            notes = whole.notes
        for file in files:
            patch = sides(file).patch()
            patch.notes, notes = notes + patch.notes, []
            yield patch


class _Side(NamedTuple):
    place: Place
    info: Info

    def content(self) -> bytes:
        if self.info.kind == "symlink":
            return self.place.session.files.readlink(self.place.below_top) + b"\n"
        with self.place.open() as file:
            return file.read()


def _side(place: Place) -> _Side | None:
    """None too where the way to it is a symlink: what that leads to is no part of the ref."""
    above = (place._replace(path=path) for path in reversed([*parents(place.path)]))
    try:
        if any(one.stat(follow=False).kind != "directory" for one in above):
            return None
        return _Side(place, place.stat(follow=False))
    except (OSError, LakeError) as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR):
            raise
        return None


class _Sides:
    """One path, before and after. A side is None where it lacks the path."""

    def __init__(self, old: Place, new: Place, limit: int, offset: int) -> None:
        self._limit, self._offset = limit, offset
        self._sides = before, after = _side(old), _side(new)
        self._kinds = {side.info.kind for side in self._sides if side}
        self._name = os.fsdecode(new.path)
        change: ChangeKind = "added" if before is None else "removed" if after is None else "modified"
        self._patch = Patch(path_to_json(new.path), change, "size")
        self.notes = self._patch.notes

    def patch(self) -> Patch:
        patch, (before, after) = self._patch, self._sides
        patch.old_size, patch.new_size = (
            side.info.size if side and side.info.kind != "directory" else None for side in self._sides
        )
        if before and after and before.info.mode != after.info.mode:
            patch.old_mode, patch.new_mode = stat.filemode(before.info.mode), stat.filemode(after.info.mode)
        is_table = self._kinds == {"file"} and tables.is_table_name(self._name) and self.table_patch()
        if not is_table and self._kinds in ({"file"}, {"symlink"}):
            try:
                self._add_text()
            except (OSError, LakeError) as error:
                patch.notes.append(f"it could not be read: {getattr(error, 'strerror', None) or error}")
        return patch

    def table_patch(self) -> Patch | None:
        patch = self._patch
        try:
            found = [table_at(side.place, follow_links=False) for side in self._sides if side]
            if patch.change == "modified":
                compared = tables.compare(found[0], found[1], limit=self._limit, offset=self._offset)
                patch.comparison = compared if self._limit else None
                patch.table, patch.table_key, notes = compared.summary, compared.key, compared.notes
            else:
                shape = tables.shape(found[0])
                counts = {f"columns_{patch.change}": len(shape.columns), f"rows_{patch.change}": shape.rows}
                patch.table, notes = tables.Summary(**counts), shape.notes
        except (OSError, LakeError) as error:
            patch.notes.append(f"{self._name or '.'} is not compared as a table: {error}")
            return None
        patch.kind = "table"
        patch.notes += notes
        return patch

    def _add_text(self) -> None:
        patch = self._patch
        if max(patch.old_size or 0, patch.new_size or 0) > documents.MAX_BYTES:
            return
        old, new = (decode(side.content()) if side else "" for side in self._sides)
        if old is None or new is None:
            return
        if old == new and patch.change == "modified" and not patch.old_mode:
            patch.notes.append("the text is the same, so only its xattrs or its encoding differ")
        if documents.is_document(self._name) and self._kinds == {"file"}:
            try:
                values = (documents.flat_values(self._name, text) if text else {} for text in (old, new))
                patch.keys, patch.kind = list(_key_changes(*values)), "keys"
                return
            except InvalidValue as error:
                patch.notes.append(error.message)
        patch.text, patch.kind = line_diff.hunks(old, new), "text"


def _key_changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[KeyChange]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if key not in old or key not in new:
            yield KeyChange(key, "added" if key in new else "removed", before, after)
        # Python holds True equal to 1.
        elif before != after or isinstance(before, bool) != isinstance(after, bool):
            yield KeyChange(key, "modified", before, after)
