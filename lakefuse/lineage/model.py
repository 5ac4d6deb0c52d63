"""What a family tree holds. All text is in its JSON spelling, so that it can be hashed as it stands."""

from enum import StrEnum

import msgspec


class Activity(StrEnum):
    REGISTERED = "Dataset Registered"
    UPDATED = "Dataset Updated"
    MERGED = "Dataset Merged"
    DELETED = "Dataset Deleted"


class Version(msgspec.Struct, frozen=True):
    label: str
    commit: str
    parents: tuple[str, ...]
    """Labels. The first is the version that this one replaced on its branch."""
    branch: str
    author: str
    committer: str
    time: str
    activity: Activity
    message: str
    content_id: str | None
    """None where the dataset does not exist."""


class FamilyTree(msgspec.Struct, frozen=True):
    repo: str
    repo_id: str
    path: str
    versions: tuple[Version, ...]
    """In the order in which the repo recorded them, so a tree only ever grows at its end."""


class Damage(msgspec.Struct, frozen=True):
    """Something in the store that is missing, or does not match its hash."""

    message: str
    version: str | None = None


class Tagging(msgspec.Struct, frozen=True):
    """One life of a tag, with the numbers of the journal entries that began and ended it."""

    name: str
    commit: str
    created: int
    deleted: int | None = None

    def stood_at(self, sequence: int) -> bool:
        return self.created <= sequence and (self.deleted is None or sequence < self.deleted)


class RemovedContent(msgspec.Struct, frozen=True):
    """How many versions lack content that was removed on purpose, and how many bytes they lack in all."""

    versions: int = 0
    bytes: int = 0


class Evidence(msgspec.Struct, frozen=True):
    """What the store itself says of a dataset, as far as it could be read and checked."""

    store: str
    tree: FamilyTree
    """Its `repo_id` is empty if the store has no such repo."""
    journal: tuple[str, ...]
    """The hash of each entry of the repo's journal."""
    damage: Damage | None = None
    collected: bool = False
    """Some of the content was removed by garbage collection, and so could not be checked."""
    withheld: bool = False
    """The versions are left out, as the damage keeps the mount from telling who may see them."""
    tags: tuple[Tagging, ...] = ()
    purged: RemovedContent = RemovedContent()
    expired: RemovedContent = RemovedContent()
