"""The process above one run. It lays out the inputs, starts the command, and ends all that it started.

It writes the exit status to its standard output, and lives until its standard input closes, so that
the mount can be asked what the run read. Any input ends the command, as does the worker's death.
It runs as a script, once for each run, so it imports little.
"""

import marshal
import os
import select
import stat
import sys

from lakefuse.platform import linux

_SIGKILL, _SIGPIPE, _SIGXFSZ = 9, 13, 25
_LOG_KEPT = 1 << 20


def _bind(source: bytes, target: bytes) -> None:
    """Unlike a symlink, a bind mount is a plain file or directory to `find` and `cp -r`."""
    if os.path.isdir(source):
        os.mkdir(target)
    else:
        os.close(os.open(target, os.O_CREAT | os.O_RDONLY))
    linux.bind(source, target)
    linux.make_read_only(target)


def _copy(source: bytes, target: bytes) -> None:
    import shutil

    if os.path.isdir(source):
        shutil.copytree(os.fsdecode(source), os.fsdecode(target), symlinks=True)
    else:
        shutil.copy2(source, target)


def _lay_out(inputs: bytes, matches: list[tuple[bytes, bytes]], bind: bool) -> None:
    if bind:
        linux.enter_mount_namespace()
        linux.mount_tmpfs(inputs)
    for source, name in matches:
        target = os.path.join(inputs, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if stat.S_ISLNK(os.lstat(source).st_mode):
            os.symlink(os.readlink(source), target)
        else:
            (_bind if bind else _copy)(source, target)
    if bind:
        linux.make_read_only(inputs)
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
    exit_of_child = linux.open_process(child)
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
        victims = linux.own_children()
        try:
            for victim in [-group] if victims is None else victims:
                os.kill(victim, _SIGKILL)
            os.wait()
        except (ChildProcessError, ProcessLookupError, PermissionError):
            return


def main() -> None:
    directory = os.fsencode(sys.argv[1])
    with open(directory + b"/plan", "rb") as plan:
        name, command, matches, bind, covers = marshal.load(plan)
    linux.name_process(name)
    linux.adopt_orphans()
    try:
        _lay_out(directory + b"/in", matches, bind)
        for source, target in covers if bind else ():
            linux.bind(source, target)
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
