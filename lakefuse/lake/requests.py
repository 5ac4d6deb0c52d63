"""The values that actions take, as they are spelled in JSON."""

from typing import Annotated

import msgspec

from lakefuse.history.merge import Side


class _Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class NewCommitRequest(_Request, frozen=True, kw_only=True):
    message: str = ""
    metadata: dict[str, str] = {}
    author: str = ""
    expect: str | None = None

    def __post_init__(self) -> None:
        # Checks and jobs get these as environment variables and arguments.
        if any("\0" in text for text in (self.message, self.author, *self.metadata, *self.metadata.values())):
            raise ValueError("a message, author or metadata cannot hold a NUL character")
        if "" in self.metadata:
            raise ValueError("a metadata key cannot be empty")


class CommitRequest(NewCommitRequest, frozen=True, kw_only=True):
    allow_empty: bool = False
    if_changed: bool = False


class ThreeWayRequest(NewCommitRequest, frozen=True, kw_only=True):
    strategy: Side | None = None
    resolve: dict[str, Side] = {}
    rows: bool = False
    key: tuple[str, ...] = ()
    dry_run: bool = False


class MergeRequest(ThreeWayRequest, frozen=True, kw_only=True):
    source: str
    squash: bool = False


class CherryPickRequest(ThreeWayRequest, frozen=True, kw_only=True):
    commit: str
    parent: Annotated[int, msgspec.Meta(ge=1)] = 1


class RevertRequest(CherryPickRequest, frozen=True, kw_only=True):
    paths: tuple[Annotated[str, msgspec.Meta(min_length=1)], ...] = ()


class RollbackRequest(NewCommitRequest, frozen=True, kw_only=True):
    to: str


class ResetRequest(_Request, frozen=True, kw_only=True):
    path: Annotated[str, msgspec.Meta(min_length=1)]
    shared: bool = False


class ShareRequest(_Request, frozen=True, kw_only=True):
    path: Annotated[str, msgspec.Meta(min_length=1)] = "."


class BranchRequest(_Request, frozen=True, kw_only=True):
    name: str
    with_staged: bool = False


class TagRequest(_Request, frozen=True, kw_only=True):
    name: str


class DeleteRequest(_Request, frozen=True, kw_only=True):
    force: bool = False
