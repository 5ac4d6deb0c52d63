"""Which files make up a table, decided from names alone."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote

from lakefuse.tables.errors import NotATable, printable, reading
from lakefuse.tables.options import ReadOptions, TableSettings

_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}
# Spark gives these suffixes to its JSON Lines and text output, but most files that bear them are no tables.
_UNCERTAIN = ("", ".json", ".txt")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_COMPRESSED = (".zst", ".bz2", ".xz", ".lz4", ".snappy", ".deflate", ".zip")

LogFormat = Literal["delta", "iceberg", "hudi"]
LOG_DIRECTORIES: dict[str, LogFormat] = {"_delta_log": "delta", ".hoodie": "hudi"}

TableLocation = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def _suffix(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def format_of(name: str) -> str | None:
    return _FORMATS.get(_suffix(name))


def is_table_name(name: str) -> bool:
    return format_of(name) is not None


def is_piece_name(path: str) -> bool:
    """Whether it is named as Spark and Hive name each of the files that make up one table."""
    *directories, name = path.split("/")
    if name.startswith("part-"):
        return is_table_name(name) or _suffix(name) in ("", ".json")
    is_partitioned = bool(directories) and "=" in directories[-1]
    return is_partitioned and not is_bookkeeping(name) and (is_table_name(name) or not _suffix(name))


def is_under_partitions(path: str) -> bool:
    """Whether every directory on its way is named `column=value`."""
    return all("=" in directory for directory in path.split("/")[:-1])


def holds_unreadable_rows(path: str) -> bool:
    """Whether it is named as a table, or a piece of one, in a format or compression that has no reader."""
    name = PurePosixPath(path.lower())
    if name.suffix in _COMPRESSED:
        return is_table_name(name.stem) or is_piece_name(str(name.with_suffix("")))
    return name.suffix in (".orc", ".avro") and is_piece_name(str(name.with_suffix(".parquet")))


def log_format(path: str) -> LogFormat | None:
    """What kind of table a directory is, if this path within it belongs to a log of the live files."""
    top, _, rest = path.partition("/")
    if top == "metadata" and "/" not in rest and rest.removesuffix(".gz").endswith(".metadata.json"):
        return "iceberg"
    return LOG_DIRECTORIES.get(top) if rest else None


def _is_set_aside(name: str) -> bool:
    """Bookkeeping by its first character, but a table by its suffix."""
    return name.startswith("_") and is_table_name(name)


def is_bookkeeping(name: str) -> bool:
    """Hadoop's convention, which covers _SUCCESS, _temporary and checksum files."""
    return name.startswith((".", "_")) and "=" not in name


@dataclass(frozen=True)
class Blocks:
    """The bytes of a file that has no local path. They are asked for only if the file has to be read."""

    read: Callable[[], Iterable[bytes]]


@dataclass(frozen=True)
class LoggedFiles:
    """All files of a Delta or Iceberg table. Only its log tells which rows count, so they are read as one."""

    format: LogFormat
    parts: tuple["TablePart", ...]


@dataclass(frozen=True)
class TablePart:
    """One file, or all that a log joins."""

    name: str
    content: Path | Blocks | LoggedFiles
    content_id: str | None = None

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that the file's `column=value` directories give to each of its rows."""
        pairs = (directory.partition("=") for directory in printable(self.name).split("/")[:-1])
        return {
            unquote(column, errors="backslashreplace"): (
                None if value in ("", _NULL_PARTITION) else unquote(value, errors="backslashreplace")
            )
            for column, equals, value in pairs
            if column and equals
        }


