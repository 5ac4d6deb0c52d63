"""What a check finds wrong with one table. This runs in a child process."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import PurePath

from lakefuse import tables
from lakefuse.policy.settings import Check
from lakefuse.tables import Findings, Table, TablePart

_ROWS_SHOWN = 5
_VALUE_WIDTH = 40


def violations(check: Check, table: Table, earlier: Table | None, changed: set[str]) -> list[str]:
    """`earlier` has the schema that it must keep, and `changed` names those of its files that changed."""
    found: list[str] = []
    try:
        if check.schema and earlier:
            found += _schema_problems(changed, earlier, table)
        elif check.schema:
            tables.shape(table)  # A new table must at least be one.
        if check.unique and (rows := tables.duplicate_keys(table, check.unique, limit=_ROWS_SHOWN)).count:
            key = f"column {check.unique[0]!r}" if len(check.unique) == 1 else f"the key {check.unique!r}"
            found.append(f"{table.name}: {key} is not unique in {_rows(table, rows)}")
        if check.not_null and (rows := tables.null_cells(table, check.not_null, limit=_ROWS_SHOWN)).count:
            found.append(f"{table.name}: a value is missing in {_rows(table, rows)}")
    except tables.TableError as error:
        found.append(error.message)
    return found


def _schema_problems(changed: set[str], earlier: Table, table: Table) -> Iterator[str]:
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
        yield from _dropped_from_one_file(changed, earlier, table)


def _dropped_from_one_file(changed: set[str], earlier: Table, table: Table) -> Iterator[str]:
    """The table as a whole keeps a column for as long as any of its files has it."""

    @cache
    def header(part: TablePart) -> tuple[str, ...]:
        if "json" in PurePath(part.name.lower().removesuffix(".gz")).suffix:
            return ()  # It has none, and may leave out a name wherever the value is null.
        try:
            return tables.preview(tables.Table(part.name, (part,)), limit=0).columns
        except tables.NotATable:
            return ()

    before = {part.name: part for part in earlier.parts}
    beside = {os.path.dirname(part.name): part for part in earlier.parts}
    for part in table.parts:
        model = before.get(part.name) or beside.get(os.path.dirname(part.name), earlier.parts[-1])
        if part.name in changed and header(part):
            for name in header(model):
                if name not in header(part):
                    yield f"{table.label(part)}: column {name!r} was dropped"


def _rows(table: Table, found: Findings) -> str:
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
