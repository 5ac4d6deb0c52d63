"""Works out from records what a rerun needs: its commands, and what each ref must show."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from lakefuse.errors import AccessDenied, Corrupt
from lakefuse.history.state import Recorded
from lakefuse.names import is_file_name, parents, path_to_json, show_path
from lakefuse.provenance.queries.answers import Reason
from lakefuse.provenance.queries.query_context import FileVersion, Made, QueryContext
from lakefuse.provenance.records.model import Input, Obstacle, Output, Run
from lakefuse.provenance.records.reading import Coverage
from lakefuse.provenance.rerun.commands import (
    CannotReplay,
    ReplayCommand,
    command_of,
    has_own_step,
    obstacle_to,
)


class Restored(msgspec.Struct, frozen=True):
    """An input that a view's commit lacks, and where to get it."""

    path: bytes
    commit: str
    source: bytes


class RefView(msgspec.Struct, frozen=True):
    """What the path `REPO/@REF` must show."""

    repo: str
    ref: str
    commit: str
    writable: bool
    restored: tuple[Restored, ...]
    directories: tuple[bytes, ...]


class Replay(msgspec.Struct, frozen=True):
    commands: tuple[ReplayCommand, ...]
    views: tuple[RefView, ...]
    outputs: dict[str, str | None]
    """The content id of each file that the commands wrote."""
    reasons: tuple[Reason, ...]
    """Why the record may lack inputs."""


class _NeedsJob(Exception):
    pass


@dataclass
class _Needs:
    commits: set[Recorded] = field(default_factory=set)
    files: dict[bytes, FileVersion] = field(default_factory=dict)
    directories: set[bytes] = field(default_factory=set)
    writable: bool = False


