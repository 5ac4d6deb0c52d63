"""A commit whose content comes from history, and not from what is staged."""

import os
from abc import abstractmethod

from lakefuse.history.publish import NewCommit
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import reservation, settings_of
from lakefuse.lake.landing import Landing, Outcome, acting_on
from lakefuse.objects.writer import PackWriter


class HistoryAction(Landing):
    """Each kind brings the tree that the branch should get."""

    source: Recorded
    """Where the new content comes from."""
    needs_checks = True

    @abstractmethod
    def propose(self, head: Recorded, writer: PackWriter) -> NewCommit | None: ...

    @abstractmethod
    def _run(self) -> Outcome: ...

    def run(self) -> Outcome:
        with acting_on(self.lake, self.workspace, self.caller):
            return self._run()

    def resolve(self, expression: str) -> Recorded:
        expression = expression.strip().removeprefix("@")
        commit = self.lake.resolve(self.repo, expression)
        access = self.lake.access_to(self.repo, expression, commit)
        self.lake.guard.require_mode(access, self.caller, os.R_OK | os.X_OK, f"@{expression}")
        return commit

    def prepare(self, head: Recorded, writer: PackWriter) -> NewCommit | None:
        if refusal := reservation(self.repo, self.workspace.name):
            raise refusal
        self.lake.guard.require_merger(self.repo, self.workspace.name, self.caller)
        return self.propose(head, writer)

    def validate(self, new: NewCommit, writer: PackWriter) -> NewCommit:
        settings, workspace = settings_of(self.repo), self.workspace
        # Promoting what others wrote is what a named merger is for.
        if not (settings.protects(workspace.name) and settings.mergers is not None):
            self.require_writes(new, writer)
        self.require_uncollected(
            new, writer, f"copy what is left out of {self.repo.name}/@{self.source.hex[:8]}"
        )
        self.require_clear_way(writer)
        return self.checked(new, writer, "merge") if self.needs_checks else new
