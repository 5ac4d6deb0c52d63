"""Parquet in a row merge, through Arrow, which writes every type back as it read it."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakefuse.tables.formats.parquet import DECIMAL_DIGITS
from lakefuse.tables.merging.casting import comparable, converted, texts
from lakefuse.tables.merging.cells import MergedColumns, Picks, Row, Unmergeable
from lakefuse.tables.merging.files import MergeInput, MergeOutput, Versions

_ROW_BITS = 40
"""A row of the output is held as one integer: the number of its file, then this many bits of its own."""
_NO_CELL = -1
_UTC_TIME = "Time(isAdjustedToUTC=true"


def _integers(numbers: Iterable[int]) -> Any:
    """Given a list or a number instead, Arrow would take a quarter of a second to import pandas."""
    packed = array("q", numbers)
    return pa.Array.from_buffers(pa.int64(), len(packed), [None, pa.py_buffer(packed)])


class ParquetFile(MergeInput):
    @cached_property
    def footer(self) -> Any:
        try:
            footer = pq.read_metadata(self.path)
            footer.schema.to_arrow_schema()
        except pa.ArrowException as error:
            raise Unmergeable(f"Arrow cannot read {self.label}: {error}") from None
        for column in footer.schema:
            # Arrow would write the first back as bytes. DuckDB would miss a change in the second.
            if column.converted_type == "INTERVAL" or column.precision > DECIMAL_DIGITS:
                kind = (
                    "an interval" if column.precision <= 0 else f"a decimal of over {DECIMAL_DIGITS} digits"
                )
                raise Unmergeable(
                    f"{column.path!r} in {self.label} is {kind}, which cannot be merged exactly"
                )
        return footer

    @cached_property
    def schema(self) -> Any:
        return self.footer.schema.to_arrow_schema()

    def _read(self, columns: list[str] | None = None, int96: str = "us") -> Any:
        with pq.ParquetFile(self.path, coerce_int96_timestamp_unit=int96) as file:
            return file.read(columns)

    @cached_property
    def table(self) -> Any:
        """With the columns that its scan has: pandas' row numbers go, and an index that it omitted comes."""
        table = self._read()
        if len(set(table.column_names)) < table.num_columns:
            raise Unmergeable(f"{self.label} has two columns of one name")
        # Only microseconds reach the year 9999. Nanoseconds overflow there, but on both sides of this alike.
        for name in {one.path for one in self.footer.schema if one.physical_type == "INT96"} & {
            *self.schema.names
        }:
            nanoseconds = self._read([name], "ns")[name].cast(pa.int64())
            if not nanoseconds.equals(pc.multiply(table[name].cast(pa.int64()), *_integers([1000]))):
                raise Unmergeable(f"{name!r} in {self.label} has INT96 times finer than a microsecond")
        for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and str(index["name"]) in set(self.names) - set(table.column_names):
                values = range(index["start"], index["stop"], index["step"])
                table = table.append_column(str(index["name"]), _integers(values))
        return table.select(list(self.names.values()))

    @cached_property
    def names(self) -> dict[str, str]:
        """Each column's name in the file, in the file's order."""
        order = {name: at for at, name in enumerate(self.schema.names)}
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

    @cached_property
    def writer(self) -> tuple[str, bool]:
        """Each program has its own habits of types and metadata, which are no change that anyone meant."""
        return (self.footer.created_by or "").partition(" version")[0], bool(self.schema.pandas_metadata)

    @cached_property
    def categories(self) -> dict[str, Any]:
        """Of each column whose type has them in order, as polars' Enum and pandas' ordered categories do."""
        ordered = [field.name for field in self.schema if getattr(field.type, "ordered", False)]
        table = self._read(ordered).unify_dictionaries() if ordered else {}
        return {name: chunk.dictionary for name in ordered for chunk in table[name].chunks[:1]}

    @cached_property
    def details(self) -> dict[str, object]:
        """What `storage` does not tell of each column's type: units, zones, categories and pandas' dtype."""
        described = (self.schema.pandas_metadata or {}).get("columns", ())
        dtypes = {one.get("field_name"): one.get("numpy_type") for one in described}
        return {
            field.name: (
                re.sub("large_|_view", "", str(field.type)),
                field.metadata,
                texts(self.categories[field.name]) if field.name in self.categories else None,
                None if dtypes.get(field.name) in ("object", "str") else dtypes.get(field.name),
            )
            for field in self.schema
        }

    @cached_property
    def properties(self) -> dict[bytes | str, Any]:
        """The metadata that does not describe columns. Keys that are text lie within pandas' own."""
        pandas, metadata = self.schema.pandas_metadata or {}, self.schema.metadata or {}
        indexes = (
            str(one["name"]) if isinstance(one, dict) else one for one in pandas.get("index_columns", ())
        )
        return {
            **{
                key: value for key, value in metadata.items() if not re.match(rb"pandas$|ARROW:|.*spark", key)
            },
            "index_columns": [name for name in indexes if name in self.names.values()],
            "attributes": pandas.get("attributes") or {},
        }

    def is_redescribed(self, versions: Versions) -> bool:
        files = cast(_Versions, versions)
        typing_files = (_typing_file(self, files, name) for name in self.names)
        return any(file is not self for file in typing_files) or bool(_source_changes(files))

    def release(self) -> None:
        self.__dict__.pop("table", None)

    def output(self, layout: MergedColumns, versions: Versions, is_new: bool) -> MergeOutput:
        return _ParquetOutput(self, layout, versions, is_new)


