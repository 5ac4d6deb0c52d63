"""The kernel's requests, translated. A handler may start again after a wait, so it reads first."""

import errno
import itertools
import os
import stat
from collections.abc import Callable, Sequence

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, RequestContext, SetattrFields

from lakefuse.errors import FileError
from lakefuse.history.events import Access
from lakefuse.lake import branches
from lakefuse.mount.control import ControlDirectory
from lakefuse.mount.dispatch import Changing, Reading, handler, on_a_thread, reading_handler
from lakefuse.mount.files import RefFile
from lakefuse.mount.inodes import KernelInodes, require_current
from lakefuse.mount.limits import allow_many_reads
from lakefuse.mount.listings import ListingHandlers
from lakefuse.mount.operation_runner import OperationRunner
from lakefuse.mount.permissions import Permissions, caller_of
from lakefuse.mount.repos import RepoDirectory, Top
from lakefuse.mount.virtual import OpenFile, Virtual
from lakefuse.mount.xattrs import XattrHandlers
from lakefuse.names import CONTROL_DIRECTORY, MAX_FILE_NAME, join_path
from lakefuse.staging import posix
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.posix import RenameMode

_WANTED = {os.O_RDONLY: os.R_OK, os.O_WRONLY: os.W_OK}
_EXECUTING = 0o40
"""The kernel's mark on the open that `execve` makes."""


