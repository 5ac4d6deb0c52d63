"""What the kernel does not check for us: access rules, and modes on a private mount.

With --allow-other the kernel enforces modes and owners. A private mount has one user, who counts as
the owner of every file, whoever committed it.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator

from pyfuse3 import RequestContext

from lakefuse.caller import Caller
from lakefuse.errors import FileError
from lakefuse.lake.guard import settings_of
from lakefuse.lake.lake import Lake
from lakefuse.names import join_path
from lakefuse.policy.access import AccessRules
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.workspace import Workspace


def caller_of(context: RequestContext) -> Caller:
    return Caller(context.uid, context.gid, context.pid)


def _require(allowed: bool) -> None:
    if not allowed:
        raise FileError(errno.EACCES)


class Permissions:
    def __init__(self, lake: Lake) -> None:
        self._guard = lake.guard
        self._is_shared = lake.options.allow_other
        self._checks_modes = not self._is_shared and os.geteuid() != 0

    def may_cache(self, workspace: Workspace) -> bool:
        """The kernel's cache serves every user, so under access rules it must ask each time."""
        return not (self._is_shared and settings_of(workspace.repo).access)

    def _rules(self, node: Node, context: RequestContext) -> AccessRules | None:
        if not self._is_shared or not node.is_attached:
            return None
        return self._guard.rules(node.workspace.repo, context.uid)

    def _require_mode(self, node: Node, wanted: int) -> None:
        if self._checks_modes:
            _require(node.access.mode >> 6 & wanted == wanted)

    def sight(
        self, directory: Directory, context: RequestContext
    ) -> Callable[[bytes, Node | None], bool] | None:
        """A test for names in a directory, or None if the caller sees them all."""
        rules = self._rules(directory, context)
        if rules is None:
            return None
        caller, path = caller_of(context), directory.path()
        return lambda name, node: _sees(rules, caller, join_path(path, name), node)

    def look_up(self, directory: Directory, name: bytes, node: Node | None, context: RequestContext) -> None:
        self._require_mode(directory, os.X_OK)
        if sees := self.sight(directory, context):
            _require(sees(name, node))

    def see(self, node: Node, context: RequestContext) -> None:
        if node.parent is not None and (rules := self._rules(node, context)):
            _require(_sees(rules, caller_of(context), node.path(), node))

    def use(self, node: Node, wanted: int, context: RequestContext) -> None:
        """`wanted` is made of `os.R_OK`, `os.W_OK` and `os.X_OK`."""
        self._require_mode(node, wanted)
        is_file = not isinstance(node, Directory)
        if self._checks_modes and is_file and node.parent and not (node.handles or node.extra.links):
            # The kernel does not look up a name again because its directory's mode has changed.
            self._require_mode(node.parent, os.X_OK)
        if wanted & os.X_OK and not isinstance(node, Directory):
            _require(bool(node.entry.mode & 0o111))
        if rules := self._rules(node, context):
            caller, path = caller_of(context), node.path()
            if wanted & os.R_OK:
                is_a_way = isinstance(node, Directory) and (not path or rules.may_enter(caller, path))
                _require(is_a_way or rules.may_read(caller, path))
            if wanted & os.W_OK:
                _require(rules.may_write(caller, path))
        elif self._is_shared and not node.is_attached and self._guard.rules(node.workspace.repo, context.uid):
            # A deleted file has no path to judge by, but /proc/self/fd can still open it.
            _require(node.access.uid == context.uid)

    def alter(self, node: Node, context: RequestContext, uid: int | None = None) -> None:
        """Change a node's attributes, with `uid` as its new owner."""
        if self._checks_modes and uid not in (None, node.access.uid, context.uid):
            raise FileError(errno.EPERM)
        if rules := self._rules(node, context):
            _require(rules.may_write(caller_of(context), node.path()))

    def change_name(self, directory: Directory, name: bytes, context: RequestContext) -> None:
        self._require_mode(directory, os.W_OK | os.X_OK)
        if rules := self._rules(directory, context):
            _require(rules.may_write(caller_of(context), join_path(directory.path(), name)))

    def move(self, node: Node, old: bytes, target: Directory, name: bytes, context: RequestContext) -> None:
        """Give the node at the path `old` another name, by rename or link."""
        self.change_name(target, name, context)
        if isinstance(node, Directory) and node.parent is not target:
            self._require_mode(node, os.W_OK)  # Its ".." changes.
        if rules := self._rules(target, context):
            new, is_directory = join_path(target.path(), name), stat.S_ISDIR(node.entry.mode)
            _require(rules.may_move(caller_of(context), old, new, is_directory, lambda: _paths_in(node)))


def _sees(rules: AccessRules, caller: Caller, path: bytes, node: Node | None) -> bool:
    if rules.may_read(caller, path) or rules.may_write(caller, path):
        return True
    return (node is None or isinstance(node, Directory)) and rules.may_enter(caller, path)


def _paths_in(top: Node) -> Iterator[bytes]:
    waiting = [(b"", top)]
    while waiting:
        path, node = waiting.pop()
        if isinstance(node, Directory):
            for name, child in list(node.workspace.listing(node, iter(sorted(node.overlay)), b"")):
                yield join_path(path, name)
                waiting.append((join_path(path, name), child))
