"""Directories as trees of nodes, cut where a name's hash says so: shape depends on content alone."""

import stat
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

import msgspec
from blake3 import blake3

from lakefuse.errors import Corrupt
from lakefuse.names import is_file_name, split_path
from lakefuse.objects.model import (
    EMPTY_TREE,
    MAX_HEIGHT,
    Content,
    Entry,
    Reader,
    Tree,
    Writer,
    decoder,
    hasher,
    tree_of,
)

_RANK_BITS = 7
"""A node holds 2 ** _RANK_BITS items on average."""


class Child(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A node one level down, under the last name that it holds."""

    name: bytes
    tree: Tree


class TreeNode(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Level 0 holds entries, and the levels above hold children."""

    level: int
    entries: Sequence[Entry]
    children: Sequence[Child]


_name = attrgetter("name")
_digest = hasher("digest")
_encode = msgspec.msgpack.Encoder().encode
_decode = decoder(TreeNode, "a tree node")
_KINDS: dict[int, type] = {stat.S_IFREG: Content, stat.S_IFDIR: Tree, stat.S_IFLNK: bytes}
_EMPTY_NODE = TreeNode(0, (), ())


def decode_node(data: bytes) -> TreeNode:
    node = _decode(data)
    items, unused = (node.children, node.entries) if node.level else (node.entries, node.children)
    if unused or not items or not 0 <= node.level <= MAX_HEIGHT:
        raise Corrupt("a tree node is malformed: its level does not fit what it holds")
    previous = b""
    for item in items:
        if item.name <= previous or not is_file_name(item.name):
            raise Corrupt(f"a tree node holds an illegal or misplaced name, {item.name[:300]!r}")
        previous = item.name
    for entry in node.entries:
        if type(entry.data) is not _KINDS.get(entry.mode & 0o170000):
            raise Corrupt(f"a tree node gives {entry.name!r} a mode that does not fit its kind")
    return node


def load_node(reader: Reader, tree: Tree, level: int | None = None) -> TreeNode:
    node = reader.load(tree.id, decode_node) if tree.count else _EMPTY_NODE
    if level is not None and node.level != level:
        raise Corrupt("a tree node lies at the wrong level")
    return node


def lookup(reader: Reader, tree: Tree, name: bytes) -> Entry | None:
    node = load_node(reader, tree)
    while node.level:
        at = bisect_left(node.children, name, key=_name)
        if at == len(node.children):
            return None
        node = load_node(reader, node.children[at].tree, node.level - 1)
    at = bisect_left(node.entries, name, key=_name)
    return node.entries[at] if at < len(node.entries) and node.entries[at].name == name else None


def find(reader: Reader, root: Entry, path: bytes) -> Entry | None:
    """The entry at `path` below `root`. Symlinks are not followed."""
    entry: Entry | None = root
    for name in split_path(path):
        entry = lookup(reader, tree_of(entry), name)
    return entry


def entries(reader: Reader, tree: Tree, after: bytes = b"", level: int | None = None) -> Iterator[Entry]:
    """A directory's entries in order of name, starting beyond `after`."""
    node = load_node(reader, tree, level)
    yield from node.entries[bisect_right(node.entries, after, key=_name) :]
    for child in node.children[bisect_right(node.children, after, key=_name) :]:
        yield from entries(reader, child.tree, after, node.level - 1)


def differences(reader: Reader, old: Tree, new: Tree) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
    """Names whose entries differ in any way, in order. Nodes that both share are never read."""
    if old.id == new.id:
        return
    left, right = _Cursor(reader, old), _Cursor(reader, new)
    while left.items or right.items:
        (low, one), (high, other) = left.peek(), right.peek()
        if one == other:
            left.items.pop()
            right.items.pop()
        elif isinstance(one, Child) and low >= high:
            left.open()
        elif isinstance(other, Child):
            right.open()
        else:
            assert not isinstance(one, Child)
            name = min(item.name for item in (one, other) if item is not None)
            yield name, left.take(name), right.take(name)


class _Cursor:
    """What is left of a tree, last first, with nodes opened only on request."""

    def __init__(self, reader: Reader, tree: Tree) -> None:
        self._reader = reader
        self.items: list[tuple[int, Entry | Child]] = []
        self._push(load_node(reader, tree))

    def _push(self, node: TreeNode) -> None:
        held: Sequence[Entry | Child] = node.children or node.entries
        self.items.extend((node.level, item) for item in reversed(held))

    def peek(self) -> tuple[int, Entry | Child | None]:
        return self.items[-1] if self.items else (-1, None)

    def open(self) -> None:
        level, child = self.items.pop()
        assert isinstance(child, Child)
        self._push(load_node(self._reader, child.tree, level - 1))

    def take(self, name: bytes) -> Entry | None:
        item = self.peek()[1]
        if isinstance(item, Entry) and item.name == name:
            self.items.pop()
            return item
        return None


def update(writer: Writer, tree: Tree, edits: Mapping[bytes, Entry | None]) -> Tree:
    """`tree` with those names set, or removed where the value is None. It rewrites few nodes."""
    if not edits:
        return tree
    builder = _Builder(writer)

    def visit(node: TreeNode, names: list[bytes]) -> None:
        if not node.level:
            merged: dict[bytes, Entry | None] = {entry.name: entry for entry in node.entries}
            merged.update((name, edits[name]) for name in names)
            for name in sorted(merged):
                if (entry := merged[name]) is not None:
                    builder.add_entry(entry)
            return
        start = 0
        for child in node.children:
            end = len(names) if child is node.children[-1] else bisect_right(names, child.name, start)
            if start == end and builder.is_between_nodes(node.level):
                builder.add_child(node.level, child)
            else:
                visit(load_node(writer, child.tree, node.level - 1), names[start:end])
            start = end

    visit(load_node(writer, tree), sorted(edits))
    return builder.finish()


@lru_cache(maxsize=4096)
def _rank(name: bytes) -> int:
    """How many levels of nodes end after this name."""
    return (64 - int.from_bytes(blake3(name).digest(8), "big").bit_length()) // _RANK_BITS


class _Builder:
    """Gathers items in order, and writes each node as it ends."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._entries: list[Entry] = []
        self._children: list[list[Child]] = [[] for _ in range(MAX_HEIGHT + 2)]

    def is_between_nodes(self, level: int) -> bool:
        return not self._entries and not any(self._children[:level])

    def add_entry(self, entry: Entry) -> None:
        self._entries.append(entry)
        if _rank(entry.name):
            self._end_leaf()

    def add_child(self, level: int, child: Child) -> None:
        self._children[level].append(child)
        if _rank(child.name) > level:
            self._end_node(level)

    def _end_leaf(self) -> None:
        held, self._entries = self._entries, []
        digest = _digest(_encode((0, [(e.name, e.mode, e.fingerprint, e.xattrs) for e in held])))
        stored = self._writer.put_meta(_encode(TreeNode(0, held, ())))
        subdirectories = sum(type(entry.data) is Tree for entry in held)
        self.add_child(1, Child(held[-1].name, Tree(stored, digest, len(held), subdirectories)))

    def _end_node(self, level: int) -> None:
        held, self._children[level] = self._children[level], []
        tree = Tree(
            self._writer.put_meta(_encode(TreeNode(level, (), held))),
            _digest(_encode((level, [child.tree.digest for child in held]))),
            sum(child.tree.count for child in held),
            sum(child.tree.subdirectories for child in held),
        )
        self.add_child(level + 1, Child(held[-1].name, tree))

    def finish(self) -> Tree:
        if self._entries:
            self._end_leaf()
        for level in range(1, len(self._children)):
            held = self._children[level]
            if len(held) == 1 and not any(self._children[level + 1 :]):
                return self._without_lone_parents(held[0].tree, level - 1)
            if held:
                self._end_node(level)
        return EMPTY_TREE

    def _without_lone_parents(self, tree: Tree, level: int) -> Tree:
        while level and len(children := load_node(self._writer, tree).children) == 1:
            tree, level = children[0].tree, level - 1
        return tree
