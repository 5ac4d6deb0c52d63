"""What a merge, a cherry-pick and a revert share: joining three trees, choosing sides, and dry runs."""

import os
from functools import cached_property

from lakefuse.errors import LakeError, MergeConflict, NotFound
from lakefuse.history.diff import diff
from lakefuse.history.merge import Merge, Side
from lakefuse.history.state import Recorded
from lakefuse.lake.landing import Outcome, with_writer
from lakefuse.lake.requests import ThreeWayRequest
from lakefuse.lake.rewrite import Rewrite
from lakefuse.names import path_from_json, path_to_json, show_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, Writer, tree_of
from lakefuse.objects.writer import PackWriter
from lakefuse.policy.access import mode_admits


class ThreeWay(Rewrite):
    request: ThreeWayRequest
    _joined: tuple[Entry, Entry] | None = None
    """The head's root, and what the last attempt made of it."""
    _notes: tuple[str, ...] = ()

    @cached_property
    def _chosen(self) -> dict[bytes, Side]:
        return {path_from_json(path): side for path, side in self.request.resolve.items()}

    def _choose(self, path: bytes) -> Side | None:
        while path and path not in self._chosen:
            path = path.rpartition(b"/")[0]
        return self._chosen.get(path, self.request.strategy)

    def join(
        self, writer: Writer, base: Entry, dest: Entry, source: Entry, text: str, hint: str = ""
    ) -> Entry:
        """The merged root. `text` is the message for a conflict, with a {} for its paths."""
        roots = base, dest, source
        for path in self._chosen:
            # Beside a strategy, a mistyped path would quietly go to the other side.
            if not any(trees.find(writer, root, path) for root in roots):
                raise NotFound(
                    f"neither side has {show_path(path)}", hint="give the path to resolve from the ref's root"
                )
        merge = Merge(writer, self._choose)
        root = merge.roots(*roots)
        self._joined = dest, root
        if merge.conflicts:
            raise self.conflict(MergeConflict, text, merge.conflicts, MergeConflict.hint + hint)
        return root

    def _may_list(self, reader: Reader, roots: tuple[Entry, ...], path: bytes) -> bool:
        """Whether the access rules, and the modes of the directories above it, let the caller see a path."""
        guard = self.lake.guard
        if guard.is_owner(self.caller.uid):
            return True
        for root in roots:
            holder: Entry | None = root
            for name in split_path(path)[:-1]:
                holder = trees.lookup(reader, tree_of(holder), name)
                if holder and not mode_admits(holder, self.caller, os.R_OK | os.X_OK):
                    return False
        rules = guard.rules(self.repo, self.caller.uid)
        return not rules or rules.may_read(self.caller, path)

    def finish(self, done: str, planned: str, needless: str = "") -> Outcome:
        """Land the commit, or only try it. The three texts say what happened, would, or need not."""
        recorded: Recorded | None = None
        changes = None
        if self.request.dry_run:
            is_needed, changes = with_writer(self.repo, self._try)
        else:
            is_needed = bool(recorded := self.land())
        if not is_needed:
            return Outcome(needless, self.repo.branch(self.workspace.name).head, changes=changes)
        message = f"{done} as {recorded.hex[:8]}" if recorded else f"would {planned}"
        return Outcome("\n".join((message, *self._notes)), recorded, changes=changes)

    def _try(self, writer: PackWriter) -> tuple[bool, list[dict[str, str]]]:
        """Every step of landing but the last."""
        try:
            new = self.validated(writer)
        except LakeError as error:
            error.details["changes"] = self._changes(writer)
            raise
        return new is not None, self._changes(writer)

    def _changes(self, reader: Reader) -> list[dict[str, str]]:
        if self._joined is None:
            return []
        found = sorted((change.path, change.kind) for change in diff(reader, *self._joined))
        return [
            {"path": path_to_json(path), "change": kind}
            for path, kind in found
            if self._may_list(reader, self._joined, path)
        ]
