"""Walking one repo's trees and chunk lists, to note what holds each thing that must stay."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from enum import IntEnum
from itertools import chain, compress, repeat
from operator import and_, ne
from typing import NamedTuple, Protocol

import msgspec

from lakefuse.errors import Corrupt
from lakefuse.gc.leases import Needs
from lakefuse.history import graph
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.objects.chunks import decode_list
from lakefuse.objects.id_table import IdTable
from lakefuse.objects.model import Content, Entry, Tree, decoder
from lakefuse.objects.packs import Kind
from lakefuse.objects.spool import Spool
from lakefuse.objects.trees import Child

GetMeta = Callable[[bytes], bytes]

_FEWEST_REMEMBERED = 4
_MOST_REMEMBERED = 2048


class _Node(msgspec.Struct, array_like=True, gc=False):
    """A `TreeNode` whose items are still encoded."""

    level: int
    entries: list[msgspec.Raw]
    children: list[msgspec.Raw]


_decode_node = decoder(_Node, "a tree node")
_decode_entry = decoder(Entry, "a tree node")
_decode_child = decoder(Child, "a tree node")


class Hold(IntEnum):
    """Why something stays. Of several reasons, the first counts."""

    HEADS = 0
    REFS = 1
    """Tags, and what staged changes and pipelines rest on."""
    RECENT = 2
    """What a branch or tag showed within the grace period."""
    HISTORY = 3
    PROVENANCE = 4
    """The direct inputs of the files that the first three hold."""
    OLD_PROVENANCE = 5

    @property
    def of_inputs(self) -> "Hold":
        return Hold.PROVENANCE if self < Hold.HISTORY else Hold.OLD_PROVENANCE

    @property
    def can_expire(self) -> bool:
        return self in (Hold.HISTORY, Hold.OLD_PROVENANCE)


class RecordedInput(NamedTuple):
    """An input that a record names."""

    repo_id: str
    content: Content | None
    origin: bytes
    was_staged: bool


class RecordSource(Protocol):
    """What marking needs to know of provenance records."""

    def origins(self, get_meta: GetMeta, manifest: bytes) -> Iterable[bytes]:
        """The records of the files that a commit wrote."""

    def inputs(self, get_meta: GetMeta, origins: Iterable[bytes]) -> Iterable[RecordedInput]:
        """The inputs of these records."""


class RepoMarks:
    """What is kept of one repo. Something is walked again only if it gains an earlier `Hold`."""

    def __init__(
        self, repo: Repo, chunks: IdTable | None, expired: Container[Content], may_write: bool,
        tick: Callable[["RepoMarks"], None],
    ) -> None:  # fmt: skip
        """Only for the repo that is being collected are `chunks` noted."""
        self.repo = repo
        self.new_origins: defaultdict[Hold, list[bytes]] = defaultdict(list)
        """Records that are still to be read, by the hold on their inputs."""
        self.new_manifests: list[tuple[bytes, Hold]] = []
        self._chunks = chunks
        self._expired = expired
        self._may_write = may_write
        self._tick = tick
        self._histories: set[Recorded] = set()
        self._commits: dict[Recorded, Hold] = {}
        self._seen = IdTable()
        """Nodes, chunk lists and records."""
        self._walked: dict[tuple[Hold, bytes], list[msgspec.Raw]] = {}
        self._spool: Spool | None = None

    def get_meta(self, object_id: bytes) -> bytes:
        if self._spool is None:
            self._spool = Spool()
            for one, data in self.repo.metadata.read_all(may_write=self._may_write):
                self._spool.add(one, data)
        return self._spool.get(object_id) or bytes(self.repo.objects.read(object_id, Kind.META))

    def keep_history(self, heads: Iterable[Recorded]) -> None:
        def unseen(commits: Iterable[Recorded]) -> list[Recorded]:
            return [commit for commit in commits if commit not in self._histories]

        for commit in graph.walk(unseen(heads), lambda commit: unseen(commit.parents)):
            self._histories.add(commit)
            self.keep_commit(commit, Hold.HISTORY)

    def keep_commit(self, commit: Recorded, hold: Hold) -> None:
        if commit not in self._commits or self._commits[commit] > hold:
            self._commits[commit] = hold
            if commit.commit.provenance:
                self.new_manifests.append((commit.commit.provenance, hold))
            self.keep_data(commit.root.data, hold)

    def keep_needs(self, needs: Needs) -> None:
        known = self.repo.state.commits
        for one in (needs.bases | needs.inputs) & known.keys():
            self.keep_commit(known[one], Hold.REFS)
        self.keep_history(known[one] for one in needs.bases if one in known)
        for data in needs.data:
            self.keep_data(data, Hold.REFS)

    def keep_input(self, named: RecordedInput, hold: Hold) -> None:
        self.keep_origins([named.origin], hold)
        if named.content and (not named.was_staged or self._has_list(named.content)):
            self._keep_contents([named.content], hold)

    def _has_list(self, content: Content) -> bool:
        """Bytes that were read while staged may never have been committed."""
        try:
            if self._chunks is not None and content.height:
                self.repo.objects.locator.find(content.id, Kind.META)
        except Corrupt:
            return False
        return True

    def keep_origins(self, origins: Iterable[bytes], hold: Hold) -> None:
        if named := list(filter(None, origins)):
            self.new_origins[hold.of_inputs] += self._seen.lower(named, hold.of_inputs)

    def keep_data(self, top: Content | Tree | bytes, hold: Hold) -> None:
        self._walk(self._keep([top], hold), hold)

    def keep_entries(self, entries: Sequence[Entry], hold: Hold) -> None:
        self.keep_origins([entry.origin for entry in entries], hold)
        self._walk(self._keep([entry.data for entry in entries], hold), hold)

    def _walk(self, nodes: list[bytes], hold: Hold) -> None:
        while nodes:
            self._tick(self)
            node = _decode_node(self.get_meta(nodes.pop()))
            if bool(node.entries) == bool(node.children):
                raise Corrupt("a tree node is malformed: it must hold either entries or children")
            if node.children:
                held = [_decode_child(item).tree for item in self._changed(node.children, hold)]
                nodes += self._seen.lower([tree.id for tree in held if tree.count], hold)
            else:
                found = [_decode_entry(item) for item in self._changed(node.entries, hold)]
                self.keep_origins([entry.origin for entry in found], hold)
                nodes += self._keep([entry.data for entry in found], hold)

    def _changed(self, items: list[msgspec.Raw], hold: Hold) -> Iterable[msgspec.Raw]:
        """Without those that the last node of the same start had, which is most likely a version of it."""
        if len(items) < _FEWEST_REMEMBERED:
            return items
        if len(self._walked) >= _MOST_REMEMBERED:
            self._walked.clear()
        key = hold, bytes(items[0])
        old, self._walked[key] = self._walked.get(key, []), items
        differ = map(ne, items, chain(old, repeat(None)))
        if len(old) != len(items):
            # After an item that came or went, they match when counted from the end.
            differ = map(and_, differ, [*map(ne, items[::-1], chain(old[::-1], repeat(None)))][::-1])
        return compress(items, differ)

    def _keep(self, held: list[Content | Tree | bytes], hold: Hold) -> list[bytes]:
        """Returns the nodes among them that are still to be walked."""
        if contents := [data for data in held if type(data) is Content]:
            self._keep_contents(contents, hold)
        nodes = [data.id for data in held if type(data) is Tree and data.count]
        return nodes and self._seen.lower(nodes, hold)

    def _keep_contents(self, contents: list[Content], hold: Hold) -> None:
        if self._chunks is None:
            return
        if self._expired and hold.can_expire:
            contents = [one for one in contents if one not in self._expired]
        self._chunks.add([one.id for one in contents if not one.height and one.source is None], hold)
        waiting = [([one.id], one.height) for one in contents if one.height and one.source is None]
        while waiting:
            ids, height = waiting.pop()
            for one in self._seen.lower(ids, hold):
                below = decode_list(self.get_meta(one)).ids
                if height > 1:
                    waiting.append((below, height - 1))
                else:
                    self._chunks.add(below, hold)
