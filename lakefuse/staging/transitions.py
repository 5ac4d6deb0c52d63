"""What actions do to staging: take a commit out of it, follow the branch, reset, graft and copy."""

from collections.abc import Iterator
from itertools import takewhile

from msgspec.structs import replace

from lakefuse.blocking import run_locked
from lakefuse.errors import NotFound, StagedChanges
from lakefuse.history import graph
from lakefuse.history.diff import diff
from lakefuse.history.mtimes import is_replaced
from lakefuse.names import is_within, join_path, show_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.loose import reachable
from lakefuse.objects.model import EMPTY_TREE, Entry, is_directory, tree_of
from lakefuse.sharing.log import SharedView
from lakefuse.staging import records, settling
from lakefuse.staging.ignoring import ignored, matches_nothing
from lakefuse.staging.nodes import Directory, Node, node_for
from lakefuse.staging.rebase import Move, adopt, count_subdirectories, prune, reroot, retire
from lakefuse.staging.snapshot import Snapshot
from lakefuse.staging.workspace import Workspace

_SPARE_NODES = 64
_DATING_NS = 60 * 10**9
"""Ample for a merge to land, once it has dated its files."""


def announce(workspace: Workspace, commit_id: bytes) -> None:
    """Name the commit that the intent belongs to. This must be on disk before the commit can land."""
    with workspace.lock:
        workspace.intended = commit_id
        workspace.note_header()
        workspace.save()
    workspace.shared.database.sync()


def land(workspace: Workspace) -> None:
    """The intended commit or share is in the journal: take what it holds out of staging."""
    intent = settling.read_intent(workspace)
    assert intent is not None
    with workspace.lock:
        # First, so that a file which is read once it has left staging counts as read from this commit.
        if workspace.intended in workspace.repo.state.commits:
            workspace.base, workspace.committed_root = workspace.intended, None
        workspace.base_root = intent.root
        workspace.note_header()
    settling.absorb(workspace, intent)
    with workspace.lock:
        settling.drop_intent(workspace)
        _finish(workspace, resolved=intent.scope)


def _finish(workspace: Workspace, resolved: bytes | None = None) -> None:
    prune(workspace.root, None, b"", workspace.base_root)
    if not workspace.root.staged:
        resolved = b""
    if resolved is not None:
        workspace.contested = {path for path in workspace.contested if not is_within(path, resolved)}
    if not workspace.contested:
        workspace.made_on = b""
    workspace.note_header()
    workspace.save()


def in_the_way(workspace: Workspace, root: Entry) -> list[bytes]:
    """Staged paths, and files open for writing, that moving to this tree would change too."""

    def step() -> list[bytes]:
        conflicts = Move(workspace.root, workspace.base_root, root).conflicts
        left_out = _ignored_below(workspace, b"") if conflicts else set()
        return [path for path in conflicts if path not in left_out]

    return run_locked(workspace.lock, step)


def follow(workspace: Workspace, view: SharedView) -> None:
    """Show `view` beneath the staged changes. Paths that it changed too are marked as contested."""
    workspace.shared.mtimes.set((workspace.repo_id, workspace.name), _dated_too_early(workspace, view))

    def step() -> None:
        move = Move(workspace.root, workspace.base_root, view.root)
        move.apply()
        if move.conflicts and not workspace.contested:
            workspace.made_on = workspace.base
        workspace.contested.update(move.conflicts)
        workspace.only_open.update((path, (node, node.entry)) for path, node in move.only_open.items())
        lie_on(workspace, view)
        _finish(workspace)

    run_locked(workspace.lock, step)


