"""Storing what runs left on this machine: their files, their provenance and the end of their logs."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import StoreError
from lakefuse.history.diff import walk
from lakefuse.history.events import Access
from lakefuse.history.links import resolve
from lakefuse.lake.lake import Lake
from lakefuse.names import CONTROL_DIRECTORY, is_within, join_path, show_path
from lakefuse.objects import trees
from lakefuse.objects.chunks import PlainBytes, write_content
from lakefuse.objects.model import EMPTY_TREE, Content, Entry, Tree, Writer, Xattrs
from lakefuse.pipelines import failed_reads
from lakefuse.pipelines.matching import JobCannotRun
from lakefuse.pipelines.messages import FinishedRun, JobSpec, Upload, Uploaded
from lakefuse.pipelines.records import Failure, Match, OtherRead, RunRecord
from lakefuse.platform import disk
from lakefuse.provenance.recording.redaction import redact
from lakefuse.provenance.records import declared
from lakefuse.provenance.records.model import Gap, Input, Run

LOG_BYTES = 256 << 10


def provenance_run(caller: Caller, command: str, code: str, started: int, ended: int) -> Run:
    words = tuple(word.encode() for word in redact(["sh", "-c", command]))
    host = caller.committer.rpartition("@")[2]
    return Run(os.urandom(8), words, caller.login, host, started=started, ended=ended, code_version=code)


def upload(lake: Lake, caller: Caller, batch: Upload) -> Uploaded:
    """Nothing of it is part of the repo until the job's entry names the packs."""
    repo = lake.store.repo_by_id(batch.spec.code.repo_id)
    repo.refresh()
    with repo.writer() as writer:
        runs = [_store(lake, caller, writer, batch.spec, ran, repo.state.access) for ran in batch.runs]
        return Uploaded(tuple(runs), tuple(writer.flush()), tuple(writer.reused))


