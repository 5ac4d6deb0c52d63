"""Decides what is out of date, for every query that asks. docs/provenance.md gives the rules."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from lakefuse.history.diff import walk
from lakefuse.names import is_within, join_path
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Tree
from lakefuse.provenance.queries.query_context import FileVersion, Made, QueryContext
from lakefuse.provenance.queries.stale_answers import Change, State
from lakefuse.provenance.records.model import Input, Lookup
from lakefuse.provenance.records.outside import OutsideChanges
from lakefuse.provenance.records.reading import Coverage
from lakefuse.provenance.staleness.comparing import FindBranch, ReadChecker
from lakefuse.provenance.staleness.graph import Cause, File, Finding, Scan, Write
from lakefuse.provenance.staleness.logged_tables import table_around, table_versions
from lakefuse.provenance.staleness.reach import Nearness, is_by_script, nearness, scopes_of
from lakefuse.provenance.staleness.views import View, is_private

_FILES_ASKED_OF_A_DIRECTORY = 16

Bytes = tuple[str, bytes, Content | None]
"""A repo, a path and what it held, if it was a file."""


class Staleness:
    """For one query: it sees each branch as it was when it first looked."""

    def __init__(
        self,
        context: QueryContext,
        branch: FindBranch,
        outside: OutsideChanges,
        asking_jobs: Callable[[], set[bytes]] = set,
    ) -> None:
        self.context = context
        self.branch = cache(branch)
        self._outside = cache(outside)
        self.asking_jobs = cache(asking_jobs)
        self._checker = ReadChecker(context, self.branch, self.asking_jobs)
        self.is_edited_by_asker = self._checker.is_edited_by_asker
        self.view_of = self._checker.view_of
        self._rewrites = cache(self._find_rewrites)
        self._names = cache(self._find_names)
        self._upstream = cache(self._find_upstream)
        self.table_around = cache(table_around)
        self._table_versions = cache(self._find_table_versions)
        self._last_current_read = cache(self._find_last_current_read)

    def view(self, repo: str, ref: str) -> View:
        """Of a branch that exists."""
        view = self.branch(repo, ref)
        assert view is not None
        return view

    def file(self, view: View, path: bytes) -> File | None:
        """The regular file that a view has at a path."""
        entry = view.find(path, follow=False)[1]
        if entry is None or not isinstance(entry.data, Content):
            return None
        return self._checker.file(view, path, entry.data, self.context.made(view.repo, entry.origin))

    def version(self, view: View, version: FileVersion, made: Made | None) -> File:
        """Bytes that a view still has are judged by its record of them, which may be newer than `made`."""
        now = self.file(view, version.path)
        if now is not None and version.content == now.content and now.made is not None:
            return now
        return self._checker.file(view, version.path, version.content, made)

    def in_use(
        self, version: FileVersion, made: Made, branches: Sequence[str], asked: str = ""
    ) -> File | None:
        """A version on the likeliest branch that holds it. One that none holds needs no rebuilding."""
        likeliest = [asked, *(part.ref for part in made.derivation.parts[-1:]), *branches]
        name = next((name for name in likeliest if name in branches), None)
        view = self.branch(version.repo, name) if name else None
        return self.version(view, version, made) if view else None

    def outdated(self, view: View, path: bytes = b"", held: View | None = None) -> list[File]:
        """The files at or below a path, of `held` if it is given, that are `stale` or `maybe` on a view."""
        held = held or view
        top, derived, files = held.find(path, follow=False)[1], self._checker.derived, []
        # Most files are raw data, and to spell out their paths would be a fifth of the work.
        waiting = [(path.rpartition(b"/")[0], iter([top]))] if top else []
        while waiting:
            parent, entries = waiting.pop()
            for entry in entries:
                if type(data := entry.data) is Tree:
                    waiting.append((join_path(parent, entry.name), trees.entries(held.reader, data)))
                elif entry.origin and (made := derived(view.repo, entry.origin)):
                    assert isinstance(data, Content)
                    version = FileVersion(view.repo, None, join_path(parent, entry.name), data)
                    files += [] if is_private(version.path) else [self.version(view, version, made)]
        return sorted(filter(self.state, files), key=lambda file: file.path.split(b"/"))

    def state(self, file: File) -> State | None:
        self._settle()
        if is_private(file.path):
            return None
        return "stale" if file.is_stale else "maybe" if any(self._causes(file, reaching=False)) else None

    def causes(self, file: File) -> Iterator[Cause]:
        """First those that make it `stale`, and then those that would make it `maybe`."""
        self._settle()
        yield from self._causes(file, reaching=True)
        yield from self._causes(file, reaching=False)

    def changed_inputs(self, files: Iterable[File]) -> set[Bytes]:
        """Those that have changed, and make one of these files stale."""
        self._settle()
        coverage = Coverage()
        causes = (one for file in files if file.is_stale for one in self._causes(file, True, coverage))
        reads = (one.read for one in causes if one.change != "stale")
        return {(one.repo, one.path, one.content if isinstance(one, Input) else None) for one in reads if one}

    def edits(self, file: File) -> bool:
        """Whether its writer read or kept the file's earlier bytes."""
        self._settle()
        return file.is_edit

    def _table_of(self, file: File) -> bytes:
        """The directory of the table with a log that it belongs to, or nothing."""
        return self.table_around(file.view, file.path.rpartition(b"/")[0])

    def _find_table_versions(self, view: View, table: bytes) -> list[File]:
        return [file for path in table_versions(view, table) if (file := self.file(view, path))]

    def _settle(self) -> None:
        """Staleness flows downstream, around any cycle, until there is no more of it."""
        due: list[File] = []
        while found := self._checker.explore():
            due += found
            for file in found:
                if table := self._table_of(file):
                    self._table_versions(file.view, table)  # They are explored next.
        while due:
            reached: set[tuple[Scan, int]] = set()
            for file in due:
                if not file.is_stale and any(self._causes(file, reaching=True)):
                    file.is_stale = True
                    for scan, finding in file.readers:
                        scan.count(finding)
                        reached.update((scan, scope) for scope in scopes_of(finding.read))
            due = list({file: None for scan, scope in reached for file in scan.files.get(scope, ())})

    def _causes(self, file: File, reaching: bool, coverage: Coverage | None = None) -> Iterator[Cause]:
        """With a `coverage`, reads that an earlier call has been through are left out."""
        seen: set[tuple[object, ...]] = set()
        for age, write in enumerate(file.writes):
            for outside, change in self._outside(write.run):
                later = (one.path for newer in file.writes[:age] for one in newer.run.outside)
                if bool(outside.hash) == reaching and outside.path not in later:
                    yield Cause(None, "", outside.path, change, reaching)
            scopes = write.reach.sources if reaching else (write.reach.job, *write.reach.sources)
            for scan, whole in write.stretches:
                for scope in scopes:
                    for span in coverage.unvisited((scan, scope), whole) if coverage else [whole]:
                        for finding in scan.counted(scope, span):
                            if finding.upstream and not reaching:
                                continue
                            near = nearness(write.reach, scopes_of(finding.read))
                            key = finding.view, finding.path, finding.read.reader, type(finding.read)
                            if (bool(near) and finding.is_certain) == reaching and key not in seen:
                                for cause in self._causes_in(finding, near, file, age):
                                    seen.add(key)
                                    yield cause

    def _causes_in(self, finding: Finding, near: Nearness, file: File, age: int) -> Iterator[Cause]:
        write, read = file.writes[age], finding.read
        if finding.view is file.view and finding.path == file.path and not file.is_gone:
            return
        if _is_empty_destination(finding, file) or self._is_settled_in_table(finding, file, write):
            return
        is_temporary = finding.upstream is not None and finding.upstream.is_gone
        if not is_temporary and (
            self._is_rewritten(finding, write)
            or self._is_read_again(finding, near, file, age)
            # An editor lists its directory for swap files.
            or (file.is_edit and (finding.names or self._is_made_from(finding, file)))
        ):
            return
        changes: Iterable[tuple[bytes, Change]] = [(finding.path, finding.change)]
        if finding.names:
            names = self._names(finding, write.made, write.run.job, write.reach.job)
            changes = ((path, "added" if is_there else "removed") for path, is_there in names)
        ref, reaches = finding.view.ref, bool(near) and finding.is_certain
        by_script = is_by_script(write.run, write.part, read)
        for path, change in changes:
            if not finding.names or finding.view is not file.view or not is_within(file.path, path):
                yield Cause(read.repo, ref, path, change, reaches, read, finding.upstream, by_script)

    def _find_rewrites(self, holder: str, run_table: bytes) -> dict[tuple[str, bytes], set[int]]:
        found: defaultdict[tuple[str, bytes], set[int]] = defaultdict(set)
        for rewrite in self.context.records(holder).run_table(run_table).rewrites:
            found[rewrite.repo, rewrite.path].update(rewrite.scopes)
        return found

    def _is_rewritten(self, finding: Finding, write: Write) -> bool:
        """Whether the step itself went on to write or remove the path."""
        rewrites = self._rewrites(write.made.holder, write.made.run_table)
        scopes = rewrites.get((finding.read.repo, finding.path))
        if scopes and nearness(write.reach, scopes) == Nearness.OWN:
            return True
        # It may have done so only after this record was committed.
        entry = finding.view.find(finding.path)[1] if finding.upstream is None else None
        return any(run.id == write.run.id for run in self._checker.runs_behind(finding.view.repo, entry))

    def _is_read_again(self, finding: Finding, near: Nearness, file: File, age: int) -> bool:
        """Whether the path has also been read as it is now, by a later write or no farther from this one."""
        if finding.upstream is not None:
            return False
        for other, write in enumerate(file.writes[: age + 1]):
            for read, again in write.reads_of(finding.read.repo, finding.path):
                if type(read) is not type(finding.read) or again is finding:
                    continue
                is_near = nearness(write.reach, scopes_of(read)) >= (near if other == age else Nearness.ABOVE)
                is_same_branch = other != age or read.ref == finding.read.ref
                if is_near and is_same_branch and self._is_current(again, write):
                    return True
        return False

    def _is_current(self, finding: Finding | None, write: Write) -> bool:
        """Whether a read saw what is there now."""
        if finding is not None and finding.names:
            return not self._names(finding, write.made, write.run.job, write.reach.job)
        return finding is None or (finding.upstream is not None and not finding.upstream.is_gone)

    def _is_settled_in_table(self, finding: Finding, file: File, write: Write) -> bool:
        """As for one file that is added to: it is not its own input, and a later write's read counts."""
        if not (table := self._table_of(file)):
            return False
        if finding.view is file.view and is_within(finding.path, table):
            return True
        read = finding.read
        last = self._last_current_read(file.view, table, read.repo, finding.path, isinstance(read, Input))
        return finding.upstream is None and last > write.run.started

    def _find_last_current_read(self, view: View, table: bytes, repo: str, path: bytes, is_file: bool) -> int:
        """When the last write to a table began that read the path as it is now."""
        times = (
            write.run.started
            for version in self._table_versions(view, table)
            for write in version.writes
            for read, finding in write.reads_of(repo, path)
            if isinstance(read, Input) == is_file
            and nearness(write.reach, scopes_of(read))
            and self._is_current(finding, write)
        )
        return max(times, default=0)

    def _find_names(self, finding: Finding, made: Made, job: bytes, scope: int) -> list[tuple[bytes, bool]]:
        """The names that came or went, but for the job's own doing."""
        view, rewrites = finding.view, self._rewrites(made.holder, made.run_table)

        def is_own(path: bytes, entry: Entry | None) -> bool:
            if entry is None:
                return scope in rewrites.get((view.repo, path), ())
            files = (one for _, one in walk(view.reader, entry) if isinstance(one.data, Content))
            asked = islice(files, _FILES_ASKED_OF_A_DIRECTORY)
            jobs = [{run.job_id for run in self._checker.runs_behind(view.repo, one)} for one in asked]
            return bool(jobs) and all(job in theirs for theirs in jobs)

        return [name for name in finding.names if not is_own(name[0], view.find(name[0], follow=False)[1])]

    def _is_made_from(self, finding: Finding, file: File) -> bool:
        """Someone who looks at a report and then mends its data has not made the data from the report."""
        entry = finding.view.find(finding.path)[1]
        made = self._checker.derived(finding.view.repo, entry.origin) if entry else None
        return made is not None and (file.view.repo, file.path) in self._upstream(made)

    def _find_upstream(self, made: Made) -> set[tuple[str, bytes]]:
        paths, waiting, coverage, met = set(), [made], Coverage(), {made}
        for by in waiting:
            records = self.context.records(by.holder)
            for read in records.unvisited_inputs(by.run_table, by.derivation.parts, coverage):
                paths.add((read.repo, read.path))
                if (earlier := self.context.made_input(by, read)) and earlier not in met:
                    met.add(earlier)
                    waiting.append(earlier)
        return paths


def _is_empty_destination(finding: Finding, file: File) -> bool:
    """Writers of datasets check that their directory is empty. What joins their files later is no input."""
    listing = finding.read.listing if isinstance(finding.read, Lookup) else None
    was_empty = listing is not None and not listing.added and not listing.tree.count
    return was_empty and finding.view is file.view and is_within(file.path, finding.path)
