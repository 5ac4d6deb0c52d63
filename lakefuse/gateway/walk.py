"""A bucket's keys in S3's order, which sorts whole keys where trees sort names."""

import errno
import os
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from lakefuse.errors import InvalidValue, LakeError
from lakefuse.fs.info import Info
from lakefuse.fs.shared import SharedFiles
from lakefuse.gateway.buckets import MAX_KEY, Bucket
from lakefuse.gateway.errors import S3Error
from lakefuse.names import CONTROL_DIRECTORY

ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

Listed = tuple[bytes, Info | None]
"""A key with what it holds, or a common prefix."""


class Walk:
    def __init__(
        self, files: SharedFiles, bucket: Bucket, prefix: bytes, delimiter: bytes, after: bytes,
        *, is_probe: bool = False,
    ) -> None:  # fmt: skip
        """A probe only asks whether anything is there, so it is no input of its job."""
        self._files, self._bucket, self._is_probe = files, bucket, is_probe
        self._prefix, self._delimiter, self._after = prefix, delimiter, after

    def __iter__(self) -> Iterator[Listed]:
        directory = self._prefix[: self._prefix.rfind(b"/") + 1]
        try:
            # A listing that lacked another gateway's writes would make a job's committer drop them.
            self._files.catch_up(self._location(directory))
            self._files.looks_again = False
            info = self._files.stat(self._location(directory))
        except (S3Error, InvalidValue):
            return  # No path starts like this.
        except LakeError as error:
            if error.errno in ABSENT:
                return
            raise
        last = self._after
        for key, found in self._keys(directory, info) if info.kind == "directory" else ():
            end = key.find(self._delimiter, len(self._prefix)) if self._delimiter else -1
            listed = (key, found) if end < 0 else (key[: end + len(self._delimiter)], None)
            if listed[0] > last:
                last = listed[0]
                yield listed

    def _location(self, directory: bytes) -> bytes:
        return self._bucket.address(directory).location if directory else self._bucket.location

    def _keys(self, directory: bytes, info: Info) -> Iterator[tuple[bytes, Info]]:
        starts = self._prefix[len(directory) :]
        after = self._after[len(directory) :] if self._after.startswith(directory) else b""
        if not after and self._after > directory:
            return
        is_empty = True
        for name, child in _in_key_order(self._children(directory, starts, after.partition(b"/")[0])):
            key, is_empty = directory + name, False
            if child.kind == "symlink":
                yield from self._linked_file(key)
            elif child.kind == "file" or self._delimiter == b"/" or len(key) >= MAX_KEY:
                yield key, child
            else:
                try:
                    yield from self._keys(key, child)
                except LakeError as error:
                    if error.errno not in (*ABSENT, errno.EACCES):
                        raise
        if is_empty and not (starts or after) and directory.count(b"/") > (not self._bucket.ref):
            yield directory, info

    def _children(self, directory: bytes, starts: bytes, after: bytes) -> Iterator[tuple[bytes, Info]]:
        """In the order of their names, from the first that can hold a key beyond `after`."""
        location = self._location(directory)
        if not directory and not self._bucket.ref:
            refs = (
                (os.fsencode(one.name[1:]), one) for one in self._files.list(location) if one.name[0] == "@"
            )
            return (ref for ref in refs if ref[0].startswith(starts))
        first = max(starts, after)
        # The directory `a` has keys beyond `a-b`, though its name comes first.
        stems = (first[:end] for end in range(1, len(first) + 1) if first[end : end + 1] < b"/")
        earlier = (
            (name, info)
            for name in stems
            if name.startswith(starts) and name not in (b".", b"..", CONTROL_DIRECTORY)
            if (info := self._stat(location + b"/" + name, follow=False))
        )
        listed = self._files.list_known(location, first, None if self._is_probe else starts)
        later = ((os.fsencode(one.name), one) for one in listed)
        return chain(earlier, takewhile(lambda one: one[0].startswith(starts), later))

    def _linked_file(self, key: bytes) -> Iterator[tuple[bytes, Info]]:
        """Links to directories are left out, since they can form a loop."""
        info = self._stat(self._location(key), follow=True)
        if info and info.kind == "file":
            yield key, info

    def _stat(self, location: bytes, follow: bool) -> Info | None:
        try:
            return self._files.stat(location, follow=follow)
        except LakeError as error:
            if error.errno in (*ABSENT, errno.EACCES, errno.EINVAL, errno.ENAMETOOLONG):
                return None
            raise


def _in_key_order(children: Iterable[tuple[bytes, Info]]) -> Iterator[tuple[bytes, Info]]:
    """A directory's name gains its slash, and waits for the names that then come before it."""
    waiting: list[tuple[bytes, Info]] = []
    for name, info in children:
        while waiting and waiting[-1][0] < name:
            yield waiting.pop()
        if info.kind == "directory":
            waiting.append((name + b"/", info))
        else:
            yield name, info
    yield from reversed(waiting)
