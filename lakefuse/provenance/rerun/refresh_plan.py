"""Which steps bring a branch's outputs up to date, in what order, and what cannot be rebuilt."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from msgspec.structs import replace

from lakefuse.history.diff import walk
from lakefuse.names import join_path, path_to_json, show_path
from lakefuse.objects.model import Entry
from lakefuse.provenance.queries.query_context import Made
from lakefuse.provenance.records.model import Input, Lookup, Run
from lakefuse.provenance.rerun.commands import Key, ReplayCommand, Reread, command_of
from lakefuse.provenance.rerun.executions import Execution, Executions, passed_on_by
from lakefuse.provenance.rerun.messages import PlannedStep, RefreshPlan, SkippedPath
from lakefuse.provenance.staleness.graph import Cause, File
from lakefuse.provenance.staleness.logged_tables import is_version_at_top, table_versions
from lakefuse.provenance.staleness.rules import Staleness
from lakefuse.provenance.staleness.views import View, is_private
from lakefuse.units import counted


@dataclass(eq=False)
class DueCommand:
    """A command to run, and the past executions of it that it takes the place of."""

    command: ReplayCommand
    executions: dict[Execution, None] = field(default_factory=dict)
    files: dict[bytes, File] = field(default_factory=dict)
    causes: dict[tuple[str | None, bytes], Cause] = field(default_factory=dict)

    @property
    def lists_its_outputs(self) -> bool:
        """If so it may number them by those that are there, and would give a new load an old one's name."""
        directories = {os.path.dirname(path) for one in self.executions for path in one.paths}
        reads = (read for one in self.executions for read, _ in one.reads if one.is_on_branch(read))
        return any(isinstance(read, Lookup) and read.path in directories for read in reads)


