"""Taking out of staging what the store now has. Call all of this with the workspace's `acting` held.

It works in turns, and what the workspace shows is the same after each, so it may stop at any point.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from lakefuse.errors import NoSpace
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Tree, is_directory, tree_of
from lakefuse.objects.store import OnePass
from lakefuse.staging import records
from lakefuse.staging.database import Database
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.rebase import prune, reroot
from lakefuse.staging.snapshot import Snapshot, StagedFile
from lakefuse.staging.turns import Turns, observing
from lakefuse.staging.workspace import Workspace

_PART_FILES = 1024
_HUGE_DIRECTORY = 50_000
"""With this many staged names, a commit takes most memory while they are compared."""
_UNFOLDED_BYTES = 2 << 20

_decode_part = msgspec.msgpack.Decoder(list[records.Settled]).decode


def _settled(files: list[StagedFile]) -> list[records.Settled]:
    return [records.Settled(f.node.id, f.layers[-1].backing.id, f.content, f.origin) for f in files]


def read_intent(workspace: Workspace) -> records.Intent | None:
    stored = workspace.shared.database.get(records.INTENT + workspace.key)
    return None if stored is None else msgspec.msgpack.decode(stored, type=records.Intent)


def _part_keys(workspace: Workspace, intent: records.Intent) -> list[bytes]:
    return [records.INTENT + workspace.key + records.number(part) for part in range(intent.parts)]


def drop_intent(workspace: Workspace) -> None:
    """Under the lock. It takes effect with the next `save`."""
    workspace.intended = b""
    workspace.note_header()
    if intent := read_intent(workspace):
        for key in (records.INTENT + workspace.key, *_part_keys(workspace, intent)):
            workspace.note(key, None)


def intend(workspace: Workspace, snapshot: Snapshot, root: Entry) -> None:
    """Record what a commit of this snapshot does to staging, so that recovery can finish the job."""
    with workspace.lock:
        drop_intent(workspace)
        workspace.save()
    files, database = snapshot.files, workspace.shared.database
    starts = range(_PART_FILES, len(files), _PART_FILES)
    intent = records.Intent(root, snapshot.scope, _settled(files[:_PART_FILES]), len(starts))
    # Apart from `save`, where an intent that found no room would stay due, and fail each later change.
    database.write({records.INTENT + workspace.key: records.encode(intent)})
    for key, start in zip(_part_keys(workspace, intent), starts, strict=True):
        database.write({key: records.encode(_settled(files[start : start + _PART_FILES]))})
        _fold_if_long(database)


def _fold_if_long(database: Database) -> None:
    """The log stays in memory until it is folded, and a huge commit outruns the task that does so."""
    if database.unfolded > _UNFOLDED_BYTES:
        with suppress(NoSpace):
            database.fold()


def absorb(workspace: Workspace, intent: records.Intent) -> None:
    """Take out of the overlay whatever the intended commit's tree holds."""

    def parts() -> Iterator[list[records.Settled]]:
        yield intent.files
        for key in _part_keys(workspace, intent):
            # The first release knows no parts, and drops them. Their files then stay staged, as no change.
            stored = workspace.shared.database.get(key)
            yield _decode_part(stored) if stored else []

    def settle_and_prune(settled: records.Settled) -> None:
        # In one turn, or each file would be logged once more, and a full disk has no room for that.
        if node := workspace.shared.inodes.get(settled.node):
            committed = [(parent, name, workspace.committed(parent, name)) for parent, name in node.links]
            if _settle(node, settled):
                for parent, name, entry in committed:
                    if entry is not None and parent.overlay.get(name) is node:
                        prune(node, parent, name, entry)

    turns, objects = Turns(workspace, saves=True), workspace.repo.objects
    directories: list[tuple[Directory, Tree]] = [(workspace.root, tree_of(intent.root))]
    for directory, tree in directories:
        _reroot(turns, directory, tree)
        for node in list(directory.overlay.values()):
            if isinstance(node, Directory) and directory.overlay.get(name := node.entry.name) is node:
                entry = trees.lookup(objects, tree, name)
                directories += [(node, tree_of(entry))] if is_directory(entry) else []
    for files in parts():
        turns.drain(deque(files), settle_and_prune)
        _fold_if_long(workspace.shared.database)
    for directory, _ in reversed(directories):
        turns.drain(deque(sorted(directory.overlay)), partial(_prune_name, directory))


def _reroot(turns: Turns, directory: Directory, tree: Tree) -> None:
    """The trees are compared with no lock held. A name that has a staged node needs no work."""
    objects, before = turns.workspace.repo.objects, directory.tree

    def step() -> None:
        for name in list(changed.get(directory, ())):
            found[name] = name, trees.lookup(objects, before, name), trees.lookup(objects, tree, name)
        if directory.is_attached:
            reroot(directory, tree, [one for one in found.values() if one[1] != one[2]])

    if before != tree:
        with observing(turns.workspace) as changed:
            is_huge = len(directory.overlay) > _HUGE_DIRECTORY
            differences = trees.differences(OnePass(objects) if is_huge else objects, before, tree)
            found = {one[0]: one for one in differences if directory.overlay.get(one[0]) is None}
            turns.run(step)


def _prune_name(directory: Directory, name: bytes) -> None:
    node = directory.overlay.get(name)
    if node is not None and (entry := directory.workspace.committed(directory, name)) is not None:
        prune(node, directory, name, entry)


def _settle(node: Node, settled: records.Settled) -> bool:
    """Put stored content in the place of the layers that it was made from, if the node still has them."""
    for at, layer in enumerate(node.layers):
        if layer.backing.id == settled.backing:
            node.layers = node.layers[at + 1 :]
            node.entry = replace(node.entry, data=settled.content, origin=settled.origin)
            node.workspace.stage(node)
            return True
    return False


def rest_on_store(workspace: Workspace, files: list[StagedFile]) -> None:
    """Let go of the layers of these files, whose `content` is stored and leased. They stay staged."""

    def step(file: StagedFile) -> None:
        node, top = file.node, file.layers[-1]
        settled = records.Settled(node.id, top.backing.id, file.content, node.entry.origin)
        # A file that has lost its last name may still be open, and keeps its local bytes.
        if node.staged and _settle(node, settled):
            node.layers = node.layers or (top.emptied(),)

    Turns(workspace, saves=True).drain(deque(files), step)
