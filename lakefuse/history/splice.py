"""Replacing some paths of a tree."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Writer, is_directory, tree_of


def splice(writer: Writer, root: Entry, edits: Mapping[bytes, Entry | None], other: Entry | None) -> Entry:
    """`root` with these paths replaced or removed.

    A directory that is missing on the way is made as `other` has it, and one that is left empty goes.
    """
    if b"" in edits:
        return edits[b""] or root
    groups: defaultdict[bytes, dict[bytes, Entry | None]] = defaultdict(dict)
    for path, entry in edits.items():
        name, _, rest = path.partition(b"/")
        groups[name][rest] = entry
    children: dict[bytes, Entry | None] = {}
    for name, below in groups.items():
        own, model = (trees.lookup(writer, tree_of(holder), name) for holder in (root, other))
        if b"" in below:
            children[name] = below[b""] and replace(below[b""], name=name)
        elif is_directory(own) or any(below.values()):
            start = (
                own if own and is_directory(own) else replace(model or root, name=name, data=tree_of(None))
            )
            made = splice(writer, start, below, model)
            was_empty = is_directory(model) and not tree_of(model).count
            children[name] = made if tree_of(made).count or was_empty else None
    return replace(root, data=trees.update(writer, tree_of(root), children))