@dataclass(frozen=True)
class Table:
    """A file, or a directory of files. `name` is how messages refer to it."""

    name: str
    parts: tuple[TablePart, ...]
    directory: bool = False
    set_aside: tuple[str, ...] = ()  # Tables in the directory whose names start with an underscore.
    partial: bool = False  # The directory has files that this user may not see.
    key: tuple[str, ...] = ()  # As declared.
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def log_format(self) -> LogFormat | None:
        content = self.parts[0].content if self.parts else None
        return content.format if isinstance(content, LoggedFiles) else None

    def settings_path(self, path: bytes) -> bytes:
        """What to look up in the settings for a table at `path`, since a glob may name only its files."""
        first = self.data_parts()[:1] if self.directory else ()
        return os.path.join(path, *(os.fsencode(part.name) for part in first))

    def declared(self, settings: TableSettings) -> "Table":
        return replace(self, key=settings.key, options=settings.options)

    @classmethod
    def file(cls, name: str, content: Path | Blocks, content_id: str | None = None) -> "Table":
        return cls(name, (TablePart(name.rpartition("/")[2], content, content_id),))

    @classmethod
    def of(cls, name: str, parts: Iterable[TablePart]) -> "Table":
        parts = sorted(parts, key=lambda part: part.name)
        # A Delta table may keep Iceberg's metadata too, for other readers.
        if logs := sorted(filter(None, (log_format(part.name) for part in parts))):
            return cls(name, (_logged(name, logs[0], tuple(parts)),))
        kept, set_aside = [], []
        for part in parts:
            names = part.name.split("/")
            for depth in range(1, len(names) - 1):
                if log := log_format("/".join(names[depth:])):
                    inner = printable("/".join(names[:depth]))
                    raise NotATable(
                        f"{printable(name)} holds the {log.title()} table {inner}",
                        hint="give the directory of that table",
                    )
            if not any(map(is_bookkeeping, names)):
                kept.append(part)
            elif _is_set_aside(names[-1]):
                set_aside.append(part.name)
        return cls(name, tuple(kept), directory=True, set_aside=tuple(set_aside))

    @classmethod
    def at(
        cls,
        path: TableLocation,
        *,
        name: str | None = None,
        content_ids: Mapping[str, str | None] | None = None,
        follow_links: bool = True,
    ) -> "Table":
        root = Path(os.fsdecode(path))
        name = name or str(root)
        with reading(printable(name)):
            if not follow_links and root.is_symlink():
                raise NotATable(f"{printable(name)} is a symbolic link")
            root.stat()
            if not root.is_dir():
                return cls(name, (TablePart(root.name, root),))
            files = {str(file.relative_to(root)): file for file in _walk(root, follow_links, ())}
        return cls.of(
            name, (TablePart(one, file, (content_ids or {}).get(one)) for one, file in files.items())
        )

    def label(self, part: TablePart) -> str:
        """How messages refer to one of its files."""
        return printable(f"{self.name.rstrip('/')}/{part.name}" if self.directory else self.name)

    def data_parts(self) -> tuple[TablePart, ...]:
        """Its files, without the likes of a README that lies among them."""
        if not self.directory:
            return self.parts
        certain = any(is_table_name(part.name) for part in self.parts)
        return tuple(
            part
            for part in self.parts
            if is_table_name(part.name)
            or is_piece_name(part.name)
            or (_suffix(part.name) in _UNCERTAIN and (part.partition or not certain))
        )

    def omissions(self) -> list[str]:
        """A note for each thing in the directory that gives the table no rows."""
        hidden = f"{printable(self.name)} has files that you may not read, which were left out"
        notes = [hidden] if self.partial else []
        kept = {part.name for part in self.data_parts()}
        notes += [
            f"{self.label(part)} is not a table, and was left out"
            for part in self.parts
            if part.name not in kept
        ]
        return notes + [
            f"{self.label(TablePart(name, Path()))} was left out, since its name starts with _"
            for name in self.set_aside
        ]


TableSource = Table | TableLocation


def as_table(source: TableSource) -> Table:
    return source if isinstance(source, Table) else Table.at(source)


def is_table(table: Table) -> bool:
    fitting = (is_table_name(part.name) and is_under_partitions(part.name) for part in table.parts)
    return bool(table.log_format) or (bool(table.parts) and all(fitting))


def belongs_in_table(name: str) -> bool:
    """Whether a directory with this file may be one table. Plain CSV files are more often a table each."""
    try:
        table = Table.of("", [TablePart(name, Path())])
    except NotATable:
        return False
    return not table.parts or (
        not table.log_format and (is_table(table) and ("/" in name or name.startswith("part-")))
    )


def _logged(name: str, format: LogFormat, parts: tuple[TablePart, ...]) -> TablePart:
    if format == "hudi":
        raise NotATable(
            f"{printable(name)} is a Hudi table, whose files include rows that it has deleted",
            hint="export the version that you want as Parquet",
        )
    listing = [(part.name, part.content_id) for part in parts]
    content_id = hashlib.sha256(ascii(listing).encode()).hexdigest() if all(id for _, id in listing) else None
    return TablePart("", LoggedFiles(format, parts), content_id)


def _walk(
    directory: Path, follow_links: bool, above: tuple[tuple[int, int], ...], in_log: bool = False
) -> Iterator[Path]:
    status = directory.stat()
    identity = (status.st_dev, status.st_ino)
    if identity in above:
        raise NotATable(f"{printable(str(directory))} is a symbolic link to a directory above it")
    with os.scandir(directory) as listing:
        entries = list(listing)
    for entry in entries:
        is_log = in_log or entry.name in LOG_DIRECTORIES
        if is_bookkeeping(entry.name) and not is_log and not (_is_set_aside(entry.name) and entry.is_file()):
            continue
        if entry.is_symlink() and not follow_links:
            raise NotATable(f"{printable(entry.name)} is a symbolic link")
        if entry.is_dir():
            yield from _walk(Path(entry.path), follow_links, (*above, identity), is_log)
        elif entry.is_file() or entry.is_symlink():
            yield Path(entry.path)
