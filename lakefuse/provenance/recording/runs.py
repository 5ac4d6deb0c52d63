"""Keeps the `Run` of each writing process up to date in the ledger."""

import threading
import time

from msgspec.structs import replace

from lakefuse.platform import procfs
from lakefuse.provenance.code.checkout import Exists
from lakefuse.provenance.code.inspection import CodeInspection, CodeInspector
from lakefuse.provenance.recording.commands import Describer, Description
from lakefuse.provenance.recording.ledger import RUNS, Ledger, key_of, new_id
from lakefuse.provenance.recording.process_tree import Process
from lakefuse.provenance.records.model import Run, decode, encode
from lakefuse.provenance.records.outside import Rights

_NO_GROUP = 65534


class WritingProcess:
    """A process that has opened an output. `process` is None if it is unknown."""

    def __init__(self, process: Process | None, uid: int) -> None:
        self.process = process
        self.uid = uid
        self.run = new_id()
        self.rechecks = 0
        self.inspection: CodeInspection | None = None
        self.inspected: list[procfs.ProcessView] = []
        self.described: tuple[object, ...] | None = None
        self.fresh: tuple[tuple[int, int, str], bytes] | None = None
        """The notes of the last file that it started, and when they held: the next may share them."""


class Runs:
    """Call with `lock` held, but for `finished`."""

    def __init__(self, ledger: Ledger, describer: Describer, lock: threading.RLock, exists: Exists) -> None:
        self._ledger = ledger
        self._describer = describer
        self._lock = lock
        self._code = CodeInspector(self._on_inspected, exists)
        self._waiting: dict[int, tuple[CodeInspection, Description]] = {}

    def close(self) -> None:
        self._waiting.clear()
        self._code.close()

    def step_id(self, process: Process) -> bytes:
        return process.job.id.to_bytes(8) + self._describer.step_of(process).number.to_bytes(8)

    def describe(self, writer: WritingProcess) -> None:
        process = writer.process
        state: tuple[object, ...] = ()
        if process is not None:
            state = (process.view, process.job.revision, *(pipe.source for pipe in process.input_pipes))
        if writer.described != state:
            self._describe(writer)
            writer.described = state

    def _describe(self, writer: WritingProcess) -> None:
        process = writer.process
        run_id = writer.run.to_bytes(8)
        if process is None:
            self._put(writer.run, self._describer.unknown(run_id, writer.uid))
            return
        described = self._describer.describe(run_id, process, writer.uid)
        run, told = described.run, described.instructions
        views = [program.view for program in described.programs]
        if told.code_of is None and views != writer.inspected:
            # A fast process has gone by now, and then its group is not known.
            rights = Rights(writer.uid, *procfs.groups_of(process.facts.pid) or (_NO_GROUP, ()))
            writer.inspection = self._code.ask(process.job.id, described.programs, rights)
            writer.inspected = views
        if told.code_of is not None:
            run = _with_code_of(run, told.code_of)
        elif writer.inspection is not None and writer.inspection.done.is_set():
            run = _completed(writer.inspection, described)
        elif writer.inspection is not None:
            self._waiting[writer.run] = writer.inspection, described
        self._put(writer.run, run)

    def finished(self, run: int, deadline: float) -> Run | None:
        """The run, once its code has been inspected or `time.monotonic` has reached the deadline."""
        waiting = self._waiting.get(run)
        if waiting is not None and waiting[0].done.wait(max(0, deadline - time.monotonic())):
            return _completed(*waiting)
        return self._get(run)

    def _on_inspected(self, inspection: CodeInspection) -> None:
        with self._lock:
            inspection.done.set()
            for number in [number for number, (asked, _) in self._waiting.items() if asked is inspection]:
                self._put(number, _completed(*self._waiting[number]))
                del self._waiting[number]

    def _get(self, number: int) -> Run | None:
        stored = self._ledger.get(key_of(RUNS, number))
        return decode(stored, Run) if stored else None

    def _put(self, number: int, run: Run) -> None:
        self._ledger.put(key_of(RUNS, number), encode(run))


def _completed(inspection: CodeInspection, described: Description) -> Run:
    run, programs, instructions = described
    return inspection.added_to(run, programs, lake_is_current=not instructions.is_rerun)


def _with_code_of(run: Run, other: Run) -> Run:
    return replace(run, code_version=other.code_version, code_dirty=other.code_dirty, code=other.code)
