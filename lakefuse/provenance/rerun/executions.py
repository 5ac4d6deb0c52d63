"""One past execution of a step or a job, as the branch shows it now, and whether it can be repeated."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter

from lakefuse.history.diff import diff
from lakefuse.names import show_path
from lakefuse.objects.model import Entry
from lakefuse.provenance.queries.query_context import Made
from lakefuse.provenance.records.model import (
    Gap,
    Input,
    Lookup,
    Obstacle,
    Output,
    Part,
    Run,
    Span,
)
from lakefuse.provenance.records.reading import Coverage
from lakefuse.provenance.rerun.commands import has_own_step, obstacle_to, temporary_paths
from lakefuse.provenance.staleness.graph import Cause, File
from lakefuse.provenance.staleness.reach import Nearness, nearness, reach_of, reaches, scopes_of
from lakefuse.provenance.staleness.rules import Staleness
from lakefuse.provenance.staleness.views import View, is_private


def passed_on_by(processes: Collection[int], read: Input | Lookup) -> bool:
    """Whether one of these processes had the read in hand, and so may have spelled its commands from it."""
    is_theirs = read.reader in processes or (isinstance(read, Lookup) and read.expanded in processes)
    return is_theirs or any(-scope in processes for scope in scopes_of(read) if scope < 0)


class _IndexedReads:
    """One stored list of reads. In a loop each step's record covers all before it, so they are indexed."""

    def __init__(self, reads: Iterable[Input | Lookup]) -> None:
        self.reads = list(reads)
        self._by_scope: defaultdict[int, list[int]] = defaultdict(list)
        self._by_process: defaultdict[int, list[int]] = defaultdict(list)
        for position, read in enumerate(self.reads):
            for scope in scopes_of(read):
                self._by_scope[scope].append(position)
            self._by_process[(isinstance(read, Lookup) and read.expanded) or read.reader].append(position)

    def within(self, span: Span, scopes: Iterable[int], processes: Iterable[int]) -> list[Input | Lookup]:
        """Those that have one of the scopes, or that one of the processes made."""
        groups = [*map(self._by_scope.get, scopes), *map(self._by_process.get, processes)]
        positions = {at for group in groups for at in group or () if span.start <= at < span.stop}
        return [self.reads[at] for at in sorted(positions)]


class Executions:
    """Those behind the files of one branch."""

    def __init__(self, staleness: Staleness, view: View, committed: Entry) -> None:
        self._committed = committed
        self.staleness, self.view, self.context = staleness, view, staleness.context
        self.causes = cache(self._causes)
        self.of_table = cache(self._of_table)
        self.by_unit = cache(self._by_unit)
        self.read_list = cache(self._read_list)
        self._execution = cache(lambda table, unit, whole: Execution(self, table, unit, whole))
        self._wrote: dict[tuple[bytes, int], bool] = {}

    def _read_list(self, table: bytes, number: int, of_lookups: bool) -> _IndexedReads:
        records = self.context.records(self.view.repo)
        whole = records.whole_lists(table, of_lookups=of_lookups)[number]
        return _IndexedReads((records.lookups if of_lookups else records.inputs)(table, whole))

    def _causes(self, file: File) -> list[Cause]:
        """Its own, and those of the temporary files that it was made from."""
        files, found = [file], []
        for one in files:
            for cause in self.staleness.causes(one):
                found.append(cause)
                if cause.upstream and cause.upstream.is_gone and cause.upstream not in files:
                    files.append(cause.upstream)
        return found

    def of(self, file: File) -> "Execution":
        """The smallest that can bring this file up to date."""
        assert file.made is not None
        runs = self.context.runs(file.made)
        run, table = runs[-1], file.made.run_table
        if has_own_step(run) and all(one.step_id == run.step_id for one in runs):
            step = self._execution(table, run.step_id, False)
            if step.stands_alone and not any(self._takes_job(run, table, c) for c in self.causes(file)):
                return step
        return self._execution(table, run.job_id, True)

    def _takes_job(self, run: Run, table: bytes, cause: Cause) -> bool:
        """What a script or a Makefile read may have chosen the step's arguments."""
        assert run.step is not None
        if cause.read is None:
            return any(file.path == cause.path and file.is_above_step for file in run.outside)
        return passed_on_by(run.step.above, cause.read) or (
            not cause.reaches and not self.wrote(table, cause.read)
        )

    def wrote(self, table: bytes, read: Input | Lookup) -> bool:
        """Whether a read went into any file of the lake. If not, it went to /tmp or into a variable."""
        if (key := (table, read.reader)) not in self._wrote:
            records = (made for made in self.of_table(table) if any(self.results(table, made)))
            self._wrote[key] = any(reaches(part, read) for made in records for part in made.derivation.parts)
        return self._wrote[key]

    def _of_table(self, table: bytes) -> dict[Made, list[Output]]:
        """By record, the files that were committed along with it, or that are staged along with it."""
        repo, context, view = self.view.repo, self.context, self.view
        found: defaultdict[Made | None, list[Output]] = defaultdict(list)
        if commit := context.commit_of(repo, table):
            # A bulk load has a great many files and few records.
            for origin, outputs in groupby(context.outputs(repo, commit), attrgetter("origin")):
                found[context.made(repo, origin)] += outputs
        else:
            changes = diff(view.reader, self._committed, view.root, hidden=True)
            for file in filter(None, (self.staleness.file(view, one.path) for one in changes if one.new)):
                found[file.made].append(Output(file.path, file.content, b""))
        return {made: outputs for made, outputs in found.items() if made and made.run_table == table}

    def _by_unit(self, table: bytes, whole: bool) -> dict[bytes, list[Made]]:
        found = defaultdict(list)
        for made in self.of_table(table):
            for unit in {run.unit(whole) for run in self.context.runs(made)}:
                found[unit].append(made)
        return found

    def results(self, table: bytes, made: Made) -> Iterator[Output]:
        """A tool's own notes, or an ignored file that many commands add to, are not results."""
        is_shared = made.derivation.previous or made.derivation.parts[1:]
        for output in self.of_table(table)[made]:
            if not (is_private(output.path) or (is_shared and self.view.ignores(output.path, False))):
                yield output


