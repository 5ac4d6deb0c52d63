"""Describes a writing process, with its step and its whole job as commands that can be run again."""

import os
import posixpath
import re
import shlex
import socket
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.platform import procfs
from lakefuse.platform.procfs import ProcessView
from lakefuse.provenance.code.inspection import Program
from lakefuse.provenance.code.programs import is_file, script_paths
from lakefuse.provenance.recording import supervisor
from lakefuse.provenance.recording.process_tree import Process
from lakefuse.provenance.recording.redaction import REDACTED, redact
from lakefuse.provenance.recording.steps import is_whole, step_of, with_previous_stage
from lakefuse.provenance.records.instructions import Instructions
from lakefuse.provenance.records.model import Obstacle, Run, Step

_INTERPRETER = re.compile(rb"-?(?:i?python[\d.]*|R|julia|node|irb|duckdb|(?:ba|da|z|k)?sh|fish)")
_REDACTED = os.fsencode(REDACTED)


class Description(NamedTuple):
    run: Run
    programs: list[Program]
    instructions: Instructions


class Describer:
    def __init__(self, mountpoint: bytes, names_only: bool) -> None:
        self._mountpoint = mountpoint
        self._names_only = names_only
        self._host = socket.gethostname()
        self._logins: dict[int, str] = {}

    def unknown(self, run_id: bytes, uid: int) -> Run:
        if uid not in self._logins:
            self._logins[uid] = Caller(uid, -1).login
        return Run(run_id, user=self._logins[uid], host=self._host, obstacle=Obstacle.UNSEEN)

    def describe(self, run_id: bytes, writer: Process, uid: int) -> Description:
        view, root, told = writer.view, self._root(writer), _instructions(writer)
        step = self.step_of(writer)
        run = Run(
            id=run_id,
            command=(writer.facts.name,) if self._names_only or not view.argv else _redacted(view.argv),
            user=self.unknown(run_id, uid).user,
            host=self._host,
            started=_started(writer),
            job=writer.job.id.to_bytes(8),
            obstacle=Obstacle.NAMES_ONLY,
            mountpoint=self._mountpoint,
        )
        if not self._names_only:
            run = self._with_commands(replace(run, directory=view.directory), writer, step, root, told)
        return Description(run, list(_programs(writer, step, root, self._mountpoint)), told)

    def step_of(self, writer: Process) -> Process:
        root = self._root(writer)
        return root if _instructions(writer).job_directory else step_of(writer, root, self._mountpoint)

    def _with_commands(
        self, run: Run, writer: Process, step: Process, root: Process, told: Instructions
    ) -> Run:
        stages, obstacle = self._stages(writer, root)
        script, directory = self._spell_all(stages), stages[0].directory if stages else b""
        if told.directory and (above := _supervisor(writer)) and not above.view.cut_short:
            script, directory, obstacle = _redacted(above.view.argv[-3:])[-1], told.directory, ""
        own, own_directory = b"", b""
        if told.job_directory:
            own, own_directory, script, directory = script, directory, told.job, told.job_directory
        elif step is not root and obstacle != Obstacle.KERNEL:
            stages = with_previous_stage(step)
            own, own_directory = self._spell_all(stages), stages[0].directory
        if _REDACTED in script:
            obstacle = obstacle or Obstacle.REDACTED
        higher = list(step.ancestors())
        in_job = len(higher) - sum(process.facts.name != supervisor.STEP_NAME for process in root.ancestors())
        found = Step(
            step.number, b"" if _REDACTED in own else own, own_directory,
            tuple(process.number for process in higher[:in_job]),
            tuple(process.number for process in higher[in_job:]), told.declared, told.branch_paths,
        )  # fmt: skip
        return replace(
            run,
            script=script,
            script_directory=directory,
            obstacle=obstacle,
            step=found,
            outside=told.outside,
        )

    def _stages(self, writer: Process, root: Process) -> tuple[list[ProcessView], str]:
        job = writer.job
        if job.interactive:
            return [], Obstacle.TYPED
        if any(process.is_kernel for process in (writer, *writer.ancestors())):
            return [], Obstacle.KERNEL
        stages = _in_order(job.stages.values()) if job.typed_in else with_previous_stage(root)
        if not stages or not all(map(is_whole, stages)):
            return [], Obstacle.UNSEEN
        return stages, Obstacle.TYPED if _is_prompt(stages[0]) else ""

    def _root(self, writer: Process) -> Process:
        """The job's first process. One that is older than the mount is a host for commands, not a command."""
        root = writer
        for process in writer.ancestors():
            if process.job is not writer.job or process.is_older_than_mount:
                break
            if process.facts.name not in (supervisor.NAME, supervisor.STEP_NAME):
                root = process
        return root

    def _spell_all(self, stages: list[ProcessView]) -> bytes:
        return b" | ".join(map(self._spell, stages))

    def _spell(self, stage: ProcessView) -> bytes:
        words = [_quoted(word) for word in _redacted(stage.argv)]
        stdin, stdout, stderr = stage.streams
        if is_file(stdin):
            words += [b"<", _quoted(stdin)]
        # A replay must not overwrite a log outside the lake.
        if stdout.startswith(self._mountpoint + b"/"):
            words += [b">>" if stage.appends[1] else b">", _quoted(stdout)]
        if stderr.startswith(self._mountpoint + b"/"):
            operator = b"2>>" if stage.appends[2] else b"2>"
            words += [b"2>&1"] if stderr == stdout else [operator, _quoted(stderr)]
        return b" ".join(words)