class RefreshPlanner:
    """With no `mountpoint`, commands keep the one that they were recorded with."""

    def __init__(self, staleness: Staleness, view: View, committed: Entry, mountpoint: bytes) -> None:
        self.staleness, self.view, self._mountpoint = staleness, view, mountpoint
        self._context = staleness.context
        self._executions = Executions(staleness, view, committed)
        self._repo = os.fsencode(self._context.name(view.repo))
        self._commands: dict[tuple[bytes, bytes, str, bool], ReplayCommand] = {}
        self._skipped: dict[bytes, str] = {}
        self._is_hidden = cache(self._find_hidden)
        self._edited_table = cache(self._find_edited_table)
        self.due: dict[Key, DueCommand] = {}

    def plan(self, files: Iterable[File], *, with_upstream: bool = True) -> RefreshPlan:
        waiting, seen = list(files), set()
        while waiting:
            if (file := waiting.pop()).path not in seen:
                seen.add(file.path)
                upstream = self._add(file)
                waiting += upstream if with_upstream else []
        self._absorb_steps()
        places: dict[DueCommand, int] = {}
        steps = []
        for due, needs in self._in_order():
            inputs = (cause.path for cause in due.causes.values() if cause.upstream)
            if (path := next((one for one in inputs if one in self._skipped), None)) is not None:
                reason = f"it is made from {show_path(path)}, which cannot be rebuilt"
                self._skipped.update(dict.fromkeys(due.files, reason))
            else:
                steps.append(self._step(due, tuple(sorted(places[one] for one in needs if one in places))))
                places[due] = len(places)
        skipped = (SkippedPath(path_to_json(path), reason) for path, reason in sorted(self._skipped.items()))
        return RefreshPlan(tuple(steps), tuple(skipped))

    def keys(self, made: Made | None) -> set[Key]:
        """The commands that may replace a file with this record: its step, and its job."""
        if made is None or made.derivation.previous:
            return set()
        runs = zip(self._context.runs(made), made.derivation.parts, strict=True)
        each = [{self._command(run, {part.ref}, whole).key for whole in (False, True)} for run, part in runs]
        return set.intersection(*each) if each else set()

    def may_overwrite(self, key: Key, file: File) -> bool:
        """Only what the same command made from nothing. A run that added to earlier files is a load."""
        return key in self.keys(file.made) and not self._executions.of(file).obstacle

    def left_by_earlier_run(self, key: Key) -> bytes:
        """The oldest of a command's files on the branch, if they are from more than one run of it."""
        view, keys = self.view, cache(self.keys)
        files = (
            (run.started, path, run.job)
            for path, entry in walk(view.reader, view.root)
            if entry.origin and key in keys(made := self._context.made(view.repo, entry.origin))
            if not (is_private(path) or view.ignores(path, False))
            for run in self._context.runs(made)
        )
        found = sorted(files)
        return found[0][1] if len({job for _, _, job in found}) > 1 else b""

    def _add(self, file: File) -> list[File]:
        """Returns the outdated files of this branch that it was made from."""
        causes = self._executions.causes(file)
        execution = self._executions.of(file)
        command = self._command(execution.run, execution.refs, execution.whole)
        if self._is_hidden(execution) or not all(map(self._may_read, causes)):
            self._skipped[file.path] = "access rules hide some of its step's files from you"
            return []
        if reason := execution.obstacle or self._obstacle(file, execution, command, causes):
            self._skipped[file.path] = reason
        else:
            due = self.due.setdefault(command.key, DueCommand(command))
            due.executions[execution], due.files[file.path] = None, file
            for cause in causes:
                if cause.reaches or (cause.repo, cause.path) not in due.causes:
                    due.causes[cause.repo, cause.path] = cause
        here = (cause for cause in causes if (cause.repo, cause.ref) == (self.view.repo, self.view.ref))
        inputs = (
            cause.upstream or self.staleness.file(self.view, cause.path) for cause in here if cause.reaches
        )
        return [one for one in inputs if one and not one.is_gone and self.staleness.state(one)]

    def _may_read(self, cause: Cause) -> bool:
        return not cause.repo or self._context.may_read_path(cause.repo, None, cause.path, cause.ref)

    def _find_hidden(self, execution: Execution) -> bool:
        view = self.view
        files = {(view.repo, view.ref, path) for path in execution.paths}
        for read, _ in execution.reads:
            files.add((read.repo, view.ref if execution.is_on_branch(read) else read.ref, read.path))
        return not all(self._context.may_read_path(repo, None, path, ref) for repo, ref, path in files)

    def _find_edited_table(self, execution: Execution) -> bytes:
        """One that it wrote to, as did other runs. Taking its files out would break the table."""
        staleness, view, paths = self.staleness, self.view, execution.paths
        for table in sorted({staleness.table_around(view, os.path.dirname(path)) for path in paths}):
            is_table = table or any(map(is_version_at_top, paths))
            if is_table and not paths.issuperset(table_versions(view, table)):
                return table or b"."
        return b""

    def _obstacle(self, file: File, execution: Execution, command: ReplayCommand, causes: list[Cause]) -> str:
        if file.path not in execution.paths and self.staleness.edits(file):
            return "it was added to or edited in place, which is never replayed"
        if table := self._edited_table(execution):
            return f"its command is one of several writes to the table {show_path(table)}: run it yourself"
        if execution.was_renamed(file):
            return "it has been renamed, and its command would write it under the old name"
        for other in execution.replaced:
            if not self.may_overwrite(command.key, other):
                return f"its command would overwrite {show_path(other.path)}, which has been edited since"
        step = execution.run.step
        above_job = step.above_job if step else ()
        inside = {cause.path for cause in causes if cause.read and not passed_on_by(above_job, cause.read)}
        for cause in causes:
            name = self._name(cause)
            if cause.upstream and cause.upstream.view is not self.view and not cause.upstream.is_gone:
                return f"it is made from {name}, which is out of date: refresh that branch first"
            if cause.upstream and cause.upstream.is_gone and cause.path not in execution.temporary_inputs:
                return f"it is made from {name}, which was out of date and has been removed"
            read = cause.read
            if read and passed_on_by(above_job, read) and not self._is_declared(command, read):
                is_pattern = isinstance(read, Lookup) and read.expanded
                if cause.reaches and (is_pattern or cause.path not in inside):
                    return (
                        f"its command was worked out from {name} by the shell that started it: type it again"
                    )
        return ""

    def _is_declared(self, command: ReplayCommand, read: Input | Lookup) -> bool:
        path = self._location(read, is_on_branch=False), self._location(read, is_on_branch=True)
        declared = [os.path.join(one, b"") for one in command.instructions.declared]
        return any(os.path.join(one, b"").startswith(start) for one in path for start in declared)

    def _command(self, run: Run, refs: set[str], whole: bool) -> ReplayCommand:
        key = run.step_id, run.script, " ".join(sorted(refs)), whole
        if key not in self._commands:
            command = command_of(run, whole=whole or not (run.step and run.step.script))
            known = {self._top(run.mountpoint, self._repo, ref) for ref in refs}
            known.update(command.instructions.branch_paths)
            mountpoint = self._mountpoint or run.mountpoint
            here = self._top(mountpoint, self._repo, self.view.ref)
            command = command.with_paths({run.mountpoint: mountpoint, **dict.fromkeys(known, here)})
            told = replace(command.instructions, branch_paths=tuple(sorted(known - {here})))
            self._commands[key] = replace(command, instructions=told)
        return self._commands[key]

    @staticmethod
    def _top(mountpoint: bytes, repo: bytes, ref: str) -> bytes:
        return b"%s/%s/@%s" % (mountpoint, repo, os.fsencode(ref))

    def _location(self, read: Input | Lookup, is_on_branch: bool) -> bytes:
        repo = os.fsencode(self._context.name(read.repo))
        top = self._top(self._mountpoint, repo, self.view.ref if is_on_branch else read.ref)
        return join_path(top, read.path).rstrip(b"/")

    def _absorb_steps(self) -> None:
        """A job that runs whole runs its steps too."""
        for key, due in list(self.due.items()):
            told = due.command.instructions
            if (job := self.due.get((told.job, told.job_directory))) and job is not due:
                job.executions |= due.executions
                job.files |= due.files
                job.causes = due.causes | job.causes
                del self.due[key]

    def _in_order(self) -> Iterator[tuple[DueCommand, list[DueCommand]]]:
        """Each after those whose outputs it reads or lists, and otherwise as they first ran."""
        dues = sorted(self.due.values(), key=lambda due: min(one.run.started for one in due.executions))
        places = {due: place for place, due in enumerate(dues)}
        files, directories = defaultdict(set), defaultdict(set)
        for due in dues:
            for path in (path for execution in due.executions for path in execution.paths):
                files[path].add(due)
                directories[os.path.dirname(path)].add(due)
        needs: dict[DueCommand, list[DueCommand]] = {}
        for due in dues:
            outdated = (cause.path for cause in due.causes.values() if cause.upstream)
            found = {other for path in outdated for other in files.get(path, ())}
            for execution in due.executions:
                for read, reached in execution.reads:
                    if not (reached and execution.is_on_branch(read)):
                        continue
                    if isinstance(read, Input):
                        found.update(files.get(read.path, ()))
                    else:
                        # A listing counts only for what ran before it. What came later is not in it.
                        makers = directories.get(read.path, ()) if read.path else ()
                        found.update(other for other in makers if places[other] < places[due])
            needs[due] = sorted(found - {due}, key=places.__getitem__)
        visited: set[DueCommand] = set()
        stack = [(due, False) for due in reversed(dues)]
        while stack:
            due, is_ready = stack.pop()
            if is_ready:
                yield due, needs[due]
            elif due not in visited:
                visited.add(due)
                stack += [(due, True), *((other, False) for other in reversed(needs[due]))]

    def _step(self, due: DueCommand, needs: tuple[int, ...]) -> PlannedStep:
        rereads: dict[Reread, None] = {}
        refs = set()
        for execution in due.executions:
            step = execution.run.step
            above = step.above if step and due.command.instructions.job_directory else ()
            for read, reached in execution.reads:
                is_on_branch, by_job = execution.is_on_branch(read), passed_on_by(above, read)
                if not is_on_branch:
                    refs.add((self._context.name(read.repo), read.ref))
                if by_job or (reached and step and passed_on_by(step.above_job, read)):
                    kind = "file" if isinstance(read, Input) else "link" if read.target else "listing"
                    where = "above job" if not by_job else "above step" if reached else "beside step"
                    rereads[Reread(kind, self._location(read, is_on_branch), where)] = None
        outputs = {path for execution in due.executions for path in execution.paths}
        return PlannedStep(
            replace(due.command, rereads=tuple(rereads)), tuple(map(path_to_json, sorted(outputs))),
            tuple(map(path_to_json, sorted(due.files))), self._because(due), tuple(sorted(refs)), needs,
        )  # fmt: skip

    def _because(self, due: DueCommand) -> str:
        outer = [cause for cause in due.causes.values() if not (cause.upstream and cause.path in due.files)]
        causes = [cause for cause in outer if cause.reaches] or outer or list(due.causes.values())
        first = causes[0]
        text = f"{self._name(first)} {'is out of date' if first.upstream else f'was {first.change}'}"
        more = f", and for {counted(len(causes) - 1, 'more reason')}" if causes[1:] else ""
        return text + more + ("" if first.reaches else " (read by another step of its job)")

    def _name(self, cause: Cause) -> str:
        if cause.repo is None or (cause.repo, cause.ref) == (self.view.repo, self.view.ref):
            return show_path(cause.path)
        return f"{self._context.name(cause.repo)}/@{cause.ref}/{show_path(cause.path)}"
