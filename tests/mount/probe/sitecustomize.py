"""On a daemon's PYTHONPATH, this adds the operation `probe`, for tests to look in and to hinder it."""

import errno
import threading

import msgspec
import pyfuse3

from lakefuse.operations.table import operation
from lakefuse.storage.local import LocalStorage

_flowing = threading.Event()
_flowing.set()
_stalled = []
_get = LocalStorage.get


def _get_when_allowed(self, key, *more, **named):
    if "pack" in key and not _flowing.is_set():
        _stalled.append(key)
        _flowing.wait()
    return _get(self, key, *more, **named)


def _refuse(*_, **__):
    raise OSError(errno.ENOENT, "refused by the probe")


class Probe(msgspec.Struct):
    stall: bool | None = None
    break_invalidation: bool = False
    evict: str = ""


@operation("probe", "command", Probe, str)
def probe(call, asked):
    from lakefuse.mount.dispatch import _Threads

    if asked.stall is not None:
        LocalStorage.get = _get_when_allowed
        (_flowing.clear if asked.stall else _flowing.set)()
    if asked.break_invalidation:
        pyfuse3.invalidate_inode = pyfuse3.invalidate_entry = _refuse
    if asked.evict:
        # The kernel forgets all below the name, as it would when short of memory.
        pyfuse3.invalidate_entry(pyfuse3.ROOT_INODE, asked.evict.encode())
    return {"nodes": len(call.lake.staging.shared.inodes), "stalled": len(_stalled), "waiting": _Threads.busy}
