"""Delta Lake and Iceberg tables, whose logs say which rows of which files still count.

Their libraries are shown only the table's own files, so a log that names anything else reaches nothing.
"""

import gzip
import json
import re
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from lakefuse.errors import LakeError, MissingExtra
from lakefuse.tables.engine import Engine, Rejected
from lakefuse.tables.errors import MalformedTable, printable
from lakefuse.tables.formats.parquet import require_page_sizes
from lakefuse.tables.results import Note
from lakefuse.tables.source import LoggedFiles, log_format

if TYPE_CHECKING:
    import pyarrow

_LIBRARIES = {"delta": "deltalake", "iceberg": "pyiceberg"}
_ICEBERG_VERSION = re.compile(r"metadata/v?(\d+)[-.]")


class _Version(NamedTuple):
    table: str | None
    updated_ms: int
    is_blank: bool


def installed_extras() -> list[str]:
    return [extra for extra, library in _LIBRARIES.items() if find_spec(library)]


def write_live_rows(
    engine: Engine, logged: LoggedFiles, label: str, head: int | None
) -> tuple[Path, list[Note]]:
    """A Parquet file of the table's current version. With `head`, it may end after that many rows."""
    if logged.format not in installed_extras():
        raise MissingExtra(logged.format, f"reading the {logged.format.title()} table {label}")
    from pyarrow import parquet

    path = engine.new_file()
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        files = _LocalFiles(engine, logged, Path(directory).resolve(), label)
        try:
            batches = _delta(files) if logged.format == "delta" else _iceberg(files)
            with parquet.ParquetWriter(path, batches.schema, compression="none") as writer:
                rows = 0
                for batch in batches:
                    writer.write_batch(batch)
                    if head is not None and (rows := rows + len(batch)) >= head:
                        break
        except Exception as error:
            # Each library has many kinds of error for a log that it cannot follow.
            is_ours = isinstance(error, LakeError | MemoryError) and not isinstance(error, Rejected)
            if is_ours or (isinstance(error, OSError) and error.errno):
                raise
            cause = str(error).replace(f"{files.root}/", "").partition("\n")[0]
            message = f"{label} cannot be read as {logged.format.title()}: {cause}"
            raise MalformedTable(message, file=label) from error
    return path, files.notes


class _LocalFiles:
    """Lays out a table's files under `root`, each when it is first needed."""

    def __init__(self, engine: Engine, logged: LoggedFiles, root: Path, label: str) -> None:
        self.root = root
        self.parts = {part.name: part for part in logged.parts}
        self.notes: list[Note] = []
        self._engine = engine
        self.label = label
        self._lock = threading.Lock()

    def get(self, name: str) -> Path:
        if name not in self.parts:
            raise MalformedTable(
                f"{self.label} needs the file {printable(name)}, which is not in its directory",
                hint="it may be hidden from you, or lie on another branch",
            )
        path, content = self.root / name, self.parts[name].content
        with self._lock:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, Path):
                    path.symlink_to(content.absolute())
                elif not isinstance(content, LoggedFiles):
                    with path.open("wb") as file:
                        file.writelines(content.read())
                if path.suffix == ".parquet":
                    require_page_sizes(self._engine, path, f"{self.label}/{printable(name)}")
        return path


def _delta(files: _LocalFiles) -> "pyarrow.RecordBatchReader":
    import pyarrow
    from deltalake import DeltaTable

    for name in files.parts:
        if log_format(name) or name.rpartition("/")[2].startswith("deletion_vector_"):
            files.get(name)
    table = DeltaTable(files.root)
    for name in table.get_add_actions().column("path").to_pylist():
        files.get(name if name in files.parts else unquote(name))
    return pyarrow.RecordBatchReader.from_stream(table.scan())


def _iceberg(files: _LocalFiles) -> "pyarrow.RecordBatchReader":
    import pyarrow
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import ArrowScan, PyArrowFile, PyArrowFileIO, schema_to_pyarrow
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    class OwnFiles(PyArrowFileIO):
        def new_input(self, location: str) -> PyArrowFile:
            """Locations are absolute, and name the ref through which each file was written."""
            names = location.split("/")
            endings = ("/".join(names[start:]) for start in range(len(names)))
            path = files.get(next((name for name in endings if name in files.parts), location))
            return PyArrowFile(location, str(path), pyarrow.fs.LocalFileSystem())

    io, current = OwnFiles(), _current_metadata(files)
    metadata = FromInputFile.table_metadata(io.new_input(current))
    scan = StaticTable(("table",), metadata, current, io, NoopCatalog("none")).scan()
    schema = schema_to_pyarrow(scan.projection(), include_field_ids=False)

    def batches() -> Iterator["pyarrow.RecordBatch"]:
        # One file at a time, or the library would read ahead without bound.
        for task in tasks:
            reader = ArrowScan(metadata, io, scan.projection(), scan.row_filter)
            yield from (batch.cast(schema) for batch in reader.to_record_batches([task]))

    tasks = list(scan.plan_files())
    return pyarrow.RecordBatchReader.from_batches(schema, batches())


def _current_metadata(files: _LocalFiles) -> str:
    """Only a catalog knows for certain. Versions are numbered, and start again if a table is made anew."""

    @cache
    def about(name: str) -> _Version:
        data = files.get(name).read_bytes()
        metadata = json.loads(gzip.decompress(data) if ".gz" in name else data)
        is_blank = not (metadata.get("snapshots") or metadata.get("metadata-log"))
        return _Version(metadata.get("table-uuid"), metadata["last-updated-ms"], is_blank)

    names = [name for name in files.parts if log_format(name) == "iceberg"]
    numbers = {int(found[1]): name for name in names if (found := _ICEBERG_VERSION.match(name))}
    # Writers may delete old versions, so the numbers of two tables need not repeat.
    if len(numbers) == len(names):
        first, last = numbers[min(numbers)], numbers[max(numbers)]
        if about(first).table == about(last).table:
            return last
    names.sort(key=lambda name: (about(name).updated_ms, name), reverse=True)
    # `create_table_if_not_exists` leaves an empty first version beside a table that does exist.
    current = next((name for name in names if not about(name).is_blank), names[0])
    if current != names[0]:
        said = (
            f"{files.label} was read without its newest version, the empty {printable(names[0])}, which a "
            "refused attempt to create it leaves; if it was dropped and created again, it has no rows"
        )
        files.notes.append(Note(said))
    return current
