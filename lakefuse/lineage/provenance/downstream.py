"""What was made from some files, directly or not, in every repo."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from lakefuse.history.filters import PathQuery
from lakefuse.history.state import Recorded
from lakefuse.lineage.provenance.answers import (
    CommitName,
    File,
    Impact,
    InputFile,
    Level,
    OutputFile,
    RunAnswer,
    Step,
    Via,
)
from lakefuse.lineage.provenance.atlas import Atlas, Made, Version
from lakefuse.lineage.provenance.reading import Coverage
from lakefuse.lineage.provenance.records import BLOCK_LENGTH, Input, Making, Output, Span
from lakefuse.names import path_to_json

Verdict = Callable[[Version, Input], bool | None]
"""None if an input is not one of those sought, or else whether it is stale."""


class _Places:
    """Positions in the lists of one sheet."""

    def __init__(self) -> None:
        self._lists: defaultdict[int, list[int]] = defaultdict(list)

    def __bool__(self) -> bool:
        return any(self._lists.values())

    def add(self, place: tuple[int, int]) -> None:
        insort(self._lists[place[0]], place[1])

    def within(self, span: Span) -> list[int]:
        positions = self._lists[span.list]
        return positions[bisect_left(positions, span.start) : bisect_left(positions, span.stop)]

    def touch(self, making: Making) -> bool:
        for span in (span for part in making.parts for span in part.spans):
            positions = self._lists[span.list]
            if bisect_left(positions, span.start) < bisect_left(positions, span.stop):
                return True
        return False


class _Batch:
    """The outputs of one commit, or of one branch's staged files, that share a sheet."""

    def __init__(self, atlas: Atlas, repo: str, holder: bytes | str, sheet: bytes) -> None:
        """`holder` is the commit's id, or the branch's name."""
        self.atlas, self.repo, self.sheet = atlas, repo, sheet
        self.commit = holder if isinstance(holder, bytes) else None
        self.branch = holder if isinstance(holder, str) else ""
        self.outputs: list[tuple[Output, Made]] = []

    @cached_property
    def inputs(self) -> dict[tuple[int, int], tuple[Version, Input]]:
        records = self.atlas.records(self.repo)
        return {
            (number, position): (self.atlas.version(self.repo, self.sheet, found), found)
            for number, blocks in enumerate(records.sheet(self.sheet).lists)
            for position, found in enumerate(
                records.inputs(self.sheet, Span(number, 0, len(blocks) * BLOCK_LENGTH))
            )
        }

    def places(self, wanted: Callable[[Version, Input], object]) -> _Places:
        """Of the inputs that are wanted, and of uncommitted ones that were made from those."""
        places, passing = _Places(), {}
        for place, (version, found) in self.inputs.items():
            if wanted(version, found):
                places.add(place)
            elif found.commit is None and found.making is not None:
                passing[place] = found.making
        count = -1
        while places and count != len(passing):
            count = len(passing)
            for place, making in list(passing.items()):
                if places.touch(making):
                    places.add(place)
                    del passing[place]
        return places

    @cached_property
    def changed(self) -> _Places:
        # A file that the job itself went on to rewrite does not make it stale.
        own = {(self.repo, output.path) for output, _ in self.outputs}
        return self.places(
            lambda version, found: (
                (version.repo, version.path) not in own and self.atlas.has_changed(version, found.ref)
            )
        )


@dataclass
class _Round:
    """The outputs that one round found, by the two ways in which an input can name them."""

    stale: dict[tuple[str, bytes, bytes], bool] = field(default_factory=dict)
    earliest: dict[str, int] = field(default_factory=dict)

    def verdict(self, version: Version, found: Input) -> bool | None:
        content = version.content.id if version.content else b""
        by_path = self.stale.get((version.repo, content, b"/" + version.path))
        return self.stale.get((version.repo, content, found.origin)) if by_path is None else by_path


