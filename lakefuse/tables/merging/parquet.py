"""Parquet in a row merge, through Arrow, which writes every type back as it read it."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakefuse.tables.merging.cells import MergedColumns, Picks, Row, Unmergeable
from lakefuse.tables.merging.files import MergeInput, MergeOutput, Versions

_ROW_BITS = 40
"""A row of the output is held as one integer: the number of its file, then this many bits of its own."""
_NO_CELL = -1


def _integers(numbers: Iterable[int]) -> Any:
    """Given a list or a number instead, Arrow would take a quarter of a second to import pandas."""
    packed = array("q", numbers)
    return pa.Array.from_buffers(pa.int64(), len(packed), [None, pa.py_buffer(packed)])


class ParquetFile(MergeInput):
    @cached_property
    def footer(self) -> Any:
        return pq.read_metadata(self.path)

    @cached_property
    def table(self) -> Any:
        """With the columns that its scan has: pandas' row numbers go, and an index that it omitted comes."""
        with pq.ParquetFile(self.path, coerce_int96_timestamp_unit="us") as file:
            table = file.read()
        if len(set(table.column_names)) < table.num_columns:
            raise Unmergeable(f"{self.label} has two columns of one name")
        for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and str(index["name"]) in set(self.names) - set(table.column_names):
                values = range(index["start"], index["stop"], index["step"])
                table = table.append_column(str(index["name"]), _integers(values))
        return table.select(list(self.names.values()))

    @cached_property
    def names(self) -> dict[str, str]:
        """Each column's name in the file, in the file's order."""
        order = {name: at for at, name in enumerate(self.footer.schema.to_arrow_schema().names)}
        fields = sorted(self.scan.fields, key=lambda field: order.get(field.stored_as, len(order)))
        return {field.name: field.stored_as or field.name for field in fields}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.names)

    def field(self, name: str) -> Any:
        return self.table.schema.field(self.names[name])

    def storage(self, name: str) -> str | None:
        """A column's type, alike for Arrow's types that Parquet stores alike. None if it has none."""
        return next((field.declared for field in self.scan.fields if field.name == name), None)

    def release(self) -> None:
        self.__dict__.pop("table", None)

    def output(self, layout: MergedColumns, versions: Versions, is_new: bool) -> MergeOutput:
        return _ParquetOutput(self, layout, versions, is_new)


class _Selection(NamedTuple):
    """Where a column's cells come from: some rows of each file, end to end, and then put in order."""

    rows: dict[MergeInput | None, Any]
    order: Any


