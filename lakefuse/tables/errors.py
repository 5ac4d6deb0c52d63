"""Why a file could not be read as a table."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from lakefuse.errors import AccessDenied, InvalidValue, LakeError, NoSpace, NotFound

_UNREADABLE = (
    "in a lake, `log` in the mount's state directory has the cause; "
    "the version may have been purged or have expired; "
    "an imported file needs its source unchanged, and on another machine --allow-source"
)


class TableError(InvalidValue):
    """The content is at fault, so trying again gives the same answer."""


class NotATable(TableError):
    code = "not_a_table"
    hint = "tables are CSV, TSV, Parquet, JSON Lines or xlsx files, directories of them, Delta or Iceberg"


class MalformedTable(TableError):
    code = "malformed_table"

    @classmethod
    def at(cls, file: str, line: int, cause: str, hint: str = "") -> "MalformedTable":
        return cls(f"{file}, line {line}: {cause}", hint=hint, file=file, line=line)


class TableTooLarge(TableError):
    code = "table_too_large"


class UnknownColumn(TableError):
    code = "unknown_column"

    @classmethod
    def among(cls, table: str, name: str, names: Sequence[str]) -> "UnknownColumn":
        close = [other for other in names if other.casefold() == name.casefold()]
        close = close or get_close_matches(name, names, n=1)
        listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed}"
        return cls(f"{table} has no column {name!r}", hint=hint, column=name)


def printable(name: str) -> str:
    """A file name with any bytes that are not UTF-8 spelled as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Reports a failure of the operating system as the LakeError of its kind."""
    try:
        yield
    except OSError as error:
        kinds: dict[int | None, type[LakeError]] = {
            errno.ENOENT: NotFound,
            errno.ENOTDIR: NotFound,
            errno.EACCES: AccessDenied,
            errno.EPERM: AccessDenied,
            errno.ENOSPC: NoSpace,
        }
        kind = kinds.get(error.errno, LakeError)
        # Only through a mount is the cause lost.
        hint = _UNREADABLE if error.errno == errno.EIO and not isinstance(error, LakeError) else None
        raise kind(f"cannot read {name}: {error.strerror or error}", hint=hint) from error
