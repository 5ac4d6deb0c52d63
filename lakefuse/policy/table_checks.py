"""The built-in checks on tables: which tables a change concerns, and where the stored trees hold them."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

from lakefuse import tables
from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, InvalidValue
from lakefuse.globs import Glob
from lakefuse.history.diff import walk
from lakefuse.names import split_path
from lakefuse.objects import trees
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry, is_directory, tree_of
from lakefuse.objects.store import Objects
from lakefuse.policy.access import mode_admits
from lakefuse.policy.hooks import for_terminal, timed_out
from lakefuse.policy.settings import Check, Settings
from lakefuse.policy.table_rules import violations
from lakefuse.tables.child_process import TableProcess
from lakefuse.tables.source import holds_unreadable_rows, is_bookkeeping, is_under_partitions
from lakefuse.tables.stored import log_format_of, stored_table

_PROBLEMS_SHOWN = 5
_PROBLEM_WIDTH = 700


class CheckedTable(NamedTuple):
    path: bytes
    earlier: bytes
    """The path whose schema it must keep."""
    changed_inside: list[bytes]
    """Empty for a file. For a directory, the paths in it that changed."""

    def inside(self, path: bytes) -> str:
        return os.fsdecode(path[len(self.path) :].lstrip(b"/"))


def targets(
    check: Check, changes: Sequence[tuple[bytes, str]], objects: Objects, root: Entry
) -> list[CheckedTable]:
    @cache
    def logged_table(directory: bytes) -> bytes | None:
        """The Delta, Iceberg or Hudi table that it lies in. None of their files means anything alone."""
        if directory and (around := logged_table(os.path.dirname(directory))) is not None:
            return around
        return directory if log_format_of(objects, trees.find(objects, root, directory)) else None

    found: dict[bytes, CheckedTable] = {}
    # Spark gives its files new names on every run, so a new one answers for one that went beside it.
    gone = {
        os.path.dirname(path): path
        for path, change in changes
        if check.schema and change == "removed" and tables.is_piece_name(os.fsdecode(path))
    }
    for path, change in changes:
        if (table := logged_table(os.path.dirname(path))) is None:
            table = _table_of(path, check.paths)
        if table is None or (table == path and change == "removed"):
            continue
        if table not in found:
            is_new_piece = table == path and change == "added" and tables.is_piece_name(os.fsdecode(path))
            earlier = gone.get(os.path.dirname(path), table) if is_new_piece else table
            found[table] = CheckedTable(table, earlier, [])
        if table != path:
            found[table].changed_inside.append(path)
    return list(found.values())


def _table_of(path: bytes, globs: tuple[Glob, ...] | None) -> bytes | None:
    """What a glob matches is the table: the changed file itself, or else a directory around it."""
    has_table_name = _holds_rows(os.fsdecode(path))
    if globs is None:
        return path if has_table_name else None
    matching = [glob for glob in globs if glob.matches(path)]
    if matching:
        # `raw/**` sweeps up notes and markers too, whereas `*.txt` asks for exactly these files.
        return path if has_table_name or not all(glob.text.endswith("*") for glob in matching) else None
    directory = path
    while directory:
        directory = directory.rpartition(b"/")[0]
        if any(glob.matches(directory) for glob in globs):
            return directory
    return None


def _holds_rows(path: str) -> bool:
    return tables.is_table_name(path) or tables.is_piece_name(path) or holds_unreadable_rows(path)


def _is_in_table(name: str) -> bool:
    return _holds_rows(name) and is_under_partitions(name)


def problems(
    settings: Settings,
    check: Check,
    checked: Sequence[CheckedTable],
    objects: Objects,
    old: Entry,
    new: Entry,
    user: Caller | None,
) -> str:
    """The first few, a line each. `user` is the caller, if modes bind them."""
    deadline = time.monotonic() + check.timeout

    def tick() -> None:
        if time.monotonic() > deadline:
            raise timed_out(check.timeout)

    def of(target: CheckedTable) -> Iterator[str]:
        is_whole = bool(target.changed_inside)
        if table := _table(objects, new, target.path, user, is_whole, is_new=True):
            earlier = _table(objects, old, target.earlier, user, is_whole) if check.schema else None
            declared = settings.table_at(table.settings_path(target.path))
            changed = set(map(target.inside, target.changed_inside))
            yield from process.run(
                violations, check, table.declared(declared), earlier and earlier.declared(declared), changed
            )
            if table.log_format:
                return
        # A directory is one table with its partitions. Any other subdirectory may hold tables of its own.
        for path in target.changed_inside:
            if _holds_rows(os.fsdecode(path)) and not _is_in_table(target.inside(path)):
                yield from of(CheckedTable(path, path, []))

    with closing(TableProcess(tick, user)) as process:
        found = list(islice(chain.from_iterable(map(of, checked)), _PROBLEMS_SHOWN + 1))
    lines = [line.encode(errors="backslashreplace")[:_PROBLEM_WIDTH] for line in found[:_PROBLEMS_SHOWN]]
    return for_terminal(b"\n".join(lines + [b"and more"] * (len(found) > _PROBLEMS_SHOWN)))


def _table(
    objects: Objects,
    root: Entry,
    path: bytes,
    user: Caller | None,
    may_be_directory: bool,
    is_new: bool = False,
) -> tables.Table | None:
    """None where the tree has no table there."""
    name, entry = os.fsdecode(path) or ".", root

    def require(one: Entry, wanted: int) -> None:
        if user and not mode_admits(one, user, wanted):
            raise AccessDenied(f"the mode of {name} does not let you read it")

    for step in split_path(path):
        if (below := trees.lookup(objects, tree_of(entry), step)) is None:
            return None
        if entry is not root:
            require(entry, os.X_OK)
        entry = below
    if (is_directory(entry) and not may_be_directory) or (isinstance(entry.data, bytes) and not is_new):
        return None
    entries = dict(walk(objects, entry))
    for inside, one in entries.items():
        if isinstance(one.data, bytes) and not _is_hidden(os.fsdecode(inside)):
            link = os.fsdecode(inside) or name
            raise InvalidValue(f"{link} is a symbolic link, so what it holds could change unchecked")
    files = [inside for inside, one in entries.items() if isinstance(one.data, Content)]
    if is_directory(entry) and not log_format_of(objects, entry):
        names = {inside: os.fsdecode(inside) for inside in files}
        files = [one for one in files if _is_in_table(names[one]) and not _is_hidden(names[one])]
    for inside in files:
        file = os.fsdecode(os.path.join(path, inside) if inside else path)
        if is_new and holds_unreadable_rows(file):
            raise tables.NotATable(f"{file} is in a format or a compression that a check cannot read")
        require(entries[inside], os.R_OK)
        while inside and user:
            inside = os.path.dirname(inside)
            if entries[inside] is not root:
                require(entries[inside], os.R_OK | os.X_OK)
    if not files:
        return None
    return stored_table(name, ((one, entries[one]) for one in files), partial(FileReader, objects))


def _is_hidden(path: str) -> bool:
    return any(map(is_bookkeeping, path.split("/")))
