"""What a tree records about each name, and how objects get their ids."""

import stat
from collections.abc import Callable
from typing import Annotated, Protocol, TypeGuard, TypeVar

import msgspec
from blake3 import blake3

from lakefuse.errors import Corrupt

T = TypeVar("T")

Id = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Owner = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]
Xattrs = tuple[tuple[bytes, bytes], ...]

MAX_HEIGHT = 32
"""Of a chunk list or a split directory. Real ones stay below 8."""


def chunk_id(data: bytes | memoryview) -> bytes:
    return blake3(data).digest()


def hasher(purpose: str) -> Callable[[bytes | memoryview], bytes]:
    """A hash of its own for each purpose, so that no file's bytes can pass for a tree or a commit."""
    key = blake3(f"lakefuse {purpose}".encode()).digest()
    return lambda data: blake3(data, key=key).digest()


def decoder(kind: type[T], what: str) -> Callable[[bytes | memoryview], T]:
    """Reads a stored value, and raises `Corrupt` for bytes that are not one."""
    unpack = msgspec.msgpack.Decoder(kind).decode

    def decode(data: bytes | memoryview) -> T:
        try:
            return unpack(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Corrupt(f"{what} is malformed: {error}") from None

    return decode


class Envelope:
    """For a value whose key is no hash of it: a hash of its msgpack bytes, and then those bytes."""

    def __init__(self, purpose: str) -> None:
        self._hash = hasher(purpose)

    def wrap(self, value: object) -> bytes:
        body = msgspec.msgpack.encode(value)
        return self._hash(body) + body

    def unwrap(self, stored: bytes) -> memoryview | None:
        """None if the bytes do not match their hash."""
        body = memoryview(stored)[32:]
        return body if self._hash(body) == stored[:32] else None


meta_id = hasher("meta")
_source_id = hasher("source")


class Source(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Where an imported file lies, outside the store."""

    url: bytes
    version: str


class Content(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True, tag=0, eq=False):
    """A file's bytes. At height 0 `id` names a chunk; above that, a list of chunks or of lists."""

    id: Id
    size: Size
    height: Annotated[int, msgspec.Meta(ge=0, le=MAX_HEIGHT)] = 0
    source: Source | None = None
    etag: Annotated[str, msgspec.Meta(max_length=40)] = ""
    """What an S3 client was told when it uploaded these bytes. It follows them, and is never a difference."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and self.id == other.id and self.size == other.size

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other)  # msgspec's own would compare identities.

    def __hash__(self) -> int:
        return hash(self.id)

    @staticmethod
    def imported(source: Source, size: int) -> "Content":
        return Content(_source_id(msgspec.msgpack.encode((source, size))), size, 0, source)

    @property
    def content_id(self) -> str:
        return f"import:{self.id.hex()}" if self.source else self.id.hex()


class Tree(msgspec.Struct, array_like=True, frozen=True, gc=False, tag=1):
    """A directory's entries, or a run of them. `id` covers every byte; `digest` only what is a change."""

    id: Id
    digest: Id
    count: Size
    subdirectories: Size


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One name in a directory. `data` is a symlink's target where it is plain bytes."""

    name: bytes
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o177777)]
    data: Content | Tree | bytes
    mtime_ns: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] = 0
    uid: Owner = 0
    gid: Owner = 0
    xattrs: Xattrs = ()
    origin: bytes = b""
    """The id of the file's provenance record, if it has one."""

    @property
    def fingerprint(self) -> bytes:
        data = self.data
        return data.id if isinstance(data, Content) else data.digest if isinstance(data, Tree) else data

    @property
    def content_id(self) -> str:
        """Anchors cover it, so it is part of the format."""
        data = self.data
        if isinstance(data, Content):
            return data.content_id
        return (meta_id(b"symlink " + data) if isinstance(data, bytes) else data.digest).hex()

    @property
    def identity(self) -> tuple[int, bytes, Xattrs]:
        """What counts as a change: kind, mode, content and xattrs, but not time, owner or origin."""
        return self.mode, self.fingerprint, self.xattrs


EMPTY_CONTENT = Content(chunk_id(b""), 0)
EMPTY_TREE = Tree(bytes(32), bytes(32), 0, 0)
EMPTY_ROOT = Entry(b"", stat.S_IFDIR | 0o755, EMPTY_TREE)


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether going from one to the other is no change."""
    if one is None or other is None:
        return one is other
    return one.identity == other.identity


def is_directory(entry: Entry | None) -> bool:
    return entry is not None and isinstance(entry.data, Tree)


def is_stored(data: Content | Tree | bytes) -> TypeGuard[Content | Tree]:
    """Whether packs hold any of it. They hold nothing of an empty or imported file, or of a symlink."""
    if isinstance(data, Content):
        return data.size > 0 and data.source is None
    return isinstance(data, Tree) and data.count > 0


def tree_of(entry: Entry | None) -> Tree:
    """A directory's tree. Anything else has nothing below it."""
    return entry.data if entry is not None and isinstance(entry.data, Tree) else EMPTY_TREE


class Reader(Protocol):
    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        """A metadata object, decoded. The result is shared, so it must not be changed."""


class Writer(Reader, Protocol):
    def put_meta(self, data: bytes) -> bytes: ...

    def put_chunk(self, data: bytes | memoryview) -> bytes: ...
