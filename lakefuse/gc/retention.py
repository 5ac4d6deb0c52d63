"""Which versions a repo's retention rules no longer keep."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from lakefuse.history import events, graph, refs
from lakefuse.history.diff import diff
from lakefuse.history.metadata import HistoryReader
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.objects import trees
from lakefuse.objects.id_table import IdTable
from lakefuse.objects.model import Content, Entry
from lakefuse.policy.settings import RetainRule, parse_settings

_DAY_NS = 86400 * 10**9


class _Version(NamedTuple):
    path: bytes
    content: Content | None
    """None where the file was deleted."""


def _rules_since(repo: Repo, cutoff_ns: int) -> set[tuple[RetainRule, ...]]:
    """Each list of rules that has been in force at some moment since then."""
    texts = [""]
    for entry in repo.journal.entries:
        for event in entry.events:
            if isinstance(event, events.Configured):
                texts = [*(texts if entry.time_ns > cutoff_ns else ()), event.settings]
    return {parse_settings(text).retain for text in texts}


def expired(repo: Repo, cutoff_ns: int, now_ns: int) -> set[Content]:
    """The content that history need not keep. Marking still keeps what refs and staged changes show.

    A rule counts only once it is older than the grace. By then each mount has leased what it rests on.
    """
    in_force = _rules_since(repo, cutoff_ns)
    if not all(in_force):
        return set()

    def is_covered(path: bytes) -> bool:
        return all(any(rule.covers(path) for rule in rules) for rules in in_force)

    branches = _branch_heads(repo, cutoff_ns)
    history = _History(repo, branches, is_covered)
    found = {version.content for commit in repo.state.order[:] for version in history.changes(commit)}
    for rule in {rule for rules in in_force for rule in rules}:
        recent = history.held_since(now_ns - int(rule.days * _DAY_NS)) if rule.days is not None else ()
        latest = history.latest(rule.versions) if rule.versions else ()
        found -= {one.content for kept in (recent, latest) for one in kept if rule.covers(one.path)}
    bases = sorted(_merge_bases(repo, branches), key=lambda commit: commit.number)
    found -= {version.content for version in history.held_by(bases)}
    return {content for content in found if content and content.id not in history.uncovered}


def _branch_heads(repo: Repo, cutoff_ns: int) -> set[Recorded]:
    """A deletion counts only once it is older than the grace, since until then it can be undone."""
    steps = (step for moves in repo.state.moves.values() for step in pairwise(moves))
    deleted = {old for (_, old), (entry, new) in steps if old and not new and entry.time_ns > cutoff_ns}
    return deleted | {ref.head for ref in repo.state.refs.values() if not ref.is_tag}


def _content(entry: Entry | None) -> Content | None:
    return entry.data if entry and isinstance(entry.data, Content) else None


class _History:
    """Of the paths that rules cover."""

    def __init__(self, repo: Repo, branches: set[Recorded], is_covered: Callable[[bytes], bool]) -> None:
        self._repo = repo
        self._reader = HistoryReader(repo.objects, repo.metadata)
        self._is_covered = lru_cache(65536)(is_covered)
        self._branches = branches
        self._reached = set(graph.walk([*branches, *(ref.head for ref in repo.state.refs.values())]))
        self.changes = cache(self._covered_changes)
        self.uncovered = IdTable()
        """The content that history has at other paths, as far as `changes` has been asked."""

    def _covered_changes(self, commit: Recorded) -> list[_Version]:
        covered = []
        for version in self._between(commit.parents[0] if commit.parents else None, commit):
            if self._is_covered(version.path):
                covered.append(version)
            elif version.content and commit in self._reached:
                self.uncovered.put(version.content.id, 0)
        return covered

    def _between(self, old: Recorded | None, new: Recorded) -> Iterator[_Version]:
        for path, before, after in diff(self._reader, old.root if old else None, new.root):
            if _content(before) != _content(after):
                yield _Version(path, _content(after))

    def held_by(self, commits: Iterable[Recorded]) -> Iterator[_Version]:
        for old, new in pairwise([None, *commits]):
            if new is not None:
                yield from self.changes(new) if (old,) == new.parents[:1] else self._between(old, new)

    def held_since(self, time_ns: int) -> Iterator[_Version]:
        """What any ref has shown since then, so that `@main@TIME` reads for every such time."""
        for heads in self._repo.state.heads_since(time_ns):
            yield from self.held_by(heads)

    def latest(self, count: int) -> Iterator[_Version]:
        """For each path on each branch: those that the branch itself held, and the first in its log."""
        for head in self._branches:
            own = graph.walk([head], lambda commit: commit.parents[:1])
            yield from _first(count, (version for commit in own for version in self.changes(commit)))
            yield from _first(count, (one for commit in graph.walk([head]) for one in self._written(commit)))

    def _written(self, commit: Recorded) -> Iterator[_Version]:
        """Without those that a merge only brought along."""
        for version in self.changes(commit):
            others = (trees.find(self._reader, one.root, version.path) for one in commit.parents[1:])
            if version.content not in map(_content, others):
                yield version


def _first(count: int, versions: Iterable[_Version]) -> Iterator[_Version]:
    seen: Counter[bytes] = Counter()
    for version in versions:
        seen[version.path] += 1
        if seen[version.path] <= count:
            yield version


def _merge_bases(repo: Repo, heads: set[Recorded]) -> set[Recorded]:
    """Of any two branches: where more of them meet than in any one commit that follows."""
    bases = set()
    for follow in (attrgetter("parents"), partial(refs.sources, repo)):
        arriving = defaultdict(set, {head: {1 << number} for number, head in enumerate(heads)})
        for commit in graph.walk(heads, follow):
            groups, together = arriving.pop(commit), 0
            for group in groups:
                together |= group
            if together not in groups:
                bases.add(commit)
            for parent in follow(commit):
                arriving[parent].add(together)
    return bases
