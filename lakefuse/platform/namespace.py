"""Runs a command in a private mount namespace, where a lake's paths lead to other refs.

The kernel's caches are shared between processes, so the daemon cannot show two of them different
versions under one path. Bind mounts can. They are laid on a tmpfs that covers the mount point, not on
the mount's own directories: the kernel silently drops a bind mount whose directory it has to look up again.
"""

import marshal
import os
import subprocess
from collections.abc import Mapping, Sequence

import msgspec

from lakefuse.errors import LakeError
from lakefuse.platform import linux, namespace_child
from lakefuse.platform.disk import memory_file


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


def start(
    layout: Layout, directory: bytes, argv: Sequence[str], env: Mapping[str, str] | None = None,
    *, stdout: int | None = None, keep: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":  # fmt: skip
    """In a process group of its own, with the descriptors in `keep` open."""
    binds = list(map(msgspec.structs.astuple, layout.binds))
    plan = layout.points, binds, layout.covers, directory, list(map(os.fsencode, argv))
    with memory_file(marshal.dumps(plan)) as stored:
        listen, report = os.pipe()
        with open(listen, "rb") as failures:
            try:
                child = subprocess.Popen(
                    [*linux.script(namespace_child.__name__), str(stored.fileno()), str(report)],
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
        raise NoNamespace(failure) if child.wait() == namespace_child.NO_NAMESPACE else CannotStart(failure)
    return child


def check() -> None:
    """Raises `NoNamespace` unless this user can have one."""
    start(Layout(), b"/", ["true"]).wait()
