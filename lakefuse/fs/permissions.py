"""The authoriser: what access rules and modes let a caller do with the files of a ref.

A private lake has one user, who counts as the owner of every file, whoever committed it. On a mount with
--allow-other the kernel enforces modes and owners. Anywhere else, that is done here.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator

from lakefuse.caller import Caller
from lakefuse.errors import FileError
from lakefuse.fs.virtual import Inode, Virtual
from lakefuse.history.events import Access
from lakefuse.lake.guard import Guard
from lakefuse.lake.lake import Lake
from lakefuse.names import is_within, join_path
from lakefuse.objects.model import Entry, is_directory
from lakefuse.policy.access import AccessRules
from lakefuse.staging.nodes import Directory, Node


def _require(allowed: bool) -> None:
    if not allowed:
        raise FileError(errno.EACCES)


class Permissions:
    """Judges nodes, each of which the caller has reached by looking up the directories above it."""

    def __init__(self, lake: Lake, *, behind_kernel: bool = False) -> None:
        self._guard = lake.guard
        self._binds_owner = not lake.options.allow_other and os.geteuid() != 0
        self._binds_others = not behind_kernel

    def _rules(self, node: Node, caller: Caller) -> AccessRules | None:
        rules = self._guard.rules(node.workspace.repo, caller.uid)
        return rules if rules and node.is_attached else None

    def _is_bound(self, node: Inode, caller: Caller) -> bool:
        is_bound = self._binds_others and not self._guard.is_owner(caller.uid)
        if is_bound and isinstance(node, Virtual):
            node.refresh()
        return is_bound

    def require_mode(self, node: Inode, wanted: int, caller: Caller) -> None:
        if self._binds_others and self._is_bound(node, caller):
            _require(self._guard.admits(node.access, caller, wanted))
        elif self._binds_owner and isinstance(node, Node):
            _require(node.access.mode >> 6 & wanted == wanted)

    def require_ownership(self, node: Inode, caller: Caller, uid: int | None, gid: int | None) -> None:
        if self._is_bound(node, caller):
            access = node.access
            if {access.uid, uid} - {None, caller.uid} or gid not in (None, access.gid, *caller.groups):
                raise FileError(errno.EPERM)

    def sight(self, directory: Directory, caller: Caller) -> Callable[[bytes, Node | None], bool] | None:
        """A test for names in a directory, or None if the caller sees them all."""
        rules = self._rules(directory, caller)
        if rules is None:
            return None
        path = directory.path()
        return lambda name, node: _sees(rules, caller, join_path(path, name), node)

    def look_up(self, directory: Directory, name: bytes, node: Node | None, caller: Caller) -> None:
        self.require_mode(directory, os.X_OK, caller)
        if sees := self.sight(directory, caller):
            _require(sees(name, node))

    def see(self, node: Node, caller: Caller) -> None:
        if node.parent is not None and (rules := self._rules(node, caller)):
            _require(_sees(rules, caller, node.path(), node))

    def use(self, node: Node, wanted: int, caller: Caller) -> None:
        """`wanted` is made of `os.R_OK`, `os.W_OK` and `os.X_OK`."""
        self.require_mode(node, wanted, caller)
        is_file = not isinstance(node, Directory)
        if self._binds_owner and is_file and node.parent and not (node.handles or node.extra.links):
            # The kernel does not look up a name again because its directory's mode has changed.
            self.require_mode(node.parent, os.X_OK, caller)
        if wanted & os.X_OK and not isinstance(node, Directory):
            _require(bool(node.entry.mode & 0o111))
        if rules := self._rules(node, caller):
            path = node.path()
            if wanted & os.R_OK:
                _require(_reads(rules, caller, path, lambda: not is_file) or not (is_file or path))
            if wanted & os.W_OK:
                _require(rules.may_write(caller, path))
        elif not node.is_attached and self._guard.rules(node.workspace.repo, caller.uid):
            # A deleted file has no path to judge by, but /proc/self/fd can still open it.
            _require(node.access.uid == caller.uid)

    def alter(self, node: Node, caller: Caller, uid: int | None = None) -> None:
        """Change a node's attributes, with `uid` as its new owner."""
        if self._binds_owner and uid not in (None, node.access.uid, caller.uid):
            raise FileError(errno.EPERM)
        if rules := self._rules(node, caller):
            _require(rules.may_write(caller, node.path()))

    def change_name(self, directory: Directory, name: bytes, caller: Caller) -> None:
        self.require_mode(directory, os.W_OK | os.X_OK, caller)
        if self._is_bound(directory, caller) and directory.access.mode & stat.S_ISVTX:
            node = directory.workspace.child(directory, name)
            if node is not None and caller.uid not in (node.access.uid, directory.access.uid):
                raise FileError(errno.EPERM)
        if rules := self._rules(directory, caller):
            _require(rules.may_write(caller, join_path(directory.path(), name)))

    def move(self, node: Node, old: bytes, target: Directory, name: bytes, caller: Caller) -> None:
        """Give the node at the path `old` another name, by rename or link."""
        self.change_name(target, name, caller)
        if isinstance(node, Directory) and node.parent is not target:
            self.require_mode(node, os.W_OK, caller)  # Its ".." changes.
        self.relocate(node, old, join_path(target.path(), name), caller)

    def relocate(self, node: Node, old: bytes, new: bytes, caller: Caller) -> None:
        if rules := self._guard.rules(node.workspace.repo, caller.uid):
            _require(rules.may_move(caller, old, new, stat.S_ISDIR(node.entry.mode), lambda: _paths_in(node)))


