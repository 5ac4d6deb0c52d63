"""What the queries answer. The field names are those of the JSON."""

from typing import Literal

import msgspec

from lakefuse.names import path_to_json
from lakefuse.provenance.queries.stale_answers import State
from lakefuse.provenance.records.model import Code, Gap, Run
from lakefuse.units import format_time

Level = Literal["file", "directory", "commit", "repo"]
Via = Literal["process", "job"]
LookupKind = Literal["listing", "symlink"]

_REASONS: dict[str, str] = {
    Gap.UNKNOWN_PROCESS: "the mount could not see a process that took part",
    Gap.RESTART: "the daemon restarted while the job ran, so its earlier reads are not listed",
    Gap.FORGOTTEN: "the job's relatives read more than the mount keeps for it",
    Gap.UNCOMMITTED: "an input had not been committed, so its bytes may not be there to read again",
    Gap.UNRECORDED: "some bytes have no record: they were imported, or written while provenance was off",
    Gap.FAULT: "recording failed during the job, as it does when the disk is full; see the daemon's log",
    Gap.COLLECTED: "garbage collection or a purge has removed an input's bytes",
    Gap.DELETED: "an input's repo has been deleted",
}


class Reason(msgspec.Struct, frozen=True):
    code: str
    message: str

    @staticmethod
    def of(gap: str) -> "Reason":
        return Reason(str(gap), _REASONS.get(gap, "a later version of lakefuse gave this reason"))


class HashedFile(msgspec.Struct, frozen=True):
    path: str
    hash: str | None

    @staticmethod
    def of(path: bytes, found: str) -> "HashedFile | None":
        return HashedFile(text(path), found or None) if path else None


class RunAnswer(msgspec.Struct, frozen=True):
    id: str
    command: tuple[str, ...]
    job_command: str | None
    user: str
    host: str
    directory: str | None
    started: str
    ended: str
    code_version: str | None
    code_dirty: bool | None
    code_uncertain: bool = False
    step_command: str | None = None
    script: HashedFile | None = None
    interpreter: str | None = None
    lock_file: HashedFile | None = None
    outside_inputs: tuple[HashedFile, ...] = ()

    @staticmethod
    def of(run: Run, *, program_only: bool = False) -> "RunAnswer":
        """`program_only` is for a caller from whom an input is hidden: the arguments may name it."""
        code, step = run.code or Code(), run.step.script if run.step else b""
        named, outside = (Code(), ()) if program_only else (code, run.outside)
        return RunAnswer(
            id=run.id.hex(),
            command=tuple(text(word) for word in run.command[: 1 if program_only else None]),
            job_command=text(run.script) if run.script and not program_only else None,
            user=run.user,
            host=run.host,
            directory=text(run.directory) if run.directory and not program_only else None,
            started=_time(run.started),
            ended=_time(run.ended),
            code_version=run.code_version,
            code_dirty=run.code_dirty,
            code_uncertain=code.uncertain,
            step_command=None if program_only else text(step or run.script) or None,
            script=HashedFile.of(named.script, named.script_hash),
            interpreter=text(named.interpreter) or None,
            lock_file=HashedFile.of(named.lock_file, named.lock_hash),
            outside_inputs=tuple(HashedFile(text(file.path), file.hash or None) for file in outside),
        )


class FileAnswer(msgspec.Struct, frozen=True):
    repo: str
    commit: str | None
    path: str
    content_id: str | None
    stale: bool

    def identity(self) -> tuple[str, str, str | None]:
        """The same wherever a graph meets these bytes, through whichever commit they were read."""
        return self.repo, self.path, self.content_id


class InputFile(FileAnswer, frozen=True):
    via: Via
    depth: int


class OutputFile(FileAnswer, frozen=True):
    current: bool
    depth: int
    branches: tuple[str, ...] = ()
    """Those whose heads hold these bytes at this path, with main first. For a staged file, its branch."""
    state: State | None = None


class LookupAnswer(msgspec.Struct, frozen=True):
    repo: str
    path: str
    kind: LookupKind
    stale: bool


class StepAnswer(msgspec.Struct, frozen=True):
    runs: tuple[RunAnswer, ...]
    inputs: tuple[InputFile, ...]
    outputs: tuple[FileAnswer, ...]


class CommitName(msgspec.Struct, frozen=True, order=True):
    repo: str
    commit: str


class Provenance(msgspec.Struct, frozen=True):
    level: Level
    repo: str
    path: str
    commit: str | None
    complete: bool
    reasons: tuple[Reason, ...]
    runs: tuple[RunAnswer, ...]
    inputs: tuple[InputFile, ...]
    commits: tuple[CommitName, ...]
    repos: tuple[str, ...]
    hidden: int
    steps: tuple[StepAnswer, ...] | msgspec.UnsetType = msgspec.UNSET
    state: State | None = None
    """The worst that `stale` says of these files."""
    lookups: tuple[LookupAnswer, ...] = ()


class Impact(msgspec.Struct, frozen=True):
    level: Level
    repo: str
    path: str
    outputs: tuple[OutputFile, ...]
    commits: tuple[CommitName, ...]
    repos: tuple[str, ...]
    hidden: int
    steps: tuple[StepAnswer, ...] | msgspec.UnsetType = msgspec.UNSET


def text(raw: bytes) -> str:
    return path_to_json(raw) if raw else ""


def _time(nanoseconds: int) -> str:
    return format_time(min(max(nanoseconds, 0), 2**63))[:19] + "Z"
