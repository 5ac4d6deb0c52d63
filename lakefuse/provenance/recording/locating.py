"""What has become of bytes that were staged when a job read them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from lakefuse.blocking import run_locked
from lakefuse.errors import ContentCollected, Corrupt, NotFound
from lakefuse.history.store import Store
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry
from lakefuse.provenance.recording.compiler import CommittedAs
from lakefuse.provenance.recording.ledger import Ledger, OpenedFile, staged_key
from lakefuse.provenance.records.model import SAME_COMMIT, decode
from lakefuse.staging.snapshot import StagedFile
from lakefuse.staging.workspace import Workspace

_HASHING_BUDGET = 256 << 20
"""Content ids of staged files are a courtesy, and must not make a query read terabytes."""


class ReadLocator:
    """`files` are those of the commit being made on `committing`, or else some that are staged now."""

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        branches: Mapping[tuple[str, str], Workspace],
        committing: Workspace | None = None,
        files: Sequence[StagedFile] = (),
    ) -> None:
        self._store = store
        self._ledger = ledger
        self._branches = branches
        self._committing = committing
        self._files = files
        self._budget = _HASHING_BUDGET
        self._staged: dict[Workspace, dict[bytes, StagedFile]] = {}

    @cached_property
    def _by_key(self) -> dict[bytes, StagedFile]:
        return {staged_key(file.layers, file.version): file for file in self._files}

    def __call__(self, source: OpenedFile) -> CommittedAs:
        try:
            return self._locate(source)
        except (Corrupt, NotFound, ContentCollected):
            # Damage to an input's repo must not keep the output from being committed.
            return CommittedAs(None, source.path, source.content)

    def _locate(self, source: OpenedFile) -> CommittedAs:
        if not source.staged_key:
            return self._confirm(source)
        file = self._by_key.get(source.staged_key)
        if file is not None and self._committing is not None:
            return CommittedAs(SAME_COMMIT, file.path, file.content)
        if stored := self._ledger.get(source.staged_key):
            return decode(stored, CommittedAs)
        workspace = self._branches.get((source.repo, source.ref))
        if workspace is not None and (file is None or file.node.workspace is not workspace):
            file = self._staged_files(workspace).get(source.staged_key)
        if workspace is None or file is None:
            return CommittedAs(None, source.path, None)
        base = workspace.base
        content, entry = self.identify(file), self._entry(source.repo, base, file.path)
        # Rewriting the same bytes is no change, so no commit need ever take them.
        return CommittedAs(
            base if entry and content and entry.data == content else None, file.path, content, is_staged=True
        )

    def identify(self, file: StagedFile) -> Content | None:
        size, hashed = file.layers[-1].size, file.node.extra.hashed
        if hashed is None or hashed[0] != file.version:
            if size > self._budget:
                return None
            self._budget -= size
        return file.identify()

    def _staged_files(self, workspace: Workspace) -> dict[bytes, StagedFile]:
        if workspace not in self._staged:
            # One that was recovered after a restart has no repo until somebody looks at it.
            workspace.repo = self._store.repo_by_id(workspace.repo_id)
            self._staged[workspace] = {staged_key(f.layers, f.version): f for f in staged_files(workspace)}
        return self._staged[workspace]

    def _confirm(self, source: OpenedFile) -> CommittedAs:
        workspace = self._branches.get((source.repo, source.ref))
        commit = None
        for candidate in (source.commit, workspace.base if workspace else None):
            entry = self._entry(source.repo, candidate, source.path) if candidate else None
            if entry is not None and entry.data == source.content:
                commit = candidate
                break
        else:
            if workspace is not None and workspace is self._committing and _shows(workspace, source):
                commit = SAME_COMMIT
        return CommittedAs(commit, source.path, source.content, source.origin)

    def _entry(self, repo_id: str, commit: bytes, path: bytes) -> Entry | None:
        repo = self._store.repo_by_id(repo_id)
        recorded = repo.state.commits.get(commit)
        return trees.find(repo.objects, recorded.root, path) if recorded else None


def _shows(workspace: Workspace, source: OpenedFile) -> bool:
    def step() -> bool:
        node = workspace.find(source.path)
        if node is None:
            return False
        shown = not node.layers and node.entry.data == source.content
        workspace.release(node)
        return shown

    return run_locked(workspace.lock, step)


def staged_files(workspace: Workspace) -> list[StagedFile]:
    with workspace.lock:
        return [StagedFile.of(node, node.path()) for node in set(workspace.staged_nodes()) if node.layers]