def end_of_log(directory: bytes, length: int) -> bytes:
    try:
        with open(directory + b"/log", "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - length, 0))
            return file.read(length)
    except FileNotFoundError:
        return b""


def _store(
    lake: Lake, caller: Caller, writer: Writer, spec: JobSpec, ran: FinishedRun, owner: Access
) -> RunRecord:
    log = writer.put_meta(tail) if (tail := end_of_log(ran.directory, LOG_BYTES)) else b""
    record = RunRecord(ran.order.key, ran.order.matches, spec.number, failure=ran.failure, log=log)
    # Reads are recorded where the files really are.
    order = replace(ran.order, matches=_resolved(lake, spec, ran.order.matches))
    ran = replace(ran, order=order, unwatched=_resolved(lake, spec, ran.unwatched))
    if problem := _read_problem(lake, spec, ran):
        return replace(record, failure=Failure(problem, ran.failure.exit_code if ran.failure else None))
    if ran.failure is not None:
        return record
    inputs, others = [], []
    unwatched = ran.order.matches if ran.reads.inputs is None else ran.unwatched
    for read in (*_matched_files(lake, spec, unwatched), *(ran.reads.inputs or ())):
        if name := _input_of(spec, ran, read):
            read = replace(read, ref=spec.inputs[name].branch)
        else:
            content = read.content.id if read.commit and read.content else None
            others.append(OtherRead(read.repo, read.ref, read.path, read.commit, content))
        inputs.append(read)
    gaps = (Gap.UNRECORDED,) if ran.reads.inputs is None else ran.reads.gaps
    run = provenance_run(caller, spec.command, spec.code.commit, ran.started, ran.ended)
    output = _OutputTree(writer, ran.directory, declared.write_run(writer.put_meta, run, inputs, gaps), owner)
    try:
        return replace(record, output=output.tree(), others=tuple(others))
    except JobCannotRun as error:
        return replace(record, failure=Failure(error.message))


def _resolved(lake: Lake, spec: JobSpec, matches: Sequence[Match]) -> tuple[Match, ...]:
    def real(match: Match) -> Match:
        repo = lake.store.repo_by_id((pin := spec.inputs[match.input]).repo_id)
        found = resolve(repo.objects, lake.resolve(repo, pin.commit).root, match.path)
        return replace(match, path=found[0]) if found else match

    return tuple(real(match) if b"/" in match.path else match for match in matches)


def _read_problem(lake: Lake, spec: JobSpec, ran: FinishedRun) -> str | None:
    """Why the mount could not give the run what it asked for. Raises if that may pass by itself."""
    if not (failures := failed_reads.since(ran.started)):
        return None
    opened = {(read.repo, read.ref, read.path) for read in ran.reads.inputs or ()}
    refs = {one[:2] for one in opened}
    is_known = ran.reads.inputs is not None and not set(ran.reads.gaps) - {Gap.UNCOMMITTED}
    given = [(spec.inputs[match.input], match.path) for match in ran.order.matches]
    for failed, cause in sorted(failures.items(), key=lambda failure: failure[1].may_pass):
        paths = [path for pin, path in given if (pin.repo_id, pin.commit) == failed[:2]]
        is_touched = any(is_within(failed.path, path) for path in paths)
        if failed.is_directory:
            is_touched |= any(is_within(path, failed.path) for path in paths) if paths else failed[:2] in refs
        else:
            is_touched = failed[:3] in opened or (is_touched and not is_known)
        if is_touched:
            place = show_path(join_path(lake.store.ids[failed.repo].encode(), failed.path).rstrip(b"/"))
            if cause.may_pass:
                raise StoreError(f"a run could not read {place}: {cause.text}")
            return f"it could not read {place}: {cause.text}"
    return None


def _input_of(spec: JobSpec, ran: FinishedRun, read: Input) -> str | None:
    for match in ran.order.matches:
        pin = spec.inputs[match.input]
        if (pin.repo_id, pin.commit) == (read.repo, read.ref) and is_within(read.path, match.path):
            return match.input
    return None


def _matched_files(lake: Lake, spec: JobSpec, matches: Sequence[Match]) -> Iterator[Input]:
    """All that a run was given, where no mount watched what it read."""
    for match in matches:
        pin = spec.inputs[match.input]
        repo = lake.store.repo_by_id(pin.repo_id)
        commit = lake.resolve(repo, pin.commit)
        if top := trees.find(repo.objects, commit.root, match.path):
            for path, entry in walk(repo.objects, top, match.path):
                if isinstance(entry.data, Content):
                    yield Input(repo.id, commit.id, path, entry.data, entry.origin, pin.commit)


class _OutputTree:
    def __init__(self, writer: Writer, directory: bytes, origin: bytes, owner: Access) -> None:
        self._writer = writer
        self._directory = directory
        self._origin = origin
        self._owner = owner

    def tree(self, path: bytes = b"") -> Tree:
        location = os.path.join(self._directory, b"out", path).rstrip(b"/")
        try:
            if not stat.S_ISDIR(os.lstat(location).st_mode):
                raise JobCannotRun("it replaced $LAKEFUSE_OUT by something that is not a directory")
            entries = {name: self._entry(join_path(path, name)) for name in os.listdir(location)}
        except (PermissionError, FileNotFoundError) as error:
            raise JobCannotRun(f"its output cannot be read: {error}") from None
        except (OSError, RecursionError) as error:
            if isinstance(error, OSError) and error.errno != errno.ENAMETOOLONG:
                raise
            raise JobCannotRun("its output has a path that is too long or too deep") from None
        return trees.update(self._writer, EMPTY_TREE, entries)

    def _entry(self, path: bytes) -> Entry:
        location = os.path.join(self._directory, b"out", path)
        status = os.lstat(location)
        data: Content | Tree | bytes
        if path == CONTROL_DIRECTORY:
            raise JobCannotRun(f"it wrote {show_path(path)}, which is the name of a ref's control directory")
        if stat.S_ISDIR(status.st_mode):
            data = self.tree(path)
        elif stat.S_ISREG(status.st_mode):
            data = self._content(location, status.st_size)
        elif not stat.S_ISLNK(status.st_mode):
            raise JobCannotRun(f"its output {show_path(path)} is not a file, a directory or a symlink")
        elif self._dangles(location, data := os.readlink(location)):
            raise JobCannotRun(f"its output {show_path(path)} links into the run's own directory; copy it")
        return Entry(
            os.path.basename(path), status.st_mode, data, min(status.st_mtime_ns, 2**63 - 1),
            self._owner.uid, self._owner.gid, () if isinstance(data, bytes) else _xattrs(location),
            self._origin if isinstance(data, Content) else b"",
        )  # fmt: skip

    def _dangles(self, link: bytes, target: bytes) -> bool:
        """Whether it leads to something that ends with the run."""
        reached = os.path.normpath(os.path.join(os.path.dirname(link), target))
        parts = [b""] if os.path.isabs(target) else [b"/in", b"/work"]
        return any(is_within(reached, self._directory + part) for part in parts)

    def _content(self, location: bytes, size: int) -> Content:
        with open(location, "rb", buffering=0) as file:
            return write_content(self._writer, PlainBytes(size, lambda at, n: os.pread(file.fileno(), n, at)))


def _xattrs(location: bytes) -> Xattrs:
    return tuple(one for one in disk.user_xattrs(location) if not one[0].startswith(b"user.lakefuse."))
