"""How much of a family tree a caller may know. It spans branches, so each version is judged at its commit."""

import os

from lakefuse.errors import AccessDenied, LakeError
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lineage.remarks import RepoPath
from lakefuse.lineage.tracing import Member
from lakefuse.names import join_path, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Tree
from lakefuse.operations.call import Call


class Visibility:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._guard = call.lake.guard
        self._rules = self._guard.rules(call.repo, call.caller.uid)
        self._judged: dict[tuple[bytes, bytes], bool] = {}

    def may_list(self, member: Member) -> bool:
        """Whether the caller could get this version's commit from `log`."""
        return self._call.is_owner or self._sees(self._call.repo, member.commit, self._call.path)

    def may_read(self, member: Member) -> bool:
        """Whether the caller could read every byte of this version."""
        return self._call.is_owner or (
            self.may_list(member) and (member.entry is None or self._opens(self._call.path, member.entry))
        )

    def may_describe(self, member: Member) -> bool:
        return all(map(self.may_read, (member, *member.parents)))

    def may_name(self, member: Member, place: RepoPath) -> bool:
        """Whether a version's description may tell of another dataset."""
        if self._call.is_owner:
            return True
        repo_id, path = place
        try:
            repo = self._call.lake.store.repo_by_id(repo_id)
            if repo is self._call.repo:
                commits = [member.commit, *member.commit.parents[:1]]
            else:
                commits = [repo.branch("main").head]
            return not repo.deleted and all(self._sees(repo, one, path) for one in commits)
        except LakeError:
            return False

    def require_all(self, members: list[Member]) -> None:
        """The canonical form cannot leave anything out, and a content id can confirm a guess at content."""
        if not all(map(self.may_read, members)):
            raise AccessDenied(
                f"{self._call.caller.login} may not read every version of {show_path(self._call.path)}",
                hint="ask the repo's admins",
            )

    def _sees(self, repo: Repo, commit: Recorded, path: bytes) -> bool:
        return Call(self._call.lake, self._call.caller, repo.name, commit.hex, path).may_see(path)

    def _opens(self, path: bytes, entry: Entry) -> bool:
        """Versions share most of their trees, each of which is gone through once."""
        caller, data = self._call.caller, entry.data
        wanted = os.R_OK | os.X_OK if isinstance(data, Tree) else os.R_OK
        if not self._guard.admits(entry, caller, wanted):
            return False
        if self._rules and not self._rules.may_read(caller, path):
            return False
        return not isinstance(data, Tree) or self._opens_below(path, data)

    def _opens_below(self, path: bytes, tree: Tree) -> bool:
        if (path, tree.id) not in self._judged:
            node = trees.load_node(self._call.repo.objects, tree)
            self._judged[path, tree.id] = all(
                self._opens(join_path(path, entry.name), entry) for entry in node.entries
            ) and all(self._opens_below(path, child.tree) for child in node.children)
        return self._judged[path, tree.id]
