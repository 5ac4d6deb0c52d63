"""A private copy of a branch, in which a step can run and fail without touching the branch.

It shares the branch's staged bytes, and is never saved: after a crash there is nothing to undo.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from functools import partial

from msgspec.structs import replace

from lakefuse.blocking import run_locked
from lakefuse.history.diff import Change
from lakefuse.names import join_path, parents, split_path
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_ROOT, Content, Entry, Writer, is_directory
from lakefuse.platform.processes import birth
from lakefuse.sharing.draft import SharedChange, TreeDraft
from lakefuse.staging import posix, snapshot, transitions
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.rebase import retire_node
from lakefuse.staging.snapshot import StagedFile
from lakefuse.staging.workspace import Workspace

SCRATCH_PREFIX = ".step-"
"""No ref's name starts with a dot."""
_MOST_READ_APART = 200
"""To read more changed paths than this one by one costs more than to read the whole copy."""


class Scratch(Workspace):
    """It has the branch's name, so that what a step reads and writes here is recorded as the branch's."""

    def __init__(self, branch: Workspace, pid: int) -> None:
        """It lasts no longer than that process."""
        super().__init__(branch.shared, branch.repo_id, branch.name, branch.base, branch.base_root)
        self.repo, self.access, self.is_current = branch.repo, branch.access, True
        self._owner = pid, birth(pid)
        self.root.lookups += 1  # Or the kernel's forgetting it would end it early.
        with branch.lock:
            self.committed_root = branch.committed_root
            transitions.copy_staged(branch, self)
        self.observers[0] = defaultdict(set)

    def is_abandoned(self) -> bool:
        return birth(self._owner[0]) != self._owner[1]

    def end(self) -> None:
        with self.lock:
            self.root.lookups -= 1
            retire_node(self.root)

    def save(self) -> None:
        self._batch.clear()
        self._unsaved.clear()

    def changed_paths(self) -> list[bytes]:
        """Since the last call, with none below another. A directory's own attributes do not count."""
        with self.lock:
            changed, self.observers[0] = self.observers[0], defaultdict(set)
            links = [(node, name) for node, names in changed.items() for name in names]
            links += [link for node in changed if not isinstance(node, Directory) for link in node.links]
            paths = {join_path(directory.path(), name) for directory, name in links}
        return [path for path in paths if paths.isdisjoint(parents(path))]

    def clear(self, files: Iterable[bytes], directories: Iterable[bytes]) -> None:
        """Remove these files, and those of the directories that are then empty."""

        def remove(path: bytes, as_directory: bool) -> None:
            parent, node = self.find(os.path.dirname(path)), self.find(path)
            is_wanted = node.is_empty and as_directory if isinstance(node, Directory) else not as_directory
            if node is not None and is_wanted and isinstance(parent, Directory):
                posix.remove(parent, os.path.basename(path), as_directory=as_directory)

        for path in files:
            run_locked(self.lock, partial(remove, path, False))
        for path in sorted(directories, reverse=True):
            run_locked(self.lock, partial(remove, path, True))

    def make_way(self, path: bytes, uid: int, gid: int) -> None:
        """Make the directories down to this one."""

        def step() -> None:
            node: Node = self.root
            for name in split_path(path):
                if isinstance(node, Directory):
                    node = self.child(node, name) or posix.create(node, name, stat.S_IFDIR | 0o755, uid, gid)

        run_locked(self.lock, step)


