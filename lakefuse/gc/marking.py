"""Finding the chunks of one repo that must stay. Marks only grow, so catching up costs what is new."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from lakefuse.errors import Corrupt
from lakefuse.gc.holds import held
from lakefuse.gc.leases import Lease, Needs, read_leases
from lakefuse.gc.shared import SharedContent, summarised_since
from lakefuse.history import graph
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.history.store import Store
from lakefuse.objects import trees
from lakefuse.objects.chunks import decode_list
from lakefuse.objects.model import Content, Tree
from lakefuse.objects.packs import Kind
from lakefuse.progress import Progress

_FRESH_SECONDS = 0.5
"""Leases and other repos are read again before an entry unless they were this recently.

Reading them for every attempt would lose each race for a busy journal.
"""
_CURE = "see `lakefuse fsck` on that repo; nothing is collected until it is restored or deleted"


class RecordedInput(NamedTuple):
    """An input that a record names."""

    repo_id: str
    content: Content | None
    origin: bytes
    was_staged: bool


class RecordSource(Protocol):
    """What marking needs to know of provenance records."""

    def origins(self, repo: Repo, manifest: bytes) -> Iterable[bytes]:
        """The records of the files that a commit wrote."""

    def inputs(self, repo: Repo, origins: Iterable[bytes]) -> Iterable[RecordedInput]:
        """The inputs of these records."""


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
            repo.state.is_closed = False  # Removing a repo bars writers, but not its collection.
            self._loaded[repo_id] = repo
        return self._loaded[repo_id]

    def refreshed(self, cutoff_ns: int) -> list[Repo]:
        """Every repo, since any one's records may name content of any other."""

        def current(repo_id: str) -> Repo | None:
            try:
                repo = self.get(repo_id)
                repo.refresh()
            except Corrupt:
                if is_gone(self.store, repo_id, cutoff_ns):
                    return None
                raise
            return repo

        self.store.refresh()
        with ThreadPoolExecutor(8, "collect") as pool:
            return list(filter(None, pool.map(current, list(self.store.ids))))


class _RepoMarks:
    """What is kept of one repo. Only for the repo being collected are chunks noted."""

    def __init__(self, repo: Repo, chunks: set[bytes] | None, tick: Callable[[], None]) -> None:
        self.repo = repo
        self.new_origins: set[bytes] = set()
        self.new_manifests: set[bytes] = set()
        self._chunks = chunks
        self._tick = tick
        self._histories: set[Recorded] = set()
        self._commits: set[Recorded] = set()
        self._nodes: set[bytes] = set()
        self._lists: set[bytes] = set()
        self._origins: set[bytes] = {b""}

    def keep_history(self, heads: Iterable[Recorded]) -> None:
        def unseen(commits: Iterable[Recorded]) -> list[Recorded]:
            return [commit for commit in commits if commit not in self._histories]

        for commit in graph.walk(unseen(heads), lambda commit: unseen(commit.parents)):
            self._histories.add(commit)
            self.keep_commit(commit)

    def keep_commit(self, commit: Recorded) -> None:
        if commit not in self._commits:
            self._commits.add(commit)
            self.new_manifests.update(filter(None, [commit.commit.provenance]))
            self.keep_data(commit.root.data)

    def keep_needs(self, needs: Needs) -> None:
        known = self.repo.state.commits
        self.keep_history(known[one] for one in needs.bases if one in known)
        for one in needs.inputs & known.keys():
            self.keep_commit(known[one])
        for data in needs.data:
            self.keep_data(data)

    def keep_input(self, named: RecordedInput) -> None:
        self.keep_origin(named.origin)
        if named.content and (not named.was_staged or self._has_list(named.content)):
            self._keep_content(named.content)

    def _has_list(self, content: Content) -> bool:
        """Bytes that were read while staged may never have been committed."""
        try:
            if self._chunks is not None and content.height:
                self.repo.objects.locator.find(content.id, Kind.META)
        except Corrupt:
            return False
        return True

    def keep_origin(self, origin: bytes) -> None:
        if origin not in self._origins:
            self._origins.add(origin)
            self.new_origins.add(origin)

    def keep_data(self, top: Content | Tree | bytes) -> None:
        waiting = [top]
        while waiting:
            data = waiting.pop()
            if isinstance(data, Content):
                self._keep_content(data)
            elif isinstance(data, Tree) and data.count and data.id not in self._nodes:
                self._nodes.add(data.id)
                self._tick()
                node = trees.load_node(self.repo.objects, data)
                waiting += [child.tree for child in node.children]
                for entry in node.entries:
                    waiting.append(entry.data)
                    self.keep_origin(entry.origin)

    def _keep_content(self, content: Content) -> None:
        if self._chunks is None or content.source is not None:
            return
        ids = [content.id]
        for _ in range(content.height):
            lists = set(ids) - self._lists
            self._lists |= lists
            ids = [item for one in lists for item in self.repo.objects.load(one, decode_list).ids]
        self._chunks.update(ids)


