"""A branch's shared log: numbered, create-only batches of changes, which lie over its head.

From time to time a summary in the journal says what the batches so far add up to. Only after that may
they be deleted. So whoever reads or fills a slot then reads the journal, to learn whether that slot counts.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from lakefuse.blocking import before_waiting
from lakefuse.errors import Corrupt
from lakefuse.history import events
from lakefuse.history.merge import Merge
from lakefuse.history.publish import append_with_packs
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.history.summary import SHARING, SharedSummary
from lakefuse.names import split_path
from lakefuse.objects import trees
from lakefuse.objects.loose import LooseWriter, Nodes, reachable
from lakefuse.objects.model import Content, Entry, Reader, decoder, is_directory, same, tree_of
from lakefuse.objects.writer import PacksCollected, PackWriter
from lakefuse.sharing.batches import CURE, RECEIPT_BYTES, NewProvenance, Payload, SharedBatch
from lakefuse.sharing.draft import TreeDraft

log = logging.getLogger(__name__)

LOG_KEY = r"([0-9a-f]{32})/(\d{12})"

_More = Callable[[], Sequence[events.Event] | None]
"""Gives further events for a summary's entry, or None to give up."""

_decode_made = decoder(NewProvenance, "a list of shared changes' records")
_decode_written = decoder(list[tuple[bytes, Entry]], "a list of shared files")


@dataclass(frozen=True, eq=False)
class SharedView:
    """A commit with shared changes applied, at one moment."""

    head: Recorded
    root: Entry
    nodes: Nodes = field(default_factory=dict)
    summary: SharedSummary | None = None
    batches: tuple[SharedBatch, ...] = ()
    """Those after the summary."""

    @property
    def has_changes(self) -> bool:
        return not same(self.root, self.head.root)

    @property
    def roots(self) -> tuple[bytes, Entry, Entry | None]:
        """As a workspace that lies on it has them."""
        return self.head.id, self.root, None if self.root == self.head.root else self.head.root

    @property
    def position(self) -> int:
        return (self.summary.position if self.summary else 0) + len(self.batches)

    @property
    def is_barred(self) -> bool:
        """A batch with no changes keeps writers out until it is summarised. See `SharedLog.barred`."""
        return bool(self.batches) and not self.batches[-1].changes

    def store(self, writer: PackWriter) -> None:
        """Content that was replaced since goes in too: a mount may have staged changes on it."""
        Payload.joined([*(one.payload for one in self.batches), Payload([*self.nodes.values()])]).store(
            writer
        )

    def made(self, repo: Repo) -> NewProvenance:
        earlier = made_of(repo, self.summary) if self.summary else []
        return NewProvenance.joined([*earlier, *(batch.payload.made for batch in self.batches)])


def made_of(repo: Repo, summary: SharedSummary) -> list[NewProvenance]:
    return [repo.objects.load(one, _decode_made) for one in summary.made]


def written_by(reader: Reader, summary: SharedSummary) -> list[tuple[bytes, Entry]]:
    return reader.load(summary.written, _decode_written) if summary.written else []


def log_key(repo: Repo, log_id: bytes, number: int) -> str:
    return f"{repo.prefix}shared/{log_id.hex()}/{number:012d}"


