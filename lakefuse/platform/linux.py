"""Linux's own calls, made through the C library.

An interpreter has in `os` only the calls that its builder's headers declared, so conda-forge's and uv's lack
some. Nothing is bound until it is called. Scripts that start for each run import this, so it imports little.
"""

import os
import sys

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_FORCE = 1
_SET_NAME, _SET_CHILD_SUBREAPER = 15, 36
# The C library wraps these only since 2022. Their numbers are the same on every processor but Alpha and MIPS.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


def call(function: str, *arguments: int | bytes | None) -> int:
    """Raises `OSError` if the call fails, and `AttributeError` if the C library has no such function."""
    import ctypes

    widened = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*widened)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result


def is_present() -> bool:
    return os.path.isdir("/proc/self")


def script(module: str) -> list[str]:
    """The command that calls `main` in a module of ours that needs only this one and the standard library.

    It skips `site` and the package's own imports, which would double the time to start.
    """
    package = os.path.dirname(os.path.dirname(__file__))
    bare = f"import sys; top = sys.modules['lakefuse'] = type(sys)('lakefuse'); top.__path__ = [{package!a}]"
    return [sys.executable, "-I", "-S", "-c", f"{bare}; from {module} import main; main()"]


def open_process(pid: int) -> int:
    """A descriptor that is readable once the process has ended, and never comes to mean another."""
    return call("syscall", _PIDFD_OPEN, pid, 0)


def signal_process(descriptor: int, number: int) -> None:
    call("syscall", _PIDFD_SEND_SIGNAL, descriptor, number, None, 0)


def await_signal(numbers: set[int]) -> tuple[int, bool]:
    """The next of these blocked signals, and whether a process sent it, as opposed to the kernel."""
    import signal

    received = signal.sigwaitinfo(numbers)
    return received.si_signo, received.si_code == 0


def name_process(name: bytes) -> None:
    call("prctl", _SET_NAME, name, 0, 0, 0)


def adopt_orphans() -> None:
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def own_children() -> list[int] | None:
    """None if the kernel was built without this list."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children") as children:
            return [int(pid) for pid in children.read().split()]
    except FileNotFoundError:
        return None


def enter_mount_namespace() -> None:
    """Make this process's later mounts its own. Anyone but root needs a user namespace for that."""
    uid, gid = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS)
    except PermissionError:
        call("unshare", _NEW_USERS | _NEW_MOUNTS)
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as setting:
                setting.write(text)
    call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)


def mount_tmpfs(target: bytes) -> None:
    call("mount", b"lakefuse", target, b"tmpfs", 0, b"mode=755")


def bind(source: bytes, target: bytes, *, recursive: bool = False) -> None:
    try:
        call("mount", source, target, None, _BIND | _RECURSIVE * recursive, None)
    except OSError as error:
        error.filename = source
        raise


def make_read_only(target: bytes) -> None:
    # A user namespace may not clear these. They have the same values in `statvfs` as in `mount`.
    # A remount that names no rule for access times keeps the one in force.
    locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    call("mount", None, target, None, _REMOUNT | _BIND | _READ_ONLY | locked, None)


def force_unmount(target: bytes) -> None:
    call("umount2", target, _FORCE)
