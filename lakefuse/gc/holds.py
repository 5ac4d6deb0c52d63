"""Keeping stored content that no commit names, by a note in the journal."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from lakefuse.history.events import JournalEntry, Noted
from lakefuse.history.state import RepoState
from lakefuse.objects.chunks import MIN_CHUNK
from lakefuse.objects.model import Content, Tree, decoder

_TOPIC = "hold"
_HANDOVER_SECONDS = 3600
"""Ample for a mount to stage the content and name it in its lease."""


class _Note(msgspec.Struct, frozen=True):
    data: tuple[Content | Tree, ...]
    seconds: int


class Hold(NamedTuple):
    entry: JournalEntry
    data: tuple[Content | Tree, ...]
    until_ns: int


def hold(*data: Content | Tree) -> Noted:
    """An event for the entry that adds the content's packs."""
    return Noted(_TOPIC, msgspec.msgpack.encode(_Note(data, _HANDOVER_SECONDS)), "")


def is_chunk_list(held: Content | Tree) -> bool:
    """Whether it only lists chunks that a write counts on, each with the size 1, and so is no file."""
    return isinstance(held, Content) and held.height == 1 and held.size < MIN_CHUNK


def recorded_holds(state: RepoState) -> Iterator[Hold]:
    for entry, body in state.notes.get(_TOPIC, ()):
        note = decoder(_Note, f"the hold in journal entry {entry.sequence}")(body)
        yield Hold(entry, note.data, entry.time_ns + note.seconds * 10**9)
