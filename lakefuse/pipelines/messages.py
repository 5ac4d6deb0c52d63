"""What workers and daemons tell each other. None of it is stored, and none of it is file content."""

from typing import Annotated

import msgspec

from lakefuse.objects.packs import Pack
from lakefuse.pipelines.records import Basis, Failure, Match, RunRecord
from lakefuse.provenance.records.model import Input

WorkerId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]

TIMED_OUT = 124
"""The exit code of a job that ran out of time, as with timeout(1)."""


class PinnedCommit(msgspec.Struct, frozen=True):
    repo: str
    repo_id: str
    commit: str
    branch: str = ""


class FlushTarget(msgspec.Struct, frozen=True):
    """The commits of a flush, and how long each journal was when it began."""

    commits: tuple[PinnedCommit, ...]
    journal_lengths: dict[str, int]


class JobTurn(msgspec.Struct, frozen=True):
    repo_id: str
    turn: int


class JobSpec(msgspec.Struct, frozen=True):
    """What all the runs of a job share."""

    job_turn: JobTurn
    code: PinnedCommit
    number: int
    command: str
    inputs: dict[str, PinnedCommit]


class RunOrder(msgspec.Struct, frozen=True):
    key: bytes
    matches: tuple[Match, ...]


class Assignment(msgspec.Struct, frozen=True):
    basis: Basis
    spec: JobSpec
    runs: tuple[RunOrder, ...]
    """Those that cannot be reused."""
    retries: int
    timeout: float | None
    problem: str = ""
    """Why the job fails without running."""

    @property
    def job_turn(self) -> JobTurn:
        return self.spec.job_turn


class Poll(msgspec.Struct, frozen=True):
    worker: WorkerId
    pid: int
    renew: bool
    busy: tuple[JobTurn, ...]
    target: FlushTarget | None


class Assignments(msgspec.Struct, frozen=True):
    new: tuple[Assignment, ...]
    wanted: tuple[tuple[JobTurn, float | None], ...]
    """Each busy job that should go on, with its timeout as it is now."""


class Leaving(msgspec.Struct, frozen=True):
    worker: WorkerId


class MountInfo(msgspec.Struct, frozen=True):
    """A mount, as far as running jobs on it, or on another like it, goes."""

    daemon: int
    owner: int
    scratch: bytes
    store: str
    lake: str
    options: tuple[str, ...]


class ReadsQuery(msgspec.Struct, frozen=True):
    daemon: int
    supervisor: int


class Reads(msgspec.Struct, frozen=True):
    inputs: tuple[Input, ...] | None
    """None on a mount that records no provenance."""
    gaps: tuple[str, ...] = ()


class CopyOrder(msgspec.Struct, frozen=True):
    pin: PinnedCommit
    path: bytes
    target: bytes


class LogUpdate(msgspec.Struct, frozen=True):
    job_turn: JobTurn
    order: RunOrder
    directory: bytes | None
    """None once the run has ended."""


class Trouble(msgspec.Struct, frozen=True):
    job_turn: JobTurn
    text: str


class FinishedRun(msgspec.Struct, frozen=True):
    order: RunOrder
    directory: bytes
    """It holds `out` and `log`."""
    failure: Failure | None
    reads: Reads
    started: int
    ended: int
    unwatched: tuple[Match, ...] = ()
    """Those that it was given as copies, past the mount."""


class Upload(msgspec.Struct, frozen=True):
    spec: JobSpec
    runs: tuple[FinishedRun, ...]


class Uploaded(msgspec.Struct, frozen=True):
    runs: tuple[RunRecord, ...] = ()
    packs: tuple[Pack, ...] = ()
    reused_packs: tuple[bytes, ...] = ()


class JobReport(msgspec.Struct, frozen=True):
    job_turn: JobTurn
    basis: Basis
    number: int
    uploads: tuple[Uploaded, ...]
    """In order of attempt, so the last record of a run counts."""
    failure: Failure | None
    attempts: int
    started: int


class Landed(msgspec.Struct, frozen=True):
    summary: str | None
    """None if the job was no longer wanted."""
