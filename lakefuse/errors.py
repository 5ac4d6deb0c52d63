"""Every failure that a user can meet, declared once with what each edge needs to report it."""

import errno as codes
import os
from collections.abc import Iterator
from typing import Any


class LakeError(Exception):
    """A refusal or failure. `code` is stable for programs; the message and hint are for people."""

    code = "failed"
    errno = codes.EIO
    hint = ""

    def __init__(self, message: str, *, hint: str | None = None, **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        if hint is not None:
            self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message


class InvalidValue(LakeError):
    code = "invalid_value"
    errno = codes.EINVAL


class InvalidName(InvalidValue):
    code = "invalid_name"


class AmbiguousRef(InvalidValue):
    code = "ambiguous_ref"
    hint = "give more digits of the commit id"


class NotFound(LakeError):
    code = "not_found"
    errno = codes.ENOENT


class UnknownRef(NotFound):
    code = "unknown_ref"
    hint = "list the repo's directory to see its branches and tags"


class NameTaken(LakeError):
    code = "name_taken"
    errno = codes.EEXIST
    hint = "choose another name"


class ReadOnly(LakeError):
    code = "read_only"
    errno = codes.EROFS


class ProtectedBranch(ReadOnly):
    code = "protected_branch"
    hint = "make the change on another branch, and merge that"


class NothingToCommit(LakeError):
    code = "nothing_to_commit"
    errno = codes.ENODATA
    hint = "--if-changed makes this a success, and --allow-empty records a commit anyway"


class Busy(LakeError):
    code = "busy"
    errno = codes.EBUSY


class MergeConflict(Busy):
    code = "merge_conflict"
    hint = "choose a side with --resolve FILE=source or FILE=dest"


class CommitConflict(Busy):
    code = "commit_conflict"
    hint = "reset those paths, or move your changes aside with `lakefuse branch --with-staged` and merge"


class StagedChanges(Busy):
    code = "staged_changes"
    hint = "commit or reset them first"


class BranchMoved(Busy):
    code = "branch_moved"
    hint = "look at the new commits, then try again"


class CheckRefused(LakeError):
    code = "check_refused"
    errno = codes.ECANCELED


class AccessDenied(LakeError):
    code = "access_denied"
    errno = codes.EACCES


class NoSpace(LakeError):
    code = "no_space"
    errno = codes.ENOSPC
    hint = "free some room, then try again"


class StoreError(LakeError):
    """The store did not give an answer. Never to be read as "absent" or "empty"."""

    code = "store_error"


class Corrupt(LakeError):
    code = "corrupt"
    hint = "run `lakefuse fsck` on the repo to see what is affected"


class ContentCollected(LakeError):
    code = "content_collected"
    hint = "when `lakefuse gc` ran, no branch or tag reached it, or a retention rule had let it expire"


class ContentPurged(ContentCollected):
    code = "content_purged"
    hint = "`lakefuse audit` shows who purged it, and why"


class SourceChanged(LakeError):
    code = "source_changed"
    hint = "import the source again to stage what it holds now"


class UnsupportedFormat(LakeError):
    code = "unsupported_format"
    hint = "upgrade lakefuse"


class MountError(LakeError):
    code = "mount_error"


class MissingExtra(LakeError):
    code = "missing_extra"

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(
            f"{purpose} needs the extra '{extra}'",
            hint=f"install it from the lakefuse checkout with: pip install '.[{extra}]'",
        )


class FileError(LakeError):
    """An ordinary refusal by the file system, such as `ENOTEMPTY`."""

    code = "file_error"

    def __init__(self, number: int) -> None:
        super().__init__(os.strerror(number))
        self.errno = number


def is_full_disk(error: OSError | NoSpace) -> bool:
    return error.errno in (codes.ENOSPC, codes.EDQUOT)


def as_lake_error(error: Exception) -> LakeError:
    """What to tell a user of any exception. One that nobody foresaw is logged with its traceback."""
    if isinstance(error, LakeError):
        return error
    if isinstance(error, OSError) and is_full_disk(error):
        return NoSpace("the disk that holds the state directory is full")
    import logging  # Too slow to load for every command that only reports errors.

    logging.getLogger("lakefuse").error("unexpected failure", exc_info=error)
    return LakeError(f"unexpected failure: {error!r}", hint="the daemon's log has the details")


def error_to_json(error: LakeError) -> dict[str, Any]:
    """For another process, which `error_from_json` gives the same error."""
    fields = {"error": error.code, "errno": error.errno, "message": error.message, "hint": error.hint}
    return {**fields, "classes": [kind.__name__ for kind in type(error).__mro__], "details": error.details}


def error_from_json(fields: dict[str, Any]) -> LakeError:
    """As the nearest class that this process knows."""
    known = {kind.__name__: kind for kind in _kinds(LakeError)}
    kind = next((known[name] for name in fields["classes"] if name in known), LakeError)
    error = kind.__new__(kind)
    LakeError.__init__(error, fields["message"], hint=fields["hint"], **fields["details"])
    error.code, error.errno = fields["error"], fields["errno"]
    return error


def _kinds(kind: type[LakeError]) -> Iterator[type[LakeError]]:
    yield kind
    for below in kind.__subclasses__():
        yield from _kinds(below)
