"""Working through many packs, a few at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from lakefuse.errors import Corrupt
from lakefuse.history.repo import Repo
from lakefuse.objects.packs import Pack, Placed
from lakefuse.storage.base import MissingKey

BATCH_BYTES = 1 << 30

_BATCH_OBJECTS = 200_000
_BATCH_PACKS = 4096
_INDEXES_AT_ONCE = 24


def read_indexes(repo: Repo, packs: Iterable[Pack]) -> Iterator[tuple[Pack, list[Placed] | None]]:
    """None stands for that of a pack which is missing or damaged."""

    def read(pack: Pack) -> list[Placed] | None:
        with suppress(Corrupt, MissingKey):
            return repo.objects.locator.contents(pack)
        return None

    waiting = iter(packs)
    while some := list(islice(waiting, _INDEXES_AT_ONCE)):
        yield from zip(some, repo.objects.local.requests.map(read, some), strict=True)


def pack_batches(packs: list[Pack]) -> Iterator[list[Pack]]:
    """Each batch is one entry, which bounds the extra room that is needed and the work that can be lost."""
    batch: list[Pack] = []
    size = count = 0
    for pack in packs:
        batch.append(pack)
        size, count = size + pack.size, count + pack.count
        if size >= BATCH_BYTES or count >= _BATCH_OBJECTS or len(batch) >= _BATCH_PACKS:
            yield batch
            batch, size, count = [], 0, 0
    if batch:
        yield batch
