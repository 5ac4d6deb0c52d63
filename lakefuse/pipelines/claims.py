"""Which workers live, and who is on which job. These only save work: the journal lets a job land once."""

import os
import re
from contextlib import suppress

import msgspec

from lakefuse.history.repo import Repo
from lakefuse.platform import processes
from lakefuse.storage.base import MissingKey, Storage

HEARTBEAT_LIFETIME_SECONDS = 30.0
RENEW_SECONDS = 5.0
_WORKERS = "workers/"
_WORKER_ID = re.compile(r"[0-9a-f]{32}")


class _Heartbeat(msgspec.Struct, frozen=True):
    expires_ns: int
    machine: str = ""
    """With `pid` and `born`, it lets the same machine see at once that the worker has died."""
    pid: int = 0
    born: int = 0


def _machine() -> str:
    return f"{processes.machine()}{os.geteuid()}"


def renew(storage: Storage, worker: str, pid: int) -> None:
    born = processes.birth(pid)
    machine = _machine() if born else ""
    heartbeat = _Heartbeat(storage.now_ns() + int(HEARTBEAT_LIFETIME_SECONDS * 1e9), machine, pid, born)
    storage.put(_WORKERS + worker, msgspec.json.encode(heartbeat))


def leave(storage: Storage, worker: str) -> None:
    storage.delete(_WORKERS + worker)


def is_alive(storage: Storage, worker: str) -> bool:
    if not _WORKER_ID.fullmatch(worker):
        return False
    try:
        heartbeat = msgspec.json.decode(storage.get(_WORKERS + worker), type=_Heartbeat)
    except (MissingKey, msgspec.DecodeError):
        return False
    is_gone = heartbeat.machine == _machine() and processes.birth(heartbeat.pid) != heartbeat.born
    return heartbeat.expires_ns > storage.now_ns() and not is_gone


def _workers(storage: Storage) -> list[str]:
    return [name[0] for name in storage.names(_WORKERS, _WORKER_ID.pattern)]


def live_workers(storage: Storage) -> int:
    return sum(is_alive(storage, worker) for worker in _workers(storage))


def remove_dead_workers(storage: Storage) -> None:
    for worker in _workers(storage):
        if not is_alive(storage, worker):
            leave(storage, worker)


def held_keys(repo: Repo) -> list[tuple[int, str]]:
    """The turn and name of each claim, and of each status."""
    return [(int(one[1]), one[2]) for one in repo.storage.names(f"{repo.prefix}claims/", r"(\d+)-([\w-]+)")]


def key_of(repo: Repo, turn: int, name: int | str) -> str:
    return f"{repo.prefix}claims/{turn}-{name}"


def _last_claim(repo: Repo, turn: int) -> tuple[int, str | None]:
    """Its number, and its worker if that lives."""
    number = max((int(name) for held, name in held_keys(repo) if held == turn and name.isdigit()), default=0)
    with suppress(MissingKey):
        worker = repo.storage.get(key_of(repo, turn, number)).decode(errors="replace") if number else ""
        return number, worker if is_alive(repo.storage, worker) else None
    return number, None


def is_claimed(repo: Repo, turn: int) -> bool:
    return _last_claim(repo, turn)[1] is not None


def claim(repo: Repo, turn: int, worker: str) -> bool:
    """Claims are create-only, so of several workers that take over from a dead one, one wins."""
    number, holder = _last_claim(repo, turn)
    if holder is not None:
        return holder == worker
    is_won = repo.storage.create(key_of(repo, turn, number + 1), worker.encode())
    for held, name in held_keys(repo) if is_won and number else ():
        if held == turn and not name.isdigit():
            repo.storage.delete(key_of(repo, turn, name))  # A status of the dead worker.
    return is_won


def drop_claims(repo: Repo, up_to_turn: int) -> None:
    for turn, name in held_keys(repo):
        if turn <= up_to_turn:
            repo.storage.delete(key_of(repo, turn, name))
