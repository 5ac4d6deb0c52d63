"""One record for a file that was merged from two."""

from msgspec.structs import replace

from lakefuse.objects.model import Writer
from lakefuse.provenance.records.model import Gap, Record, decode, encode


def _record(data: bytes) -> Record:
    return decode(data, Record)


def _chain(writer: Writer, origin: bytes) -> dict[bytes, Record]:
    records: dict[bytes, Record] = {}
    while origin and origin not in records:
        records[origin] = writer.load(origin, _record)
        origin = records[origin].derivation.previous
    return records


def joined_origin(writer: Writer, one: bytes, other: bytes) -> bytes:
    """Reads as if the runs that made `other` had added to the file that `one` describes."""
    if not (one and other):
        if not (known := one or other):
            return b""
        record = writer.load(known, _record)
        gaps = tuple(sorted({*record.derivation.gaps, Gap.UNRECORDED}))
        return writer.put_meta(encode(replace(record, derivation=replace(record.derivation, gaps=gaps))))
    shared = _chain(writer, one)
    for origin, record in reversed(_chain(writer, other).items()):
        if origin not in shared:
            derivation = replace(record.derivation, previous=one)
            one = writer.put_meta(encode(replace(record, derivation=derivation)))
    return one
