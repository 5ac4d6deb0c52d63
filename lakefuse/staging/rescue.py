"""Laying staged changes over another commit, when the store has lost what they lay on.

Following a branch compares two trees. Here the old one may be gone, so only the staged nodes are walked.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from lakefuse.errors import Corrupt
from lakefuse.objects import trees
from lakefuse.objects.chunks import parts
from lakefuse.objects.model import EMPTY_CONTENT, Content, Entry, Tree, same, tree_of
from lakefuse.objects.packs import Kind
from lakefuse.objects.remains import Remains
from lakefuse.staging import transitions
from lakefuse.staging.layers import Layer
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.rebase import adopt, count_subdirectories, retire
from lakefuse.staging.workspace import Workspace

PARTIAL = b".partial"


class Rescue:
    """Every staged byte stays, and so do the stored bytes beneath it if the cache has them.

    With `is_final`, a file that still lacks some is renamed to show it, or dropped if nothing is left of it.
    Until then it keeps its name and cannot be read whole, since the newer store may yet come back.
    """

    def __init__(self, workspace: Workspace, remains: Remains, *, is_final: bool) -> None:
        self.partial: list[bytes] = []
        self.lost: list[bytes] = []
        self._workspace = workspace
        self._remains = remains
        repo = workspace.repo
        ref = repo.state.refs.get(workspace.name) or repo.branch("main")
        self._onto = repo.state.commits.get(workspace.base) or ref.head
        self._is_final = is_final
        self._steps: list[Callable[[], None]] = []

    def run(self) -> None:
        workspace = self._workspace
        with workspace.lock:
            # Planned first, since reading the store or filling the disk may fail, and the steps cannot.
            nodes = dict.fromkeys([workspace.root, *workspace.staged_nodes()])
            leaving = {node for node in nodes if not isinstance(node, Directory) and not self._file(node)}
            kept: dict[Node | None, Tree] = {}
            for node in nodes:
                if isinstance(node, Directory):
                    self._directory(node, leaving, kept)
            for step in self._steps:
                step()
            if workspace.base != self._onto.id:
                workspace.contested, workspace.made_on = set(), b""
            workspace.base, workspace.base_root, workspace.committed_root = (
                self._onto.id,
                self._onto.root,
                None,
            )
            workspace.note_header()
            transitions.forget_intent(workspace)

    def _before(self, node: Node) -> Entry | None:
        """What the lost commit had there. Raises `Corrupt` if that cannot be told."""
        return trees.find(self._remains, self._workspace.base_root, node.committed_path())

    def _directory(self, directory: Directory, leaving: set[Node], kept: dict[Node | None, Tree]) -> None:
        """`kept` has the directories whose own tree is a staged change, as that of an import is."""
        objects = self._workspace.repo.objects
        new = trees.find(objects, self._onto.root, directory.committed_path())
        tree = tree_of(new)
        with suppress(Corrupt):
            is_changed = directory.parent in kept or tree_of(self._before(directory)) != directory.tree
            if is_changed and self._remains.is_whole(directory.tree):
                tree = kept[directory] = directory.tree
        overlay = {
            name: node
            for name, node in directory.overlay.items()
            if (node not in leaving if node else trees.lookup(objects, tree, name))
        }
        subdirectories = count_subdirectories(directory, tree, overlay.items())

        def apply() -> None:
            for name in (directory.children.keys() | directory.overlay.keys()) - overlay.keys():
                retire(directory, name)
            directory.subdirectories = subdirectories
            adopt(directory, replace(directory.entry if directory.staged or not new else new, data=tree))

        self._steps.insert(0, apply)

    def _file(self, node: Node) -> bool:
        """Returns whether it stays staged."""
        with suppress(Corrupt):
            is_in_place = node.path() == node.committed_path() and not node.extra.links
            if is_in_place and not node.layers and not node.writers and same(self._before(node), node.entry):
                return False
        data, beneath = node.entry.data, None
        if isinstance(data, Content) and not self._remains.is_whole(data):
            if any(not layer.floor for layer in node.layers):
                data = EMPTY_CONTENT
            elif (found := self._copy(data))[1] == data.size:
                data, beneath = EMPTY_CONTENT, found[0]
            elif self._is_final and not found[1] and not any(layer.held for layer in node.layers):
                self.lost.append(node.path())
                return False
            elif self._is_final:
                self.partial.append(node.path())
                data, beneath = EMPTY_CONTENT, found[0]
                self._steps.append(partial(_mark_partial, node))
        self._steps.append(partial(_give, node, data, beneath))
        return True

    def _copy(self, content: Content) -> tuple[Layer, int]:
        """A layer with what is left of stored content, and how many bytes that is. The rest is holes."""
        layer, copied = Layer.new(self._workspace.shared.files, 0), 0
        for offset, chunk in self._chunks(content, 0):
            layer.write(offset, chunk)
            layer.backing.close()
            copied += len(chunk)
        layer.resize_file(content.size)
        layer.resize(content.size)
        layer.sealed = True
        layer.sync()
        return layer, copied

    def _chunks(self, content: Content, offset: int) -> Iterator[tuple[int, bytes]]:
        with suppress(Corrupt):
            if not content.height:
                yield offset, self._remains.read(content.id, Kind.DATA)
                return
            for part in parts(self._remains, content):
                yield from self._chunks(part, offset)
                offset += part.size


def _give(node: Node, data: Content | Tree | bytes, beneath: Layer | None) -> None:
    # Its provenance may name records and commits that are gone.
    node.entry = replace(node.entry, data=data, origin=b"")
    node.own_extra().notes = b""
    if beneath is not None:
        node.layers = (beneath, *node.layers)
        node.version += 1
    node.workspace.stage(node)


def _mark_partial(node: Node) -> None:
    workspace = node.workspace
    for directory, name in node.links:
        new = name[:200] + PARTIAL
        while new in directory.overlay or new in directory.children:
            new = b"_" + new
        workspace.attach(directory, new, node)
        retire(directory, name)
