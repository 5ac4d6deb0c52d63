"""The file system's calls, on inodes. Each may start again after a wait, so it reads first.

A call that finds or makes an inode hands it to `enter` under the lock, and returns what that gives.
`enter` keeps a node in memory by adding to its `lookups`, until `forget`.
"""

import errno
import os
import stat
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.errors import FileError, InvalidName
from lakefuse.fs.action_log import logged
from lakefuse.fs.locking import Changing, Reading, require_current
from lakefuse.fs.open_files import OpenDirectory, RefFile
from lakefuse.fs.permissions import Permissions
from lakefuse.fs.virtual import XATTR_PREFIX, Controls, Inode, OpenFile, Virtual
from lakefuse.history.events import Access
from lakefuse.lake import branches
from lakefuse.lake.lake import Lake
from lakefuse.names import CONTROL_DIRECTORY, MAX_FILE_NAME, join_path
from lakefuse.staging import posix
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.posix import RenameMode

T = TypeVar("T")
Enter = Callable[[Inode], T]

_WANTED = {os.O_RDONLY: os.R_OK, os.O_WRONLY: os.W_OK}
_EXECUTING = 0o40
"""The kernel's mark on the open that `execve` makes."""


def _of_ref(directory: Inode) -> Directory:
    """For a change that no other directory takes."""
    if isinstance(directory, Directory):
        return directory
    raise FileError(directory.refusal if isinstance(directory, Virtual) else errno.ENOTDIR)


def _require_readable(node: Node) -> None:
    if not node.handles:
        require_current(node)


def _require_user_namespace(name: bytes) -> None:
    # "Not supported", unlike "no such attribute", makes `ls -l` stop asking about ACLs and labels.
    if not name.startswith(b"user."):
        raise FileError(errno.EOPNOTSUPP)


