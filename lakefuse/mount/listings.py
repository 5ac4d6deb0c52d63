"""A directory while it is open. An offset stands for the name before it, so deleting skips nothing."""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from functools import partial

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken

from lakefuse.blocking import WouldBlock, on_a_thread
from lakefuse.errors import LakeError
from lakefuse.fs.filesystem import FileSystem
from lakefuse.fs.locking import Reading
from lakefuse.fs.open_files import OpenDirectory
from lakefuse.fs.virtual import Virtual
from lakefuse.mount import attributes
from lakefuse.mount.inodes import KernelInodes

_DOTS = (b".", b"..")
_SPARE_OFFSETS = 1024
"""A program may rewind a changing directory for ever. Beyond these, a rewind drops the old offsets."""


def _reply_dots(token: ReaddirToken, start: int, inodes: tuple[int, int]) -> None:
    for at in range(start, len(_DOTS)):
        found = EntryAttributes()
        found.st_ino, found.st_mode = inodes[at], stat.S_IFDIR
        pyfuse3.readdir_reply(token, _DOTS[at], found, at + 1)


class RefListing:
    def __init__(self, inodes: KernelInodes, opened: OpenDirectory) -> None:
        self._inodes = inodes
        self._opened = opened
        self.directory = opened.node
        self.close = opened.close
        self._given: list[bytes] = []
        """Names by offset. Old ones stay, so that `seekdir` may go back and then forward again."""
        self._position = 0
        self._answered: ReaddirToken | None = None

    def read(self, start: int, token: ReaddirToken) -> None:
        directory = self.directory
        with Reading(directory.workspace):
            # A restarted handler has the same token, which keeps what was put in it.
            if self._answered is not token:
                self._answered = token
                _reply_dots(token, start, (directory.id, (directory.parent or directory).id))
            if not start:
                self._opened.rewind()
                if len(self._given) > 2 * (directory.tree.count + len(self._opened.staged)) + _SPARE_OFFSETS:
                    self._given = []
            at = self._position = min(max(start - len(_DOTS), 0), len(self._given))
            try:
                self._fill(token)
            except (WouldBlock, LakeError):
                # What is in the reply has been counted, so it must go out. The next call meets this again.
                if self._position == at:
                    raise

    def _fill(self, token: ReaddirToken) -> None:
        given, workspace = self._given, self.directory.workspace
        timeout = self._inodes.timeout(workspace)
        after = given[self._position - 1] if self._position else b""
        for name, node in self._opened.children(after):
            at = self._position
            if at < len(given) and given[at] != name:
                at = len(given)
            if not pyfuse3.readdir_reply(token, name, attributes.of_node(node, timeout), len(_DOTS) + at + 1):
                workspace.release(node)
                return
            node.lookups += 1
            if at == len(given):
                given.append(name)
            self._position = at + 1


class VirtualListing:
    def __init__(
        self, fs: FileSystem, inodes: KernelInodes, directory: Virtual, forget: Callable[[int, int], None]
    ) -> None:
        self._fs = fs
        self._enter = partial(inodes.enter, listed=True)
        self._forget = forget
        self.directory = directory
        self._names: Sequence[str] = ()

    def read(self, start: int, token: ReaddirToken) -> None:
        on_a_thread()
        if not start:
            self._names = self.directory.names()
        _reply_dots(token, start, (self.directory.id, pyfuse3.ROOT_INODE))
        has_entries = False
        for at in range(max(start - len(_DOTS), 0), len(self._names)):
            try:
                found = self._fs.enter_child(self.directory, self._names[at], self._enter)
            except LakeError as error:
                if error.errno == errno.ENOENT:
                    continue
                if has_entries:
                    return
                raise
            if not pyfuse3.readdir_reply(token, os.fsencode(self._names[at]), found, len(_DOTS) + at + 1):
                self._forget(found.st_ino, 1)
                return
            has_entries = True

    def close(self) -> None:
        pass