class Outline:
    """A copy's tree at one moment. Staged bytes are not hashed, but get an id that a write ends."""

    def __init__(self, scratch: Scratch, writer: Writer) -> None:
        self._scratch, self.writer = scratch, writer
        self._files: dict[Content, StagedFile] = {}
        self.root = self._read(b"") or EMPTY_ROOT

    def _read(self, path: bytes) -> Entry | None:
        if run_locked(self._scratch.lock, lambda: self._scratch.peek(path)) is None:
            return None
        taken = snapshot.take(self._scratch, path, seal=True, with_ignored=True)
        for file in taken.files:
            file.content = _passing_id(file)
            self._files[file.content] = file
        return taken.build(self.writer)

    def updated(self) -> "Outline":
        """The tree as it is now, at the cost of what has changed. Ask only the latest outline."""
        paths, draft = self._scratch.changed_paths(), TreeDraft(self.writer, self.root, self.root)
        entries = {path: self._read(path) for path in (paths if len(paths) <= _MOST_READ_APART else [b""])}
        draft.replay(SharedChange("put" if new else "remove", path, 0, new) for path, new in entries.items())
        later = copy(self)
        later.root = draft.root
        return later

    def entry(self, path: bytes) -> Entry | None:
        return trees.find(self.writer, self.root, path)

    def content(self, path: bytes) -> Content | None:
        """A file's true id."""
        entry = self.entry(path)
        if entry is None or not isinstance(entry.data, Content):
            return None
        return self._files[entry.data].identify() if entry.data in self._files else entry.data

    def still_shows(self, path: bytes, node: Node | None) -> bool:
        """Whether the path's node has not been changed since. Hold the workspace's lock."""
        then = self.entry(path)
        if node is None or then is None or isinstance(node, Directory):
            return is_directory(then) if isinstance(node, Directory) else node is None and then is None
        if node.writers:
            return False
        if not node.layers:
            # A commit gives staged bytes their true id.
            return node.entry.data == then.data or node.entry.data == self.content(path)
        return _passing_id(StagedFile.of(node, path)) == then.data


def _passing_id(file: StagedFile) -> Content:
    top = file.layers[-1]
    return Content(top.name + file.version.to_bytes(32 - len(top.name)), top.size)


def take_over(scratch: Scratch, branch: Workspace, changes: list[Change]) -> None:
    """Stage these changes of the copy on the branch. Hold both locks. It waits only before it changes any."""
    branch.shared.database.require_room()
    replaced = set()
    for change in changes:
        scratch.find(change.path)
        node = branch.find(change.path)
        if node is not None and node.parent is not None:
            branch.committed(node.parent, node.entry.name)
            replaced.update([change.path] if node.layers else [])
    for change in sorted(changes, key=lambda change: change.path, reverse=True):
        node, name = branch.find(change.path), os.path.basename(change.path)
        parent = branch.find(os.path.dirname(change.path))
        stays = isinstance(node, Directory) and (is_directory(change.new) or not node.is_empty)
        if node is not None and isinstance(parent, Directory) and not stays:
            _remove(parent, node, name)
            _remove_emptied(scratch, parent)
    for change in changes:
        if change.new is not None:
            node = _bring(scratch, branch, change.path)
            if change.path in replaced:
                branch.shared.replacing.append(node)
    branch.save()


def _remove(parent: Directory, node: Node, name: bytes) -> None:
    """As a merge replaces a file: whoever has it open reads on, and the kernel looks the name up again."""
    posix.remove(parent, name, as_directory=isinstance(node, Directory))
    node.stale = not node.is_attached
    kernel = parent.workspace.shared.kernel
    if node.lookups:
        kernel.name_changed(parent.id, name)
        kernel.node_changed(node.id)
    if parent.lookups:
        kernel.node_changed(parent.id)


def _remove_emptied(scratch: Scratch, directory: Directory) -> None:
    while (parent := directory.parent) and directory.is_empty and scratch.find(directory.path()) is None:
        _remove(parent, directory, directory.entry.name)
        directory = parent


def _bring(scratch: Scratch, branch: Workspace, path: bytes) -> Node:
    source: Node | None = scratch.root
    target: Node | None = branch.root
    for name in split_path(path):
        assert isinstance(source, Directory) and isinstance(target, Directory)
        parent, source, target = target, scratch.child(source, name), branch.child(target, name)
        assert source is not None
        entry = source.entry
        if target is None:
            link = entry.data if stat.S_ISLNK(entry.mode) and isinstance(entry.data, bytes) else b""
            target = posix.create(parent, name, entry.mode, entry.uid, entry.gid, link)
        if isinstance(source, Directory):
            if source.extra.notes:
                target.own_extra().notes = source.extra.notes
        else:
            for layer in source.layers:
                layer.sealed = True
                branch.note_extents(layer, list(zip(layer.starts, layer.ends, strict=True)))
            target.entry, target.layers, target.version = (
                replace(entry, name=name),
                source.layers,
                source.version,
            )
            extra = target.own_extra()
            extra.notes, extra.moved_from = source.extra.notes, source.extra.moved_from
        branch.stage(target)
        if parent.lookups:
            branch.shared.kernel.node_changed(parent.id)
    assert target is not None
    return target
