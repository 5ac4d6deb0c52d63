"""Commits made from history: merge, cherry-pick, revert and rollback."""

from dataclasses import replace

from lakefuse.errors import InvalidValue, NotFound, NothingToCommit, ProtectedBranch, StagedChanges
from lakefuse.history import graph
from lakefuse.history.merge import merge_base
from lakefuse.history.publish import NewCommit
from lakefuse.history.refs import includes, was_head
from lakefuse.history.splice import splice
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import settings_of
from lakefuse.lake.history_action import HistoryAction
from lakefuse.lake.landing import Outcome
from lakefuse.lake.requests import CherryPickRequest, MergeRequest, RevertRequest, RollbackRequest
from lakefuse.lake.separation import require_separate_merger
from lakefuse.lake.table_merge import logged_table_around
from lakefuse.lake.three_way import ThreeWay
from lakefuse.names import path_from_json, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, same
from lakefuse.objects.writer import PackWriter, ScratchWriter
from lakefuse.staging import snapshot


class Merging(ThreeWay):
    request: MergeRequest

    def _run(self) -> Outcome:
        branch = self.workspace.name
        self._name = name = self.request.source.strip().removeprefix("@")
        self.source = self.resolve(name)
        if other := self.lake.branch(self.repo, name):
            self.lake.refresh(other)
            if other.has_staged and snapshot.take(other).has_changes():
                raise StagedChanges(
                    f"{name} has staged changes, which a merge would leave out",
                    hint=f"commit them first, or merge {name}~0 to go without them",
                )
        done, verb = ("squashed", "squash") if self.request.squash else ("merged", "merge")
        return self.finish(
            f"{done} {name} into {branch}",
            f"{verb} {name} into {branch}",
            f"{branch} already has all of {name}",
        )

    def propose(self, head: Recorded, writer: PackWriter) -> NewCommit | None:
        name, branch, source = self._name, self.workspace.name, self.source
        if graph.reaches([head], source):
            return None
        require_separate_merger(self.repo, branch, self.caller, source, head)
        scratch = ScratchWriter(self.repo.objects)
        base = merge_base(scratch, [head], [source])
        text = f"{name} and {branch} both changed {{}}"
        root = self.join(scratch.writing_to(writer), base, head.root, source.root, text)
        if not self.request.squash:
            return self.new_commit("merge", root, (head, source), f"Merge {name} into {branch}")
        if same(root, head.root) and includes(self.repo, [head], source):
            return None
        new = self.new_commit("squash", root, (head,), f"Squash {name} into {branch}")
        return replace(new, squashed=source.id)


def _parent(commit: Recorded, number: int) -> Recorded:
    if number > len(commit.parents):
        raise InvalidValue(f"{commit.hex[:8]} has no parent number {number}", hint="see `lakefuse log`")
    return commit.parents[number - 1]


class CherryPick(ThreeWay):
    request: CherryPickRequest

    def _run(self) -> Outcome:
        self.source = self.resolve(self.request.commit)
        self._base = _parent(self.source, self.request.parent)
        what = f"{self.source.hex[:8]} to {self.workspace.name}"
        return self.finish(f"applied {what}", f"apply {what}")

    def propose(self, head: Recorded, writer: PackWriter) -> NewCommit:
        picked, branch, short = self.source.commit, self.workspace.name, self.source.hex[:8]
        require_separate_merger(self.repo, branch, self.caller, self.source, self._base)
        text = f"{short} and {branch} both changed {{}}"
        root = self.join(writer, self._base.root, head.root, picked.root, text)
        if same(root, head.root):
            raise NothingToCommit(
                f"{short} changes nothing on {branch}", hint="the branch has those changes already"
            )
        new = self.new_commit("cherry_pick", root, (head,), picked.message)
        return replace(
            new, author=self.request.author or picked.author, metadata=picked.metadata | new.metadata
        )


class Revert(ThreeWay):
    request: RevertRequest

    def _run(self) -> Outcome:
        self._undone = self.resolve(self.request.commit)
        self.source = _parent(self._undone, self.request.parent)
        self._paths = list(map(path_from_json, self.request.paths))
        self._scope = f" in {', '.join(map(show_path, self._paths))}" * bool(self._paths)
        what = f"{self._undone.hex[:8]}{self._scope} on {self.workspace.name}"
        return self.finish(f"reverted {what}", f"revert {what}")

    def propose(self, head: Recorded, writer: PackWriter) -> NewCommit:
        undone, branch, short = self._undone, self.workspace.name, self._undone.hex[:8]
        # Undoing a commit that the branch never had brings in what came before that commit.
        require_separate_merger(self.repo, branch, self.caller, undone, head)
        before = self.source.root
        if self._paths:
            before = splice(writer, undone.root, {path: self._earlier(path) for path in self._paths}, before)
        text, hint = f"{branch} has changed {{}} again since {short}", ", or revert the later commits first"
        root = self.join(writer, undone.root, head.root, before, text, hint)
        if same(root, head.root):
            raise NothingToCommit(
                f"undoing {short}{self._scope} changes nothing on {branch}",
                hint="`lakefuse log` shows whether it is there, or has been undone already",
            )
        return self.new_commit("revert", root, (head,), f'Revert {short} "{undone.title}"{self._scope}')

    def _earlier(self, path: bytes) -> Entry | None:
        objects, roots = self.repo.objects, (self.source.root, self._undone.root)
        earlier, later = (trees.find(objects, root, path) for root in roots)
        if same(earlier, later):
            raise NotFound(
                f"{self._undone.hex[:8]} did not change {show_path(path)}",
                hint="give a path from the ref's root, as `lakefuse diff` lists it",
            )
        if (table := logged_table_around(objects, roots, path)) is not None:
            raise InvalidValue(
                f"{show_path(path)} is part of the table {show_path(table)}, whose files belong together",
                hint="revert the whole table",
            )
        return earlier


class Rollback(HistoryAction):
    request: RollbackRequest

    def _run(self) -> Outcome:
        branch = self.workspace.name
        self.source = self.resolve(self.request.to)
        self.needs_checks = not was_head(self.repo, branch, self.source)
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
