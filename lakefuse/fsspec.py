"""The fsspec file system for `lakefuse://`, through which pandas, pyarrow, DuckDB, Dask and xarray work."""

import errno
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from glob import has_magic
from typing import Any, BinaryIO, cast

from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.core import get_compression

from lakefuse.errors import FileError, InvalidValue
from lakefuse.fs.draft_file import CompressedDraft, DraftFile, TextFile
from lakefuse.fs.info import Info
from lakefuse.fs.os_errors import OsErrors
from lakefuse.fs.shared import SharedFiles
from lakefuse.session import copying
from lakefuse.session.places import Place
from lakefuse.session.urls import SCHEME, Direct


def _details(name: str, info: Info) -> dict[str, Any]:
    kind = "link" if info.kind == "symlink" else info.kind
    return {
        "name": name, "type": kind, "size": 0 if kind == "directory" else info.size, "mode": info.mode,
        "mtime": info.mtime_ns / 1e9, "content_id": info.content_id, "islink": kind == "link",
    }  # fmt: skip


def _no_transactions() -> InvalidValue:
    return InvalidValue(
        "fsspec's transactions are not supported", hint="use lakefuse.ref(...).transaction(...)"
    )


class LakeFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Paths are `REPO/@REF/PATH`. A write is a shared staged change, and is durable once it is closed."""

    protocol = "lakefuse"
    _extra_tokenize_attributes = ("_environment",)

    class _Environment:
        def __repr__(self) -> str:
            """fsspec reuses an instance for equal arguments, which must not outlast these settings."""
            return repr([os.getcwd(), *map(os.environ.get, ("LAKEFUSE_STORE", "XDG_DATA_HOME"))])

    _environment = _Environment()

    def __init__(
        self, store: str | os.PathLike[str] | None = None, endpoint_url: str | None = None,
        allow_sources: Sequence[str] = (), **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(**options)
        with OsErrors():
            self._session = Direct.of(store, endpoint_url=endpoint_url, allow_sources=allow_sources)

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy uses this store, whatever its own environment names."""
        session = self._session
        return type(self), (session.store, session.endpoint_url, session.allow_sources)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        text = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
        return text.removeprefix(SCHEME).strip("/")

    def _place(self, path: str) -> Place:
        with OsErrors(path):
            if self._intrans:
                raise _no_transactions()  # For every call, since none of them could be undone.
            return self._session.locate(SCHEME + self._strip_protocol(path))

    def _at(self, path: str) -> tuple[SharedFiles, bytes]:
        place = self._place(path)
        with OsErrors(path):
            return cast(Direct, place.session).files, place.below_top

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with OsErrors(path):
            return _details(self._strip_protocol(path), self._place(path).stat())

    def _kind(self, path: str) -> str | None:
        """fsspec's own tests for a path would read an outage as "absent"."""
        self._at(path)  # So would the test below, for a store that holds no lake.
        try:
            return str(self.info(path)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self, path: str, **_: Any) -> bool:
        return self._kind(path) is not None

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def ls(self, path: str, detail: bool = True, catch_up: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            with OsErrors(path):
                files, below = self._at(path)
                infos = files.list(below) if catch_up else files.list_known(below)
                found = [self._listed(f"{path}/{info.name}".lstrip("/"), info) for info in infos]
        except NotADirectoryError:
            found = [self.info(path)]
        return found if detail else [one["name"] for one in found]

    def _listed(self, path: str, info: Info) -> dict[str, Any]:
        """A link to a file is that file. One to a directory stays a link, so that no walk is endless."""
        if info.kind == "symlink":
            with suppress(FileNotFoundError, NotADirectoryError):
                if (target := self.info(path))["type"] == "file":
                    return {**target, "islink": True}
        return _details(path, info)

    def walk(self, path: str, *arguments: Any, **options: Any) -> Iterator[Any]:
        def unless_absent(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        if options.get("catch_up", True):
            with OsErrors(path):
                files, below = self._at(path)
                files.catch_up(below)
        yield from super().walk(path, *arguments, **{"on_error": unless_absent, **options, "catch_up": False})

    def open(
        self, path: str, mode: str = "rb", block_size: Any = None, cache_options: Any = None,
        compression: str | None = None, **options: Any,
    ) -> Any:  # fmt: skip
        """fsspec's own wrappers would stage half a file when a `with` fails, and hide a failed `close`."""
        if "r" in mode and "+" not in mode:
            return super().open(path, mode, compression=compression, **options)
        text = {name: options.pop(name, None) for name in ("encoding", "errors", "newline")}
        name = compression and get_compression(self._strip_protocol(path), compression)
        file = super().open(path, mode.strip("bt") + "b", **options)
        if name:
            file = CompressedDraft(file, compr[name](file, mode=mode.strip("bt+")))
        return file if "b" in mode else TextFile(file, **text)

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: Any) -> BinaryIO:
        with OsErrors(path):
            if not autocommit and mode != "rb":
                raise _no_transactions()
            files, below = self._at(path)
            file = files.open(below, mode)
        size = None if isinstance(file, DraftFile) else cast(Any, file).raw.size
        vars(file).update(fs=self, path=path, size=size)  # As fsspec's own files have.
        return file

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        with self._open(path) as file:
            first, last, _step = slice(start, end).indices(cast(Any, file).size)
            file.seek(first)
            return file.read(max(last - first, 0))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **_: Any) -> None:
        with self._open(path, "xb" if mode == "create" else "wb") as file:
            file.write(value)

    def put_file(
        self, lpath: str, rpath: str, *arguments: Any, mode: str = "overwrite", **options: Any
    ) -> None:
        if mode != "create":
            super().put_file(lpath, rpath, *arguments, **options)
            return
        with open(lpath, "rb") as source, self._open(rpath, "xb") as file:
            file.writelines(iter(lambda: source.read(self.blocksize), b""))

    def mkdir(self, path: str, create_parents: bool = True, exist_ok: bool = False, **_: Any) -> None:
        with OsErrors(path):
            place = self._place(path)
            cast(Direct, place.session).mkdir(place, exist_ok=exist_ok)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """fsspec calls this ahead of each write, where a misspelt name must not make a repo or a branch."""
        if not self._place(path).path:
            self.info(path)
        self.mkdir(path, exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        with OsErrors(path):
            if self.info(path)["type"] != "directory":
                raise FileError(errno.ENOTDIR)
        self.rm_file(path)

    def rm_file(self, path: str, recursive: bool = False) -> None:
        with OsErrors(path):
            files, below = self._at(path)
            files.remove(below, recursive=recursive)

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            super().rm(path, recursive=recursive, maxdepth=maxdepth)
            return
        named = self._strip_protocol(path if isinstance(path, list) else [path])
        found = {one for name in named for one in (self.glob(name) if self._is_pattern(name) else [name])}
        for one in sorted(found, reverse=True):
            self.rm_file(one, recursive)

    def _is_pattern(self, path: str) -> bool:
        return has_magic(path) and not self.exists(path)

    def cp_file(self, path1: str, path2: str, plan: list[Any] | None = None, **_: Any) -> None:
        """With `plan`, it only adds the pair to that."""
        if plan is not None:
            plan.append((self._place(path1), self._place(path2)))
        elif self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            with OsErrors(path1):
                copying.copy(self._place(path1).resolved(), self._place(path2))

    def copy(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: Any = None, **options: Any
    ) -> None:
        if recursive and maxdepth is None and (target := self._whole_target(path1, path2)):
            with OsErrors(path1):
                copying.copy(self._place(path1), target, recursive=True)
        else:
            # By default fsspec would pass over a missing source, and so over a misspelt branch too.
            super().copy(path1, path2, recursive, maxdepth, **{"on_error": "raise", **options})

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: Any = None, **options: Any
    ) -> None:
        """fsspec's own would copy, and then remove whatever matches by then, even the copies."""
        target = self._whole_target(path1, path2) if maxdepth is None else None
        with OsErrors(path1):
            if target and not (self.isdir(path1) and (path1.endswith("/") or self.exists(str(target)))):
                return copying.move(self._place(path1), target)
            plan: list[tuple[Place, Place]] = []
            super().copy(path1, path2, recursive or bool(target), maxdepth, on_error="raise", plan=plan)
            return self._move_each([(old, new) for old, new in plan if old != new])

    def _move_each(self, pairs: list[tuple[Place, Place]]) -> None:
        directories = {old: new for old, new in pairs if old.stat(follow=False).kind == "directory"}
        files = [(old, new) for old, new in pairs if old not in directories]
        for place, count in Counter(place for pair in files for place in pair).items():
            if count > 1:
                raise InvalidValue(f"this move names {place} twice", hint="move the files in separate calls")
        for new in directories.values():
            self.makedirs(str(new), exist_ok=True)
        for old, new in files:
            copying.move(old, new)
        for old in reversed(directories):
            if old.path and old not in directories.values() and not any(old.list()):
                self.rm_file(str(old))

    def _whole_target(self, source: Any, dest: Any) -> Place | None:
        """Where one file or directory goes by fsspec's rules, so that it can go there in one step."""
        if not (isinstance(source, str) and isinstance(dest, str)) or self._is_pattern(source):
            return None
        if not source.endswith("/") and (dest.endswith("/") or self.isdir(dest)):
            dest = f"{dest.rstrip('/')}/{source.rpartition('/')[2]}"
        return self._place(dest)
