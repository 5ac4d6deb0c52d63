"""Keeping up with many journals for the price of one. Writers post notices, and idle readers watch one key.

A notice is only a hint. A journal that is in use is asked directly, an idle one is asked before it is used
again, and a slow round finds the entries of writers that post none.
"""

import itertools
import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from lakefuse.blocking import before_waiting
from lakefuse.history.journal import Journal
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.storage.base import Storage

POLL_SECONDS = 0.7
IN_USE_SECONDS = 30.0
ROUND_SECONDS = 4.0
"""Between two journals of the slow round. With a worker's heartbeat, all stays under 2 requests a second."""
LAKE = "lake"
"""Stands for the lake's own journal among the ids of repos."""

_NOTICES = "notices/"
_ANY = f"{_NOTICES}any"
_CATCH_UP_SECONDS = 2.0
"""After this, what is known is answer enough: staged and cached files must outlast an outage."""
_POST_SECONDS = 0.5
"""A busy writer posts only this often. Google Cloud throttles writes to one key."""
_CLOCK_MARGIN = 5 * 10**9
_NEVER = float("-inf")


def post_notices(storage: Storage, journals: Sequence[str]) -> None:
    """Call it once their entries have landed. Racing writers overwrite each other, so `_ANY` names none."""
    for key in [*(_NOTICES + one for one in journals), _ANY]:
        storage.put(key, os.urandom(16))


class Follower:
    """`steps` bring a repo up to date: the first reads its journal, and the rest matter only in use."""

    def __init__(self, store: Store, steps: Callable[[Repo], Sequence[Callable[[], object]]]) -> None:
        self.awaited: Collection[str] = ()
        """The repos that get every other turn of the slow round, since a worker waits for their commits."""
        self._store = store
        self._steps = steps
        self._poll_pool = ThreadPoolExecutor(8, "poll")
        self._catch_up_pool = ThreadPoolExecutor(8, "catch up")
        self._used: dict[str, float] = {}
        self._asked = {LAKE: time.monotonic()}
        self._catching_up: dict[str, list[Future[object]]] = {}
        self._shown: dict[str, object] = {}
        self._posted: dict[str, int] = {}
        self._posted_at = _NEVER
        self._notices: dict[str, str] = {}
        self._any: bytes | None = None
        self._due: set[str] = set()
        self._turns = itertools.count()
        self._round_at = time.monotonic()

    def close(self) -> None:
        for pool in (self._poll_pool, self._catch_up_pool):
            pool.shutdown(wait=False, cancel_futures=True)

    def use(self, repo: Repo | None) -> None:
        """Call it before answering from a repo, or from the list of repos, and with no lock held."""
        now, key = time.monotonic(), repo.id if repo else LAKE
        idle = () if self._is_in_use(key, now) else [k for k in {key, LAKE} if self._may_be_behind(k, now)]
        if idle:
            before_waiting(partial(self.use, repo))
            for one in idle:
                if one not in self._catching_up:
                    self._catching_up[one] = [*map(self._catch_up_pool.submit, self._steps_of(one))]
            wait([step for one in idle for step in self._catching_up.get(one, ())], _CATCH_UP_SECONDS)
        self._used[key] = self._used[LAKE] = now
        if self._catching_up:
            self._catching_up.pop(key, None)
            self._catching_up.pop(LAKE, None)

    def _is_in_use(self, key: str, now: float) -> bool:
        return now - self._used.get(key, _NEVER) < IN_USE_SECONDS

    def _may_be_behind(self, key: str, now: float) -> bool:
        """One that no poll has met yet was opened a moment ago."""
        return not self._is_in_use(key, now) and now - self._asked.get(key, now) > 2 * POLL_SECONDS

    def _steps_of(self, key: str) -> Sequence[Callable[[], object]]:
        return [self._store.refresh] if key == LAKE else self._steps(self._store.opened[key])

    def _journals(self) -> dict[str, Journal]:
        return {LAKE: self._store.journal} | {
            key: repo.journal for key, repo in [*self._store.opened.items()]
        }

    def poll(self, kept: Iterable[str]) -> None:
        """`kept` are repos that count as in use for as long as they are given."""
        now, journals = time.monotonic(), self._journals()
        for key in journals.keys() & set(kept):
            self._used[key] = self._used[LAKE] = now
        in_use = {key for key in journals if self._is_in_use(key, now)}
        polls = [self._poll_pool.submit(step) for key in in_use for step in self._steps_of(key)]
        for key, journal in journals.items():
            # Whatever else has read a journal has not made its branches show the news.
            state = len(journal.entries), key in self._store.deleted
            if self._shown.setdefault(key, state) != state and key not in (*in_use, LAKE):
                self._due.add(key)
            self._shown[key] = state
            if key in in_use or key not in self._asked:
                self._asked[key] = now
        idle = journals.keys() - in_use - self._store.deleted.keys()
        try:
            if idle:
                self._read_notices(journals)
                self._take_turn(idle, now)
        finally:
            self._due &= journals.keys()
            polls += [self._poll_pool.submit(self._follow_due, key) for key in list(self._due)]
            wait(polls)
        for one in polls:
            one.result()

    def _follow_due(self, key: str) -> None:
        repo = self._store.opened.get(key)
        self._steps_of(key)[0]()
        self._shown[key] = repo and (len(repo.journal.entries), repo.deleted)
        self._due.discard(key)

    def _read_notices(self, journals: dict[str, Journal]) -> None:
        storage = self._store.storage
        if (latest := storage.get_if_present(_ANY)) == self._any:
            return
        for listed in storage.list(_NOTICES):
            key = listed.key.removeprefix(_NOTICES)
            if key in journals and self._notices.get(key) != listed.version:
                # One that is met for the first time may be years old.
                if key in self._notices or listed.mtime_ns > journals[key].complete_until - _CLOCK_MARGIN:
                    self._due.add(key)
                self._notices[key] = listed.version
        self._any = latest

    def _take_turn(self, idle: Collection[str], now: float) -> None:
        if now - self._round_at >= ROUND_SECONDS:
            awaited = [key for key in self.awaited if key in idle] if next(self._turns) % 2 else []
            key = min(awaited or idle, key=self._asked.__getitem__)
            self._asked[key] = self._round_at = now
            self._due.add(key)

    def post_if_due(self) -> None:
        if time.monotonic() - self._posted_at >= _POST_SECONDS:
            self.post()

    def post(self) -> None:
        """Tell idle readers of the entries that this process has appended. A notice that fails is dropped."""
        counts = {key: journal.appended for key, journal in self._journals().items()}
        posted, self._posted = self._posted, counts
        if grown := [key for key in counts if counts[key] != posted.get(key, 0)]:
            self._posted_at = time.monotonic()
            post_notices(self._store.storage, grown)
