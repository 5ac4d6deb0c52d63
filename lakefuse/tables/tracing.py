"""Follows one row, by its key, through the versions of a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lakefuse.errors import NotFound
from lakefuse.tables.comparison import compare
from lakefuse.tables.engine import Engine, open_engine
from lakefuse.tables.equality import Pair
from lakefuse.tables.errors import TableError, UnknownColumn, printable
from lakefuse.tables.formats.scan import UNNAMED, unique_names
from lakefuse.tables.loading import LoadedTable, Loader, shortened
from lakefuse.tables.results import Value
from lakefuse.tables.rows import has_key
from lakefuse.tables.source import Table, TablePart

_Cells = tuple[str, frozenset[str] | None]
"""A commit, and the columns that are followed there. None is for all that were asked about."""


class AmbiguousRow(TableError):
    code = "ambiguous_row"
    hint = "give more columns of the key, each with its own --row"


@dataclass(frozen=True)
class TableHistory:
    """The commits that `head` reaches, and the table in each."""

    head: str
    parents: Mapping[str, Sequence[str]]
    content_id: Callable[[str], str | None]  # None where the table does not exist.
    table: Callable[[str], Table]


@dataclass(frozen=True)
class Edit:
    """`old` and `new` are the row, or None where there was none."""

    commit: str
    old: dict[str, Value] | None
    new: dict[str, Value] | None
    merged_by: str | None  # None if it was made on the head's own line of first parents.


@dataclass(frozen=True)
class _TracedRow:
    table: LoadedTable  # Holds this row alone.
    values: dict[str, Value]

    @property
    def is_numbered(self) -> bool:
        """As by pandas and R, in a first column with no name. Removing an earlier row changes the number."""
        return self.table.names[0] == UNNAMED and (self.values[UNNAMED] or "").isdigit()


@dataclass(frozen=True)
class _TracedVersion:
    row: _TracedRow | None
    names: dict[str, str]  # Each of its columns, with the name that it has at the head.


class Tracer:
    """Reads each distinct file at most once, and only as far back as the question needs."""

    def __init__(
        self, engine: Engine, history: TableHistory, key: Mapping[str, str], column: str | None
    ) -> None:
        self._engine = engine
        self._history = history
        self._key = key
        self._column = column
        self._by_commit: dict[str, _TracedVersion | TableError] = {}
        self._by_content: dict[str | None, _TracedVersion | TableError] = {None: _TracedVersion(None, {})}
        self._by_part: dict[object, tuple[list[_TracedRow], dict[str, str]]] = {}
        self._names: dict[str, None] = {}
        self._brought_by = _brought_by(history)
        self._omissions: tuple[str, ...] = ()
        self.notes: list[str] = []
        if isinstance(head := self._read(history.head), TableError):
            raise head

    def blame(self) -> Edit:
        """The last change. A merge is named only for a value that no parent has, as in git."""
        commit, columns = self._history.head, None
        while sources := self._sources(commit, columns):
            commit, columns = sources[-1]  # What a merge brought in is what arrived last.
        if self._same(self._row(commit), None) and not self._parents(commit):
            raise self._absent()
        return self._edit(commit)

    def log(self) -> Iterator[Edit]:
        """Every change that reached the head's line, the latest to arrive first."""
        commit, found = self._history.head, False
        while True:
            parents = self._parents(commit)
            if not self._same(self._row(commit), self._row(parents[0]) if parents else None):
                found = True
                yield from self._arrivals(commit)
            if not parents:
                break
            commit = parents[0]
        if not found:
            raise self._absent()

    def is_changed_in(self, table: Table | None) -> bool:
        """Whether a table that is not committed differs from the head in this row or cell."""
        return not self._same(self._row(self._history.head), self._find(table, {}).row if table else None)

    def _arrivals(self, merge: str) -> list[Edit]:
        """The changes that explain why this commit differs from its first parent."""
        edits: dict[str, Edit] = {}
        waiting: list[_Cells] = [(merge, None)]
        seen = set()
        while waiting:
            commit, columns = cells = waiting.pop()
            if cells in seen or self._brought_by[commit] != self._brought_by[merge]:
                continue
            seen.add(cells)
            if sources := self._sources(commit, columns):
                waiting += sources
            else:
                edits[commit] = self._edit(commit)
                waiting += [(parent, columns) for parent in self._parents(commit)]
        # A merge that settles a conflict can bring back an old value which no new commit wrote.
        return list(edits.values()) or [self._edit(merge)]

    def _edit(self, commit: str) -> Edit:
        parents = self._parents(commit)
        old, new = self._row(parents[0]) if parents else None, self._row(commit)
        merge = self._brought_by[commit]
        merged_by = None if merge == commit else merge
        return Edit(commit, old.values if old else None, new.values if new else None, merged_by)

    def _sources(self, commit: str, columns: frozenset[str] | None) -> list[_Cells]:
        """The parents from which a commit has these cells. It is empty if the commit wrote one of them."""
        row, sources = self._row(commit), list[_Cells]()
        unexplained = columns
        for parent in self._parents(commit):
            if (changed := self._changed(self._row(parent), row)) is None:
                continue
            if not (changed if columns is None else changed & columns):
                return [(parent, columns)]
            if unexplained is None:
                unexplained = changed.union(row.values if row else ())
            if kept := unexplained - changed:
                sources.append((parent, kept))
            unexplained &= changed
        return [] if unexplained else sources

    def _parents(self, commit: str) -> list[str]:
        """Its parents, each replaced by its nearest first-parent ancestor in which the table can be read."""
        readable = []
        for parent in self._history.parents[commit]:
            while isinstance(self._read(parent, commit), TableError) and self._history.parents[parent]:
                parent = self._history.parents[parent][0]
            readable.append(parent)
        return readable

    def _same(self, old: _TracedRow | None, new: _TracedRow | None) -> bool:
        return self._changed(old, new) == frozenset()

    def _changed(self, old: _TracedRow | None, new: _TracedRow | None) -> frozenset[str] | None:
        """The columns that differ. None if only one side has the row or the cell."""
        if old is new:
            return frozenset()
        if self._column is not None:
            old, new = (row if row and self._column in row.values else None for row in (old, new))
        if old is None or new is None:
            return frozenset() if old is new else None
        conditions = {}
        for name in [self._column] if self._column is not None else old.values | new.values:
            is_asked_for = name == self._column or name in self._key
            if name == UNNAMED and not is_asked_for and old.is_numbered and new.is_numbered:
                continue
            if name in old.values and name in new.values:
                pair = Pair(old.table.column(name), new.table.column(name), old.table.crlf != new.table.crlf)
                conditions[name] = pair.differs()
            elif old.values.get(name) or new.values.get(name):
                conditions[name] = "true"
        both = f"{old.table.sql} AS o, {new.table.sql} AS n"
        (found,) = self._engine.rows(f"SELECT {', '.join(conditions.values())} FROM {both}")
        return frozenset(
            name for name, differs in zip(conditions, found, strict=True) if differs is not False
        )

    def _row(self, commit: str) -> _TracedRow | None:
        version = self._read(commit)
        return None if isinstance(version, TableError) else version.row

    def _read(self, commit: str, child: str | None = None) -> _TracedVersion | TableError:
        """`child` is the later commit from which the walk came."""
        if commit not in self._by_commit:
            content = self._history.content_id(commit)
            if content not in self._by_content:
                try:
                    self._by_content[content] = self._version(self._history.table(commit), child)
                except TableError as error:
                    self._by_content[content] = error
                    note = f"{error.message}; what that version changed is attributed to the next one"
                    self.notes += [note] * (note not in self.notes)
            self._by_commit[commit] = self._by_content[content]
        return self._by_commit[commit]

    def _version(self, table: Table, child: str | None) -> _TracedVersion:
        """Columns go by their names at the head, so that a rename changes no cell."""
        later = self._by_commit[child] if child else None
        if not child or not isinstance(later, _TracedVersion):
            return self._find(table, {})
        found = self._find(table, later.names)
        if not (found.names.keys() - later.names.keys() and later.names.keys() - found.names.keys()):
            return found
        renamed = {old: later.names[new] for old, new in self._renames(table, child, later)}
        for old, name in renamed.items():
            self.notes.append(f"the column {name!r} was once called {old!r}, and is followed under that name")
        return self._find(table, later.names | renamed) if renamed else found

    def _renames(self, table: Table, child: str, later: _TracedVersion) -> Iterator[tuple[str, str]]:
        key = [own for own, name in later.names.items() if name in self._key]
        try:
            columns = compare(table, self._history.table(child), key=key, limit=0).columns
        except UnknownColumn:
            return
        # Whoever asks for a column by a name that it has lost wants its history under that name.
        asked = {*self._key, self._column} - set(later.names.values())
        yield from ((one.old_name, one.name) for one in columns if one.old_name and one.old_name not in asked)

    def _find(self, table: Table, names: Mapping[str, str]) -> _TracedVersion:
        if not self._omissions:  # Of one version only, since most would repeat them.
            self._omissions = shortened(table.omissions())
            self.notes += self._omissions
        renamed = {own: name for own, name in names.items() if own != name}
        rows: list[_TracedRow] = []
        held: dict[str, str] = {}
        for part in table.data_parts():
            identity = (part.name, part.content_id, *renamed.items())
            if part.content_id is None or identity not in self._by_part:
                self._by_part[identity] = self._search(table, part, renamed)
            rows += self._by_part[identity][0]
            held |= self._by_part[identity][1]
        if len(rows) > 1:
            raise AmbiguousRow(f"{printable(table.name)} has more than one row with {self._wanted()}")
        return _TracedVersion(rows[0] if rows else None, held)

    def _search(
        self, table: Table, part: TablePart, renamed: Mapping[str, str]
    ) -> tuple[list[_TracedRow], dict[str, str]]:
        loader = Loader(self._engine, replace(table, parts=(part,)))
        if (scan := loader.add(part)) is None:
            return [], {}
        if not self._by_commit and not self.notes:  # How the head was read. Other files mostly repeat it.
            self.notes += [note.text for note in scan.notes]
        loaded = loader.load()
        # A column that was dropped gives way to one that took its name later.
        order = sorted(loaded.names, key=lambda own: own not in renamed)
        names = dict(zip(order, unique_names(renamed.get(own, own) for own in order), strict=True))
        columns = (replace(one, field=replace(one.field, name=names[one.name])) for one in loaded.columns)
        loaded = replace(loaded, columns=tuple(columns))
        self._names |= dict.fromkeys(loaded.names)
        rows = []
        if set(self._key) <= set(loaded.names):
            kept = self._engine.store(f"FROM {loaded.sql} AS n WHERE {has_key(loaded, self._key)} LIMIT 2")
            shown = ", ".join(column.shown("n") for column in loaded.columns)
            rows = [
                _TracedRow(replace(loaded, sql=kept), dict(zip(loaded.names, values, strict=True)))
                for values in self._engine.rows(f"SELECT {shown} FROM {kept} AS n")
            ]
        self._engine.discard(loaded.sql)
        return rows, names

    def _absent(self) -> Exception:
        name = printable(self._history.table(self._history.head).name)
        for column in (*self._key, self._column):
            if self._names and column is not None and column not in self._names:
                return UnknownColumn.among(name, column, list(self._names))
        cell = "" if self._column is None else f" and a column {self._column!r}"
        message = f"no committed version of {name} has a row with {self._wanted()}{cell}"
        return NotFound(message, hint=self.notes[0] if self.notes else None)

    def _wanted(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._key.items())


@contextmanager
def trace(history: TableHistory, key: Mapping[str, str], column: str | None = None) -> Iterator[Tracer]:
    """Follows the row with this key or, with `column`, one cell of it."""
    with open_engine(ordered=False) as engine:
        yield Tracer(engine, history, key, column)


def _brought_by(history: TableHistory) -> dict[str, str]:
    """For each commit, the oldest on the head's line of first parents that reaches it."""
    line = [history.head]
    while parents := history.parents[line[-1]]:
        line.append(parents[0])
    brought: dict[str, str] = {}
    for merge in reversed(line):
        waiting = [merge]
        while waiting:
            if (commit := waiting.pop()) not in brought:
                brought[commit] = merge
                waiting += history.parents[commit]
    return brought
