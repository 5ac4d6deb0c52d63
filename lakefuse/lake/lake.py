"""An open lake, which keeps a workspace for each ref in use and each in step with the store."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from lakefuse.anchors.automatic import AutoAnchor
from lakefuse.blocking import before_waiting, run_locked
from lakefuse.errors import LakeError, ReadOnly, UnknownRef
from lakefuse.export.copying import temporary_copy
from lakefuse.history import refs
from lakefuse.history.events import Access, AccessChanged, RefCreated
from lakefuse.history.following import Follower
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.history.summary import SHARING
from lakefuse.imports.sources import Sources
from lakefuse.lake.guard import Guard, write_refusal
from lakefuse.lake.options import Options
from lakefuse.lake.state_directory import STEPS, StateDirectory
from lakefuse.lake.uploads.early import EarlyUploads
from lakefuse.lake.uploads.room import Room
from lakefuse.objects.depth import TooDeep, allow_deep_recursion
from lakefuse.objects.model import Entry, is_directory
from lakefuse.objects.remains import Remains
from lakefuse.provenance.recording.direct import DirectJob
from lakefuse.purge.forgetting import Forgetter
from lakefuse.sharing.log import SharedView
from lakefuse.sharing.registry import Sharing
from lakefuse.sharing.transaction import REF_PREFIX
from lakefuse.staging import snapshot, transitions
from lakefuse.staging.area import StagingArea
from lakefuse.staging.rebase import retire_node
from lakefuse.staging.rescue import Rescue
from lakefuse.staging.watcher import Watcher
from lakefuse.staging.workspace import Workspace
from lakefuse.storage import open_storage

log = logging.getLogger(__name__)

_BRIEFLY = 5.0
_PROPOSED = ".proposed-"
"""No ref's name starts with a dot."""


