"""What files were made from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from lakefuse.names import path_to_json
from lakefuse.provenance.queries.answers import (
    CommitName,
    FileAnswer,
    InputFile,
    Level,
    LookupAnswer,
    LookupKind,
    Provenance,
    Reason,
    RunAnswer,
    StepAnswer,
    Via,
)
from lakefuse.provenance.queries.query_context import FileVersion, Made
from lakefuse.provenance.records.model import Gap, Input, Lookup, Part, Run
from lakefuse.provenance.records.reading import Coverage
from lakefuse.provenance.staleness.graph import File
from lakefuse.provenance.staleness.rules import Staleness
from lakefuse.provenance.staleness.views import is_import_scan, is_private

Subject = tuple[FileVersion, Made | None, File | None]
"""The last is how it is judged. It is None for what cannot go out of date, such as a tag's file."""


@dataclass(eq=False)
class FoundStep:
    runs: dict[int, Run] = field(default_factory=dict)
    writers: set[int] = field(default_factory=set)
    inputs: dict[FileVersion, InputFile] = field(default_factory=dict)
    outputs: dict[FileVersion, File | None] = field(default_factory=dict)
    lookups: list[Lookup] = field(default_factory=list)
    hides: bool = False

    def answers(self) -> tuple[RunAnswer, ...]:
        return tuple(RunAnswer.of(run, program_only=self.hides) for run in self.runs.values())


