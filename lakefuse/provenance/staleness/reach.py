"""How near a read came to a writer."""

import posixpath
from collections.abc import Collection
from enum import IntEnum

from lakefuse.provenance.code.programs import SHELLS
from lakefuse.provenance.records.model import Input, Lookup, Part, Reach, Run

WHOLE_JOB = 0
"""The scope of every read that was recorded with no scopes."""


class Nearness(IntEnum):
    OTHER_STEP = 0
    ABOVE = 1
    """An ancestor of the writer made it."""
    OWN = 2


def scopes_of(read: Input | Lookup) -> tuple[int, ...]:
    return (read.reader, WHOLE_JOB) if read.scopes is None else read.scopes


def reach_of(part: Part, *, is_only_writer: bool = True) -> Reach:
    """The first release knew only the writer's own reads. A job with one writer has no other step."""
    return part.reach or Reach((*part.writers, *[WHOLE_JOB] * is_only_writer), WHOLE_JOB)


def nearness(reach: Reach, scopes: Collection[int]) -> Nearness:
    shared = [scope for scope in scopes if scope in reach.sources]
    return Nearness.OTHER_STEP if not shared else Nearness.OWN if max(shared) >= 0 else Nearness.ABOVE


def reaches(part: Part, read: Input | Lookup) -> bool:
    return bool(nearness(reach_of(part), scopes_of(read)))


def is_by_script(run: Run, part: Part, read: Input | Lookup) -> bool:
    """Whether a shell wrote the file itself, and the read reached it from a command that it had run."""
    is_shell = bool(run.command) and posixpath.basename(run.command[0]) in SHELLS
    return is_shell and read.reader not in part.writers and not set(part.writers).isdisjoint(scopes_of(read))
