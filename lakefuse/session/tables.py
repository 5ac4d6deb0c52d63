"""Tables in a lake. They are read through the session's files, so modes and access rules hold."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import asdict

from lakefuse import tables
from lakefuse.errors import InvalidValue, MountError, NotFound
from lakefuse.fs.os_errors import OsErrors
from lakefuse.names import path_from_json, path_to_json, show_path
from lakefuse.session.locating import find_mount, locate
from lakefuse.session.mounted import Mounted
from lakefuse.session.places import AnyPath, Place, call
from lakefuse.session.urls import is_url
from lakefuse.tables.errors import printable, reading
from lakefuse.tables.results import Value
from lakefuse.tables.tracing import Tracer

ChangeKind = Literal["added", "modified", "removed"]
Shown = Value | dict[str, Value]


class CommitFields(msgspec.Struct, frozen=True):
    commit: str
    parents: list[str]
    author: str
    committer: str
    time: str
    message: str
    metadata: dict[str, str]
    checks: list[str]


class RowCommit(CommitFields, frozen=True):
    """A commit that changed a row. `old` and `new` are the cell, or the whole row if no column was named."""

    change: ChangeKind
    old: Shown
    new: Shown
    merged_by: str | None
    merge: CommitFields | None


class RowBlame(RowCommit, frozen=True):
    path: str
    staged: bool
    notes: list[str]


class RowLog(msgspec.Struct, frozen=True):
    commits: list[RowCommit]
    notes: list[str]


class _PathCommit(msgspec.Struct):
    info: CommitFields
    parents: list[str]
    state: int | None
    path: str
    removed: str | None = None


def table_at(source: Place | AnyPath, *, name: str | None = None, follow_links: bool = True) -> tables.Table:
    """A file or a directory, in a lake or not. In a lake it has content ids and its settings."""
    if isinstance(source, str) and is_url(source):
        source = locate(source)
    if isinstance(source, Place) and not isinstance(source.session, Mounted):
        return _declared(source.resolved(), _unmounted(source, name or str(source), follow_links))
    root, place = source.location if isinstance(source, Place) else Path(os.fsdecode(source)), None
    is_directory = os.path.isdir(root)
    # A file can be read even where only a part of its lake is mounted.
    with nullcontext() if is_directory else suppress(MountError, InvalidValue):
        place = find_mount(os.path.realpath(root))
    files, partial = _file_ids(place) if place and is_directory else ({}, False)
    table = tables.Table.at(root, name=name, content_ids=files, follow_links=follow_links)
    return _declared(place, replace(table, partial=partial)) if place else table


def settings_at(place: Place) -> tables.TableSettings:
    return msgspec.convert(call(place, "table_settings"), tables.TableSettings)


def _declared(place: Place, table: tables.Table) -> tables.Table:
    return table.declared(settings_at(place._replace(path=table.settings_path(place.path))))


def _file_ids(directory: Place) -> tuple[dict[str, str | None], bool]:
    """By path within it, with None for a symlink. Also whether some are hidden from the caller."""
    answer = call(directory, "file_ids")
    return {os.fsdecode(path_from_json(file)): id for file, id in answer["files"].items()}, answer["partial"]


def _unmounted(place: Place, name: str, follow_links: bool) -> tables.Table:
    def read(path: bytes) -> Iterator[bytes]:
        with place._replace(path=path).open() as file:
            yield from iter(lambda: file.read(1 << 20), b"")

    def blocks(*below: str) -> tables.Blocks:
        return tables.Blocks(lambda: read(os.path.join(place.path, *map(os.fsencode, below))))

    with reading(printable(name)), OsErrors():
        kind = place.stat(follow=follow_links).kind
    if kind == "file":
        return tables.Table(name, (tables.TablePart(os.fsdecode(os.path.basename(place.path)), blocks()),))
    files, partial = _file_ids(place.resolved()) if kind == "directory" else ({name: None}, False)
    if not follow_links and (link := next((file for file, id in files.items() if id is None), None)):
        raise tables.NotATable(f"{printable(link)} is a symbolic link")
    parts = (tables.TablePart(file, blocks(file), id) for file, id in files.items())
    return replace(tables.Table.of(name, parts), partial=partial)


def tables_of_versions(place: Place, *labels: str) -> list[tables.Table]:
    """The dataset as it was in these versions of its family tree."""
    commits = call(place, "versions", {"labels": labels})["commits"]
    return [
        _committed(place, commit, f"{show_path(place.path)} ({label})")
        for label, commit in zip(labels, commits, strict=True)
    ]


def blame_row(place: Place, key: Mapping[str, str], column: str | None = None) -> RowBlame:
    """The commit that last changed the row with this key, or one cell of it."""
    history = _TableCommits(place, column)
    with history.trace(key) as tracer:
        found = asdict(history.described(tracer.blame()))
        path = path_to_json(history.place.path)
        return RowBlame(**found, path=path, staged=history.is_staged(tracer), notes=tracer.notes)


def log_row(
    place: Place,
    key: Mapping[str, str],
    column: str | None = None,
    *,
    limit: int | None = None,
    metadata: Mapping[str, str] | None = None,
) -> RowLog:
    """Each change of the row or cell that reached this ref, the latest to arrive first."""
    history, wanted = _TableCommits(place, column), (metadata or {}).items()
    with history.trace(key) as tracer:
        commits = map(history.described, tracer.log())
        matching = (commit for commit in commits if wanted <= commit.metadata.items())
        return RowLog(list(islice(matching, None if limit is None else min(limit, 1 << 60))), tracer.notes)


def _committed(place: Place, commit: str, name: str) -> tables.Table:
    """What a link leads to is no part of the version that holds the link."""
    return table_at(place._replace(ref=commit), name=name, follow_links=False)


class _TableCommits:
    """The commits that bear on one table."""

    def __init__(self, place: Place, column: str | None) -> None:
        self.place = place.resolved()
        self._column = column
        if not self.place.path:
            raise InvalidValue(
                "--row needs the path of a table", hint="give a file or a directory in the ref"
            )
        graph = call(self.place, "path_graph")
        self._head: str = graph["head"]
        self._steps = msgspec.convert(graph["steps"], dict[str, _PathCommit])
        if all(step.state is None for step in self._steps.values()):
            raise NotFound(
                f"no commit of {self.place.ref} has {show_path(self.place.path)}",
                hint="commit it first" if self.place.exists() else "check the path",
            )

    @contextmanager
    def trace(self, key: Mapping[str, str]) -> Iterator[Tracer]:
        parents = {commit: step.parents for commit, step in self._steps.items()}
        history = tables.TableHistory(self._head, parents, self._state, self._table)
        with tables.trace(history, key, self._column) as tracer:
            if earlier := {path_from_json(step.path) for step in self._steps.values()} - {self.place.path}:
                names = ", ".join(map(show_path, sorted(earlier)))
                tracer.notes.append(f"{show_path(self.place.path)} was renamed, and is followed into {names}")
            yield tracer

    def described(self, edit: tables.Edit) -> RowCommit:
        column = self._column
        had, has = (row is not None and (column is None or column in row) for row in (edit.old, edit.new))
        change: ChangeKind = "modified" if had and has else "added" if has else "removed"
        old, new = (row.get(column) if row and column is not None else row for row in (edit.old, edit.new))
        merge = self._steps[edit.merged_by].info if edit.merged_by else None
        commit = asdict(self._steps[edit.commit].info)
        return RowCommit(**commit, change=change, old=old, new=new, merged_by=edit.merged_by, merge=merge)

    def is_staged(self, tracer: Tracer) -> bool:
        if not call(self.place, "blame")["staged"]:
            return False
        try:
            return tracer.is_changed_in(table_at(self.place) if self.place.exists() else None)
        except tables.TableError:
            return True

    def _state(self, commit: str) -> str | None:
        state = self._steps[commit].state
        return None if state is None else str(state)

    def _table(self, commit: str) -> tables.Table:
        place = self.place._replace(path=path_from_json(self._steps[commit].path))
        name = show_path(place.path) + ("" if commit == self._head else f" ({commit[:8]})")
        if self._state(commit) is None:
            return tables.Table(name, ())
        if (removed := self._steps[commit].removed) and commit != self._head:
            # The same words for each version, so that a year of them makes one note.
            cause = "has expired" if removed == "expired" else f"was {removed}"
            raise tables.TableError(f"an older version of {show_path(place.path)} {cause}")
        table = _committed(place, commit, name)
        # The settings may name only the path that it has now.
        return table if table.options != tables.ReadOptions() else _declared(self.place, table)