class ReplayPlanner:
    """`base` and `staged` are the asked ref's commit, and its staged files with their records."""

    def __init__(
        self,
        context: QueryContext,
        repo: str,
        base: Recorded,
        staged: Sequence[Output],
        may_see: Callable[[bytes], bool],
    ) -> None:
        self._context = context
        self._repo = repo
        self._base = base
        self._staged = staged
        self._may_see = may_see
        self._runs: dict[bytes, Run] = {}

    def plan(self, subjects: Iterable[Made], *, stored_command: bool) -> Replay:
        """One step if that made all of the subjects, and needs nothing that only its job can make."""
        subjects = set(subjects)
        self._runs = {run.id: run for made in subjects for run in self._context.runs(made)}
        if not self._runs:
            raise CannotReplay("no recorded command made this", hint="`lakefuse provenance` says why")
        runs = self._runs.values()
        if len({run.step_id for run in runs}) == 1 and all(map(has_own_step, runs)):
            with suppress(_NeedsJob):
                return self._plan(subjects, whole=False, stored_command=stored_command)
        return self._plan(subjects, whole=True, stored_command=stored_command)

    def _plan(self, subjects: set[Made], *, whole: bool, stored_command: bool) -> Replay:
        self._whole = whole
        self._needs: dict[tuple[str, str], _Needs] = {}
        self._outputs: dict[str, str | None] = {}
        self._gaps: set[str] = set()
        self._coverage = Coverage()
        self._ours = {run.unit(whole) for run in self._runs.values()}
        for run_table in {made.run_table for made in subjects}:
            self._add_outputs(run_table)
        commands: dict[tuple[bytes, bytes], ReplayCommand] = {}
        for run in sorted(self._runs.values(), key=lambda run: run.started):
            if stored_command and (obstacle := obstacle_to(run, whole=whole)):
                raise CannotReplay(
                    obstacle, hint="give one with --command, and it runs on the recorded inputs"
                )
            command = command_of(run, whole=whole)
            commands.setdefault((run.job, command.script), command)
        views = tuple(self._view(*key, needs) for key, needs in self._needs.items())
        reasons = tuple(map(Reason.of, sorted(self._gaps)))
        return Replay(tuple(commands.values()), views, self._outputs, reasons)

    def _is_ours(self, made: Made | None) -> bool:
        return any(run.unit(self._whole) in self._ours for run in self._context.runs(made))

    def _add_outputs(self, run_table: bytes) -> None:
        """All that the jobs wrote beside the subject, since a rerun writes that too."""
        context, records = self._context, self._context.records(self._repo)
        commit, stored = context.commit_of(self._repo, run_table), records.run_table(run_table)
        if any(run.obstacle == Obstacle.PIPELINE for run in stored.runs):
            raise CannotReplay("a pipeline made this", hint="apply the pipeline again with its mended code")
        if commit is not None and "rerun_of" in commit.commit.metadata:
            raise CannotReplay(
                "a rerun made this, under other names for its refs",
                hint=f"rerun the original, {commit.commit.metadata['rerun_of']}",
            )
        base = context.repo(self._repo).state.commits.get(stored.base, self._base)
        made_by_jobs = {path for path, job in stored.directories if job in self._ours}
        for output in context.outputs(self._repo, commit) if commit else self._staged:
            made = context.made(self._repo, output.origin)
            if made is None or not self._is_ours(made) or not self._may_see(output.path):
                continue
            self._outputs[path_to_json(output.path)] = output.content.content_id if output.content else None
            for part in made.derivation.parts:
                needs = self._needs.setdefault((self._repo, part.ref), _Needs())
                needs.writable = True
                needs.commits.add(base)
                needs.directories.update(set(parents(output.path)) - made_by_jobs)
                earlier = made.derivation.previous and context.content_at(self._repo, base, output.path)
                if earlier:
                    version = FileVersion(self._repo, base.id, output.path, earlier)
                    needs.files.setdefault(output.path, version)
            self._add_inputs(made)

    def _add_inputs(self, subject: Made) -> None:
        waiting = [subject]
        while waiting:
            made = waiting.pop()
            self._gaps.update(made.derivation.gaps)
            records = self._context.records(made.holder)
            for found in records.unvisited_inputs(made.run_table, made.derivation.parts, self._coverage):
                if self._whole or self._is_within_step(made, found):
                    waiting += self._add_input(made, found)
                elif read := found.commit and self._context.repo(found.repo).state.commits.get(found.commit):
                    # It may have reached the step through /tmp, so its ref must at least be there.
                    self._needs.setdefault((found.repo, found.ref), _Needs({read}))

    def _is_within_step(self, made: Made, found: Input) -> bool:
        parts = zip(self._context.runs(made), made.derivation.parts, strict=True)
        return any(
            found.reader in part.writers or (run.step and found.reader >= run.step.root)
            for run, part in parts
        )

    def _add_input(self, by: Made, found: Input) -> list[Made]:
        """Returns the input's own record if the jobs made it, and so will make it again."""
        context = self._context
        version = context.version(by.holder, by.run_table, found)
        if not context.may_read(version, found.ref):
            raise AccessDenied("access rules hide some of the inputs from you", hint="ask the repo's admins")
        name = f"{context.name(found.repo)}/{show_path(found.path)}"
        if context.is_deleted(found.repo):
            raise CannotReplay(f"the input {name} is in a repo that has been deleted")
        state, made = context.repo(found.repo).state, context.made_input(by, found)
        needs = self._needs.setdefault((found.repo, found.ref), _Needs())
        if made is not None and self._is_ours(made):
            needs.writable = True
            return [made]
        if version.commit is None and not self._whole:
            raise _NeedsJob
        if version.commit is None:
            raise CannotReplay(
                f"the input {name} had not been committed, so its bytes cannot be read again",
                hint="if it is still staged, commit it",
            )
        if context.is_collected(version):
            raise CannotReplay(f"garbage collection has removed the input {name}")
        needs.commits.add(state.commits[version.commit])
        if needs.files.setdefault(found.opened_as or found.path, version).content != version.content:
            raise CannotReplay(f"the input {name} changed while the job ran, and it read both versions")
        return []

    def _view(self, repo_id: str, ref: str, needs: _Needs) -> RefView:
        context = self._context
        # These become paths on the caller's machine, and a store may have been written by anyone.
        names = (name for path in (*needs.files, *needs.directories) for name in path.split(b"/"))
        if not all(map(is_file_name, [os.fsencode(ref), *names])):
            raise Corrupt("a provenance record holds a path that leads out of its ref")

        def lacking(commit: Recorded) -> Iterator[Restored]:
            for path, version in needs.files.items():
                if not version.commit or (commit.id, path) == (version.commit, version.path):
                    continue
                if context.content_at(repo_id, commit, path) != version.content:
                    yield Restored(path, version.commit.hex(), version.path)

        # The oldest is what the job saw when it began. A later one may save making a branch.
        commits = sorted(needs.commits, key=lambda commit: commit.number)
        whole = (commit for commit in commits if not needs.writable and not any(lacking(commit)))
        start = next(whole, commits[0] if commits else context.repo(repo_id).state.order[0])
        return RefView(
            context.name(repo_id), ref, start.hex, needs.writable, tuple(lacking(start)),
            tuple(sorted(needs.directories)),
        )  # fmt: skip
