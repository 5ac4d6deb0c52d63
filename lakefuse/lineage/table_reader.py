"""Describing stored tables in a child process, which keeps DuckDB's memory and crashes out of the daemon."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from lakefuse import tables
from lakefuse.errors import LakeError
from lakefuse.lineage.remarks import Remark, RemarkKind, counted, listed
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content
from lakefuse.objects.store import Objects
from lakefuse.tables.formats.workbook import ONE_SHEET

MAX_TABLE_BYTES = 512 << 20
"""Of both versions together. A description is asked for in passing, so its work is bounded."""

_TICK_SECONDS = 0.25


class Unreadable(Exception):
    """Why a table has no description, which would be the same another time."""


class StoredTable(NamedTuple):
    name: str
    files: Sequence[tuple[str, Content]]
    """By path within the table. A table that is one file has one, whose path is empty."""

    def opened(self, fetch: Callable[[Content], Path]) -> tables.Table:
        if len(self.files) == 1 and not self.files[0][0]:
            return tables.Table.file(self.name, partial(fetch, self.files[0][1]))
        parts = (tables.TablePart(path, partial(fetch, data), data.content_id) for path, data in self.files)
        return tables.Table.of(self.name, parts)


class TableReader:
    """The child starts on first use, and asks for each file only if it must read it.

    `tick` is called during long work, and raises to end it.
    """

    def __init__(self, objects: Objects, tick: Callable[[], None]) -> None:
        self.objects = objects
        self._tick = tick
        self._running = ExitStack()
        self._child: tuple[Connection, Path] | None = None

    def close(self) -> None:
        self._child = None
        self._running.close()

    def describe(self, old: StoredTable | None, new: StoredTable) -> list[Remark]:
        try:
            link, scratch = self._child = self._child or self._start()
            with tempfile.TemporaryDirectory(dir=scratch) as copies:
                answer = self._converse(link, Path(copies), old, new)
        except (EOFError, ConnectionError):
            self.close()
            raise LakeError("the process that reads tables ended, perhaps for lack of memory") from None
        except BaseException:
            self.close()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self) -> tuple[Connection, Path]:
        scratch = self._running.enter_context(tempfile.TemporaryDirectory(prefix="lakefuse-describe-"))
        ours, theirs = socket.socketpair()
        link = self._running.enter_context(Connection(ours.detach()))
        with theirs:
            # With -m, the classes that cross the link would belong to another module there.
            command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
            # Its own scratch files go in ours, so that they are removed however it ends.
            variables = {**os.environ, "TMPDIR": scratch}
            child = subprocess.Popen(command, stdin=theirs.fileno(), env=variables, cwd="/")
        self._running.callback(child.wait)
        self._running.callback(child.kill)
        return link, Path(scratch)

    def _converse(
        self, link: Connection, directory: Path, old: StoredTable | None, new: StoredTable
    ) -> list[Remark] | Exception:
        link.send((old, new))
        copies: dict[Content, Path] = {}
        room = MAX_TABLE_BYTES
        while True:
            while not link.poll(_TICK_SECONDS):
                self._tick()
            message: Content | list[Remark] | Exception = link.recv()
            if not isinstance(message, Content):
                return message
            if message not in copies:
                if (room := room - message.size) < 0:
                    raise Unreadable("too large to read in passing, so use `lakefuse compare`")
                copies[message] = directory / str(len(copies))
                self._copy(message, copies[message])
            link.send(copies[message])

    def _copy(self, content: Content, target: Path) -> None:
        with open(target, "wb") as file:
            for block in FileReader(self.objects, content):
                self._tick()
                file.write(block)


def _serve(link: Connection) -> None:
    asking = threading.Lock()

    def fetch(content: Content) -> Path:
        with asking:
            link.send(content)
            return Path(link.recv())

    while True:
        old, new = link.recv()
        try:
            link.send(_remarks(old and old.opened(fetch), new.opened(fetch)))
        except tables.TableError as error:
            link.send(Unreadable(f"not read as a table: {error.message}"))
        except LakeError as error:
            link.send(LakeError(error.message))


def _remarks(old: tables.Table | None, new: tables.Table) -> list[Remark]:
    if old is None:
        shape = tables.shape(new)
        size = Remark(f"{counted(len(shape.columns), 'column')}, {counted(shape.rows, 'row')}")
        return [size, *_unread_sheets(new, shape.notes)]
    comparison = tables.compare(old, new, limit=0)
    return [*_changes(comparison), *_unread_sheets(new, comparison.notes)]


def _unread_sheets(table: tables.Table, notes: Sequence[str]) -> Iterator[Remark]:
    """Any of them may have changed, and the description must not deny it."""
    for note in notes:
        if (said := note.removeprefix(f"{table.name}: ")).startswith(ONE_SHEET):
            yield Remark(said)


def _changes(comparison: tables.Comparison) -> Iterator[Remark]:
    summary = comparison.summary
    same_rows = not summary.rows_added and not summary.rows_removed
    for change, verb in (("added", "added"), ("removed", "dropped")):
        if names := [column.name for column in comparison.columns if column.change == change]:
            columns = f"column{'s' * (len(names) > 1)} {listed(names)}"
            if change == "added" and same_rows:
                yield Remark(f"enriched with {columns}", RemarkKind.ENRICHMENT)
            else:
                yield Remark(f"{verb} {columns}", RemarkKind.SCHEMA)
    if renamed := [f"{c.old_name} to {c.name}" for c in comparison.columns if c.change == "renamed"]:
        yield Remark(f"renamed column {listed(renamed)}", RemarkKind.SCHEMA)
    if retyped := [f"{c.name} from {c.old_type} to {c.new_type}" for c in comparison.columns if c.new_type]:
        yield Remark(f"changed the type of {listed(retyped)}", RemarkKind.SCHEMA)
    counts = [
        (summary.rows_added, "row", "added"),
        (summary.rows_removed, "row", "removed"),
        (summary.values_changed, "value", "changed"),
    ]
    if words := [f"{counted(count, noun)} {verb}" for count, noun, verb in counts if count]:
        yield Remark(", ".join(words), RemarkKind.DATA)
    if summary.identical:
        yield Remark("rewritten with the same rows and columns")


def main() -> None:
    os.nice(10)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(sys.stdin.fileno()))
