"""Runs a command in a private mount namespace, where a lake's paths lead to other refs.

The kernel's caches are shared between processes, so the daemon cannot show two of them different
versions under one path. Bind mounts can. They are laid on a tmpfs that covers the mount point, not on
the mount's own directories: the kernel silently drops a bind mount whose directory it has to look up again.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

import msgspec

from lakefuse.errors import LakeError

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 32, 4096, 16384, 1 << 19
# A user namespace may not clear these. They have the same values in `statvfs` as in `mount`.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME | os.ST_NODIRATIME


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
    with open(os.memfd_create("plan"), "w+b") as stored:
        stored.write(msgspec.msgpack.encode(plan))
        stored.seek(0)
        listen, report = os.pipe()
        with open(listen, "rb") as failures:
            try:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(stored.fileno()), str(report)],
                    pass_fds=(stored.fileno(), report),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    env=env,
                )
            finally:
                os.close(report)
            failure = failures.read()
    status = child.wait()
    if failure:
        raise NoNamespace(f"cannot put the recorded inputs at their paths: {failure.decode()}")
    return status


def check() -> None:
    """Raises `NoNamespace` unless this user can have one."""
    run(Plan((), (), b"/", (b"true",)))


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")


def _mount(source: bytes | None, target: bytes, kind: bytes | None, flags: int, data: bytes = b"") -> None:
    _call("mount", source, target, kind, ctypes.c_ulong(flags), data or None)


def _enter() -> None:
    uid, gid = os.geteuid(), os.getegid()
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as setting:
                setting.write(text)
    _mount(None, b"/", None, _MS_REC | _MS_SLAVE)


def _make_read_only(target: bytes) -> None:
    _mount(
        None, target, None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | os.statvfs(target).f_flag & _LOCKED_FLAGS
    )


def _lay_out(mountpoints: Sequence[bytes], binds: Sequence[Bind]) -> None:
    if not mountpoints:
        return
    first, *others = mountpoints
    # Sources lie under the mount point, which is about to be covered.
    covered = b"/proc/self/fd/%d" % os.open(first, os.O_PATH)
    _mount(b"lakefuse", first, b"tmpfs", 0, b"mode=755")
    for bind in binds:
        source = os.path.join(covered, bind.source)
        target = os.path.join(first, bind.target)
        if os.path.isdir(source):
            os.makedirs(target, exist_ok=True)
        if not bind.source:
            continue
        _mount(source, target, None, _MS_BIND)
        if not bind.writable:
            _make_read_only(target)
    _make_read_only(first)
    for other in others:
        _mount(first, other, None, _MS_BIND | _MS_REC)


def _main(stored: int, report: int) -> None:
    os.set_inheritable(report, False)
    with open(stored, "rb") as source:
        plan = msgspec.msgpack.decode(source.read(), type=Plan)
    try:
        _enter()
        _lay_out(plan.mountpoints, plan.binds)
        os.chdir(plan.directory)
        os.execvpe(plan.argv[0], list(plan.argv), {**os.environb, b"PWD": plan.directory})
    except OSError as error:
        os.write(report, str(error).encode(errors="backslashreplace"))
        sys.exit(1)


if __name__ == "__main__":
    _main(int(sys.argv[1]), int(sys.argv[2]))