class Upstream:
    """Walks from some files to their inputs, a round at a time.

    Files that one process wrote and that are met in the same round share a step. That keeps a copy of
    100,000 files, each made after a longer list of reads, from costing their square.
    """

    def __init__(self, staleness: Staleness, recursive: bool) -> None:
        self._staleness = staleness
        self._context = staleness.context
        self._subjects: list[File] = []
        self._recursive = recursive
        self.walked: list[FoundStep] = []
        self._inputs: dict[FileVersion, InputFile] = {}
        self._lookups: dict[tuple[str, bytes, LookupKind], bool] = {}
        """By repo, path and kind: whether it has changed."""
        self._hidden: set[FileVersion] = set()
        self._followed: set[tuple[FileVersion, Made]] = set()
        self._commits: set[tuple[str, bytes]] = set()
        self._gaps: set[str] = set()

    def add_commits(self, commits: Iterable[tuple[str, bytes]]) -> None:
        """Inputs that a commit declares as a whole, as a pipeline's does."""
        self._commits.update(commits)

    def follow(self, subjects: Iterable[Subject]) -> None:
        level = list(subjects)
        self._subjects += [file for _, _, file in level if file]
        if any(made is None for _, made, _ in level):
            self._gaps.add(Gap.UNRECORDED)
        depth = 1
        while level:
            passing, further = self._round(level, depth, passed_on=False)
            # What was never committed cannot be looked up later, so it passes its inputs on.
            while passing:
                passing, more = self._round(passing, depth, passed_on=True)
                further += more
            level, depth = further, depth + 1

    def _round(
        self, subjects: list[Subject], depth: int, passed_on: bool
    ) -> tuple[list[Subject], list[Subject]]:
        context, coverage = self._context, Coverage()
        steps: dict[tuple[bytes, int], FoundStep] = {}
        parts: list[tuple[FoundStep, Made, Part, File | None]] = []
        for version, newest, file in subjects:
            for made in context.with_previous(newest):
                self._gaps.update(made.derivation.gaps)
                for part in reversed(made.derivation.parts):
                    key = made.run_table, context.steps_of(made.holder, made.run_table)[part.run]
                    step = steps.get(key) or steps.setdefault(key, FoundStep())
                    step.runs[part.run], step.outputs[version] = context.run(made, part), file
                    step.writers.update(part.writers)
                    parts.append((step, made, part, file))
        met: list[Subject] = []
        for step, made, part, file in parts:
            records = context.records(made.holder)
            for span in (new for one in part.lookups for new in coverage.unvisited((step, Lookup), one)):
                step.lookups += records.lookups(made.run_table, span)
            for found in records.unvisited_inputs(made.run_table, [part], coverage, step):
                for version, its_made in self._add(step, made, found, depth, passed_on):
                    view = self._staleness.view_of(file.view, made, part, found) if file else None
                    its_file = self._staleness.version(view, version, its_made) if view else None
                    met.append((version, its_made, its_file))
        self.walked += steps.values()
        return [s for s in met if s[0].commit is None], [s for s in met if s[0].commit is not None]

    def _add(
        self, step: FoundStep, by: Made, found: Input, depth: int, passed_on: bool
    ) -> list[tuple[FileVersion, Made]]:
        """Returns the input if it is to be followed."""
        context = self._context
        version = context.version(by.holder, by.run_table, found)
        if version.commit is None:
            self._gaps.add(Gap.UNCOMMITTED)
        known = self._inputs.get(version)
        if context.is_deleted(version.repo):
            self._gaps.add(Gap.DELETED)
        elif known is None and context.is_collected(version):
            self._gaps.add(Gap.COLLECTED)
        if known is None and not context.may_read(version, found.ref):
            self._hidden.add(version)
            step.hides = True
            return []
        via: Via = "process" if found.reader in step.writers else "job"
        known = known or InputFile(*context.names(version), False, "job", depth)
        if via == "process" or version not in step.inputs:
            step.inputs[version] = replace(known, via=via, depth=depth)
        direct = via == "process" and known.depth == depth and not passed_on
        self._inputs[version] = replace(known, via=via) if direct else known
        made = context.made_input(by, found) if self._recursive or version.commit is None else None
        if made is None or (version, made) in self._followed:
            return []
        self._followed.add((version, made))
        return [(version, made)]

    def _mark_inputs(self) -> None:
        for step in self.walked:
            changed = self._staleness.changed_inputs(filter(None, step.outputs.values()))
            for lookup in filter(self._is_shown, step.lookups):
                kind: LookupKind = "listing" if lookup.listing else "symlink"
                key = lookup.repo, lookup.path, kind
                self._lookups[key] = self._lookups.get(key) or (lookup.repo, lookup.path, None) in changed
            for version in step.inputs if changed else ():
                if (version.repo, version.path, version.content) in changed:
                    step.inputs[version] = replace(step.inputs[version], stale=True)
                    self._inputs[version] = replace(self._inputs[version], stale=True)

    def _is_shown(self, lookup: Lookup) -> bool:
        context = self._context
        return (
            not (is_private(lookup.path) or context.is_deleted(lookup.repo))
            and context.may_read_path(lookup.repo, lookup.commit or None, lookup.path, lookup.ref)
            and not is_import_scan(context.repo(lookup.repo).objects, lookup)
        )

    def _step(self, step: FoundStep) -> StepAnswer:
        outputs = (
            FileAnswer(
                *self._context.names(version), file is not None and self._staleness.state(file) == "stale"
            )
            for version, file in step.outputs.items()
        )
        return StepAnswer(step.answers(), tuple(step.inputs.values()), tuple(outputs))

    def answer(self, level: Level, subject: FileVersion, with_steps: bool) -> Provenance:
        context = self._context
        self._mark_inputs()
        states = set(map(self._staleness.state, self._subjects))
        read = {(version.repo, version.commit) for version in self._inputs if version.commit} | self._commits
        commits = sorted(CommitName(context.name(repo), commit.hex()) for repo, commit in read)
        repos = {name.repo for name in commits} | {file.repo for file in self._inputs.values()}
        if level == "repo":
            repos.discard(context.name(subject.repo))
        runs: dict[str, RunAnswer] = {}
        for step in self.walked:
            runs.update({run.id: run for run in step.answers() if step.hides or run.id not in runs})
        return Provenance(
            level=level,
            repo=context.name(subject.repo),
            path=path_to_json(subject.path),
            commit=subject.commit.hex() if subject.commit else None,
            complete=not self._gaps and not self._hidden,
            reasons=(
                *(Reason.of(gap) for gap in sorted(self._gaps)),
                *([Reason("hidden", "access rules hide some inputs from you")] if self._hidden else []),
            ),
            runs=tuple(runs.values()),
            inputs=tuple(self._inputs.values()),
            commits=tuple(commits),
            repos=tuple(sorted(repos)),
            hidden=len(self._hidden),
            steps=tuple(map(self._step, self.walked)) if with_steps else msgspec.UNSET,
            state="stale" if "stale" in states else "maybe" if "maybe" in states else None,
            lookups=tuple(
                LookupAnswer(context.name(repo), path_to_json(path), kind, stale)
                for (repo, path, kind), stale in self._lookups.items()
            ),
        )
