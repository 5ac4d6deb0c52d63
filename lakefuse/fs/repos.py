"""The top directory, which lists repos, and each repo's directory, which lists refs."""

import errno
import os
from collections.abc import Callable, Sequence
from functools import partial

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.errors import FileError, InvalidName
from lakefuse.fs.chosen_ref import ChosenRef
from lakefuse.fs.history import HistoryDirectory
from lakefuse.fs.virtual import Controls, Virtual
from lakefuse.history.events import Access
from lakefuse.history.repo import Repo
from lakefuse.lake import branches
from lakefuse.lake.lake import Lake
from lakefuse.names import check_name
from lakefuse.staging.workspace import Workspace

_TOP_ID = 1


class Top(Virtual):
    """Its mode and owner decide who may make repos."""

    def __init__(self, lake: Lake, controls: Controls, access: Access, time_ns: int) -> None:
        super().__init__("top", access, time_ns)
        self.id = _TOP_ID
        self.lake = lake
        self.controls = controls
        self._store = lake.store

    def names(self) -> Sequence[str]:
        self.lake.use(None)
        return sorted([*self._store.names, *self.lake.kept_repos()])

    def child(self, name: str) -> Virtual:
        if name not in self._store.names:
            if kept := self.lake.kept_repos().get(name):
                return _KeptRepo(self, name, kept)
            check_name(name, "repo")  # Spares the store the likes of `.git`.
            on_a_thread()
        return RepoDirectory(self, name, self._store.repo_id(name))

    def make(self, name: str, mode: int, caller: Caller) -> None:
        self._store.create_repo(name, caller.committer, Access(mode, caller.uid, caller.gid))

    def remove(self, name: str, caller: Caller) -> None:
        branches.remove_empty_repo(self.lake, self._store.repo(name), caller)

    def change_access(self, change: Callable[[Access], Access], caller: Caller) -> None:
        self.access = change(self.access)


class RepoDirectory(Virtual):
    def __init__(self, top: Top, name: str, repo_id: str) -> None:
        super().__init__(f"repo {repo_id} {name}", top.access, top.time_ns)
        self._controls = top.controls
        self._lake = top.lake
        self.repo_name = name
        self._repo_id = repo_id
        self._told: object = None

    @property
    def _repo(self) -> Repo:
        return self._lake.store.repo_by_id(self._repo_id)

    @property
    def is_stale(self) -> bool:
        return self._repo_id in self._lake.store.deleted

    def refresh(self, *, listed: bool = False) -> bool:
        """Listing repos reads no journal, so it is quick, and a damaged repo hides no other."""
        if listed and self._repo_id not in self._lake.store.opened:
            return False
        state = self._repo.state
        self.access, self.time_ns = state.access, state.order[-1].commit.time_ns
        return True

    def show_changes(self) -> None:
        repo = self._lake.store.opened.get(self._repo_id)
        now = self.is_stale, repo and (repo.state.access, len(repo.state.order))
        if now != self._told:
            self._told = now
            self._lake.staging.shared.kernel.node_changed(self.id)
            if self.is_stale and self._repo_id in self._lake.kept_repos().values():
                # Its branches still answer, so nothing else would make the kernel look this name up again.
                self._lake.staging.shared.kernel.name_changed(_TOP_ID, os.fsencode(self.repo_name))

    def names(self) -> Sequence[str]:
        self._lake.use(self._repo)
        refs = self._lake.branch_names(self._repo) | self._repo.state.refs.keys()
        return [*(f"@{name}" for name in sorted(refs)), "history"]

    def child(self, name: str) -> Virtual | Workspace:
        self._lake.use(self._repo)
        if name == "history":
            return HistoryDirectory(self._repo)
        if name == "@":
            return ChosenRef(self)
        if not name.startswith("@"):
            raise FileError(errno.ENOENT)
        branch = self._lake.staging.branches.get((self._repo_id, name[1:]))
        if branch is not None and branch.is_current and not branch.root.stale:
            return branch
        if view := self._lake.unmoved_view(self._repo, name[1:]):
            return view
        on_a_thread()
        return self._lake.view(self._repo, name[1:])

    def make(self, name: str, mode: int, caller: Caller) -> None:
        if not name.startswith("@"):
            raise InvalidName(f"a branch's directory starts with @: @{name}")
        repo = self._repo
        repo.require_writable()
        repo.refresh()
        main = repo.branch("main")
        self._lake.guard.require_mode(main.access, caller, os.R_OK | os.X_OK, "@main")
        branches.create_ref(self._lake, repo, caller, name[1:], main.head, mode)

    def remove(self, name: str, caller: Caller) -> None:
        repo, ref = self._repo, name[1:]
        if not name.startswith("@"):
            raise FileError(errno.EPERM)
        if self._lake.branch(repo, ref) is None:
            raise FileError(errno.EROFS)
        delete = partial(branches.delete_ref, self._lake, repo, caller, ref, is_tag=False)
        self._controls.record(caller, self.repo_name, ref, delete)

    def change_access(self, change: Callable[[Access], Access], caller: Caller) -> None:
        if (access := change(self._repo.state.access)) != self._repo.state.access:
            branches.change_access(self._lake, self._repo, caller, "", access)


class _KeptRepo(RepoDirectory):
    """A repo that was deleted elsewhere, with just the branches that have staged changes here."""

    @property
    def is_stale(self) -> bool:
        return self.repo_name not in self._lake.kept_repos()

    def names(self) -> Sequence[str]:
        return [f"@{name}" for name in sorted(self._lake.branch_names(self._repo))]

    def child(self, name: str) -> Virtual | Workspace:
        if name not in self.names():
            raise FileError(errno.ENOENT)
        return super().child(name)
