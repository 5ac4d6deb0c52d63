"""The process above one run. It lays out the inputs, starts the command, and ends all that it started.

It writes the exit status to its standard output, and lives until its standard input closes, so that
the mount can be asked what the run read. Any input ends the command, as does the worker's death.
It runs as a script, once for each run, so it imports little, and only the standard library.
"""

import ctypes
import marshal
import os
import select
import stat
import sys

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_SIGKILL, _SIGPIPE, _SIGXFSZ = 9, 13, 25
_LOG_KEPT = 1 << 20

_libc = ctypes.CDLL(None, use_errno=True)


def _mount(source: bytes | None, target: bytes, flags: int, kind: bytes | None = None) -> None:
    if _libc.mount(source, target, kind, ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), source or target)


def _enter_namespace(inputs: bytes) -> None:
    if _libc.unshare(_NEW_MOUNTS):
        user, group = os.geteuid(), os.getegid()
        if _libc.unshare(_NEW_USERS | _NEW_MOUNTS):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            with open(f"/proc/self/{name}", "w") as setting:
                setting.write(text)
    _mount(None, b"/", _RECURSIVE | _SLAVE)
    _mount(b"inputs", inputs, 0, b"tmpfs")


def _bind(source: bytes, target: bytes) -> None:
    """Unlike a symlink, a bind mount is a plain file or directory to `find` and `cp -r`."""
    if os.path.isdir(source):
        os.mkdir(target)
    else:
        os.close(os.open(target, os.O_CREAT | os.O_RDONLY))
    _mount(source, target, _BIND)
    # In a user namespace, a remount may drop none of these flags.
    kept = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _mount(None, target, _REMOUNT | _BIND | _READ_ONLY | kept)


def _copy(source: bytes, target: bytes) -> None:
    import shutil

    if os.path.isdir(source):
        shutil.copytree(os.fsdecode(source), os.fsdecode(target), symlinks=True)
    else:
        shutil.copy2(source, target)


def _lay_out(inputs: bytes, matches: list[tuple[bytes, bytes]], bind: bool) -> None:
    if bind:
        _enter_namespace(inputs)
    for source, name in matches:
        target = os.path.join(inputs, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if stat.S_ISLNK(os.lstat(source).st_mode):
            os.symlink(os.readlink(source), target)
        else:
            (_bind if bind else _copy)(source, target)
    if bind:
        _mount(None, inputs, _REMOUNT | _BIND | _READ_ONLY)
        return
    for parent, _, names in os.walk(inputs):
        for path in (parent, *(os.path.join(parent, name) for name in names)):
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                os.chmod(path, mode & 0o555)


def _relay(printed: int) -> None:
    """Commands print to a pipe, since `> /dev/stderr` would empty a file. Only the log's end is kept."""
    try:
        os.write(2, os.read(printed, 1 << 16))
        if (size := os.fstat(2).st_size) > 8 * _LOG_KEPT:
            tail = os.pread(2, _LOG_KEPT, size - _LOG_KEPT)
            os.ftruncate(2, 0)
            os.write(2, tail)
    except OSError:
        return  # There is nothing to read, or no room for it.


def _await(child: int, printed: int) -> int | None:
    """The command's status as a shell gives it, or None if it is to be stopped."""
    exit_of_child = os.pidfd_open(child)
    while True:
        ready = select.select([0, exit_of_child, printed], [], [], 1)[0]
        _relay(printed)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status
        if 0 in ready:
            return None


def _end_descendants(group: int) -> None:
    """As each process dies its children become this one's, even those that left the group."""
    while True:
        try:
            with open(f"/proc/self/task/{os.getpid()}/children") as children:
                victims = [int(pid) for pid in children.read().split()]
        except FileNotFoundError:
            victims = [-group]
        try:
            for victim in victims:
                os.kill(victim, _SIGKILL)
            os.wait()
        except (ChildProcessError, ProcessLookupError, PermissionError):
            return


def _main(directory: bytes) -> None:
    with open(directory + b"/plan", "rb") as plan:
        name, command, matches, bind, covers = marshal.load(plan)
    _libc.prctl(_PR_SET_NAME, name, 0, 0, 0)
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        _lay_out(directory + b"/in", matches, bind)
        for source, target in covers if bind else ():
            _mount(source, target, _BIND)
        printed, printing = os.pipe()
        os.set_blocking(printed, False)
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            *((os.POSIX_SPAWN_DUP2, printing, stream) for stream in (1, 2)),
        ]
        child = os.posix_spawn(
            "/bin/sh", [b"sh", b"-c", command], os.environb, file_actions=streams, setpgroup=0,
            setsigdef=(_SIGPIPE, _SIGXFSZ),
        )  # fmt: skip
    except OSError as error:
        answer = f"error {error}"
    else:
        status = _await(child, printed)
        _end_descendants(child)
        # One that could not be killed may print for ever.
        for _ in range(16):
            _relay(printed)
        answer = "stopped" if status is None else f"exit {status}"
    os.write(1, answer.encode(errors="backslashreplace")[:4000])
    while os.read(0, 1):
        pass


if __name__ == "__main__":
    _main(os.fsencode(sys.argv[1]))