class FileSystem:
    def __init__(self, lake: Lake, permissions: Permissions, controls: Controls) -> None:
        self._lake = lake
        self._permissions = permissions
        self._controls = controls

    def lookup(self, directory: Inode, name: bytes, caller: Caller, enter: Enter[T]) -> T | None:
        if len(name) > MAX_FILE_NAME:
            raise FileError(errno.ENAMETOOLONG)
        if isinstance(directory, Virtual):
            self._permissions.require_mode(directory, os.X_OK, caller)
            return self.enter_child(directory, os.fsdecode(name), enter)
        directory = _of_ref(directory)
        self._lake.use(directory.workspace.repo)
        with Reading(directory.workspace) as workspace:
            require_current(directory)
            if name == CONTROL_DIRECTORY and directory is workspace.root:
                return enter(self._controls.directory(workspace))
            node = workspace.child(directory, name)
            self._permissions.look_up(directory, name, node, caller)
            return None if node is None else enter(node)

    def enter_child(self, directory: Virtual, name: str, enter: Enter[T]) -> T:
        while True:
            try:
                child = directory.child(name)
            except InvalidName:
                raise FileError(errno.ENOENT) from None
            if isinstance(child, Virtual):
                return enter(child)
            with Reading(child):
                if not child.root.stale:
                    return enter(child.root)

    def forget(self, node: Node, count: int) -> None:
        with Reading(node.workspace) as workspace:
            node.lookups -= count
            if node is workspace.root and not node.lookups and not self._lake.is_branch(workspace):
                self._lake.drop(workspace)
            else:
                workspace.release(node)

    def stat(self, node: Inode, caller: Caller, describe: Callable[[Inode], T]) -> T:
        if isinstance(node, Virtual):
            return describe(node)
        self._lake.use(node.workspace.repo)
        with Reading(node.workspace):
            _require_readable(node)
            self._permissions.see(node, caller)
            return describe(node)

    def access(self, node: Inode, wanted: int, caller: Caller) -> None:
        if isinstance(node, Node):
            with Reading(node.workspace) as workspace:
                require_current(node)
                if wanted & os.W_OK and workspace.refusal is not None:
                    raise FileError(errno.EROFS)
                self._permissions.use(node, wanted, caller)

    def set_attributes(
        self, node: Inode, caller: Caller, describe: Callable[[Inode], T], *,
        mode: int | None = None, uid: int | None = None, gid: int | None = None, atime_ns: int | None = None,
        mtime_ns: int | None = None, size: int | None = None, file: OpenFile | None = None,
    ) -> T:  # fmt: skip
        """`file` is the open file through which the size is set, if it is not set by path."""

        def changed(old: Access) -> Access:
            return Access(
                old.mode if mode is None else mode,
                old.uid if uid is None else uid,
                old.gid if gid is None else gid,
            )

        if size is None:
            self._permissions.require_ownership(node, caller, uid, gid)
        elif isinstance(file, RefFile):
            file.before_write()
        else:
            self._lake.watcher.before_request(caller.pid)
        if isinstance(node, Virtual):
            on_a_thread()
            node.change_access(changed, caller)
            return describe(node)
        with Reading(node.workspace) as workspace:
            require_current(node)
            self._permissions.alter(node, caller, uid)
        if node is workspace.root and self._lake.is_branch(workspace) and (mode, uid, gid) != (None,) * 3:
            on_a_thread()
            branches.change_access(self._lake, workspace.repo, caller, workspace.name, changed(node.access))
            mode = uid = gid = None
            if atime_ns is None and mtime_ns is None:
                return describe(node)
        with Changing(workspace):
            if size is not None:
                self._truncate(node, size, file, caller)
            posix.set_attributes(
                node, mode=mode, uid=uid, gid=gid, atime_ns=atime_ns, mtime_ns=mtime_ns,
                takes_room=size is None,  # Shortening a file is a way out of a full disk.
            )  # fmt: skip
            return describe(node)

    def _truncate(self, node: Node, size: int, file: OpenFile | None, caller: Caller) -> None:
        if isinstance(node, Directory):
            raise FileError(errno.EISDIR)
        if not isinstance(file, RefFile) and node.workspace.refusal is None:
            self._permissions.use(node, os.W_OK, caller)
            self._lake.watcher.truncated(node, size, caller.pid, caller.uid)
        posix.truncate(node, size)
        if isinstance(file, RefFile):
            file.changed()

    def readlink(self, node: Inode, caller: Caller) -> bytes:
        if isinstance(node, Virtual):
            return node.target(caller)
        self._lake.watcher.before_request(caller.pid)
        with Reading(node.workspace):
            require_current(node)
            self._permissions.use(node, os.R_OK, caller)
            if not stat.S_ISLNK(node.entry.mode):
                raise FileError(errno.EINVAL)
            assert isinstance(node.entry.data, bytes)
            self._lake.watcher.looked_up(node, caller.pid)
            return node.entry.data

    def make(
        self, parent: Inode, name: bytes, mode: int, caller: Caller, enter: Enter[T],
        target: bytes = b"", rdev: int = 0,
    ) -> T:  # fmt: skip
        """A directory, a symlink or a special file. At the top a directory is a repo, and then a branch."""
        if isinstance(parent, Virtual) and stat.S_ISDIR(mode):
            on_a_thread()
            with logged(caller, "mkdir", os.path.join(parent.repo_name, os.fsdecode(name))):
                self._permissions.require_mode(parent, os.W_OK | os.X_OK, caller)
                parent.make(os.fsdecode(name), stat.S_IMODE(mode), caller)
            return self.enter_child(parent, os.fsdecode(name), enter)
        directory = _of_ref(parent)
        if stat.S_ISDIR(mode):
            self._lake.watcher.before_request(caller.pid)
        with Changing(directory.workspace):
            self._permissions.change_name(directory, name, caller)
            node = posix.create(directory, name, mode, caller.uid, caller.gid, target, rdev)
            if stat.S_ISDIR(mode):
                self._lake.watcher.made_directory(node, caller.pid)
            return enter(node)

    def remove(self, parent: Inode, name: bytes, caller: Caller, *, as_directory: bool) -> None:
        if isinstance(parent, Virtual) and as_directory:
            on_a_thread()
            with logged(caller, "rmdir", os.path.join(parent.repo_name, os.fsdecode(name))):
                self._permissions.require_mode(parent, os.W_OK | os.X_OK, caller)
                parent.remove(os.fsdecode(name), caller)
            return
        directory = _of_ref(parent)
        self._lake.watcher.before_request(caller.pid)
        with Changing(directory.workspace) as workspace:
            self._permissions.change_name(directory, name, caller)
            if node := workspace.child(directory, name):
                self._lake.watcher.unlinking(node, caller.pid)
            posix.remove(directory, name, as_directory=as_directory)

    def rename(
        self, old_parent: Inode, old: bytes, new_parent: Inode, new: bytes, flags: int, caller: Caller
    ) -> None:
        source, target = _of_ref(old_parent), _of_ref(new_parent)
        if source.workspace is not target.workspace:
            require_current(source)
            require_current(target)
            raise FileError(errno.EXDEV)
        self._lake.watcher.before_request(caller.pid)
        with Changing(source.workspace) as workspace:
            self._permissions.change_name(source, old, caller)
            self._check_move(source, old, target, new, caller)
            if flags & RenameMode.EXCHANGE:
                self._check_move(target, new, source, old, caller)
            for directory, name, is_moved in ((target, new, False), (source, old, True)):
                if node := workspace.child(directory, name):
                    self._lake.watcher.unlinking(node, caller.pid, is_moved=is_moved)
            posix.rename(source, old, target, new, RenameMode(flags))

    def _check_move(self, source: Directory, old: bytes, target: Directory, new: bytes, by: Caller) -> None:
        if node := source.workspace.child(source, old):
            self._permissions.move(node, join_path(source.path(), old), target, new, by)

    def link(self, node: Inode, parent: Inode, name: bytes, caller: Caller, enter: Enter[T]) -> T:
        directory = _of_ref(parent)
        if isinstance(node, Virtual) or node.workspace is not directory.workspace:
            raise FileError(errno.EXDEV)
        if isinstance(node, Directory):
            raise FileError(errno.EPERM)
        with Changing(directory.workspace):
            self._permissions.move(node, node.path(), directory, name, caller)
            posix.link(node, directory, name)
            return enter(node)

    def create(
        self, parent: Inode, name: bytes, mode: int, flags: int, caller: Caller, enter: Enter[T]
    ) -> tuple[RefFile, T]:
        directory = _of_ref(parent)
        self._lake.watcher.before_request(caller.pid)
        with Reading(directory.workspace) as workspace:
            self._permissions.change_name(directory, name, caller)
            if not flags & os.O_EXCL and workspace.child(directory, name) is not None:
                raise FileError(errno.ESTALE)  # A merge brought it since the caller looked.
            node = posix.create(directory, name, stat.S_IFREG | stat.S_IMODE(mode), caller.uid, caller.gid)
            return RefFile(self._lake, node, flags, True, caller), enter(node)

    def open(self, node: Inode, flags: int, caller: Caller) -> OpenFile:
        if isinstance(node, Virtual):
            return node.open(flags, caller)
        if not stat.S_ISREG(node.entry.mode):
            raise FileError(errno.EISDIR if isinstance(node, Directory) else errno.ENXIO)
        self._lake.use(node.workspace.repo)
        wanted = _WANTED.get(flags & os.O_ACCMODE, os.R_OK | os.W_OK) | (os.W_OK if flags & os.O_TRUNC else 0)
        self._lake.watcher.before_request(caller.pid)
        with Reading(node.workspace):
            require_current(node)
            self._permissions.use(node, wanted | (os.X_OK if flags & _EXECUTING else 0), caller)
            return RefFile(self._lake, node, flags, False, caller)

    def open_directory(self, node: Node, caller: Caller) -> OpenDirectory:
        directory = _of_ref(node)
        self._lake.use(directory.workspace.repo)
        self._lake.watcher.before_request(caller.pid)
        with Reading(directory.workspace):
            require_current(directory)
            self._permissions.use(directory, os.R_OK, caller)
            on_listing = partial(self._lake.watcher.looked_up, directory, caller.pid)
            return OpenDirectory(directory, self._permissions.sight(directory, caller), on_listing)

    def get_xattr(self, node: Inode, name: bytes, caller: Caller) -> bytes:
        _require_user_namespace(name)
        if name.startswith(XATTR_PREFIX):
            return self._controls.query(node, os.fsdecode(name.removeprefix(XATTR_PREFIX)), caller)
        if isinstance(node, Node):
            with Reading(node.workspace):
                _require_readable(node)
                self._permissions.use(node, os.R_OK, caller)
            if (value := dict(node.entry.xattrs).get(name)) is not None:
                return value
        raise FileError(errno.ENODATA)

    def set_xattr(self, node: Inode, name: bytes, value: bytes | None, caller: Caller) -> None:
        """None removes it."""
        _require_user_namespace(name)
        if name.startswith(XATTR_PREFIX) and value is not None:
            self._controls.act(node, os.fsdecode(name.removeprefix(XATTR_PREFIX)), value, caller)
        elif isinstance(node, Virtual):
            raise FileError(errno.EOPNOTSUPP)
        else:
            with Changing(node.workspace):
                self._permissions.use(node, os.W_OK, caller)
                posix.set_xattr(node, name, value)
