"""A ref as it is now, staged changes included, for looking up a great many paths."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from lakefuse.errors import ContentCollected, Corrupt, NotFound
from lakefuse.history.links import LeadsOut, resolve
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Reader, Tree, meta_id, tree_of
from lakefuse.provenance.records.model import Input, Listing, Lookup, Output

_PRIVATE = frozenset([b".git", b".ipynb_checkpoints", b".snakemake", b"__pycache__"])
_LOOKUPS_PER_LISTING = 32
"""Looking one name up costs about as much as listing this many."""


def is_private(path: bytes) -> bool:
    """Whether it lies where a tool keeps notes of its own, which are neither results nor data."""
    return not _PRIVATE.isdisjoint(path.split(b"/"))


def stand_in(staged_key: bytes, size: int) -> Content:
    """For staged bytes that are too many to be read for a query."""
    return Content(meta_id(staged_key), size)


class _Names(dict[bytes, Entry | None]):
    """A directory, which is read whole once enough of it has been asked for."""

    def __init__(self, reader: Reader, path: bytes, tree: Tree) -> None:
        self.path = path
        self._reader = reader
        self._tree = tree

    def __missing__(self, name: bytes) -> Entry | None:
        if len(self) == self._tree.count // _LOOKUPS_PER_LISTING:
            self.update({entry.name: entry for entry in trees.entries(self._reader, self._tree)})
        if name not in self:
            self[name] = trees.lookup(self._reader, self._tree, name)
        return self[name]


@dataclass(eq=False)
class View:
    repo: str
    ref: str
    reader: Reader
    root: Entry
    staged: Sequence[Output] = ()
    ignores: Callable[[bytes, bool], bool] = lambda path, is_directory: False
    unhashed: dict[bytes, Callable[[], Content]] = field(default_factory=dict)
    """By the id of a stand-in, a way to get the real content."""
    with_ignored: Callable[[], "View"] | None = None
    """The same with the files that `.lakefuseignore` keeps out."""
    _directories: dict[bytes, _Names] = field(default_factory=dict)

    def is_ignored(self, path: bytes) -> bool:
        return self.ignores(path, False) or self.ignores(path, True)

    def find(self, path: bytes, *, follow: bool = True) -> tuple[bytes, Entry | None]:
        """What a program would find at a path, and where that lies. Links that leave the ref lead nowhere."""
        if not path:
            return b"", self.root
        parent, _, name = path.rpartition(b"/")
        names = self._directories.get(parent)
        if names is None:
            real, above = self.find(parent)
            names = self._directories[parent] = _Names(self.reader, real, tree_of(above))
        if names.path != parent:
            path = join_path(names.path, name)
        entry = names[name]
        if entry is None or not follow or type(entry.data) is not bytes:
            return path, entry
        with suppress(LeadsOut):
            return resolve(self.reader, self.root, path, follow=True) or (path, None)
        return path, None

    def holds(self, entry: Entry, read: Input) -> bool:
        """Whether an entry has the bytes that were read."""
        now = entry.data
        if not isinstance(now, Content):
            return False
        if read.content is None:
            return now == stand_in(read.staged_key, now.size)
        if now.id in self.unhashed and now.size == read.content.size:
            now = self.unhashed[now.id]()
        return now.id == read.content.id

    def names_changed(self, listing: Listing, now: Tree) -> Iterator[tuple[bytes, bool]]:
        """Each name that has come or gone since, and whether it is there now."""
        then = {**dict.fromkeys(listing.removed, False), **dict.fromkeys(listing.added, True)}
        for name, old, new in trees.differences(self.reader, listing.tree, now):
            if then.pop(name, old is not None) != (new is not None):
                yield name, new is not None
        for name, was_there in then.items():
            if (trees.lookup(self.reader, now, name) is not None) != was_there:
                yield name, not was_there


def listed_names(reader: Reader, listing: Listing) -> list[bytes]:
    stored = {entry.name for entry in trees.entries(reader, listing.tree)}
    return sorted(stored.difference(listing.removed).union(listing.added))


def is_import_scan(reader: Reader, lookup: Lookup) -> bool:
    """Whether it is taken for Python's look along its import path."""
    with suppress(Corrupt, NotFound, ContentCollected):
        if lookup.may_be_import and lookup.listing:
            return any(name.endswith(b".py") for name in listed_names(reader, lookup.listing))
    return False
