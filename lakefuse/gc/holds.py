"""Keeping stored content that no commit names, by a note in the journal."""

from collections.abc import Iterator

import msgspec

from lakefuse.history.events import JournalEntry, Noted
from lakefuse.history.state import RepoState
from lakefuse.objects.chunks import MIN_CHUNK
from lakefuse.objects.model import Content, Tree, decoder

_TOPIC = "hold"
_HANDOVER_SECONDS = 3600
"""Ample for a mount to stage the content and name it in its lease."""


class _Hold(msgspec.Struct, frozen=True):
    data: tuple[Content | Tree, ...]
    seconds: int


def hold(*data: Content | Tree) -> Noted:
    """An event for the entry that adds the content's packs."""
    return Noted(_TOPIC, msgspec.msgpack.encode(_Hold(data, _HANDOVER_SECONDS)), "")


def is_chunk_list(held: Content) -> bool:
    """Whether it only lists chunks that a write counts on, each with the size 1, and so is no file."""
    return held.height == 1 and held.size < MIN_CHUNK


def entries_with_holds(state: RepoState) -> list[JournalEntry]:
    return [entry for entry, _ in state.notes.get(_TOPIC, ())]


def held(state: RepoState, since_ns: int) -> Iterator[Content | Tree]:
    """What was still held at that time, or has been since."""
    for entry, body in state.notes.get(_TOPIC, ()):
        note = decoder(_Hold, f"the hold in journal entry {entry.sequence}")(body)
        if entry.time_ns + note.seconds * 10**9 > since_ns:
            yield from note.data
