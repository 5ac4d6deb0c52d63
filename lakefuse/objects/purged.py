"""Refusing all of a purged file, although other files may keep some of its chunks in the store."""

from weakref import WeakKeyDictionary

from lakefuse.blocking import before_waiting
from lakefuse.errors import ContentCollected, ContentPurged
from lakefuse.objects.chunks import pieces
from lakefuse.objects.model import Content
from lakefuse.objects.packs import Kind
from lakefuse.objects.store import Objects

_whole: WeakKeyDictionary[Objects, dict[bytes, int]] = WeakKeyDictionary()
"""Content that was written again after its purge, with how many packs had been purged when it was seen so."""


def require_unpurged(objects: Objects, content: Content) -> None:
    packs = objects.locator.packs
    if content.id not in packs.purged_files:
        return
    if content.source is not None:
        raise ContentPurged("this content was purged")
    whole, count = _whole.setdefault(objects, {}), len(packs.purged)
    if whole.get(content.id) != count:
        before_waiting(lambda: require_unpurged(objects, content))
        try:
            for piece in pieces(objects, content):
                if objects.local.loose.get(piece.id) is None:
                    objects.locator.find(piece.id, Kind.DATA)
        except ContentCollected:
            raise ContentPurged("this content was purged") from None
        whole[content.id] = count
