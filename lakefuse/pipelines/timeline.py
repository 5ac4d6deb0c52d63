"""What one repo's journal means for pipelines, up to some entry."""

from bisect import bisect_left, bisect_right
from copy import copy
from dataclasses import dataclass

from lakefuse.errors import Corrupt
from lakefuse.history import events, graph
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.pipelines import records
from lakefuse.pipelines.records import Basis, Defined, Finished, Limited, PipelineBranch


@dataclass(frozen=True, slots=True, eq=False)
class BranchState:
    """A state of a branch: a commit, or a version of the pipeline whose jobs make its commits."""

    sequence: int
    time_ns: int
    commit: Recorded | None = None
    version: Defined | None = None


@dataclass(frozen=True, slots=True)
class JobEnd:
    note: Finished
    time_ns: int


class Timeline:
    """It never changes once it is made, so threads can share it."""

    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.main = PipelineBranch(repo.id, "main")
        self.length = 0
        self.states: dict[str, list[BranchState]] = {}
        self.versions: list[BranchState] = []
        """Empty unless the repo is a pipeline's. Deleting the pipeline clears these and `endings`."""
        self.endings: list[JobEnd] = []
        self.ended: dict[Basis, JobEnd] = {}
        self.limits = Limited()
        self.turn = 0
        """The last entry that changed which job is next. A job lands only in the turn that it started in."""
        self.needs: dict[str, int] = {}
        """The last entry that its records name, for each repo's id."""
        self._heads: dict[str, Recorded] = {}
        self._read_on()

    def caught_up(self) -> "Timeline":
        """With the entries that this machine has read since. Only those are decoded."""
        if self.length == len(self.repo.journal.entries):
            return self
        later = copy(self)
        vars(later).update(
            (name, copy(held)) for name, held in vars(self).items() if type(held) in (list, dict)
        )
        later.states = {branch: states[:] for branch, states in self.states.items()}
        later._read_on()
        return later

    def _read_on(self) -> None:
        for entry in self.repo.journal.entries[self.length :]:
            self.length = entry.sequence
            for event in entry.events:
                self._apply(entry, event)

    def _apply(self, entry: events.JournalEntry, event: events.Event) -> None:
        commits = self.repo.state.commits
        match event:
            case events.Committed():
                commit = self._heads[event.branch] = commits[events.commit_id(event.commit)]
                if event.branch != "main" or not self.versions:
                    self._move(entry, event.branch, commit)
            case events.RefCreated(is_tag=False):
                commit, before = commits[event.commit], self._heads.get(event.name)
                # A branch that is made again at an older commit must not take its outputs back there.
                if before is None or not graph.reaches([before], commit):
                    self._heads[event.name] = commit
                    self._move(entry, event.name, commit)
            case events.Noted(topic=records.TOPIC):
                self._note(entry, records.decode_note(event.body))

    def _move(self, entry: events.JournalEntry, branch: str, commit: Recorded) -> None:
        self.states.setdefault(branch, []).append(BranchState(entry.sequence, entry.time_ns, commit))

    def _note(self, entry: events.JournalEntry, note: records.Note) -> None:
        match note:
            case Defined():
                self.versions.append(BranchState(entry.sequence, entry.time_ns, version=note))
                self.states["main"].append(self.versions[-1])
                self._need(note.start)
            case Limited():
                self.limits = note
            case Finished():
                self.ended[note.basis] = JobEnd(note, entry.time_ns)
                self.endings.append(self.ended[note.basis])
                self._need(note.basis)
            case records.Retried():
                del self.endings[len(self.endings) - note.count :]
                self.ended = {ending.note.basis: ending for ending in self.endings}
            case records.Deleted():
                self.versions, self.endings, self.ended = [], [], {}
                self._move(entry, "main", self._heads["main"])
        if ends_turn(note):
            self.turn = entry.sequence

    def _need(self, basis: Basis) -> None:
        for node, sequence in basis:
            self.needs[node.repo] = max(sequence, self.needs.get(node.repo, 0))

    @property
    def version(self) -> Defined | None:
        return self.versions[-1].version if self.versions else None

    def state_at(self, branch: str, sequence: int) -> BranchState:
        states = self.states.get(branch, [])
        at = bisect_left(states, sequence, key=lambda state: state.sequence)
        if at == len(states) or states[at].sequence != sequence:
            raise Corrupt(
                f"a pipeline names entry {sequence} of {self.repo.name}, which did not move {branch}"
            )
        return states[at]

    def state_after(self, branch: str, sequence: int) -> BranchState | None:
        states = self.states[branch]
        at = bisect_right(states, sequence, key=lambda state: state.sequence)
        return states[at] if at < len(states) else None


def ends_turn(note: records.Note) -> bool:
    return isinstance(note, Finished | records.Retried | records.Deleted)


def turn_of(repo: Repo) -> int:
    """`Timeline.turn` for the journal as it stands, without reading all of it."""
    for entry, body in reversed(repo.state.notes.get(records.TOPIC, [])):
        if ends_turn(records.decode_note(body)):
            return entry.sequence
    return 0
