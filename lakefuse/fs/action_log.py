"""One line in the log for each action, and for each refusal."""

import errno
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from lakefuse.caller import Caller
from lakefuse.errors import LakeError
from lakefuse.names import show_text

log = logging.getLogger(__name__)

DENIALS = (errno.EACCES, errno.EPERM, errno.EROFS)
_LONGEST = 500

counts: Counter[tuple[str, str]] = Counter()
"""Of this process's lines, by action and outcome."""


def log_action(caller: Caller, action: str, place: str, outcome: str | LakeError) -> None:
    """At the level INFO, which a program that only imports lakefuse does not print."""
    if isinstance(outcome, LakeError):
        word = "failed" if outcome.errno in (errno.EIO, errno.ENOSPC) else "refused"
        detail = f"{outcome.code}: {outcome.message}"
    else:
        word, detail = "done", outcome
    counts[action, word] += 1
    text = detail.partition("\n")[0][:_LONGEST]
    log.info("%s", show_text(f"{word} {action} {place or '/'} by {caller.login}{': ' * bool(text)}{text}"))


@contextmanager
def logged(caller: Caller, action: str, place: str) -> Iterator[None]:
    try:
        yield
    except LakeError as error:
        log_action(caller, action, place, error)
        raise
    log_action(caller, action, place, "")