class _ParquetOutput(MergeOutput):
    model: ParquetFile

    def __init__(self, model: ParquetFile, layout: MergedColumns, versions: Versions, is_new: bool) -> None:
        super().__init__(model, layout, is_new)
        self._versions = cast(tuple[ParquetFile | None, ...], versions)
        self._typed_by = {name: self._typing_file(name) for name in layout.columns or ()}
        self._files: dict[MergeInput, int] = {model: 0}
        self._order = array("q")
        self._exceptions: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """For each column, the places at which its cell comes from another row than `_order` says."""

    def _typing_file(self, name: str) -> ParquetFile:
        """The file whose type for a column the merged one gets."""
        base, dest, source = (file.storage(name) if file else None for file in self._versions)
        if dest and source and base != dest != source != base:
            raise Unmergeable(f"{name!r} became {source} on one side, and {dest} on the other")
        retyped = source and source != dest and (not dest or dest == base)
        order = (self._versions[2], self.model) if retyped else (self.model, *self._versions[1:])
        return next(file for file in order if file and name in file.names)

    def _type(self, name: str) -> Any:
        return self._typed_by[name].field(name).type

    def read(self, file: MergeInput, numbers: Sequence[int]) -> list[Row]:
        assert isinstance(file, ParquetFile)
        columns = map(self._as_text, file.names, file.table.take(_integers(numbers)).columns)
        rows = (dict(zip(file.names, row, strict=True)) for row in zip(*columns, strict=True))
        return [Row(file, number, values, {}) for number, values in zip(numbers, rows, strict=True)]

    def _as_text(self, name: str, column: Any) -> list[str | None]:
        try:
            column = column.cast(self._type(name)) if name in self._typed_by else column
            return cast(list[str | None], column.cast(pa.large_string()).to_pylist())
        except pa.ArrowException:  # It is nested or binary, or does not fit the type that the column gets.
            return [None if value is None else str(value) for value in column.to_pylist()]

    def can_copy(self, file: MergeInput, number: int, replaced: int | None) -> bool:
        return file.columns == self.layout.columns

    def _address(self, file: MergeInput, number: int) -> int:
        return self._files.setdefault(file, len(self._files)) << _ROW_BITS | number

    def _keep(self, start: int, stop: int) -> None:
        self._order.extend(range(start, stop))

    def _copy(self, file: MergeInput, number: int) -> None:
        self._order.append(self._address(file, number))

    def _write(self, picks: Picks) -> None:
        usual = next(iter(picks.values()))
        for name in self._typed_by:
            if (row := picks.get(name)) is not usual:
                address = _NO_CELL if row is None else self._address(row.file, row.number)
                self._exceptions[name][len(self._order)] = address
        self._copy(usual.file, usual.number)

    def _selection(self, exceptions: dict[int, int]) -> _Selection:
        order = self._order[:]
        for place, address in exceptions.items():
            order[place] = address
        addresses = _integers(order)
        origins = pc.shift_right(addresses, *_integers([_ROW_BITS]))
        rows, places = {}, []
        for file, origin in (*self._files.items(), (None, _NO_CELL)):
            wanted, first = _integers([origin, origin << _ROW_BITS])
            places.append(pc.indices_nonzero(pc.equal(origins, wanted)).cast(pa.int64()))
            rows[file] = pc.subtract(addresses.take(places[-1]), first)
        return _Selection(rows, pc.inverse_permutation(pa.concat_arrays(places)))

    def _column(self, name: str, selection: _Selection) -> Any:
        kind, chunks = self._type(name), []
        for file, numbers in selection.rows.items():
            if isinstance(file, ParquetFile) and name in file.names:
                chunks += file.table[file.names[name]].take(numbers).cast(kind).chunks
            else:
                chunks.append(pa.nulls(len(numbers), kind))
        return pa.chunked_array(chunks, kind).take(selection.order)

    def _finish(self) -> Path:
        fields, columns, usual = [], [], self._selection({})
        for name, file in self._typed_by.items():
            exceptions = self._exceptions[name]
            try:
                columns.append(self._column(name, self._selection(exceptions) if exceptions else usual))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                cause = f"a value of {name!r} does not fit its type, {self._type(name)}: {error}"
                raise Unmergeable(cause) from None
            field = file.field(name)
            fields.append(field.with_nullable(True) if columns[-1].null_count else field)
        table = pa.table(columns, schema=pa.schema(fields, self._metadata(fields)))
        footer, path = self.model.footer, self.model.engine.new_file()
        first = footer.row_group(0) if footer.num_row_groups else None
        codec = first.column(0).compression if first else "snappy"
        chunks = [first.column(at) for at in range(first.num_columns)] if first else []
        encoded = [one.path_in_schema for one in chunks if any("DICTIONARY" in way for way in one.encodings)]
        is_alike = bool(chunks) and table.schema == self.model.table.schema
        stored = {footer.schema.column(at).physical_type for at in range(footer.num_columns)}
        pq.write_table(
            table, path,
            row_group_size=first.num_rows if first and footer.num_row_groups > 1 else None,
            compression="none" if codec == "UNCOMPRESSED" else codec,
            # Trying a dictionary where the file's own writer had none would double the time.
            use_dictionary=encoded if is_alike else True,
            use_deprecated_int96_timestamps="INT96" in stored,
        )  # fmt: skip
        return path

    def _metadata(self, fields: list[Any]) -> dict[bytes, bytes]:
        """Spark's describes the columns, so it is kept only from a file that has just these."""
        files = (file for file in (self.model, *self._versions[1:]) if file)
        alike = next((file for file in files if list(file.table.schema) == fields), None)
        kept = (alike or self.model).table.schema.metadata or {}
        metadata = {key: value for key, value in kept.items() if alike or b"spark.sql" not in key}
        if pandas := self.model.table.schema.pandas_metadata:
            indexes = (str(one["name"]) if isinstance(one, dict) else one for one in pandas["index_columns"])
            pandas["index_columns"] = [name for name in indexes if name in {field.name for field in fields}]
            pandas["columns"] = [
                _pandas_column(file, file.names[name]) for name, file in self._typed_by.items()
            ]
            metadata[b"pandas"] = json.dumps(pandas).encode()
        return metadata


def _pandas_column(file: ParquetFile, name: str) -> object:
    described = (file.table.schema.pandas_metadata or {}).get("columns", ())
    plain = {
        "name": name,
        "field_name": name,
        "pandas_type": "object",
        "numpy_type": "object",
        "metadata": None,
    }
    return next((column for column in described if column.get("field_name") == name), plain)
