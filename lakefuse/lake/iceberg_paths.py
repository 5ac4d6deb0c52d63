"""Warnings about Iceberg: a table whose files name one branch, and a catalog that a merge takes whole."""

import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from lakefuse.errors import LakeError
from lakefuse.history.diff import diff
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.names import join_path, show_path
from lakefuse.objects import trees
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry
from lakefuse.objects.store import Objects

_METADATA = re.compile(rb"(?:(.*)/)?metadata/[^/]*\.metadata\.json", re.DOTALL)
_LARGEST = 16 << 20
_SQLITE_PAGE = 4096
CATALOG_NOTE = (
    "it is an Iceberg catalog, so the side that wins hides what only the other wrote to any table,"
    " until you register that table's newest metadata file again"
)


class _Metadata(msgspec.Struct, rename="kebab"):
    format_version: int
    location: str


def is_catalog(objects: Objects, entry: Entry | None) -> bool:
    """Whether it is the SQLite file of a SQL catalog, whose first page names its tables."""
    if entry and isinstance(entry.data, Content) and entry.name.endswith((b".db", b".sqlite", b".sqlite3")):
        with suppress(LakeError):
            return b"CREATE TABLE iceberg_tables" in FileReader(objects, entry.data).read(0, _SQLITE_PAGE)
    return False


def warnings(repo: Repo, commit: Recorded, written: Iterable[bytes] | None = None) -> tuple[str, ...]:
    """For each such table that this commit is the first to hold. The paths `written` save it a diff."""
    before, found = commit.parents[0].root, []
    if written is None:
        written = (change.path for change in diff(repo.objects, before, commit.root))
    tables = {match[1] or b"": path for path in written if (match := _METADATA.fullmatch(path))}
    for table, path in sorted(tables.items()):
        # The commit has landed, whatever can be read of it.
        with suppress(LakeError, msgspec.DecodeError, UnicodeError, RecursionError):
            entry = trees.find(repo.objects, commit.root, path)
            if not (entry and isinstance(entry.data, Content) and entry.data.size <= _LARGEST):
                continue
            if trees.find(repo.objects, before, join_path(table, b"metadata")):
                continue
            metadata = msgspec.json.decode(b"".join(FileReader(repo.objects, entry.data)), type=_Metadata)
            if parts := re.fullmatch(rf"(.*/{re.escape(repo.name)}/)(@[^/]+)(/.*|)", metadata.location):
                found.append(
                    f"the Iceberg table {show_path(table)} stores paths in {parts[2]}, so a write to it on "
                    f"any other branch lands there; create it as {parts[1]}@{parts[3]} instead, "
                    "and choose the branch with $LAKEFUSE_REF"
                )
    return tuple(found)
