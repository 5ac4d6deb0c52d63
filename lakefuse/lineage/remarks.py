"""The pieces of a description. They are cached as data, because what may be shown depends on who asks."""

from collections.abc import Callable, Sequence
from enum import StrEnum

import msgspec

SHOWN = 3


class RemarkKind(StrEnum):
    SCHEMA = "schema change"
    DATA = "data change"
    ENRICHMENT = "enrichment"
    TRANSFORMATION = "transformation"
    RENAME = "rename"
    COPY = "copy"


RepoPath = tuple[str, bytes]
"""A repo's id, and a path in it."""


class Remark(msgspec.Struct, frozen=True):
    text: str
    kind: RemarkKind | None = None
    mentions: tuple[RepoPath, ...] = ()
    """Other datasets of which the text tells."""
    discreet: str = ""
    """The text for someone who may not read all of those."""
    details: tuple[str, ...] = ()
    """Where the text is about several columns, the same said of each one, for searching."""

    def shown(self, may_read: Callable[[RepoPath], bool]) -> str:
        return self.text if all(map(may_read, self.mentions)) else self.discreet


def listed(names: Sequence[str]) -> str:
    shown = list(names) if len(names) <= SHOWN + 1 else [*names[:SHOWN], f"{len(names) - SHOWN:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
