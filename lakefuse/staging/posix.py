"""File system operations on a workspace. The kernel has checked kinds and modes before they run.

Each reads all that it needs from the store first, so that it can start again after a wait.
"""

import errno
import os
import stat
import time
from enum import IntFlag
from functools import partial

from msgspec.structs import replace

from lakefuse.blocking import before_waiting
from lakefuse.errors import FileError, NoSpace
from lakefuse.names import CONTROL_DIRECTORY, MAX_FILE_NAME
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import EMPTY_CONTENT, EMPTY_TREE, Content, Entry, Tree
from lakefuse.staging.layers import Layer
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.workspace import Workspace

MAX_XATTRS = 64 << 10
"""The bytes of all names and values on one file."""
MAX_FILE_SIZE = (1 << 44) - 4096

_COPY_STEP = 4 << 20
UPLOAD_STEP = 4 << 20
"""A file that is written in order is offered for upload after each such stretch but the first."""


class RenameMode(IntFlag):
    NO_REPLACE = 1
    EXCHANGE = 2


def _writable(node: Node, *, takes_room: bool = True) -> Workspace:
    workspace = node.workspace
    workspace.require_writable()
    if node.stale:
        raise FileError(errno.ESTALE)
    if takes_room:
        try:
            workspace.shared.database.require_room()
        except NoSpace:
            before_waiting(workspace.shared.await_room)
            raise
    return workspace


def _check_new_name(directory: Directory, name: bytes) -> None:
    if len(name) > MAX_FILE_NAME:
        raise FileError(errno.ENAMETOOLONG)
    if not directory.is_attached:
        raise FileError(errno.ENOENT)
    if name == CONTROL_DIRECTORY and directory.parent is None:
        raise FileError(errno.EPERM)


def _require_free(directory: Directory, name: bytes) -> None:
    _check_new_name(directory, name)
    if directory.workspace.child(directory, name) is not None:
        raise FileError(errno.EEXIST)


def _existing(directory: Directory, name: bytes) -> Node:
    node = directory.workspace.child(directory, name)
    if node is None:
        raise FileError(errno.ENOENT)
    return node


def _modified(node: Node, now: int) -> None:
    node.entry = replace(node.entry, mtime_ns=now)
    node.ctime_ns = now
    node.workspace.stage(node)


def create(
    directory: Directory, name: bytes, mode: int, uid: int, gid: int, target: bytes = b"", rdev: int = 0
) -> Node:
    workspace = _writable(directory)
    _require_free(directory, name)
    kind = stat.S_IFMT(mode)
    inherited = directory.access
    if inherited.mode & stat.S_ISGID:
        gid = inherited.gid
        mode |= stat.S_ISGID if kind == stat.S_IFDIR else 0
    data: Content | Tree | bytes = (
        EMPTY_CONTENT if kind == stat.S_IFREG else EMPTY_TREE if kind == stat.S_IFDIR else target
    )
    now = time.time_ns()
    node = workspace.load(directory, Entry(name, mode, data, now, uid, gid))
    if kind == stat.S_IFREG:
        node.layers = (Layer.new(workspace.shared.files, 0),)
    elif kind == stat.S_IFDIR:
        directory.subdirectories += 1
    if rdev:
        node.own_extra().rdev = rdev
    workspace.stage(node)
    _modified(directory, now)
    return node


def link(node: Node, directory: Directory, name: bytes) -> None:
    workspace = _writable(directory)
    if node.workspace is not workspace:
        raise FileError(errno.EXDEV)
    if not node.is_attached:
        raise FileError(errno.ESTALE if node.stale else errno.ENOENT)
    _require_free(directory, name)
    node.ctime_ns = time.time_ns()
    workspace.attach(directory, name, node)
    _modified(directory, node.ctime_ns)


def _take(directory: Directory, name: bytes, is_committed: bool, now: int) -> Node:
    workspace = directory.workspace
    node = workspace.detach(directory, name)
    if is_committed:
        workspace.set_overlay(directory, name, None)
    else:
        workspace.clear_overlay(directory, name)
    directory.subdirectories -= isinstance(node, Directory)
    node.ctime_ns = now
    _modified(directory, now)
    return node


def _unlinked(node: Node) -> None:
    if node.is_attached:
        node.workspace.stage(node)
    else:
        node.workspace.discard(node)


def _check_removable(node: Node, as_directory: bool) -> None:
    if isinstance(node, Directory) != as_directory:
        raise FileError(errno.ENOTDIR if as_directory else errno.EISDIR)
    if isinstance(node, Directory) and not node.is_empty:
        raise FileError(errno.ENOTEMPTY)


def remove(directory: Directory, name: bytes, *, as_directory: bool) -> None:
    workspace = _writable(directory, takes_room=False)
    _check_removable(_existing(directory, name), as_directory)
    is_committed = workspace.committed(directory, name) is not None
    _unlinked(_take(directory, name, is_committed, time.time_ns()))


