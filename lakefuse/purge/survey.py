"""Going through every file that a repo has ever held, at the cost of what changed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from lakefuse.errors import Corrupt, NotFound, UnknownRef
from lakefuse.gc.holds import is_chunk_list, recorded_holds
from lakefuse.gc.leases import read_leases
from lakefuse.gc.shared import read_part, transaction_keys
from lakefuse.history.diff import diff
from lakefuse.history.metadata import HistoryReader
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.names import is_within
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_ROOT, Content, Entry, Reader, Tree, is_directory
from lakefuse.objects.packs import Kind
from lakefuse.progress import Progress
from lakefuse.sharing.batches import SharedBatch
from lakefuse.sharing.log import SharedLog, written_by
from lakefuse.sharing.transaction import OpenTransaction

NOW = 2**63
"""In place of a journal entry's number, for what the journal does not record."""


class FoundFile(NamedTuple):
    """A file or a symlink, where it arrived at its path."""

    repo: Repo
    path: bytes
    """Empty if it is unknown."""
    entry: Entry
    replaced: Entry | None = None
    commit: Recorded | None = None
    """None if it was only staged."""
    sequence: int = NOW
    is_part: bool = False
    """It is only one part of a multipart upload to that path."""

    @property
    def version(self) -> tuple[str, bytes, bytes]:
        """The same for the same bytes at the same path, whichever commit brought them."""
        return self.repo.id, self.path, self.entry.fingerprint


class StoredTransaction(NamedTuple):
    record: str
    keys: list[str]
    parts: list[SharedBatch]
    upload: bytes
    """The path that it is to write, if it is an open multipart upload."""
    is_purged: bool
    """That path is being purged."""

    @property
    def is_open(self) -> bool:
        return self.record in self.keys and not self.is_purged

    @property
    def is_past_upload(self) -> bool:
        """A multipart upload that was completed or aborted. Which, and its path, went with its record."""
        directory = self.record.split("/")[-2].encode()
        paths = (change.path for part in self.parts for change in part.changes)
        return self.record not in self.keys and any(is_within(path, directory) for path in paths)


def new_files(
    repo: Repo, reader: Reader, old: Entry | None, new: Entry | None, path: bytes = b""
) -> Iterator[FoundFile]:
    for here, before, after in diff(reader, old, new, path, hidden=True):
        if after is not None and not is_directory(after):
            yield FoundFile(repo, here, after, before)


