"""A tree with changes made to it by path."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from lakefuse.errors import Corrupt, FileError, InvalidValue
from lakefuse.history.events import Time
from lakefuse.names import CONTROL_DIRECTORY, is_within, split_path
from lakefuse.objects import trees
from lakefuse.objects.depth import require_depth
from lakefuse.objects.model import EMPTY_ROOT, EMPTY_TREE, Entry, Writer, is_directory, tree_of

T = TypeVar("T")

_MAX_PATH = 4095


class SharedChange(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """It can be applied to any tree. What it had to find there, its writer has tested."""

    action: Literal["put", "mkdir", "remove", "reset"]
    path: bytes
    time_ns: Time = 0
    entry: Entry | None = None


@dataclass(slots=True)
class _Directory:
    entry: Entry
    edits: dict[bytes, "_Directory | Entry | None"] = field(default_factory=dict)


class TreeDraft:
    """Symlinks are not followed. `committed` is the tree from which `reset` takes a path."""

    def __init__(self, objects: Writer, root: Entry, committed: Entry) -> None:
        self.objects = objects
        self.changes: list[SharedChange] = []
        self.owner = os.geteuid(), os.getegid()
        """Of the directories that `make_directory` makes."""
        self._start = root
        self._committed = committed
        self._top = _Directory(root)

    def find(self, path: bytes) -> Entry | None:
        item = self._item(split_path(path))
        return self._built(item) if isinstance(item, _Directory) else item

    def peek(self, path: bytes) -> Entry | None:
        """As `find`, but quicker: a directory's data may be out of date."""
        return _outline(self._item(split_path(path)))

    @property
    def root(self) -> Entry:
        return self._built(self._top)

    def put(self, path: bytes, entry: Entry) -> None:
        """It takes the place of a file or a whole directory of the same kind. Missing parents are made."""
        names = self._new_names(path)
        old = _outline(self._item(names))
        if old is not None and is_directory(old) != is_directory(entry):
            raise FileError(errno.EISDIR if is_directory(old) else errno.ENOTDIR)
        if not names and not is_directory(entry):
            raise FileError(errno.EISDIR)
        require_depth(self.objects, b"/".join(names), tree_of(entry))
        self._record("put", names, entry)

    def make_directory(self, path: bytes, mode: int = 0o755) -> None:
        """As `mkdir -p`."""
        names = self._new_names(path)
        old = _outline(self._item(names))
        if old is None:
            entry = Entry(b"", stat.S_IFDIR | mode, EMPTY_TREE, time.time_ns(), *self.owner)
            self._record("mkdir", names, entry)
        elif not is_directory(old):
            raise FileError(errno.EEXIST)

    def remove(self, path: bytes) -> None:
        """With all that is below it."""
        names = split_path(path)
        if not names or self._item(names) is None:
            raise FileError(errno.ENOENT if names else errno.EBUSY)
        self._record("remove", names)

    def move(self, old: bytes, new: bytes) -> None:
        """As `rename`, but it makes missing parents."""
        old, new = (b"/".join(split_path(path)) for path in (old, new))
        entry = self.find(old)
        if entry is None:
            raise FileError(errno.ENOENT)
        if old == new:
            return
        if is_within(new, old):
            raise FileError(errno.EINVAL)
        if is_directory(entry) and tree_of(self.find(new)).count:
            raise FileError(errno.ENOTEMPTY)
        self.put(new, entry)
        self.remove(old)

    def reset(self, path: bytes) -> None:
        if self.find(path) != trees.find(self.objects, self._committed, path):
            self._record("reset", split_path(path))

    def attempt(self, edit: Callable[["TreeDraft"], T]) -> T:
        """Keep all that `edit` does, or none of it if it raises."""
        count = len(self.changes)
        try:
            return edit(self)
        except BaseException:
            if len(self.changes) > count:
                del self.changes[count:]
                self._top = _Directory(self._start)
                self.replay(self.changes)
            raise

    def replay(self, changes: Iterable[SharedChange]) -> None:
        for change in changes:
            self._apply(change, split_path(change.path))

    def _new_names(self, path: bytes) -> list[bytes]:
        if len(path) > _MAX_PATH or any(len(name) > 255 for name in path.split(b"/")):
            raise FileError(errno.ENAMETOOLONG)
        names = split_path(path)
        if names[:1] == [CONTROL_DIRECTORY]:
            raise FileError(errno.EPERM)
        item: _Directory | Entry | None = self._top
        for name in names[:-1]:
            item = self._child(item, name)
            if isinstance(item, Entry) and not is_directory(item):
                raise FileError(errno.ENOTDIR)
        return names

    def _record(
        self,
        action: Literal["put", "mkdir", "remove", "reset"],
        names: list[bytes],
        entry: Entry | None = None,
    ) -> None:
        if entry is not None:
            entry = replace(entry, name=names[-1] if names else b"")
            _require_storable(entry)
        change = SharedChange(action, b"/".join(names), time.time_ns(), entry)
        self.changes.append(change)
        self._apply(change, names)

    def _apply(self, change: SharedChange, names: list[bytes]) -> None:
        entry, old = change.entry, _outline(self._item(names))
        if change.action == "reset":
            entry = trees.find(self.objects, self._committed, change.path)
        if not names:
            self._top = _Directory(entry or EMPTY_ROOT)
        elif (old or entry) and not (change.action == "mkdir" and is_directory(old)):
            directory = self._top
            for depth in range(1, len(names)):
                directory = self._enter(directory, names[:depth], change)
            directory.edits[names[-1]] = entry
            if old is None or entry is None:
                _touch(directory, change)

    def _enter(self, directory: _Directory, names: list[bytes], change: SharedChange) -> _Directory:
        child = self._child(directory, names[-1])
        if isinstance(child, _Directory):
            return child
        if child is None or not is_directory(child):
            _touch(directory, change)
            if change.entry is None:
                # A reset brings back the directories on the way, but not their other contents.
                like = trees.find(self.objects, self._committed, b"/".join(names))
                child = replace(like or EMPTY_ROOT, data=EMPTY_TREE)
            else:
                owner = change.entry.uid, change.entry.gid
                child = Entry(names[-1], stat.S_IFDIR | 0o755, EMPTY_TREE, change.time_ns, *owner)
        entered = directory.edits[names[-1]] = _Directory(child)
        return entered

    def _item(self, names: list[bytes]) -> _Directory | Entry | None:
        item: _Directory | Entry | None = self._top
        for name in names:
            item = self._child(item, name)
        return item

    def _child(self, item: _Directory | Entry | None, name: bytes) -> _Directory | Entry | None:
        if isinstance(item, _Directory) and name in item.edits:
            return item.edits[name]
        return trees.lookup(self.objects, tree_of(_outline(item)), name)

    def _built(self, top: _Directory) -> Entry:
        parents_first = [top]
        for directory in parents_first:
            parents_first += [one for one in directory.edits.values() if isinstance(one, _Directory)]
        for directory in reversed(parents_first):
            edits = {name: _outline(one) for name, one in directory.edits.items()}
            tree = trees.update(self.objects, tree_of(directory.entry), edits)
            directory.entry, directory.edits = replace(directory.entry, data=tree), {}
        return top.entry


def _outline(item: _Directory | Entry | None) -> Entry | None:
    return item.entry if isinstance(item, _Directory) else item


def _touch(directory: _Directory, change: SharedChange) -> None:
    if change.time_ns > directory.entry.mtime_ns:
        directory.entry = replace(directory.entry, mtime_ns=change.time_ns)


def _require_storable(entry: Entry) -> None:
    """Everyone who uses the branch would stumble over it."""
    try:
        trees.decode_node(msgspec.msgpack.encode(trees.TreeNode(0, [replace(entry, name=b"x")], ())))
    except (Corrupt, OverflowError) as error:
        raise InvalidValue(f"these attributes of a file cannot be stored: {error}") from None