class Handlers(XattrHandlers, ListingHandlers):
    """There is no `flush`: each write is in the log before it returns, so `close` need not ask."""

    supports_dot_lookup = False

    def __init__(self, runner: OperationRunner, covered: os.stat_result, on_init: Callable[[], None]) -> None:
        self.runner = runner
        self.lake = runner.lake
        self.permissions = Permissions(runner.lake)
        self.inodes = KernelInodes(runner.lake, Top(runner, covered), self.permissions)
        self._files: dict[int, OpenFile] = {}
        self._listings = {}
        self._numbers = itertools.count(1)
        self._on_init = on_init
        runner.show_repos = self.show_repos

    def init(self) -> None:
        if self.lake.options.mountpoint is not None:
            allow_many_reads(self.lake.options.mountpoint)
        self._on_init()

    def show_repos(self) -> None:
        for directory in self.inodes.virtuals.every(RepoDirectory):
            directory.show_changes()

    @reading_handler(lambda self, parent: self.inodes[parent])
    def lookup(self, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        directory = self.inodes[parent]
        if len(name) > MAX_FILE_NAME:
            raise FileError(errno.ENAMETOOLONG)
        if isinstance(directory, Virtual):
            return self.inodes.enter_child(directory, os.fsdecode(name))
        assert isinstance(directory, Directory)
        with Reading(directory.workspace) as workspace:
            require_current(directory)
            if name == CONTROL_DIRECTORY and directory is workspace.root:
                return self.inodes.enter_virtual(ControlDirectory(self.runner, workspace))
            node = workspace.child(directory, name)
            self.permissions.look_up(directory, name, node, context)
            if node is None:
                # An error, and not an entry without an inode, which the kernel would cache.
                raise pyfuse3.FUSEError(errno.ENOENT)
            return self.inodes.enter(node)

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, count in inode_list:
            try:
                await self._forget(inode, count)
            except pyfuse3.FUSEError:
                continue  # There is no reply to carry it.

    @handler
    def _forget(self, inode: int, count: int) -> None:
        self.inodes.forget(inode, count)

    @handler
    def getattr(self, inode: int, context: RequestContext) -> EntryAttributes:
        node = self.inodes[inode]
        if isinstance(node, Virtual):
            return node.attributes()
        with Reading(node.workspace):
            if not node.handles:
                require_current(node)
            self.permissions.see(node, context)
            return self.inodes.attributes(node)

    @handler
    def access(self, inode: int, wanted: int, context: RequestContext) -> bool:
        node = self.inodes[inode]
        if isinstance(node, Node):
            with Reading(node.workspace) as workspace:
                require_current(node)
                if wanted & os.W_OK and workspace.refusal is not None:
                    raise FileError(errno.EROFS)
                self.permissions.use(node, wanted, context)
        return True

    @handler
    def setattr(
        self,
        inode: int,
        new: EntryAttributes,
        fields: SetattrFields,
        number: int | None,
        context: RequestContext,
    ) -> EntryAttributes:
        node = self.inodes[inode]
        mode = stat.S_IMODE(new.st_mode) if fields.update_mode else None
        uid, gid = new.st_uid if fields.update_uid else None, new.st_gid if fields.update_gid else None

        def changed(old: Access) -> Access:
            return Access(
                old.mode if mode is None else mode,
                old.uid if uid is None else uid,
                old.gid if gid is None else gid,
            )

        if isinstance(node, Virtual):
            on_a_thread()
            node.change_access(changed, caller_of(context))
            return node.attributes()
        workspace = node.workspace
        with Reading(workspace):
            require_current(node)
            self.permissions.alter(node, context, uid)
        if node is workspace.root and self.lake.is_branch(workspace) and (mode, uid, gid) != (None,) * 3:
            on_a_thread()
            branches.change_access(
                self.lake, workspace.repo, caller_of(context), workspace.name, changed(node.access)
            )
            mode = uid = gid = None
            if not (fields.update_atime or fields.update_mtime):
                return self.inodes.attributes(node)
        with Changing(workspace):
            if fields.update_size:
                self._truncate(node, new.st_size, number, context)
            posix.set_attributes(
                node, mode=mode, uid=uid, gid=gid,
                atime_ns=new.st_atime_ns if fields.update_atime else None,
                mtime_ns=new.st_mtime_ns if fields.update_mtime else None,
                takes_room=not fields.update_size,  # Shortening a file is a way out of a full disk.
            )  # fmt: skip
            return self.inodes.attributes(node)

    def _truncate(self, node: Node, size: int, number: int | None, context: RequestContext) -> None:
        file = self._files.get(number or 0)
        if not isinstance(file, RefFile) and node.workspace.refusal is None:
            self.permissions.use(node, os.W_OK, context)
            self.lake.watcher.truncated(node, size, context.pid, context.uid)
        posix.truncate(node, size)
        if isinstance(file, RefFile):
            file.changed()

    @handler
    def readlink(self, inode: int, context: RequestContext) -> bytes:
        node = self.inodes[inode]
        if isinstance(node, Virtual):
            return node.target()
        with Reading(node.workspace):
            require_current(node)
            self.permissions.use(node, os.R_OK, context)
            assert isinstance(node.entry.data, bytes)
            return node.entry.data

    def _make(
        self, parent: int, name: bytes, mode: int, context: RequestContext, target: bytes = b"", rdev: int = 0
    ) -> EntryAttributes:
        directory = self.inodes.directory(parent)
        with Changing(directory.workspace):
            self.permissions.change_name(directory, name, context)
            node = posix.create(directory, name, mode, context.uid, context.gid, target, rdev)
            if stat.S_ISDIR(mode):
                self.lake.watcher.made_directory(node, context.pid)
            return self.inodes.enter(node)

    @handler
    def mknod(
        self, parent: int, name: bytes, mode: int, rdev: int, context: RequestContext
    ) -> EntryAttributes:
        return self._make(parent, name, mode, context, rdev=rdev)

    @handler
    def symlink(self, parent: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        return self._make(parent, name, stat.S_IFLNK | 0o777, context, target)

    @handler
    def mkdir(self, parent: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        directory = self.inodes[parent]
        if not isinstance(directory, Virtual):
            return self._make(parent, name, stat.S_IFDIR | stat.S_IMODE(mode), context)
        on_a_thread()
        directory.make(os.fsdecode(name), stat.S_IMODE(mode), caller_of(context))
        return self.inodes.enter_child(directory, os.fsdecode(name))

    def _remove(self, parent: int, name: bytes, context: RequestContext, *, as_directory: bool) -> None:
        directory = self.inodes.directory(parent)
        with Changing(directory.workspace):
            self.permissions.change_name(directory, name, context)
            posix.remove(directory, name, as_directory=as_directory)

    @handler
    def unlink(self, parent: int, name: bytes, context: RequestContext) -> None:
        self._remove(parent, name, context, as_directory=False)

    @handler
    def rmdir(self, parent: int, name: bytes, context: RequestContext) -> None:
        directory = self.inodes[parent]
        if isinstance(directory, Virtual):
            on_a_thread()
            directory.remove(os.fsdecode(name), caller_of(context))
        else:
            self._remove(parent, name, context, as_directory=True)

    @handler
    def rename(
        self, old_parent: int, old: bytes, new_parent: int, new: bytes, flags: int, context: RequestContext
    ) -> None:
        source, target = self.inodes.directory(old_parent), self.inodes.directory(new_parent)
        if source.workspace is not target.workspace:
            require_current(source)
            require_current(target)
            raise FileError(errno.EXDEV)
        with Changing(source.workspace):
            self.permissions.change_name(source, old, context)
            self._check_move(source, old, target, new, context)
            if flags & RenameMode.EXCHANGE:
                self._check_move(target, new, source, old, context)
            posix.rename(source, old, target, new, RenameMode(flags))

    def _check_move(
        self, source: Directory, old: bytes, target: Directory, new: bytes, context: RequestContext
    ) -> None:
        if node := source.workspace.child(source, old):
            self.permissions.move(node, join_path(source.path(), old), target, new, context)

    @handler
    def link(self, inode: int, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        node, directory = self.inodes[inode], self.inodes.directory(parent)
        if isinstance(node, Virtual) or node.workspace is not directory.workspace:
            raise FileError(errno.EXDEV)
        with Changing(directory.workspace):
            self.permissions.move(node, node.path(), directory, name, context)
            posix.link(node, directory, name)
            return self.inodes.enter(node)

    def _opened(self, file: OpenFile) -> FileInfo:
        number = next(self._numbers)
        self._files[number] = file
        return FileInfo(number, direct_io=file.is_direct)

    @handler
    def create(
        self, parent: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        directory = self.inodes.directory(parent)
        with Reading(directory.workspace) as workspace:
            self.permissions.change_name(directory, name, context)
            if not flags & os.O_EXCL and workspace.child(directory, name) is not None:
                raise FileError(errno.ESTALE)  # A merge brought it since the kernel looked.
            node = posix.create(directory, name, stat.S_IFREG | stat.S_IMODE(mode), context.uid, context.gid)
            return self._opened(RefFile(self.lake, node, flags, True, context)), self.inodes.enter(node)

    @handler
    def open(self, inode: int, flags: int, context: RequestContext) -> FileInfo:
        node = self.inodes[inode]
        if isinstance(node, Virtual):
            return self._opened(node.open(flags, caller_of(context)))
        wanted = _WANTED.get(flags & os.O_ACCMODE, os.R_OK | os.W_OK) | (os.W_OK if flags & os.O_TRUNC else 0)
        with Reading(node.workspace):
            require_current(node)
            self.permissions.use(node, wanted | (os.X_OK if flags & _EXECUTING else 0), context)
            return self._opened(RefFile(self.lake, node, flags, False, context))

    @reading_handler(lambda self, number: self._files[number].node)
    def read(self, number: int, offset: int, size: int) -> bytes | memoryview:
        return self._files[number].read(offset, size)

    @handler
    def write(self, number: int, offset: int, data: bytes) -> int:
        self._files[number].write(offset, data)
        return len(data)

    @handler
    def fsync(self, number: int, data_only: bool) -> None:
        self._files[number].sync()

    @handler
    def release(self, number: int) -> None:
        self._files[number].close()
        del self._files[number]

    @handler
    def statfs(self, context: RequestContext) -> pyfuse3.StatvfsData:
        """The room for staged changes. The store's is not known."""
        disk, found = os.statvfs(self.lake.state.path), pyfuse3.StatvfsData()
        found.f_bsize, found.f_frsize, found.f_namemax = disk.f_bsize, disk.f_frsize, MAX_FILE_NAME
        found.f_blocks, found.f_bfree, found.f_bavail = disk.f_blocks, disk.f_bfree, disk.f_bavail
        found.f_files, found.f_ffree, found.f_favail = disk.f_files, disk.f_ffree, disk.f_favail
        return found
