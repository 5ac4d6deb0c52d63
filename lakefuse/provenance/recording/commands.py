"""Describes a writing process, and its whole job as a command that can be run again."""

import os
import posixpath
import re
import shlex
import socket
import time
from collections.abc import Iterable
from functools import lru_cache

from lakefuse.caller import Caller
from lakefuse.platform import procfs
from lakefuse.platform.procfs import ProcessView
from lakefuse.provenance.recording.process_tree import Process
from lakefuse.provenance.recording.redaction import REDACTED, redact
from lakefuse.provenance.recording.terminals import names_a_substitution
from lakefuse.provenance.records.model import Obstacle, Run

SHELLS = frozenset([b"sh", b"dash", b"ash", b"bash", b"zsh", b"ksh", b"mksh", b"fish", b"busybox"])
_INTERPRETER = re.compile(rb"-?(?:i?python[\d.]*|R|julia|node|irb|duckdb|(?:ba|da|z|k)?sh|fish)")
_KERNEL = re.compile(rb"ipykernel|IRkernel|IJulia|xpython|/kernel-[\w-]+\.json$")
_SOURCE_FILE = re.compile(rb"[^-].*\.(?:py|sh|R|jl|sql|js|rb|pl|ipynb)")


class Describer:
    def __init__(self, mountpoint: bytes, names_only: bool) -> None:
        self._mountpoint = mountpoint
        self._names_only = names_only
        self._host = socket.gethostname()
        self._logins: dict[int, str] = {}
        daemon = procfs.facts(os.getpid())
        self._daemon_start = daemon.start if daemon else 0

    def unknown(self, run_id: bytes, uid: int) -> Run:
        if uid not in self._logins:
            self._logins[uid] = Caller(uid, -1).login
        return Run(run_id, user=self._logins[uid], host=self._host, obstacle=Obstacle.UNSEEN)

    def describe(self, run_id: bytes, process: Process, uid: int) -> Run:
        view, start = process.view, process.facts.start
        stages, obstacle = self._stages(process)
        script = b" | ".join(self._spell(stage) for stage in stages)
        if os.fsencode(REDACTED) in script:
            obstacle = obstacle or Obstacle.REDACTED
        names_only = self._names_only
        return Run(
            id=run_id,
            command=(process.facts.name,) if names_only or not view.argv else _redacted(view.argv),
            user=self.unknown(run_id, uid).user,
            host=self._host,
            directory=b"" if names_only else view.directory,
            started=time.time_ns() - (procfs.since_boot() - start if start else 0),
            job=process.job.id.to_bytes(8),
            script=b"" if names_only else script,
            script_directory=stages[0].directory if stages and not names_only else b"",
            obstacle=Obstacle.NAMES_ONLY if names_only else obstacle,
            mountpoint=self._mountpoint,
        )

    def _stages(self, writer: Process) -> tuple[list[ProcessView], str]:
        job = writer.job
        if job.interactive:
            return [], Obstacle.TYPED
        if any(_KERNEL.search(word) for p in (writer, *writer.ancestors()) for word in p.view.argv[:8]):
            return [], Obstacle.KERNEL
        stages = _in_order(job.stages.values()) if job.typed_in else _with_previous_stage(self._root(writer))
        if not stages or any(stage.forked or stage.cut_short or not stage.argv for stage in stages):
            return [], Obstacle.UNSEEN
        if any(map(names_a_substitution, stages)):
            return [], Obstacle.UNSEEN
        return stages, Obstacle.TYPED if _is_prompt(stages[0]) else ""

    def _root(self, writer: Process) -> Process:
        """The job's first process. One that is older than the mount is a host for commands, not a command."""
        root = writer
        for process in writer.ancestors():
            if process.job is not writer.job or process.facts.start < self._daemon_start:
                break
            if process.facts.pid != -process.job.key:
                root = process
        return root

    def _spell(self, stage: ProcessView) -> bytes:
        words = [_quoted(word) for word in _redacted(stage.argv)]
        stdin, stdout, stderr = stage.streams
        if _is_file(stdin):
            words += [b"<", _quoted(stdin)]
        # A replay must not overwrite a log outside the lake.
        if stdout.startswith(self._mountpoint + b"/"):
            words += [b">>" if stage.appends[1] else b">", _quoted(stdout)]
        if stderr.startswith(self._mountpoint + b"/"):
            words += (
                [b"2>&1"] if stderr == stdout else [b"2>>" if stage.appends[2] else b"2>", _quoted(stderr)]
            )
        return b" ".join(words)


def code_directories(view: ProcessView) -> tuple[bytes, ...]:
    """Where a process's checkout may be: around its directory, or else around its script."""
    scripts = [word for word in view.argv[:4] if _SOURCE_FILE.fullmatch(word)]
    places = [view.directory, *(posixpath.dirname(posixpath.join(view.directory, s)) for s in scripts[:1])]
    return tuple(dict.fromkeys(posixpath.normpath(place) for place in places if place.startswith(b"/")))


def _with_previous_stage(root: Process) -> list[ProcessView]:
    """The command, after the one that is piped into it. None of them, if that one is not known whole."""
    view, parent = root.first_view, root.parent
    pipes = [pipe for pipe in root.input_pipes if parent is None or pipe not in parent.input_pipes]
    if not pipes:
        return [view]
    if pipes[0].source is None:
        # A program that starts another often leaves it a pipe that carries nothing.
        return [] if parent is not None and parent.facts.name in SHELLS else [view]
    previous = pipes[0].source[1]
    return [] if previous.streams[0].startswith(b"pipe:") else [previous, view]


@lru_cache(maxsize=16)
def _redacted(argv: tuple[bytes, ...]) -> tuple[bytes, ...]:
    return tuple(os.fsencode(word) for word in redact([os.fsdecode(word) for word in argv]))


def _quoted(word: bytes) -> bytes:
    return os.fsencode(shlex.quote(os.fsdecode(word)))


def _is_file(link: bytes) -> bool:
    return link.startswith(b"/") and not link.startswith(b"/dev/") and not link.endswith(b" (deleted)")


def _is_prompt(stage: ProcessView) -> bool:
    """True of an interpreter that takes its program from a terminal or a pipe."""
    program, *arguments = stage.argv
    bare = all(word.startswith(b"-") and len(word) <= 2 for word in arguments) or arguments[0] == b"-"
    return (
        bare and bool(_INTERPRETER.fullmatch(posixpath.basename(program))) and not _is_file(stage.streams[0])
    )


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
