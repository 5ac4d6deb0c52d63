"""Walking one repo's trees and chunk lists, to note why each thing must stay."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from enum import IntEnum
from itertools import chain, compress, repeat
from operator import and_, ne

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
from lakefuse.provenance.records.reading import NamedContent

_NODES_AT_ONCE = 256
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


class Reason(IntEnum):
    """Why something stays. Of several reasons, the first counts."""

    HEADS = 0
    REFS = 1
    """Tags, and what staged changes and pipelines rest on."""
    RECENT = 2
    """What a branch or tag showed within the grace period."""
    HISTORY = 3
    PROVENANCE = 4
    """The direct inputs of the files that the first three keep."""
    OLD_PROVENANCE = 5

    @property
    def of_inputs(self) -> "Reason":
        return Reason.PROVENANCE if self < Reason.HISTORY else Reason.OLD_PROVENANCE

    @property
    def can_expire(self) -> bool:
        return self in (Reason.HISTORY, Reason.OLD_PROVENANCE)


class RepoMarks:
    """What is kept of one repo. Something is walked again only if it gains an earlier `Reason`."""

    def __init__(
        self, repo: Repo, chunks: IdTable | None, expired: Container[Content], may_write: bool,
        tick: Callable[["RepoMarks", int], None],
    ) -> None:  # fmt: skip
        """Only for the repo that is being collected are `chunks` noted. `tick` is told of nodes read."""
        self.repo = repo
        self.new_origins: defaultdict[Reason, list[bytes]] = defaultdict(list)
        """Records that are still to be read, by the reason for which their inputs stay."""
        self.new_manifests: list[tuple[bytes, Reason]] = []
        self._chunks = chunks
        self._expired = expired
        self._may_write = may_write
        self._tick = tick
        self._histories: set[Recorded] = set()
        self._commits: dict[Recorded, Reason] = {}
        self._seen = IdTable()
        """Nodes, chunk lists and records."""
        self._walked: dict[tuple[Reason, bytes], list[msgspec.Raw]] = {}
        self._spool: Spool | None = None

    def get_meta(self, object_id: bytes) -> bytes:
        if self._spool is None:
            self._spool = self.repo.metadata.read_all(may_write=self._may_write)
        return self._spool.get(object_id) or bytes(self.repo.objects.read(object_id, Kind.META))

    def keep_history(self, heads: Iterable[Recorded]) -> None:
        def unseen(commits: Iterable[Recorded]) -> list[Recorded]:
            return [commit for commit in commits if commit not in self._histories]

        commits = list(graph.walk(unseen(heads), lambda commit: unseen(commit.parents)))
        self._histories.update(commits)
        self.keep_commits(commits, Reason.HISTORY)

    def keep_commits(self, commits: Iterable[Recorded], reason: Reason) -> None:
        new = [one for one in commits if one not in self._commits or self._commits[one] > reason]
        self._commits.update(dict.fromkeys(new, reason))
        self.new_manifests += ((one.commit.provenance, reason) for one in new if one.commit.provenance)
        self.keep_data([one.root.data for one in new], reason)

    def keep_needs(self, needs: Needs) -> None:
        known = self.repo.state.commits
        self.keep_commits((known[one] for one in needs.bases | needs.inputs if one in known), Reason.REFS)
        self.keep_history(known[one] for one in needs.bases if one in known)
        self.keep_data(needs.data, Reason.REFS)

    def keep_input(self, named: NamedContent, reason: Reason) -> None:
        self.keep_origins([named.origin], reason)
        if named.content and (not named.was_staged or self._has_list(named.content)):
            self._keep_contents([named.content], reason)

    def _has_list(self, content: Content) -> bool:
        """Bytes that were read while staged may never have been committed."""
        try:
            if self._chunks is not None and content.height:
                self.repo.objects.locator.find(content.id, Kind.META)
        except Corrupt:
            return False
        return True

    def keep_origins(self, origins: Iterable[bytes], reason: Reason) -> None:
        if named := list(filter(None, origins)):
            self.new_origins[reason.of_inputs] += self._seen.lower(named, reason.of_inputs)

    def keep_entries(self, entries: Sequence[Entry], reason: Reason) -> None:
        self.keep_origins([entry.origin for entry in entries], reason)
        self.keep_data([entry.data for entry in entries], reason)

    def keep_data(self, tops: Collection[Content | Tree | bytes], reason: Reason) -> None:
        """Depth first and in order, so that few nodes wait, and the versions of one come together."""
        waiting = deque(self._keep(tops, reason))
        while waiting:
            some = [waiting.popleft() for _ in range(min(len(waiting), _NODES_AT_ONCE))]
            self._tick(self, len(some))
            subtrees, entries = self._new_items(some, reason)
            self.keep_origins([entry.origin for entry in entries], reason)
            waiting.extendleft(reversed(self._keep([*subtrees, *(entry.data for entry in entries)], reason)))

    def _new_items(self, node_ids: list[bytes], reason: Reason) -> tuple[list[Tree], list[Entry]]:
        children: list[msgspec.Raw] = []
        entries: list[msgspec.Raw] = []
        for node in map(_decode_node, map(self.get_meta, node_ids)):
            if bool(node.entries) == bool(node.children):
                raise Corrupt("a tree node is malformed: it must hold either entries or children")
            children += self._changed(node.children, reason)
            entries += self._changed(node.entries, reason)
        return [_decode_child(item).tree for item in children], list(map(_decode_entry, entries))

    def _changed(self, items: list[msgspec.Raw], reason: Reason) -> Iterable[msgspec.Raw]:
        """Without those that the last node of the same start had, which is most likely a version of it."""
        if len(items) < _FEWEST_REMEMBERED:
            return items
        if len(self._walked) >= _MOST_REMEMBERED:
            self._walked.clear()
        key = reason, bytes(items[0])
        old, self._walked[key] = self._walked.get(key, []), items
        differ = map(ne, items, chain(old, repeat(None)))
        if len(old) != len(items):
            # After an item that came or went, they match when counted from the end.
            differ = map(and_, differ, [*map(ne, items[::-1], chain(old[::-1], repeat(None)))][::-1])
        return compress(items, differ)

    def _keep(self, found: Collection[Content | Tree | bytes], reason: Reason) -> list[bytes]:
        """Returns the nodes among them that are still to be walked."""
        self._keep_contents([data for data in found if type(data) is Content], reason)
        return self._seen.lower([data.id for data in found if type(data) is Tree and data.count], reason)

    def _keep_contents(self, contents: list[Content], reason: Reason) -> None:
        if self._chunks is None:
            return
        if self._expired and reason.can_expire:
            contents = [one for one in contents if one not in self._expired]
        self._chunks.add([one.id for one in contents if not one.height and one.source is None], reason)
        waiting = [([one.id], one.height) for one in contents if one.height and one.source is None]
        while waiting:
            ids, height = waiting.pop()
            for one in self._seen.lower(ids, reason):
                below = decode_list(self.get_meta(one)).ids
                if height > 1:
                    waiting.append((below, height - 1))
                else:
                    self._chunks.add(below, reason)
