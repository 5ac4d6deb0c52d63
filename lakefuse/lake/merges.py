"""Commits made from history: merge, revert and rollback."""

import os
from abc import abstractmethod

from lakefuse.errors import (
    InvalidValue,
    MergeConflict,
    NotFound,
    NothingToCommit,
    ProtectedBranch,
    StagedChanges,
)
from lakefuse.history import graph
from lakefuse.history.merge import Merge, Side, merge_base
from lakefuse.history.publish import NewCommit
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import reservation, settings_of
from lakefuse.lake.landing import Landing, Outcome, acting_on
from lakefuse.lake.requests import MergeRequest, RevertRequest, RollbackRequest
from lakefuse.names import path_from_json, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, same
from lakefuse.objects.writer import PackWriter, ScratchWriter
from lakefuse.staging import snapshot, transitions


class _Rewrite(Landing):
    """The steps that all three share. Each brings the tree that the branch should get."""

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

    def three_way(self, merge: Merge, sides: tuple[Entry, Entry, Entry], text: str, hint: str = "") -> Entry:
        root = merge.roots(*sides)
        if merge.conflicts:
            raise self.conflict(MergeConflict, text, merge.conflicts, hint)
        return root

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
        if workspace.root.staged:
            writer.flush()
            self.lake.catch_up(workspace)
            if paths := transitions.in_the_way(workspace, new.root):
                text = f"{workspace.name} has staged changes or open files in the way: {{}}"
                raise self.conflict(StagedChanges, text, paths)
        return self.checked(new, writer, "merge") if self.needs_checks else new


class Merging(_Rewrite):
    request: MergeRequest

    def _run(self) -> Outcome:
        branch = self.workspace.name
        self._name = name = self.request.source.strip().removeprefix("@")
        self._chosen = {path_from_json(path): side for path, side in self.request.resolve.items()}
        self.source = self.resolve(name)
        other = self.lake.branch(self.repo, name)
        if other is not None and other.root.staged and snapshot.take(other).has_changes():
            raise StagedChanges(
                f"{name} has staged changes, which a merge would leave out",
                hint=f"commit them first, or merge {name}~0 to go without them",
            )
        if recorded := self.land():
            return Outcome(f"merged {name} into {branch} as {recorded.hex[:8]}", recorded)
        return Outcome(f"{branch} already has all of {name}", self.repo.branch(branch).head)

    def _choose(self, path: bytes) -> Side | None:
        while path and path not in self._chosen:
            path = path.rpartition(b"/")[0]
        return self._chosen.get(path, self.request.strategy)

    def propose(self, head: Recorded, writer: PackWriter) -> NewCommit | None:
        name, branch, source = self._name, self.workspace.name, self.source
        if graph.reaches([head], source):
            return None
        scratch = ScratchWriter(self.repo.objects)
        sides = merge_base(scratch, [head], [source]), head.root, source.root
        for path in self._chosen:
            # Beside a strategy, a mistyped path would quietly go to the other side.
            if not any(trees.find(scratch, root, path) for root in sides):
                raise NotFound(
                    f"neither {name} nor {branch} has {show_path(path)}",
                    hint="give the path to resolve from the ref's root",
                )
        merge = Merge(scratch.writing_to(writer), self._choose)
        root = self.three_way(merge, sides, f"{name} and {branch} both changed {{}}")
        return self.new_commit("merge", root, (head, source), f"Merge {name} into {branch}")


class Revert(_Rewrite):
    request: RevertRequest

    def _run(self) -> Outcome:
        self._undone = undone = self.resolve(self.request.commit)
        short, parent = undone.hex[:8], self.request.parent
        if parent > len(undone.parents):
            raise InvalidValue(f"{short} has no parent number {parent}", hint="see `lakefuse log`")
        self.source = undone.parents[parent - 1]
        recorded = self.land()
        assert recorded is not None
        return Outcome(f"reverted {short} on {self.workspace.name} as {recorded.hex[:8]}", recorded)

    def propose(self, head: Recorded, writer: PackWriter) -> NewCommit:
        undone, branch, short = self._undone, self.workspace.name, self._undone.hex[:8]
        root = self.three_way(
            Merge(writer), (undone.root, head.root, self.source.root),
            f"{branch} has changed {{}} again since {short}", "revert the later commits first, or roll back",
        )  # fmt: skip
        if same(root, head.root):
            raise NothingToCommit(
                f"undoing {short} changes nothing on {branch}",
                hint="`lakefuse log` shows whether it is there, or has been undone already",
            )
        return self.new_commit("revert", root, (head,), f'Revert {short} "{undone.title}"')


class Rollback(_Rewrite):
    request: RollbackRequest

    def _run(self) -> Outcome:
        branch = self.workspace.name
        self.source = self.resolve(self.request.to)
        self.needs_checks = not _was_head(self.repo, branch, self.source)
        recorded = self.land()
        assert recorded is not None
        return Outcome(f"rolled {branch} back to {self.source.hex[:8]} as {recorded.hex[:8]}", recorded)

    def propose(self, head: Recorded, writer: PackWriter) -> NewCommit:
        branch, short = self.workspace.name, self.source.hex[:8]
        if self.needs_checks and settings_of(self.repo).protects(branch):
            raise ProtectedBranch(
                f"{branch} is protected, and was never at {short}",
                hint="roll back to one of its own earlier states, or merge",
            )
        return self.new_commit("rollback", self.source.root, (head,), f"Roll back to {short}")


def _was_head(repo: Repo, branch: str, commit: Recorded) -> bool:
    """Since the branch was last created: an earlier branch of that name passed none of today's checks."""
    for _, head in reversed(repo.state.moves[branch]):
        if head is None or head is commit:
            return head is commit
    return False
