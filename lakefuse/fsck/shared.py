"""Checking a repo's shared changes, and getting a log past batches that are lost."""

import sys
from collections.abc import Iterator

from lakefuse.errors import Corrupt
from lakefuse.fsck.faults import Faults
from lakefuse.history.repo import Repo
from lakefuse.history.slots import ReportFault
from lakefuse.history.state import RepoState
from lakefuse.history.summary import SharedSummary
from lakefuse.objects.model import tree_of
from lakefuse.sharing.batches import Payload, SharedBatch
from lakefuse.sharing.log import LOG_KEY, SharedLog, log_key
from lakefuse.sharing.transaction import PART_NAME, transactions_directory


def _read(repo: Repo, key: str) -> SharedBatch | Corrupt | None:
    try:
        stored = repo.storage.get_if_present(key)
        return None if stored is None else SharedBatch.decode(repo.objects, key, stored)
    except Corrupt as error:
        return error


class StoredBatches:
    """Make it before the journal is read, which then accounts for each batch that has been deleted."""

    def __init__(self, repo: Repo) -> None:
        self._repo = repo
        logs, transactions = f"{repo.prefix}shared/", transactions_directory(repo)
        names = repo.storage.names(logs, LOG_KEY)
        self._last = dict(sorted((bytes.fromhex(name[1]), int(name[2])) for name in names))
        parts = repo.storage.names(transactions, f"[0-9a-f]{{32}}/parts/{PART_NAME}")
        self._parts = [transactions + name[0] for name in parts]
        keys = [*(logs + name[0] for name in names), *self._parts]
        found = repo.objects.local.requests.map(lambda key: _read(repo, key), keys)
        self._found = dict(zip(keys, found, strict=True))

    def after(self, summary: SharedSummary) -> Iterator[tuple[int, str, SharedBatch | Corrupt | None]]:
        for number in range(summary.position + 1, self._last.get(summary.log, 0) + 1):
            key = log_key(self._repo, summary.log, number)
            # A listing can miss one that is written while it runs.
            self._found[key] = self._found.get(key) or _read(self._repo, key)
            yield number, key, self._found[key]

    def payload(self, state: RepoState) -> Payload:
        found = (batch for summary in state.summaries.values() for _, _, batch in self.after(summary))
        return Payload.joined([batch.payload for batch in found if isinstance(batch, SharedBatch)])

    def check(
        self, state: RepoState, faults: Faults, report: ReportFault
    ) -> Iterator[tuple[str, bytes, str]]:
        """Reports damaged batches, and gives the branch, path and problem of each damaged change."""
        for key in self._parts:
            if isinstance(self._found[key], Corrupt):
                report(key, "this part is damaged, so its transaction cannot be committed")
        for branch, summary in state.summaries.items():
            for path, fault in faults.newly_faulty(tree_of(summary.root), sys.maxsize):
                yield branch, path, fault.problem
            for _, key, batch in self.after(summary):
                if not isinstance(batch, SharedBatch):
                    report(key, f"these shared changes of {branch} are {'damaged' if batch else 'missing'}")
                    continue
                for change in batch.changes:
                    if change.entry and (worst := faults.of_entry(change.entry)):
                        yield branch, change.path, worst.problem


def skip_lost_batches(repo: Repo, who: str) -> list[str]:
    """Summarise each log without the batches that cannot be read, and return their keys."""
    stored, lost = StoredBatches(repo), []
    repo.refresh()
    for branch, summary in list(repo.state.summaries.items()):
        found, log = list(stored.after(summary)), SharedLog(repo, branch)
        if keys := [key for _, key, batch in found if not isinstance(batch, SharedBatch)]:
            for number, _, batch in found:
                stand_in = SharedBatch(b"", number, (), Payload(), receipt=bytes(8))
                log.accept(summary.log, batch if isinstance(batch, SharedBatch) else stand_in)
            lost += keys if log.summarise(who, log.view(may_read=False)) else []
    return lost
