"""What one machine has staged, on its way into a commit or into the shared changes."""

from lakefuse.caller import Caller
from lakefuse.errors import CommitConflict, LakeError, NotFound
from lakefuse.history.merge import Merge
from lakefuse.lake.guard import require_unprotected
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import conflict, require_uncollected
from lakefuse.lake.table_merge import logged_table_around
from lakefuse.names import is_within
from lakefuse.objects.model import Entry
from lakefuse.objects.writer import PackWriter
from lakefuse.progress import Progress
from lakefuse.sharing.log import SharedView
from lakefuse.staging import settling, snapshot, transitions
from lakefuse.staging.workspace import Workspace


class OwnChanges:
    """Make it inside `acting_on`. It holds what is staged still, while writers carry on in new layers."""

    def __init__(self, lake: Lake, workspace: Workspace, caller: Caller, scope: bytes) -> None:
        self._lake = lake
        self._workspace = workspace
        self._caller = caller
        if contested := _still_contested(workspace, scope):
            raise self._conflict(contested)
        if workspace.contested:
            transitions.forget_conflicts(workspace, scope)
        self.taken = snapshot.take(workspace, scope, seal=True)

    def store(self, writer: PackWriter, progress: Progress) -> None:
        taken = self.taken
        total = sum(file.layers[-1].size for file in taken.files)
        writer.on_progress = lambda done: progress("storing bytes", min(done, total), total)
        self._lake.uploads.lend(self._workspace.repo, taken.files, writer)
        for file in taken.files:
            file.content = file.write(writer, writer.has_chunk)
        # Provenance and checks use the writer too, and would take an interruption for a failure of their own.
        writer.on_progress = lambda done: None
        self.origins = self._lake.watcher.originate(self._workspace, taken.files, writer)
        for node in taken.trees.values() if taken.is_staged else ():
            writer.put_meta(node.data)
        self._root = taken.build_root(writer)

    def laid_over(self, view: SharedView, writer: PackWriter) -> Entry:
        """The tree of `view` with these changes, which were made on that tree or an earlier one."""
        require_unprotected(self._workspace.repo, self._workspace.name)
        merge = Merge(writer)
        root = merge.roots(self.taken.base_root, view.root, self._root)
        if merge.conflicts:
            raise self._conflict(merge.conflicts)
        return root

    def require_uncollected(self, old: Entry, new: Entry, writer: PackWriter) -> None:
        hint = "write each such file anew, or remove it; the rest stays staged"
        require_uncollected(self._lake, self._workspace.repo, self._caller, writer, old, new, hint)

    def intend(self) -> None:
        settling.intend(self._workspace, self.taken, self._root)

    def _conflict(self, paths: list[bytes]) -> LakeError:
        repo, branch = self._workspace.repo, self._workspace.name
        others = "shared changes or new commits" if branch in repo.state.summaries else "new commits"
        text = f"{branch} has moved, and its {others} also changed {{}}"
        # To reset only the files that clash would leave a table with a part of each side's log.
        tables = (logged_table_around(repo.objects, [self._workspace.base_root], path) for path in paths)
        paths = [path if table is None else table for path, table in zip(paths, tables, strict=True)]
        return conflict(CommitConflict, self._lake, repo, self._caller, text, paths)


def _still_contested(workspace: Workspace, scope: bytes) -> list[bytes]:
    def differs(path: bytes) -> bool:
        try:
            return snapshot.take(workspace, path).has_changes(own=True)
        except NotFound:
            return False

    overlapping = (path for path in workspace.contested if is_within(path, scope) or is_within(scope, path))
    return [path for path in overlapping if differs(path)]
