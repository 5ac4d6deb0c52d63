"""How comparisons and the changes of a row look on a terminal."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import click
from rich.cells import cell_len

from lakefuse.cli.output import print_answer, say
from lakefuse.cli.terminal import is_coloured, terminal_width
from lakefuse.names import credit, show_text, title_of
from lakefuse.session.tables import CommitFields, RowBlame, RowCommit, RowLog, Shown
from lakefuse.tables import ColumnChange, Comparison
from lakefuse.tables.results import Value, spelled
from lakefuse.units import counted

_MARKS = {"added": ("+", "green"), "removed": ("-", "red")}
_OTHER_MARK = ("~", "yellow")
_MOST_PADDING = 40
"""A longer value is shown whole, but does not push the other lines apart."""


def print_tables(found: Comparison | RowBlame | RowLog, lines: Iterable[str], as_json: bool) -> None:
    text = "" if as_json else "\n".join(lines)
    print_answer(found, text if is_coloured() else click.unstyle(text), as_json)
    sys.stdout.flush()
    for note in () if as_json else found.notes:
        say(f"note: {show_text(note)}")


def comparison_lines(found: Comparison) -> Iterator[str]:
    summary = found.summary
    if found.key:
        yield f"Key: {', '.join(map(spelled, found.key))}"
    if summary.identical:
        yield "No differences"
        return
    yield (
        f"Columns: {summary.columns_added:,} added, {summary.columns_removed:,} removed,"
        f" {summary.columns_changed:,} changed"
    )
    yield from (_marked(column.change, _column(column)) for column in found.columns)
    yield f"Rows: {summary.rows_added:,} added, {summary.rows_removed:,} removed"
    yield from (_marked(row.change, _row(row.key)) for row in found.rows)
    yield from _rest(summary.rows_added + summary.rows_removed - len(found.rows), "more row")
    yield f"Values: {summary.values_changed:,} changed"
    if found.cells:
        cells = [(*cell.key.values(), cell.column, cell.old, cell.new) for cell in found.cells]
        yield from _grid((*found.key, "column", "old", "new"), cells)
    yield from _rest(summary.values_changed - len(found.cells), "more value")


def change_lines(change: RowCommit, column: str | None, remark: str = "") -> Iterator[str]:
    yield _commit(change) + remark
    old, new = _cells(change.old, column), _cells(change.new, column)
    if change.change == "modified":
        for name in old | new:
            if old.get(name) != new.get(name):
                before = click.style(spelled(old.get(name)), fg="red")
                yield f"  {spelled(name)}: {before} -> {click.style(spelled(new.get(name)), fg='green')}"
    else:
        yield _marked(change.change, _row(new if change.change == "added" else old))
    if change.merge is not None:
        yield f"  merged by {_commit(change.merge)}"


def _cells(shown: Shown, column: str | None) -> dict[str, Value]:
    if isinstance(shown, dict):
        return shown
    return {} if column is None else {column: shown}


def _commit(commit: CommitFields) -> str:
    who = credit(commit.author, commit.committer)
    return show_text(f"{commit.commit[:8]} {commit.time[:19]}Z {who} {title_of(commit.message)}")


def _row(cells: Mapping[str, Value]) -> str:
    return ", ".join(f"{spelled(name)}={spelled(value)}" for name, value in cells.items())


def _column(column: ColumnChange) -> str:
    text = spelled(column.name)
    if column.old_name is not None:
        text += f", renamed from {spelled(column.old_name)}"
    if column.old_type is not None:
        text += show_text(f", {column.old_type} -> {column.new_type}")
    return text


def _marked(change: str, text: str) -> str:
    mark, colour = _MARKS.get(change, _OTHER_MARK)
    return "  " + click.style(f"{mark} {text}", fg=colour)


def _rest(count: int, noun: str) -> Iterator[str]:
    if count:
        yield f"  ... {counted(count, noun)} (see --limit)"


def _grid(header: Sequence[str], rows: Sequence[Sequence[Value]]) -> Iterator[str]:
    """The last two columns are the old and the new value."""
    lines = [[spelled(value) for value in row] for row in (header, *rows)]
    widths = [min(max(map(cell_len, column)), _MOST_PADDING) for column in zip(*lines, strict=True)]
    widths[-1] = 0
    room = terminal_width()
    if room and any(sum(map(max, map(cell_len, line), widths)) + 2 * len(line) > room for line in lines):
        yield from _wrapped_grid(lines, room)
        return
    for number, line in enumerate(lines):
        *names, old, new = (
            text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)
        )
        if number == 0:
            yield "  " + click.style("  ".join([*names, old, new]), bold=True)
        else:
            yield "  " + "  ".join([*names, click.style(old, fg="red"), click.style(new, fg="green")])


def _wrapped_grid(lines: Sequence[Sequence[str]], width: int) -> list[str]:
    """Long values go on over several lines. Cutting them could hide the difference."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    colours = [*[""] * (len(lines[0]) - 2), "red", "green"]
    columns = (
        Column(Text(name), style=colour, overflow="fold")
        for name, colour in zip(lines[0], colours, strict=True)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for line in lines[1:]:
        table.add_row(*map(Text, line))
    console = Console(width=width - 2, height=len(lines), force_terminal=True, color_system="standard")
    with console.capture() as drawn:
        console.print(table)
    return ["  " + line for line in drawn.get().splitlines()]
