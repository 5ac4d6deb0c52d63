"""Compares what records say was read with the lake as it is now."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from lakefuse.errors import ContentCollected, Corrupt, NotFound
from lakefuse.names import join_path
from lakefuse.objects.model import Content, Entry, Tree
from lakefuse.provenance.queries.query_context import Made, QueryContext
from lakefuse.provenance.queries.stale_answers import Change
from lakefuse.provenance.records.model import Input, Lookup, Part, Run, Span
from lakefuse.provenance.records.reading import Coverage
from lakefuse.provenance.staleness.graph import File, Finding, Scan, Write
from lakefuse.provenance.staleness.reach import Nearness, nearness, reach_of, scopes_of
from lakefuse.provenance.staleness.views import View, is_import_scan, is_private

FindBranch = Callable[[str, str], View | None]
"""Gives the view of a repo's branch, if it has one of that name."""


class ReadChecker:
    """Finds the reads that have changed, and follows inputs upstream."""

    def __init__(
        self, context: QueryContext, branch: FindBranch, asking_jobs: Callable[[], set[bytes]]
    ) -> None:
        self._context = context
        self._asking_jobs = asking_jobs
        self._reads_by_path = cache(self._index_reads)
        self._branch = branch
        self._files: dict[tuple[View, bytes, Made | None, bool], File] = {}
        self._scans: dict[tuple[object, ...], Scan] = {}
        self._coverage = Coverage()
        self._waiting: list[File] = []
        self._writers = cache(self._count_writers)
        self.derived = cache(self._derived)

    def file(
        self, view: View, path: bytes, content: Content | None, made: Made | None, *, is_gone: bool = False
    ) -> File:
        key = view, path, made, is_gone
        if key not in self._files:
            self._files[key] = File(view, path, content, made, is_gone)
            self._waiting.append(self._files[key])
        return self._files[key]

    def _derived(self, repo: str, origin: bytes) -> Made | None:
        """The record, unless it says that the file was made from nothing."""
        made = self._context.made(repo, origin)
        return made if made is not None and self._has_inputs(made) else None

    def _has_inputs(self, made: Made) -> bool:
        parts = made.derivation.parts
        return bool(made.derivation.previous) or any(
            part.spans or part.lookups or self._context.run(made, part).outside for part in parts
        )

    def runs_behind(self, repo: str, entry: Entry | None) -> list[Run]:
        return self._context.runs(self._context.made(repo, entry.origin) if entry else None)

    def is_edited_by_asker(self, by: Made, read: Input, view: View) -> bool:
        """Whether the script that asks has changed this input, and is not just reusing a temporary name.

        Such a name shows itself: the script made something from its new bytes too, or from several versions.
        """
        entry = view.find(read.path)[1]
        now = self._context.made(view.repo, entry.origin) if entry else None
        jobs = (run.job_id for run in self._context.runs(now))
        if entry is None or now is None or self._asking_jobs().isdisjoint(jobs):
            return False
        key = read.repo, read.ref, read.path
        reads = [one for made in (by, now) for one in self._reads_by_path(made.holder, made.run_table)[key]]
        versions = {(one.content, one.staged_key, one.derivation) for one in reads}
        is_one_version = read.commit is not None or len(versions) == 1
        return is_one_version and not any(view.holds(entry, one) for one in reads)

    def _index_reads(self, holder: str, run_table: bytes) -> dict[tuple[str, str, bytes], list[Input]]:
        records, found = self._context.records(holder), defaultdict(list)
        for span in records.whole_lists(run_table):
            for read in records.inputs(run_table, span):
                found[read.repo, read.ref, read.path].append(read)
        return found

    def explore(self) -> list[File]:
        """Compare the reads of the files that are new, and of all upstream of them. Returns those files."""
        explored = []
        while self._waiting:
            explored.append(file := self._waiting.pop())
            versions = [file.made] if file.made else []
            for made in versions:
                earlier = [self._context.made(made.repo, made.derivation.previous)]
                file.is_edit |= bool(made.derivation.previous)
                for part in reversed(made.derivation.parts):
                    file.writes.append(write := self._write(file, made, part))
                    for read in _own_earlier_bytes(file, write):
                        earlier.append(self._context.made_input(made, read))
                        file.is_edit = True
                versions += [one for one in dict.fromkeys(earlier) if one and one not in versions]
        return explored

    def _count_writers(self, holder: str, run_table: bytes) -> Counter[bytes]:
        return Counter(run.job for run in self._context.records(holder).run_table(run_table).runs)

    def _write(self, file: File, made: Made, part: Part) -> Write:
        run = self._context.run(made, part)
        reach = reach_of(part, is_only_writer=self._writers(made.holder, made.run_table)[run.job] == 1)
        write = Write(made, part, run, reach, [])
        for spans, compare in ((part.spans, self._compare_files), (part.lookups, self._compare_lookups)):
            for span in spans:
                key = file.view, made.holder, made.run_table, part.ref, span.list, spans is part.spans
                scan = self._scans.get(key) or self._scans.setdefault(key, Scan())
                for fresh in self._coverage.unvisited(scan, span):
                    for finding in compare(scan, file.view, write, fresh):
                        _note(scan, finding)
                for scope in reach.sources:
                    scan.files[scope][file] = None
                write.stretches.append((scan, span))
        return write

    def view_of(self, own: View, by: Made, part: Part, read: Input | Lookup) -> View | None:
        """Where a read is judged. None for a tag, a commit or a deleted branch, none of which changes."""
        return own if (read.repo, read.ref) == (by.repo, part.ref) else self._branch(read.repo, read.ref)

    def _compare_files(self, scan: Scan, own: View, write: Write, span: Span) -> Iterator[Finding]:
        made, derived = write.made, self.derived
        repo, ref, view = "", "", None
        reads = self._context.records(made.holder).inputs(made.run_table, span)
        for position, read in enumerate(reads, span.start):
            if read.ref != ref or read.repo != repo:
                repo, ref = read.repo, read.ref
                view = self.view_of(own, made, write.part, read)
            if view is None:
                continue
            path = read.opened_as or read.path
            real, entry = view.find(path)
            if entry is None and read.opened_as and (renamed := view.find(read.path))[1]:
                path, (real, entry) = read.path, renamed
            scan.add(position, read, path)
            if entry is None or not view.holds(entry, read):
                if not is_private(path):
                    yield from self._changed(position, read, view, path, entry, write)
            elif entry.origin and (now := derived(repo, entry.origin)) and not is_private(path):
                upstream = self.file(view, real, read.content, now)
                yield Finding(position, read, view, path, "stale", upstream)

    def _changed(
        self, position: int, read: Input, view: View, path: bytes, entry: Entry | None, write: Write
    ) -> Iterator[Finding]:
        made = self._context.made_input(write.made, read) if read.commit is None else None
        if made is not None:
            job = write.run.job
            is_the_jobs = any(run.job_id == job for run in self._context.runs(made))
            is_reused = any(run.job_id == job for run in self.runs_behind(read.repo, entry))
            is_reused = is_reused and not self.is_edited_by_asker(write.made, read, view)
            if (is_the_jobs or self._has_inputs(made)) if entry is None else (is_the_jobs and is_reused):
                gone = self.file(view, path, read.content, made, is_gone=True)
                yield Finding(position, read, view, path, "stale", gone)
                return
        if entry is None and view.with_ignored and view.is_ignored(path):
            # Only the machine that has an ignored file can tell.
            whole = view.with_ignored()
            if (entry := whole.find(path)[1]) is None or whole.holds(entry, read):
                return
        change: Change = "modified" if entry else "removed"
        # Bytes that were too many to hash may have been committed since, unchanged.
        is_certain = not (read.staged_key and entry and entry.fingerprint not in view.unhashed)
        yield Finding(position, read, view, path, change, is_certain=is_certain)

    def _compare_lookups(self, scan: Scan, own: View, write: Write, span: Span) -> Iterator[Finding]:
        reads = self._context.records(write.made.holder).lookups(write.made.run_table, span)
        for position, read in enumerate(reads, span.start):
            view = self.view_of(own, write.made, write.part, read)
            if view is None or is_private(read.path):
                continue
            scan.add(position, read, read.path)
            entry = view.find(read.path, follow=bool(read.listing))[1]
            if entry is None:
                if not view.is_ignored(read.path):
                    yield Finding(position, read, view, read.path, "removed")
            elif read.listing and isinstance(entry.data, Tree):
                try:
                    if names := _names_changed(view, read, entry.data):
                        yield Finding(position, read, view, read.path, "modified", names=names)
                except (Corrupt, NotFound, ContentCollected):
                    yield Finding(position, read, view, read.path, "modified", is_certain=False)
            elif entry.data != read.target:
                yield Finding(position, read, view, read.path, "modified")


def _note(scan: Scan, finding: Finding) -> None:
    scan.findings[finding.position] = finding
    if finding.upstream is None or finding.upstream.is_stale:
        scan.count(finding)
    else:
        finding.upstream.readers.append((scan, finding))


def _own_earlier_bytes(file: File, write: Write) -> Iterator[Input]:
    for read, _ in write.reads_of(file.view.repo, file.path):
        is_own = read.reader in write.part.writers or nearness(write.reach, scopes_of(read)) == Nearness.OWN
        if is_own and isinstance(read, Input) and read.ref == write.part.ref:
            yield read


def _names_changed(view: View, read: Lookup, now: Tree) -> list[tuple[bytes, bool]]:
    assert read.listing is not None
    changed = []
    for name, is_there in view.names_changed(read.listing, now):
        path = join_path(read.path, name)
        if name.startswith(read.prefix) and not is_private(name) and not view.is_ignored(path):
            changed.append((path, is_there))
    return [] if changed and is_import_scan(view.reader, read) else changed
