"""A recorded command, made ready to run again: the step or its whole job, here and on this branch."""

import os
import re
import shlex
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from lakefuse.errors import LakeError
from lakefuse.names import show_text
from lakefuse.provenance.records.instructions import Instructions
from lakefuse.provenance.records.model import Obstacle, Run

_OBSTACLES: dict[str, str] = {
    Obstacle.REDACTED: "a secret was redacted from its arguments",
    Obstacle.NAMES_ONLY: "only the program's name was recorded (--provenance names)",
    Obstacle.KERNEL: "it ran in a notebook kernel, whose cells are not recorded",
    Obstacle.TYPED: "it was typed at a prompt, and keystrokes are not recorded",
    Obstacle.UNSEEN: "the mount did not see the whole command",
    Obstacle.NO_MOUNT: "it wrote with no mount, so a replay would change the branch itself",
    Obstacle.PIPELINE: "a pipeline made it",
}
_WORD = re.compile(rb"""(?:[^\s'"]|'[^']*'|"'")+""")
_TEMPORARY = re.compile(rb"""(?<![\w>.~}/-])(?<!> )/(?:tmp|var/tmp|dev/shm)/[^\s'";|&)]+""")


Key = tuple[bytes, bytes]
"""A command and its directory, which tell one step of a refresh from another."""


class CannotReplay(LakeError):
    code = "cannot_replay"


class Reread(msgspec.Struct, frozen=True, array_like=True):
    """Something that a process above the step read. A replay reads it too, so that it stays an input."""

    kind: str
    path: bytes
    where: str


class ReplayCommand(msgspec.Struct, frozen=True):
    script: bytes
    mountpoint: bytes
    instructions: Instructions
    code: Run
    """Has only what was recorded about the code."""
    rereads: tuple[Reread, ...] = ()

    @property
    def directory(self) -> bytes:
        return self.instructions.directory

    @property
    def key(self) -> Key:
        return self.script, self.directory

    @property
    def text(self) -> str:
        return shown(self.script)

    def with_paths(self, moves: Mapping[bytes, bytes]) -> "ReplayCommand":
        """With each directory's path replaced by another, wherever the command spells it."""
        told, path = self.instructions, _mover(moves)

        def text(script: bytes) -> bytes:
            return _WORD.sub(lambda word: _moved_word(word[0], path), script)

        told = replace(
            told, directory=path(told.directory), job=text(told.job), job_directory=path(told.job_directory),
            declared=tuple(map(path, told.declared)),
        )  # fmt: skip
        return replace(self, script=text(self.script), instructions=told)


def shown(raw: bytes) -> str:
    return show_text(raw.decode(errors="backslashreplace"))


def obstacle_to(run: Run, *, whole: bool) -> str:
    """Why its job, or else its step, cannot be replayed. Empty if it can."""
    if not whole or (run.script and not run.obstacle):
        return ""
    why = _OBSTACLES.get(run.obstacle, _OBSTACLES[Obstacle.UNSEEN])
    return f"the recorded command cannot be run again: {why}"


def has_own_step(run: Run) -> bool:
    """False too where the step names a temporary file that is gone, since its job most likely made that."""
    return run.step is not None and bool(run.step.script) and all(map(os.path.lexists, temporary_paths(run)))


def temporary_paths(run: Run) -> list[bytes]:
    """Those that its step names outside the lake, other than its code and where it sends its output."""
    assert run.step is not None
    named = _TEMPORARY.findall(run.step.script)
    known = (run.mountpoint, run.code.interpreter if run.code else b"", *(file.path for file in run.outside))
    return [path for path in named if not any(one and path.startswith(one) for one in known)]


def command_of(run: Run, *, whole: bool) -> ReplayCommand:
    step, directory = run.step, run.script_directory or run.directory
    told = Instructions(directory=directory)
    if step is not None:
        told = replace(told, declared=step.declared, branch_paths=step.branch_paths)
    code = Run(b"", code_version=run.code_version, code_dirty=run.code_dirty, code=run.code)
    if whole or step is None:
        return ReplayCommand(run.script, run.mountpoint, told, code)
    above = tuple(file for file in run.outside if file.is_above_step)
    job = b"" if run.obstacle else run.script
    told = replace(told, directory=step.directory, job=job, job_directory=directory or b"/", outside=above)
    return ReplayCommand(step.script, run.mountpoint, told, code)


def _mover(moves: Mapping[bytes, bytes]) -> Callable[[bytes], bytes]:
    olds = b"|".join(map(re.escape, sorted(filter(None, moves), key=len, reverse=True)))
    pattern = re.compile(rb"(?<![\w.-])(?:%s)(?![\w.~^@-])" % olds)
    return lambda text: pattern.sub(lambda found: moves[found[0]], text) if olds else text


def _moved_word(quoted: bytes, move: Callable[[bytes], bytes]) -> bytes:
    """The new path may need quotes where the old one did not."""
    moved = move(quoted)
    return moved if moved == quoted or b"'" in quoted else os.fsencode(shlex.quote(os.fsdecode(moved)))
