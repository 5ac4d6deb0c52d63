"""Dividing a repo's stored bytes by what keeps them."""

from collections import Counter
from contextlib import suppress

import msgspec

from lakefuse.errors import Corrupt
from lakefuse.gc.marking import Marks
from lakefuse.gc.walking import Hold
from lakefuse.history.repo import Repo
from lakefuse.objects.packs import Kind, Pack
from lakefuse.storage.base import MissingKey

_NAMES: dict[int | None, str] = {
    Hold.HEADS: "heads",
    Hold.REFS: "other_refs",
    Hold.RECENT: "recent",
    Hold.HISTORY: "history",
    Hold.PROVENANCE: "provenance",
    Hold.OLD_PROVENANCE: "provenance",
    None: "garbage",
}


class Held(msgspec.Struct):
    """Bytes of file content, as stored."""

    heads: int = 0
    other_refs: int = 0
    recent: int = 0
    """What a branch or tag showed within the grace period."""
    history: int = 0
    provenance: int = 0
    garbage: int = 0


def held_bytes(repo: Repo, marks: Marks, most_read: int | None = None) -> Held:
    """Segments spare reading the index of a pack that has one holder.

    Of the others, the largest `most_read` are read. The rest are divided by their numbers of chunks.
    """
    state, locator, total = repo.state.packs, repo.objects.locator, Counter[str]()
    packs = [(at, pack) for at, pack in enumerate(state.recorded) if pack.id in state.live]
    mixed: list[tuple[Pack, Counter[int | None]]] = []
    unknown: list[Pack] = []
    in_packs, covered = marks.in_packs, locator.segments.covered()
    for position, pack in (one for one in packs if one[1].kind is Kind.DATA):
        counts = Counter[int | None](in_packs.get(position, {}))
        counts[None] = pack.count - counts.total()
        if position >= covered:
            unknown.append(pack)
        elif len(+counts) == 1:
            total[_NAMES[next(iter(+counts))]] += pack.index_start
        else:
            mixed.append((pack, +counts))
    mixed.sort(key=lambda one: -one[0].size)
    for pack, counts in mixed[most_read:] if most_read is not None else ():
        for hold, count in counts.items():
            total[_NAMES[hold]] += pack.index_start * count // counts.total()

    def sizes(pack: Pack) -> dict[bytes, int]:
        with suppress(Corrupt, MissingKey):
            return {placed.id: placed.length for placed in locator.contents(pack)}
        return {}

    unknown += [pack for pack, _ in mixed[:most_read]]
    for start in range(0, len(unknown), 24):
        for chunks in repo.objects.local.requests.map(sizes, unknown[start : start + 24]):
            holds = marks.chunks.find(chunks)
            for chunk, size in chunks.items():
                total[_NAMES[holds.get(chunk)]] += size
    return Held(**total)
