"""Walking the commit graph. A commit's number is above its parents', which bounds every walk."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from lakefuse.history.state import Recorded

_Follow = Callable[[Recorded], Iterable[Recorded]]
_parents: _Follow = attrgetter("parents")


def walk(starts: Iterable[Recorded], follow: _Follow = _parents) -> Iterator[Recorded]:
    """Every reachable commit once, newest first. `follow` is asked before the commit is given out."""
    waiting = {commit.number: commit for commit in starts}
    heap = sorted(-number for number in waiting)
    while heap:
        commit = waiting.pop(-heapq.heappop(heap))
        for parent in follow(commit):
            if parent.number not in waiting:
                waiting[parent.number] = parent
                heapq.heappush(heap, -parent.number)
        yield commit


def reaches(starts: Iterable[Recorded], target: Recorded, follow: _Follow = _parents) -> bool:
    return next((one for one in walk(starts, follow) if one.number <= target.number), None) is target


def merge_bases(ours: Iterable[Recorded], theirs: Iterable[Recorded]) -> list[Recorded]:
    """The common ancestors that are not ancestors of another, oldest first."""
    left, right, covered = 1, 2, 4
    marks: dict[Recorded, int] = dict.fromkeys(ours, left)
    for commit in theirs:
        marks[commit] = marks.get(commit, 0) | right
    undecided = set(marks)
    bases = []
    for commit in walk(list(marks)):
        mark = marks[commit]
        undecided.discard(commit)
        if mark == left | right:
            bases.append(commit)
            mark |= covered
        for parent in commit.parents:
            marks[parent] = marks.get(parent, 0) | mark
            if marks[parent] & covered:
                undecided.discard(parent)
            else:
                undecided.add(parent)
        if not undecided:
            break
    return bases[::-1]


def ahead_and_behind(one: Recorded, other: Recorded) -> tuple[int, int]:
    """How many commits each reaches that the other does not."""
    left, right = 1, 2
    marks, counts = {one: left}, [0] * 4
    marks[other] = marks.get(other, 0) | right
    for commit in walk([one, other]):
        mark = marks.pop(commit)
        counts[mark] += 1
        for parent in commit.parents:
            marks[parent] = marks.get(parent, 0) | mark
        if all(mark == left | right for mark in marks.values()):
            break
    return counts[left], counts[right]
