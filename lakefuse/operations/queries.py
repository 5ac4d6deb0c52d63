"""Questions about a ref or a path in it: head, status, log, blame, content id and diff."""

import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import astuple

from lakefuse.errors import Corrupt, LakeError, StoreError, UnknownRef
from lakefuse.gc.presence import Removal, Removals
from lakefuse.history import log as history
from lakefuse.history.diff import diff
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lake.lake import Lake
from lakefuse.names import join_path, path_from_json, path_to_json, show_text
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader
from lakefuse.objects.writer import ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.table import Arguments, operation
from lakefuse.staging import snapshot
from lakefuse.staging.workspace import Workspace

T = TypeVar("T")
_BRIEFLY = 2.0
Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Head(msgspec.Struct):
    head: str


@operation("head", "query", Arguments, attrgetter("head"))
def head(call: Call, _: Arguments) -> Head:
    call.repo.refresh()
    if call.workspace is not None:
        call.lake.refresh(call.workspace)
    require_path(call)
    return Head(call.commit.hex)


class ChangeInfo(msgspec.Struct, gc=False):
    path: str
    change: str


class Changes(msgspec.Struct):
    changes: list[ChangeInfo]

    def plain(self) -> str:
        return "\n".join(f"{one.change:<9}{show_text(one.path)}" for one in self.changes)


class StagedChange(ChangeInfo, gc=False):
    shared: bool


class Status(msgspec.Struct):
    changes: list[StagedChange]
    head: str

    def plain(self) -> str:
        return "\n".join(
            f"{one.change:<9}{show_text(one.path)}{' (shared)' * one.shared}" for one in self.changes
        )


@operation("status", "query", Arguments, Status.plain)
def status(call: Call, _: Arguments) -> Status:
    call.require_sight()
    if call.workspace is None:
        _existing(call, trees.find(call.repo.objects, call.commit.root, call.path))
        return Status([], call.commit.hex)
    _refresh_unless_down(call.lake, call.workspace)
    taken = snapshot.take(call.workspace, call.path)
    if taken.scope_is_ignored:
        return Status([], taken.base.hex())
    own = {change.path: change for change in taken.changes(own=True)}
    changes = own if taken.old == taken.shared else own | {change.path: change for change in taken.changes()}
    found = [changes[path] for path in sorted(changes) if call.may_see(path)]
    listed = [StagedChange(path_to_json(one.path), one.kind, one.path not in own) for one in found]
    return Status(listed, taken.base.hex())


def _refresh_unless_down(lake: Lake, workspace: Workspace) -> None:
    """This machine's own changes must stay listed through an outage. Others' may not pass for none."""
    asking = threading.Thread(target=_try_refresh, args=(workspace.repo,), daemon=True)
    if workspace.name not in workspace.repo.state.summaries:
        asking.start()
        asking.join(_BRIEFLY)
    if workspace.name in workspace.repo.state.summaries:
        with suppress(StoreError if workspace.root.staged else UnknownRef, UnknownRef):
            lake.refresh(workspace)


def _try_refresh(repo: Repo) -> None:
    with suppress(LakeError):
        repo.refresh()


class LogArguments(Arguments, frozen=True, kw_only=True):
    limit: Count | None = None
    offset: Count = 0
    metadata: dict[str, str] = {}


class LogEntry(CommitInfo, gc=False):
    removed: Removal | msgspec.UnsetType = msgspec.UNSET
    """Why the path's content at this commit cannot be read, if it cannot."""

    def line(self) -> str:
        return super().line() + self.metadata_note() + (f" ({self.removed})" if self.removed else "")


class Log(msgspec.Struct):
    commits: list[LogEntry]

    def plain(self) -> str:
        return "\n".join(commit.line() for commit in self.commits)


