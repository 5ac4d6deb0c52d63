"""Finding the chunks of one repo that must stay. Marks only grow, so catching up costs what is new."""

import time
from collections.abc import Callable, Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from lakefuse.errors import Busy, Corrupt
from lakefuse.gc.holds import recorded_holds
from lakefuse.gc.leases import Lease, Needs, read_leases
from lakefuse.gc.shared import SharedContent, summarised_since
from lakefuse.gc.walking import Reason, RepoMarks
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.objects.id_table import IdTable
from lakefuse.objects.model import Content
from lakefuse.progress import Progress
from lakefuse.provenance.records.reading import Records, named_content

_FRESH_SECONDS = 0.5
"""Leases and other repos are read again before an entry unless they were this recently.

Reading them for every attempt would lose each race for a busy journal.
"""
_RECORDS_AT_ONCE = 50_000
_CURE = "see `lakefuse fsck` on that repo; nothing is collected until it is restored or deleted"


class Repos:
    """Copies of a collector's own, so that it holds up no writer and sets no repo polling."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._loaded: dict[str, Repo] = {}

    def get(self, repo_id: str) -> Repo:
        if repo_id not in self._loaded:
            repo = self.store.unopened(repo_id, self.store.ids[repo_id])
            try:
                repo.journal.load()
                repo.journal.require_no_gap()
            except Corrupt as error:
                raise Corrupt(f"in {repo.name}, {error.message}", hint=_CURE) from None
            if not repo.state.order:
                raise Corrupt(f"the journal of {repo.name} is missing from the store", hint=_CURE)
            if loss := repo.journal.loss:
                raise loss  # The store that comes back may need what looks like garbage here.
            repo.state.requirements.check("collect")
            repo.is_for_collector = True
            self._loaded[repo_id] = repo
        return self._loaded[repo_id]

    def refreshed(self, is_gone: Callable[[str], bool]) -> list[Repo]:
        """Every repo, since any one's records may name content of any other."""

        def current(repo_id: str) -> Repo | None:
            try:
                repo = self.get(repo_id)
                repo.refresh()
            except Corrupt:
                if is_gone(repo_id):
                    return None
                raise
            return repo

        self.store.refresh()
        with ThreadPoolExecutor(8, "collect") as pool:
            return list(filter(None, pool.map(current, list(self.store.ids))))


@dataclass(frozen=True)
class Scope:
    """What one run of the collector works with."""

    repos: Repos
    cutoff_ns: int
    is_own: Callable[[str, str, Lease], bool]
    """Whether a repo's lease, under some holder's id, is this machine's."""
    own_needs: Callable[[], Mapping[str, Needs]]
    """They take the place of this machine's leases."""
    progress: Progress
    may_write: bool = False
    """Copies of metadata that are lacking may be added to the store, to speed up the next run."""
    expired: Callable[[Repo], Container[Content]] = lambda repo: ()
    """The content that history and old provenance do not keep."""

    def is_gone(self, repo_id: str) -> bool:
        """Whether the repo was deleted before the grace period began."""
        deletion = self.repos.store.deleted.get(repo_id)
        return deletion is not None and deletion.time_ns <= self.cutoff_ns


