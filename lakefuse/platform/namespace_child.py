"""The process that `namespace.start` starts. It runs before every step, so it imports little."""

import marshal
import os
import sys

from lakefuse.platform import linux

NO_NAMESPACE = 2


def _lay_out(points: tuple[bytes, ...], binds: list[tuple[bytes, bytes, bool, bool]]) -> None:
    first, *others = points
    # Sources lie under the mount point, which is about to be covered.
    covered = b"/proc/self/fd/%d" % os.open(first, os.O_PATH)
    linux.mount_tmpfs(first)
    for below, place, writable, is_optional in binds:
        source, target = os.path.join(covered, below), os.path.join(first, place)
        if os.path.isdir(source):
            os.makedirs(target, exist_ok=True)
        elif is_optional:
            continue
        if not below:
            continue
        linux.bind(source, target)
        if not writable:
            linux.make_read_only(target)
    linux.make_read_only(first)
    for other in others:
        linux.bind(first, other, recursive=True)


def main() -> None:
    stored, report = map(int, sys.argv[1:])
    os.set_inheritable(report, False)
    with open(stored, "rb") as file:
        points, binds, covers, directory, argv = marshal.load(file)
    status, failure = NO_NAMESPACE, "cannot put the recorded inputs at their paths"
    try:
        linux.enter_mount_namespace()
        status = 1
        for source, target in covers:
            linux.bind(source, target, recursive=True)
        if points:
            _lay_out(points, binds)
        failure = "cannot start the command"
        os.chdir(directory)
        os.execvpe(argv[0], argv, {**os.environb, b"PWD": directory})
    except OSError as error:
        os.write(report, f"{failure}: {error}".encode(errors="backslashreplace"))
        sys.exit(status)
