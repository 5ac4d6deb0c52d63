"""The built-in checks on tables, as a program: a `Request` on standard input, a refusal on its output.

A process of its own can read the daemon's mount, can be ended at a timeout, and can give up root
before it parses anyone's files.
"""

import importlib
import os
import pkgutil
import stat
import sys
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import msgspec

from lakefuse.errors import AccessDenied, InvalidValue, LakeError
from lakefuse.policy.access import mode_admits

if TYPE_CHECKING:
    from lakefuse.tables import Findings, Table, TablePart

REFUSED = 3
_COULD_NOT_RUN = 4
_PROBLEMS_SHOWN = 5
_ROWS_SHOWN = 5
_VALUE_WIDTH = 40
_PROBLEM_WIDTH = 700


class CheckUser(msgspec.Struct, frozen=True):
    """The caller, where that is not the daemon's own user."""

    uid: int
    gid: int
    groups: list[int]


class CheckedTable(msgspec.Struct, frozen=True):
    path: bytes
    earlier: bytes
    """The path whose schema it must keep."""
    changed_inside: list[bytes]
    """Empty for a file. For a directory, the paths in it that changed."""

    def inside(self, path: bytes) -> str:
        return os.fsdecode(path[len(self.path) :].lstrip(b"/"))


class Request(msgspec.Struct, frozen=True):
    before: bytes | None
    """The tree whose schemas must be kept, if any must."""
    after: bytes
    targets: list[CheckedTable]
    unique: tuple[str, ...]
    not_null: tuple[str, ...]
    reader: CheckUser | None


def holds_rows(path: str) -> bool:
    from lakefuse import tables

    return tables.is_table_name(path) or tables.is_piece_name(path)


def main() -> int:
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Request)
    if request.reader and os.geteuid() == 0:
        _become(request.reader)
    try:
        problems = list(islice(_problems(request), _PROBLEMS_SHOWN + 1))
    except (LakeError, OSError) as error:
        cause = error.message if isinstance(error, LakeError) else str(error)
        _say(cause.replace("\n", " "))
        return _COULD_NOT_RUN
    for problem in problems[:_PROBLEMS_SHOWN]:
        _say(problem)
    if len(problems) > _PROBLEMS_SHOWN:
        _say("and more")
    return REFUSED if problems else 0


def _say(line: str) -> None:
    sys.stdout.buffer.write(line.encode("utf-8", "backslashreplace")[:_PROBLEM_WIDTH] + b"\n")


def _become(reader: CheckUser) -> None:
    """Load first whatever would be loaded on demand: the reader may have no access to this Python."""
    from lakefuse import tables

    own = [module.name for module in pkgutil.walk_packages(tables.__path__, f"{tables.__name__}.")]
    codecs = [f"encodings.{name}" for name in ("cp437", "cp1252", "latin_1", "utf_8_sig", "utf_16", "utf_32")]
    codecs += [f"encodings.utf_{bits}_{order}" for bits in (16, 32) for order in ("le", "be")]
    for name in (*own, *codecs, "duckdb", "python_calamine", "datetime", "decimal", "gzip", "uuid"):
        importlib.import_module(name)
    os.setgroups(reader.groups)
    os.setgid(reader.gid)
    os.setuid(reader.uid)


def _problems(request: Request) -> Iterator[str]:
    from lakefuse import tables

    for target in request.targets:
        for one, table in _tables(request, target):
            try:
                yield from _table_problems(request, one, table)
            except tables.TableError as error:
                yield error.message


def _tables(request: Request, target: CheckedTable) -> Iterator[tuple[CheckedTable, "Table"]]:
    """A directory is one table with its partitions. Any other subdirectory may hold tables of its own."""
    table = _table(request, request.after, target.path, bool(target.changed_inside))
    if table is not None:
        yield target, table
    for path in target.changed_inside:
        is_apart = holds_rows(os.fsdecode(path)) and not _is_in_table(target.inside(path))
        if is_apart and (file := _table(request, request.after, path, False)):
            yield CheckedTable(path, path, []), file


def _is_in_table(name: str) -> bool:
    return holds_rows(name) and all("=" in directory for directory in name.split("/")[:-1])


