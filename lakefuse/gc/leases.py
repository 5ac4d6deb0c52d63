"""Leases: how a machine tells collectors what its staged changes rest on."""

import os
import re
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import msgspec

from lakefuse.errors import Corrupt, StoreError, UnsupportedFormat
from lakefuse.history import graph
from lakefuse.history.events import Time
from lakefuse.history.repo import Repo, repo_prefix
from lakefuse.history.store import Store
from lakefuse.history.times import TOLERANCE_NS
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.loose import Nodes
from lakefuse.objects.model import EMPTY_ROOT, Content, Entry, Envelope, Id, Tree, is_stored, tree_of
from lakefuse.platform.disk import sync_path
from lakefuse.staging.area import StagingArea
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.scratch import Scratch
from lakefuse.staging.turns import visit_staged
from lakefuse.staging.watcher import Watcher
from lakefuse.staging.workspace import Workspace
from lakefuse.storage.base import MissingKey, Storage
from lakefuse.storage.remote import Unreachable

LEASE_VERSION = 1
LIFETIME_NS = 90 * 86400 * 10**9
"""How long a machine may stay away with staged changes, and still find all that they rest on."""

_RENEWAL_NS = 86400 * 10**9
_PAUSE = 2.0
_PAUSE_PER_SECOND_SPENT = 200
_FEW_NODES = 1000
_envelope = Envelope("lease")


@dataclass
class Needs:
    """What one machine needs of one repo."""

    bases: set[Id] = field(default_factory=set)
    """Commits that changes are staged on. Each is kept with its history, as a branch's head is."""
    inputs: set[Id] = field(default_factory=set)
    """Commits that staged provenance names. Their own files are kept."""
    data: set[Content | Tree] = field(default_factory=set)
    """Staged content that lies in the store but in no base, as that of an import does."""

    def __bool__(self) -> bool:
        return bool(self.bases or self.inputs or self.data)


class _Versioned(msgspec.Struct):
    version: int


class Lease(_Versioned):
    host: str
    expires_ns: Time
    needs: Needs
    token: str = ""
    """New for each write, so that a machine can tell its own lease from that of its clone."""


def _directory(repo_id: str) -> str:
    return f"{repo_prefix(repo_id)}leases/"


def read_leases(storage: Storage, repo_id: str) -> Iterator[tuple[str, Lease]]:
    """Each lease that has not expired, with the id of the state directory that holds it."""
    directory = _directory(repo_id)
    for item in list(storage.list(directory)):
        if re.fullmatch("[0-9a-f]{32}", holder := item.key[len(directory) :]):
            with suppress(MissingKey):
                lease = _decode(item.key, storage.get(item.key))
                if lease.expires_ns and lease.expires_ns + TOLERANCE_NS < item.mtime_ns + LIFETIME_NS:
                    lease.expires_ns = item.mtime_ns + LIFETIME_NS  # Its writer's clock was behind.
                if lease.expires_ns > storage.now_ns():
                    yield holder, lease


def was_written_here(directory: Path, repo_id: str, lease: Lease) -> bool:
    """Of a lease under this machine's id. `directory` is that of its `LeaseKeeper`."""
    with suppress(FileNotFoundError):
        return lease.token in (directory / repo_id).read_text(errors="replace").split(" ")
    return False


def _decode(key: str, stored: bytes) -> Lease:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if (body := _envelope.unwrap(stored)) is not None:
            if msgspec.msgpack.decode(body, type=_Versioned).version != LEASE_VERSION:
                raise UnsupportedFormat(f"a newer lakefuse wrote the lease {key}")
            return msgspec.msgpack.decode(body, type=Lease)
    raise Corrupt(f"the lease {key} is damaged", hint="delete it, then remount the machine that holds it")


def staged_needs(store: Store, staging: StagingArea, watcher: Watcher) -> dict[str, Needs]:
    """This machine's needs, by repo id. What main reaches is left out, unless it can expire."""
    found: defaultdict[str, Needs] = defaultdict(Needs)
    seen: set[Workspace] = set()
    # `branch --with-staged` may move files meanwhile, but only to a workspace that comes later.
    while unseen := [one for one in staging.workspaces() if one not in seen]:
        seen.update(unseen)
        for workspace in unseen:
            if workspace.root.staged and workspace.repo_id not in store.deleted:
                _add_workspace(store, workspace, found[workspace.repo_id])
    for node in list(staging.shared.nameless):
        if node.handles and is_stored(node.content) and node.workspace.repo_id not in store.deleted:
            found[node.workspace.repo_id].data.add(node.content)
    for repo_id, commit in watcher.needed_commits():
        found[repo_id].inputs.add(commit)
    for repo_id, needs in found.items():
        if repo_id not in store.deleted:
            with suppress(Corrupt):
                _drop_permanent(store.repo_by_id(repo_id), needs)
    return {repo_id: needs for repo_id, needs in found.items() if needs}


