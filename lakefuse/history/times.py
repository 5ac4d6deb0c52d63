"""When journal entries were really written. A writer's clock may have been wrong, and times must rise."""

import errno
import time
from collections.abc import Callable, Mapping, Sequence

from lakefuse.errors import LakeError
from lakefuse.history.events import JournalEntry
from lakefuse.storage.base import Storage
from lakefuse.units import format_time

TOLERANCE_NS = 60 * 10**9
"""An entry's time stands unless it is further than this from the store's."""
MOST_AHEAD_NS = 15 * 60 * 10**9
"""As much as S3 allows a signed request."""


class WrongClock(LakeError):
    code = "wrong_clock"
    errno = errno.ERANGE
    hint = "set this machine's clock, then try again; what is staged stays staged"


def require_right_clock(storage: Storage) -> None:
    """Its files' mtimes would lie in the future, where every build tool takes them for the newest."""
    own, true = time.time_ns(), storage.now_ns()
    if own - true > MOST_AHEAD_NS:
        raise WrongClock(
            f"this machine's clock is ahead: it says {format_time(own)[:16]}Z, "
            f"and the store's says {format_time(true)[:16]}Z"
        )


def correct_ahead(
    entries: Sequence[JournalEntry], checked: int, storage: Storage, written: Callable[[], Mapping[int, int]]
) -> None:
    """Give each entry that is dated in the future, or after a later one, the time at which it was stored.

    The first `checked` entries have been through this before. `written` lists the times of the slots.
    """
    now = storage.now_ns()
    ahead: list[tuple[JournalEntry, int]] = []
    next_time = None
    for entry in reversed(entries):
        if entry.time_ns > (now + TOLERANCE_NS if next_time is None else next_time):
            # Where the store has given no time, it may be this machine's clock that is behind.
            ahead.append((entry, next_time or (now if storage.knows_time else entry.time_ns)))
        elif entry.sequence <= checked:
            break
        else:
            next_time = entry.time_ns
    stored_at = written() if ahead else {}
    for entry, latest in reversed(ahead):
        earliest = entries[entry.sequence - 2].time_ns if entry.sequence > 1 else 0
        entry.time_ns = max(earliest, min(stored_at.get(entry.sequence, latest), latest))


def correct_behind(entries: Sequence[JournalEntry], storage: Storage, written: Mapping[int, int]) -> None:
    """For a collector: no entry is older than its slot, whatever its writer's clock said."""
    now, earliest = storage.now_ns(), 0
    for entry in entries:
        stored_at = written.get(entry.sequence, 0)
        if entry.time_ns + TOLERANCE_NS < stored_at <= now + TOLERANCE_NS:
            earliest = max(earliest, min(stored_at, now - TOLERANCE_NS))
        entry.time_ns = max(entry.time_ns, earliest)
