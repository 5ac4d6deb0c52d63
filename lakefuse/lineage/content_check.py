"""Whether the store holds the content of a dataset's versions, going through each shared part once."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from lakefuse.errors import Corrupt
from lakefuse.lineage.model import Damage, RemovedContent
from lakefuse.lineage.tracing import Member
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.chunks import Piece, parts, pieces
from lakefuse.objects.model import Content, Entry, Tree
from lakefuse.objects.packs import Kind
from lakefuse.objects.store import Objects
from lakefuse.progress import Progress

BATCH_BYTES = 16 << 20


class ContentCheck:
    """Reads objects, which checks them against their ids. Imported files are not in the store."""

    def __init__(self, objects: Objects, progress: Progress) -> None:
        self._current: Member | None = None
        self._objects = objects
        self._progress = progress
        self._bytes = 0
        self._sound: set[bytes] = set()

    def check(
        self, members: Sequence[Member], is_wanted: Callable[[bytes], bool],
        is_excused: Callable[[bytes], bool] | None = None,
    ) -> Damage | None:  # fmt: skip
        """Read the wanted chunks of these versions. One that was collected raises `ContentCollected`.

        `is_excused` takes a path within the dataset, and spares that file or directory.
        """
        walked: set[object] = set()
        for member in members:
            self._current = member
            batch: dict[bytes, int] = {}
            size = 0
            try:
                for piece in self._pieces(member.entry, walked, is_excused):
                    if piece.id not in self._sound and is_wanted(piece.id):
                        batch[piece.id] = piece.end - piece.start
                        size += piece.end - piece.start + 4096
                    if size >= BATCH_BYTES:
                        self._read(batch)
                        batch, size = {}, 0
                self._read(batch)
            except Corrupt as error:
                return self.damage(error.message)
        return None

    def damage(self, cause: str) -> Damage:
        """To the version that was read last."""
        assert self._current is not None
        label = self._current.version.label
        return Damage(f"the content of version {label} is damaged: {cause}", label)

    def gap(self, members: Sequence[Member], is_missing: Callable[[Content], bool]) -> RemovedContent:
        """`is_missing` is asked about each chunk, and each imported file."""
        missing: set[Content] = set()

        @cache
        def lacks(data: Content | Tree | bytes) -> bool:
            if isinstance(data, Tree):
                node = trees.load_node(self._objects, data)
                below = [*(one.data for one in node.entries), *(one.tree for one in node.children)]
                return True in [lacks(one) for one in below]
            if isinstance(data, Content) and data.height:
                return True in [lacks(one) for one in parts(self._objects, data)]
            if isinstance(data, Content) and is_missing(data):
                missing.add(data)
            return data in missing

        versions = sum(lacks(member.entry.data) for member in members if member.entry)
        return RemovedContent(versions, sum(one.size for one in missing))

    def _pieces(
        self, entry: Entry | None, walked: set[object], is_excused: Callable[[bytes], bool] | None
    ) -> Iterator[Piece]:
        waiting = [(b"", entry.data)] if entry else []
        while waiting:
            path, data = waiting.pop()
            seen = (path, data) if is_excused else data
            if seen in walked or (is_excused and is_excused(path)):
                continue
            walked.add(seen)
            if isinstance(data, Tree):
                node = trees.load_node(self._objects, data)
                waiting += [(path, one.tree) for one in reversed(node.children)]
                waiting += [(join_path(path, one.name), one.data) for one in reversed(node.entries)]
            elif isinstance(data, Content):
                yield from pieces(self._objects, data)

    def _read(self, sizes: dict[bytes, int]) -> None:
        self._progress("checking bytes", self._bytes, None)
        self._objects.prefetch(sizes)
        for chunk, size in sizes.items():
            self._objects.read(chunk, Kind.DATA, neighbours=False)
            self._sound.add(chunk)
            self._bytes += size
