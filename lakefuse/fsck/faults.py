"""Tracing unreadable objects to the paths and commits that use them. Shared trees are judged once."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lakefuse.errors import Corrupt
from lakefuse.fsck.inventory import Inventory
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.chunks import parts
from lakefuse.objects.id_table import IdTable
from lakefuse.objects.model import Content, Entry, Tree, is_stored
from lakefuse.objects.packs import Kind


class Fault(NamedTuple):
    """The least is the worst."""

    collected_by: int
    """The journal entry that removed the content on purpose, or 0."""
    problem: str

    def is_damage_in(self, sequence: int) -> bool:
        """Collection explains a gap only in commits that came before it."""
        return self.collected_by < sequence


def _worst(faults: Iterable[Fault | None]) -> Fault | None:
    return min(filter(None, faults), default=None)


class Faults:
    def __init__(self, inventory: Inventory, check_record: Callable[[bytes], None]) -> None:
        """`check_record` raises `Corrupt` unless the whole of a file's provenance can be read."""
        self._inventory = inventory
        self._check_record = check_record
        self._verdicts = IdTable()
        """For each node or chunk list, as it was described, the number of its worst fault."""
        self._faults: list[Fault | None] = [None]
        self._numbers: dict[Fault | None, int] = {None: 0}
        self._named: set[tuple[bytes, bytes, bool]] = set()

    def _note(self, key: bytes, fault: Fault | None) -> Fault | None:
        if fault not in self._numbers:
            self._numbers[fault] = len(self._faults)
            self._faults.append(fault)
        self._verdicts.put(key, self._numbers[fault])
        return fault

    def of_tree(self, tree: Tree, level: int | None = None) -> Fault | None:
        """The worst fault in a directory, or anywhere below it."""
        key = b"%b level %r" % (tree.id, level)
        if (number := self._verdicts.get(key)) is not None:
            return self._faults[number]
        try:
            node = trees.load_node(self._inventory, tree, level)
        except Corrupt as error:
            return self._note(key, Fault(0, f"this directory cannot be listed whole: {error.message}"))
        below = [self.of_tree(child.tree, node.level - 1) for child in node.children]
        return self._note(key, _worst([*below, *map(self.of_entry, node.entries)]))

    def of_entry(self, entry: Entry) -> Fault | None:
        return self.of_tree(entry.data) if isinstance(entry.data, Tree) else self._of_file(entry)

    def _of_file(self, entry: Entry) -> Fault | None:
        data = entry.data
        found = self._of_content(data) if is_stored(data) and isinstance(data, Content) else None
        if entry.origin and (found is None or found.collected_by):
            try:
                self._check_record(entry.origin)
            except Corrupt as error:
                return Fault(0, f"its provenance cannot be read: {error.message}")
        return found

    def _of_content(self, content: Content) -> Fault | None:
        if not content.height:
            problem = self._inventory.chunk_problem(content.id, content.size)
            if not problem:
                return None
            if not (collected_by := self._inventory.was_collected(content.id)):
                self._inventory.note_absent(content.id, Kind.DATA)
            return Fault(collected_by, problem)
        key = b"%b size %d" % (content.id, content.size)
        if (number := self._verdicts.get(key)) is not None:
            return self._faults[number]
        try:
            doubtful = self._inventory.doubtful(parts(self._inventory, content))
            return self._note(key, _worst(map(self._of_content, doubtful)))
        except Corrupt as error:
            return self._note(key, Fault(0, error.message))

    def newly_faulty(self, root: Tree, sequence: int) -> Iterator[tuple[bytes, Fault]]:
        """The faulty paths of a commit, but for versions that an earlier call has given."""
        waiting: list[tuple[bytes, Tree, int | None]] = [(b"", root, None)]
        while waiting:
            path, tree, level = waiting.pop()
            fault = self.of_tree(tree, level)
            if fault is None or not self._is_new(path, tree.id, fault, sequence):
                continue
            try:
                node = trees.load_node(self._inventory, tree, level)
            except Corrupt:
                yield path, fault
                continue
            waiting += [(path, child.tree, node.level - 1) for child in node.children]
            for entry in node.entries:
                here = join_path(path, entry.name)
                if isinstance(entry.data, Tree):
                    waiting.append((here, entry.data, None))
                elif (own := self._of_file(entry)) and self._is_new(here, entry.fingerprint, own, sequence):
                    yield here, own

    def _is_new(self, path: bytes, version: bytes, fault: Fault, sequence: int) -> bool:
        count = len(self._named)
        self._named.add((path, version, fault.is_damage_in(sequence)))
        return len(self._named) > count
