"""What a row merge needs of each format: to read single rows of a file, and to write an edited copy."""

import gzip
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from lakefuse.tables.engine import Engine
from lakefuse.tables.formats.scan import FileScan
from lakefuse.tables.merging.cells import MergedColumns, Picks, Row
from lakefuse.tables.source import TablePart


class MergeInput(ABC):
    """One file of one version. Its rows are numbered from 0, as the loaded table has them."""

    def __init__(self, engine: Engine, part: TablePart, label: str, scan: FileScan, rows: int) -> None:
        self.engine = engine
        self.name = part.name
        self.partition = part.partition
        self.label = label
        self.scan = scan
        self.rows = rows
        assert scan.file is not None
        self.path = scan.file.path

    @property
    def columns(self) -> tuple[str, ...] | None:
        return tuple(field.name for field in self.scan.fields)

    @property
    def numbering(self) -> str | None:
        """The column that only numbers its rows, as pandas and R write by default."""
        return None

    def is_redescribed(self, versions: "Versions") -> bool:
        """Whether the source changed its types or metadata, so that it is written even if no row changes."""
        return False

    def shown(self, value: str | None) -> str | None:
        """A row's value as `compare` shows it."""
        return value

    @abstractmethod
    def release(self) -> None:
        """Give up the memory and descriptors that reading took. It may be read again."""

    @abstractmethod
    def output(self, layout: MergedColumns, versions: "Versions", is_new: bool) -> "MergeOutput":
        """A file written as this one is. Unless it `is_new`, it starts with this one's rows."""


Versions = tuple[MergeInput | None, MergeInput | None, MergeInput | None]
"""One file as the base, dest and source have it."""


class MergeOutput(ABC):
    """Goes once through the rows of `model`, keeping or skipping each, with new rows in between."""

    def __init__(self, model: MergeInput, layout: MergedColumns, is_new: bool) -> None:
        self.model = model
        self.layout = layout
        self.rows = 0
        self._next = 0
        self._end = 0 if is_new else model.rows

    def keep_until(self, number: int | None) -> None:
        """Keep the model's rows before this one, or all that are left."""
        stop = self._end if number is None else number
        if stop > self._next:
            self._keep(self._next, stop)
            self.rows += stop - self._next
            self._next = stop

    def skip(self) -> None:
        self._next += 1

    def add(self, row: Picks | tuple[MergeInput, int]) -> None:
        self.rows += 1
        if isinstance(row, tuple):
            self._copy(*row)
        else:
            self._write(row)

    def finish(self) -> Path:
        self.keep_until(None)
        path = self._finish()
        if not self.model.name.lower().endswith(".gz"):
            return path
        packed = self.model.engine.new_file()
        with (
            path.open("rb") as plain,
            packed.open("wb") as file,
            gzip.GzipFile("", "wb", 6, file, mtime=0) as stream,
        ):
            shutil.copyfileobj(plain, stream)
        return packed

    @abstractmethod
    def read(self, file: MergeInput, numbers: Sequence[int]) -> list[Row]:
        """Rows of any version, with values that can be compared with the others'."""

    @abstractmethod
    def can_copy(self, file: MergeInput, number: int, replaced: int | None) -> bool:
        """Whether a row can be taken whole, in place of the model's row `replaced`."""

    @abstractmethod
    def _keep(self, start: int, stop: int) -> None: ...

    @abstractmethod
    def _copy(self, file: MergeInput, number: int) -> None: ...

    @abstractmethod
    def _write(self, picks: Picks) -> None: ...

    @abstractmethod
    def _finish(self) -> Path: ...