def rename(source: Directory, old: bytes, target: Directory, new: bytes, mode: RenameMode) -> None:
    if source.workspace is not target.workspace:
        raise FileError(errno.EXDEV)
    workspace = _writable(source)
    _writable(target)
    if mode not in (0, RenameMode.NO_REPLACE, RenameMode.EXCHANGE):
        raise FileError(errno.EINVAL)
    _check_new_name(target, new)
    node, other = _existing(source, old), workspace.child(target, new)
    if mode == RenameMode.EXCHANGE and other is None:
        raise FileError(errno.ENOENT)
    if mode == RenameMode.NO_REPLACE and other is not None:
        raise FileError(errno.EEXIST)
    if other is node:
        return
    if other is not None and mode != RenameMode.EXCHANGE:
        _check_removable(other, isinstance(node, Directory))
    ancestor: Directory | None = target
    while ancestor is not None:
        if ancestor is node:
            raise FileError(errno.EINVAL)
        ancestor = ancestor.parent
    was_committed = workspace.committed(source, old) is not None

    now = time.time_ns()
    for moving in (node, other) if other is not None and mode == RenameMode.EXCHANGE else (node,):
        moving.own_extra().moved_from = moving.committed_path()
    _take(source, old, was_committed, now)
    if other is not None:
        _take(target, new, False, now)
        if mode == RenameMode.EXCHANGE:
            workspace.attach(source, old, other)
        else:
            if other.layers:
                workspace.shared.replacing.append(node)
            _unlinked(other)
    workspace.attach(target, new, node)
    _modified(target, now)


def begin_writing(node: Node) -> None:
    """A file that is open for writing counts as staged, so that no merge takes it from under the writer."""
    workspace = _writable(node, takes_room=False)
    node.writers += 1
    if not node.staged:
        workspace.stage(node)


def _top(node: Node) -> Layer:
    if node.layers and not node.layers[-1].sealed:
        return node.layers[-1]
    return Layer.new(node.workspace.shared.files, node.size)


def _changed_bytes(node: Node, top: Layer) -> None:
    if not top.floor:
        node.layers = (top,)
    elif not node.layers or node.layers[-1] is not top:
        node.layers += (top,)
    node.version += 1
    _modified(node, time.time_ns())


def _take_own_copy(node: Node, size: int) -> None:
    """An edit must not lie on imported bytes, which their owner may change or remove before the commit."""
    if size and not node.layers and node.content.source is not None:
        copy = partial(_copy_imported, node, node.content, min(size, node.size))
        before_waiting(copy)
        copy()


def _copy_imported(node: Node, content: Content, size: int) -> None:
    workspace = node.workspace
    layer, reader = Layer.new(workspace.shared.files, 0), FileReader(workspace.repo.objects, content)
    for offset in range(0, size, _COPY_STEP):
        layer.write(offset, reader.read(offset, min(_COPY_STEP, size - offset)))
    layer.backing.close()
    with workspace.lock:
        if not node.layers and node.content == content:
            _writable(node)
            _changed_bytes(node, layer)
            workspace.save()


def write(node: Node, offset: int, data: bytes) -> None:
    workspace = _writable(node)
    if offset + len(data) > MAX_FILE_SIZE:
        raise FileError(errno.EFBIG)
    if not node.layers:
        _take_own_copy(node, node.size)
    top = _top(node)
    steps = (top.filled - top.floor) // UPLOAD_STEP
    if extents := top.write(offset, data):
        workspace.note_extents(top, extents)
    _changed_bytes(node, top)
    if (top.filled - top.floor) // UPLOAD_STEP > (steps or 1):
        workspace.shared.on_filled(node)


def truncate(node: Node, size: int) -> None:
    workspace = _writable(node, takes_room=size > node.size)
    if size > MAX_FILE_SIZE:
        raise FileError(errno.EFBIG)
    _take_own_copy(node, size)
    top = _top(node) if size or not node.size else Layer.new(workspace.shared.files, 0)
    if not size and node.size and node.layers:
        workspace.shared.replacing.append(node)
    shrinks = size < top.size
    if size > top.size:
        top.resize_file(size)
    workspace.note_extents(top, top.resize(size))
    _changed_bytes(node, top)
    if shrinks and os.path.exists(top.backing.path):
        # The log must never promise more bytes than the backing file holds.
        # And if either step fails, what is left beyond the end must not show when the file grows.
        top.sealed = True
        workspace.save()
        top.resize_file(size)
        top.sealed = False


def set_attributes(
    node: Node,
    *,
    mode: int | None = None,
    uid: int | None = None,
    gid: int | None = None,
    atime_ns: int | None = None,
    mtime_ns: int | None = None,
    takes_room: bool = True,
) -> None:
    workspace = _writable(node, takes_room=takes_room)
    entry = node.entry
    node.entry = replace(
        entry,
        mode=entry.mode if mode is None else stat.S_IFMT(entry.mode) | stat.S_IMODE(mode),
        uid=entry.uid if uid is None else uid,
        gid=entry.gid if gid is None else gid,
        mtime_ns=entry.mtime_ns if mtime_ns is None else _storable(mtime_ns),
    )
    node.atime_ns = node.atime_ns if atime_ns is None else _storable(atime_ns)
    node.ctime_ns = time.time_ns()
    workspace.stage(node)


def _storable(time_ns: int) -> int:
    return max(-(2**63), min(time_ns, 2**63 - 1))


def set_xattr(node: Node, name: bytes, value: bytes | None) -> None:
    workspace = _writable(node)
    xattrs = dict(node.entry.xattrs)
    if value is not None:
        xattrs[name] = value
    elif xattrs.pop(name, None) is None:
        raise FileError(errno.ENODATA)
    if sum(len(key) + len(held) for key, held in xattrs.items()) > MAX_XATTRS:
        raise FileError(errno.ENOSPC)
    node.entry = replace(node.entry, xattrs=tuple(sorted(xattrs.items())))
    node.ctime_ns = time.time_ns()
    workspace.stage(node)