class SharedLog:
    def __init__(self, repo: Repo, branch: str) -> None:
        self.repo = repo
        self.branch = branch
        self.refreshed = -1e9
        """When the journal was last read after the log, by the monotonic clock."""
        self._lock = threading.Lock()
        self._building = threading.Lock()
        self._reading = threading.Lock()
        self._summary: SharedSummary | None = None
        self._batches: list[SharedBatch] = []
        self._view: SharedView | None = None
        self._loaded = b""
        """The id of the log, once it has been read to its end."""

    def _align(self) -> SharedSummary | None:
        """Drop the batches that the latest summary covers. Call it under the lock."""
        old, new = self._summary, self.repo.state.summaries.get(self.branch)
        if new is not old:
            covered = (
                new.position - old.position if old and new and old.log == new.log else len(self._batches)
            )
            self._summary, self._batches = new, self._batches[covered:]
        return new

    @property
    def batches(self) -> tuple[SharedBatch, ...]:
        """Those after the latest summary."""
        with self._lock:
            self._align()
            return tuple(self._batches)

    def accept(self, log_id: bytes, batch: SharedBatch) -> None:
        with self._lock:
            summary = self._align()
            if summary and (summary.log, summary.position + len(self._batches) + 1) == (log_id, batch.number):
                self._batches.append(batch)

    def read_new(self, count: int = 1) -> str | None:
        """Read to the first empty slot, `count` at a time at first. Returns its key if it is a gap."""
        storage, objects, missed, read = self.repo.storage, self.repo.objects, "", 0
        with self._reading:
            while True:
                with self._lock:
                    summary = self._align()
                    first = summary.position + len(self._batches) + 1 if summary else 0
                if summary is None:
                    return None
                keys = [log_key(self.repo, summary.log, number) for number in range(first, first + count)]
                found = list(
                    (map if count == 1 else objects.local.requests.map)(storage.get_if_present, keys)
                )
                for at, (key, stored) in enumerate(zip(keys, found, strict=True)):
                    if stored is not None:
                        self.accept(summary.log, SharedBatch.decode(objects, key, stored))
                        read += 1
                    elif not any(found[at:]):
                        return None
                    elif key == missed:
                        return key
                    else:
                        missed = key  # It may have been filled while the later one was being read.
                        break
                # With many writers every process reads every batch, so requests past the end add up.
                count = min(3 + read // 6, 32)

    def refresh(self) -> None:
        """Catch up with the log and the journal. With nothing new, this is one request to each."""
        before_waiting(self.refresh)
        while True:
            started, summary = time.monotonic(), self.repo.state.summaries.get(self.branch)
            gap = self.read_new(1 if summary is None or summary.log == self._loaded else 8)
            self.repo.refresh()
            if self.repo.state.summaries.get(self.branch) is summary:
                break
        if gap:
            raise Corrupt(f"the shared changes in {gap} are missing from the store", hint=CURE)
        self._loaded, self.refreshed = summary.log if summary else b"", started

    def forget_if_replaced(self) -> None:
        """A store that was restored lacks the last batches, and nobody would find one written after them."""
        with self._lock:
            summary, last = self._align(), self._batches[-1:]
        if summary and last:
            stored = self.repo.storage.get_if_present(
                log_key(self.repo, summary.log, last[0].number), 0, RECEIPT_BYTES
            )
            if stored != last[0].receipt:
                with self._lock:
                    self._batches, self._loaded = [], b""

    def receipt(self, log_id: bytes, number: int) -> bytes | None:
        """Of the batch that counts for a slot, if that is known."""
        with self._lock:
            current = self._align()
            for _, summary in reversed(self.repo.state.logs[log_id]):
                first = summary.position - len(summary.receipts) // RECEIPT_BYTES + 1
                if number > summary.position:
                    break
                if number >= first:
                    return summary.receipts[(number - first) * RECEIPT_BYTES :][:RECEIPT_BYTES]
            batches = self._batches if current and current.log == log_id else ()
            return next((batch.receipt for batch in reversed(batches) if batch.number == number), None)

    def view(self, *, may_read: bool = True) -> SharedView:
        """As far as it is known here. A log that has never been read is read first."""
        with self._building:
            summary = self.repo.state.summaries.get(self.branch)
            if summary is not None and summary.log != self._loaded and may_read:
                self.refresh()
            with self._lock, self.repo.journal.lock:
                summary, head = self._align(), self.repo.branch(self.branch).head
                batches = tuple(self._batches)
            view = self._view
            is_earlier = view is not None and view.batches == batches[: len(view.batches)]
            if view is None or view.head is not head or view.summary is not summary or not is_earlier:
                view = self._summarised(head, summary)
            if len(batches) > len(view.batches):
                draft, writer = self.draft(view)
                draft.replay(change for batch in batches[len(view.batches) :] for change in batch.changes)
                root = draft.root
                view = replace(view, root=root, nodes=reachable(writer.nodes, [root]), batches=batches)
            self._view = view
            return view

    def draft(self, view: SharedView) -> tuple[TreeDraft, LooseWriter]:
        writer = LooseWriter(self.repo.objects, self.repo.objects.local.loose, view.nodes)
        return TreeDraft(writer, view.root, view.head.root), writer

    def _summarised(self, head: Recorded, summary: SharedSummary | None) -> SharedView:
        if summary is None or summary.root is None:
            return SharedView(head, head.root, {}, summary)
        # The head is the summary's own base, unless a pipeline has moved it.
        writer = LooseWriter(self.repo.objects, self.repo.objects.local.loose, {})
        base = self.repo.state.commits[summary.base]
        root = Merge(writer, lambda path: "source").roots(base.root, head.root, summary.root)
        return SharedView(head, root, reachable(writer.nodes, [root]), summary)

    def summary_of(
        self, view: SharedView, writer: PackWriter, root: Entry | None, made: Sequence[NewProvenance] = ()
    ) -> SharedSummary:
        """Says that `view`, which the writer must store, comes to `root`, or to nothing staged."""
        old = view.summary
        records = old.made if old and root else ()
        new = NewProvenance.joined([*made, *(batch.payload.made for batch in view.batches)])
        if root and new.origins:
            records += (writer.put_meta(msgspec.msgpack.encode(new)),)
        receipts = b"".join(batch.receipt for batch in view.batches)
        log_id = old.log if old else os.urandom(16)
        # A version that was replaced is stored too, and a purge must be able to tell whose it is.
        changes = (change for batch in view.batches for change in batch.changes)
        files = [(one.path, one.entry) for one in changes if one.entry and type(one.entry.data) is Content]
        written = writer.put_meta(msgspec.msgpack.encode(files)) if files else b""
        return SharedSummary(
            self.branch, log_id, view.position, view.head.id, root, receipts, records, b"", written
        )

    def is_as_in(self, view: SharedView) -> bool:
        """Whether the journal, as it has been read, has neither moved the branch nor summarised its log."""
        state = self.repo.state
        return (
            self.repo.branch(self.branch).head is view.head
            and state.summaries.get(self.branch) is view.summary
        )

    def record(
        self, who: str, view: SharedView, writer: PackWriter, summary: SharedSummary,
        more: _More = tuple,
    ) -> bool:  # fmt: skip
        """Put a summary in the journal, with `more` events. False if the branch has changed since `view`."""

        def decide(_: int) -> list[events.Event] | None:
            further = more() if self.is_as_in(view) else None
            return None if further is None else [*require_sharing(self.repo), summary.as_event(), *further]

        return append_with_packs(self.repo, who, writer, decide)

    def summarise(self, who: str, view: SharedView, more: _More = tuple) -> bool:
        """Put all that `view` shows in packs that the journal names. The first summary starts the log.

        False if the branch has changed, or if a collector took a pack that it counted on: start again.
        """
        with suppress(PacksCollected), self.repo.writer() as writer:
            view.store(writer)
            summary = self.summary_of(view, writer, None if view.root == view.head.root else view.root)
            return self.record(who, view, writer, summary, more)
        return False

    def summarised(self, who: str) -> SharedView:
        """The present view, once the journal holds all of it."""
        while True:
            self.refresh()
            view = self.view()
            if not (view.batches or view.nodes) or self.summarise(who, view):
                return view

    def barred(self, allow: Callable[[SharedView], None]) -> SharedView:
        """End the log with a bar, ahead of deleting its branch, unless `allow` raises at what it holds.

        A writer that meets the bar must get a summary into the journal first. So the deletion lands before
        that writer is answered, or else finds the branch changed. A deleter that dies holds nobody up.
        """
        while True:
            self.refresh()
            view = self.view()
            allow(view)
            if view.summary is None or view.is_barred:
                return view
            self._bar(view.summary.log, view.position + 1)

    def bar_for(self, view: SharedView, reader: Reader, root: Entry) -> bool:
        """End the log with a bar, just ahead of a journal entry that makes `view` show `root`.

        Batches after `view` will lie over `root`, which their writers never saw, so one that moved a
        directory would remove what `root` adds to it. False if there is such a batch: start again.
        """
        if view.summary is None or same(view.root, root):
            return True
        checked = len(view.batches)
        while True:
            with self._lock:
                summary, batches = self._align(), self._batches[:]
            paths = (change.path for batch in batches[checked:] for change in batch.changes)
            if summary is not view.summary or any(_differ_at(reader, view.root, root, one) for one in paths):
                return False
            checked, is_barred = len(batches), batches and not batches[-1].changes
            if is_barred or self._bar(view.summary.log, view.summary.position + checked + 1):
                return True
            self.read_new(2)

    def _bar(self, log_id: bytes, number: int) -> bool:
        key = log_key(self.repo, log_id, number)
        return self.repo.storage.create(key, SharedBatch(b"", number, (), Payload()).encode(key))


def _differ_at(reader: Reader, old: Entry | None, new: Entry | None, path: bytes) -> bool:
    """At the path, below it, or in a file that `new` has on the way to it."""
    for name in split_path(path):
        if new is None or is_directory(new):
            old, new = (trees.lookup(reader, tree_of(one), name) for one in (old, new))
    return not same(old, new)


def require_sharing(repo: Repo) -> list[events.Event]:
    """The event that keeps out versions which would delete or collect shared changes, if it is still due."""
    if repo.state.is_shared:
        return []
    if len(repo.state.order) > 1:  # No older version can be counting on a repo that has no commits yet.
        log.warning("%s", upgrade_notice(repo))
    return [events.Required(write=(SHARING,), collect=(SHARING,))]


def upgrade_notice(repo: Repo) -> str:
    return (
        f"{repo.name} now uses shared changes, so lakefuse 0.1.0 can read it, but not write to it or run gc"
    )
