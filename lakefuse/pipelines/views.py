"""Pipelines, jobs and logs as commands and pages show them. The field names are those of the JSON."""

import msgspec

from lakefuse.names import show_text
from lakefuse.units import counted

_LOG_LINES = 20
_LOG_CHARACTERS = 4000


def safe_lines(text: str) -> list[str]:
    return [show_text(line.expandtabs()) for line in text.splitlines()]


def tail(text: str) -> str:
    return "".join(text[-_LOG_CHARACTERS:].splitlines(keepends=True)[-_LOG_LINES:])


class JobInput(msgspec.Struct, frozen=True):
    name: str
    repo: str
    commit: str | None


class JobName(msgspec.Struct, frozen=True):
    pipeline: str
    job: int


class JobView(msgspec.Struct, frozen=True):
    job: int
    state: str
    code_version: str
    inputs: list[JobInput]
    commit: str | None
    exit_code: int | None
    reason: str | None
    skipped_for: list[str]
    ran: int
    reused: int
    attempts: int
    started: str | None
    ended: str | None
    failed_jobs: list[JobName] = []
    """Those that it was skipped for."""

    def plain(self) -> str:
        inputs = " ".join(f"{one.name}@{one.commit[:8] if one.commit else '?'}" for one in self.inputs)
        outcome = f"because {', '.join(self.skipped_for)} failed" if self.skipped_for else self.reason or ""
        if self.commit:
            outcome = f"-> {self.commit[:8]} ({self.ran} ran, {self.reused} reused)"
        line = f"job {self.job}  {self.state:<7}  code@{self.code_version[:8]} {inputs}  {outcome}"
        return show_text(line.rstrip())


class InputView(msgspec.Struct, frozen=True):
    name: str
    repo: str
    branch: str
    glob: str | None
    deleted: bool
    """Its repo or branch has gone. A new repo of the same name does not take its place."""

    def plain(self) -> str:
        return f"{self.repo}/@{self.branch}{' [deleted]' * self.deleted}"


class PipelineView(msgspec.Struct, frozen=True):
    name: str
    command: str | None
    code_version: str
    inputs: list[InputView]
    timeout: float | None
    retries: int
    state: str
    pending: int
    jobs: list[JobView]

    def plain(self) -> str:
        inputs = ", ".join(dict.fromkeys(one.plain() for one in self.inputs))
        pending = f", {self.pending} pending" if self.pending else ""
        heading = show_text(f"{self.name} <- {inputs}  ({self.state}{pending})")
        return "\n".join([heading, *(f"  {job.plain()}" for job in self.jobs)])


class Pipelines(msgspec.Struct, frozen=True):
    pipelines: list[PipelineView]
    workers: int

    def plain(self) -> str:
        if not self.pipelines:
            return "no pipelines; `lakefuse pipeline apply` adds one"
        workers = counted(self.workers, "live worker")
        return "\n".join([*(pipeline.plain() for pipeline in self.pipelines), workers])


class MatchView(msgspec.Struct, frozen=True):
    input: str
    path: str


class RunView(msgspec.Struct, frozen=True):
    name: str
    matches: list[MatchView]
    reused: bool
    exit_code: int | None
    reason: str | None
    log: str
    cut: bool = False
    """Only the end of the log was kept."""


class Logs(msgspec.Struct, frozen=True):
    pipeline: str
    job: JobView
    runs: list[RunView]

    def plain(self) -> str:
        lines = [f"{self.pipeline}: {self.job.plain()}"]
        for run in self.runs:
            if run.log or run.reason:
                remark = run.reason or (
                    "reused" if run.reused else "running" if run.exit_code is None else ""
                )
                lines.append(show_text(f"== {run.name}{remark and f' ({remark})'}"))
                lines += ["(only the end of this log was kept)"] * run.cut + safe_lines(run.log)
        return "\n".join(lines)


class Applied(msgspec.Struct, frozen=True):
    pipeline: str
    change: str
    code_version: str

    def plain(self) -> str:
        return f"{self.pipeline}: {self.change}, with its code at {self.pipeline}/@{self.code_version[:8]}"


class Changed(msgspec.Struct, frozen=True):
    pipeline: str
    message: str

    def plain(self) -> str:
        return f"{self.pipeline}: {self.message}"


class OutputCommit(msgspec.Struct, frozen=True):
    repo: str
    commit: str


class FailedStep(msgspec.Struct, frozen=True):
    pipeline: str
    job: int
    exit_code: int | None
    reason: str
    log: str
    skipped: list[str]

    def plain(self) -> str:
        code = "" if self.exit_code is None else f" with exit code {self.exit_code}"
        lines = [show_text(f"error: {self.pipeline} failed{code}: {self.reason}")]
        lines += [f"  | {line}" for line in safe_lines(self.log.removesuffix(note_in_log(self.reason)))]
        if self.skipped:
            lines.append(f"skipped because of it: {', '.join(self.skipped)}")
        return "\n".join(lines)


def note_in_log(reason: str) -> str:
    """For a failure that the command's own output cannot explain."""
    return f"lakefuse: {reason}\n"


class Flushed(msgspec.Struct, frozen=True):
    commits: list[OutputCommit]
    failed: list[FailedStep]
    skipped: list[str]

    def plain(self) -> str:
        return "\n".join(f"{one.repo}/@{one.commit}" for one in self.commits)
