"""Rebuilding workspaces from the staging database."""

import logging
import os
import re
from collections import defaultdict

import msgspec

from lakefuse.names import show_path
from lakefuse.objects.loose import LooseObjects
from lakefuse.objects.packs import Kind
from lakefuse.staging import records
from lakefuse.staging.database import KeyUpdates
from lakefuse.staging.layers import Backing, Layer
from lakefuse.staging.nodes import Directory, Node, node_for
from lakefuse.staging.workspace import StagingContext, Workspace

log = logging.getLogger(__name__)

_BACKING_NAME = re.compile("[0-9a-f]{24}")
_decode_node = msgspec.msgpack.Decoder(records.NodeRecord).decode


class Recovery:
    def __init__(self, shared: StagingContext, loose: LooseObjects) -> None:
        self._loose = loose
        self._shared = shared
        self._layers: dict[bytes, Layer] = {}
        self._extents: defaultdict[bytes, list[tuple[int, int]]] = defaultdict(list)
        self._cut_short: list[Node] = []

    def run(self) -> list[Workspace]:
        database, files = self._shared.database, self._shared.files
        for key, end in database.scan(records.EXTENT):
            self._extents[key[1:-8]].append((int.from_bytes(key[-8:]), int.from_bytes(end)))
        workspaces = [self._workspace(key[1:], value) for key, value in database.scan(records.WORKSPACE)]
        for node in self._cut_short:
            log.warning(
                "power was lost before %s was synced, and its last writes with it", show_path(node.path())
            )
        for name in filter(_BACKING_NAME.fullmatch, os.listdir(files.directory)):
            if bytes.fromhex(name) not in self._layers:
                files.unused.append((bytes.fromhex(name), []))
        files.unused.extend(
            (backing, [start for start, _ in held]) for backing, held in self._extents.items()
        )
        wanted = {workspace.key for workspace in workspaces if workspace.intended}
        stale: KeyUpdates = {key: None for key, _ in database.scan(records.INTENT) if key[1:9] not in wanted}
        if stale:
            database.write(stale)
        return workspaces

    def _workspace(self, key: bytes, value: bytes) -> Workspace:
        header = msgspec.msgpack.decode(value, type=records.WorkspaceRecord)
        workspace = Workspace(
            self._shared, header.repo, header.branch, header.base, header.base_root, header.root
        )
        workspace.key = key
        workspace.contested = set(header.contested)
        workspace.made_on, workspace.intended = header.made_on, header.intended
        trees = self._shared.database.scan(records.TREE + key)
        workspace.trees = workspace.saved_trees = {
            at[-32:]: self._loose.add(at[-32:], Kind.META, data) for at, data in trees
        }
        nodes: dict[int, Node] = {}
        for node_key, stored in self._shared.database.scan(records.NODE + key):
            node_id, record = int.from_bytes(node_key[-8:]), _decode_node(stored)
            node = workspace.root if node_id == header.root else node_for(workspace, None, record.entry)
            node.id = node_id
            nodes[node_id] = self._shared.inodes[node_id] = node
            self._fill(node, record)
        for link_key, target in self._shared.database.scan(records.LINK + key):
            directory = nodes[int.from_bytes(link_key[9:17])]
            assert isinstance(directory, Directory)
            _link(directory, link_key[17:], nodes[int.from_bytes(target)] if target else None)
        return workspace

    def _fill(self, node: Node, record: records.NodeRecord) -> None:
        node.entry, node.atime_ns, node.ctime_ns = record.entry, record.atime_ns, record.ctime_ns
        node.version = record.version
        node.staged = node.pinned = True
        if isinstance(node, Directory):
            node.subdirectories = record.subdirectories
        if record.rdev or record.moved_from or record.notes:
            extra = node.own_extra()
            extra.rdev, extra.moved_from, extra.notes = record.rdev, record.moved_from, record.notes
        for at, (backing, floor, size) in enumerate(record.layers, 1):
            if backing not in self._layers:
                # The intended commit may have these bytes, so the layer above must lie where it did.
                keeps_size = bool(node.workspace.intended) and at < len(record.layers)
                self._layers[backing] = self._layer(node, backing, floor, size, keeps_size)
            node.layers += (self._layers[backing],)

    def _layer(self, node: Node, backing_id: bytes, floor: int, size: int, keeps_size: bool) -> Layer:
        below = node.size
        held = self._extents.pop(backing_id, [])
        starts, ends = [start for start, _ in held], [end for _, end in held]
        layer = Layer(Backing(self._shared.files, backing_id, starts), floor, size, starts, ends)
        # A write that was never answered may lie beyond the recorded end, so this file takes no more.
        layer.sealed = True
        on_disk = os.path.getsize(layer.backing.path) if os.path.exists(layer.backing.path) else 0
        if floor > below or on_disk < (size if size > floor else max(ends, default=0)):
            layer.floor = min(floor, below)
            node.workspace.note_extents(layer, layer.drop_extents_from(on_disk))
            if keeps_size:
                node.workspace.save()  # Or the next recovery would take the padding for those extents.
                layer.resize_file(size)
            else:
                layer.size = min(size, max(on_disk, layer.floor))
            self._cut_short.append(node)
        return layer


def _link(directory: Directory, name: bytes, node: Node | None) -> None:
    directory.overlay[name] = node
    if node is None:
        return
    directory.children[name] = node
    if node.parent is None:
        node.parent = directory
        node.entry = msgspec.structs.replace(node.entry, name=name)
    else:
        node.own_extra().links += ((directory, name),)
