"""One request: who asks, and about which repo, ref and path."""

import os
from dataclasses import dataclass
from functools import cached_property, partial

from lakefuse.blocking import run_locked
from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, InvalidValue, NotFound, ReadOnly
from lakefuse.fs.permissions import Sight
from lakefuse.history.events import Access
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lake.lake import Lake
from lakefuse.names import show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry
from lakefuse.progress import Progress, no_progress
from lakefuse.staging.workspace import Workspace


@dataclass
class Call:
    """Each part is resolved on first use, so an operation can examine a repo too damaged to open."""

    lake: Lake
    caller: Caller
    repo_name: str = ""
    ref: str = ""
    path: bytes = b""
    view: Workspace | None = None
    """Set where the request came through a ref's directory, which may since have moved or gone."""
    progress: Progress = no_progress

    @cached_property
    def repo(self) -> Repo:
        if not self.repo_name:
            raise InvalidValue("this needs a path in a repo", hint="add the repo's name to the path")
        self.lake.use(self.view.repo if self.view else self._opened_repo())
        repo = self.view.repo if self.view else self.lake.repo(self.repo_name)
        self.lake.guard.require_mode(repo.state.access, self.caller, os.X_OK, repo.name)
        return repo

    def _opened_repo(self) -> Repo | None:
        store = self.lake.store
        return store.opened.get(store.names.get(self.repo_name, ""))

    @cached_property
    def workspace(self) -> Workspace | None:
        """The branch's workspace, or None where the ref is read-only."""
        repo = self.repo
        if not self.ref:
            raise InvalidValue("this needs a path in a ref", hint=f"give one such as {repo.name}/@main")
        if self.view is not None:
            return self.view if self.lake.is_branch(self.view) else None
        if self.lake.branch(repo, self.ref) is None:
            self.lake.resolve(repo, self.ref)
        return self.lake.branch(repo, self.ref)

    @property
    def commit(self) -> Recorded:
        """For a branch, the commit that its staged changes lie on."""
        holder = self.workspace or self.view
        return self.lake.resolve(self.repo, holder.base.hex() if holder else self.ref)

    @property
    def access(self) -> Access:
        holder = self.workspace or self.view
        return holder.access if holder else self.lake.access_to(self.repo, self.ref, self.commit)

    @property
    def is_owner(self) -> bool:
        """Of the mount. No mode or access rule binds that user."""
        return self.lake.guard.is_owner(self.caller.uid)

    def at(self, ref: str, path: bytes = b"") -> "Call":
        """The same caller, at another place in the repo."""
        return Call(self.lake, self.caller, self.repo_name, ref, path)

    def not_found(self) -> NotFound:
        return NotFound(f"there is no {show_path(self.path)} at {self.ref}", hint="check the path")

    def branch(self) -> Workspace:
        if self.workspace is None:
            raise ReadOnly(f"@{self.ref} is read-only", hint="make a branch from it with `lakefuse branch`")
        return self.workspace

    def entry_at(self, path: bytes) -> Entry | None:
        """A path's attributes as the ref shows them. Where it is staged, the entry's data is not current."""
        workspace = self.workspace
        if workspace is None:
            return trees.find(self.repo.objects, self.commit.root, path)
        return run_locked(workspace.lock, lambda: workspace.peek(path))

    @cached_property
    def _sight(self) -> Sight:
        guard, committed = self.lake.guard, partial(trees.find, self.repo.objects, self.commit.root)
        rules = guard.rules(self.repo, self.caller.uid)
        return Sight(guard, rules, self.caller, self.path, self.access, self.entry_at, committed)

    def may_see(self, path: bytes) -> bool:
        """Whether the access rules, and the modes of the directories above it, let the caller see a path."""
        return self.is_owner or self._sight.may_see(path)

    def may_read(self, path: bytes) -> bool:
        """A content id tells about a file's bytes, so seeing its name is not enough."""
        return self.is_owner or (self.may_see(path) and (not path or self._sight.admits(path, os.R_OK)))

    def admits(self, path: bytes, wanted: int) -> bool:
        """By that path's own mode."""
        guard = self.lake.guard
        return self._sight.admits(path, wanted) if path else guard.admits(self.access, self.caller, wanted)

    def require_sight(self, *, of_content: bool = False) -> None:
        """Refuse a caller who could not reach the path through the mount, or not read it."""
        if not (self.may_read if of_content else self.may_see)(self.path):
            raise AccessDenied(
                f"{self.caller.login} may not read {show_path(self.path)}", hint="ask the repo's admins"
            )

    def require_way(self) -> None:
        """Refuse a caller whom the directories above the path keep out, whether or not it exists."""
        parent = self.path.rpartition(b"/")[0]
        if not self.is_owner and not self._sight.may_reach(parent, os.X_OK):
            raise AccessDenied(
                f"{self.caller.login} may not enter {show_path(parent)}", hint="ask its owner to chmod it"
            )

    def require_repo_readable(self) -> None:
        """For answers about all of its refs."""
        self.lake.guard.require_mode(self.repo.state.access, self.caller, os.R_OK, self.repo.name)
