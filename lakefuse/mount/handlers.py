"""The kernel's requests, translated into calls of the file system."""

import errno
import itertools
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, cast

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, ReaddirToken, RequestContext, SetattrFields

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.errors import LakeError
from lakefuse.fs.action_log import log_action
from lakefuse.fs.filesystem import FileSystem
from lakefuse.fs.open_files import RefFile
from lakefuse.fs.permissions import Permissions
from lakefuse.fs.virtual import XATTR_PREFIX, Inode, OpenFile, Virtual
from lakefuse.mount.channel import MountPoint, OperationRunner
from lakefuse.mount.dispatch import handler, reading_handler
from lakefuse.mount.inodes import KernelInodes
from lakefuse.mount.listings import RefListing, VirtualListing
from lakefuse.names import MAX_FILE_NAME
from lakefuse.operations.control import OperationControls
from lakefuse.platform.mounts import allow_many_reads


def _caller(context: RequestContext) -> Caller:
    return Caller(context.uid, context.gid, context.pid)


def _xattr_names(node: Inode) -> list[bytes]:
    return [] if isinstance(node, Virtual) else [name for name, _ in node.entry.xattrs]


class Handlers(pyfuse3.Operations):
    """There is no `flush`: each write is in the log before it returns, so `close` need not ask."""

    supports_dot_lookup = False

    def __init__(self, runner: OperationRunner, covered: os.stat_result, on_init: Callable[[], None]) -> None:
        self.lake, controls = runner.lake, OperationControls(runner)
        self.fs = FileSystem(self.lake, Permissions(self.lake, behind_kernel=True), controls)
        self.inodes = KernelInodes(self.lake, MountPoint(runner, controls, covered))
        self._kernel = runner.kernel
        self._enter = self.inodes.enter
        self._files: dict[int, OpenFile] = {}
        self._listings: dict[int, RefListing | VirtualListing] = {}
        self._numbers = itertools.count(1)
        self._on_init = on_init
        runner.show_repos = self.show_repos

    def init(self) -> None:
        if self.lake.options.mountpoint is not None:
            allow_many_reads(self.lake.options.mountpoint)
        self._on_init()

    def show_repos(self) -> None:
        for directory in self.inodes.repos():
            directory.show_changes()

    def log_refusal(self, request: str, arguments: Sequence[Any], error: LakeError) -> None:
        """Of a request on a ref's files. `access` only asks, and actions have lines of their own."""
        name = next((one for one in arguments if isinstance(one, bytes)), b"")
        if request.endswith("xattr"):
            if name.startswith(XATTR_PREFIX):
                return
            name = b""
        if isinstance(arguments[-1], RequestContext) and request != "access":
            node = self.inodes[arguments[request == "link"]]
            if not isinstance(node, Virtual):
                place = os.path.join(
                    node.workspace.repo.name,
                    f"@{node.workspace.name}",
                    *map(os.fsdecode, (node.path(), name)),
                )
                log_action(_caller(arguments[-1]), request, place.rstrip("/"), error)

    @reading_handler(lambda self, parent: self.inodes[parent])
    def lookup(self, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        found = self.fs.lookup(self.inodes[parent], name, _caller(context), self._enter)
        if found is None:
            # An error, and not an entry without an inode, which the kernel would cache.
            raise pyfuse3.FUSEError(errno.ENOENT)
        return found

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, count in inode_list:
            try:
                await self._forget_handler(inode, count)
            except pyfuse3.FUSEError:
                continue  # There is no reply to carry it.

    def _forget(self, inode: int, count: int) -> None:
        if (node := self.inodes.nodes.get(inode)) is None:
            self.inodes.forget_virtual(inode, count)
        else:
            self.fs.forget(node, count)

    _forget_handler = handler(_forget)

    @handler
    def getattr(self, inode: int, context: RequestContext) -> EntryAttributes:
        return self.fs.stat(self.inodes[inode], _caller(context), self.inodes.attributes)

    @handler
    def access(self, inode: int, wanted: int, context: RequestContext) -> bool:
        self.fs.access(self.inodes[inode], wanted, _caller(context))
        return True

    @handler
    def setattr(
        self, inode: int, new: EntryAttributes, fields: SetattrFields, number: int | None,
        context: RequestContext,
    ) -> EntryAttributes:  # fmt: skip
        return self.fs.set_attributes(
            self.inodes[inode],
            _caller(context),
            self.inodes.attributes,
            mode=stat.S_IMODE(new.st_mode) if fields.update_mode else None,
            uid=new.st_uid if fields.update_uid else None,
            gid=new.st_gid if fields.update_gid else None,
            atime_ns=new.st_atime_ns if fields.update_atime else None,
            mtime_ns=new.st_mtime_ns if fields.update_mtime else None,
            size=new.st_size if fields.update_size else None,
            file=self._files.get(number or 0),
        )

    @handler
    def readlink(self, inode: int, context: RequestContext) -> bytes:
        return self.fs.readlink(self.inodes[inode], _caller(context))

    @handler
    def mknod(self, parent: int, name: bytes, mode: int, rdev: int, by: RequestContext) -> EntryAttributes:
        return self.fs.make(self.inodes[parent], name, mode, _caller(by), self._enter, rdev=rdev)

    @handler
    def symlink(self, parent: int, name: bytes, target: bytes, by: RequestContext) -> EntryAttributes:
        return self.fs.make(self.inodes[parent], name, stat.S_IFLNK | 0o777, _caller(by), self._enter, target)

    @handler
    def mkdir(self, parent: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        mode = stat.S_IFDIR | stat.S_IMODE(mode)
        return self.fs.make(self.inodes[parent], name, mode, _caller(context), self._enter)

    @handler
    def unlink(self, parent: int, name: bytes, context: RequestContext) -> None:
        self.fs.remove(self.inodes[parent], name, _caller(context), as_directory=False)

    @handler
    def rmdir(self, parent: int, name: bytes, context: RequestContext) -> None:
        self.fs.remove(self.inodes[parent], name, _caller(context), as_directory=True)

    @handler
    def rename(
        self, old_parent: int, old: bytes, new_parent: int, new: bytes, flags: int, context: RequestContext
    ) -> None:
        self.fs.rename(self.inodes[old_parent], old, self.inodes[new_parent], new, flags, _caller(context))

    @handler
    def link(self, inode: int, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        return self.fs.link(self.inodes[inode], self.inodes[parent], name, _caller(context), self._enter)

    def _opened(self, file: OpenFile) -> FileInfo:
        number = next(self._numbers)
        self._files[number] = file
        return FileInfo(number, direct_io=file.is_direct)

    @handler
    def create(
        self, parent: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        file, found = self.fs.create(self.inodes[parent], name, mode, flags, _caller(context), self._enter)
        return self._opened(file), found

    @handler
    def open(self, inode: int, flags: int, context: RequestContext) -> FileInfo:
        return self._opened(self.fs.open(self.inodes[inode], flags, _caller(context)))

    @reading_handler(lambda self, number: self._files[number].node)
    def read(self, number: int, offset: int, size: int) -> bytes | memoryview:
        return self._files[number].read(offset, size)

    @handler
    def write(self, number: int, offset: int, data: bytes) -> int:
        file = self._files[number]
        # Not every kernel drops the pages that others have read from under a direct write.
        may_be_cached = isinstance(file, RefFile) and file.is_direct and file.node.extra.has_company
        if may_be_cached:
            on_a_thread()
        file.write(offset, data)
        if may_be_cached:
            with suppress(OSError):
                pyfuse3.invalidate_inode(cast(RefFile, file).node.id)
        return len(data)

    @handler
    def fsync(self, number: int, data_only: bool) -> None:
        self._files[number].sync()

    @handler
    def release(self, number: int) -> None:
        self._files[number].close()
        del self._files[number]

    @handler
    def opendir(self, inode: int, context: RequestContext) -> int:
        directory, number = self.inodes[inode], next(self._numbers)
        if isinstance(directory, Virtual):
            self._listings[number] = VirtualListing(self.fs, self.inodes, directory, self._forget)
        else:
            self._listings[number] = RefListing(
                self.inodes, self.fs.open_directory(directory, _caller(context))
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

    @handler
    def getxattr(self, inode: int, name: bytes, context: RequestContext) -> bytes:
        if name == b"security.capability":  # The kernel asks before every write, so refuse at once.
            raise pyfuse3.FUSEError(errno.EOPNOTSUPP)
        return self.fs.get_xattr(self.inodes[inode], name, _caller(context))

    @handler
    def listxattr(self, inode: int, context: RequestContext) -> list[bytes]:
        return self.fs.stat(self.inodes[inode], _caller(context), _xattr_names)

    @handler
    def setxattr(self, inode: int, name: bytes, value: bytes, context: RequestContext) -> None:
        with self._kernel.locked_by_kernel(inode) if name.startswith(XATTR_PREFIX) else nullcontext():
            self.fs.set_xattr(self.inodes[inode], name, value, _caller(context))

    @handler
    def removexattr(self, inode: int, name: bytes, context: RequestContext) -> None:
        self.fs.set_xattr(self.inodes[inode], name, None, _caller(context))

    @handler
    def statfs(self, context: RequestContext) -> pyfuse3.StatvfsData:
        """The room for staged changes. The store's is not known."""
        disk, found = os.statvfs(self.lake.state.path), pyfuse3.StatvfsData()
        found.f_bsize, found.f_frsize, found.f_namemax = disk.f_bsize, disk.f_frsize, MAX_FILE_NAME
        found.f_blocks, found.f_bfree, found.f_bavail = disk.f_blocks, disk.f_bfree, disk.f_bavail
        found.f_files, found.f_ffree, found.f_favail = disk.f_files, disk.f_ffree, disk.f_favail
        return found