@dataclass(frozen=True)
class Scope:
    """What one run of the collector works with."""

    repos: Repos
    cutoff_ns: int
    provenance: RecordSource
    is_own: Callable[[str, str, Lease], bool]
    """Whether a repo's lease, under some holder's id, is this machine's."""
    own_needs: Callable[[], Mapping[str, Needs]]
    """They take the place of this machine's leases."""
    progress: Progress


class Marks:
    """Anything unreadable on the way is an error, since what lies below it might be needed."""

    def __init__(self, scope: Scope, target: Repo) -> None:
        self.chunks: set[bytes] = set()
        self.leases: dict[str, Lease] = {}
        """Those that other machines hold on the target."""
        self._scope = scope
        self._target = target
        self._marks: dict[str, _RepoMarks] = {}
        self._shared = {target.id: SharedContent(target)}
        self.shared_packs = self._shared[target.id].packs
        """Those that the target's shared changes name, whether or not the journal does."""
        self._visited = 0
        self._lake_read_at = -_FRESH_SECONDS

    def update(self, *, afresh: bool = False) -> None:
        """Mark all that the target's journal, as it has been read, and the rest of the lake now need."""
        if afresh or time.monotonic() - self._lake_read_at >= _FRESH_SECONDS:
            self._read_lake()
        self._keep_roots(self._target)
        self._follow_records()

    def _read_lake(self) -> None:
        self._of(self._target.id)
        # Leases come before journals: a lease is released only after the commit that takes its place.
        own = self._scope.own_needs()
        leases: dict[str, dict[str, Lease]] = {}
        while True:
            for repo_id in self._marks.keys() - leases.keys():
                found = read_leases(self._target.storage, repo_id)
                leases[repo_id] = dict(one for one in found if not self._scope.is_own(repo_id, *one))
            repos = self._scope.repos.refreshed(self._scope.cutoff_ns)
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
        if not is_gone(self._scope.repos.store, repo.id, self._scope.cutoff_ns):
            shared.look()
        return shared.sources | {source for commit in repo.state.order for source, _ in commit.commit.inputs}

    def _of(self, repo_id: str) -> _RepoMarks:
        if repo_id not in self._marks:
            chunks = self.chunks if repo_id == self._target.id else None
            self._marks[repo_id] = _RepoMarks(self._scope.repos.get(repo_id), chunks, self._tick)
        return self._marks[repo_id]

    def _tick(self) -> None:
        self._visited += 1
        self._scope.progress(f"{self._target.name}: reading trees", self._visited, None)

    def _keep_roots(self, repo: Repo) -> None:
        repo.state.requirements.check("collect")
        if not is_gone(self._scope.repos.store, repo.id, self._scope.cutoff_ns):
            marks = self._of(repo.id)
            marks.keep_history(_heads_since(repo, self._scope.cutoff_ns))
            for data in held(repo.state, self._scope.cutoff_ns):
                marks.keep_data(data)
            shared = self._shared[repo.id]
            marks.keep_history(shared.bases)
            entries, shared.unmarked = shared.unmarked, []
            for entry in (*entries, *summarised_since(repo, self._scope.cutoff_ns)):
                marks.keep_data(entry.data)
                marks.keep_origin(entry.origin)

    def _follow_records(self) -> None:
        while waiting := [one for one in self._marks.values() if one.new_origins or one.new_manifests]:
            for marks in waiting:
                while marks.new_manifests:
                    for origin in self._scope.provenance.origins(marks.repo, marks.new_manifests.pop()):
                        marks.keep_origin(origin)
                origins, marks.new_origins = marks.new_origins, set()
                for named in self._scope.provenance.inputs(marks.repo, origins):
                    # No record of the other repos leads to the target.
                    if holder := self._marks.get(named.repo_id):
                        holder.keep_input(named)


def is_gone(store: Store, repo_id: str, cutoff_ns: int) -> bool:
    """Whether the repo was deleted before the grace period began."""
    return repo_id in store.deleted and store.deleted[repo_id].time_ns <= cutoff_ns


def _heads_since(repo: Repo, cutoff_ns: int) -> Iterator[Recorded]:
    for moves in repo.state.moves.values():
        standing = max(bisect_right(moves, cutoff_ns, key=lambda move: move[0].time_ns) - 1, 0)
        yield from (head for _, head in moves[standing:] if head is not None)


def _readers_of(target: Repo, read: dict[str, set[str]]) -> set[str]:
    """The target, and the repos whose records lead to it, directly or through others' records."""
    found = {target.id}
    while more := {reader for reader, sources in read.items() if sources & found} - found:
        found |= more
    return found
