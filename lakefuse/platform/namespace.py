"""Runs a command in a private mount namespace, where a lake's paths lead to other refs.

The kernel's caches are shared between processes, so the daemon cannot show two of them different
versions under one path. Bind mounts can. They are laid on a tmpfs that covers the mount point, not on
the mount's own directories: the kernel silently drops a bind mount whose directory it has to look up again.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

import msgspec

from lakefuse.errors import LakeError
from lakefuse.platform import linux
from lakefuse.platform.disk import memory_file


class NoNamespace(LakeError):
    code = "no_namespace"
    hint = "rerun needs root or unprivileged user namespaces; `unshare -Urm true` shows whether you have them"


class Bind(msgspec.Struct, frozen=True):
    source: bytes
    """Relative to the mount point as it really is. Empty for an empty directory."""
    target: bytes
    """Relative to the mount point. A file's target must exist in a directory that was bound earlier."""
    writable: bool = False


class Plan(msgspec.Struct, frozen=True):
    mountpoints: tuple[bytes, ...]
    binds: tuple[Bind, ...]
    directory: bytes
    argv: tuple[bytes, ...]


def run(plan: Plan, stdout: int | None = None, env: Mapping[str, str] | None = None) -> int:
    """Returns the command's exit status. Raises `NoNamespace` if it could not be started."""
    with memory_file(msgspec.msgpack.encode(plan)) as stored, memory_file() as failures:
        command = [sys.executable, "-P", "-m", __name__, str(failures.fileno())]
        child = subprocess.Popen(command, pass_fds=[failures.fileno()], stdin=stored, stdout=stdout, env=env)
        status = child.wait()
        failure = os.pread(failures.fileno(), 1 << 16, 0)
    if failure:
        raise NoNamespace(f"cannot put the recorded inputs at their paths: {failure.decode()}")
    return status


def check() -> None:
    """Raises `NoNamespace` unless this user can have one."""
    run(Plan((), (), b"/", (b"true",)))


def _lay_out(mountpoints: Sequence[bytes], binds: Sequence[Bind]) -> None:
    if not mountpoints:
        return
    first, *others = mountpoints
    # Sources lie under the mount point, which is about to be covered.
    covered = b"/proc/self/fd/%d" % os.open(first, os.O_PATH)
    linux.mount_tmpfs(first)
    for bind in binds:
        source = os.path.join(covered, bind.source)
        target = os.path.join(first, bind.target)
        if os.path.isdir(source):
            os.makedirs(target, exist_ok=True)
        if not bind.source:
            continue
        linux.bind(source, target)
        if not bind.writable:
            linux.make_read_only(target)
    linux.make_read_only(first)
    for other in others:
        linux.bind(first, other, recursive=True)


def _main(report: int) -> None:
    os.set_inheritable(report, False)
    plan = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Plan)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        linux.enter_mount_namespace()
        _lay_out(plan.mountpoints, plan.binds)
        os.chdir(plan.directory)
        os.execvpe(plan.argv[0], list(plan.argv), {**os.environb, b"PWD": plan.directory})
    except OSError as error:
        os.write(report, str(error).encode(errors="backslashreplace"))
        sys.exit(1)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