class Marks:
    """Anything unreadable on the way is an error, since what lies below it might be needed."""

    def __init__(self, scope: Scope, target: Repo) -> None:
        self.chunks = IdTable()
        """Each with its `Reason`."""
        self.leases: dict[str, Lease] = {}
        """Those that other machines hold on the target."""
        self._scope = scope
        self._target = target
        self._marks: dict[str, RepoMarks] = {}
        self._shared = {target.id: SharedContent(target)}
        self.shared_packs = self._shared[target.id].packs
        """Those that the target's shared changes name, whether or not the journal does."""
        self._settings = target.state.settings
        self._visited = 0
        self._lake_read_at = -_FRESH_SECONDS

    def update(self, *, afresh: bool = False) -> None:
        """Mark all that the target's journal, as it has been read, and the rest of the lake now need."""
        if afresh or time.monotonic() - self._lake_read_at >= _FRESH_SECONDS:
            self._read_lake()
        self._keep_roots(self._target)
        self._follow_records()
        state = self._target.state
        if state.has_retention and state.settings != self._settings:
            raise Busy(f"the settings of {self._target.name} changed meanwhile", hint="try again")

    @cached_property
    def in_packs(self) -> dict[int, dict[int, int]]:
        """By a pack's position and by reason: its marked chunks, as the segments first counted them."""
        found: dict[int, dict[int, int]] = {}
        counts = self._target.objects.locator.segments.count_among(self.chunks.items())
        for (position, reason), count in counts.items():
            found.setdefault(position, {})[reason] = count
        return found

    @property
    def readers(self) -> list[str]:
        """The names of the other repos whose records lead to the target."""
        return sorted(one.repo.name for one in self._marks.values() if one.repo is not self._target)

    def _read_lake(self) -> None:
        self._of(self._target.id)
        # Leases come before journals: a lease is released only after the commit that takes its place.
        own = self._scope.own_needs()
        leases: dict[str, dict[str, Lease]] = {}
        while True:
            for repo_id in self._marks.keys() - leases.keys():
                found = read_leases(self._target.storage, repo_id)
                leases[repo_id] = dict(one for one in found if not self._scope.is_own(repo_id, *one))
            repos = self._scope.repos.refreshed(self._scope.is_gone)
            readers = _readers_of(self._target, {repo.id: self._sources(repo) for repo in repos})
            if readers <= leases.keys():
                break
            for repo_id in readers:
                self._of(repo_id)
        self.leases = leases[self._target.id]
        for repo_id in leases:
            marks = self._of(repo_id)
            self._keep_roots(marks.repo)
            for needs in (own.get(repo_id, Needs()), *(lease.needs for lease in leases[repo_id].values())):
                marks.keep_needs(needs)
        self._follow_records()
        self._lake_read_at = time.monotonic()

    def _sources(self, repo: Repo) -> set[str]:
        """The repos that its records name, in commits and in shared changes, which this reads."""
        shared = self._shared.setdefault(repo.id, SharedContent(repo))
        if not self._scope.is_gone(repo.id):
            shared.look()
        return shared.sources | {source for commit in repo.state.order for source, _ in commit.commit.inputs}

    def _of(self, repo_id: str) -> RepoMarks:
        if repo_id not in self._marks:
            repo, scope = self._scope.repos.get(repo_id), self._scope
            self._marks[repo_id] = (
                RepoMarks(repo, self.chunks, scope.expired(repo), scope.may_write, self._tick)
                if repo_id == self._target.id
                else RepoMarks(repo, None, (), False, self._tick)
            )
        return self._marks[repo_id]

    def _tick(self, marks: RepoMarks, nodes: int) -> None:
        self._visited += nodes
        self._scope.progress(f"{self._target.name}: reading trees", self._visited, None)
        if marks.new_origins and sum(map(len, marks.new_origins.values())) >= _RECORDS_AT_ONCE:
            self._follow_origins(marks)

    def _keep_roots(self, repo: Repo) -> None:
        repo.state.requirements.check("collect")
        cutoff_ns = self._scope.cutoff_ns
        if self._scope.is_gone(repo.id):
            return
        marks, shared = self._of(repo.id), self._shared[repo.id]
        refs = repo.state.refs.values()
        marks.keep_commits([ref.head for ref in refs if not ref.is_tag], Reason.HEADS)
        marks.keep_commits([*(ref.head for ref in refs if ref.is_tag), *shared.bases], Reason.REFS)
        holds = (one for one in recorded_holds(repo.state) if one.until_ns > cutoff_ns)
        marks.keep_data([data for one in holds for data in one.data], Reason.REFS)
        entries, shared.unmarked = shared.unmarked, []
        marks.keep_entries([*entries, *summarised_since(repo, cutoff_ns)], Reason.REFS)
        recent = [head for heads in repo.state.heads_since(cutoff_ns) for head in heads]
        marks.keep_commits(recent, Reason.RECENT)
        marks.keep_history([*recent, *shared.bases])

    def _follow_records(self) -> None:
        while waiting := [one for one in self._marks.values() if one.new_origins or one.new_manifests]:
            for marks in waiting:
                while marks.new_manifests:
                    manifest, reason = marks.new_manifests.pop()
                    records = Records(marks.get_meta)
                    origins = (output.origin for output in records.outputs(records.manifest(manifest)))
                    while some := list(islice(origins, _RECORDS_AT_ONCE)):
                        marks.keep_origins(some, reason)
                        self._tick(marks, 1)
                self._follow_origins(marks)

    def _follow_origins(self, marks: RepoMarks) -> None:
        while marks.new_origins:
            reason = min(marks.new_origins)
            origins = marks.new_origins.pop(reason)
            for at in range(0, len(origins), _RECORDS_AT_ONCE):
                for named in named_content(marks.get_meta, origins[at : at + _RECORDS_AT_ONCE]):
                    # No record of the other repos leads to the target.
                    if source := self._marks.get(named.repo):
                        source.keep_input(named, reason)


def _readers_of(target: Repo, read: dict[str, set[str]]) -> set[str]:
    """The target, and the repos whose records lead to it, directly or through others' records."""
    found = {target.id}
    while more := {reader for reader, sources in read.items() if sources & found} - found:
        found |= more
    return found
