"""`REPO/history/BRANCH/`: a symlink for each commit, named so that `ls` reads oldest first."""

import errno
import re
import stat
from collections.abc import Sequence
from functools import lru_cache

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.errors import FileError
from lakefuse.fs.virtual import Virtual
from lakefuse.history import graph
from lakefuse.history.events import Access
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.units import to_datetime

_SLUG_LENGTH = 48
_WORD = re.compile("[0-9a-z\u00c0-\u05ff\u0620-\u167f\u1e00-\u1fff\u3040-\ud7a3]+")


def link_name(recorded: Recorded) -> str:
    """It depends on the commit alone, and not on the version of Unicode that this Python knows."""
    title = recorded.title.encode().lower().decode()
    slug = "-".join(_WORD.findall(title))[:_SLUG_LENGTH].rstrip("-") or "commit"
    time = to_datetime(recorded.commit.time_ns)
    return f"{recorded.number:08d}_{time:%Y%m%dT%H%M%SZ}_{recorded.hex[:8]}_{slug}"


def _read_only(access: Access) -> Access:
    return Access(access.mode & 0o555, access.uid, access.gid)


@lru_cache(maxsize=4)
def _reachable(head: Recorded) -> dict[int, Recorded]:
    on_a_thread()
    return {commit.number: commit for commit in graph.walk([head])}


class _Part(Virtual):
    timeout = 1.0
    refusal = errno.EROFS

    def __init__(self, repo: Repo, key: str, access: Access, time_ns: int) -> None:
        super().__init__(f"history {repo.id} {key}", access, time_ns)
        self._repo = repo

    @property
    def is_stale(self) -> bool:
        return self._repo.deleted


class HistoryDirectory(_Part):
    def __init__(self, repo: Repo) -> None:
        super().__init__(repo, "", repo.state.access, repo.state.order[0].commit.time_ns)

    def refresh(self, *, listed: bool = False) -> bool:
        self.access = _read_only(self._repo.state.access)
        return True

    def names(self) -> Sequence[str]:
        return sorted(ref.name for ref in list(self._repo.state.refs.values()) if not ref.is_tag)

    def child(self, name: str) -> Virtual:
        if name not in self._repo.state.refs:
            on_a_thread()
            self._repo.refresh()
        if name not in self._repo.state.refs:
            raise FileError(errno.ENOENT)
        return _OfBranch(self._repo, name)


class _OfBranch(_Part):
    def __init__(self, repo: Repo, name: str) -> None:
        super().__init__(repo, name, repo.state.access, 0)
        self._name = name

    @property
    def is_stale(self) -> bool:
        return self._repo.deleted or self._name not in self._repo.state.refs

    def _head(self) -> Recorded:
        if (ref := self._repo.state.refs.get(self._name)) is None:
            raise FileError(errno.ENOENT)
        self.access = _read_only(ref.access)
        return ref.head

    def refresh(self, *, listed: bool = False) -> bool:
        self.time_ns = self._head().commit.time_ns
        return False

    def names(self) -> Sequence[str]:
        return [link_name(commit) for commit in reversed(_reachable(self._head()).values())]

    def child(self, name: str) -> Virtual:
        number = re.match("[0-9]{8,18}", name)
        commit = _reachable(self._head()).get(int(number[0])) if number else None
        if commit is None or link_name(commit) != name:
            raise FileError(errno.ENOENT)
        return _Link(self._repo, self._name, self.access, commit)


class _Link(_Part):
    kind = stat.S_IFLNK

    def __init__(self, repo: Repo, branch: str, access: Access, commit: Recorded) -> None:
        super().__init__(
            repo, f"{branch} {commit.hex}", Access(0o777, access.uid, access.gid), commit.commit.time_ns
        )
        self._target = f"../../@{commit.hex}".encode()

    @property
    def size(self) -> int:
        return len(self._target)

    def target(self, caller: Caller) -> bytes:
        return self._target