def _dated_too_early(workspace: Workspace, view: SharedView) -> Iterator[tuple[bytes, Entry]]:
    """The files that `view` replaces, but which would look older than what was built from them here.

    Either `reset --shared` brings them back, or a merge dated them before this machine heard of it.
    """
    objects, base = workspace.repo.objects, workspace.repo.state.commits[workspace.base]
    changes = diff(objects, workspace.base_root, view.root)
    replaced = ((path, new) for path, old, new in changes if new and is_replaced(old, new))
    if view.head is base:
        actions = (change.action for batch in view.batches for change in batch.changes)
        if workspace.committed_root is not None and (view.root == base.root or "reset" in actions):
            yield from (one for one in replaced if one[1] == trees.find(objects, base.root, one[0]))
    elif workspace.root.staged:
        arrived = takewhile(lambda one: one.number > base.number, graph.walk([view.head]))
        if merged_at := [one.commit.time_ns for one in arrived if one.event.action != "commit"]:
            with workspace.lock:
                built = max((one.entry.mtime_ns for one in workspace.staged_nodes() if one.layers), default=0)
            if built > min(merged_at) - _DATING_NS:
                yield from ((path, new) for path, new in replaced if new.mtime_ns <= built)


def lie_on(workspace: Workspace, view: SharedView) -> None:
    workspace.base, workspace.base_root, workspace.committed_root = view.roots
    nodes = view.nodes
    if workspace.root.staged and workspace.trees:
        # A directory that was renamed here keeps the tree that it had then.
        nodes = {**workspace.trees, **nodes}
        if len(nodes) > 2 * len(view.nodes) + _SPARE_NODES:
            nodes = reachable(nodes, [view.root, *(node.entry for node in workspace.staged_nodes())])
    workspace.trees = nodes


def follow_closed_files(workspace: Workspace) -> None:
    """A file that was held back for a writer, who then closed it unchanged, takes the branch's version."""

    def step() -> None:
        for path, (node, entry) in list(workspace.only_open.items()):
            if node.entry is entry and path in workspace.contested and not node.extra.links:
                if node.writers:
                    continue
                parent = trees.find(workspace.repo.objects, workspace.base_root, path.rpartition(b"/")[0])
                if is_directory(parent) and workspace.find(path) is node:
                    _reset_below(workspace.root, workspace.base_root, split_path(path))
                    _finish(workspace, resolved=path)
            del workspace.only_open[path]

    run_locked(workspace.lock, step)


def reset(workspace: Workspace, path: bytes, *, with_ignored: bool = False) -> None:
    """Make `path` and all below it as they are in the base commit. Ignored files below it stay."""

    def step() -> None:
        committed = trees.find(workspace.repo.objects, workspace.base_root, path)
        if committed is None and workspace.find(path) is None:
            raise NotFound(f"there is no {show_path(path)} on {workspace.name}", hint="check the path")
        # `land` keeps what shows, so after this it would stage the undoing of an unconfirmed commit.
        forget_intent(workspace)
        if kept := not with_ignored and _ignored_below(workspace, path):
            _reset_around(workspace, path, kept)
        elif path:
            _reset_below(workspace.root, workspace.base_root, split_path(path))
        else:
            _restore(workspace.root, workspace.base_root)
        _finish(workspace, resolved=path)

    run_locked(workspace.lock, step)


def _ignored_below(workspace: Workspace, path: bytes) -> set[bytes]:
    return set() if ignored(workspace) is matches_nothing else Snapshot(workspace, path).ignored


def _reset_around(workspace: Workspace, top: bytes, kept: set[bytes]) -> None:
    ways = {path[:end] for path in kept for end, byte in enumerate(path) if byte == ord("/")}
    waiting = [top]
    while waiting:
        path = waiting.pop()
        node, committed = workspace.find(path), trees.find(workspace.repo.objects, workspace.base_root, path)
        if path in kept:
            continue
        if not isinstance(node, Directory) or (path != top and path not in ways):
            _reset_below(workspace.root, workspace.base_root, split_path(path))
            continue
        reroot(node, tree_of(committed))
        if committed is not None and is_directory(committed):
            adopt(node, committed)
        waiting += [join_path(path, name) for name in node.overlay]


