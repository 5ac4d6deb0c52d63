"""A DuckDB connection with bounded memory, and a scratch directory that lasts as long."""

import itertools
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakefuse.errors import InvalidValue, LakeError, NoSpace
from lakefuse.platform.processes import usable_processors

if TYPE_CHECKING:
    import duckdb

# DuckDB spills to disk beyond this. The rest of 1 GiB is for what it does not count, and for Python.
_MEMORY = "600MiB"
_MAX_THREADS = 4  # Each thread needs its own buffers from that memory.


class Rejected(LakeError):
    """DuckDB refused the data. The reader of each format turns this into a message that names the file."""


def literal(text: str | None) -> str:
    """Text as SQL. In hexadecimal, nothing in it can be syntax."""
    if text is None:
        return "NULL::VARCHAR"
    return f"decode(unhex('{text.encode(errors='backslashreplace').hex()}'))"


def paging(limit: int | None, offset: int) -> str:
    if offset < 0 or (limit is not None and limit < 0):
        raise InvalidValue("a limit or an offset cannot be negative")
    most = 1 << 60
    clause = "" if limit is None else f"LIMIT {min(limit, most):d}"
    return f"{clause} OFFSET {min(offset, most):d}" if offset else clause


class Engine:
    """Users' names never reach SQL: columns go by number, and files by a link in the scratch directory."""

    def __init__(self, scratch: Path, ordered: bool) -> None:
        self._scratch = scratch
        self._ordered = ordered
        self._connection = _connect(scratch, ordered)
        self._numbers = itertools.count()
        self._querying = threading.Lock()
        """Threads may share it, but a connection holds one result at a time."""

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def new_file(self) -> Path:
        return self._scratch / self.new_name()

    def copy(self, blocks: Iterable[bytes]) -> Path:
        path = self.new_file()
        with path.open("wb") as file:
            file.writelines(blocks)
        return path

    def file(self, path: Path) -> str:
        """SQL that names this file alone, though its name be a glob pattern or not UTF-8."""
        link = self.new_file()
        link.symlink_to(path.absolute())
        return literal(str(link))

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        import duckdb

        try:
            with self._querying:
                return self._connection.execute(sql).fetchall()
        except duckdb.OutOfMemoryException as error:
            raise LakeError(
                f"out of memory: {self._cause(error)}",
                hint="allow more, as with LAKEFUSE_TABLE_MEMORY=8GiB, or point TMPDIR at a larger disk",
            ) from error
        except duckdb.Error as error:
            cause = self._cause(error)
            if "No space left" in cause:
                raise NoSpace(cause, hint="point TMPDIR at a larger disk") from error
            if isinstance(error, duckdb.IOException):
                raise LakeError(cause) from error
            raise Rejected(cause) from error
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            raise

    def count(self, sql: str) -> int:
        return int(self.rows(sql)[0][0] or 0)

    def exists(self, clauses: str) -> bool:
        """Whether a query, given from its FROM on, has any row."""
        return bool(self.rows(f"SELECT 1 {clauses} LIMIT 1"))

    def store(self, query: str) -> str:
        """Keeps a query's result, and returns the name of its table."""
        name = self.new_name()
        self.rows(f"CREATE TABLE {name} AS {query}")
        return name

    def discard(self, table: str) -> None:
        """Drops a table and every scratch file, which no scan that is yet to run may need."""
        self.rows(f"DROP TABLE {table}")
        for path in self._scratch.glob("t*"):
            path.unlink()

    def keep_only(self, table: str) -> None:
        """Ends every other table. DuckDB gives their memory back to the system only when it closes."""
        path = literal(str(self.new_file()))
        self.rows(f"COPY {table} TO ({path}) (FORMAT parquet)")
        self.close()
        self._connection = _connect(self._scratch, self._ordered)
        self.rows(f"CREATE TABLE {table} AS FROM read_parquet({path}, hive_partitioning = false)")

    def close(self) -> None:
        self._connection.close()

    def _cause(self, error: Exception) -> str:
        line = str(error).partition("\n")[0]
        return line.partition(" Error: ")[2].replace(f"{self._scratch}/", "") or line


@contextmanager
def open_engine(*, ordered: bool = True) -> Iterator[Engine]:
    """Loading takes half the time if tables need not keep their rows in the order of the files."""
    with (
        tempfile.TemporaryDirectory(prefix="lakefuse-tables-") as scratch,
        closing(Engine(Path(scratch), ordered)) as engine,
    ):
        yield engine


def _connect(scratch: Path, ordered: bool) -> "duckdb.DuckDBPyConnection":
    import duckdb

    memory = os.environ.get("LAKEFUSE_TABLE_MEMORY", _MEMORY)
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "memory_limit": memory,
        "preserve_insertion_order": ordered,
        "temp_directory": f"{scratch}/spill",
        "threads": min(usable_processors(), _MAX_THREADS),
    }
    try:
        connection = duckdb.connect(config=settings)
    except duckdb.Error as error:
        raise LakeError(f"cannot start DuckDB with a memory limit of {memory!r}: {error}") from error
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
