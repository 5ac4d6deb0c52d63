"""What staged files' records refer to, kept in the state directory until they are committed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from lakefuse.errors import NoSpace
from lakefuse.objects.model import Content
from lakefuse.provenance.records.model import Gap, Lookup, RewrittenPath, decode, encode
from lakefuse.staging.database import Database
from lakefuse.staging.layers import Layer
from lakefuse.staging.records import WATCHER

# Past this length a list stops telling readers apart, so that a new pool of workers for each pass over
# the same files adds nothing.
_LONG = 200_000
_UNSAVED_LIMIT = 2048
_MOST_REWRITES = 10_000
MOST_LISTED_NAMES = 2_000_000
"""Of staged names in all of a list's listings, since a job may poll a directory as it grows."""

LISTS, RUNS, MARKS, COMMITTED_AS, DRAFTS = b"l", b"r", b"m", b"c", b"d"


class Ledger:
    """Provenance's own keys in the staging database. They are as durable as the staged files."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_swept = False

    def get(self, key: bytes) -> bytes | None:
        return self._database.get(WATCHER + key)

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        return ((key[1:], value) for key, value in self._database.scan(WATCHER + prefix))

    def put(self, key: bytes, value: bytes) -> None:
        self.is_swept = False
        self._database.write({WATCHER + key: value})

    def delete(self, *keys: bytes) -> None:
        self._database.write({WATCHER + key: None for key in keys})


class OpenedFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file as it was when it was opened."""

    repo: str
    ref: str
    commit: bytes | None
    path: bytes
    content: Content | None
    origin: bytes
    unsure: bool = False
    """The branch had staged changes, so the file may be a staged import that `commit` does not hold."""
    staged_key: bytes = b""
    """For staged bytes: the key that says where they were committed, once they have been."""
    notes: bytes = b""
    opened_as: bytes = b""
    """Its path on the branch, if a staged rename has made that differ from `path`."""
    lookup: Lookup | None = None
    """Set if it is no file, but a listing or a symlink."""


class Read(msgspec.Struct, frozen=True, array_like=True, gc=False):
    source: OpenedFile
    reader: int
    """The number of the process."""
    scopes: tuple[int, ...] | None = None


class ListReference(msgspec.Struct, frozen=True):
    """A block that stands for the whole list of a job that has ended."""

    list: int
    length: int


_decode_block = msgspec.msgpack.Decoder(list[Read] | ListReference).decode


def new_id() -> int:
    return int.from_bytes(os.urandom(8))


def key_of(space: bytes, number: int) -> bytes:
    return space + number.to_bytes(8)


def staged_key(layers: Sequence[Layer], version: int) -> bytes:
    """Names one state of a staged file. Inode numbers will not do, since they follow from paths."""
    return COMMITTED_AS + layers[-1].name + version.to_bytes(8)


class ReadList:
    """Append-only, so that an output need only remember its length. Saved once something refers to it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._seen: set[OpenedFile] = set()
        self._pairs: set[Read] = set()
        self._unsaved: list[Read] = []
        self._rewrites: dict[RewrittenPath, None] = {}
        self._unsaved_rewrites: list[RewrittenPath] = []
        self._listed_names = 0
        self.paths: set[bytes] = set()
        """Of what was read, in whichever repo and version."""
        self.has_listed = False
        self.id = new_id()
        self.length = 0
        self.gaps: set[Gap] = set()

    def __contains__(self, source: OpenedFile) -> bool:
        return source in self._seen

    def add(self, read: Read) -> bool:
        """False if it was there already."""
        source = read.source
        if source.lookup and source.lookup.listing and read not in self._pairs:
            self.has_listed = True
            self._listed_names += len(source.lookup.listing.added)
            if self._listed_names > MOST_LISTED_NAMES:
                self.gaps.add(Gap.FORGOTTEN)
                return False
        if self.length < _LONG:
            if read in self._pairs:
                return False
            self._pairs.add(read)
        elif source in self._seen:
            return False
        self._seen.add(source)
        self.paths.add(source.path)
        self._unsaved.append(read)
        self.length += 1
        if len(self._unsaved) % _UNSAVED_LIMIT == 0:
            # A full disk must not stop a reader.
            with suppress(NoSpace):
                self.save()
        return True

    def add_rewrite(self, rewrite: RewrittenPath) -> None:
        """These count for outputs that are closed already, so they have no place in the list's order."""
        if rewrite not in self._rewrites and len(self._rewrites) < _MOST_REWRITES:
            self._rewrites[rewrite] = None
            self._unsaved_rewrites.append(rewrite)
            if len(self._unsaved) < self.length:
                self._save_rewrites()

    def _save_rewrites(self) -> None:
        if waiting := self._unsaved_rewrites:
            self._ledger.put(_rewrites_key(self.id, len(self._rewrites) - len(waiting)), encode(waiting))
            self._unsaved_rewrites = []

    def allow_repeats(self) -> None:
        """For an output that counts only the reads from now on."""
        self._seen.clear()
        self.paths.clear()
        self._pairs.clear()

    def extend(self, other: "ReadList") -> None:
        self.gaps |= other.gaps
        if not other.length:
            return
        try:
            other.save()
            self._ledger.put(_block_key(self.id, self.length), encode(ListReference(other.id, other.length)))
        except NoSpace:
            self.gaps.add(Gap.FAULT)
        else:
            self.length += other.length

    def save(self) -> None:
        if self._unsaved:
            self._ledger.put(_block_key(self.id, self.length - len(self._unsaved)), encode(self._unsaved))
            self._unsaved = []
            self._save_rewrites()

    def unsaved(self) -> list[Read]:
        return list(self._unsaved)


def _block_key(list_id: int, position: int) -> bytes:
    return key_of(LISTS, list_id) + position.to_bytes(8)


def _rewrites_key(list_id: int, position: int) -> bytes:
    return _block_key(list_id, position) + b"w"


def blocks(ledger: Ledger, list_id: int, position: int = 0) -> Iterator[list[Read] | ListReference]:
    while stored := ledger.get(_block_key(list_id, position)):
        block: list[Read] | ListReference = _decode_block(stored)
        position += block.length if isinstance(block, ListReference) else len(block)
        yield block


def load(ledger: Ledger, list_id: int, start: int, stop: int) -> list[Read]:
    """Both ends are lengths at which the list was saved."""
    reads: list[Read] = []
    waiting = blocks(ledger, list_id, start)
    while start + len(reads) < stop and (block := next(waiting, None)) is not None:
        reads += load(ledger, block.list, 0, block.length) if isinstance(block, ListReference) else block
    return reads


def rewrites(ledger: Ledger, list_id: int, start: int) -> list[RewrittenPath]:
    found: list[RewrittenPath] = []
    while stored := ledger.get(_rewrites_key(list_id, start + len(found))):
        found += decode(stored, list[RewrittenPath])
    return found
