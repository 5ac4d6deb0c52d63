"""The files that have the bytes which are to be purged, and those that need some of their chunks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from lakefuse.errors import Corrupt
from lakefuse.objects.chunks import decode_list
from lakefuse.objects.model import Content, Reader, is_stored
from lakefuse.purge.survey import FoundFile, StoredTransaction, Survey


def chunks_of(reader: Reader, content: Content, seen_lists: set[bytes]) -> Iterator[bytes]:
    """Versions of a large file share most of their lists, so each list is read once."""
    ids = [content.id] if is_stored(content) else []
    for _ in range(content.height):
        lists = set(ids) - seen_lists
        seen_lists |= lists
        ids = [item for one in lists for item in reader.load(one, decode_list).ids]
    return iter(ids)


def chunks_in(survey: Survey, transaction: StoredTransaction) -> set[bytes]:
    chunks = set[bytes]()
    for file in survey.files_of(transaction):
        if isinstance(file.entry.data, Content):
            with suppress(Corrupt):  # gc may have taken the lists of one that is over.
                chunks.update(chunks_of(survey.reader, file.entry.data, set()))
    return chunks


class Matches:
    """In one repo. It only learns more, so catching up costs what is new."""

    def __init__(self, survey: Survey, contents: set[Content], chunks: set[bytes]) -> None:
        """`contents` are the files that are being purged."""
        self.needed: set[bytes] = set()
        """The chunks that must stay, whatever else they were part of."""
        self.needing: dict[tuple[bytes, bool], FoundFile] = {}
        """By path, the last version that needs one of the chunks."""
        self.paths: set[bytes] = set()
        """Where one of `contents` has ever been."""
        self.copies: list[FoundFile] = []
        self.pieces: set[bytes] = set()
        """All the chunks of each upload or transaction that is over, and that had one of the chunks."""
        self._survey = survey
        self._contents = contents
        self._chunks = chunks
        self._lists: dict[bytes, bool] = {}
        self._after = 0
        self._purged_at = {
            file.id: entry.sequence for entry, purge in survey.repo.state.purges for file in purge.files
        }

    def look(self) -> None:
        """At all that the survey has read, and at the leases."""
        after, self._after = self._after, len(self._survey.repo.journal.entries)
        self._consider(self._survey.files(after=after))
        self._consider(self._survey.on_mounts())
        if self._contents:
            self.copies += (one for one in self._survey.uploads(after) if one.entry.data in self._contents)
        for ended in (one for one in self._survey.transactions if self._chunks and not one.is_open):
            if not self._chunks.isdisjoint(chunks := chunks_in(self._survey, ended)):
                self.pieces |= chunks

    @property
    def has_leftovers(self) -> bool:
        return bool((self.pieces & self._chunks) - self.needed)

    def catch_up(self) -> None:
        """With the journal alone, as it has been read. It is quick enough for deciding an entry."""
        after, self._after = self._after, len(self._survey.repo.journal.entries)
        self._consider(self._survey.recorded(after=after))

    def _consider(self, files: Iterable[FoundFile]) -> None:
        for file in files:
            data = file.entry.data
            if not isinstance(data, Content):
                continue
            if data in self._contents:
                self.copies.append(file)
                if file.path:
                    self.paths.add(file.path)
            elif (
                self._chunks
                and data.size
                and data.source is None
                and file.sequence > self._purged_at.get(data.id, 0)
                and self._needs(data.id, data.height)
            ):
                self.needing[file.path, file.is_part] = file

    def _needs(self, item: bytes, height: int) -> bool:
        if not height:
            if item in self._chunks:
                self.needed.add(item)
            return item in self._chunks
        if item not in self._lists:
            below = self._survey.reader.load(item, decode_list).ids
            self._lists[item] = True in [self._needs(one, height - 1) for one in below]
        return self._lists[item]
