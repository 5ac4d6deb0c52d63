"""The paths that differ between two trees, at the cost of the difference."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, is_directory, same, tree_of


class Change(NamedTuple):
    path: bytes
    old: Entry | None
    new: Entry | None

    @property
    def kind(self) -> Literal["added", "modified", "removed"]:
        return "added" if self.old is None else "removed" if self.new is None else "modified"


def diff(
    reader: Reader, old: Entry | None, new: Entry | None, path: bytes = b"", *, hidden: bool = False
) -> Iterator[Change]:
    """Changed files and symlinks, in tree order.

    A directory is listed only where nothing below tells of it: it came or went empty, or its own mode
    or xattrs changed. With `hidden`, entries that differ only in time, owner or origin are listed too.
    """
    stack = [iter([(path, old, new)])]
    while stack:
        for here, one, other in stack[-1]:
            if one == other or (not hidden and same(one, other)):
                continue
            yield from _own_changes(here, one, other)
            if tree_of(one).id != tree_of(other).id:
                stack.append(_below(reader, here, one, other))
                break
        else:
            stack.pop()


def _below(
    reader: Reader, path: bytes, old: Entry | None, new: Entry | None
) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
    for name, one, other in trees.differences(reader, tree_of(old), tree_of(new)):
        yield join_path(path, name), one, other


def _own_changes(path: bytes, old: Entry | None, new: Entry | None) -> Iterator[Change]:
    if old is not None and new is not None and is_directory(old) and is_directory(new):
        if (old.mode, old.xattrs) != (new.mode, new.xattrs):
            yield Change(path, old, new)
        return
    before, after = (None if tree_of(entry).count else entry for entry in (old, new))
    if before is not None or after is not None:
        yield Change(path, before, after)


def walk(
    reader: Reader, root: Entry, path: bytes = b"", enter: Callable[[bytes], bool] = lambda path: True
) -> Iterator[tuple[bytes, Entry]]:
    """`root` and everything below it, parents first, except in directories that `enter` refuses."""
    stack = [iter([(path, root)])]
    while stack:
        for here, entry in stack[-1]:
            yield here, entry
            if tree_of(entry).count and enter(here):
                stack.append(_children(reader, here, entry))
                break
        else:
            stack.pop()


def _children(reader: Reader, path: bytes, directory: Entry) -> Iterator[tuple[bytes, Entry]]:
    return ((join_path(path, entry.name), entry) for entry in trees.entries(reader, tree_of(directory)))