def _add_workspace(store: Store, workspace: Workspace, needs: Needs) -> None:
    base, shown, loose = workspace.base, workspace.base_root, workspace.trees
    paths: dict[Node | None, tuple[bytes, bytes]] = {}
    """Each directory's path, and its path before any staged rename."""
    stored: dict[Node, tuple[bytes, Entry, bytes | None]] = {}

    def find_top() -> Node:
        nonlocal base, shown, loose
        needs.bases.update(filter(None, (workspace.base, workspace.made_on)))
        base, shown, loose = workspace.base, workspace.base_root, {**loose, **workspace.trees}
        return workspace.root

    def visit(node: Node) -> None:
        is_directory, entry = isinstance(node, Directory), node.entry
        if is_directory or is_stored(entry.data):
            path, before = paths.get(node.parent, (b"", b""))
            if node.parent is not None:
                path = join_path(path, entry.name)
                before = node.extra.moved_from or join_path(before, entry.name)
            if is_directory:
                paths[node] = path, before
            if is_stored(entry.data):
                stored[node] = before, entry, path if is_directory else None

    visit_staged(workspace, visit, find_top)

    @cache
    def find(root: Entry, path: bytes) -> Entry | None:
        """Parents come first, so each costs one lookup however deep it lies."""
        above, _, name = path.rpartition(b"/")
        objects = store.repo_by_id(workspace.repo_id).objects
        return trees.lookup(objects, tree_of(find(root, above)), name) if path else root

    def holds(root: Entry | None, path: bytes, entry: Entry) -> bool:
        # Damage makes the lease larger than it need be, but must not keep it from being written.
        with suppress(Corrupt):
            commit = store.repo_by_id(workspace.repo_id).state.commits.get(base)
            found = find(root or (commit.root if commit else EMPTY_ROOT), path)
            return found is not None and found.data == entry.data
        return False

    follows = not isinstance(workspace, Scratch)
    for path, entry, directory in stored.values():
        # A directory that stays in its place follows the shared changes, and so needs none of them.
        is_following = follows and directory is not None and holds(shown, directory, entry)
        if not (is_following or holds(None, path, entry)):
            needs.data.update(_in_the_store(entry.data, loose))


def _in_the_store(top: Content | Tree | bytes, loose: Nodes) -> Iterator[Content | Tree]:
    """A collector cannot read a node that only this machine has, so what lies below it is named instead."""
    waiting = [top]
    while waiting:
        data = waiting.pop()
        if isinstance(data, Tree) and data.id in loose:
            node = trees.decode_node(loose[data.id].data)
            waiting += [*(entry.data for entry in node.entries), *(child.tree for child in node.children)]
        elif not isinstance(data, bytes) and is_stored(data):
            yield data


def _drop_permanent(repo: Repo, needs: Needs) -> None:
    if repo.state.has_retention:
        return
    known = repo.state.commits
    oldest = min((known[one].number for one in needs.bases | needs.inputs if one in known), default=None)
    for commit in graph.walk([repo.branch("main").head]):
        if oldest is None or commit.number < oldest:
            return
        needs.bases.discard(commit.id)
        needs.inputs.discard(commit.id)


class _SharedIdentity(Exception):
    """Another machine writes leases under this one's id."""


