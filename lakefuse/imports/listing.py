"""Turn the listing of an import's source into directories of files, and say which keys do not fit."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, InvalidValue, NotFound
from lakefuse.history.events import Access
from lakefuse.imports.sources import SourceLocation
from lakefuse.names import MAX_FILE_NAME
from lakefuse.platform.mounts import renumbering_devices
from lakefuse.policy.access import mode_admits
from lakefuse.storage import Listed
from lakefuse.storage.local import LocalStorage, version_of

_MAX_DEPTH = 100
_BATCH = 1000
"""As many as S3 lists on a page."""
_BROWSE = os.R_OK | os.X_OK


class Skipped(NamedTuple):
    key: str
    reason: str


@dataclass(slots=True)
class Folder:
    """One directory of the source. Names are spelled as `os.fsdecode` would."""

    mode: int = 0o755
    files: dict[str, Listed] = field(default_factory=dict)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    """Of the files whose mode is not 0o644."""
    unreadable: set[str] = field(default_factory=set)
    """Names that cannot be read for this import. They have not gone."""

    def leave_unread(self, key: str) -> None:
        *above, name = key.split("/")
        folder = self
        for one in above:
            folder = folder.folders[one]
        del folder.files[name]
        folder.unreadable.add(name)

    def every_file(self) -> Iterator[Listed]:
        yield from self.files.values()
        for folder in self.folders.values():
            yield from folder.every_file()


class SourceListing(NamedTuple):
    root: Folder
    skipped: list[Skipped]


ListedDirectories = dict[str, dict[str, Listed]]
"""Files by name, by the key of their folder."""


def list_source(
    place: SourceLocation, reader: Caller | None, on_batch: Callable[[ListedDirectories, int], None]
) -> SourceListing:
    """Reads no content. `reader` is the importing user, unless that is the daemon's own.

    `on_batch` gets the files as they are found, with their number so far.
    """
    builder = _ListingBuilder(on_batch)
    if isinstance(place.storage, LocalStorage):
        _list_directory(builder, place, place.storage, reader)
    else:
        _list_bucket(builder, place)
    return builder.finish()


def _list_bucket(builder: "_ListingBuilder", place: SourceLocation) -> None:
    start = len(place.prefix)
    excluded = tuple(f"{key}/" for key in place.excluded)
    found = False
    for listed in place.storage.list(place.prefix):
        found = True
        if listed.key.startswith(excluded):
            continue
        key = listed.key[start:]
        if listed.size == 0 and listed.key.endswith("/"):
            # Consoles and Hadoop write such a marker for a directory.
            builder.add_folder(key)
        else:
            builder.add_file(key, listed)
    if not found:
        raise NotFound(f"{place.url}/ holds no objects", hint="name a bucket or a prefix, not one object")


def _list_directory(
    builder: "_ListingBuilder", place: SourceLocation, storage: LocalStorage, reader: Caller | None
) -> None:
    def readable(status: os.stat_result, wanted: int) -> bool:
        return reader is None or mode_admits(
            Access(status.st_mode, status.st_uid, status.st_gid), reader, wanted
        )

    inside = Path(place.prefix)
    for directory in (*reversed(inside.parents), inside):
        try:
            status = Path(storage.url, directory).stat()
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f"{place.url} does not exist") from None
        except OSError as error:
            raise AccessDenied(f"cannot list {place.url}: {error.strerror}") from error
        if not stat.S_ISDIR(status.st_mode):
            raise InvalidValue(f"{place.url} is not a directory", hint="copy a single file in with cp")
        if not readable(status, _BROWSE if directory == inside else os.X_OK):
            raise AccessDenied(f"you may not read {place.url}")
    # Nobody else can read a directory of mode 755 that lies in a private home.
    is_reachable = all(above.stat().st_mode & 0o011 == 0o011 for above in Path(place.url).parents)
    builder.add_folder("", _folder_mode(status.st_mode if is_reachable else 0))

    start = len(place.prefix)
    prune, renumbered = set(place.excluded), renumbering_devices()
    for full_key, status in storage.walk(place.prefix, prune):
        key, mode = full_key[start:], status.st_mode
        # The copy has another owner and group, so it is either as public as the source, or private.
        if stat.S_ISREG(mode) and readable(status, os.R_OK):
            listed = Listed(full_key, status.st_size, status.st_mtime_ns, version_of(status, renumbered))
            shared = 0o755 if mode & stat.S_IXUSR else 0o644
            builder.add_file(key, listed, shared if mode & 0o044 == 0o044 else shared & 0o700)
        elif full_key in prune:
            continue
        elif stat.S_ISDIR(mode) and readable(status, _BROWSE):
            if not builder.add_folder(f"{key}/", _folder_mode(mode)):
                prune.add(full_key)
        else:
            prune.add(full_key)
            if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
                builder.add_unreadable(key)
            else:
                builder.skipped.append(Skipped(key, "it is a symbolic link or a special file"))


def _folder_mode(mode: int) -> int:
    return 0o755 if mode & 0o055 == 0o055 else 0o700


class _ListingBuilder:
    def __init__(self, on_batch: Callable[[ListedDirectories, int], None]) -> None:
        self._on_batch = on_batch
        self._batch: ListedDirectories = defaultdict(dict)
        self._count = 0
        self.skipped: list[Skipped] = []
        self._folders = {"": Folder()}
        """By key, with its final slash."""

    def add_file(self, key: str, listed: Listed, mode: int = 0o644) -> None:
        cut = key.rfind("/") + 1
        above, name = key[:cut], key[cut:]
        folder = _fault(name) or self._folders.get(above) or self._folder(above)
        if isinstance(folder, str):
            self.skipped.append(Skipped(key, folder))
        else:
            folder.files[name] = self._batch[above][name] = listed
            if mode != 0o644:
                folder.modes[name] = mode
        self._count += 1
        if not self._count % _BATCH:
            self._hand_over()

    def add_unreadable(self, key: str) -> None:
        cut = key.rfind("/") + 1
        self._folders[key[:cut]].unreadable.add(key[cut:])
        self.skipped.append(Skipped(key, "you may not read it"))

    def _hand_over(self) -> None:
        batch, self._batch = self._batch, defaultdict(dict)
        self._on_batch(batch, self._count)

    def add_folder(self, key: str, mode: int = 0o755) -> bool:
        folder = self._folder(key)
        if isinstance(folder, str):
            self.skipped.append(Skipped(key, folder))
            return False
        folder.mode = mode
        return True

    def finish(self) -> SourceListing:
        self._hand_over()
        for key, folder in self._folders.items():
            for name in folder.folders.keys() & folder.files.keys():
                del folder.files[name]
                self.skipped.append(Skipped(key + name, "other keys use it as a directory"))
        return SourceListing(self._folders[""], sorted(self.skipped))

    def _folder(self, key: str) -> Folder | str:
        """The folder, made if need be, or the reason why there can be none."""
        names = key.split("/")[:-1]
        if len(names) > _MAX_DEPTH:
            return f"it is more than {_MAX_DEPTH} directories deep"
        if fault := next(filter(None, map(_fault, names)), None):
            return fault
        folder, reached = self._folders[""], ""
        for name in names:
            reached += f"{name}/"
            if name not in folder.folders:
                folder.folders[name] = self._folders[reached] = Folder()
            folder = folder.folders[name]
        return folder


_RESERVED = {
    "": "it has an empty name",
    ".": "it has '.' as a name",
    "..": "it has '..' as a name",
}


def _fault(name: str) -> str | None:
    if "\0" in name:
        return "it has a NUL in a name"
    if len(name) * 4 > MAX_FILE_NAME and len(os.fsencode(name)) > MAX_FILE_NAME:
        return f"it has a name of more than {MAX_FILE_NAME} bytes"
    return _RESERVED.get(name)
