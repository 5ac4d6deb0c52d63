"""Copying within a repo, which only gives stored content another name."""

import errno
import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from lakefuse.errors import FileError, InvalidValue
from lakefuse.names import is_within, join_path, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, is_directory, same, tree_of
from lakefuse.sharing.draft import TreeDraft


def edits(
    reader: Reader, path: bytes, old: Entry | None, new: Entry, *, delete: bool
) -> Iterator[tuple[bytes, Entry | None]]:
    """What makes `old` a copy of `new`. Without `delete`, names that only `old` has stay."""
    if is_directory(old) and is_directory(new):
        for name, one, other in trees.differences(reader, tree_of(old), tree_of(new)):
            if other is not None:
                yield from edits(reader, join_path(path, name), one, other, delete=delete)
            elif delete:
                yield join_path(path, name), None
    elif not same(old, new):
        if old is not None and is_directory(old) != is_directory(new) and not delete:
            raise kinds_differ(show_path(path), is_directory(old))
        yield path, replace(new, name=os.path.basename(path))


def apply(draft: TreeDraft, changes: Iterable[tuple[bytes, Entry | None]]) -> None:
    for path, entry in changes:
        if draft.peek(path) is not None:
            draft.remove(path)
        if entry is not None:
            draft.put(path, entry)


def kinds_differ(name: str, is_a_directory: bool) -> FileError:
    error = FileError(errno.EISDIR if is_a_directory else errno.ENOTDIR)
    error.message = f"{name} is {'a' if is_a_directory else 'not a'} directory, unlike its source"
    error.hint = "remove it first, or let `cp -r --delete` replace it"
    return error


def require_apart(source: bytes, dest: bytes, *shown: bytes) -> None:
    """For two paths of one lake, or of one disk. `shown` is how the user spelled them."""
    if is_within(dest, source) or is_within(source, dest):
        names = " and ".join(map(show_path, shown or (source, dest)))
        raise InvalidValue(f"{names} overlap", hint="choose a destination outside the source")
