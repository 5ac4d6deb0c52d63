"""What was made from some files, directly or not, in every repo."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from lakefuse.history.filters import PathQuery
from lakefuse.history.state import Recorded
from lakefuse.names import path_to_json
from lakefuse.provenance.queries.answers import (
    CommitName,
    FileAnswer,
    Impact,
    InputFile,
    Level,
    OutputFile,
    RunAnswer,
    Step,
    Via,
)
from lakefuse.provenance.queries.query_context import FileVersion, Made, QueryContext
from lakefuse.provenance.records.model import Derivation, Input, Output, Span
from lakefuse.provenance.records.reading import Coverage

InputTest = Callable[[FileVersion, Input], bool | None]
"""None if an input is not one of those sought, or else whether it is stale."""


class _Places:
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
        for span in (span for part in derivation.parts for span in part.spans):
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

    def places(self, wanted: Callable[[FileVersion, Input], object]) -> _Places:
        """Of the inputs that are wanted, and of uncommitted ones that were made from those."""
        places, passing = _Places(), {}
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

    @cached_property
    def changed(self) -> _Places:
        # A file that the job itself went on to rewrite does not make it stale.
        own = {(self.repo, output.path) for output, _ in self.outputs}
        return self.places(
            lambda version, found: (
                (version.repo, version.path) not in own and self.context.has_changed(version, found.ref)
            )
        )


@dataclass
class _Round:
    """The outputs that one round found, by the two ways in which an input can name them."""

    stale: dict[tuple[str, bytes, bytes], bool] = field(default_factory=dict)
    earliest: dict[str, int] = field(default_factory=dict)

    def verdict(self, version: FileVersion, found: Input) -> bool | None:
        content = version.content.id if version.content else b""
        by_path = self.stale.get((version.repo, content, b"/" + version.path))
        return self.stale.get((version.repo, content, found.origin)) if by_path is None else by_path


class Downstream:
    def __init__(self, context: QueryContext, staged: Sequence[tuple[str, str, Sequence[Output]]]) -> None:
        """`staged` has repos, branches and their staged files, whose origins are in the context's scratch."""
        self._context = context
        self._staged = [batch for branch in staged for batch in self._group(*branch)]
        self._batches: dict[Recorded, list[_Batch]] = {}
        self._found: dict[FileVersion, OutputFile] = {}
        self._origins: dict[tuple[str, bytes], bool] = {}
        self._hidden: set[FileVersion] = set()
        self._reached: list[tuple[_Batch, _Places, list[tuple[FileVersion, Made]]]] = []

    def follow(self, repo: str, path: bytes, is_sought: Callable[[FileVersion, Input], bool]) -> None:
        """Finds what was made from those inputs in `repo` that are sought. They lay at or below `path`."""
        query = PathQuery(path)

        def may_hold(holder: str, commit: Recorded) -> bool:
            if any(read == repo for read, _ in commit.commit.inputs):
                return True
            # A commit does not list itself, though it may hold both an input and its output.
            event = commit.event
            return holder == repo and (not path or query.may_have_changed(event.touched, event.opaque))

        def verdict(version: FileVersion, found: Input) -> bool | None:
            return False if version.repo == repo and is_sought(version, found) else None

        depth = 1
        found = self._round(may_hold, verdict, depth)
        while found.stale:
            depth += 1
            found = self._round(self._made_after(found.earliest), found.verdict, depth)

    def _made_after(self, earliest: dict[str, int]) -> Callable[[str, Recorded], bool]:
        return lambda holder, commit: (
            commit.number >= earliest.get(holder, commit.number + 1)
            or any(read in earliest for read, _ in commit.commit.inputs)
        )

    def _round(self, may_hold: Callable[[str, Recorded], bool], verdict: InputTest, depth: int) -> _Round:
        context, found = self._context, _Round()
        for repo in sorted(context.store.names.values(), key=context.name):
            for commit in list(context.repo(repo).state.order):
                if not commit.commit.provenance:
                    continue
                # After a find, any later commit may have appended to it.
                if repo in found.earliest or (may_hold(repo, commit) and self._has_inputs(repo, commit)):
                    for batch in self._committed(repo, commit):
                        if self._search(batch, verdict, depth, found):
                            found.earliest.setdefault(repo, commit.number)
        for batch in self._staged:
            self._search(batch, verdict, depth, found)
        return found

    def _has_inputs(self, repo: str, commit: Recorded) -> bool:
        """Spares reading the outputs of a bulk load from outside the lake."""
        records = self._context.records(repo)
        run_table = records.manifest(commit.commit.provenance).run_table
        return not run_table or any(records.run_table(run_table).lists)

    def _committed(self, repo: str, commit: Recorded) -> list[_Batch]:
        if commit not in self._batches:
            records = self._context.records(repo)
            outputs = list(records.outputs(records.manifest(commit.commit.provenance)))
            self._batches[commit] = self._group(repo, commit.id, outputs)
        return self._batches[commit]

    def _group(self, repo: str, holder: bytes | str, outputs: Sequence[Output]) -> list[_Batch]:
        batches: dict[bytes, _Batch] = {}
        for output in outputs:
            if made := self._context.made(repo, output.origin):
                if made.run_table not in batches:
                    batches[made.run_table] = _Batch(self._context, repo, holder, made.run_table)
                batches[made.run_table].outputs.append((output, made))
        return list(batches.values())

    def _search(self, batch: _Batch, verdict: InputTest, depth: int, found: _Round) -> bool:
        context = self._context
        places = batch.places(lambda version, read: verdict(version, read) is not None)
        stale_places = batch.places(verdict) if places else places
        reached, any_new = [], False
        for output, made in batch.outputs:
            earlier = self._origins.get((batch.repo, made.derivation.previous))
            if earlier is None and not places.touch(made.derivation):
                continue
            version = FileVersion(batch.repo, batch.commit, output.path, output.content)
            stale = (
                bool(earlier) or stale_places.touch(made.derivation) or batch.changed.touch(made.derivation)
            )
            known, visible = self._found.get(version), context.may_read(version, batch.branch)
            if visible:
                reached.append((version, made))
            if known is not None and (known.stale or not stale):
                continue
            branches = self._branches(version)
            current = version.commit is None or bool(branches)
            self._found[version] = OutputFile(
                *context.names(version), stale, current, known.depth if known else depth, branches
            )
            if not visible:
                self._hidden.add(version)
            self._origins[batch.repo, output.origin] = stale
            for name in (b"/" + output.path, output.origin):
                found.stale[batch.repo, output.content.id if output.content else b"", name] = stale
            any_new = True
        if reached and places:
            self._reached.append((batch, places, reached))
        return any_new

    def _branches(self, version: FileVersion) -> tuple[str, ...]:
        refs = [ref for ref in list(self._context.repo(version.repo).state.refs.values()) if not ref.is_tag]
        held = {
            head: self._context.content_at(version.repo, head, version.path)
            for head in {r.head for r in refs}
        }
        names = (ref.name for ref in refs if version.commit and held[ref.head] == version.content)
        return tuple(sorted(names, key=lambda name: (name != "main", name)))

    def _steps(
        self, batch: _Batch, places: _Places, reached: list[tuple[FileVersion, Made]]
    ) -> Iterator[Step]:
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
        for version, derivation in waiting:
            stale = version in self._found and self._found[version].stale
            for part in (part for part in derivation.parts if places.touch(Derivation((part,)))):
                step = steps[part.run]
                outputs[step][context.file(version, stale)] = runs[step][part.run] = None
                writers[step].update(part.writers)
                spans = [fresh for span in part.spans for fresh in coverage.unvisited(step, span)]
                for read, found in (batch.inputs[s.list, at] for s in spans for at in places.within(s)):
                    if read not in inputs[step] and context.may_read(read, found.ref):
                        via: Via = "process" if found.reader in writers[step] else "job"
                        inputs[step][read] = context.input_file(read, found.ref, via, 1)
                        if found.commit is None and found.derivation is not None:
                            waiting.append((read, found.derivation))
        hides = not all(context.may_read(version, found.ref) for version, found in batch.inputs.values())
        records = context.records(batch.repo)
        for step, files in outputs.items():
            answers = (
                RunAnswer.of(records.run(batch.run_table, run), program_only=hides) for run in runs[step]
            )
            yield Step(tuple(answers), tuple(inputs[step].values()), tuple(files))

    def answer(self, level: Level, repo: str, path: bytes, with_steps: bool) -> Impact:
        outputs = tuple(file for version, file in self._found.items() if version not in self._hidden)
        steps = (step for reached in self._reached for step in self._steps(*reached))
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
