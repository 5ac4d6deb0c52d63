"""Setting the demo up, and running its commands."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from lakefuse.demo import tour
from lakefuse.errors import InvalidValue, LakeError
from lakefuse.platform import namespace
from lakefuse.session import find_mount

Show = Callable[[Literal["title", "command", "output"], str], None]


def prepare(directory: Path | None) -> Path:
    directory = Path(os.path.realpath(directory or tempfile.mkdtemp(prefix="lakefuse-demo-")))
    directory.mkdir(parents=True, exist_ok=True)
    if os.listdir(directory):
        raise InvalidValue(f"{directory} is not empty", hint="give a new directory, or none")
    (directory / "mnt").mkdir()
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(__file__).with_name("samples"), directory / "samples", ignore=skipped)
    return directory


def _variables(directory: Path) -> dict[str, str]:
    return {"LAKEFUSE_ANCHOR": f"file:{directory}/anchors.jsonl", "LAKEFUSE_STORE": f"{directory}/store"}


def exports(directory: Path) -> list[str]:
    """What a shell needs to carry on where the demo ends."""
    lines = [f"export {name}={shlex.quote(value)}" for name, value in _variables(directory).items()]
    if sys.prefix != sys.base_prefix and os.environ.get("VIRTUAL_ENV") != sys.prefix:
        lines.append(f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    return lines


def run(directory: Path, show: Show) -> bool:
    """Say whether the lake could be mounted."""
    try:
        _type(directory, tour.MOUNT)
        has_attr, is_mounted = shutil.which("setfattr") is not None, True
        steps = tour.steps(has_attr=has_attr, has_namespaces=_has_namespaces())
    except LakeError as error:
        show("output", error.message.partition("\n")[2])
        steps, is_mounted = tour.steps_with_no_mount(), False
    working = directory
    try:
        for step in steps:
            show("title", step.title)
            for command in step.commands:
                show("command", command)
                if command.startswith("cd "):
                    working = (working / command.removeprefix("cd ")).resolve()
                elif command != tour.MOUNT:
                    show("output", _type(directory, command, working))
    except BaseException:
        if find_mount(directory / "mnt"):
            _type(directory, "lakefuse unmount mnt")
        raise
    return is_mounted


def _has_namespaces() -> bool:
    try:
        namespace.check()
    except namespace.NoNamespace:
        return False
    return True


def _type(directory: Path, command: str, working: Path | None = None) -> str:
    programs = [
        sysconfig.get_path("scripts"),
        os.path.dirname(os.path.abspath(sys.argv[0])),
        *os.get_exec_path(),
    ]
    env = {**os.environ, "PATH": os.pathsep.join(programs), **_variables(directory)}
    # A session for each makes it a job of its own for provenance, as a typed command is.
    done = subprocess.run(
        ["bash", "-c", command], cwd=working or directory, env=env, start_new_session=True, errors="replace",
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    if done.returncode:
        raise LakeError(f"the demo stopped at `{command}`:\n{done.stdout.strip()}")
    return done.stdout.rstrip()
