"""Putting the parts of a transaction together. They have no order, but each writer's own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lakefuse.objects.model import is_directory, same
from lakefuse.sharing.batches import SharedBatch
from lakefuse.sharing.draft import SharedChange


class _Step(NamedTuple):
    part: SharedBatch
    place: int
    change: SharedChange

    def has_seen(self, other: "_Step") -> bool:
        if self.part.writer == other.part.writer:
            return (other.part.number, other.place) < (self.part.number, self.place)
        return other.part.number <= self.part.seen.get(other.part.writer, 0)

    def undoes(self, other: "_Step") -> bool:
        """For a step at or above the other's path. Only a removal undoes another writer's work."""
        is_own = self.part.writer == other.part.writer
        action = self.change.action
        return (action == "remove" or (action == "put" and is_own)) and self.has_seen(other)


def join(parts: Iterable[SharedBatch], opener: bytes) -> tuple[list[SharedChange], list[bytes]]:
    """The changes in an order in which to apply them, and the paths at which writers disagree."""
    at: defaultdict[bytes, list[_Step]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part.writer, part.number)):
        for index, change in enumerate(part.changes):
            at[change.path].append(_Step(part, index, change))
    standing: dict[bytes, list[_Step]] = {}
    clashes = []
    for path in sorted(at):
        ways = [*_directories_above(path), path]
        every = [one for way in ways for one in reversed(at.get(way, ())) if one.change.action != "mkdir"]
        steps = [step for step in at[path] if not any(one.undoes(step) for one in every)]
        standing[path] = sorted(steps, key=lambda step: step.change.action != "remove")
        writes = [step for step in steps if step.change.entry]
        others = [one for way in ways for one in standing.get(way, ())]
        if any(_clash(step, one, writes, opener) for step in writes for one in others):
            clashes.append(path)
    return [step.change for steps in standing.values() for step in steps], clashes


def _clash(write: _Step, other: _Step, writes: list[_Step], opener: bytes) -> bool:
    """`other` is at or above the path of `write`, and `writes` are all at that path."""
    mine, theirs = write.change, other.change
    if other.part.writer == write.part.writer:
        return False
    if theirs.action == "remove":
        # A task that clears its own output first is the same task when it runs twice.
        is_retry = any(one.part.writer == other.part.writer for one in writes)
        return not (
            other.part.writer == opener or write.has_seen(other) or is_retry or mine.action == "mkdir"
        )
    if theirs.path != mine.path:
        return not is_directory(theirs.entry)
    if "mkdir" in (mine.action, theirs.action):
        return is_directory(mine.entry) != is_directory(theirs.entry)
    return not same(mine.entry, theirs.entry)


def _directories_above(path: bytes) -> Iterator[bytes]:
    while path:
        path = path.rpartition(b"/")[0]
        yield path
