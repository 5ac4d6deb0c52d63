"""What a proof says. It is an in-toto statement, and outlives releases: add fields, and change none."""

from typing import Literal

import msgspec

from lakefuse.provenance.queries.answers import Reason, RunAnswer

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:lakefuse:proof:v1"
NOT_ANCHORED = "not_anchored"
"""The code of the gap that `verify --proof --strict` does not accept."""

Absence = Literal["purged", "collected", "uncommitted", "imported", "deleted"]

ABSENCES: dict[Absence, str] = {
    "purged": "purged",
    "collected": "expired, or removed by garbage collection",
    "uncommitted": "never committed",
    "imported": "imported, and not read from the source",
    "deleted": "gone with a deleted repo",
}


class Subject(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    digest: dict[str, str]
    annotations: dict[str, str] = {}
    """A symlink has its target under "symlink", and the digest of that text."""


class StoryCommit(msgspec.Struct, frozen=True):
    repo: str
    commit: str
    sequence: int
    action: str
    branch: str
    author: str
    committer: str
    time: str
    message: str
    metadata: dict[str, str]
    checks: tuple[str, ...]


class StoryFile(msgspec.Struct, frozen=True):
    repo: str
    path: str
    commit: str | None
    """The one at which it was read."""
    content_id: str | None
    size: int | None
    sha256: str | None
    absent: Absence | None
    """Why there is no SHA-256."""
    commits: tuple[str, ...]
    """The commit that gave it these bytes, then each merge that carried them."""


class StoryStep(msgspec.Struct, frozen=True):
    """Its files are given by their places in `Story.files`."""

    runs: tuple[RunAnswer, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class StoryAnchor(msgspec.Struct, frozen=True):
    """A record of an anchor, with what it takes to find it there."""

    address: str
    path: str
    dataset: str
    claim: dict[str, str]
    time: str
    position: int


class Story(msgspec.Struct, frozen=True):
    repo: str
    ref: str
    path: str
    commit: str
    is_directory: bool
    results: int
    """The first this many of `files` are what the proof is about."""
    files: tuple[StoryFile, ...]
    steps: tuple[StoryStep, ...]
    commits: tuple[StoryCommit, ...]
    gaps: tuple[Reason, ...]
    attested_by: str
    attested_at: str
    anchor: StoryAnchor | None = None


class Statement(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    type: str = msgspec.field(default=STATEMENT_TYPE, name="_type")
    subject: tuple[Subject, ...]
    predicate_type: str = PREDICATE_TYPE
    predicate: Story
