"""The file system's calls on paths, for one caller. It does here what the kernel does for a mount."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, NamedTuple, TypeVar

from lakefuse.caller import Caller
from lakefuse.errors import FileError, InvalidName, LakeError, NotFound
from lakefuse.fs.filesystem import FileSystem
from lakefuse.fs.info import Info
from lakefuse.fs.locking import Reading, require_current, run
from lakefuse.fs.open_files import OpenDirectory
from lakefuse.fs.permissions import Permissions
from lakefuse.fs.repos import Top
from lakefuse.fs.stream import stream
from lakefuse.fs.virtual import Controls, Inode, OpenFile, Virtual
from lakefuse.history.events import Access
from lakefuse.lake.lake import Lake
from lakefuse.names import MAX_LINKS
from lakefuse.objects.model import Content
from lakefuse.staging.nodes import Node

T = TypeVar("T")
AnyPath = str | bytes

_PAGE = 256
_FLAGS = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "a": os.O_CREAT | os.O_APPEND, "x": os.O_CREAT | os.O_EXCL}


def describe(name: bytes, node: Inode, *, listed: bool = False) -> Info:
    text = os.fsdecode(name)
    if isinstance(node, Virtual):
        node.refresh(listed=listed)
        access = node.access
        return Info(text, node.kind | access.mode, node.size, node.time_ns, access.uid, access.gid)
    entry, access = node.entry, node.access
    stored = entry.data if isinstance(entry.data, Content) and not node.layers else None
    mode = stat.S_IFMT(entry.mode) | access.mode
    return Info(text, mode, node.size, node.mtime_ns, access.uid, access.gid, stored, entry.xattrs)


class ResolvedPath(NamedTuple):
    """Where a path leads. If its last names are `missing`, `parent` is the deepest directory there is."""

    names: list[bytes]
    parent: Inode
    node: Inode | None
    missing: int = 0
    reason: LakeError | None = None

    @property
    def absence(self) -> LakeError:
        return self.reason or FileError(errno.ENOENT)

    def near(self) -> "ResolvedPath":
        """For a call that needs the directory to be there."""
        if self.missing > 1:
            raise self.absence
        return self

    @property
    def name(self) -> bytes:
        return self.names[-1] if self.names else b""

    @property
    def existing(self) -> Inode:
        if self.node is None:
            raise self.absence
        return self.node


class Files:
    """Paths are as below a mount point, such as `hr/@main/staff.csv`. Changes are staged locally."""

    stays_in_ref = False
    """Set it to follow no symlink out of its ref."""

    def __init__(self, lake: Lake, caller: Caller | None = None, controls: Controls | None = None) -> None:
        self.lake = lake
        self.caller = caller or Caller.current()
        controls = controls or Controls()
        self._permissions = Permissions(lake)
        self._fs = FileSystem(lake, self._permissions, controls)
        self.top = Top(lake, controls, Access(0o755, os.geteuid(), os.getegid()), 0)

    def _at(self, path: AnyPath, step: Callable[[ResolvedPath], T], *, follow: bool = True) -> T:
        return self._toward(path, lambda at: step(at.near()), follow=follow)

    def _toward(self, path: AnyPath, step: Callable[[ResolvedPath], T], *, follow: bool = True) -> T:
        return self._holding(lambda held: partial(step, self._walk(os.fsencode(path), follow, held)))

    def _holding(self, prepare: Callable[[list[Node]], Callable[[], T]]) -> T:
        """Run the step that `prepare` gives. If a branch moves under it, its paths are looked up again."""
        while True:
            held: list[Node] = []
            try:
                return run(prepare(held))
            except FileError as error:
                if error.errno != errno.ESTALE:
                    raise
            finally:
                for node in reversed(held):
                    with node.workspace.lock:  # Even on a loop, since nothing would start this again.
                        self._fs.forget(node, 1)

    def _walk(self, path: bytes, follow: bool, held: list[Node]) -> ResolvedPath:
        def enter(node: Inode) -> Inode:
            if isinstance(node, Node):
                node.lookups += 1
                held.append(node)
            return node

        if 0 in path:
            raise InvalidName("a path cannot hold a NUL byte")
        waiting, links = [name for name in reversed(path.split(b"/")) if name], 0
        names: list[bytes] = []
        nodes: list[Inode] = [self.top]
        while waiting:
            name, parent = waiting.pop(), nodes[-1]
            if _kind(parent) != stat.S_IFDIR:
                raise FileError(errno.ENOTDIR)
            if name == b"..":
                if not names or (self.stays_in_ref and len(names) <= 2):
                    raise NotFound(f"{os.fsdecode(path)} leads out of the {'ref' if names else 'lake'}")
                del names[-1], nodes[-1]
            elif name != b".":
                node, reason = None, None
                try:
                    look_up = partial(self._fs.lookup, parent, name, self.caller, enter)
                    node = run(look_up) if isinstance(parent, Node) else look_up()
                except LakeError as error:
                    if error.errno != errno.ENOENT:
                        raise
                    reason = error
                if node is None:
                    if b".." in waiting:
                        raise reason or FileError(errno.ENOENT)
                    return ResolvedPath(
                        [*names, name, *reversed(waiting)], parent, None, 1 + len(waiting), reason
                    )
                if _kind(node) == stat.S_IFLNK and (waiting or follow):
                    target, links = self._fs.readlink(node, self.caller), links + 1
                    self._note_lookup(node)
                    if links > MAX_LINKS:
                        raise FileError(errno.ELOOP)
                    if target.startswith(b"/"):
                        raise NotFound(f"{os.fsdecode(path)} leads out of the lake, by an absolute symlink")
                    waiting += filter(None, reversed(target.split(b"/")))
                else:
                    names.append(name)
                    nodes.append(node)
        return ResolvedPath(names, nodes[max(len(nodes) - 2, 0)], nodes[-1])

    def _note_lookup(self, node: Inode, prefix: bytes = b"") -> None:
        """For provenance with no mount: a symlink is followed, or a directory listed."""

    def resolve(self, path: AnyPath) -> bytes:
        """The same path, with its symlinks followed."""
        return self._toward(path, lambda at: b"/".join(at.names))

    def stat(self, path: AnyPath, *, follow: bool = True) -> Info:
        name = os.path.basename(os.fsencode(path).rstrip(b"/"))
        described = partial(describe, name)
        return self._at(path, lambda at: self._fs.stat(at.existing, self.caller, described), follow=follow)

    def exists(self, path: AnyPath, *, follow: bool = True) -> bool:
        try:
            self.stat(path, follow=follow)
        except LakeError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                raise
            return False
        return True

    def list(self, path: AnyPath, after: AnyPath = b"") -> Iterator[Info]:
        """A directory's entries beyond the name `after`, in the order of their names' bytes."""
        return self.list_known(path, after)

    def list_known(self, path: AnyPath, after: AnyPath = b"", prefix: bytes | None = b"") -> Iterator[Info]:
        """The same, without asking the store what is new: for the directories below one just listed.

        Provenance takes the caller to rely on the names that begin with `prefix`, and with None on none.
        """

        def opened(at: ResolvedPath) -> OpenDirectory | Virtual:
            node = at.existing
            if isinstance(node, Virtual):
                return node
            directory = self._fs.open_directory(node, self.caller)
            if prefix is not None:
                self._note_lookup(node, prefix)
            with Reading(node.workspace) as workspace:
                workspace.root.lookups += 1  # A read-only ref ends as soon as nobody holds its root.
            return directory

        def page() -> tuple[Info, ...]:
            assert isinstance(directory, OpenDirectory)
            with Reading(directory.node.workspace) as workspace:
                require_current(directory.node)
                found = []
                for name, node in islice(directory.children(last), _PAGE):
                    found.append(describe(name, node))
                    workspace.release(node)
                return tuple(found)

        last = os.fsencode(after)
        while isinstance(directory := self._at(path, opened), OpenDirectory):
            try:
                while found := run(page):
                    yield from found
                    last = os.fsencode(found[-1].name)
                return
            except FileError as error:
                if error.errno != errno.ESTALE:
                    raise
            finally:
                directory.close()
                self._fs.forget(directory.node.workspace.root, 1)
        yield from self._list_virtual(directory, last)

    def _list_virtual(self, directory: Virtual, after: bytes) -> Iterator[Info]:
        if directory.kind != stat.S_IFDIR:
            raise FileError(errno.ENOTDIR)
        self._permissions.require_mode(directory, os.R_OK, self.caller)
        for name in sorted(name for name in map(os.fsencode, directory.names()) if name > after):
            try:
                yield self._fs.enter_child(directory, os.fsdecode(name), partial(describe, name, listed=True))
            except LakeError as error:
                if error.errno != errno.ENOENT:
                    raise

    def open(self, path: AnyPath, mode: str = "rb") -> BinaryIO:
        """As Python's `open`, in binary."""
        access = os.O_RDWR if "+" in mode else os.O_RDONLY if mode[0] == "r" else os.O_WRONLY
        flags = _FLAGS[mode[0]] | access

        def opened(at: ResolvedPath) -> OpenFile:
            if at.node is None and flags & os.O_CREAT:
                return self._fs.create(at.parent, at.name, 0o644, flags, self.caller, id)[0]
            if flags & os.O_EXCL:
                raise FileError(errno.EEXIST)
            return self._fs.open(at.existing, flags, self.caller)

        return stream(self._at(path, opened, follow=not flags & os.O_EXCL), flags)

    def read_bytes(self, path: AnyPath) -> bytes:
        with self.open(path) as file:
            return file.read()

    def write_bytes(self, path: AnyPath, data: bytes) -> None:
        self._make_parents(path)
        with self.open(path, "wb") as file:
            file.write(data)

    def _make_parents(self, path: AnyPath) -> None:
        """Only within a ref: a misspelt name must not make a repo or a branch."""
        parent = os.path.dirname(os.fsencode(path).strip(b"/"))
        if parent.count(b"/") > 1 and not self.exists(parent):
            self.mkdir(parent, parents=True)

    def mkdir(self, path: AnyPath, mode: int = 0o755, *, parents: bool = False) -> None:
        """With `parents`, as `mkdir -p`."""
        if parents:
            self._make_parents(path)
        try:
            self._make(path, stat.S_IFDIR | mode)
        except LakeError as error:
            if not (parents and error.errno == errno.EEXIST and self.stat(path).kind == "directory"):
                raise

    def symlink(self, target: AnyPath, path: AnyPath) -> None:
        self._make(path, stat.S_IFLNK | 0o777, os.fsencode(target))

    def _make(self, path: AnyPath, mode: int, target: bytes = b"") -> None:
        def make(at: ResolvedPath) -> None:
            if at.node is not None:
                raise FileError(errno.EEXIST)
            self._fs.make(at.parent, at.name, mode, self.caller, id, target)

        self._at(path, make, follow=False)

    def readlink(self, path: AnyPath) -> bytes:
        return self._at(path, lambda at: self._fs.readlink(at.existing, self.caller), follow=False)

    def remove(self, path: AnyPath, *, recursive: bool = False) -> None:
        """A file, or a directory that is empty unless `recursive`."""
        path, is_directory = os.fsencode(path), self.stat(path, follow=False).kind == "directory"
        for child in self.list(path) if recursive and is_directory else ():
            self.remove(path + b"/" + os.fsencode(child.name), recursive=True)
        remove = partial(self._fs.remove, caller=self.caller, as_directory=is_directory)
        self._at(path, lambda at: remove(at.parent, at.name), follow=False)

    def rename(self, old: AnyPath, new: AnyPath, flags: int = 0) -> None:
        def prepare(held: list[Node]) -> Callable[[], None]:
            one, other = (self._walk(os.fsencode(path), False, held).near() for path in (old, new))
            return lambda: self._fs.rename(one.parent, one.name, other.parent, other.name, flags, self.caller)

        self._holding(prepare)

    def set_attributes(self, path: AnyPath, **attributes: Any) -> None:
        """Any of `mode`, `uid`, `gid`, `atime_ns`, `mtime_ns` and `size`."""
        change = partial(self._fs.set_attributes, file=None, **attributes)
        self._at(path, lambda at: change(node=at.existing, caller=self.caller, describe=id))

    def get_xattr(self, path: AnyPath, name: AnyPath) -> bytes:
        return self._at(path, lambda at: self._fs.get_xattr(at.existing, os.fsencode(name), self.caller))

    def set_xattr(self, path: AnyPath, name: AnyPath, value: bytes | None) -> None:
        self._at(path, lambda at: self._fs.set_xattr(at.existing, os.fsencode(name), value, self.caller))


def _kind(node: Inode) -> int:
    return node.kind if isinstance(node, Virtual) else stat.S_IFMT(node.entry.mode)
