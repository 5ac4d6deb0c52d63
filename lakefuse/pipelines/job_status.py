"""News of a job that has not ended, for every machine to see. It goes with the job's claims."""

from contextlib import suppress

import msgspec

from lakefuse.history.repo import Repo
from lakefuse.pipelines.claims import held_keys, key_of
from lakefuse.pipelines.records import Match
from lakefuse.storage.base import MissingKey

LOG_BYTES = 32 << 10


class LiveLog(msgspec.Struct, frozen=True):
    matches: tuple[Match, ...]
    log: bytes


def post_log(repo: Repo, turn: int, run: bytes, log: LiveLog | None) -> None:
    """None withdraws it, so that there are never more than the runs under way."""
    key = key_of(repo, turn, f"log-{run.hex()}")
    if log is None:
        repo.storage.delete(key)
    else:
        repo.storage.put(key, msgspec.msgpack.encode(log))


def live_logs(repo: Repo, turn: int) -> list[LiveLog]:
    found = []
    for held, name in held_keys(repo):
        if held == turn and name.startswith("log-"):
            with suppress(MissingKey, msgspec.DecodeError, UnicodeError):
                found.append(msgspec.msgpack.decode(repo.storage.get(key_of(repo, turn, name)), type=LiveLog))
    return found


def post_trouble(repo: Repo, turn: int, text: str) -> None:
    repo.storage.put(key_of(repo, turn, "trouble"), text.encode())


def trouble(repo: Repo, turn: int) -> str | None:
    """What last held the job up."""
    text = repo.storage.get_if_present(key_of(repo, turn, "trouble"))
    return None if text is None else text.decode(errors="replace")
