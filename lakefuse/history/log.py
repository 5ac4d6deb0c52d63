"""Which commits changed a path, by git's rules for simplifying history."""

from collections.abc import Iterator
from functools import lru_cache

from lakefuse.history import graph
from lakefuse.history.filters import PathQuery
from lakefuse.history.state import Recorded
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, same


class PathHistory:
    def __init__(self, reader: Reader, path: bytes) -> None:
        self._reader = reader
        self._path = path
        self._query = PathQuery(path)
        self.entry = lru_cache(maxsize=64)(self._entry)

    def _entry(self, commit: Recorded) -> Entry | None:
        return trees.find(self._reader, commit.root, self._path)

    def unchanged_from(self, commit: Recorded) -> Recorded | None:
        """The first parent in which the path is as it is in `commit`."""
        if commit.parents and not self._query.may_have_changed(commit.event):
            return commit.parents[0]
        entry = self.entry(commit)
        return next((parent for parent in commit.parents if same(entry, self.entry(parent))), None)

    def changes(self, head: Recorded) -> Iterator[Recorded]:
        """Newest first. A merge appears only where the path differs from every parent."""
        changed = False

        def follow(commit: Recorded) -> tuple[Recorded, ...]:
            nonlocal changed
            parent = self.unchanged_from(commit)
            changed = parent is None and (bool(commit.parents) or self.entry(commit) is not None)
            return commit.parents if parent is None else (parent,)

        return (commit for commit in graph.walk([head], follow) if changed)


def log(reader: Reader, head: Recorded, path: bytes) -> Iterator[Recorded]:
    return PathHistory(reader, path).changes(head) if path else graph.walk([head])


@lru_cache(maxsize=4096)
def blame(reader: Reader, head: Recorded, path: bytes) -> Recorded | None:
    return next(PathHistory(reader, path).changes(head), None)
