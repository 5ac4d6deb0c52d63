"""Takes from a starting interpreter what macOS lacks, and gives it F_FULLFSYNC. See ../systems.py."""

import errno
import fcntl
import os
import sys

from absent import ABSENT

ABSENT_FROM_C = {"mallopt", "memfd_create", "prctl", "sync_file_range", "syscall", "umount2", "unshare"}
F_FULLFSYNC = 51


def _refuse_linux_path(path):
    is_path = isinstance(path, str | bytes | os.PathLike)
    if is_path and (os.fsdecode(path) + "/").startswith(("/proc/", "/sys/", "/dev/fuse/")):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def _audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.link"):
        _refuse_linux_path(arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] in ABSENT_FROM_C:
        raise AttributeError(f"symbol not found: {arguments[1]}")


def _guard(name):
    """These calls raise no audit event."""
    real = getattr(os, name)

    def guarded(path, **options):
        _refuse_linux_path(path)
        return real(path, **options)

    setattr(os, name, guarded)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if real in able:
            able.add(guarded)


def _fcntl(descriptor, command, *more, real=fcntl.fcntl, fsync=os.fsync):
    return fsync(descriptor) if command == F_FULLFSYNC else real(descriptor, command, *more)


for module, names in ABSENT.items():
    for name in names.split():
        vars(__import__(module)).pop(name, None)
for name in ("stat", "lstat", "readlink"):
    _guard(name)
fcntl.F_FULLFSYNC, fcntl.fcntl = F_FULLFSYNC, _fcntl
sys.modules["pyfuse3"] = None
sys.addaudithook(_audit)
