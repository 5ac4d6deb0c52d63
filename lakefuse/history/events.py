"""What a journal records. These structs are the stored format: add fields with defaults, change none."""

from typing import Annotated

import msgspec

from lakefuse.objects.model import Entry, Id, Owner, hasher
from lakefuse.objects.packs import Pack

Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
RepoId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]
RefName = Annotated[str, msgspec.Meta(pattern=r"^[^./\x00][^/\x00]{0,199}\Z")]
"""Of a ref or a repo. Looser than what users may choose, but always the name of one directory."""

commit_id = hasher("commit")


class Commit(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    root: Entry
    parents: tuple[Id, ...]
    author: str
    committer: str
    time_ns: Time
    message: str
    metadata: dict[str, str] = {}
    checks: tuple[str, ...] = ()
    """The checks that it passed."""
    provenance: bytes = b""
    """The id of its provenance record."""
    inputs: tuple[tuple[RepoId, Id], ...] = ()
    """The commits, in any repo, that its files were made from."""
    squashed: bytes = b""
    """The commit whose changes it brought, without making that a parent."""


class Access(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The permission bits and owner of a repo's or a ref's own directory."""

    mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)]
    uid: Owner
    gid: Owner


class _Event(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class Committed(_Event, frozen=True, tag="commit"):
    """A new commit, to which `branch` moves. The filters are those of `history.filters`."""

    branch: RefName
    commit: bytes
    action: str
    touched: bytes = b""
    opaque: bytes = b""


class RefCreated(_Event, frozen=True, tag="create"):
    name: RefName
    commit: Id
    access: Access
    is_tag: bool = False


class RefDeleted(_Event, frozen=True, tag="delete"):
    name: str


class AccessChanged(_Event, frozen=True, tag="access"):
    """Of a ref, or of the repo where the name is empty."""

    name: str
    access: Access


class Reserved(_Event, frozen=True, tag="reserve"):
    """Only `holder`, such as a pipeline, changes this branch. An empty holder frees it."""

    branch: str
    holder: str


class PacksAdded(_Event, frozen=True, tag="packs"):
    packs: tuple[Pack, ...]


class PacksRemoved(_Event, frozen=True, tag="collect"):
    packs: tuple[bytes, ...]


class Configured(_Event, frozen=True, tag="config"):
    settings: str


class Noted(_Event, frozen=True, tag="note"):
    """A record that belongs to one feature, such as a pipeline's job. `summary` is for the audit trail."""

    topic: str
    body: bytes
    summary: str


class RepoCreated(_Event, frozen=True, tag="repo"):
    name: RefName
    repo: RepoId


class RepoDeleted(_Event, frozen=True, tag="drop"):
    """In the lake's journal it frees the name. In the repo's own, it bars later entries but a collector's."""

    repo: RepoId


class Required(_Event, frozen=True, tag="require"):
    """Features without which a program must not read, write or collect from here on."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    collect: tuple[str, ...] = ()


Event = (
    Committed
    | RefCreated
    | RefDeleted
    | AccessChanged
    | Reserved
    | PacksAdded
    | PacksRemoved
    | Configured
    | Noted
    | RepoCreated
    | RepoDeleted
    | Required
)


class JournalEntry(msgspec.Struct, omit_defaults=True, gc=False):
    sequence: int
    previous: bytes
    """The hash of the entry before. The first entry has the journal's own prefix instead."""
    nonce: bytes
    time_ns: Time
    """As stored, it always rises. Once a `Journal` has read the entry, it is the true time."""
    who: str
    events: tuple[Event, ...]
    true_time_ns: Time = 0
    """Given where an earlier entry's time has forced `time_ns` into the future."""

    @property
    def added_packs(self) -> list[Pack]:
        return [pack for event in self.events if isinstance(event, PacksAdded) for pack in event.packs]

    @property
    def removed_packs(self) -> list[bytes]:
        return [pack for event in self.events if isinstance(event, PacksRemoved) for pack in event.packs]
