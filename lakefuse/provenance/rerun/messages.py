"""What `lakefuse refresh` and the daemon tell each other."""

import msgspec

from lakefuse.provenance.rerun.commands import Key, ReplayCommand


class SkippedPath(msgspec.Struct, frozen=True, order=True):
    path: str
    reason: str


class PlannedStep(msgspec.Struct, frozen=True):
    command: ReplayCommand
    outputs: tuple[str, ...]
    """All that it made, whether out of date or not."""
    outdated: tuple[str, ...]
    because: str
    refs: tuple[tuple[str, str], ...]
    """The other refs that it read, each with its repo."""
    needs: tuple[int, ...] = ()
    """Earlier steps of the plan, by their place in it."""

    @property
    def key(self) -> Key:
        return self.command.key


class RefreshPlan(msgspec.Struct, frozen=True):
    steps: tuple[PlannedStep, ...]
    skipped: tuple[SkippedPath, ...]


class Begun(msgspec.Struct, frozen=True):
    """`step` is None if it is no longer needed as it was planned."""

    step: PlannedStep | None = None
    scratch: str = ""
    """The ref under which its private copy of the branch shows."""


class Ended(msgspec.Struct, frozen=True):
    outputs: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    refusal: str = ""
    """Why what it wrote was not put on the branch."""
