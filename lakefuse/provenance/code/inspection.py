"""The code behind a run: its checkout, scripts, interpreter and lock file, inspected in the background."""

import logging
import os
import posixpath
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from lakefuse.errors import as_lake_error
from lakefuse.platform import procfs
from lakefuse.platform.procfs import ProcessView
from lakefuse.provenance.code import programs
from lakefuse.provenance.code.checkout import Checkout, Exists, find_checkout
from lakefuse.provenance.records.model import Code, OutsideFile, Run
from lakefuse.provenance.records.outside import Rights, hash_of, stamps

log = logging.getLogger(__name__)

_START_SLACK_NS = 10_000_000
"""The kernel rounds a process's start down to this."""
_PAUSE = 0.2
"""Between two inspections for one job, so that a loop of short commands does not keep git running."""


class Program(NamedTuple):
    """A process that had a part in a run."""

    view: ProcessView
    started_ns: int
    is_above_step: bool


class _Subject(NamedTuple):
    job: int
    rights: Rights
    directories: tuple[bytes, ...]
    scripts: tuple[tuple[bytes, ...], ...]
    interpreters: tuple[bytes, ...]
    lock_names: tuple[bytes, ...]


class CodeInspection:
    """It is shared by the processes of a job that had started before it began."""

    def __init__(self, subject: _Subject) -> None:
        self.subject = subject
        self.done = threading.Event()
        self.checkout: Checkout | None = None
        self.files: dict[bytes, OutsideFile] = {}
        self.interpreter = self.lock_file = b""

    def make(self, exists: Exists) -> None:
        subject = self.subject
        candidates = [path for paths in subject.scripts for path in paths]
        locks = list(_lock_paths(subject, exists))
        present = stamps([*candidates, *subject.interpreters, *locks], subject.rights)

        def first(paths: Sequence[bytes]) -> bytes:
            return next((path for path in paths if path in present and present[path].is_file), b"")

        self.interpreter, self.lock_file = first(subject.interpreters), first(locks)
        scripts = [path for path in map(first, subject.scripts) if path]
        wanted = filter(None, [*scripts, self.lock_file])
        hashes = {path: hash_of(path, present[path], subject.rights) for path in wanted}
        self.files = {
            path: OutsideFile(path, hashes[path], stamp.changed_ns)
            for path, stamp in stamps(hashes, subject.rights).items()
            if hashes[path]
        }
        self.checkout = find_checkout(subject.directories, subject.rights, exists, *scripts[:1])

    def added_to(self, run: Run, ran: Sequence[Program], *, lake_is_current: bool) -> Run:
        """`lake_is_current` is false in a rerun, whose paths in the lake lead elsewhere than the daemon's."""
        main = _main(ran)
        version = self.checkout.version_at(main.started_ns + _START_SLACK_NS) if self.checkout else None
        if version is not None:
            run = replace(run, code_version=version.commit, code_dirty=version.dirty)
        code = Code(uncertain=bool(version and version.uncertain))
        if not run.directory:
            # The mount records names only.
            return replace(run, code=code)
        scripts = list(self._scripts(ran))
        outside = {file.path: file for file in reversed(scripts) if not _in_lake(file.path, run)}
        if scripts:
            known = lake_is_current or scripts[0].path in outside
            script_hash, uncertain = scripts[0].hash if known else "", known and not scripts[0].hash
            code = Code(scripts[0].path, script_hash, uncertain=code.uncertain or uncertain)
        if lock := self._as_started(self.lock_file, main):
            code = replace(code, lock_file=lock.path, lock_hash=lock.hash)
        outside.update((file.path, file) for file in run.outside)
        return replace(run, code=replace(code, interpreter=self.interpreter), outside=tuple(outside.values()))

    def _scripts(self, ran: Sequence[Program]) -> Iterator[OutsideFile]:
        for program in ran:
            found = (self._as_started(path, program) for path in programs.script_paths(program.view))
            if file := next(filter(None, found), None):
                yield replace(file, is_above_step=program.is_above_step)

    def _as_started(self, path: bytes, program: Program) -> OutsideFile | None:
        file = self.files.get(path)
        has_changed = file is not None and file.changed_ns > program.started_ns + _START_SLACK_NS
        return replace(file, hash="") if file and has_changed else file


def _in_lake(path: bytes, run: Run) -> bool:
    return bool(run.mountpoint) and path.startswith(run.mountpoint + b"/")


def _main(ran: Sequence[Program]) -> Program:
    return next((program for program in ran if programs.script_paths(program.view)), ran[0])


def _subject_of(job: int, ran: Sequence[Program], rights: Rights) -> _Subject:
    view = _main(ran).view
    scripts = tuple(filter(None, (programs.script_paths(program.view) for program in ran)))
    return _Subject(
        job, rights, programs.code_directories(view), scripts, programs.interpreter_paths(view),
        tuple(programs.lock_names(view)),
    )  # fmt: skip


def with_own_code(run: Run, argv: Sequence[bytes]) -> Run:
    """For a run of this very process."""
    facts = procfs.facts(os.getpid())
    started = time.time_ns() - (procfs.since_boot() - facts.start) if facts else run.started
    view = ProcessView(tuple(argv), run.directory, environment=b"PATH=" + os.environb.get(b"PATH", b""))
    ran = [Program(view, started, is_above_step=False)]
    inspection = CodeInspection(
        _subject_of(0, ran, Rights(os.geteuid(), os.getegid(), tuple(os.getgroups())))
    )
    inspection.make(os.path.lexists)
    return inspection.added_to(run, ran, lake_is_current=True)


def _lock_paths(subject: _Subject, exists: Exists) -> Iterator[bytes]:
    """Nearest first, up to the top of the checkout."""
    for directory in subject.directories if subject.lock_names else ():
        while directory.strip(b"/"):
            yield from filter(exists, (posixpath.join(directory, name) for name in subject.lock_names))
            directory = b"" if exists(directory + b"/.git") else posixpath.dirname(directory)


class CodeInspector:
    """Makes inspections one after another on a thread, and reports each to `on_done`."""

    def __init__(self, on_done: Callable[[CodeInspection], None], exists: Exists) -> None:
        self._on_done = on_done
        self._exists = exists
        self._changed = threading.Condition()
        self._waiting: dict[_Subject, CodeInspection] = {}
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def ask(self, job: int, ran: Sequence[Program], rights: Rights) -> CodeInspection:
        """`ran` starts with the writer, and goes on to the processes above it."""
        subject = _subject_of(job, ran, rights)
        with self._changed:
            inspection = self._waiting.setdefault(subject, CodeInspection(subject))
            self._changed.notify()
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="code version", daemon=True)
            self._thread.start()
        return inspection

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _serve(self) -> None:
        recent: deque[tuple[float, _Subject]] = deque()
        while True:
            with self._changed:
                while recent and recent[0][0] < time.monotonic() - _PAUSE:
                    recent.popleft()
                resting = {subject for _, subject in recent}
                subject = next((one for one in self._waiting if one not in resting), None)
                if self._is_closed:
                    return
                if subject is None:
                    self._changed.wait(_PAUSE / 4 if self._waiting else None)
                    continue
                inspection = self._waiting.pop(subject)
            try:
                try:
                    inspection.make(self._exists)
                finally:
                    self._on_done(inspection)
            except Exception as error:
                log.warning("a job's code version was not recorded: %s", as_lake_error(error))
            recent.append((time.monotonic(), subject))
