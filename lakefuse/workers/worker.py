"""The worker: it asks its mount for jobs, has their runs done, and reports how each job ended."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from types import NoneType
from typing import Protocol

from lakefuse.errors import AccessDenied, Busy, Corrupt, LakeError, NoSpace, StoreError
from lakefuse.objects.writer import PacksCollected
from lakefuse.pipelines import claims, messages
from lakefuse.pipelines.messages import (
    Assignment,
    Assignments,
    JobReport,
    Landed,
    MountInfo,
    Poll,
    RunOrder,
    Trouble,
    Uploaded,
)
from lakefuse.pipelines.records import Failure, describe
from lakefuse.platform.processes import usable_processors
from lakefuse.session import Place, ask
from lakefuse.workers.batches import STOPPED, RunBatch, Signal, run_batch

_LARGEST_BATCH = 32
_GRACE_SECONDS = 10.0
"""For stopped runs to hand in their logs."""
_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 30.0


class RunsLost(LakeError):
    """The machines that took a batch kept dying, which the job itself may have caused."""

    code = "runs_lost"


class BatchRunner(Protocol):
    def slots(self) -> int:
        """How many runs can go at a time. A cluster may have none yet."""

    def signal(self) -> Signal: ...

    def submit(self, batch: RunBatch, started: Signal, stop: Signal) -> Future[Uploaded]: ...

    def check(self) -> None:
        """Raises if it can take no more runs."""

    def close(self) -> None: ...


class LocalRunner:
    """Each run is a process of its own, so the pool needs only threads to wait for them."""

    def __init__(self, mount: Place, processes: int | None = None) -> None:
        mount_info(mount)  # It refuses whoever may not run jobs.
        self._mount = mount
        self._slots = processes or usable_processors()
        self._pool = ThreadPoolExecutor(self._slots, "run")

    def slots(self) -> int:
        return self._slots

    def signal(self) -> Signal:
        return threading.Event()

    def submit(self, batch: RunBatch, started: Signal, stop: Signal) -> Future[Uploaded]:
        # The mount may have been started again since the last batch.
        return self._pool.submit(
            lambda: run_batch(self._mount, mount_info(self._mount), batch, started, stop)
        )

    def check(self) -> None:
        pass

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def mount_info(mount: Place) -> MountInfo:
    info = ask(MountInfo, mount, "worker_mount")
    if info.owner != os.geteuid():
        raise AccessDenied(
            f"jobs run only as the mount's owner, who has the uid {info.owner}", hint="run this as that user"
        )
    return info


class _JobDriver:
    """Sees one job through its attempts."""

    def __init__(self, mount: Place, runner: BatchRunner, job: Assignment) -> None:
        self.job = job
        self.timeout = job.timeout
        self.cancelled = threading.Event()
        self._mount = mount
        self._runner = runner
        self._uploads: list[Uploaded] = []
        self._started = time.time_ns()
        self._attempts = 0
        self._failure = Failure(job.problem) if job.problem else None

    def run(self) -> str | None:
        """After an error it can be called again, and goes on with the runs that are left."""
        job = self.job
        while (left := self._left()) and self._attempts <= job.retries and not self.cancelled.is_set():
            self._failure = self._attempt(left, is_last=self._attempts == job.retries)
            self._attempts += 1
        if self.cancelled.is_set():
            return None
        failure = self._failure if left or job.problem else None
        report = JobReport(
            job.job_turn, job.basis, job.spec.number, tuple(self._uploads), failure, self._attempts or 1,
            self._started,
        )  # fmt: skip
        return ask(Landed, self._mount, "worker_finish", report).summary

    def post_trouble(self, text: str) -> None:
        with suppress(LakeError):
            ask(NoneType, self._mount, "worker_trouble", Trouble(self.job.job_turn, text))

    def _left(self) -> list[RunOrder]:
        done = {run.key for upload in self._uploads for run in upload.runs if run.failure is None}
        return [order for order in self.job.runs if order.key not in done]

    def _attempt(self, runs: Sequence[RunOrder], is_last: bool) -> Failure | None:
        runner, origin = self._runner, bytes(self._mount.mountpoint)
        if not (slots := runner.slots()):
            self.post_trouble("the Dask cluster had no workers when the job began")
        size = min(max(len(runs) // (4 * (slots or 1)), 1), _LARGEST_BATCH)
        started, stop = runner.signal(), runner.signal()
        waiting = {
            runner.submit(
                RunBatch(self.job.spec, tuple(runs[at : at + size]), is_last, origin), started, stop
            )
            for at in range(0, len(runs), size)
        }
        failure, begun, earlier = None, None, len(self._uploads)
        try:
            while waiting and not (failure and is_last) and not self.cancelled.is_set():
                # Time spent in the queue, behind other jobs, is not held against it.
                begun = begun or (time.monotonic() if started.is_set() else None)
                if begun and self.timeout and time.monotonic() - begun > self.timeout:
                    failure = Failure(f"it timed out after {self.timeout:g}s", messages.TIMED_OUT)
                    break
                ended, waiting = wait(waiting, 0.1, FIRST_COMPLETED)
                for future in ended:
                    found = self._collect(future)
                    failure = failure or found
        finally:
            if waiting:
                stop.set()
                ended, waiting = wait(waiting, _GRACE_SECONDS)
                self._uploads += [future.result() for future in ended if not future.exception()]
            for future in waiting:
                future.cancel()
        if failure and not failure.log and failure.exit_code == messages.TIMED_OUT:
            stopped = (run for one in self._uploads[earlier:] for run in one.runs if run.failure == STOPPED)
            return Failure(failure.reason, failure.exit_code, next((run.log for run in stopped), b""))
        return failure

    def _collect(self, future: Future[Uploaded]) -> Failure | None:
        try:
            upload = future.result()
        except LakeError as error:
            if error.code not in ("runs_lost", "cannot_run"):
                raise
            return Failure(error.message)
        self._uploads.append(upload)
        for run in upload.runs:
            if run.failure is not None:
                reason = f"the run for {describe(run.matches)} failed: {run.failure.reason}"
                return Failure(reason, run.failure.exit_code, run.log)
        return None


class Worker:
    """With a `target` it does only what that flush needs, and ends at the first trouble."""

    def __init__(
        self,
        mount: Place,
        runner: BatchRunner,
        tell: Callable[[str], None],
        target: messages.FlushTarget | None = None,
    ) -> None:
        self._is_stopping = False
        self._mount = mount
        self._runner = runner
        self._tell = tell
        self._target = target
        self._id = os.urandom(16).hex()
        self._renewed = float("-inf")
        self._drivers: dict[_JobDriver, Future[None]] = {}

    def stop(self) -> None:
        """Safe in a signal handler. The jobs under way are left to the next worker."""
        self._is_stopping = True

    def serve(self) -> None:
        with ThreadPoolExecutor(256, "job") as threads:
            try:
                while not self._is_stopping:
                    try:
                        self._poll(threads)
                    except (StoreError, NoSpace, Busy) as error:
                        if self._target is not None:
                            raise
                        self._tell(f"trying again: {error}")
                        time.sleep(_PAUSE_SECONDS)
            finally:
                for driver in self._drivers:
                    driver.cancelled.set()
                threads.shutdown()
                self._runner.close()
                with suppress(LakeError):
                    ask(NoneType, self._mount, "worker_leave", messages.Leaving(self._id))

    def _poll(self, threads: ThreadPoolExecutor) -> None:
        for driver in [driver for driver, future in self._drivers.items() if future.done()]:
            self._drivers.pop(driver).result()
        self._runner.check()
        now = time.monotonic()
        renew = now - self._renewed > claims.RENEW_SECONDS
        busy = tuple(driver.job.job_turn for driver in self._drivers)
        asked = Poll(self._id, os.getpid(), renew, busy, self._target)
        orders = ask(Assignments, self._mount, "worker_poll", asked)
        self._renewed = now if renew else self._renewed
        timeouts = dict(orders.wanted)
        for driver in self._drivers:
            if driver.job.job_turn in timeouts:
                driver.timeout = timeouts[driver.job.job_turn]
            else:
                driver.cancelled.set()
        for job in orders.new:
            driver = _JobDriver(self._mount, self._runner, job)
            self._drivers[driver] = threads.submit(self._drive, driver)

    def _drive(self, driver: _JobDriver) -> None:
        name, pause = driver.job.spec.code.repo, _PAUSE_SECONDS
        while not driver.cancelled.is_set():
            try:
                if summary := driver.run():
                    self._tell(f"{name}: {summary}")
                return
            except (LakeError, OSError) as error:
                # The job is not at fault, so it stays next, and keeps its attempts.
                if self._target is not None and not isinstance(error, PacksCollected):
                    raise
                self._tell(f"{name}: job {driver.job.spec.number} will start again: {error}")
                driver.post_trouble(f"it had to start again: {error}")
                driver.cancelled.wait(pause)
                if isinstance(error, PacksCollected | Corrupt):
                    return  # What was uploaded is of no use, so the next poll starts afresh.
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
