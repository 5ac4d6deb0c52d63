"""A small summary of the paths that a commit changed, so that log and blame skip most commits unread.

`touched` holds a short hash of each changed path. `opaque` holds one for each directory whose
contents are not spelled out: a new or removed one, or one with too many changes.
"""

from collections import deque
from itertools import islice

from blake3 import blake3

from lakefuse.history.events import Committed
from lakefuse.names import join_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, same, tree_of

_MAX_PATHS = 2048
_MAX_SPELLED_OUT = 64
"""Of a directory that is new or removed as a whole. Renaming a large one must not walk it."""


def _hash(path: bytes) -> bytes:
    return blake3(path).digest(4)


def summarise(reader: Reader, old: Entry | None, new: Entry) -> tuple[bytes, bytes]:
    if same(old, new):
        return b"", b""
    touched, opaque = [_hash(b"")], []
    whole = _MAX_SPELLED_OUT
    waiting = deque([(b"", tree_of(old), tree_of(new))])
    while waiting:
        path, before, after = waiting.popleft()
        room = _MAX_PATHS - len(touched)
        if not before.count or not after.count:
            room = min(room, whole)
        found = None
        if abs(before.count - after.count) <= room:
            changed = (one for one in trees.differences(reader, before, after) if not same(one[1], one[2]))
            found = list(islice(changed, room + 1))
        if found is None or len(found) > room:
            opaque.append(_hash(path))
            continue
        if not before.count or not after.count:
            whole -= len(found)
        for name, one, other in found:
            touched.append(_hash(join_path(path, name)))
            if tree_of(one).digest != tree_of(other).digest:
                waiting.append((join_path(path, name), tree_of(one), tree_of(other)))
    return b"".join(touched), b"".join(opaque)


class PathQuery:
    def __init__(self, path: bytes) -> None:
        names = split_path(path)
        self._own = _hash(b"/".join(names))
        self._ancestors = [_hash(b"/".join(names[:depth])) for depth in range(len(names))]

    def may_have_changed(self, event: Committed) -> bool:
        """False is certain. True may be wrong, as when a match straddles two hashes."""
        touched, opaque = event.touched, event.opaque
        return self._own in touched or (bool(opaque) and any(one in opaque for one in self._ancestors))
