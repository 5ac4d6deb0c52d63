"""Dividing a repo's stored bytes by what keeps them."""

from collections import Counter

import msgspec

from lakefuse.gc.marking import Marks
from lakefuse.gc.packs import read_indexes
from lakefuse.gc.walking import Reason
from lakefuse.history.repo import Repo
from lakefuse.objects.packs import Kind, Pack

_NAMES: dict[int | None, str] = {
    Reason.HEADS: "heads",
    Reason.REFS: "other_refs",
    Reason.RECENT: "recent",
    Reason.HISTORY: "history",
    Reason.PROVENANCE: "provenance",
    Reason.OLD_PROVENANCE: "provenance",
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
    """Segments spare reading the index of a pack whose chunks all stay for one reason.

    Of the others, the largest `most_read` are read. The rest are divided by their numbers of chunks.
    """
    packs, total = repo.state.packs, Counter[str]()
    mixed: list[tuple[Pack, dict[int | None, int]]] = []
    unknown: list[Pack] = []
    in_packs, covered = marks.in_packs, repo.objects.locator.segments.covered()
    for position, pack in enumerate(packs.recorded):
        if pack.kind is not Kind.DATA or pack.id not in packs.live:
            continue
        counts = dict[int | None, int](in_packs.get(position, {}).items())
        if (unmarked := pack.count - sum(counts.values())) > 0:
            counts[None] = unmarked
        if position >= covered:
            unknown.append(pack)
        elif len(counts) == 1:
            total[_NAMES[next(iter(counts))]] += pack.index_start
        else:
            mixed.append((pack, counts))
    mixed.sort(key=lambda one: -one[0].size)
    for pack, counts in mixed[most_read:] if most_read is not None else ():
        for reason, count in counts.items():
            total[_NAMES[reason]] += pack.index_start * count // sum(counts.values())
    for _, index in read_indexes(repo, [*unknown, *(pack for pack, _ in mixed[:most_read])]):
        reasons = marks.chunks.find([placed.id for placed in index or ()])
        for placed in index or ():
            total[_NAMES[reasons.get(placed.id)]] += placed.length
    return Held(**total)
