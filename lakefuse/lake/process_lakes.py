"""Lakes for processes that have no mount. They share a cache, and keep nothing else on this machine."""

import atexit
import os
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from lakefuse.lake.opening import RunningLake, open_lake
from lakefuse.lake.options import Options
from lakefuse.platform import homes
from lakefuse.platform.disk import lock

_SETTLED_SECONDS = 60
"""By this age, the directory of a process that lives has been locked."""

_lakes: dict[Options, RunningLake] = {}
_opening = threading.Lock()
_inherited: list[RunningLake] = []
"""A forked child must neither use nor close these: it lacks their threads, and shares their files."""


def process_lake(options: Options) -> RunningLake:
    """Call it for each use: after `fork` it gives a new one. It never creates a lake in an empty store."""
    if (lake := _lakes.get(options)) is None:
        with _opening:
            lake = _lakes[options] = _lakes.get(options) or _open(options)
    return lake


def _open(options: Options) -> RunningLake:
    with ExitStack() as on_failure:
        try:
            home = homes.home("XDG_CACHE_HOME", ".cache")
            (home / "processes").mkdir(0o700, parents=True, exist_ok=True)
            _remove_abandoned(home / "processes")
            state, cache = Path(tempfile.mkdtemp(dir=home / "processes")), home / "cache"
        except (OSError, RuntimeError):
            # A container's user often has no home, or one that cannot be written.
            state, cache = Path(tempfile.mkdtemp(prefix="lakefuse-")), None
        on_failure.callback(shutil.rmtree, state, ignore_errors=True)
        lake = open_lake(replace(options, state=state, cache=cache, is_temporary=True))
        on_failure.pop_all()
    return lake


def _remove_abandoned(directory: Path) -> None:
    """A process that was killed leaves its own behind."""
    for path in directory.iterdir():
        with suppress(OSError), open(path / "lock", "rb") as held:
            if time.time() - os.fstat(held.fileno()).st_mtime > _SETTLED_SECONDS and lock(held.fileno(), 0):
                shutil.rmtree(path)


@atexit.register
def close_process_lakes() -> None:
    while _lakes:
        _lakes.popitem()[1].close()


def _start_afresh() -> None:
    global _opening
    _opening = threading.Lock()
    _inherited.extend(_lakes.values())
    _lakes.clear()


os.register_at_fork(after_in_child=_start_afresh)