class Sight:
    """Judges paths that an operation is about to name, as a walk from the ref's root down to them would.

    `top` is the path that was asked about, and `access` the ref's. `shown` and `committed` find entries.
    """

    def __init__(
        self, guard: Guard, rules: AccessRules | None, caller: Caller, top: bytes, access: Access,
        shown: Callable[[bytes], Entry | None], committed: Callable[[bytes], Entry | None],
    ) -> None:  # fmt: skip
        self._guard, self._rules, self._caller, self._top = guard, rules, caller, top
        self._shown, self._committed = shown, committed
        self._granted = {(b"", wanted): guard.admits(access, caller, wanted) for wanted in (os.R_OK, os.X_OK)}

    def may_see(self, path: bytes) -> bool:
        if self._rules and not _reads(
            self._rules, self._caller, path, lambda: is_directory(self._shown(path))
        ):
            return False
        parent = path.rpartition(b"/")[0]
        return self.may_reach(parent, os.X_OK) and (path == self._top or self.may_reach(parent, os.R_OK))

    def may_reach(self, directory: bytes, wanted: int) -> bool:
        """To enter it and those above it, or to list them. Only names below `top` take the right to list."""
        if wanted == os.R_OK and not is_within(directory, self._top):
            return True
        if (key := (directory, wanted)) not in self._granted:
            above = self.may_reach(directory.rpartition(b"/")[0], wanted)
            self._granted[key] = above and self.admits(directory, wanted)
        return self._granted[key]

    def admits(self, path: bytes, wanted: int) -> bool:
        entry = self._shown(path) or self._committed(path)
        return entry is None or self._guard.admits(entry, self._caller, wanted)


def _reads(rules: AccessRules, caller: Caller, path: bytes, may_be_a_way: Callable[[], bool]) -> bool:
    """A directory on the way to something that is granted counts as readable."""
    return rules.may_read(caller, path) or (may_be_a_way() and rules.may_enter(caller, path))


def _sees(rules: AccessRules, caller: Caller, path: bytes, node: Node | None) -> bool:
    is_a_way = node is None or isinstance(node, Directory)
    return _reads(rules, caller, path, lambda: is_a_way) or rules.may_write(caller, path)


def _paths_in(top: Node) -> Iterator[bytes]:
    waiting = [(b"", top)]
    while waiting:
        path, node = waiting.pop()
        if isinstance(node, Directory):
            for name, child in list(node.workspace.listing(node, iter(sorted(node.overlay)), b"")):
                yield join_path(path, name)
                waiting.append((join_path(path, name), child))
