"""The reads that this daemon has answered with EIO.

A command can overlook one, as `cat a | wc -l` does, and exit 0 with a wrong output. So a run counts only
if none touched it. The kernel does not say who reads, so they are told apart by their place.
"""

import threading
import time
from typing import NamedTuple

from lakefuse.errors import LakeError, StoreError
from lakefuse.staging.nodes import Directory, Node

_KEPT = 4096


class FailedPath(NamedTuple):
    repo: str
    ref: str
    path: bytes
    is_directory: bool


class ReadFailure(NamedTuple):
    text: str
    may_pass: bool


_lock = threading.Lock()
_failures: dict[FailedPath, tuple[int, ReadFailure]] = {}


def note(node: Node, error: LakeError) -> None:
    """A file could not be read, or a directory could not be listed or searched."""
    failed = FailedPath(node.workspace.repo_id, node.workspace.name, node.path(), isinstance(node, Directory))
    with _lock:
        _failures.pop(failed, None)
        _failures[failed] = time.time_ns(), ReadFailure(str(error), isinstance(error, StoreError))
        if len(_failures) > _KEPT:
            del _failures[next(iter(_failures))]


def since(moment: int) -> dict[FailedPath, ReadFailure]:
    with _lock:
        return {failed: cause for failed, (at, cause) in _failures.items() if at >= moment}