def _supervisor(process: Process) -> Process | None:
    return next((one for one in process.ancestors() if one.facts.pid == -process.job.key), None)


def _instructions(process: Process) -> Instructions:
    above = _supervisor(process)
    argv, flag = above.view.argv[:8] if above else (), supervisor.FLAG.encode()
    return Instructions.from_word(argv[argv.index(flag) + 1] if flag in argv[:-1] else b"")


def _started(process: Process) -> int:
    start = process.facts.start
    return time.time_ns() - (procfs.since_boot() - start if start else 0)


def _programs(writer: Process, step: Process, root: Process, mountpoint: bytes) -> Iterator[Program]:
    """The writer, what is piped into it, and what started it within the job."""
    is_above = False
    for process in (writer, *writer.ancestors()):
        # A fork runs the code that its parent loaded, at the parent's start.
        if not process.view.forked or process is root:
            piped = [pipe.source[1] for pipe in process.input_pipes if pipe.source and not is_above]
            typed = writer.job.stages.values() if process is root and not is_above else ()
            for view in dict.fromkeys([process.view, process.first_view, *piped, *typed]):
                # To read a script in the lake, it had to meet the daemon first.
                in_lake = any(path.startswith(mountpoint + b"/") for path in script_paths(view))
                loaded = process.seen_ns if in_lake and view is process.view else _started(process)
                yield Program(view, loaded, is_above)
        if process is root:
            return
        is_above |= process is step


@lru_cache(maxsize=16)
def _redacted(argv: tuple[bytes, ...]) -> tuple[bytes, ...]:
    return tuple(os.fsencode(word) for word in redact([os.fsdecode(word) for word in argv]))


def _quoted(word: bytes) -> bytes:
    return os.fsencode(shlex.quote(os.fsdecode(word)))


def _is_prompt(stage: ProcessView) -> bool:
    """True of an interpreter that takes its program from a terminal or a pipe."""
    program, *arguments = stage.argv
    bare = all(word.startswith(b"-") and len(word) <= 2 for word in arguments) or arguments[0] == b"-"
    is_interpreter = bool(_INTERPRETER.fullmatch(posixpath.basename(program)))
    return bare and is_interpreter and not is_file(stage.streams[0])


def _in_order(stages: Iterable[ProcessView]) -> list[ProcessView]:
    """The stages of a typed pipeline, or none unless they join up from end to end."""
    left = list(stages)
    ordered = [stage for stage in left if not stage.streams[0].startswith(b"pipe:")][:1]
    while ordered and ordered[-1].streams[1].startswith(b"pipe:") and len(ordered) <= len(left):
        following = [stage for stage in left if stage.streams[0] == ordered[-1].streams[1]]
        if not following:
            return []
        ordered.append(following[0])
    return ordered if len(ordered) == len(left) else []
