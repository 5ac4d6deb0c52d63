"""The listings and symlinks of a program that uses the lake with no mount."""

import posixpath
from collections.abc import Iterator

from msgspec.structs import replace

from lakefuse.names import parents
from lakefuse.provenance.recording.ledger import MOST_LISTED_NAMES
from lakefuse.provenance.recording.lookups import lookup_of
from lakefuse.provenance.records.model import Lookup
from lakefuse.staging.nodes import Node

_RepoPath = tuple[str, bytes]


class DirectLookups:
    """Object stores' clients list where they write, to sync, to overwrite and to tidy up.

    So a directory in which the job changes something, and reads nothing, is no input, nor is any below it.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()
        self._waiting: list[Lookup] = []
        self._kept: list[Lookup] = []
        self._listed: set[_RepoPath] = set()
        self._read_in: set[_RepoPath] = set()
        self._changed_in: set[_RepoPath] = set()
        self._size = 0
        self.commits: set[tuple[str, bytes]] = set()

    @property
    def is_full(self) -> bool:
        return self._size > MOST_LISTED_NAMES

    def note(self, node: Node, prefix: bytes, scopes: tuple[int, ...]) -> None:
        workspace, path = node.workspace, node.path()
        key = workspace.repo_id, workspace.ref, path, node.entry.data, prefix, scopes
        if key not in self._seen and not self.is_full:
            lookup = replace(lookup_of(node, ()), ref=workspace.ref, scopes=scopes, prefix=prefix)
            self._seen.add(key)
            self._waiting.append(lookup)
            self._size += 1 + len(lookup.listing.added if lookup.listing else ())
            if lookup.listing:
                self._listed.add((lookup.repo, path))

    def note_read(self, repo: str, path: bytes) -> None:
        self._read_in.update(_with_parents(repo, posixpath.dirname(path)))

    def note_change(self, repo: str, directory: bytes) -> None:
        self._changed_in.update(_with_parents(repo, directory))

    def settled(self) -> list[Lookup]:
        """Those that count for a file which is written now. The list only grows."""
        for lookup in self._waiting:
            if not (lookup.listing and self._is_destination(lookup)):
                self._kept.append(lookup)
                self.commits.add((lookup.repo, lookup.commit))
        self._waiting = []
        return self._kept

    def _is_destination(self, lookup: Lookup) -> bool:
        return any(
            place in self._listed and place in self._changed_in and place not in self._read_in
            for place in _with_parents(lookup.repo, lookup.path)
        )


def _with_parents(repo: str, path: bytes) -> Iterator[_RepoPath]:
    return ((repo, one) for one in (path, *parents(path), b""))
