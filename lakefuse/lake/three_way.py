"""What a merge, a cherry-pick and a revert share: joining three trees, choosing sides, and dry runs."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property, partial

import msgspec

from lakefuse.errors import LakeError, MergeConflict, NotFound
from lakefuse.history.diff import diff, walk
from lakefuse.history.merge import Side
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import settings_of
from lakefuse.lake.history_action import HistoryAction
from lakefuse.lake.landing import Outcome, with_writer
from lakefuse.lake.requests import ThreeWayRequest
from lakefuse.lake.row_merge import RowMerge, is_mergeable_name
from lakefuse.lake.table_merge import TableMerge
from lakefuse.names import path_from_json, path_to_json, show_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, Writer, is_directory, tree_of
from lakefuse.objects.writer import PackWriter
from lakefuse.policy.access import mode_admits
from lakefuse.tables.child_process import TableProcess
from lakefuse.tables.loading import shortened
from lakefuse.tables.merging.results import CLASHES_SHOWN
from lakefuse.tables.results import spelled, spelled_key
from lakefuse.units import counted

_CELLS_IN_MESSAGE = 5


class ThreeWay(HistoryAction):
    request: ThreeWayRequest
    _joined: tuple[Entry, Entry] | None = None
    """The head's root, and what the last attempt made of it."""
    notes: tuple[str, ...] = ()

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
        user = None if self.lake.guard.is_owner(self.caller.uid) else self.caller
        with closing(TableProcess(partial(self.progress, "merging rows", 0, None), user)) as process:
            may_read = partial(self._may_read, writer, roots)
            rows = RowMerge(self.repo.objects, settings_of(self.repo), self.request, process, may_read)
            merge = TableMerge(writer, self._choose, rows, self._chosen)
            root = merge.roots(*roots)
        self._joined, self.notes = (dest, root), tuple(self._remarks(rows, merge.conflicts))
        if not merge.conflicts:
            return root
        raise self._refusal(rows, merge.conflicts, text, hint)

    def _remarks(self, rows: RowMerge, conflicts: list[bytes]) -> Iterator[str]:
        for path, count in rows.merged.items():
            if not conflicts:
                settled = f"; {self._choose(path)} won {counted(count, 'cell')}" if count else ""
                yield f"{show_path(path or b'.')}: merged by rows{settled}"
        for path, notes in rows.notes.items():
            if self.lake.guard.may_read(self.repo, self.caller, path):
                yield from (f"{show_path(path or b'.')}: {note}" for note in notes)
        for path, reason in rows.reasons.items():
            if self.lake.guard.may_read(self.repo, self.caller, path):
                fate = "not merged by rows" if path in conflicts else f"taken whole from {self._choose(path)}"
                yield f"{show_path(path or b'.')}: {fate}, since {reason}"
        yield from shortened([
            f"{show_path(path)}: taken whole from {self._choose(path)}, without the other side's changes"
            for path in rows.taken_whole
            if not conflicts and self.lake.guard.may_read(self.repo, self.caller, path)
        ])  # fmt: skip

    def _refusal(self, rows: RowMerge, conflicts: list[bytes], text: str, hint: str) -> LakeError:
        hint = MergeConflict.hint + hint
        if any(is_mergeable_name(path) and not rows.is_wanted(path) for path in conflicts):
            hint += "; --rows --key COLUMN merges a table's rows"
        error = self.conflict(MergeConflict, text, conflicts, hint)
        cells = [(path, one) for path, table in rows.clashing.items() for one in table.clashes]
        lines = [error.message, *self.notes]
        for path, cell in cells[:_CELLS_IN_MESSAGE]:
            base, source, dest = ("nothing" if one is None else spelled(one) for one in cell.values)
            values = f"was {base}; source has {source}, dest has {dest}"
            lines.append(f"{show_path(path)}: {spelled_key(cell.key)}: {cell.column} {values}")
        if (more := sum(table.clash_count for table in rows.clashing.values()) - _CELLS_IN_MESSAGE) > 0:
            lines.append(f"and {counted(more, 'more cell')}")
        error.message = "\n".join(lines)
        error.details["cell_conflicts"] = [
            {"path": path_to_json(path), **msgspec.to_builtins(cell)} for path, cell in cells[:CLASHES_SHOWN]
        ]
        return error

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
        return guard.may_read(self.repo, self.caller, path)

    def _may_read(self, reader: Reader, roots: tuple[Entry, ...], path: bytes) -> bool:
        """Conflicts and refusals show a table's values, so merging its rows takes the right to read it."""
        if self.lake.guard.is_owner(self.caller.uid):
            return True
        tables = filter(None, (trees.find(reader, root, path) for root in roots))
        return all(
            is_directory(entry)
            or (self._may_list(reader, roots, inner) and mode_admits(entry, self.caller, os.R_OK))
            for table in tables
            for inner, entry in walk(reader, table, path)
        )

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
        return Outcome("\n".join((message, *self.notes)), recorded, changes=changes)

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
