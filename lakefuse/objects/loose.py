"""Objects that this process holds in memory, because no pack has them yet."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar
from weakref import WeakValueDictionary

from lakefuse.objects.model import Entry, Reader, Tree, meta_id, tree_of
from lakefuse.objects.packs import Kind
from lakefuse.objects.trees import decode_node

T = TypeVar("T")


@dataclass(eq=False)
class Loose:
    id: bytes
    kind: Kind
    data: bytes

    @cached_property
    def subtrees(self) -> list[bytes]:
        """Of a tree node."""
        node = decode_node(self.data)
        below = [entry.data.id for entry in node.entries if type(entry.data) is Tree]
        return below + [child.tree.id for child in node.children]


Nodes = Mapping[bytes, Loose]
"""Tree nodes that were worked out here, by id."""


class LooseObjects:
    """Each can be read like any other object, for as long as something refers to it."""

    def __init__(self) -> None:
        self._held: WeakValueDictionary[bytes, Loose] = WeakValueDictionary()
        self._lock = threading.Lock()
        self.get = self._held.get

    def add(self, object_id: bytes, kind: Kind, data: bytes) -> Loose:
        with self._lock:
            return self._held.setdefault(object_id, Loose(object_id, kind, data))


def reachable(nodes: Nodes, tops: Iterable[Entry]) -> dict[bytes, Loose]:
    found: dict[bytes, Loose] = {}
    waiting = [tree_of(top).id for top in tops]
    while waiting:
        node = nodes.get(waiting.pop())
        if node is not None and node.id not in found:
            found[node.id] = node
            waiting += node.subtrees
    return found


class LooseWriter:
    """Builds trees in memory, on top of `nodes`. Unlike a scratch writer's, any reader can read them."""

    def __init__(self, reader: Reader, loose: LooseObjects, nodes: Nodes) -> None:
        self.nodes = dict(nodes)
        self._reader = reader
        self._loose = loose

    def put_meta(self, data: bytes) -> bytes:
        node = self._loose.add(meta_id(data), Kind.META, data)
        self.nodes[node.id] = node
        return node.id

    def put_chunk(self, data: bytes | memoryview) -> bytes:
        raise TypeError("only trees are built in memory")

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        return self._reader.load(object_id, decode)
