"""What is left of a repo's objects once packs are gone: in the store, or only in this machine's cache."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from lakefuse.errors import Corrupt
from lakefuse.objects import trees
from lakefuse.objects.chunks import parts
from lakefuse.objects.model import Content, Tree, is_stored
from lakefuse.objects.packs import Kind, decode_object
from lakefuse.objects.store import Objects

T = TypeVar("T")


class Remains:
    """It reads every pack's index first, so that an object which is gone costs no request."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._whole: dict[Content | Tree, bool] = {}
        objects.locator.learn_all()

    def read(self, object_id: bytes, kind: Kind) -> bytes:
        if self._is_held(object_id, kind):
            return bytes(self._objects.read(object_id, kind))
        local = self._objects.local
        for pack_id, offset, length in local.index.places(object_id):
            with suppress(Corrupt):
                return bytes(decode_object(local.cache.get(pack_id, offset, length) or b"", object_id, kind))
        raise Corrupt(f"object {object_id.hex()[:16]} is neither in the store nor in the cache")

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        return decode(self.read(object_id, Kind.META))

    def _is_held(self, object_id: bytes, kind: Kind) -> bool:
        objects = self._objects
        return bool(objects.locator.known(object_id, kind)) or objects.local.loose.get(object_id) is not None

    def is_whole(self, data: Content | Tree | bytes) -> bool:
        """Whether all of it can be read with no help from the cache."""
        if not is_stored(data):
            return True
        if isinstance(data, Content) and not data.height:
            return self._is_held(data.id, Kind.DATA)
        if data not in self._whole:
            self._whole[data] = self._is_held(data.id, Kind.META) and self._is_whole_below(data)
        return self._whole[data]

    def _is_whole_below(self, data: Content | Tree) -> bool:
        if isinstance(data, Content):
            return all(map(self.is_whole, parts(self, data)))
        node = trees.load_node(self, data)
        below = [*(entry.data for entry in node.entries), *(child.tree for child in node.children)]
        return False not in [self.is_whole(one) for one in below]