class Downstream:
    def __init__(self, atlas: Atlas, staged: Sequence[tuple[str, str, Sequence[Output]]]) -> None:
        """`staged` has repos, branches and their staged files, whose origins are in the atlas's scratch."""
        self._atlas = atlas
        self._staged = [batch for branch in staged for batch in self._group(*branch)]
        self._batches: dict[Recorded, list[_Batch]] = {}
        self._found: dict[Version, OutputFile] = {}
        self._origins: dict[tuple[str, bytes], bool] = {}
        self._hidden: set[Version] = set()
        self._reached: list[tuple[_Batch, _Places, list[tuple[Version, Made]]]] = []

    def follow(self, repo: str, path: bytes, is_sought: Callable[[Version, Input], bool]) -> None:
        """Finds what was made from those inputs in `repo` that are sought. They lay at or below `path`."""
        query = PathQuery(path)

        def may_hold(holder: str, commit: Recorded) -> bool:
            if any(read == repo for read, _ in commit.commit.inputs):
                return True
            # A commit does not list itself, though it may hold both an input and its output.
            event = commit.event
            return holder == repo and (not path or query.may_have_changed(event.touched, event.opaque))

        def verdict(version: Version, found: Input) -> bool | None:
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

    def _round(self, may_hold: Callable[[str, Recorded], bool], verdict: Verdict, depth: int) -> _Round:
        atlas, found = self._atlas, _Round()
        for repo in sorted(atlas.store.names.values(), key=atlas.name):
            for commit in list(atlas.repo(repo).state.order):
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
        records = self._atlas.records(repo)
        sheet = records.manifest(commit.commit.provenance).sheet
        return not sheet or any(records.sheet(sheet).lists)

    def _committed(self, repo: str, commit: Recorded) -> list[_Batch]:
        if commit not in self._batches:
            records = self._atlas.records(repo)
            outputs = list(records.outputs(records.manifest(commit.commit.provenance)))
            self._batches[commit] = self._group(repo, commit.id, outputs)
        return self._batches[commit]

    def _group(self, repo: str, holder: bytes | str, outputs: Sequence[Output]) -> list[_Batch]:
        batches: dict[bytes, _Batch] = {}
        for output in outputs:
            if made := self._atlas.made(repo, output.origin):
                if made.sheet not in batches:
                    batches[made.sheet] = _Batch(self._atlas, repo, holder, made.sheet)
                batches[made.sheet].outputs.append((output, made))
        return list(batches.values())

    def _search(self, batch: _Batch, verdict: Verdict, depth: int, found: _Round) -> bool:
        atlas = self._atlas
        places = batch.places(lambda version, read: verdict(version, read) is not None)
        stale_places = batch.places(verdict) if places else places
        reached, any_new = [], False
        for output, made in batch.outputs:
            earlier = self._origins.get((batch.repo, made.making.previous))
            if earlier is None and not places.touch(made.making):
                continue
            version = Version(batch.repo, batch.commit, output.path, output.content)
            stale = bool(earlier) or stale_places.touch(made.making) or batch.changed.touch(made.making)
            known, visible = self._found.get(version), atlas.may_read(version, batch.branch)
            if visible:
                reached.append((version, made))
            if known is not None and (known.stale or not stale):
                continue
            current = self._is_current(version)
            self._found[version] = OutputFile(
                *atlas.names(version), stale, current, known.depth if known else depth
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

    def _is_current(self, version: Version) -> bool:
        heads = {
            ref.head for ref in list(self._atlas.repo(version.repo).state.refs.values()) if not ref.is_tag
        }
        return version.commit is None or any(
            self._atlas.content_at(version.repo, head, version.path) == version.content for head in heads
        )

    def _steps(self, batch: _Batch, places: _Places, reached: list[tuple[Version, Made]]) -> Iterator[Step]:
        """With only those inputs through which the impact arrives."""
        atlas, coverage = self._atlas, Coverage()
        inputs: defaultdict[int, dict[Version, InputFile]] = defaultdict(dict)
        outputs: defaultdict[int, dict[File, None]] = defaultdict(dict)
        runs: defaultdict[int, dict[int, None]] = defaultdict(dict)
        steps = atlas.steps_of(batch.repo, batch.sheet)
        writers: defaultdict[int, set[int]] = defaultdict(set)
        for part in (part for _, made in reached for part in made.making.parts):
            writers[steps[part.run]].update(part.writers)
        waiting = [(version, made.making) for version, made in reached]
        for version, making in waiting:
            stale = version in self._found and self._found[version].stale
            for part in (part for part in making.parts if places.touch(Making((part,)))):
                step = steps[part.run]
                outputs[step][atlas.file(version, stale)] = runs[step][part.run] = None
                writers[step].update(part.writers)
                spans = [fresh for span in part.spans for fresh in coverage.unvisited(step, span)]
                for read, found in (batch.inputs[s.list, at] for s in spans for at in places.within(s)):
                    if read not in inputs[step] and atlas.may_read(read, found.ref):
                        via: Via = "process" if found.reader in writers[step] else "job"
                        inputs[step][read] = atlas.input_file(read, found.ref, via, 1)
                        if found.commit is None and found.making is not None:
                            waiting.append((read, found.making))
        hides = not all(atlas.may_read(version, found.ref) for version, found in batch.inputs.values())
        records = atlas.records(batch.repo)
        for step, files in outputs.items():
            answers = (RunAnswer.of(records.run(batch.sheet, run), program_only=hides) for run in runs[step])
            yield Step(tuple(answers), tuple(inputs[step].values()), tuple(files))

    def answer(self, level: Level, repo: str, path: bytes, with_steps: bool) -> Impact:
        outputs = tuple(file for version, file in self._found.items() if version not in self._hidden)
        steps = (step for reached in self._reached for step in self._steps(*reached))
        repos = {file.repo for file in outputs} - ({self._atlas.name(repo)} if level == "repo" else set())
        return Impact(
            level=level,
            repo=self._atlas.name(repo),
            path=path_to_json(path),
            outputs=outputs,
            commits=tuple(sorted({CommitName(file.repo, file.commit) for file in outputs if file.commit})),
            repos=tuple(sorted(repos)),
            hidden=len(self._hidden),
            steps=tuple(dict.fromkeys(steps)) if with_steps else msgspec.UNSET,
        )
