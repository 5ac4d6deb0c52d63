"""What the journal says of a branch's shared log. This is a stored format."""

import msgspec

from lakefuse.history.events import Noted, RefName
from lakefuse.objects.model import Entry, Id, Size

SHARING = "shared"
"""The feature that shared changes and transactions take, and the topic of the notes that are summaries."""


class SharedSummary(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What the first `position` batches of a branch's shared log come to. The first one starts that log."""

    branch: RefName
    log: bytes
    position: Size
    base: Id
    root: Entry | None = None
    """The tree of the commit `base` with the shared changes, if any are left."""
    receipts: bytes = b""
    """Of the batches since the summary before."""
    made: tuple[Id, ...] = ()
    """Metadata objects that list the provenance records of the shared files."""
    share: bytes = b""
    """Lets a mount find out, after a crash, whether its `share` landed."""
    written: bytes = b""
    """A metadata object that lists the files which those batches wrote, replaced ones included."""

    def as_event(self) -> Noted:
        """A note, so that a version which knows no shared changes can still read the commits."""
        return Noted(SHARING, msgspec.msgpack.encode(self), "")
