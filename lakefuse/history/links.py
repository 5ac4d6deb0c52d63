"""Following the symlinks of a stored tree."""

from lakefuse.names import MAX_LINKS
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, Tree


class LeadsOut(Exception):
    """A symlink is absolute, or climbs above the root."""


def resolve(reader: Reader, root: Entry, path: bytes, *, follow: bool = False) -> tuple[bytes, Entry] | None:
    """Where a path really lies, and what is there. `follow` is for its last name."""
    waiting, links = path.split(b"/")[::-1], 0
    passed = [root]
    while waiting:
        name, tree = waiting.pop(), passed[-1].data
        if not isinstance(tree, Tree) or links > MAX_LINKS:
            return None
        if name in (b"", b"."):
            continue
        entry = None if name == b".." else trees.lookup(reader, tree, name)
        target = entry.data if entry and (waiting or follow) and isinstance(entry.data, bytes) else b""
        if target.startswith(b"/") or (name == b".." and len(passed) == 1):
            raise LeadsOut
        if target:
            waiting += target.split(b"/")[::-1]
            links += 1
        elif name == b"..":
            passed.pop()
        elif entry is None:
            return None
        else:
            passed.append(entry)
    return b"/".join(entry.name for entry in passed[1:]), passed[-1]
