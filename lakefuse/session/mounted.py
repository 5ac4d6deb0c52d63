"""A session through a mount. Operations run in the daemon, by the private file `MOUNTPOINT/.lakefuse/call`.

The request is written as JSON, and the first read starts it. Lines of JSON come back: progress, then
an answer or an error. The kernel tells the daemon who is calling, so there is nothing to authenticate.
"""

import errno
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

from lakefuse.errors import MountError, error_from_json
from lakefuse.fs.info import Info
from lakefuse.progress import Progress
from lakefuse.session.places import Place


class OsFiles:
    """The files below a directory, through the kernel."""

    def __init__(self, top: Path) -> None:
        self._top = os.fsencode(top)

    def _at(self, path: bytes) -> str:
        return os.fsdecode(os.path.join(self._top, path) if path else self._top)

    def stat(self, path: bytes, *, follow: bool = True) -> Info:
        found, name = os.stat(self._at(path), follow_symlinks=follow), os.fsdecode(os.path.basename(path))
        return Info(name, found.st_mode, found.st_size, found.st_mtime_ns, found.st_uid, found.st_gid)

    def exists(self, path: bytes, *, follow: bool = True) -> bool:
        try:
            self.stat(path, follow=follow)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def list(self, path: bytes) -> Iterator[Info]:
        for name in sorted(os.listdir(os.fsencode(self._at(path)))):
            yield self.stat(os.path.join(path, name), follow=False)

    list_known = list

    def readlink(self, path: bytes) -> bytes:
        return os.readlink(os.fsencode(self._at(path)))

    def open(self, path: bytes, mode: str = "rb") -> BinaryIO:
        return cast(BinaryIO, open(self._at(path), mode))


@dataclass(frozen=True)
class Mounted:
    mountpoint: Path

    @property
    def files(self) -> OsFiles:
        return OsFiles(self.mountpoint)

    def show(self, place: Place) -> str:
        return str(place.location)

    def resolve(self, place: Place) -> Place:
        from lakefuse.session.locating import locate  # It imports this module.

        return locate(os.path.realpath(place.location))

    def exchange(self, request: bytes, progress: Progress | None) -> dict[str, Any]:
        for line in _exchange(self.mountpoint, request):
            message: dict[str, Any] = json.loads(line)
            if "error" in message:
                raise error_from_json(message)
            if "value" in message:
                return message
            if progress is not None:
                progress(*message["progress"])
        raise MountError("the mount gave no answer", hint="see its log")


def _exchange(mountpoint: Path, body: bytes) -> Iterator[bytes]:
    try:
        with open(mountpoint / ".lakefuse/call", "r+b", buffering=0) as channel:
            while body:
                body = body[channel.write(body) :]
            parts: list[bytes] = []
            while data := channel.read(1 << 20):
                *ended, rest = data.split(b"\n")
                for end in ended:
                    if line := b"".join([*parts, end]):
                        yield line
                    parts = []
                parts.append(rest)
    except OSError as error:
        if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
            raise MountError(
                f"the daemon of {mountpoint} has stopped",
                hint="run `lakefuse mount` again; `lakefuse audit` then shows whether an action landed",
            ) from None
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            raise MountError(
                f"no lake is mounted at {mountpoint} any more", hint="run `lakefuse mount` again"
            ) from None
        raise MountError(
            f"cannot reach the mount at {mountpoint}: {os.strerror(error.errno or errno.EIO)}",
            hint="another user's mount admits you only if it has --allow-other",
        ) from None
