"""What was made from some files, directly or not, in every repo."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from lakefuse.history.filters import PathQuery
from lakefuse.history.state import Recorded
from lakefuse.names import is_within, path_to_json
from lakefuse.provenance.queries.answers import (
    CommitName,
    FileAnswer,
    Impact,
    InputFile,
    Level,
    OutputFile,
    RunAnswer,
    StepAnswer,
    Via,
)
from lakefuse.provenance.queries.query_context import FileVersion, Made, QueryContext
from lakefuse.provenance.records.model import Derivation, Input, Lookup, Output, Span
from lakefuse.provenance.records.reading import Coverage
from lakefuse.provenance.staleness.graph import File
from lakefuse.provenance.staleness.rules import Staleness
from lakefuse.provenance.staleness.views import is_import_scan

InputTest = Callable[[FileVersion, Input], bool]
LookupTest = Callable[[Lookup], bool]


class _Positions:
    """Positions in the lists of one run table."""

    def __init__(self) -> None:
        self._lists: defaultdict[int, list[int]] = defaultdict(list)

    def __bool__(self) -> bool:
        return any(self._lists.values())

    def add(self, place: tuple[int, int]) -> None:
        insort(self._lists[place[0]], place[1])

    def within(self, span: Span) -> list[int]:
        positions = self._lists[span.list]
        return positions[bisect_left(positions, span.start) : bisect_left(positions, span.stop)]

    def touch(self, derivation: Derivation) -> bool:
        return self.touch_any(span for part in derivation.parts for span in part.spans)

    def touch_any(self, spans: Iterable[Span]) -> bool:
        for span in spans:
            positions = self._lists[span.list]
            if bisect_left(positions, span.start) < bisect_left(positions, span.stop):
                return True
        return False


class _Batch:
    """The outputs of one commit, or of one branch's staged files, that share a run table."""

    def __init__(self, context: QueryContext, repo: str, holder: bytes | str, run_table: bytes) -> None:
        """`holder` is the commit's id, or the branch's name."""
        self.context, self.repo, self.run_table = context, repo, run_table
        self.commit = holder if isinstance(holder, bytes) else None
        self.branch = holder if isinstance(holder, str) else ""
        self.outputs: list[tuple[Output, Made]] = []

    @cached_property
    def inputs(self) -> dict[tuple[int, int], tuple[FileVersion, Input]]:
        records = self.context.records(self.repo)
        return {
            (span.list, position): (self.context.version(self.repo, self.run_table, found), found)
            for span in records.whole_lists(self.run_table)
            for position, found in enumerate(records.inputs(self.run_table, span))
        }

    def lookup_places(self, wanted: LookupTest) -> _Positions:
        places, records = _Positions(), self.context.records(self.repo)
        for span in records.whole_lists(self.run_table, of_lookups=True):
            for position, lookup in enumerate(records.lookups(self.run_table, span)):
                if wanted(lookup) and not is_import_scan(self.context.repo(lookup.repo).objects, lookup):
                    places.add((span.list, position))
        return places

    def places(self, wanted: Callable[[FileVersion, Input], object]) -> _Positions:
        """Of the inputs that are wanted, and of uncommitted ones that were made from those."""
        places, passing = _Positions(), {}
        for place, (version, found) in self.inputs.items():
            if wanted(version, found):
                places.add(place)
            elif found.commit is None and found.derivation is not None:
                passing[place] = found.derivation
        count = -1
        while places and count != len(passing):
            count = len(passing)
            for place, derivation in list(passing.items()):
                if places.touch(derivation):
                    places.add(place)
                    del passing[place]
        return places


@dataclass
class _Round:
    """The outputs that one round found, by the two ways in which an input can name them."""

    names: set[tuple[str, bytes, bytes]] = field(default_factory=set)
    earliest: dict[str, int] = field(default_factory=dict)

    def has(self, version: FileVersion, found: Input) -> bool:
        content = version.content.id if version.content else b""
        names = b"/" + version.path, found.origin
        return any((version.repo, content, name) in self.names for name in names)


class _Found(NamedTuple):
    made: Made
    depth: int
    branches: tuple[str, ...]
    file: File | None


