"""A `lakefuse://` path as an object, with the everyday methods of `pathlib.Path`."""

import errno
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import total_ordering
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Any

from lakefuse.errors import FileError, InvalidValue, LakeError
from lakefuse.fs.os_errors import OsErrors
from lakefuse.session.places import Place
from lakefuse.session.urls import Direct, is_url

if TYPE_CHECKING:
    from lakefuse.fs.shared import SharedFiles


@total_ordering
class LakePath:
    """`str()` gives the URL. It is no `os.PathLike`, which `open` and `os` would take for a local path."""

    def __init__(self, place: Place) -> None:
        assert isinstance(place.session, Direct)
        self.place = place
        self._session = place.session
        self._below = place.below_top

    @property
    def _files(self) -> "SharedFiles":
        return self._session.files

    def __str__(self) -> str:
        return str(self.place)

    def __repr__(self) -> str:
        return f"LakePath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LakePath) and self.place == other.place

    def __lt__(self, other: "LakePath") -> bool:
        return self._pure < other._pure

    def __hash__(self) -> int:
        return hash(self.place)

    def __truediv__(self, below: str | os.PathLike[str]) -> "LakePath":
        with OsErrors(self):
            if os.path.isabs(below) or is_url(below):
                raise InvalidValue(f"{below} is not a relative path")
            return LakePath(self._session.locate(f"{self}/{os.fspath(below)}"))

    def joinpath(self, *names: str | os.PathLike[str]) -> "LakePath":
        return self / PurePosixPath(*names)

    @property
    def _pure(self) -> PurePosixPath:
        return PurePosixPath(os.fsdecode(self._below))

    @property
    def name(self) -> str:
        return self._pure.name

    @property
    def stem(self) -> str:
        return self._pure.stem

    @property
    def suffix(self) -> str:
        return self._pure.suffix

    @property
    def parent(self) -> "LakePath":
        return LakePath(Place.of(self._session, os.path.dirname(self._below)))

    def with_name(self, name: str) -> "LakePath":
        return self.parent / self._pure.with_name(name).name

    def with_suffix(self, suffix: str) -> "LakePath":
        return self.parent / self._pure.with_suffix(suffix).name

    def relative_to(self, other: "LakePath") -> PurePosixPath:
        return self._pure.relative_to(other._pure)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        with OsErrors(self):
            info = self.place.stat(follow=follow_symlinks)
        fields = info.mode, 0, 0, 1, info.uid, info.gid, info.size, *[info.mtime_ns // 10**9] * 3
        return os.stat_result(fields, {"st_mtime": info.mtime_ns / 1e9, "st_mtime_ns": info.mtime_ns})

    def _kind(self, *, follow: bool = True) -> str | None:
        with OsErrors(self):
            files = self._files  # A store that holds no lake is an error, and not a missing file.
            try:
                return files.stat(self._below, follow=follow).kind
            except LakeError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    raise
                return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def is_symlink(self) -> bool:
        return self._kind(follow=False) == "symlink"

    def iterdir(self) -> Iterator["LakePath"]:
        with OsErrors(self):
            yield from (self / info.name for info in self.place.list())

    def glob(self, pattern: str) -> Iterator["LakePath"]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            yield from self.glob(rest) if rest else [self]
        with OsErrors(self):
            for info in self.place.list() if self.is_dir() else ():
                if first == "**":
                    yield from (self / info.name).glob(pattern) if info.kind == "directory" else ()
                elif fnmatchcase(info.name, first):
                    yield from (self / info.name).glob(rest) if rest else [self / info.name]

    def rglob(self, pattern: str) -> Iterator["LakePath"]:
        return self.glob(f"**/{pattern}")

    def open(
        self, mode: str = "r", buffering: int = -1, encoding: str | None = None, errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:  # fmt: skip
        from lakefuse.fs.draft_file import TextFile  # Too slow to load for a program that uses a mount.

        with OsErrors(self):
            file = self._files.open(self._below, mode)
        return file if "b" in mode else TextFile(file, encoding, errors, newline)

    def read_bytes(self) -> bytes:
        with OsErrors(self):
            return self._files.read_bytes(self._below)

    def read_text(self, encoding: str | None = None, errors: str | None = None) -> str:
        with self.open("r", encoding=encoding, errors=errors) as file:
            return str(file.read())

    def write_bytes(self, data: bytes) -> int:
        with self.open("wb") as file:
            return file.write(data)

    def write_text(
        self, data: str, encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> int:
        with self.open("w", encoding=encoding, errors=errors, newline=newline) as file:
            return file.write(data)

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        """Missing parents are made in any case, as for every write through a URL."""
        with OsErrors(self):
            self._session.mkdir(self.place, mode & ~0o022, exist_ok=exist_ok)

    def unlink(self, missing_ok: bool = False) -> None:
        with OsErrors(self):
            kind = self._kind(follow=False)
            if kind == "directory":
                raise FileError(errno.EISDIR)
            if kind or not missing_ok:
                self._files.remove(self._below)

    def rmdir(self) -> None:
        with OsErrors(self):
            if self.place.stat(follow=False).kind != "directory":
                raise FileError(errno.ENOTDIR)
            self._files.remove(self._below)

    def rename(self, target: "LakePath | str") -> "LakePath":
        with OsErrors(self):
            new = target if isinstance(target, LakePath) else LakePath(self._session.locate(target))
            if new._session != self._session:
                raise FileError(errno.EXDEV)
            self._files.rename(self._below, new._below)
        return new

    replace = rename