class LeaseKeeper:
    """Keeps this machine's leases in step with its staging. With nothing to protect, it makes no request."""

    def __init__(
        self, store: Store, staging: StagingArea, holder: str, directory: Path, new_holder: Callable[[], str]
    ) -> None:
        """`new_holder` gives this machine another id, and empties `directory`."""
        self._new_holder = new_holder
        self._store = store
        self._staging = staging
        self._holder = holder
        self._directory = directory
        directory.mkdir(exist_ok=True)
        # A file of tokens for each repo in which a lease may stand, so that a later mount can release it.
        self._standing: dict[str, tuple[Needs, int]] = dict.fromkeys(os.listdir(directory), (Needs(), 0))
        self._due = 0.0
        self._deletions = self._summaries = 0
        self._commits: dict[str, int] = {}
        """How many each repo with a retention rule had at the last look."""
        self._tokens: dict[str, tuple[str | None, str]] = {}
        """As in those files, which a full disk may not take."""
        self._lock = threading.RLock()

    def renew_if_due(self, watcher: Watcher) -> None:
        """Call it often. Renewing reads all of staging, so it is rationed unless content may have gone."""
        repos = list(self._store.opened.values())
        deletions = len(self._store.deleted) + sum(repo.state.refs_deleted for repo in repos)
        summaries = sum(map(self._summaries_under_staged, repos))
        commits = {repo.id: len(repo.state.order) for repo in repos if repo.state.has_retention}
        moved = [repo for repo in repos if commits.get(repo.id) != self._commits.get(repo.id)]
        is_due = time.monotonic() >= self._due or (deletions, summaries) != (self._deletions, self._summaries)
        is_due = is_due or not all(map(self._lease_replaced, moved))
        self._commits = commits
        if is_due:
            if deletions != self._deletions:
                # Now the leases matter, so write each again: a clone of this machine may have ended it.
                with self._lock:
                    self._standing = dict.fromkeys(self._standing, (Needs(), 0))
            self._deletions, self._summaries, started = deletions, summaries, time.thread_time()
            try:
                self.renew(watcher)
            finally:
                spent = time.thread_time() - started
                self._due = time.monotonic() + max(_PAUSE, spent * _PAUSE_PER_SECOND_SPENT)

    def _staged_in(self, repo: Repo) -> list[Workspace]:
        return [one for one in self._staging.workspaces() if one.repo_id == repo.id and one.root.staged]

    def _summaries_under_staged(self, repo: Repo) -> int:
        """Each may have left a shared change which staged changes rest on to the collector."""
        state = repo.state
        summaries = (state.summaries.get(one.name) for one in self._staged_in(repo))
        return sum(len(state.logs[summary.log]) for summary in summaries if summary)

    def _lease_replaced(self, repo: Repo) -> bool:
        """Add to the lease the commits that new ones have replaced. False where renewing is the way.

        Whatever has been staged since the last renewal rests on those, or on a head, so nothing is read.
        """
        with self._lock:
            needs, staged = self._standing.get(repo.id, (None, 0))[0], self._staged_in(repo)
            is_large = len(self._staging.shared.inodes) > _FEW_NODES
            if not (needs and staged and is_large and repo.id in self._commits):
                return False
            bases = {base for one in staged for base in (one.base, one.made_on) if base}
            replaced = {one.id for new in repo.state.order[self._commits[repo.id] :] for one in new.parents}
            try:
                self._take(repo.id, replace(needs, bases=needs.bases | bases, inputs=needs.inputs | replaced))
            except _SharedIdentity:
                return False
        return True

    def renew(self, watcher: Watcher, also: tuple[str, Tree] | None = None) -> None:
        with self._lock:
            wanted = staged_needs(self._store, self._staging, watcher)
            if also is not None:
                wanted.setdefault(also[0], Needs()).data.add(also[1])
            try:
                refusals = self._renew(wanted)
            except _SharedIdentity:
                self._holder, self._standing = self._new_holder(), {}
                refusals = self._renew(wanted)
            for repo_id, refusal in refusals.items():
                if also is None or repo_id == also[0]:
                    raise refusal

    @contextmanager
    def covering(self, watcher: Watcher, repo_id: str, tree: Tree) -> Iterator[None]:
        """Lease stored content before staging comes to rest on it, which it does inside the block."""
        with self._lock:
            self.renew(watcher, (repo_id, tree))
            yield

    def _renew(self, wanted: dict[str, Needs]) -> dict[str, StoreError]:
        """Returns the refusals by repo, since one that is read-only here must not cost others their lease."""
        refusals = {}
        for repo_id in [*wanted, *(self._standing.keys() - wanted.keys())]:
            before, written = self._standing.get(repo_id, (None, 0))
            try:
                if repo_id not in wanted:
                    self._release(repo_id)
                elif wanted[repo_id] != before or abs(self._store.storage.now_ns() - written) > _RENEWAL_NS:
                    self._take(repo_id, wanted[repo_id])
            except Unreachable:
                raise
            except StoreError as error:
                refusals[repo_id] = error
        return refusals

    def _stored_token(self, repo_id: str) -> str | None:
        """Of this machine's lease, if one stands."""
        key = _directory(repo_id) + self._holder
        with suppress(Corrupt, MissingKey):
            lease = _decode(key, self._store.storage.get(key))
            if lease.token in self._tokens.get(repo_id, ()) or was_written_here(
                self._directory, repo_id, lease
            ):
                return lease.token
            if lease.expires_ns:
                raise _SharedIdentity
        return None

    def _take(self, repo_id: str, needs: Needs) -> None:
        old, token = self._stored_token(repo_id), os.urandom(16).hex()
        if repo_id not in self._standing:
            (self._directory / repo_id).touch()
            sync_path(self._directory)
        # A put that fails may still have landed. A token that a full disk loses costs only a new id.
        self._standing[repo_id] = Needs(), 0
        self._tokens[repo_id] = old, token
        with suppress(OSError):
            (self._directory / repo_id).write_text(token if old is None else f"{old} {token}")
        now = self._store.storage.now_ns()
        self._put(repo_id, Lease(LEASE_VERSION, socket.gethostname(), now + LIFETIME_NS, needs, token))
        self._standing[repo_id] = needs, now

    def _release(self, repo_id: str) -> None:
        self._standing[repo_id] = Needs(), 0
        self._stored_token(repo_id)
        try:
            self._store.storage.delete(_directory(repo_id) + self._holder)
        except StoreError:
            # A writer may lack the right to delete.
            self._put(repo_id, Lease(LEASE_VERSION, socket.gethostname(), 0, Needs()))
        (self._directory / repo_id).unlink(missing_ok=True)
        del self._standing[repo_id]

    def _put(self, repo_id: str, lease: Lease) -> None:
        self._store.storage.put(_directory(repo_id) + self._holder, _envelope.wrap(lease))
