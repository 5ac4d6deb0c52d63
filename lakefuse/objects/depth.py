"""The limit on nested directories. Merging and following a branch walk trees by recursion."""

import sys
from collections.abc import Container

from lakefuse.errors import InvalidValue
from lakefuse.names import show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Reader, Tree

MAX_DEPTH = 4096

_FRAMES_PER_LEVEL = 7
_SHALLOW = 64
_SHALLOW_BUDGET = 2 * MAX_DEPTH
"""Nodes to read for a tree that is put in a shallow place, so that committing a rename stays cheap."""


class TooDeep(InvalidValue):
    hint = "move the deep part up, or remove it"

    def __init__(self, path: bytes) -> None:
        super().__init__(
            f"directories are nested over {MAX_DEPTH} deep in {show_path(path.partition(b'/')[0])}"
        )


def allow_deep_recursion() -> None:
    """Generators and C parsers can overflow the stack before this limit, so each needs a bound of its own."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), MAX_DEPTH * _FRAMES_PER_LEVEL))


def require_depth(reader: Reader, path: bytes, top: Tree, hidden: Container[bytes] = ()) -> None:
    """Refuse to give the directory at `path` this tree, in which the names `hidden` do not count."""
    start = path.count(b"/") + bool(path)
    waiting, budget = [(top, start)], _SHALLOW_BUDGET if start <= _SHALLOW else sys.maxsize
    deepest: dict[bytes, int] = {}
    while waiting:
        tree, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise TooDeep(path)
        if tree.subdirectories and budget and deepest.get(tree.id, -1) < depth:
            deepest[tree.id], budget = depth, budget - 1
            node = trees.load_node(reader, tree)
            waiting += [(child.tree, depth) for child in node.children]
            shown = (entry for entry in node.entries if depth > start or entry.name not in hidden)
            waiting += [(entry.data, depth + 1) for entry in shown if isinstance(entry.data, Tree)]