@operation("log", "query", LogArguments, Log.plain)
def log(call: Call, arguments: LogArguments) -> Log:
    call.require_sight()
    start, wanted = call.commit, arguments.metadata.items()
    if call.path and history.blame(call.repo.objects, start, call.path) is None:
        _existing(call, call.entry_at(call.path))
    commits = history.log(call.repo.objects, start, call.path)
    found = (one for one in commits if wanted <= one.commit.metadata.items())
    end = None if arguments.limit is None else arguments.offset + arguments.limit
    removals = Removals(call.repo, call.path)

    def entry(commit: Recorded) -> LogEntry:
        made = LogEntry(*astuple(CommitInfo.of(commit)))
        made.removed = (removals.of(commit) if call.path else None) or msgspec.UNSET
        return made

    return Log(list(map(entry, islice(found, arguments.offset, end))))


class BlameAnswer(CommitInfo, gc=False):
    path: str
    staged: bool

    def plain(self) -> str:
        if self.commit is None:
            return "not committed yet"
        return self.line() + (" (with staged changes)" if self.staged else "")


@operation("blame", "query", Arguments, BlameAnswer.plain)
def blame(call: Call, _: Arguments) -> BlameAnswer:
    call.require_sight()
    found = history.blame(call.repo.objects, call.commit, call.path)
    if found is None:
        _existing(call, call.entry_at(call.path))
    staged = False
    if call.workspace is not None and call.workspace.has_staged and _is_there(call):
        staged = snapshot.take(call.workspace, call.path).has_changes()
    info = CommitInfo.of(found) if found else CommitInfo(None, [], None, None, None, None, {}, ())
    return BlameAnswer(*astuple(info), path_to_json(call.path), staged)  # type: ignore[call-arg]


def _is_there(call: Call) -> bool:
    return bool(call.entry_at(call.path) or trees.find(call.repo.objects, call.commit.root, call.path))


def require_path(call: Call) -> None:
    """For operations on a whole ref, which any path in it may name."""
    call.require_sight()
    if call.path:
        _existing(call, call.entry_at(call.path))


def _existing(call: Call, entry: Entry | None) -> Entry:
    if entry is None:
        raise call.not_found()
    return entry


def current_entry(call: Call, writer: ScratchWriter) -> Entry | None:
    """The path's entry with its staged changes, as a commit would record it. Read it through `writer`."""
    if call.workspace is None or not call.workspace.has_staged:
        return trees.find(writer, call.commit.root, call.path)
    if not _is_there(call):
        return None
    taken = snapshot.take(call.workspace, call.path)
    taken.identify_files(lambda file: True)
    return taken.build(writer)


class ContentId(msgspec.Struct):
    content_id: str


@operation("content_id", "query", Arguments, attrgetter("content_id"))
def content_id(call: Call, _: Arguments) -> ContentId:
    call.require_sight(of_content=True)
    return ContentId(_existing(call, current_entry(call, ScratchWriter(call.repo.objects))).content_id)


class DiffArguments(Arguments, frozen=True, kw_only=True):
    """Where the old side is. The call itself names the new one."""

    repo: str
    ref: str
    path: str = "."
    limit: Count | None = None
    offset: Count = 0


class _EitherRepo:
    def __init__(self, *readers: Reader) -> None:
        self._readers = list(readers)

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        try:
            return self._readers[0].load(object_id, decode)
        except Corrupt:
            self._readers.reverse()
            return self._readers[0].load(object_id, decode)


@operation("diff", "command", DiffArguments, Changes.plain)
def difference(call: Call, arguments: DiffArguments) -> Changes:
    other = Call(call.lake, call.caller, arguments.repo, arguments.ref, path_from_json(arguments.path))
    call.require_sight()
    other.require_sight()
    readers = call.repo.objects, other.repo.objects
    writer = ScratchWriter(readers[0] if readers[0] is readers[1] else _EitherRepo(*readers))
    old, new = current_entry(other, writer), current_entry(call, writer)
    _existing(call, old or new)

    def may_see(path: bytes) -> bool:
        before = join_path(other.path, path[len(call.path) :].lstrip(b"/")).rstrip(b"/")
        return call.may_see(path) and other.may_see(before)

    end = None if arguments.limit is None else arguments.offset + arguments.limit
    changes = (change for change in diff(writer, old, new, call.path) if may_see(change.path))
    page = sorted((change.path, change.kind) for change in islice(changes, arguments.offset, end))
    return Changes([ChangeInfo(path_to_json(path), kind) for path, kind in page])