def _table(request: Request, root: bytes, path: bytes, may_be_directory: bool) -> "Table | None":
    """None where the tree has no table there."""
    from lakefuse import tables

    name = os.fsdecode(path) or "."
    location = Path(os.fsdecode(root))
    status = location.stat()
    for part in Path(name).parts:
        if not stat.S_ISDIR(status.st_mode):
            return None
        location /= part
        try:
            status = location.lstat()
        except FileNotFoundError:
            return None
    if stat.S_ISLNK(status.st_mode) and root == request.after:
        raise InvalidValue(f"{name} is a symbolic link, so what it holds could change unchecked")
    is_directory = may_be_directory and stat.S_ISDIR(status.st_mode)
    if not (is_directory or stat.S_ISREG(status.st_mode)):
        return None
    table = tables.Table.at(location, name=name, follow_links=False)
    if is_directory:
        table = tables.Table.of(name, (file for file in table.parts if _is_in_table(file.name)))
        if not table.parts:
            return None
    if request.reader and request.reader.uid != os.geteuid():
        for file in table.parts:
            inside = Path(name, file.name) if is_directory else Path(name)
            if not _mode_admits(request.reader, Path(os.fsdecode(root)), inside):
                raise AccessDenied(f"the mode of {name} does not let you read it")
    return table


def _mode_admits(reader: CheckUser, root: Path, path: Path) -> bool:
    """For a daemon that is not root, and so cannot take the reader's identity."""
    needs = [(path, os.R_OK), *((directory, os.X_OK) for directory in path.parents)]
    return all(
        mode_admits((root / entry).stat(), reader.uid, reader.groups, wanted) for entry, wanted in needs
    )


def _schema_problems(target: CheckedTable, earlier: "Table", table: "Table") -> Iterator[str]:
    from lakefuse import tables

    shape = tables.shape(table)
    try:
        changes = tables.incompatibilities(tables.shape(earlier), shape)
    except tables.TableError:
        return  # A broken table has no schema to keep, and it must be possible to repair it.
    for change in changes:
        retyped = f"changed from {change.old_type} to {change.new_type}"
        fault = retyped if change.change == "retyped" else "was dropped"
        yield f"{table.name}: column {change.name!r} {fault}"
    if table.directory and earlier.directory and not changes:
        yield from _dropped_from_one_file(target, earlier, table)


def _dropped_from_one_file(target: CheckedTable, earlier: "Table", table: "Table") -> Iterator[str]:
    """The table as a whole keeps a column for as long as any of its files has it."""
    from lakefuse import tables

    @cache
    def header(part: "TablePart") -> tuple[str, ...]:
        if "json" in PurePath(part.name.lower().removesuffix(".gz")).suffix:
            return ()  # It has none, and may leave out a name wherever the value is null.
        try:
            return tables.preview(tables.Table(part.name, (part,)), limit=0).columns
        except tables.NotATable:
            return ()

    changed = set(map(target.inside, target.changed_inside))
    before = {part.name: part for part in earlier.parts}
    beside = {os.path.dirname(part.name): part for part in earlier.parts}
    for part in table.parts:
        model = before.get(part.name) or beside.get(os.path.dirname(part.name), earlier.parts[-1])
        if part.name in changed and header(part):
            for name in header(model):
                if name not in header(part):
                    yield f"{table.label(part)}: column {name!r} was dropped"


def _table_problems(request: Request, target: CheckedTable, table: "Table") -> Iterator[str]:
    from lakefuse import tables

    if request.before is not None:
        if earlier := _table(request, request.before, target.earlier, bool(target.changed_inside)):
            yield from _schema_problems(target, earlier, table)
        else:
            tables.shape(table)  # A new table must at least be one.
    if request.unique:
        found = tables.duplicate_keys(table, request.unique, limit=_ROWS_SHOWN)
        if found.count:
            yield f"{table.name}: {_columns(request.unique)} is not unique in {_rows(table, found)}"
    if request.not_null:
        found = tables.null_cells(table, request.not_null, limit=_ROWS_SHOWN)
        if found.count:
            yield f"{table.name}: a value is missing in {_rows(table, found)}"


def _columns(names: tuple[str, ...]) -> str:
    return f"column {names[0]!r}" if len(names) == 1 else f"the key {names!r}"


def _rows(table: "Table", found: "Findings") -> str:
    shown = []
    for example in found.examples:
        cells = ", ".join(
            f"{column}={value[:_VALUE_WIDTH]!r}" if value else f"no {column}"
            for column, value in example.values.items()
        )
        shown.append(f"row {example.row}{f' of {example.file}' if table.directory else ''} ({cells})")
    if found.count > len(shown):
        shown.append(f"and {found.count - len(shown)} more")
    return ", ".join(shown)


if __name__ == "__main__":
    sys.exit(main())
