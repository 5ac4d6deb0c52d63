"""Going through every file that a repo has ever held, at the cost of what changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from lakefuse.errors import Corrupt, UnknownRef
from lakefuse.gc.holds import held, is_chunk_list
from lakefuse.gc.leases import read_leases
from lakefuse.history.diff import diff
from lakefuse.history.metadata import HistoryReader
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.names import is_within
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_ROOT, Entry, Reader, Tree, is_directory
from lakefuse.progress import Progress
from lakefuse.sharing.batches import SharedBatch
from lakefuse.sharing.log import SharedLog, written_by
from lakefuse.sharing.transaction import transactions_directory

NOW = 2**63
"""In place of a journal entry's number, for what the journal does not record."""


class FoundFile(NamedTuple):
    """A file or a symlink, where it arrived at its path."""

    repo: Repo
    path: bytes
    entry: Entry
    replaced: Entry | None = None
    commit: Recorded | None = None
    """None if it was only staged."""
    sequence: int = NOW


class StoredTransaction(NamedTuple):
    """An open or an abandoned one. Its record is the first of its keys, if it still has one."""

    keys: list[str]
    parts: list[SharedBatch]

    @property
    def is_open(self) -> bool:
        return self.keys[0].endswith("/open")


def arrivals(
    repo: Repo, reader: Reader, old: Entry | None, new: Entry | None, path: bytes = b""
) -> Iterator[FoundFile]:
    for here, before, after in diff(reader, old, new, path, hidden=True):
        if after is not None and not is_directory(after):
            yield FoundFile(repo, here, after, before)


class Survey:
    """Of one repo. It holds on to the batches that it has read, so that their objects stay readable."""

    def __init__(self, repo: Repo, progress: Progress) -> None:
        self.repo = repo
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
        self.transactions = self._read_transactions()
        self.repo.refresh()
        for branch in list(self.repo.state.summaries):
            self.log(branch).refresh()

    def _read_transactions(self) -> list[StoredTransaction]:
        repo, directory = self.repo, transactions_directory(self.repo)
        keys: defaultdict[str, list[str]] = defaultdict(list)
        for item in repo.storage.list(directory) if repo.state.is_shared else ():
            keys[item.key[len(directory) :].partition("/")[0]].append(item.key)

        def read(key: str) -> SharedBatch | None:
            stored = repo.storage.get_if_present(key) if "/parts/" in key else None
            return SharedBatch.decode(repo.objects, key, stored) if stored else None

        return [
            StoredTransaction(
                sorted(own, key=lambda key: not key.endswith("/open")),
                list(filter(None, repo.objects.local.requests.map(read, own))),
            )
            for own in keys.values()
        ]

    def files(self, scope: bytes = b"", after: int = 0) -> Iterator[FoundFile]:
        """Those at or below `scope`, but for what the first `after` journal entries recorded."""
        yield from self.recorded(scope, after)
        batches = [batch for log in list(self._logs.values()) for batch in log.batches]
        yield from self._changed(((one.path, one.entry) for batch in batches for one in batch.changes), scope)
        for branch, log in list(self._logs.items()):
            with suppress(UnknownRef):
                if branch in self.repo.state.summaries:
                    view = log.view()
                    yield from self._between(view.head.root, view.root, scope)
        # What is left of one that is over, such as a finished upload's parts, needs nothing.
        for transaction in (one for one in self.transactions if one.is_open or scope):
            yield from self.files_of(transaction, scope)

    def recorded(self, scope: bytes = b"", after: int = 0) -> Iterator[FoundFile]:
        state = self.repo.state
        commits = [commit for commit in state.order if commit.sequence > after]
        for done, commit in enumerate(commits):
            self._progress(f"{self.repo.name}: reading commits", done, len(commits))
            before = commit.parents[0].root if commit.parents else None
            for found in self._between(before, commit.root, scope):
                yield found._replace(commit=commit, sequence=commit.sequence)
        for summaries in list(state.logs.values()):
            before = None
            for entry, summary in summaries:
                if entry.sequence > after:
                    shown = self._between(before or state.commits[summary.base].root, summary.root, scope)
                    for found in (*shown, *self._changed(written_by(self.reader, summary), scope)):
                        yield found._replace(sequence=entry.sequence)
                before = summary.root

    def files_of(self, transaction: StoredTransaction, scope: bytes = b"") -> Iterator[FoundFile]:
        changes = ((one.path, one.entry) for part in transaction.parts for one in part.changes)
        return self._changed(changes, scope)

    def held(self) -> Iterator[FoundFile]:
        """What is staged on mounts, and lies in the store though in no commit. Its paths are unknown."""
        repo = self.repo
        leased = [data for _, lease in read_leases(repo.storage, repo.id) for data in lease.needs.data]
        for data in (*leased, *held(repo.state, repo.storage.now_ns())):
            if isinstance(data, Tree) or not is_chunk_list(data):
                for found in arrivals(repo, repo.objects, None, replace(EMPTY_ROOT, data=data)):
                    yield found._replace(path=b"")

    def _between(self, old: Entry | None, new: Entry | None, scope: bytes) -> Iterator[FoundFile]:
        old, new = (root and trees.find(self.reader, root, scope) for root in (old, new))
        return arrivals(self.repo, self.reader, old, new, scope) if new else iter(())

    def _changed(self, changes: Iterable[tuple[bytes, Entry | None]], scope: bytes) -> Iterator[FoundFile]:
        for path, entry in changes:
            if is_within(path, scope) or is_within(scope, path):
                # A directory that was moved may have been built in memory, from parts that have gone.
                with suppress(Corrupt):
                    found = list(arrivals(self.repo, self.repo.objects, None, entry, path))
                    yield from (one for one in found if is_within(one.path, scope))
