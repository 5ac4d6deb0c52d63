"""What the journal says of purges and of expiry. This is a stored format."""

import msgspec

from lakefuse.history.events import RepoId
from lakefuse.objects.model import Content

PURGE = "purge"
"""The feature that a purged repo takes, and the topic of the notes that are a `Purge`."""
ERASURE = "erasure"
"""The topic of the note that makes a collection's entry part of a purge. Its body is empty."""
RETAIN = "retain"
"""The feature that retention rules take."""
EXPIRY = "expiry"
"""The feature that reading takes once content has expired, since without it that would pass for tampering."""


class Purge(msgspec.Struct, frozen=True, gc=False):
    """The decision to purge these files of one repo. It is recorded before anything is removed."""

    repo: RepoId
    path: bytes
    """With `repo`, what was asked for. The files may be its copies, or have been made from it."""
    reason: str
    files: tuple[Content, ...]
