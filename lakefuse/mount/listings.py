"""A directory while it is open. An offset stands for the name before it, so deleting skips nothing."""

import errno
import os
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken, RequestContext

from lakefuse.blocking import WouldBlock
from lakefuse.errors import LakeError
from lakefuse.lake.lake import Lake
from lakefuse.mount import attributes
from lakefuse.mount.dispatch import Reading, handler, on_a_thread, reading_handler
from lakefuse.mount.inodes import KernelInodes, require_current
from lakefuse.mount.permissions import Permissions
from lakefuse.mount.virtual import Virtual
from lakefuse.objects.model import Tree
from lakefuse.staging.nodes import Directory, Node

_DOTS = (b".", b"..")
_SPARE_OFFSETS = 1024
"""A program may rewind a changing directory for ever. Beyond these, a rewind drops the old offsets."""


def _reply_dots(token: ReaddirToken, start: int, inodes: tuple[int, int]) -> None:
    for at in range(start, len(_DOTS)):
        found = EntryAttributes()
        found.st_ino, found.st_mode = inodes[at], stat.S_IFDIR
        pyfuse3.readdir_reply(token, _DOTS[at], found, at + 1)


class RefListing:
    def __init__(
        self, inodes: KernelInodes, directory: Directory, sees: Callable[[bytes, Node | None], bool] | None
    ) -> None:
        self._inodes = inodes
        self.directory = directory
        self._sees = sees
        self._given: list[bytes] = []
        """Names by offset. Old ones stay, so that `seekdir` may go back and then forward again."""
        self._position = 0
        self._staged: list[bytes] = []
        self._tree: Tree | None = None
        self._answered: ReaddirToken | None = None
        directory.handles += 1

    def read(self, start: int, token: ReaddirToken) -> None:
        directory = self.directory
        with Reading(directory.workspace):
            # A restarted handler has the same token, which keeps what was put in it.
            if self._answered is not token:
                self._answered = token
                _reply_dots(token, start, (directory.id, (directory.parent or directory).id))
            if not start or self._tree is not directory.tree:
                self._staged, self._tree = sorted(directory.overlay), directory.tree
            if (
                not start
                and len(self._given) > 2 * (directory.tree.count + len(self._staged)) + _SPARE_OFFSETS
            ):
                self._given = []
            at = self._position = min(max(start - len(_DOTS), 0), len(self._given))
            try:
                self._fill(token)
            except (WouldBlock, LakeError):
                # What is in the reply has been counted, so it must go out. The next call meets this again.
                if self._position == at:
                    raise

    def _fill(self, token: ReaddirToken) -> None:
        directory, given, staged = self.directory, self._given, self._staged
        workspace = directory.workspace
        timeout = self._inodes.timeout(workspace)
        after = given[self._position - 1] if self._position else b""
        later = map(staged.__getitem__, range(bisect_right(staged, after), len(staged)))
        for name, node in workspace.listing(directory, later, after) if not directory.stale else ():
            if self._sees is not None and not self._sees(name, node):
                workspace.release(node)
                continue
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

    def close(self) -> None:
        with Reading(self.directory.workspace) as workspace:
            self.directory.handles -= 1
            workspace.release(self.directory)


class VirtualListing:
    def __init__(self, inodes: KernelInodes, directory: Virtual) -> None:
        self._inodes = inodes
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
                found = self._inodes.enter_child(self.directory, self._names[at], listed=True)
            except LakeError as error:
                if error.errno == errno.ENOENT:
                    continue
                if has_entries:
                    return
                raise
            if not pyfuse3.readdir_reply(token, os.fsencode(self._names[at]), found, len(_DOTS) + at + 1):
                self._inodes.forget(found.st_ino, 1)
                return
            has_entries = True

    def close(self) -> None:
        pass


class ListingHandlers(pyfuse3.Operations):
    lake: Lake
    inodes: KernelInodes
    permissions: Permissions
    _listings: dict[int, RefListing | VirtualListing]
    _numbers: Iterator[int]

    @handler
    def opendir(self, inode: int, context: RequestContext) -> int:
        directory, number = self.inodes[inode], next(self._numbers)
        if isinstance(directory, Virtual):
            self._listings[number] = VirtualListing(self.inodes, directory)
            return number
        assert isinstance(directory, Directory)
        with Reading(directory.workspace):
            require_current(directory)
            self.permissions.use(directory, os.R_OK, context)
            self._listings[number] = RefListing(
                self.inodes, directory, self.permissions.sight(directory, context)
            )
        return number

    @reading_handler(lambda self, number: self._listings[number].directory)
    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        self._listings[number].read(start, token)

    @handler
    def fsyncdir(self, number: int, data_only: bool) -> None:
        on_a_thread()
        self.lake.staging.sync()

    @handler
    def releasedir(self, number: int) -> None:
        self._listings[number].close()
        del self._listings[number]
