"""Git for data, as a file system. Only what `__all__` names is public."""

from typing import TYPE_CHECKING

from lakefuse.errors import (
    AccessDenied,
    BranchMoved,
    CheckRefused,
    CommitConflict,
    LakeError,
    MergeConflict,
    NotFound,
    NothingToCommit,
    StagedChanges,
)

if TYPE_CHECKING:
    from lakefuse.api import Blame, Change, Commit, Ref, RefInfo, Result, metrics, ref

__all__ = [
    "AccessDenied",
    "Blame",
    "BranchMoved",
    "Change",
    "CheckRefused",
    "Commit",
    "CommitConflict",
    "LakeError",
    "MergeConflict",
    "NotFound",
    "NothingToCommit",
    "Ref",
    "RefInfo",
    "Result",
    "StagedChanges",
    "metrics",
    "ref",
]


def __getattr__(name: str) -> object:
    # Every command imports this package, and none of them needs the API.
    if name in __all__:
        import importlib

        return getattr(importlib.import_module("lakefuse.api"), name)
    raise AttributeError(f"module 'lakefuse' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
