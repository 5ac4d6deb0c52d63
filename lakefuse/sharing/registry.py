"""The shared logs and transactions that one process is using."""

import re
import time

from lakefuse.blocking import before_waiting
from lakefuse.errors import UnknownRef
from lakefuse.history.repo import Repo
from lakefuse.sharing.appending import Appender
from lakefuse.sharing.log import SharedLog
from lakefuse.sharing.transaction import REF_PREFIX, OpenTransaction, TransactionEnded

_IDLE_SECONDS = 3600


class Sharing:
    def __init__(self) -> None:
        self._appenders: dict[tuple[str, str], Appender] = {}
        self.transactions: dict[tuple[str, str], OpenTransaction] = {}
        """By repo id and ref."""

    def appender(self, repo: Repo, branch: str) -> Appender:
        key = repo.id, branch
        if (known := self._appenders.get(key)) and known.log.repo is not repo:
            self._appenders.pop(key, None)  # A repair has read the repo again.
        return self._appenders.get(key) or self._appenders.setdefault(key, Appender(SharedLog(repo, branch)))

    def log(self, repo: Repo, branch: str) -> SharedLog:
        return self.appender(repo, branch).log

    def transaction(self, repo: Repo, ref: str) -> OpenTransaction:
        if known := self.transactions.get((repo.id, ref)):
            return known
        identifier = ref.removeprefix(REF_PREFIX)
        if not re.fullmatch("[0-9a-f]{32}", identifier):
            raise UnknownRef(f"{ref!r} names no transaction", hint="use its URL as it was given")
        before_waiting(lambda: self.transaction(repo, ref))
        found = OpenTransaction.find(repo, identifier)
        if found is None:
            raise TransactionEnded(f"the transaction {identifier} of {repo.name} has ended")
        return self.transactions.setdefault((repo.id, ref), found)

    def forget(self, transaction: OpenTransaction) -> None:
        self.transactions.pop((transaction.repo.id, transaction.ref), None)

    def flush(self) -> None:
        """Store what openers have buffered, and let go of the transactions that are over."""
        for transaction in list(self.transactions.values()):
            is_idle = not transaction.is_buffered and time.monotonic() - transaction.used > _IDLE_SECONDS
            if is_idle:
                self.forget(transaction)
            elif not transaction.has_ended:
                transaction.flush()
