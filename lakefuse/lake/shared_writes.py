"""Writing shared changes: to a branch's log, or as a part of a transaction."""

import errno
import os
import stat
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

import msgspec
from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import FileError, NotFound, ReadOnly
from lakefuse.gc.holds import hold
from lakefuse.gc.presence import cause_of_gap, is_collected, is_whole, unheld
from lakefuse.history.diff import diff
from lakefuse.history.events import Event
from lakefuse.history.publish import append_with_packs
from lakefuse.history.repo import Repo
from lakefuse.lake.guard import require_unprotected
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import outcome_stands
from lakefuse.names import show_path
from lakefuse.objects import trees
from lakefuse.objects.chunks import Readable, write_bytes, write_content
from lakefuse.objects.model import Content, Entry, Xattrs
from lakefuse.objects.packs import Kind, Pack
from lakefuse.objects.writer import PacksCollected
from lakefuse.provenance.recording.direct import DirectJob
from lakefuse.sharing.batches import SMALL, BatchContentWriter, NewProvenance, Payload
from lakefuse.sharing.draft import TreeDraft
from lakefuse.sharing.transaction import REF_PREFIX, RIDING
from lakefuse.staging.workspace import Workspace

T = TypeVar("T")


def require_writable_branch(lake: Lake, repo: Repo, branch: str, caller: Caller) -> None:
    repo.require_writable()
    if branch not in repo.state.refs:
        lake.resolve(repo, branch)
    ref = repo.state.refs.get(branch)
    if ref is None or ref.is_tag:
        raise ReadOnly(f"@{branch} is read-only", hint="make a branch from it with `lakefuse branch`")
    require_unprotected(repo, branch)
    lake.guard.require_mode(ref.access, caller, os.W_OK, f"@{branch}")


