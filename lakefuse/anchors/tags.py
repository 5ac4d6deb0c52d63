"""Where tags pointed when a dataset was anchored. A record's journal hash vouches for that."""

from collections.abc import Sequence

from lakefuse.lineage.model import Tagging


class AnchoredTags:
    def __init__(self, taggings: Sequence[Tagging], anchored: Sequence[int]) -> None:
        """`anchored` has, for each record, how many entries the journal had."""
        self._now = {one.name: one.commit for one in taggings if one.deleted is None}
        self._last = max(anchored, default=0)
        self._later = [one for one in taggings if one.created > self._last]
        self._anchored = [one for one in taggings if any(map(one.stood_at, anchored))]

    @property
    def moved(self) -> tuple[str, ...]:
        """The tags that were anchored at one commit, and are now at another."""
        names = (one.name for one in self._anchored if self._now.get(one.name, one.commit) != one.commit)
        return tuple(sorted(set(names)))

    def contradiction(self, name: str) -> str | None:
        now = self._now.get(name)
        for then in self._anchored:
            if then.name == name and then.commit != now:
                fate = f"made again at {now[:8]}" if now else "is no tag now"
                return f"the tag {name} was anchored at {then.commit[:8]}, but was deleted and {fate}"
        return None

    def unanchored(self) -> set[str]:
        return self._now.keys() - {
            one.name for one in self._anchored if self._now.get(one.name) == one.commit
        }

    def has_moved_unanchored(self, name: str) -> bool:
        return name in self.unanchored() and len({one.commit for one in self._later if one.name == name}) > 1