class Execution:
    def __init__(self, branch: Executions, table: bytes, unit: bytes, whole: bool) -> None:
        self._branch, self._table, self._unit, self.whole = branch, table, unit, whole
        self._stored = branch.context.records(branch.view.repo).run_table(table)
        records = branch.by_unit(table, whole).get(unit, [])
        self._written = [(output, made) for made in records for output in branch.results(table, made)]
        self._records = list(dict.fromkeys(made for _, made in self._written))
        self.parts: list[Part] = [part for made in self._records for part in made.derivation.parts]

    def _is_own(self, made: Made | None) -> bool:
        return any(run.unit(self.whole) == self._unit for run in self._branch.context.runs(made))

    @cached_property
    def run(self) -> Run:
        # A pipeline's last writer may have seen more of it than the first did.
        own = (run for run in self._stored.runs if run.unit(self.whole) == self._unit)
        return min(own, key=lambda run: run.obstacle == Obstacle.UNSEEN)

    @cached_property
    def paths(self) -> set[bytes]:
        """What it wrote, whatever has become of that."""
        return {output.path for output, _ in self._written}

    @cached_property
    def directories(self) -> list[bytes]:
        return [path for path, maker in self._stored.directories if maker == self._unit]

    @cached_property
    def reads(self) -> list[tuple[Input | Lookup, bool]]:
        """Each with whether it reached a writer. A step leaves out what the job's other steps read."""
        return self._reads(with_other_steps=self.whole)

    def _reads(self, *, with_other_steps: bool) -> list[tuple[Input | Lookup, bool]]:
        parts = {(part.run, part.writers, part.spans, part.lookups): part for part in self.parts}.values()
        above, coverage = self.run.step.above if self.run.step else (), Coverage()
        found: list[Input | Lookup] = []
        for part in parts:
            sources = reach_of(part).sources
            for are_lookups, spans in enumerate((part.spans, part.lookups)):
                for span in spans:
                    stored = self._branch.read_list(self._table, span.list, bool(are_lookups))
                    for fresh in coverage.unvisited((are_lookups, with_other_steps or sources), span):
                        everything = stored.reads[fresh.start : fresh.stop] if with_other_steps else ()
                        found += everything or stored.within(fresh, sources, above)
        one_of_each = list({part.reach or part.writers: part for part in parts}.values())
        return [(read, any(reaches(part, read) for part in one_of_each)) for read in dict.fromkeys(found)]

    def is_on_branch(self, read: Input | Lookup) -> bool:
        return read.repo == self._branch.view.repo and read.ref in self.refs

    @cached_property
    def refs(self) -> set[str]:
        """The names that the branch had for it."""
        return {part.ref for part in self.parts}

    def _own_inputs(self) -> Iterator[tuple[Input, bool]]:
        for read, reached in self.reads:
            if isinstance(read, Input) and self.is_on_branch(read):
                yield read, reached

    def _maker(self, read: Input) -> Made | None:
        return self._branch.context.made_input(self._records[0], read)

    @cached_property
    def stands_alone(self) -> bool:
        """For a step: nothing that another step of its job did is needed, or is done to its outputs."""
        branch, run = self._branch, self.run
        assert run.step is not None
        if any(part.moved_by and run.step.root not in part.moved_by for part in self.parts):
            return False
        if any(one.step_id != self._unit for made in self._records for one in branch.context.runs(made)):
            return False
        if any(map(os.path.isfile, temporary_paths(run))) and not all(
            reached or branch.wrote(self._table, read) for read, reached in self._reads(with_other_steps=True)
        ):
            return False
        # An input that it replaced, or that was a temporary file or has been replaced by its own job since.
        for read, reached in self._own_inputs():
            if reached and (read.derivation or read.origin) and self._job_made(maker := self._maker(read)):
                now = branch.staleness.file(branch.view, read.path)
                is_replaced = now is None or (now.content != read.content and self._job_went_on(now.made))
                if is_replaced and not self._is_own(maker) and not self._is_edited_by_asker(read):
                    return False
        return not any(self._job_made(file.made) for file in self.replaced)

    def _is_edited_by_asker(self, read: Input) -> bool:
        return self._branch.staleness.is_edited_by_asker(self._records[0], read, self._branch.view)

    def _job_went_on(self, made: Made | None) -> bool:
        """Not if it wrote this on another branch: that is an edit for the step to follow there."""
        is_here = made is not None and any(part.ref in self.refs for part in made.derivation.parts)
        return is_here and self._job_made(made)

    def _job_made(self, made: Made | None) -> bool:
        return made is not None and all(run.job == self.run.job for run in self._branch.context.runs(made))

    @cached_property
    def replaced(self) -> list[File]:
        """Its outputs that something else has written since."""
        now = ((self._branch.staleness.file(self._branch.view, one.path), one) for one, _ in self._written)
        return [
            file for file, one in now if file and file.content != one.content and not self._is_own(file.made)
        ]

    @cached_property
    def temporary_inputs(self) -> set[bytes]:
        """Those that it made itself, and so would make again."""
        return {
            read.path for read, _ in self._own_inputs() if read.derivation and self._is_own(self._maker(read))
        }

    @cached_property
    def obstacle(self) -> str:
        if obstacle := obstacle_to(self.run, whole=self.whole):
            return obstacle
        if self.whole and self.run.job in self._branch.staleness.asking_jobs():
            return "the script that called refresh would have to run again: use `lakefuse run` for its steps"
        for output, made in self._written:
            derivation = made.derivation
            if derivation.previous or Gap.UNRECORDED in derivation.gaps or not self._job_made(made):
                return f"{show_path(output.path)} was added to or edited in place, which is never replayed"
        for read, reached in self._own_inputs():
            is_edit = read.path in self.paths and self._may_edit(read, reached)
            if is_edit and not self._job_made(self._maker(read)):
                return f"{show_path(read.path)} was edited in place, which is never replayed"
        return ""

    def _may_edit(self, read: Input, reached: bool) -> bool:
        """Not for a look at the old output by what started the job, or by snakemake to see what is due."""
        step, scopes = self.run.step, scopes_of(read)
        if step is None or any(nearness(reach_of(part), scopes) == Nearness.OWN for part in self.parts):
            return True
        root = (step.root, *step.above)[-1]
        return self.whole and root in scopes and (reached or read.reader != root)

    def was_renamed(self, file: File) -> bool:
        """By someone else than its job, whose command would write it under the old name."""
        assert file.made is not None
        step = self.run.step
        own = {step.root, *step.above} if step else None
        moved = (part.moved_by for part in file.made.derivation.parts if part.moved_by)
        return file.path not in self.paths or (own is not None and any(map(own.isdisjoint, moved)))
