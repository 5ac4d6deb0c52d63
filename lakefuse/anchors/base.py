"""What an anchor holds, and what each kind of anchor must do."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Annotated

import msgspec

from lakefuse.errors import InvalidValue, LakeError

Hash = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
MARK_BYTES = 12
MARKS_PER_RECORD = 2048


class AnchorUnavailable(LakeError):
    """The anchor gave no usable answer. Never to be read as "not anchored"."""

    code = "anchor_unavailable"


class AnchorRefused(LakeError):
    code = "anchor_refused"
    errno = errno.EACCES


class AnchoredHashes(msgspec.Struct, frozen=True):
    """What was true of a dataset when it was anchored. Hashes only, since an anchor may be public."""

    tree: Hash
    """Of the family tree's canonical form."""
    journal: Hash
    """Of the newest entry of the repo's journal, so that a rollback shows even if it drops no version."""
    repo: Hash
    """Of the repo's id, which follows the repo when its store is moved or copied."""
    store: Hash
    """Of the store's address, which stays the same when a forged repo is put in the real one's place."""


class AnchorRecord(msgspec.Struct, frozen=True):
    claim: AnchoredHashes
    time: str
    """RFC 3339, by the anchor's clock."""
    position: int
    """Where the anchor keeps it: a line of a file, or a block."""


class Anchor(ABC):
    """Lists of records, one list for each dataset key, that can only grow."""

    address: str

    @property
    def public_address(self) -> str:
        """For a document that others will read."""
        return self.address

    def known(self, datasets: Collection[str]) -> set[str]:
        """Those that have a record."""
        return set(filter(self.records, datasets))

    @abstractmethod
    def records(self, dataset: str) -> list[AnchorRecord]:
        """Oldest first."""

    @abstractmethod
    def marks(self, dataset: str, record: AnchorRecord) -> list[str]:
        """The marks that came with a record, or none if they are no longer to be had.

        A mark is a short hash of one version. Marks say where a tree differs, never whether it does.
        """

    @abstractmethod
    def append(self, dataset: str, claim: AnchoredHashes, marks: Sequence[str]) -> None:
        """Add a record, with at most `MARKS_PER_RECORD` marks. It is durable when this returns."""

    def permit(self, account: str, allowed: bool) -> None:
        """Let another account anchor, or stop it."""
        raise InvalidValue("only an Ethereum anchor has accounts", hint="give --to ethereum:RPC_URL#CONTRACT")

    def lies_within(self, store: str) -> bool:
        return False
