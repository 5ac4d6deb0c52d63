"""A file or a directory of a ref, while it is open."""

import os
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.errors import NoSpace, is_full_disk
from lakefuse.fs.locking import Changing, Reading
from lakefuse.fs.virtual import OpenFile
from lakefuse.lake.lake import Lake
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Tree
from lakefuse.staging import posix
from lakefuse.staging.layers import Layered
from lakefuse.staging.nodes import Directory, Node


def _may_write_directly(flags: int, created: bool, mode: int) -> bool:
    """For one who only fills a file, the page cache costs a copy and a request for each write.

    But a direct write neither syncs nor clears setuid bits.
    """
    only_fills = flags & (os.O_ACCMODE | os.O_SYNC) == os.O_WRONLY and (created or bool(flags & os.O_TRUNC))
    return only_fills and not mode & (stat.S_ISUID | stat.S_ISGID)


class RefFile(OpenFile):
    """It is tied to the node, so it follows renames and outlives unlinks and merges."""

    def __init__(self, lake: Lake, node: Node, flags: int, created: bool, caller: Caller) -> None:
        """Call this under the workspace's lock."""
        self._lake = lake
        self.node = node
        self._reader: FileReader | None = None
        self._token: object = None
        self._has_written = False
        self._writes = bool(flags & (os.O_ACCMODE | os.O_TRUNC))
        self.is_direct = not node.handles and _may_write_directly(flags, created, node.entry.mode)
        if node.writers or node.extra.has_company:
            node.own_extra().has_company = bool(node.handles)
        if self._writes:
            posix.begin_writing(node)
        node.handles += 1
        try:
            self._token = lake.watcher.opened(node, flags, created, caller.pid, caller.uid)
            if flags & os.O_TRUNC and not created:
                posix.truncate(node, 0)
            if self._writes or created:
                node.workspace.save()
        except BaseException:
            self.close()
            raise

    @property
    def size(self) -> int:
        with self.node.workspace.lock:
            return self.node.size

    def read(self, offset: int, size: int) -> bytes | memoryview:
        parts = self.read_parts(offset, size)
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def read_parts(self, offset: int, size: int) -> Sequence[bytes | memoryview]:
        node = self.node
        with Reading(node.workspace) as workspace:
            reader = self._reader
            if reader is None or reader.content is not node.entry.data:
                reader = self._reader = FileReader(workspace.repo.objects, node.content)
            if node.layers:
                return [Layered(workspace.repo.objects, reader, node.layers).read(offset, size)]
        return reader.parts(offset, size)

    def write(self, offset: int, data: bytes) -> None:
        if not self._has_written:
            self.before_write()
        try:
            self._write(offset, data)
            return
        except (OSError, NoSpace) as error:
            if not is_full_disk(error):
                raise
        on_a_thread()
        self._lake.room.retry(lambda: self._write(offset, data))

    def _write(self, offset: int, data: bytes) -> None:
        with Changing(self.node.workspace):
            posix.write(self.node, offset, data)
            self._has_written = True
            self.changed()

    def before_write(self) -> None:
        if self._token is not None:
            self._lake.watcher.before_write(self._token)

    def changed(self) -> None:
        if self._token is not None:
            self._lake.watcher.wrote(self._token)

    def sync(self) -> None:
        on_a_thread()
        with Changing(self.node.workspace):
            layers = self.node.layers
        self._lake.staging.sync(layers)

    def close(self) -> None:
        node = self.node
        with Reading(node.workspace) as workspace, suppress(NoSpace):
            try:
                if self._token is not None:
                    self._lake.watcher.released(self._token)
            finally:
                node.handles -= 1
                node.writers -= self._writes
                for layer in node.layers:
                    layer.backing.close()
                workspace.release(node)
            if self._writes:
                workspace.save()


class OpenDirectory:
    """`sees` tests each name, where the caller may not see them all."""

    def __init__(
        self,
        node: Directory,
        sees: Callable[[bytes, Node | None], bool] | None,
        on_listing: Callable[[], None],
    ) -> None:
        self._on_listing = on_listing
        self.node = node
        self._sees = sees
        self._tree: Tree | None = None
        self.staged: list[bytes] = []
        node.handles += 1

    def rewind(self) -> None:
        """Take in the names that were staged since it was opened."""
        self._on_listing()
        self.staged, self._tree = sorted(self.node.overlay), self.node.tree

    def children(self, after: bytes) -> Iterator[tuple[bytes, Node]]:
        """Under the workspace's lock. Each node must be kept by a lookup, or released."""
        directory, workspace = self.node, self.node.workspace
        if self._tree is not directory.tree:
            self.rewind()
        staged, sees = self.staged, self._sees
        later = map(staged.__getitem__, range(bisect_right(staged, after), len(staged)))
        for name, node in workspace.listing(directory, later, after) if not directory.stale else ():
            if sees is None or sees(name, node):
                yield name, node
            else:
                workspace.release(node)

    def close(self) -> None:
        with Reading(self.node.workspace) as workspace:
            self.node.handles -= 1
            workspace.release(self.node)
