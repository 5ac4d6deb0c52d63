"""One query's view of the records in every repo of a lake, and of what its caller may see."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

from lakefuse.errors import ContentCollected
from lakefuse.history import graph
from lakefuse.history.filters import PathQuery
from lakefuse.history.purges import PURGE, RETAIN
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.history.store import Store
from lakefuse.names import path_to_json
from lakefuse.objects import trees
from lakefuse.objects.chunks import pieces
from lakefuse.objects.model import Content, Reader, meta_id
from lakefuse.objects.packs import Kind
from lakefuse.provenance.records.model import SAME_COMMIT, Derivation, Input, Output, Part, Run
from lakefuse.provenance.records.reading import Records

_RUNS_SHOWN_APART = 32
_LATER_COMMITS = 100


class FileVersion(NamedTuple):
    """A file at some time. `commit` is None for bytes that were not committed."""

    repo: str
    commit: bytes | None
    path: bytes
    content: Content | None


class Made(NamedTuple):
    """How a file of `repo` was made, according to a run table that `holder` stores."""

    holder: str
    run_table: bytes
    derivation: Derivation
    repo: str


class QueryContext:
    """`may_read` also takes the branch on which uncommitted bytes lay."""

    def __init__(self, store: Store, may_read: Callable[[FileVersion, str], bool]) -> None:
        self.store = store
        self.may_read = may_read
        self._unpublished: dict[str, Reader] = {}
        self._scratch: dict[bytes, bytes] = {}
        self.repo = cache(self._repo)
        self.records = cache(self._records)
        self.commit_of = cache(self._commit_of)
        self.history = cache(self._history)
        self.steps_of = cache(self._steps_of)
        self._whole = cache(self._find_whole)
        self._next_commits = cache(self._find_next_commits)

    def may_read_path(self, repo_id: str, commit: bytes | None, path: bytes, ref: str = "") -> bool:
        return self.may_read(FileVersion(repo_id, commit, path, None), ref)

    def put_scratch(self, data: bytes) -> bytes:
        """Staged files' records are compiled into memory, and then read like any other."""
        self._scratch[meta_id(data)] = data
        return meta_id(data)

    def read_also(self, repo_id: str, writer: Reader) -> None:
        """Read a repo's records through a writer that holds some which are not stored yet."""
        self._unpublished[repo_id] = writer

    def _repo(self, repo_id: str) -> Repo:
        repo = self.store.repo_by_id(repo_id)
        if not repo.deleted:
            repo.refresh()
        return repo

    def _records(self, repo_id: str) -> Records:
        objects = self.repo(repo_id).objects
        if writer := self._unpublished.get(repo_id):
            return Records(lambda id: self._scratch.get(id) or writer.load(id, bytes))
        return Records(lambda id: self._scratch.get(id) or bytes(objects.read(id, Kind.META)))

    def _history(self, head: Recorded) -> frozenset[bytes]:
        return frozenset(commit.id for commit in graph.walk([head]))

    def _commit_of(self, repo_id: str, run_table: bytes) -> Recorded | None:
        """The commit that wrote a run table."""
        if run_table in self._scratch:
            return None
        records, state = self.records(repo_id), self.repo(repo_id).state
        base = state.commits.get(records.run_table(run_table).base)
        for commit in state.order[base.number :] if base else ():
            manifest = records.manifest(commit.commit.provenance) if commit.commit.provenance else None
            if manifest and run_table in (manifest.run_table, *manifest.shared_tables):
                return commit
        return None

    def _steps_of(self, repo_id: str, run_table: bytes) -> list[int]:
        """For each run of a run table, a number that the runs of one step share.

        In a loop that starts a program for each file, every run has the reads of all before it. So a
        job with many runs is one step, or its graph would grow with their square.
        """
        runs = self.records(repo_id).run_table(run_table).runs
        counts = Counter(run.job for run in runs if run.job)
        firsts: dict[bytes, int] = {}
        return [
            firsts.setdefault(run.job, place) if counts[run.job] > _RUNS_SHOWN_APART else place
            for place, run in enumerate(runs)
        ]

    def _find_whole(self, repo_id: str) -> set[bytes]:
        """What today's refs have stood at. Other ancestors may have been collected before a ref was made."""
        state, found = self.repo(repo_id).state, set()
        for name in list(state.refs) if state.requirements.named.isdisjoint([PURGE, RETAIN]) else ():
            for _, head in reversed(state.moves[name]):
                if head is None:
                    break
                found.add(head.id)
        return found

    def is_collected(self, version: FileVersion) -> bool:
        repo = self.repo(version.repo)
        if not repo.state.packs.removed or not version.content or not version.commit:
            return False
        if version.commit not in self._whole(version.repo):
            try:
                for piece in pieces(repo.objects, version.content):
                    repo.objects.locator.find(piece.id, Kind.DATA)
            except ContentCollected:
                return True
        return False

    def is_deleted(self, repo_id: str) -> bool:
        return repo_id in self.store.deleted

    def name(self, repo_id: str) -> str:
        return self.store.ids.get(repo_id) or self.repo(repo_id).name

    def made(self, repo_id: str, origin: bytes) -> Made | None:
        if not origin or self.is_deleted(repo_id):
            return None
        record = self.records(repo_id).record(origin)
        return Made(repo_id, record.run_table, record.derivation, repo_id)

    def run(self, made: Made, part: Part) -> Run:
        return self.records(made.holder).run(made.run_table, part.run)

    def runs(self, made: Made | None) -> list[Run]:
        return [self.run(made, part) for part in made.derivation.parts] if made else []

    def outputs(self, repo_id: str, commit: Recorded) -> Iterator[Output]:
        """The files that a commit has records of."""
        if commit.commit.provenance:
            records = self.records(repo_id)
            yield from records.outputs(records.manifest(commit.commit.provenance))

    def made_input(self, by: Made, found: Input) -> Made | None:
        if found.derivation is not None:
            return Made(by.holder, by.run_table, found.derivation, found.repo)
        return self.made(found.repo, found.origin)

    def with_previous(self, made: Made | None) -> Iterator[Made]:
        while made is not None:
            yield made
            made = self.made(made.repo, made.derivation.previous)

    def version(self, holder: str, run_table: bytes, found: Input) -> FileVersion:
        commit = found.commit
        if commit == SAME_COMMIT:
            commit = own.id if (own := self.commit_of(holder, run_table)) else None
        version = FileVersion(found.repo, commit, found.path, found.content)
        if found.commit is None and found.content is not None:
            return self._committed_later(holder, run_table, version, found.ref)
        return version

    def _committed_later(
        self, holder: str, run_table: bytes, staged: FileVersion, branch: str
    ) -> FileVersion:
        """For bytes that were still staged when the record was committed: the commit that took them."""
        query = PathQuery(staged.path)
        for commit in self._next_commits(holder, run_table, staged.repo, branch):
            with suppress(ContentCollected):
                if (
                    query.may_have_changed(commit.event)
                    and self.content_at(staged.repo, commit, staged.path) == staged.content
                    and not self.is_collected(version := staged._replace(commit=commit.id))
                ):
                    return version
        return staged

    def _find_next_commits(self, holder: str, run_table: bytes, repo_id: str, branch: str) -> list[Recorded]:
        """A branch's commits that may have followed the one which wrote a run table."""
        own = self.commit_of(holder, run_table)
        if own is None or self.is_deleted(repo_id):
            return []
        state = self.repo(repo_id).state
        read = (state.commits.get(commit) for repo, commit in own.commit.inputs if repo == repo_id)
        later = state.order[max((commit.number for commit in read if commit), default=0) :]
        return list(islice((one for one in later if one.event.branch == branch), _LATER_COMMITS))

    def content_at(self, repo_id: str, commit: Recorded, path: bytes) -> Content | None:
        entry = trees.find(self.repo(repo_id).objects, commit.root, path)
        return entry.data if entry is not None and isinstance(entry.data, Content) else None

    def branches_with(self, version: FileVersion) -> tuple[str, ...]:
        """Those whose heads hold these bytes at this path, with main first."""
        refs = [ref for ref in list(self.repo(version.repo).state.refs.values()) if not ref.is_tag]
        held = {head: self.content_at(version.repo, head, version.path) for head in {r.head for r in refs}}
        names = (ref.name for ref in refs if held[ref.head] == version.content)
        return tuple(sorted(names, key=lambda name: (name != "main", name)))

    def names(self, version: FileVersion) -> tuple[str, str | None, str, str | None]:
        return (
            self.name(version.repo),
            version.commit.hex() if version.commit else None,
            path_to_json(version.path),
            version.content.content_id if version.content else None,
        )
