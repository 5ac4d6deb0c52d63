"""What shared logs and transactions keep from collection, and removing what is over."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from lakefuse.errors import Corrupt, UnknownRef
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.objects.model import Entry
from lakefuse.objects.packs import Pack
from lakefuse.sharing.batches import SharedBatch
from lakefuse.sharing.log import LOG_KEY, SharedLog, made_of
from lakefuse.sharing.transaction import OpenTransaction, transactions_directory


class SharedContent:
    """All that one repo's logs and transactions have named, each time that it looked."""

    def __init__(self, repo: Repo) -> None:
        self.packs: dict[bytes, Pack] = {}
        self.sources: set[str] = set()
        """The repos that their provenance records name."""
        self.unmarked: list[Entry] = []
        self._repo = repo
        self._logs: dict[str, SharedLog] = {}
        self._transactions: dict[str, OpenTransaction] = {}
        self._seen: set[SharedBatch] = set()

    @property
    def bases(self) -> list[Recorded]:
        return [self._repo.state.commits[one.opening.base] for one in self._transactions.values()]

    def look(self) -> None:
        repo, batches = self._repo, list[SharedBatch]()
        if not repo.state.is_shared:
            return
        # Transactions come before logs, to which one may hand its content just before it ends.
        for name in repo.storage.names(transactions_directory(repo), "([0-9a-f]{32})/open"):
            if found := self._transactions.get(name[1]) or OpenTransaction.find(repo, name[1]):
                self._transactions[name[1]] = found
                found.refresh()
                batches += found.parts
        repo.refresh()
        for branch in list(repo.state.summaries):
            log = self._logs.setdefault(branch, SharedLog(repo, branch))
            log.refresh()
            batches += log.batches
        for summary in list(repo.state.summaries.values()):
            self.sources.update(source for made in made_of(repo, summary) for source, _ in made.inputs)
        for batch in set(batches) - self._seen:
            self._seen.add(batch)
            self.packs.update((pack.id, pack) for pack in batch.payload.packs)
            self.sources.update(source for source, _ in batch.payload.made.inputs)
            self.unmarked += (change.entry for change in batch.changes if change.entry)


def summarised_since(repo: Repo, cutoff_ns: int) -> Iterator[Entry]:
    """The trees that summaries have shown since then."""
    for summaries in repo.state.logs.values():
        ends = [at for at, _ in summaries[1:]] + [summaries[-1][0]]
        for (_, summary), end in zip(summaries, ends, strict=True):
            if summary.root and (
                end.time_ns > cutoff_ns or repo.state.summaries.get(summary.branch) is summary
            ):
                yield summary.root


def tidy_logs(repo: Repo, who: str, is_gone: bool) -> None:
    """Put what the logs hold into the journal's packs, and only then delete their batches."""
    directory = f"{repo.prefix}shared/"
    names = repo.storage.names(directory, LOG_KEY)
    repo.refresh()
    for branch in () if is_gone else list(repo.state.summaries):
        with suppress(UnknownRef):
            SharedLog(repo, branch).summarised(who)
    positions = {
        summary.log.hex(): summary.position for summary in repo.state.summaries.values() if not is_gone
    }
    ended = {log.hex() for log in repo.state.logs} - positions.keys()
    over = [
        directory + name[0] for name in names if name[1] in ended or int(name[2]) <= positions.get(name[1], 0)
    ]
    list(repo.objects.local.requests.map(repo.storage.delete, over))


def transaction_keys(repo: Repo) -> dict[str, dict[str, int]]:
    """By the key that each transaction's record has or had: its keys, and when they were written."""
    directory = transactions_directory(repo)
    keys: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for item in repo.storage.list(directory):
        identifier = item.key[len(directory) :].partition("/")[0]
        keys[f"{directory}{identifier}/open"][item.key] = item.mtime_ns
    return keys


def read_part(repo: Repo, key: str) -> SharedBatch | None:
    """None if it is gone, or is another of a transaction's keys."""
    stored = repo.storage.get_if_present(key) if "/parts/" in key else None
    return SharedBatch.decode(repo.objects, key, stored) if stored else None


def remove_transactions(repo: Repo, idle_before_ns: int) -> set[bytes]:
    """Remove those that were aborted, or have been idle since then. Returns the ids of their packs."""
    abandoned: set[bytes] = set()

    def remove(key: str) -> None:
        with suppress(Corrupt):
            if part := read_part(repo, key):
                abandoned.update([pack.id for pack in part.payload.packs])
        repo.storage.delete(key)

    for record, times in transaction_keys(repo).items():
        if max(times.values()) < idle_before_ns or repo.storage.get_if_present(record) is None:
            repo.storage.delete(record)
            list(repo.objects.local.requests.map(remove, times))
    return abandoned