class Lake(ExitStack[None]):
    def __init__(self, options: Options) -> None:
        super().__init__()
        allow_deep_recursion()
        self.options = options
        self.guard = Guard()
        self.watcher = Watcher()
        self.job: DirectJob | None = None
        """The job that makes this process's shared writes, if they are recorded."""
        self.sharing = Sharing()
        self.auto_anchor: AutoAnchor | None = None
        self.follower: Follower | None = None
        self._lock = threading.Lock()
        self._views: dict[tuple[str, str], Workspace] = {}
        self._settings_seen: dict[str, str] = {}
        storage = open_storage(options.store, endpoint_url=options.endpoint_url)
        with ExitStack() as opened:
            self.state = StateDirectory(options.state_directory, options.is_temporary)
            opened.callback(self.state.close)
            self.store = opened.enter_context(self.state.open_store(storage, options))
            self.staging = StagingArea(self.state.path / "staging", self.store.local.loose)
            opened.callback(self._allow_going_back)
            opened.callback(self.staging.close)
            self.uploads = opened.enter_context(closing(EarlyUploads()))
            self.room = Room(self.store, self.staging, self.uploads)
            for repo_id in {repo_id for repo_id, _ in self.staging.branches} - self.store.ids.keys():
                self.store.open_lost(repo_id)
            self.sources = Sources(
                options.store, allowed=options.allow_sources, endpoint_url=options.endpoint_url,
                state=self.state.path, mountpoint=options.mountpoint,
            )  # fmt: skip
            self.store.local.imported.read_source = self.sources.read
            cache = options.cache or self.state.path / "cache"
            self.forgetter = Forgetter(self.store, self.staging.shared, self.state.path, cache)
            with suppress(LakeError):  # Or the background tasks do it.
                self.forgetter.catch_up()
            opened.callback(lambda: self.watcher.close())
            self.push(opened.pop_all())

    def _allow_going_back(self) -> None:
        """With nothing staged, an earlier version can have the state directory again."""
        if not any(one.root.staged for one in list(self.staging.branches.values())):
            self.state.stop_requiring(STEPS)

    def use(self, repo: Repo | None) -> None:
        """Call it before answering from a repo, or from the list of repos, and with no lock held."""
        if self.follower is not None:
            self.follower.use(repo)

    def kept_repos(self) -> dict[str, str]:
        """The ids of repos that were deleted elsewhere and have staged changes here, by their names now."""
        ids, opened = self.store.ids, self.store.opened
        return {
            f"{ids.get(one.repo_id) or opened[one.repo_id].name}~{one.repo_id[:8]}": one.repo_id
            for one in list(self.staging.branches.values())
            if one.repo_id in self.store.deleted and one.root.staged
        }

    def repo(self, name: str) -> Repo:
        if "~" in name and (kept := self.kept_repos().get(name)):
            return self.store.repo_by_id(kept)
        return self.store.repo(name)

    def branch_names(self, repo: Repo) -> set[str]:
        """Branches deleted elsewhere stay here for as long as they hold staged content."""
        kept = {
            name
            for (owner, name), one in list(self.staging.branches.items())
            if owner == repo.id and one.root.staged
        }
        if repo.deleted:
            return kept
        return kept | {ref.name for ref in list(repo.state.refs.values()) if not ref.is_tag}

    def branch(self, repo: Repo, name: str) -> Workspace | None:
        """The workspace of a branch, or None if this machine knows no such branch."""
        workspace = self.staging.branches.get((repo.id, name))
        if workspace is None:
            ref = repo.state.refs.get(name)
            if ref is None or ref.is_tag:
                return None
            with self._lock:
                workspace = self.staging.branches.get((repo.id, name))
                if workspace is None:
                    workspace = Workspace(self.staging.shared, repo.id, name, ref.head.id, ref.head.root)
                    workspace.repo = repo
                    self._apply_policy(workspace)
                    workspace.is_current = name not in repo.state.summaries
                    self.staging.branches[repo.id, name] = workspace
        if not workspace.is_current:
            before_waiting(lambda: self.branch(repo, name))
            workspace.repo = repo
            self.catch_up(workspace)
            workspace.is_current = True
        return self.staging.branches.get((repo.id, name))

    def resolve(self, repo: Repo, expression: str) -> Recorded:
        """An unknown name may be new in the store, so look there before giving up."""
        if not refs.needs_refresh(repo, expression):
            with suppress(UnknownRef):
                return refs.resolve(repo, expression)
        repo.refresh()
        return refs.resolve(repo, expression)

    def unmoved_view(self, repo: Repo, expression: str) -> Workspace | None:
        """What `view` would give, if that takes no waiting. The kernel asks for `@main~1` at every use."""
        view, start = self._views.get((repo.id, expression)), _start_of(expression)
        is_relative = start != expression and start in repo.state.refs
        if view is None or not is_relative or refs.needs_refresh(repo, expression):
            return None
        with suppress(UnknownRef):
            if refs.resolve(repo, expression).id == view.base:
                return view
        return None

    def view(self, repo: Repo, expression: str) -> Workspace:
        """What `REPO/@expression` shows. Each spelling has nodes of its own."""
        if expression.startswith(_PROPOSED) and (proposed := self._views.get((repo.id, expression))):
            return proposed
        if (scratch := self.staging.scratches.get(expression)) and scratch.repo is repo:
            return scratch
        if expression.startswith(REF_PREFIX):
            return self._transaction_view(repo, expression)
        if workspace := self.branch(repo, expression):
            return workspace
        commit = self.resolve(repo, expression)
        if workspace := self.branch(repo, expression):
            return workspace
        with self._lock:
            workspace = self._views.get((repo.id, expression))
            if workspace is None or workspace.base != commit.id:
                access = self.access_to(repo, expression, commit)
                workspace = self._add_view(repo, expression, commit.id, commit.root, access)
            return workspace

    def _transaction_view(self, repo: Repo, ref: str) -> Workspace:
        transaction = self.sharing.transaction(repo, ref)
        view = transaction.view()
        with self._lock:
            workspace = self._views.get((repo.id, ref))
            if workspace is None or workspace.base_root != view.root:
                access = self.access_to(repo, transaction.branch, view.head)
                workspace = self._add_view(repo, ref, view.head.id, view.root, access)
                workspace.ref = transaction.branch
                transitions.lie_on(workspace, view)
            return workspace

    def access_to(self, repo: Repo, expression: str, commit: Recorded) -> Access:
        """A commit is as private as the ref that names it, or else as the branch that it was made on."""
        known = repo.state.refs
        ref = known.get(_start_of(expression)) or known.get(commit.event.branch)
        return ref.access if ref else repo.state.access

    def _add_view(self, repo: Repo, name: str, commit_id: bytes, root: Entry, access: Access) -> Workspace:
        view = self._views[repo.id, name] = Workspace(self.staging.shared, repo.id, name, commit_id, root)
        view.repo, view.access, view.is_tag = repo, access, name in repo.state.refs
        view.refusal = ReadOnly(f"@{name} is read-only", hint="make a branch from it with `lakefuse branch`")
        return view

    def is_branch(self, workspace: Workspace) -> bool:
        return self.staging.branches.get((workspace.repo_id, workspace.name)) is workspace

    def drop(self, workspace: Workspace) -> None:
        """End a workspace, with whatever is staged in it."""
        with workspace.lock:
            retire_node(workspace.root)
            transitions.forget_intent(workspace)
            workspace.shared.mtimes.forget((workspace.repo_id, workspace.name))
        with self._lock:
            for table in (self._views, self.staging.branches):
                if table.get((workspace.repo_id, workspace.name)) is workspace:
                    del table[workspace.repo_id, workspace.name]

    @contextmanager
    def expose(self, repo: Repo, root: Entry, access: Access) -> Iterator[Path]:
        """Show a stored tree that no commit names, as a read-only directory of the mount, or else a copy."""
        if self.options.mountpoint is None:
            with temporary_copy(repo.objects, root) as directory:
                yield directory
            return
        view = self._add_view(repo, _PROPOSED + os.urandom(16).hex(), b"", root, access)
        view.root.lookups += 1  # Or the kernel's forgetting it would end it early.
        try:
            yield self.options.mountpoint / repo.name / f"@{view.name}"
        finally:
            with view.lock:
                view.root.lookups -= 1
            self.drop(view)

    def has_staged_content(self, workspace: Workspace) -> bool:
        """Whether dropping it would lose anything of this machine's. Removals are no loss."""
        if not workspace.root.staged:
            return False
        try:
            taken = snapshot.take(workspace, with_ignored=True)
        except TooDeep:
            return True
        return bool(taken.open_files) or any(change.new is not None for change in taken.changes(own=True))

    def catch_up(self, workspace: Workspace, patience: float = -1) -> None:
        """Bring a workspace to what is known of its branch, unless an action outlasts `patience`."""
        if not workspace.acting.acquire(timeout=patience):
            return
        try:
            if workspace.root.stale:
                return
            # Asked twice, or a commit could be seen at the head but not as the intended one.
            had_landed, view = _has_landed(workspace), self._shared_view(workspace)
            if _has_landed(workspace):
                view = view if had_landed else self._shared_view(workspace)
                transitions.land(workspace)
            if not workspace.is_current and workspace.root.staged:
                _rescue_if_lost(workspace)
            if view is None:
                run_locked(workspace.lock, lambda: self._drop_if_empty(workspace))
            elif (workspace.base, workspace.base_root, workspace.committed_root) != view.roots:
                if view.nodes:
                    self.state.require(SHARING)
                transitions.follow(workspace, view)
            if workspace.only_open and not workspace.root.stale:
                transitions.follow_closed_files(workspace)
            self._apply_policy(workspace)
        finally:
            workspace.acting.release()

    def _shared_view(self, workspace: Workspace) -> SharedView | None:
        """None if its branch has gone."""
        with suppress(UnknownRef):
            return None if workspace.repo.deleted else self.sharing.log(workspace.repo, workspace.name).view()
        return None

    def refresh(self, workspace: Workspace) -> None:
        """Ask the store what is new for a branch or a transaction. A transaction then has a new view."""
        repo = workspace.repo
        if workspace.name.startswith(REF_PREFIX):
            self.sharing.transaction(repo, workspace.name).refresh()
        elif self.is_branch(workspace):
            self.sharing.log(repo, workspace.name).refresh()
            self.show_latest(workspace)

    def _drop_if_empty(self, workspace: Workspace) -> None:
        """Under its lock, or a write could come between the test and the drop."""
        if not self.has_staged_content(workspace):
            self.drop(workspace)

    def show_latest(self, workspace: Workspace) -> None:
        """Catch up, but do not wait out a long action: the caller may be one of its checks."""
        view = self._shared_view(workspace)
        if view is None or (view.head.id, view.root) != (workspace.base, workspace.base_root):
            self.catch_up(workspace, _BRIEFLY)
        if workspace.root.stale:
            raise UnknownRef(f"the branch {workspace.name} has been deleted")

    def _apply_policy(self, workspace: Workspace) -> None:
        try:
            self.store.require_write_support()
            workspace.repo.state.requirements.check("write")
            workspace.refusal = write_refusal(workspace.repo, workspace.name)
        except LakeError as error:
            workspace.refusal = ReadOnly(error.message, hint=error.hint)
        ref = workspace.repo.state.refs.get(workspace.name)
        if ref is not None and not ref.is_tag:
            access = ref.access
        else:
            access = workspace.access if workspace.is_current else _last_access(workspace)
        if access != workspace.access:
            workspace.access = access
            self.staging.shared.kernel.node_changed(workspace.root.id)

    def show_changes(self, repo: Repo) -> None:
        """Make a repo's workspaces show what its journal now says. One that is acting sees to itself."""
        for workspace in list(self.staging.branches.values()):
            if workspace.repo_id == repo.id and workspace.is_current:
                self.catch_up(workspace, 0)
        for view in list(self._views.values()):
            if view.repo is repo and (repo.deleted or (view.is_tag and not _is_tagged(view))):
                self.drop(view)
        if self._settings_seen.setdefault(repo.id, "") != repo.state.settings:
            self._settings_seen[repo.id] = repo.state.settings
            # The kernel shares what it has cached between users, whom new rules may tell apart.
            for node in list(self.staging.shared.inodes.values()) if self.options.allow_other else ():
                if node.workspace.repo_id == repo.id and node.lookups:
                    self.staging.shared.kernel.node_changed(node.id)
                    for parent, name in () if is_directory(node.entry) else node.links:
                        self.staging.shared.kernel.name_changed(parent.id, name)


def _rescue_if_lost(workspace: Workspace) -> None:
    """For staged changes from before this lake was opened, so that they can always be listed and read."""
    repo = workspace.repo
    if workspace.base not in repo.state.commits:
        repo.journal.note_loss()
    if loss := repo.journal.loss:
        log.warning("%s", loss)
        Rescue(workspace, Remains(repo.objects), is_final=False).run()


def _has_landed(workspace: Workspace) -> bool:
    state = workspace.repo.state
    with workspace.repo.journal.lock:
        return workspace.intended in state.commits or workspace.intended in state.shares


def _start_of(expression: str) -> str:
    return re.split("[@~^]", expression)[0]


def _last_access(workspace: Workspace) -> Access:
    """Of a branch that has been deleted, whose staged changes stay as private as they were."""
    for entry in reversed(workspace.repo.journal.entries):
        for event in entry.events:
            match event:
                case AccessChanged() | RefCreated(is_tag=False) if event.name == workspace.name:
                    return event.access
    return workspace.access


def _is_tagged(view: Workspace) -> bool:
    ref = view.repo.state.refs.get(view.name)
    return ref is not None and ref.is_tag and ref.head.id == view.base
