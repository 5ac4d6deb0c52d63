"""Whether the store holds the content of a dataset's versions, going through each shared part once."""

from collections.abc import Callable, Iterator

from lakefuse.errors import ContentCollected
from lakefuse.objects import trees
from lakefuse.objects.chunks import Piece, pieces
from lakefuse.objects.model import Content, Entry, Tree
from lakefuse.objects.packs import Kind
from lakefuse.objects.store import Objects

BATCH_BYTES = 16 << 20

Progress = Callable[[str, int, int | None], None]


class ContentCheck:
    """Reads objects, which checks them against their ids. Imported files are not in the store."""

    def __init__(self, objects: Objects, progress: Progress) -> None:
        self._objects = objects
        self._progress = progress
        self._bytes = 0
        self.met_collected = False
        self._walked: set[object] = set()
        self._chunks: set[bytes] = set()

    def check(self, entry: Entry | None, may_be_collected: bool) -> None:
        batch: list[Piece] = []
        size = 0
        for piece in self._new_pieces(entry):
            batch.append(piece)
            size += piece.end - piece.start + 4096
            if size >= BATCH_BYTES:
                self._read(batch, may_be_collected)
                batch, size = [], 0
        self._read(batch, may_be_collected)

    def locate(self, entry: Entry | None) -> None:
        """Raise what reading would for a chunk that is gone, but read none."""
        for piece in self._new_pieces(entry):
            self._objects.locator.find(piece.id, Kind.DATA)

    def _new_pieces(self, entry: Entry | None) -> Iterator[Piece]:
        waiting = [entry.data] if entry else []
        while waiting:
            data = waiting.pop()
            if data in self._walked:
                continue
            self._walked.add(data)
            if isinstance(data, Tree):
                node = trees.load_node(self._objects, data)
                waiting += reversed(
                    [*(one.data for one in node.entries), *(one.tree for one in node.children)]
                )
            elif isinstance(data, Content):
                for piece in pieces(self._objects, data):
                    if piece.id not in self._chunks:
                        self._chunks.add(piece.id)
                        yield piece

    def _read(self, batch: list[Piece], may_be_collected: bool) -> None:
        def is_gone(piece: Piece) -> bool:
            # A failed read asks the store again, so skip the chunks that the index knows are collected.
            return may_be_collected and bool(self._objects.locator.known(piece.id, Kind.COLLECTED))

        self._progress("checking bytes", self._bytes, None)
        self._bytes += sum(piece.end - piece.start for piece in batch)
        self._objects.prefetch(piece.id for piece in batch if not is_gone(piece))
        for piece in batch:
            try:
                if is_gone(piece):
                    self.met_collected = True
                else:
                    self._objects.read(piece.id, Kind.DATA, neighbours=False)
            except ContentCollected:
                if not may_be_collected:
                    raise
                self.met_collected = True
