"""A commit as queries give it."""

import msgspec

from lakefuse.history.state import Recorded
from lakefuse.names import credit, show_text, title_of
from lakefuse.units import format_time

_SHOWN = 64


class CommitInfo(msgspec.Struct, gc=False):
    commit: str | None
    parents: list[str]
    author: str | None
    committer: str | None
    time: str | None
    message: str | None
    metadata: dict[str, str]
    checks: tuple[str, ...]

    @staticmethod
    def of(recorded: Recorded) -> "CommitInfo":
        commit = recorded.commit
        return CommitInfo(
            recorded.hex, [parent.hex for parent in recorded.parents], commit.author, commit.committer,
            format_time(commit.time_ns), commit.message, commit.metadata, commit.checks,
        )  # fmt: skip

    def line(self) -> str:
        assert self.commit and self.time and self.message is not None
        who = credit(self.author or "", self.committer or "")
        return show_text(f"{self.commit[:8]} {self.time[:19]}Z {who} {title_of(self.message)}")

    def metadata_note(self) -> str:
        """What a log adds to the line. Long values are cut: JSON has them whole."""
        pairs = (
            f"{key}={value if len(value) <= _SHOWN else value[: _SHOWN - 3] + '...'}"
            for key, value in self.metadata.items()
        )
        return show_text(f" [{', '.join(pairs)}]") if self.metadata else ""