def _reset_below(directory: Directory, committed: Entry | None, names: list[bytes]) -> None:
    workspace = directory.workspace
    reroot(directory, tree_of(committed))
    name, entry = names[0], workspace.committed(directory, names[0])
    if name not in directory.overlay:
        return
    if len(names) == 1:
        _restore_name(directory, name)
        return
    node = directory.overlay[name]
    if node is None and entry is not None:
        # The file comes back, and so must the directories on the way to it, but not their other contents.
        node = workspace.load(directory, replace(entry, data=EMPTY_TREE))
        directory.subdirectories += 1
        workspace.stage(node)
        adopt(directory, directory.entry)
    if not isinstance(node, Directory):
        raise StagedChanges(
            f"a staged file stands where the directory {show_path(name)} was", hint="reset that"
        )
    _reset_below(node, entry, names[1:])
    if entry is not None:
        prune(node, directory, name, entry)


def _restore(directory: Directory, committed: Entry) -> None:
    reroot(directory, tree_of(committed))
    for name in list(directory.overlay):
        _restore_name(directory, name)
    directory.subdirectories = count_subdirectories(directory, directory.tree, directory.overlay.items())
    adopt(directory, committed)


def _restore_name(directory: Directory, name: bytes) -> None:
    node, entry = directory.overlay[name], directory.workspace.committed(directory, name)
    if node is None or entry is None:
        keeps_node = False
    elif isinstance(node, Directory):
        keeps_node = is_directory(entry)
    else:
        keeps_node = not node.layers and not node.extra.links and node.entry.data == entry.data
        keeps_node &= node.entry.mode >> 12 == entry.mode >> 12
    if keeps_node and node is not None and entry is not None:
        (_restore(node, entry) if isinstance(node, Directory) else adopt(node, entry))
        prune(node, directory, name, entry)
    else:
        retire(directory, name)
        directory.subdirectories += is_directory(entry) - isinstance(node, Directory)
        adopt(directory, directory.entry)


def graft(directory: Directory, old: Entry, new: Entry) -> list[bytes]:
    """Stage a whole stored tree in one step: `new` takes the place of `old` beneath a directory.

    Call it under the lock. `new` must be readable from packs that the journal names. If staged paths are
    in the way, they are returned and nothing changes.
    """
    move = Move(directory, old, new)
    if not move.conflicts:
        move.apply()
        directory.workspace.stage(directory)
        directory.workspace.save()
    return move.conflicts


def move_staged(source: Workspace, target: Workspace) -> None:
    with source.lock, target.lock:
        copy_staged(source, target)
        reset(source, b"", with_ignored=True)


def copy_staged(source: Workspace, target: Workspace) -> None:
    """Make `target`, which has nothing staged, show exactly what `source` shows."""
    copies: dict[Node, Node] = {}

    def fill(original: Directory, copy: Directory) -> None:
        copy.subdirectories = original.subdirectories
        for name, node in original.overlay.items():
            if node is None:
                target.set_overlay(copy, name, None)
                continue
            if node not in copies:
                copies[node] = _copy_node(target, node)
            target.attach(copy, name, copies[node])
            if isinstance(node, Directory) and isinstance(made := copies[node], Directory):
                copy.subdirectories -= 1
                fill(node, made)

    with source.lock, target.lock:
        for name in list(target.root.children):
            retire(target.root, name)
        target.base, target.base_root, target.trees = source.base, source.base_root, source.trees
        adopt(target.root, source.root.entry)
        target.stage(target.root)
        fill(source.root, target.root)
        target.note_header()
        target.save()


def _copy_node(workspace: Workspace, node: Node) -> Node:
    copy = node_for(workspace, None, node.entry)
    workspace.shared.inodes.enter(copy, workspace.key + records.number(node.id))
    for layer in node.layers:
        layer.sealed = True
    copy.layers, copy.version = node.layers, node.version
    extra = copy.own_extra()
    extra.rdev, extra.moved_from, extra.notes = node.extra.rdev, node.extra.moved_from, node.extra.notes
    return copy


def forget_conflicts(workspace: Workspace, scope: bytes = b"") -> None:
    with workspace.lock:
        _finish(workspace, resolved=scope)


def forget_intent(workspace: Workspace) -> None:
    if workspace.intended:
        settling.drop_intent(workspace)
    workspace.save()
