"""Keeps the `Run` of each writing process up to date in the ledger."""

import threading
import time

from msgspec.structs import replace

from lakefuse.platform import procfs
from lakefuse.provenance.recording.checkout import Exists, GitQuery, GitReader, Rights
from lakefuse.provenance.recording.commands import Describer, code_directories
from lakefuse.provenance.recording.ledger import RUNS, Ledger, key_of, new_id
from lakefuse.provenance.recording.process_tree import Process
from lakefuse.provenance.records.model import Run, decode, encode


class WritingProcess:
    """A process that has opened an output. `process` is None if it is unknown."""

    def __init__(self, process: Process | None, uid: int) -> None:
        self.process = process
        self.uid = uid
        self.run = new_id()
        self.looks = 0
        self.described: tuple[object, ...] | None = None
        self.fresh: tuple[tuple[int, int, str], bytes] | None = None
        """The notes of the last file that it started, and when they held: the next may share them."""


class Runs:
    """Call with `lock` held, but for `finished`."""

    def __init__(self, ledger: Ledger, describer: Describer, lock: threading.RLock, exists: Exists) -> None:
        self._ledger = ledger
        self._describer = describer
        self._lock = lock
        self._git = GitReader(self._answered, exists)
        self._recent: dict[tuple[int, int, tuple[bytes, ...]], GitQuery] = {}
        self._waiting: dict[int, GitQuery] = {}

    def close(self) -> None:
        self._waiting.clear()
        self._git.close()

    def tick(self) -> None:
        self._recent = {key: asked for key, asked in self._recent.items() if not asked.answered.is_set()}

    def describe(self, writer: WritingProcess) -> None:
        process = writer.process
        state: tuple[object, ...] = ()
        if process is not None:
            state = (process.view, process.job.revision, *(pipe.source for pipe in process.input_pipes))
        if writer.described == state:
            return
        self._describe(writer)
        writer.described = state

    def _describe(self, writer: WritingProcess) -> None:
        process = writer.process
        run_id = writer.run.to_bytes(8)
        if process is None:
            self._put(writer.run, self._describer.unknown(run_id, writer.uid))
            return
        run = self._describer.describe(run_id, process, writer.uid)
        query = self._ask_git(process, writer.uid)
        if query is None:
            earlier = self._get(writer.run) or run
            run = replace(run, code_version=earlier.code_version, code_dirty=earlier.code_dirty)
        elif query.answered.is_set():
            run = _with_code(run, query)
        else:
            self._waiting[writer.run] = query
        self._put(writer.run, run)

    def finished(self, run: int, deadline: float) -> Run | None:
        """The run, once git has answered or `time.monotonic` has reached the deadline."""
        query = self._waiting.get(run)
        if query is not None:
            query.answered.wait(max(0, deadline - time.monotonic()))
        found = self._get(run)
        return _with_code(found, query) if found and query else found

    def _ask_git(self, process: Process, uid: int) -> GitQuery | None:
        directories = code_directories(process.view)
        key = (process.job.id, uid, directories)
        if key not in self._recent:
            groups = procfs.groups_of(process.facts.pid)
            if groups is None or not directories:
                return None
            self._recent[key] = GitQuery(directories, Rights(uid, *groups))
            self._git.ask(self._recent[key])
        return self._recent[key]

    def _answered(self, query: GitQuery) -> None:
        with self._lock:
            query.answered.set()
            for number in [number for number, asked in self._waiting.items() if asked is query]:
                if query.version and (run := self._get(number)):
                    self._put(number, _with_code(run, query))
                del self._waiting[number]

    def _get(self, number: int) -> Run | None:
        stored = self._ledger.get(key_of(RUNS, number))
        return decode(stored, Run) if stored else None

    def _put(self, number: int, run: Run) -> None:
        self._ledger.put(key_of(RUNS, number), encode(run))


def _with_code(run: Run, query: GitQuery) -> Run:
    version = query.version
    return replace(run, code_version=version.commit, code_dirty=version.dirty) if version else run