class Downstream:
    def __init__(
        self,
        staleness: Staleness,
        asked: tuple[str, str],
        staged: Sequence[tuple[str, str, Sequence[Output]]],
    ) -> None:
        """`asked` is a repo and a branch. `staged` has such pairs with their staged files."""
        self._staleness = staleness
        self._context = staleness.context
        self._asked = asked
        self._is_looked_up: LookupTest = lambda lookup: False
        self._staged = [batch for branch in staged for batch in self._group(*branch)]
        self._batches: dict[Recorded, list[_Batch]] = {}
        self._found: dict[FileVersion, _Found] = {}
        self._origins: set[tuple[str, bytes]] = set()
        self._hidden: set[FileVersion] = set()
        self._reached: list[tuple[_Batch, _Positions, list[tuple[FileVersion, Made]]]] = []

    def follow(self, repo: str, path: bytes, is_sought: InputTest, is_looked_up: LookupTest) -> None:
        """Finds what was made from those inputs in `repo` that are sought. They lay at or below `path`."""
        query = PathQuery(path)
        self._is_looked_up = lambda one: one.repo == repo and is_within(one.path, path) and is_looked_up(one)

        def may_hold(holder: str, commit: Recorded) -> bool:
            if any(read == repo for read, _ in commit.commit.inputs):
                return True
            # A commit does not list itself, though it may hold both an input and its output.
            return holder == repo and (not path or query.may_have_changed(commit.event))

        depth = 1
        found = self._round(may_hold, lambda one, read: one.repo == repo and is_sought(one, read), depth)
        while found.names:
            depth += 1
            found = self._round(self._made_after(found.earliest), found.has, depth)

    def _made_after(self, earliest: dict[str, int]) -> Callable[[str, Recorded], bool]:
        return lambda holder, commit: (
            commit.number >= earliest.get(holder, commit.number + 1)
            or any(read in earliest for read, _ in commit.commit.inputs)
        )

    def _round(self, may_hold: Callable[[str, Recorded], bool], is_sought: InputTest, depth: int) -> _Round:
        context, found = self._context, _Round()
        for repo in sorted(context.store.names.values(), key=context.name):
            for commit in list(context.repo(repo).state.order):
                if not commit.commit.provenance:
                    continue
                # After a find, any later commit may have appended to it.
                if repo in found.earliest or (may_hold(repo, commit) and self._has_inputs(repo, commit)):
                    for batch in self._committed(repo, commit):
                        if self._search(batch, is_sought, depth, found):
                            found.earliest.setdefault(repo, commit.number)
        for batch in self._staged:
            self._search(batch, is_sought, depth, found)
        return found

    def _has_inputs(self, repo: str, commit: Recorded) -> bool:
        """Spares reading the outputs of a bulk load from outside the lake."""
        records = self._context.records(repo)
        run_table = records.manifest(commit.commit.provenance).run_table
        return not run_table or any((table := records.run_table(run_table)).lists + table.lookups)

    def _committed(self, repo: str, commit: Recorded) -> list[_Batch]:
        if commit not in self._batches:
            self._batches[commit] = self._group(repo, commit.id, self._context.outputs(repo, commit))
        return self._batches[commit]

    def _group(self, repo: str, holder: bytes | str, outputs: Iterable[Output]) -> list[_Batch]:
        batches: dict[bytes, _Batch] = {}
        for output in outputs:
            if made := self._context.made(repo, output.origin):
                if made.run_table not in batches:
                    batches[made.run_table] = _Batch(self._context, repo, holder, made.run_table)
                batches[made.run_table].outputs.append((output, made))
        return list(batches.values())

    def _search(self, batch: _Batch, is_sought: InputTest, depth: int, found: _Round) -> bool:
        context, places = self._context, batch.places(is_sought)
        reached, any_new = [], False
        looked_up = batch.lookup_places(self._is_looked_up) if depth == 1 else _Positions()
        for output, made in batch.outputs:
            if not (
                (batch.repo, made.derivation.previous) in self._origins
                or places.touch(made.derivation)
                or looked_up.touch_any(span for part in made.derivation.parts for span in part.lookups)
            ):
                continue
            version = FileVersion(batch.repo, batch.commit, output.path, output.content)
            if context.may_read(version, batch.branch):
                reached.append((version, made))
            else:
                self._hidden.add(version)
            if version in self._found:
                continue
            branches = (batch.branch,) if batch.branch else context.branches_with(version)
            asked = self._asked[1] if self._asked[0] == batch.repo else ""
            file = self._staleness.in_use(version, made, branches, asked)
            self._found[version] = _Found(made, depth, branches, file)
            self._origins.add((batch.repo, output.origin))
            for name in (b"/" + output.path, output.origin):
                found.names.add((batch.repo, output.content.id if output.content else b"", name))
            any_new = True
        if reached and places:
            self._reached.append((batch, places, reached))
        return any_new

    def _superseded(self) -> set[FileVersion]:
        """Those whose bytes are listed again with the record that they have now."""
        files = [(version, found.file, found.made) for version, found in self._found.items() if found.file]
        renewed = {file for _, file, made in files if file.made == made}
        return {version for version, file, made in files if file in renewed and file.made != made}

    def _output(self, version: FileVersion, found: _Found) -> OutputFile:
        state = self._staleness.state(found.file) if found.file else None
        names = self._context.names(version)
        return OutputFile(*names, state == "stale", bool(found.branches), found.depth, found.branches, state)

    def _steps(
        self, batch: _Batch, places: _Positions, reached: list[tuple[FileVersion, Made]]
    ) -> Iterator[StepAnswer]:
        """With only those inputs through which the impact arrives."""
        context, coverage = self._context, Coverage()
        inputs: defaultdict[int, dict[FileVersion, InputFile]] = defaultdict(dict)
        outputs: defaultdict[int, dict[FileAnswer, None]] = defaultdict(dict)
        runs: defaultdict[int, dict[int, None]] = defaultdict(dict)
        steps = context.steps_of(batch.repo, batch.run_table)
        writers: defaultdict[int, set[int]] = defaultdict(set)
        for part in (part for _, made in reached for part in made.derivation.parts):
            writers[steps[part.run]].update(part.writers)
        waiting = [(version, made.derivation) for version, made in reached]
        changed = self._staleness.changed_inputs(filter(None, (self._found[one].file for one, _ in reached)))
        for version, derivation in waiting:
            stale = version in self._found and self._output(version, self._found[version]).stale
            for part in (part for part in derivation.parts if places.touch_any(part.spans)):
                step = steps[part.run]
                outputs[step][FileAnswer(*context.names(version), stale)] = runs[step][part.run] = None
                writers[step].update(part.writers)
                spans = [fresh for span in part.spans for fresh in coverage.unvisited(step, span)]
                for read, found in (batch.inputs[s.list, at] for s in spans for at in places.within(s)):
                    if read not in inputs[step] and context.may_read(read, found.ref):
                        via: Via = "process" if found.reader in writers[step] else "job"
                        has_changed = (read.repo, read.path, read.content) in changed
                        inputs[step][read] = InputFile(*context.names(read), has_changed, via, 1)
                        if found.commit is None and found.derivation is not None:
                            waiting.append((read, found.derivation))
        hides = not all(context.may_read(version, found.ref) for version, found in batch.inputs.values())
        records = context.records(batch.repo)
        for step, files in outputs.items():
            ran = (RunAnswer.of(records.run(batch.run_table, run), program_only=hides) for run in runs[step])
            yield StepAnswer(tuple(ran), tuple(inputs[step].values()), tuple(files))

    def answer(self, level: Level, repo: str, path: bytes, with_steps: bool) -> Impact:
        superseded = self._superseded()
        left_out = self._hidden | superseded
        outputs = tuple(self._output(*pair) for pair in self._found.items() if pair[0] not in left_out)
        steps = (
            step
            for batch, places, reached in self._reached
            for step in self._steps(batch, places, [one for one in reached if one[0] not in superseded])
        )
        repos = {file.repo for file in outputs} - ({self._context.name(repo)} if level == "repo" else set())
        return Impact(
            level=level,
            repo=self._context.name(repo),
            path=path_to_json(path),
            outputs=outputs,
            commits=tuple(sorted({CommitName(file.repo, file.commit) for file in outputs if file.commit})),
            repos=tuple(sorted(repos)),
            hidden=len(self._hidden),
            steps=tuple(dict.fromkeys(steps)) if with_steps else msgspec.UNSET,
        )
