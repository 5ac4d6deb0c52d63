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

_NO_NAMESPACE = 2


class NoNamespace(LakeError):
    code = "no_namespace"
    hint = "this needs root or unprivileged user namespaces; `unshare -Urm true` shows whether you have them"


class CannotStart(LakeError):
    code = "cannot_replay"


class Bind(msgspec.Struct, frozen=True):
    source: bytes
    """Relative to the mount point as it really is. Empty for an empty directory."""
    target: bytes
    """Relative to the mount point. A file's target must exist in a directory that was bound earlier."""
    writable: bool = False
    is_optional: bool = False
    """It is left out if it cannot be reached."""


class Layout(msgspec.Struct, frozen=True):
    points: tuple[bytes, ...] = ()
    """The mount point, and then other paths at which the same is to show."""
    binds: tuple[Bind, ...] = ()
    covers: tuple[tuple[bytes, bytes], ...] = ()
    """Absolute sources and targets outside the lake, bound in this order."""


class _Plan(msgspec.Struct, frozen=True):
    layout: Layout
    directory: bytes
    argv: list[bytes]


def start(
    layout: Layout, directory: bytes, argv: Sequence[str], env: Mapping[str, str] | None = None,
    *, stdout: int | None = None, keep: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":  # fmt: skip
    """In a process group of its own, with the descriptors in `keep` open."""
    plan = _Plan(layout, directory, list(map(os.fsencode, argv)))
    with memory_file(msgspec.msgpack.encode(plan)) as stored:
        listen, report = os.pipe()
        with open(listen, "rb") as failures:
            try:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(stored.fileno()), str(report)],
                    pass_fds=(stored.fileno(), report, *keep),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    env=env,
                    process_group=0,
                )
            finally:
                os.close(report)
            failure = failures.read().decode()
    if failure:
        raise NoNamespace(failure) if child.wait() == _NO_NAMESPACE else CannotStart(failure)
    return child


def check() -> None:
    """Raises `NoNamespace` unless this user can have one."""
    start(Layout(), b"/", ["true"]).wait()


def _lay_out(layout: Layout) -> None:
    for source, target in layout.covers:
        linux.bind(source, target, recursive=True)
    if not layout.points:
        return
    first, *others = layout.points
    # Sources lie under the mount point, which is about to be covered.
    covered = b"/proc/self/fd/%d" % os.open(first, os.O_PATH)
    linux.mount_tmpfs(first)
    for bind in layout.binds:
        source = os.path.join(covered, bind.source)
        target = os.path.join(first, bind.target)
        if os.path.isdir(source):
            os.makedirs(target, exist_ok=True)
        elif bind.is_optional:
            continue
        if not bind.source:
            continue
        linux.bind(source, target)
        if not bind.writable:
            linux.make_read_only(target)
    linux.make_read_only(first)
    for other in others:
        linux.bind(first, other, recursive=True)


def _main(stored: int, report: int) -> None:
    os.set_inheritable(report, False)
    with open(stored, "rb") as source:
        plan = msgspec.msgpack.decode(source.read(), type=_Plan)
    status, failure = _NO_NAMESPACE, "cannot put the recorded inputs at their paths"
    try:
        linux.enter_mount_namespace()
        status = 1
        _lay_out(plan.layout)
        failure = "cannot start the command"
        os.chdir(plan.directory)
        os.execvpe(plan.argv[0], plan.argv, {**os.environb, b"PWD": plan.directory})
    except OSError as error:
        os.write(report, f"{failure}: {error}".encode(errors="backslashreplace"))
        sys.exit(status)


if __name__ == "__main__":
    _main(int(sys.argv[1]), int(sys.argv[2]))
