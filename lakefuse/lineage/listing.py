"""A family tree as people and programs get it: versions with their descriptions."""

import msgspec

from lakefuse.lineage.drawing import draw
from lakefuse.lineage.model import Version
from lakefuse.lineage.remarks import RemarkKind
from lakefuse.names import show_text

_HEADINGS = ("", "VERSION", "COMMIT", "ACTIVITY", "BRANCH", "USER", "TIME", "MESSAGE", "DESCRIPTION")
_MESSAGE_WIDTH = 32
_SHORTEST_ID = 4


class DescribedVersion(Version, frozen=True):
    description: str
    kinds: tuple[RemarkKind, ...] = ()
    described: bool = True
    """False where the time to wait ran out first."""

    def matches(self, text: str) -> bool:
        wanted = text.casefold()
        fields = (self.label, self.activity, self.branch, self.author, self.committer, self.time)
        if any(
            wanted in field.casefold() for field in (*fields, self.message, self.description, *self.kinds)
        ):
            return True
        # Many words, such as "added", turn up by chance within an id.
        return len(wanted) >= _SHORTEST_ID and self.commit.startswith(wanted)

    def cells(self) -> list[str]:
        title = show_text(self.message.strip().partition("\n")[0])
        if len(title) > _MESSAGE_WIDTH:
            title = title[: _MESSAGE_WIDTH - 1] + "…"
        fields = [self.label, self.commit[:8], self.activity, self.branch, self.author, f"{self.time[:19]}Z"]
        return [*map(show_text, fields), title, show_text(self.description)]


class Lineage(msgspec.Struct, frozen=True):
    repo: str
    path: str
    versions: list[DescribedVersion]

    def plain(self) -> str:
        if not self.versions:
            return ""
        cells = {version.label: version.cells() for version in self.versions}
        drawn = draw([(version.label, version.parents) for version in self.versions])
        rows = [_HEADINGS, *([row.drawing, *cells.get(row.label or "", ())] for row in drawn)]
        widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(_HEADINGS))]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
