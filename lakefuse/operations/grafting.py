"""Staging a stored tree on this machine in one step, with no staging node for each file."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lakefuse.blocking import run_locked
from lakefuse.errors import Busy, InvalidName, InvalidValue, StagedChanges
from lakefuse.gc.holds import hold
from lakefuse.history import events
from lakefuse.history.diff import diff
from lakefuse.history.publish import append_with_packs
from lakefuse.lake.landing import conflict
from lakefuse.names import CONTROL_DIRECTORY, show_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.depth import require_depth
from lakefuse.objects.model import EMPTY_TREE, Content, Entry, Reader, Tree, Writer, tree_of
from lakefuse.objects.writer import PackWriter, ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.staging import transitions
from lakefuse.staging.nodes import Directory
from lakefuse.staging.workspace import Workspace

_Staged = tuple[Entry, dict[bytes, "_Staged | Entry | None"]]
"""A directory's entry, and what is staged over its tree."""


def require_destination(call: Call, workspace: Workspace, directory: bytes) -> None:
    """Refuse what can be refused before the long part."""
    call.repo.require_writable()
    workspace.require_writable()
    if split_path(call.path)[:1] == [CONTROL_DIRECTORY]:
        raise InvalidName(".lakefuse holds the control files", hint="choose another directory")
    call.lake.guard.require_mode(workspace.access, call.caller, os.W_OK, f"@{workspace.name}")
    call.require_way()
    run_locked(workspace.lock, lambda: _nearest_directory(workspace, directory))


def _nearest_directory(workspace: Workspace, path: bytes) -> tuple[Directory, list[bytes]]:
    """The deepest directory on the way to `path` that exists, and the names that are missing below it."""
    directory: Directory = workspace.root
    names = split_path(path)
    while names and (child := workspace.child(directory, names[0])) is not None:
        if not isinstance(child, Directory):
            raise InvalidValue(f"{show_path(child.path())} is not a directory", hint="give a directory")
        directory, names = child, names[1:]
    return directory, names


def _staged_at(workspace: Workspace, path: bytes) -> tuple[list[bytes], _Staged]:
    def step() -> tuple[list[bytes], _Staged]:
        directory, missing = _nearest_directory(workspace, path)
        return missing, _staged_in(directory, missing[:1])

    return run_locked(workspace.lock, step)


def destination(call: Call, workspace: Workspace) -> tuple[Reader, Tree]:
    """What the destination holds for now, and where to read that."""
    scratch = ScratchWriter(call.repo.objects)
    missing, staged_tree = _staged_at(workspace, call.path)
    return scratch, EMPTY_TREE if missing else tree_of(_flattened(scratch, staged_tree))


def stage(
    call: Call, workspace: Workspace, directory: bytes, writer: PackWriter,
    change: Callable[[Entry, list[bytes]], Entry], notes: Sequence[events.Noted] = (),
) -> None:  # fmt: skip
    """Inside `acting_on`. `change` gets the nearest directory that exists, and the names missing below it."""
    missing, staged_tree = _staged_at(workspace, directory)
    path = b"/".join(split_path(directory)[: -len(missing) or None])
    for node in workspace.trees.values():
        writer.put_meta(node.data)  # Shared changes' trees are in no pack.
    old = _flattened(writer, staged_tree)
    new = change(old, missing)
    if new == old:
        if notes:
            _publish(call, writer, notes)
        return
    call.lake.guard.require_writes(
        call.repo, call.caller, (one.path for one in diff(writer, old, new, path, hidden=True))
    )
    require_depth(writer, path, tree_of(new))
    call.progress("storing the listing", 0, None)
    _publish(call, writer, [hold(tree_of(new)), *notes])

    def graft() -> list[bytes]:
        workspace.require_writable()
        directory = workspace.find(path)
        if not isinstance(directory, Directory):
            raise Busy(f"{show_path(path)} was removed meanwhile", hint="try again")
        return transitions.graft(directory, old, new)

    if in_the_way := run_locked(workspace.lock, graft):
        text = f"{workspace.name} has staged changes or open files in the way: {{}}"
        raise conflict(StagedChanges, call.lake, call.repo, call.caller, text, in_the_way)


def _staged_in(directory: Directory, only: list[bytes]) -> _Staged:
    """Files with staged bytes are left out: they stay on top, or else stop the graft."""
    staged: dict[bytes, _Staged | Entry | None] = {}
    for name in only or directory.overlay:
        if name not in directory.overlay:
            continue
        node = directory.overlay[name]
        if node is None:
            staged[name] = None
        elif isinstance(node, Directory):
            staged[name] = _staged_in(node, [])
        elif not node.layers and not node.is_special and isinstance(node.entry.data, Content):
            staged[name] = replace(node.entry, name=name)
    return directory.entry, staged


def _flattened(writer: Writer, staged_tree: _Staged) -> Entry:
    entry, staged = staged_tree
    edits = {name: _flattened(writer, one) if isinstance(one, tuple) else one for name, one in staged.items()}
    return replace(entry, data=trees.update(writer, tree_of(entry), edits))


def _publish(call: Call, writer: PackWriter, notes: Sequence[events.Noted]) -> None:
    """Staging may only name objects that the journal does, and that no collector will take."""
    append_with_packs(call.repo, call.caller.committer, writer, lambda _: notes)
