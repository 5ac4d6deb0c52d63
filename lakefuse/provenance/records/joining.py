"""One record for a file that was merged from two."""

from msgspec.structs import replace

from lakefuse.objects.model import Writer
from lakefuse.provenance.records.model import Gap, encode
from lakefuse.provenance.records.reading import Records


def joined_origin(writer: Writer, one: bytes, other: bytes) -> bytes:
    """Reads as if the runs that made `other` had added to the file that `one` describes."""
    records = Records(lambda object_id: writer.load(object_id, bytes))
    if not (one and other):
        if not (known := one or other):
            return b""
        record = records.record(known)
        gaps = tuple(sorted({*record.derivation.gaps, Gap.UNRECORDED}))
        return writer.put_meta(encode(replace(record, derivation=replace(record.derivation, gaps=gaps))))
    shared = records.with_previous([one])
    for origin, record in reversed(records.with_previous([other]).items()):
        if origin not in shared:
            derivation = replace(record.derivation, previous=one)
            one = writer.put_meta(encode(replace(record, derivation=derivation)))
    return one
