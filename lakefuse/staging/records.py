"""The keys and values of the staging database. These are a stored format."""

import msgspec

from lakefuse.objects.model import Content, Entry

WORKSPACE = b"w"
INTENT = b"i"
NODE = b"n"
LINK = b"l"
EXTENT = b"x"
WATCHER = b"p"
MTIME = b"m"
"""MTIME + a hash of a branch and a path holds the mtime to show there. See `staging.mtimes`."""
TREE = b"t"
"""TREE + workspace key + id holds a tree node that is in no pack, as shared changes make them."""

encode = msgspec.msgpack.Encoder().encode


def number(value: int) -> bytes:
    return value.to_bytes(8, "big")


class WorkspaceRecord(msgspec.Struct, omit_defaults=True):
    """At WORKSPACE + key."""

    repo: str
    branch: str
    base: bytes
    base_root: Entry
    root: int
    contested: list[bytes] = []
    made_on: bytes = b""
    intended: bytes = b""


class NodeRecord(msgspec.Struct, array_like=True, gc=False):
    """At NODE + workspace key + node id. A layer is its backing file's id, its floor and its size.

    LINK + workspace key + directory id + name holds a node id, or nothing where the name is removed.
    EXTENT + backing id + start holds the end.
    """

    entry: Entry
    atime_ns: int
    ctime_ns: int
    version: int
    layers: list[tuple[bytes, int, int]]
    subdirectories: int = 0
    rdev: int = 0
    moved_from: bytes = b""
    notes: bytes = b""


class Settled(msgspec.Struct, array_like=True, gc=False):
    """What a file's sealed layers, up to the one with that backing file, came to in a commit."""

    node: int
    backing: bytes
    content: Content
    origin: bytes


class Intent(msgspec.Struct, gc=False):
    """At INTENT + workspace key: what to do to staging once the intended commit is seen to have landed."""

    root: Entry
    scope: bytes
    files: list[Settled]
    parts: int = 0
    """How many more lists of files there are, each at the same key + its number."""