class SharedWrite:
    """Store content, then name it with `apply`. Threads may share one."""

    def __init__(
        self, lake: Lake, repo: Repo, ref: str, caller: Caller, job: DirectJob | None = None
    ) -> None:
        self._transaction = lake.sharing.transaction(repo, ref) if ref.startswith(REF_PREFIX) else None
        self._branch = self._transaction.branch if self._transaction else ref
        require_writable_branch(lake, repo, self._branch, caller)
        self.writer = BatchContentWriter(repo.objects)
        self._lake = lake
        self._repo = repo
        self._ref = ref
        self._caller = caller
        self._job = job or lake.job
        self._applying = threading.Lock()
        self._due: list[Payload] = []
        """What no stored batch has carried yet."""
        self._borrowed: list[tuple[Entry, int]] = []
        """Each with how many packs had been collected when it was known to be whole."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.__exit__()

    def file(
        self, data: Readable | bytes, mode: int = 0o644, mtime_ns: int | None = None, xattrs: Xattrs = ()
    ) -> Entry:
        content = (
            write_bytes(self.writer, data) if isinstance(data, bytes) else write_content(self.writer, data)
        )
        when, owner = time.time_ns() if mtime_ns is None else mtime_ns, (self._caller.uid, self._caller.gid)
        return self.recorded(Entry(b"", stat.S_IFREG | mode, content, when, *owner, tuple(sorted(xattrs))))

    def recorded(self, entry: Entry) -> Entry:
        """A new file's entry, with the record of what the job has read so far."""
        if self._job is None:
            return entry
        base = self._repo.branch(self._branch).head.id
        origin, objects, inputs = self._job.record(self._repo, self._branch, base)
        stored = self._job.stored.setdefault((self._repo.id, self._ref), set())
        objects = [one for one in objects if one.id not in stored]
        self._due.append(Payload(objects, (), NewProvenance(frozenset([origin]), inputs)))
        return replace(entry, origin=origin)

    def borrow(self, source: Workspace, path: bytes) -> Entry:
        """What another ref of the repo has in the store at that path. No content moves."""
        repo = self._repo
        if source.repo is not repo or source.name.startswith(REF_PREFIX):
            raise FileError(errno.EXDEV)
        collected, root = len(repo.state.packs.removed), source.base_root
        if self._lake.is_branch(source):
            root = self._lake.sharing.log(repo, source.name).summarised(self._caller.committer).root
        elif not (source.is_tag and is_whole(repo, is_tag=True)):
            collected = -1  # No ref may have kept that commit whole.
        entry = trees.find(repo.objects, root, path)
        if entry is None:
            raise NotFound(f"there is no {show_path(path)} at {source.name}", hint="check the path")
        self._borrowed.append((entry, collected))
        return entry

    def include(self, ref: str) -> None:
        """Let files use the chunks of a transaction's parts, as far as those have been read."""
        parts = self._lake.sharing.transaction(self._repo, ref).view().batches
        self._due += [part.payload for part in parts]

    def apply(self, edit: Callable[[TreeDraft], T], *, conditional: bool = False) -> T:
        """Stage all that `edit` does in one durable step. It may run several times, and raises to refuse.

        Say `conditional` if it tests what it finds, so that it also sees the very latest commit.
        """
        lake, repo, caller, transaction = self._lake, self._repo, self._caller, self._transaction

        def permitted(draft: TreeDraft) -> T:
            require_writable_branch(lake, repo, self._branch, caller)
            _require_uncollected(repo, payload)
            _require_unpurged(repo, payload, reused)
            draft.owner, count = (caller.uid, caller.gid), len(draft.changes)
            before = draft.root if lake.guard.rules(repo, caller.uid) else None
            result = edit(draft)
            if before is not None:
                changed = diff(draft.objects, before, draft.root, hidden=True)
                lake.guard.require_writes(repo, caller, (change.path for change in changed))
            self._has_changed = len(draft.changes) > count
            return result

        with self._applying:
            is_buffered = transaction is None or transaction.is_buffered
            self._due.append(self.writer.finish(SMALL if is_buffered else RIDING))
            reused = self.writer.reused_chunks[:]
            self._hold()
            count = len(self._due)
            payload = Payload.joined(self._due[:count])
            if transaction is not None:
                if conditional:
                    transaction.refresh()
                result = transaction.write(permitted, payload)
                if reused:
                    repo.refresh()  # Unlike a log's writer, that of a part has not read the journal since.
            else:
                result = lake.sharing.appender(repo, self._branch).write(
                    permitted, payload, caller.committer, conditional
                )
            _require_unpurged(repo, payload, reused)
            if self._has_changed:
                del self._due[:count]
                if self._job is not None and payload.made.origins:
                    self._job.stored[repo.id, self._ref].update(
                        one.id for one in payload.objects if one.kind is Kind.META
                    )
        workspace = lake.staging.branches.get((repo.id, self._ref))
        if workspace is not None and workspace.is_current:
            with outcome_stands(f"show the new state of {self._ref} yet"):
                lake.catch_up(workspace)
        return result

    def _hold(self) -> None:
        """Tell collectors of stored content that is about to be named, through the journal that they heed."""
        repo, chunks, borrowed = self._repo, self.writer.reused_chunks[:], self._borrowed[:]
        if not chunks and not borrowed:
            return
        with repo.writer() as writer:
            held = [entry.data for entry, _ in borrowed if not isinstance(entry.data, bytes)]
            for some in (chunks[at : at + 1024] for at in range(0, len(chunks), 1024)):
                listed = writer.put_meta(msgspec.msgpack.encode([(chunk, 1) for chunk, _ in some]))
                held.append(Content(listed, len(some), 1))

            def decide(_: int) -> list[Event]:
                if unheld(repo, {chunk for chunk, pack in chunks if pack.id in repo.state.packs.removed}):
                    raise PacksCollected("garbage collection removed content that this write counted on")
                for entry, collected in borrowed:
                    if collected != len(repo.state.packs.removed) and is_collected(repo, None, entry):
                        kind, cause = cause_of_gap(repo, None, entry)
                        raise kind(f"{cause} has removed content of {show_path(entry.name)}")
                return [hold(*held)]

            append_with_packs(repo, self._caller.committer, writer, decide)
        del self.writer.reused_chunks[: len(chunks)], self._borrowed[: len(borrowed)]


def _require_uncollected(repo: Repo, payload: Payload) -> None:
    if any(pack.id in repo.state.packs.removed for pack in payload.packs):
        raise PacksCollected("this upload took so long that garbage collection has removed some of it")


def _require_unpurged(repo: Repo, payload: Payload, reused: list[tuple[bytes, Pack]]) -> None:
    """A purge heeds no hold on chunks. It reads the logs after its entry, and a writer the journal."""
    purged = repo.state.packs.purged
    is_own_purged = any(pack.id in purged for pack in payload.packs)
    if is_own_purged or unheld(repo, {chunk for chunk, pack in reused if pack.id in purged}):
        raise PacksCollected("a purge removed content that this write counted on")
