"""A file of a ref, while it is open."""

import errno
import os
import stat
from contextlib import suppress

import pyfuse3
from pyfuse3 import RequestContext

from lakefuse.errors import NoSpace
from lakefuse.lake.lake import Lake
from lakefuse.mount.dispatch import Changing, Reading, on_a_thread
from lakefuse.mount.virtual import OpenFile
from lakefuse.objects.files import FileReader
from lakefuse.staging import posix
from lakefuse.staging.layers import Layered
from lakefuse.staging.nodes import Node


def _may_write_directly(flags: int, created: bool, mode: int) -> bool:
    """For one who only fills a file, the page cache costs a copy and a request for each write.

    But a direct write neither syncs nor clears setuid bits.
    """
    only_fills = flags & (os.O_ACCMODE | os.O_SYNC) == os.O_WRONLY and (created or bool(flags & os.O_TRUNC))
    return only_fills and not mode & (stat.S_ISUID | stat.S_ISGID)


class RefFile(OpenFile):
    """It is tied to the node, so it follows renames and outlives unlinks and merges."""

    def __init__(self, lake: Lake, node: Node, flags: int, created: bool, context: RequestContext) -> None:
        """Call this under the workspace's lock."""
        self._lake = lake
        self.node = node
        self._reader: FileReader | None = None
        self._token: object = None
        self._writes = bool(flags & (os.O_ACCMODE | os.O_TRUNC))
        self.is_direct = not node.handles and _may_write_directly(flags, created, node.entry.mode)
        if node.writers or node.extra.has_company:
            node.own_extra().has_company = bool(node.handles)
        if self._writes:
            posix.begin_writing(node)
        node.handles += 1
        try:
            self._token = lake.watcher.opened(node, flags, created, context.pid, context.uid)
            if flags & os.O_TRUNC and not created:
                posix.truncate(node, 0)
            if self._writes or created:
                node.workspace.save()
        except BaseException:
            self.close()
            raise

    def read(self, offset: int, size: int) -> bytes | memoryview:
        node = self.node
        with Reading(node.workspace) as workspace:
            reader = self._reader
            if reader is None or reader.content is not node.entry.data:
                reader = self._reader = FileReader(workspace.repo.objects, node.content)
            if node.layers:
                return Layered(workspace.repo.objects, reader, node.layers).read(offset, size)
        return reader.view(offset, size)

    def write(self, offset: int, data: bytes) -> None:
        # Not every kernel drops the pages that others have read from under a direct write.
        may_be_cached = self.is_direct and self.node.extra.has_company
        if may_be_cached:
            on_a_thread()
        self._write(offset, data)
        if may_be_cached:
            with suppress(OSError):
                pyfuse3.invalidate_inode(self.node.id)

    def _write(self, offset: int, data: bytes) -> None:
        cache, has_swept = self._lake.store.local.cache, False
        while True:
            try:
                with Changing(self.node.workspace):
                    posix.write(self.node, offset, data)
                    self.changed()
                return
            except (OSError, NoSpace) as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                # Its frames hold the backing file, which would outlast the file's removal in a cycle.
                error.__traceback__ = None
                if not has_swept:
                    # What was deleted or committed a moment ago still takes room.
                    on_a_thread()
                    self._lake.staging.sweep()
                    has_swept = True
                    continue
                # The cache can be fetched again, so it makes way for the only copy.
                cached = cache.size
                cache.shed()
                if cache.size >= cached:
                    raise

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
                workspace.release(node)
            if self._writes:
                workspace.save()