class Survey:
    """Of one repo. It holds on to the batches that it has read, so that their objects stay readable."""

    def __init__(self, repo: Repo, progress: Progress, asked: bytes = b"") -> None:
        self.repo = repo
        self.asked = asked
        """The path that is to be purged, if that is in this repo."""
        self.transactions: list[StoredTransaction] = []
        self._progress = progress
        self._logs: dict[str, SharedLog] = {}

    @cached_property
    def reader(self) -> Reader:
        return HistoryReader(self.repo.objects, self.repo.metadata)

    def log(self, branch: str) -> SharedLog:
        return self._logs.setdefault(branch, SharedLog(self.repo, branch))

    def refresh(self) -> None:
        # Transactions come before logs, to which one may hand its content just before it ends.
        repo = self.repo
        stored = transaction_keys(repo) if repo.state.is_shared else {}
        self.transactions = [self._transaction(record, list(keys)) for record, keys in stored.items()]
        repo.refresh()
        for branch in list(repo.state.summaries):
            self.log(branch).refresh()

    def _transaction(self, record: str, keys: list[str]) -> StoredTransaction:
        repo, path = self.repo, b""
        parts = [*filter(None, repo.objects.local.requests.map(partial(read_part, repo), keys))]
        with suppress(Corrupt, NotFound):
            found = OpenTransaction.find(repo, record.split("/")[-2]) if record in keys else None
            path = note.path if found and (note := found.as_upload) else b""
        return StoredTransaction(record, keys, parts, path, bool(self.asked and is_within(path, self.asked)))

    def files(self, under: bytes = b"", after: int = 0) -> Iterator[FoundFile]:
        """Those at or below the path `under`, but for what the first `after` journal entries recorded."""
        yield from self.recorded(under, after)
        batches = [batch for log in list(self._logs.values()) for batch in log.batches]
        yield from self._changed(((one.path, one.entry) for batch in batches for one in batch.changes), under)
        for branch, log in list(self._logs.items()):
            with suppress(UnknownRef):
                if branch in self.repo.state.summaries:
                    view = log.view()
                    yield from self._between(view.head.root, view.root, under)
        # What is left of one that is over, such as a finished upload's parts, needs nothing.
        for transaction in (one for one in self.transactions if one.is_open or under):
            yield from self.files_of(transaction, under)

    def recorded(self, under: bytes = b"", after: int = 0) -> Iterator[FoundFile]:
        state = self.repo.state
        commits = [commit for commit in state.order if commit.sequence > after]
        for done, commit in enumerate(commits):
            self._progress(f"{self.repo.name}: reading commits", done, len(commits))
            before = commit.parents[0].root if commit.parents else None
            for found in self._between(before, commit.root, under):
                yield found._replace(commit=commit, sequence=commit.sequence)
        for summaries in list(state.logs.values()):
            before = None
            for entry, summary in summaries:
                if entry.sequence > after:
                    shown = self._between(before or state.commits[summary.base].root, summary.root, under)
                    for found in (*shown, *self._changed(written_by(self.reader, summary), under)):
                        yield found._replace(sequence=entry.sequence)
                before = summary.root

    def files_of(self, transaction: StoredTransaction, under: bytes = b"") -> Iterator[FoundFile]:
        changes = ((one.path, one.entry) for part in transaction.parts for one in part.changes)
        files = self._changed(changes, under)
        if transaction.upload:
            return (one._replace(path=transaction.upload, is_part=True) for one in files)
        return files

    def on_mounts(self) -> Iterator[FoundFile]:
        """What is staged on mounts, and lies in the store though in no commit."""
        repo = self.repo
        for _, lease in read_leases(repo.storage, repo.id):
            yield from self._without_paths(lease.needs.data, NOW)
        for hold in recorded_holds(repo.state):
            if hold.until_ns > repo.storage.now_ns():
                yield from self._without_paths(hold.data, hold.entry.sequence)

    def uploads(self, after: int) -> Iterator[FoundFile]:
        """What mounts and ended transactions have stored, whether or not anyone still wants it."""
        for transaction in self.transactions:
            if not transaction.is_open:
                yield from (found._replace(path=b"") for found in self.files_of(transaction))
        for entry, data, _ in recorded_holds(self.repo.state):
            if entry.sequence > after and any(pack.kind is Kind.DATA for pack in entry.added_packs):
                yield from self._without_paths(data, entry.sequence)

    def _without_paths(self, held: Iterable[Content | Tree], sequence: int) -> Iterator[FoundFile]:
        for data in held:
            if not is_chunk_list(data):
                for found in new_files(self.repo, self.reader, None, replace(EMPTY_ROOT, data=data)):
                    yield found._replace(path=b"", sequence=sequence)

    def _between(self, old: Entry | None, new: Entry | None, under: bytes) -> Iterator[FoundFile]:
        old, new = (root and trees.find(self.reader, root, under) for root in (old, new))
        return new_files(self.repo, self.reader, old, new, under) if new else iter(())

    def _changed(self, changes: Iterable[tuple[bytes, Entry | None]], under: bytes) -> Iterator[FoundFile]:
        for path, entry in changes:
            if is_within(path, under) or is_within(under, path):
                # A directory that was moved may have been built in memory, from parts that have gone.
                with suppress(Corrupt):
                    found = list(new_files(self.repo, self.repo.objects, None, entry, path))
                    yield from (one for one in found if is_within(one.path, under))