_Versions = tuple[ParquetFile | None, ParquetFile | None, ParquetFile | None]


def _typing_file(model: ParquetFile, versions: _Versions, name: str) -> ParquetFile:
    """The file whose type for a column the merged one gets."""
    base, dest, source = (file.storage(name) if file else None for file in versions)
    if dest and source and base != dest != source != base:
        raise Unmergeable(f"{name!r} became {source} on one side, and {dest} on the other")
    retyped = source and source != dest and (not dest or dest == base)
    if base and base == dest == source and len({file and file.writer for file in versions}) == 1:
        before, ours, theirs = (file and file.details.get(file.names[name]) for file in versions)
        retyped = bool(before and theirs) and before == ours != theirs
    order = (versions[2], model) if retyped else (model, *versions[1:])
    return next(file for file in order if file and name in file.names)


def _source_changes(versions: _Versions) -> dict[bytes | str, Any]:
    """The properties that only the source changed. None stands for one that it removed."""
    base, dest, source = versions
    if not (base and dest and source and base.writer == dest.writer == source.writer):
        return {}
    before, ours, theirs = base.properties, dest.properties, source.properties
    return {
        key: theirs.get(key) for key in before | theirs if before.get(key) == ours.get(key) != theirs.get(key)
    }


class _Selection(NamedTuple):
    """Where a column's cells come from: some rows of each file, end to end, and then put in order."""

    rows: dict[MergeInput | None, Any]
    order: Any


class _ParquetOutput(MergeOutput):
    model: ParquetFile

    def __init__(self, model: ParquetFile, layout: MergedColumns, versions: Versions, is_new: bool) -> None:
        super().__init__(model, layout, is_new)
        self._versions = cast(_Versions, versions)
        self._typed_by = {name: _typing_file(model, self._versions, name) for name in layout.columns or ()}
        self._files: dict[MergeInput, int] = {model: 0}
        self._order = array("q")
        self._exceptions: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """For each column, the places at which its cell comes from another row than `_order` says."""

    def _type(self, name: str) -> Any:
        return self._typed_by[name].field(name).type

    def read(self, file: MergeInput, numbers: Sequence[int]) -> list[Row]:
        assert isinstance(file, ParquetFile)
        columns = map(self._as_text, file.names, file.table.take(_integers(numbers)).columns)
        rows = (dict(zip(file.names, row, strict=True)) for row in zip(*columns, strict=True))
        return [Row(file, number, values, {}) for number, values in zip(numbers, rows, strict=True)]

    def _as_text(self, name: str, column: Any) -> list[str | None]:
        return comparable(column, self._type(name)) if name in self._typed_by else texts(column)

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
        kind, chunks, typing = self._type(name), [], self._typed_by[name]
        categories = typing.categories.get(typing.names[name]) or None  # A file with no values stores none.
        for file, numbers in selection.rows.items():
            if isinstance(file, ParquetFile) and name in file.names:
                chunks += converted(file.table[file.names[name]].take(numbers), kind, categories).chunks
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
            write_time_adjusted_to_utc=any(_UTC_TIME in str(one.logical_type) for one in footer.schema),
        )  # fmt: skip
        return path

    def _metadata(self, fields: list[Any]) -> dict[bytes, bytes]:
        """Spark's describes the columns, so it is kept only from a file that has just these."""
        files = (file for file in (self.model, *self._versions[1:]) if file)
        alike = next((file for file in files if list(file.table.schema) == fields), None)
        kept = (alike or self.model).table.schema.metadata or {}
        metadata = {key: value for key, value in kept.items() if alike or b"spark.sql" not in key}
        properties = self.model.properties | _source_changes(self._versions)
        metadata |= {key: value for key, value in properties.items() if isinstance(key, bytes)}
        metadata = {key: value for key, value in metadata.items() if value is not None}
        if pandas := self.model.table.schema.pandas_metadata:
            stored = {field.name for field in fields}
            pandas["index_columns"] = [name for name in properties["index_columns"] if name in stored]
            pandas["attributes"] = properties["attributes"]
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
