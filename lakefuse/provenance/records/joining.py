"""One record for a file that was merged from several."""

from collections.abc import Sequence

from msgspec.structs import replace

from lakefuse.objects.model import Writer
from lakefuse.provenance.records.model import Gap, encode
from lakefuse.provenance.records.reading import Records


def joined_origin(writer: Writer, origins: Sequence[bytes]) -> bytes:
    """Reads as if the runs that made each file had added to the one before. An unknown origin is empty."""
    records = Records(lambda object_id: writer.load(object_id, bytes))
    if not (known := list(dict.fromkeys(filter(None, origins)))):
        return b""
    joined, taken = known[0], records.with_previous(known[:1])
    for other in known[1:]:
        for origin, record in reversed(records.with_previous([other]).items()):
            if origin not in taken:
                taken[origin] = record
                derivation = replace(record.derivation, previous=joined)
                joined = writer.put_meta(encode(replace(record, derivation=derivation)))
    if all(origins):
        return joined
    record = records.record(joined)
    gaps = tuple(sorted({*record.derivation.gaps, Gap.UNRECORDED}))
    return writer.put_meta(encode(replace(record, derivation=replace(record.derivation, gaps=gaps))))
