"""The record of a staged file, kept in its notes until a commit turns it into a `Record`."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from lakefuse.provenance.recording.ledger import DRAFTS, Ledger, key_of, new_id
from lakefuse.provenance.records.model import Reach, Span, encode

# Notes are rewritten with each change, so a log that thousands of commands append to keeps most aside.
_PARTS_IN_NOTES = 8


class DraftPart(msgspec.Struct, frozen=True, array_like=True, gc=False):
    run: int
    spans: tuple[Span, ...]
    writers: tuple[int, ...]
    ref: str
    gaps: tuple[str, ...]
    time: int
    reach: Reach | None = None
    moved_by: tuple[int, ...] = ()


class Draft(msgspec.Struct, frozen=True, array_like=True, gc=False):
    parts: tuple[DraftPart, ...] = ()
    previous: bytes = b""
    """The record of the committed version that these parts add to."""
    earlier: int = 0
    """Where the ledger holds the draft with the parts before these."""
    gaps: tuple[str, ...] = ()


decode_draft = msgspec.msgpack.Decoder(Draft).decode


def with_gap(notes: bytes, gap: str) -> bytes:
    draft = decode_draft(notes) if notes else Draft()
    return encode(replace(draft, gaps=tuple(sorted({*draft.gaps, gap}))))


def merged_spans(spans: Iterable[Span]) -> tuple[Span, ...]:
    widest: dict[int, Span] = {}
    for span in spans:
        known = widest.setdefault(span.list, span)
        if known is not span:
            widest[span.list] = Span(span.list, min(known.start, span.start), max(known.stop, span.stop))
    return tuple(widest.values())


def with_part(draft: Draft, part: DraftPart, ledger: Ledger) -> Draft:
    for index, known in enumerate(draft.parts):
        if known.run == part.run:
            joined = replace(
                part,
                spans=merged_spans(known.spans + part.spans),
                writers=tuple(sorted({*known.writers, *part.writers})),
                gaps=tuple(sorted({*known.gaps, *part.gaps})),
                reach=_joined(known.reach, part.reach),
                moved_by=known.moved_by,
            )
            return replace(draft, parts=(*draft.parts[:index], joined, *draft.parts[index + 1 :]))
    if len(draft.parts) < _PARTS_IN_NOTES:
        return replace(draft, parts=(*draft.parts, part))
    earlier = new_id()
    ledger.put(key_of(DRAFTS, earlier), encode(draft))
    return Draft((part,), draft.previous, earlier)


def _joined(earlier: Reach | None, later: Reach | None) -> Reach | None:
    if earlier is None or later is None:
        return later
    return replace(later, sources=tuple(sorted({*earlier.sources, *later.sources})))


def as_moved(notes: bytes, by: tuple[int, ...]) -> bytes:
    draft = decode_draft(notes)
    return encode(replace(draft, parts=tuple(replace(part, moved_by=by) for part in draft.parts)))


def with_earlier(draft: Draft, ledger: Ledger) -> Iterator[Draft]:
    """The draft, then those that it continues, newest first."""
    yield draft
    while draft.earlier and (stored := ledger.get(key_of(DRAFTS, draft.earlier))):
        draft = decode_draft(stored)
        yield draft
