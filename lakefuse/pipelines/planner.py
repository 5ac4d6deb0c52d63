"""Keeping a store's schedule up to date."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from lakefuse.history.events import Noted
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.pipelines import records
from lakefuse.pipelines.schedule import Schedule
from lakefuse.pipelines.timeline import Timeline


class Planner:
    """Keeps a store's schedule, and works it out again when a journal that it rests on has grown."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._schedule = Schedule(store, {}, ())
        self._lake_length = -1
        self.changed = 0.0
        """When the schedule was last worked out, by the monotonic clock."""
        self._pollers = ThreadPoolExecutor(8, "pipeline poll")

    def is_behind(self, schedule: Schedule) -> bool:
        """Whether this machine knows of entries that the schedule lacks. It asks the store nothing."""
        return (
            schedule is not self._schedule
            or self._lake_length != len(self._store.journal.entries)
            or any(one.length != len(one.repo.journal.entries) for one in schedule.timelines.values())
        )

    def schedule(self, *, refresh: bool = False, also: Iterable[Repo] = ()) -> Schedule:
        """`also` are repos to cover although no pipeline may read them yet."""
        more = {repo.id: repo for repo in also}
        if refresh:
            repos = {*more.values(), *(one.repo for one in self._schedule.timelines.values())}
            journals = [self._store.journal, *(repo.journal for repo in repos if not repo.deleted)]
            list(self._pollers.map(lambda journal: journal.refresh(), journals))
        with self._lock:
            if self.is_behind(self._schedule) or more.keys() - self._schedule.timelines.keys():
                length = len(self._store.journal.entries)
                self._schedule = self._load(more)
                self._lake_length, self.changed = length, time.monotonic()
            return self._schedule

    def _load(self, more: Iterable[str]) -> Schedule:
        listed = [one for one in listed_repos(self._store) if one not in self._store.deleted]
        timelines: dict[str, Timeline] = {}
        waiting = [(one, 0) for one in (*listed, *more)]
        while waiting:
            repo_id, needed = waiting.pop()
            if repo_id in timelines and timelines[repo_id].length >= needed:
                continue
            repo = self._store.repo_by_id(repo_id)
            if len(repo.journal.entries) < needed:
                repo.refresh()  # Another machine has built on entries that this one has yet to read.
            known = timelines.get(repo_id) or self._schedule.timelines.get(repo_id)
            known = known.caught_up() if known else Timeline(repo)
            if timelines.get(repo_id) is not known:
                timelines[repo_id] = known
                waiting += known.needs.items()
        return Schedule(self._store, timelines, listed)


def listed_repos(store: Store) -> list[str]:
    """The ids of the repos that have ever been a pipeline's."""
    notes = (
        records.decode_note(event.body)
        for entry in store.journal.entries[:]
        for event in entry.events
        if isinstance(event, Noted) and event.topic == records.TOPIC
    )
    return [note.repo for note in notes if isinstance(note, records.ListedPipeline)]


@lru_cache(maxsize=1)
def planner_of(store: Store) -> Planner:
    return Planner(store)
