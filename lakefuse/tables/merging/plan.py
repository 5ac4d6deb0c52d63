"""Matches the rows of three versions by key, and lists those that the merged table cannot simply keep."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain
from typing import NamedTuple

from lakefuse.tables.engine import Engine
from lakefuse.tables.equality import Pair
from lakefuse.tables.formats.scan import Field, FileScan
from lakefuse.tables.loading import LoadedColumn, LoadedTable, Loader
from lakefuse.tables.merging.cells import Side, Unmergeable
from lakefuse.tables.merging.delimited import DelimitedFile, share_quoting
from lakefuse.tables.merging.files import MergeInput
from lakefuse.tables.merging.jsonlines import JsonLinesFile
from lakefuse.tables.merging.text import TextFile, share_encoding
from lakefuse.tables.results import Value, spelled_key
from lakefuse.tables.source import Table, format_of

_BATCH = 8192


class RowStep(NamedTuple):
    """One row on its way into or out of the merged file `file`. Rows go by their rowids."""

    file: int
    before: int | None
    """The row of dest that it replaces or comes before. None is the end."""
    replaces: bool
    leaves: bool
    """It moves to another partition, for which it has a second step."""
    dest_changed: bool
    base: int | None
    dest: int | None
    source: int | None
    key: list[Value]
    """As it is shown."""


def _reader(scan: FileScan, label: str) -> type[MergeInput]:
    if scan.dialect is not None:
        return DelimitedFile
    if scan.fields[0].format == "json":
        return JsonLinesFile
    if scan.fields[0].format == "parquet":
        from lakefuse.tables.merging.parquet import ParquetFile

        return ParquetFile
    raise Unmergeable(f"{label} is not CSV, TSV, JSON Lines or Parquet")


def _digest_lines(file: TextFile) -> Iterator[bytes]:
    digests = file.records.digests
    file.release()
    for at in range(0, len(digests), _BATCH):
        yield digests[at : at + _BATCH].tobytes().hex("\n", 8).encode() + b"\n"


class LoadedVersion:
    """One version of the table, whose rowids count through its files. `table` is None if it has none.

    Of text, only the key is loaded. A hash of each row's bytes stands for its other cells.
    """

    def __init__(self, engine: Engine, table: Table) -> None:
        """Fetches its files, and finds their columns."""
        self._engine = engine
        self.names = {part.name for part in table.parts}
        self.files: dict[str, MergeInput] = {}
        self.table: LoadedTable | None = None
        self._loader = loader = Loader(engine, table) if table.parts else None
        self._scans = [
            (part, table.label(part), scan) for part in table.parts if loader and (scan := loader.add(part))
        ]

    def load(self, key: Sequence[str]) -> None:
        if (loader := self._loader) and self._scans:
            held = {field.name for *_, scan in self._scans for field in scan.fields}
            is_text = all(scan.encoding for *_, scan in self._scans)
            if is_text and held & set(key) and set(key) <= set(loader.fields):
                with suppress(Unmergeable):  # A row whose key is empty was taken for a blank one.
                    self.table = self._with_files(loader.load(only=key))
            self.table = self.table or self._with_files(loader.load())
        self._in_order = list(self.files.values())
        self._firsts = list(accumulate((file.rows for file in self._in_order), initial=0))

    def _with_files(self, loaded: LoadedTable) -> LoadedTable:
        engine = self._engine
        rows = dict(engine.rows(f"SELECT part, count(*) FROM {loaded.sql} GROUP BY part"))
        for index, (part, label, scan) in enumerate(self._scans):
            self.files[part.name] = _reader(scan, label)(engine, part, label, scan, rows.get(index, 0))
        texts = [file for file in self.files.values() if isinstance(file, TextFile)]
        if 0 < len(texts) < len(self.files):
            raise Unmergeable("its files are of more than one format")
        if not (texts and loaded.rows):
            return loaded
        path = engine.file(engine.copy(chain.from_iterable(map(_digest_lines, texts))))
        digests = f"read_csv({path}, auto_detect = false, header = false, columns = {{hex: 'VARCHAR'}})"
        forms = f"({[hash(file.form) % 2**64 for file in texts]}::UBIGINT[])[part + 1]"
        sql = engine.store(
            f"SELECT n.*, hash(hex, {forms}) AS digest FROM {loaded.sql} AS n POSITIONAL JOIN {digests}"
        )
        engine.rows(f"DROP TABLE {loaded.sql}")
        return replace(
            loaded, sql=sql, columns=(*loaded.columns, LoadedColumn(Field("", "UBIGINT"), "digest"))
        )

    def locate(self, rowid: int) -> tuple[MergeInput, int]:
        index = bisect_right(self._firsts, rowid) - 1
        return self._in_order[index], rowid - self._firsts[index]


def load_versions(engine: Engine, tables: Sequence[Table], key: Sequence[str]) -> list[LoadedVersion]:
    """Fetching, DuckDB's loading and Python's hashing each leave a core idle, so the versions overlap."""
    versions, loading = [], []
    with ThreadPoolExecutor(len(tables)) as threads:
        for table in tables:
            versions.append(version := LoadedVersion(engine, table))
            loading.append(threads.submit(version.load, key))
    for future in loading:
        future.result()
    for table, version in zip(tables[1:], versions[1:], strict=True):
        # Only JSON Lines can have no rows and no header. Any other such file was left by a job that failed.
        if not (table.directory or version.files or format_of(table.parts[0].name) == "jsonl"):
            raise Unmergeable(f"{table.label(table.parts[0])} is empty, without even a header")
    files = [[file for file in one.files.values() if isinstance(file, TextFile)] for one in versions]
    share_encoding(*files[1:])
    share_quoting([file for file in chain(*files) if isinstance(file, DelimitedFile)])
    return versions


class MergePlan:
    """In its SQL, `b`, `d` and `s` are the base, dest and source."""

    def __init__(self, engine: Engine, versions: Sequence[LoadedVersion], key: Sequence[str]) -> None:
        self._engine = engine
        self.key = key
        self._versions = dict(zip("bds", versions, strict=True))
        present = [version.table for version in versions if version.table]
        if not present:
            raise Unmergeable("no version of it holds a table")
        for table in present:
            self._require_unique(table, present[0])
        empty = replace(present[0], sql=engine.store(f"FROM {present[0].sql} LIMIT 0"), rows=0)
        self._tables = {alias: version.table or empty for alias, version in self._versions.items()}
        self.file_names = sorted({name for version in versions for name in version.files})

    def _require_unique(self, table: LoadedTable, other: LoadedTable) -> None:
        for name in self.key:
            one, two = table.column(name).field, other.column(name).field
            if one.storage != two.storage and not {one.kind, two.kind} <= {"number", "float"}:
                raise Unmergeable(f"its key {name!r} changed between {one.declared} and {two.declared}")
        shown = ", ".join(f"min({table.column(name).shown('n')})" for name in self.key)
        groups = ", ".join(self._key_of(table, "n"))
        # A key that only rises is unique, which is far quicker to see. The first row follows nothing.
        first = self._key_of(table, "n")[0]
        rises = f"FROM {table.sql} AS n QUALIFY ({first} > lag({first}) OVER ()) IS NOT TRUE"
        if len(self._engine.rows(f"SELECT 1 {rises} LIMIT 2")) < 2:
            return
        repeats = f"FROM {table.sql} AS n GROUP BY {groups} HAVING count(*) > 1"
        if self._engine.exists(repeats):
            values = self._engine.rows(f"SELECT {shown} {repeats} ORDER BY ALL LIMIT 1")[0]
            row = spelled_key(dict(zip(self.key, values, strict=True)))
            raise Unmergeable(f"its key is not unique: {table.label} repeats {row}")

    def _key_of(self, table: LoadedTable, alias: str) -> list[str]:
        return [Pair(column, column).value(alias) for column in map(table.column, self.key)]

    def _from(self, alias: str) -> str:
        return f"{self._tables[alias].sql} AS {alias}"

    def _keys(self, alias: str) -> list[str]:
        return self._key_of(self._tables[alias], alias)

    def _shown_key(self, alias: str) -> str:
        return f"[{', '.join(self._tables[alias].column(name).shown(alias) for name in self.key)}]"

    @staticmethod
    def _equal(left: Sequence[str], right: Sequence[str]) -> str:
        return " AND ".join(f"{one} IS NOT DISTINCT FROM {two}" for one, two in zip(left, right, strict=True))

    def _may_differ(self, alias: str) -> str:
        """SQL that is false only if a side's row is the base's."""
        old, new = self._tables["b"].columns, self._tables[alias].columns
        if [column.field for column in old] != [column.field for column in new]:
            return f"(b.rowid IS NOT NULL OR {alias}.rowid IS NOT NULL)"
        cells = (f"b.{one.id} IS DISTINCT FROM {alias}.{two.id}" for one, two in zip(old, new, strict=True))
        return f"((b.rowid IS NULL) <> ({alias}.rowid IS NULL) OR {' OR '.join(cells)})"

    def _file(self, alias: str) -> str:
        numbers = {name: number for number, name in enumerate(self.file_names)}
        return f"({[numbers[name] for name in self._versions[alias].files]}::INTEGER[])[{alias}.part + 1]"

    def _partition(self, alias: str) -> str:
        files = (file for version in self._versions.values() for file in version.files.values())
        numbers = {tuple(file.partition.items()): number for number, file in enumerate(files)}
        own = [numbers[tuple(file.partition.items())] for file in self._versions[alias].files.values()]
        return f"({own}::INTEGER[])[{alias}.part + 1]"

    def steps(self, reshaped: Collection[str], side: Side | None) -> Iterator[list[RowStep]]:
        """In the order of the merged files. Every row of the `reshaped` files of dest gets a step.

        It can be asked once, since it frees the loaded tables to make room for writing.
        """
        rows = self._rows(reshaped, side)
        arriving = f"FROM {rows} WHERE dest_file IS DISTINCT FROM file"
        ((count, first),) = self._engine.rows(f"SELECT count(*), coalesce(min(s), 0) {arriving}")
        if count:
            # A new row goes before the one that follows it in the source.
            common = (
                f"SELECT {self._file('d')} AS file, d.rowid AS d, s.rowid AS s FROM {self._from('d')}"
                f" JOIN {self._from('s')} ON {self._equal(self._keys('d'), self._keys('s'))}"
                f" WHERE s.rowid > {first}"
            )
            arriving = (
                f" UNION ALL SELECT a.file, c.d, false, false, dest_changed, b, a.d, a.s, key"
                f" FROM ({arriving}) AS a ASOF LEFT JOIN ({common}) AS c ON a.file = c.file AND a.s < c.s"
            )
        else:
            arriving = ""
        steps = self._engine.store(
            "SELECT dest_file, d AS place, true, dest_file <> file, dest_changed, b, d, s, key"
            f" FROM {rows} WHERE d IS NOT NULL {arriving} ORDER BY 1, 2 NULLS LAST, 3, 8"
        )
        self._engine.keep_only(steps)
        for at in range(0, self._engine.count(f"SELECT count(*) FROM {steps}"), _BATCH):
            batch = self._engine.rows(f"FROM {steps} WHERE rowid >= {at} AND rowid < {at + _BATCH}")
            yield list(map(RowStep._make, batch))

    def _rows(self, reshaped: Collection[str], side: Side | None) -> str:
        """A table of the rows that the source may have changed, each with the file that it belongs in."""
        pairs = zip(self._keys("b"), self._keys("s"), strict=True)
        keys = [f"coalesce({old}, {new}) AS k{index}" for index, (old, new) in enumerate(pairs)]
        changed = self._engine.store(
            f"SELECT b.rowid AS old, s.rowid AS new, {self._file('s')} AS file,"
            f" {self._partition('s')} AS place, {self._shown_key('s')} AS key, {', '.join(keys)}"
            f" FROM {self._from('b')} FULL JOIN {self._from('s')}"
            f" ON {self._equal(self._keys('b'), self._keys('s'))} WHERE {self._may_differ('s')}"
            f" OR {bool(reshaped)}"  # A column that dest dropped may be coming back, with all its cells.
        )
        wanted = [number for number, name in enumerate(self.file_names) if name in reshaped]
        before, here = self._partition("b"), self._partition("d")
        moves = f"{here} <> c.place AND " + (
            f"{before} IS DISTINCT FROM c.place" if side == "source" else f"{before} = {here}"
        )
        return self._engine.store(
            f"SELECT c.old AS b, d.rowid AS d, c.new AS s, {self._file('d')} AS dest_file,"
            f" CASE WHEN d.rowid IS NULL OR {moves} THEN c.file ELSE dest_file END AS file,"
            f" {self._may_differ('d')} AS dest_changed,"
            f" CASE WHEN c.new IS NULL THEN {self._shown_key('d')} ELSE c.key END AS key"
            f" FROM {changed} AS c {'FULL' if wanted else 'LEFT'} JOIN {self._from('d')}"
            f" ON {self._equal([f'c.k{index}' for index in range(len(keys))], self._keys('d'))}"
            f" LEFT JOIN {self._from('b')} ON b.rowid = c.old"
            " WHERE c.new IS NOT NULL OR (d.rowid IS NOT NULL"
            f" AND (c.old IS NOT NULL OR list_contains({wanted}::INTEGER[], dest_file)))"
        )
