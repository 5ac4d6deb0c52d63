"""Recognising copies among imported files, whose ids come from their addresses and not from their bytes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from lakefuse.errors import LakeError
from lakefuse.history.repo import Repo
from lakefuse.objects.chunks import LOOKAHEAD, MAX_CHUNK, PlainBytes, pieces, write_content
from lakefuse.objects.model import Content
from lakefuse.objects.writer import ScratchWriter
from lakefuse.purge.survey import FoundFile


class ImportedCopies:
    """A source is read only if another file has its size, and to its end only if it starts alike."""

    def __init__(self, repo: Repo, contents: set[Content]) -> None:
        self.unread: list[Content] = []
        """Those of `contents` that had to be compared, but whose source cannot be read."""
        self.has_seen_imports = False
        self._objects = repo.objects
        self._contents = frozenset(contents)
        self._sizes = {one.size for one in contents}
        self._imported_sizes = {one.size for one in contents if one.source}
        self._alike: dict[Content, FoundFile] = {}

    def noting(self, files: Iterable[FoundFile]) -> Iterator[FoundFile]:
        for file in files:
            data = file.entry.data
            if isinstance(data, Content) and data not in self._contents:
                self.has_seen_imports |= data.source is not None
                if data.size in (self._sizes if data.source else self._imported_sizes):
                    self._alike.setdefault(data, file)
            yield file

    def found(self, chunks: set[bytes]) -> list[FoundFile]:
        """One file for each content id that has the same bytes. `chunks` are those of the stored contents."""
        sizes, starts, stored = {one.size for one in self._alike}, set(chunks), set(self._contents)

        def learn(content: Content) -> None:
            try:
                first, whole = self._as_stored(content, content.size)
            except LakeError:
                self.unread.append(content)
            else:
                starts.add(first)
                stored.add(whole)

        def is_copy(content: Content) -> bool:
            with suppress(LakeError):  # Then none of its bytes can be had from the lake either.
                if content.source and self._as_stored(content, MAX_CHUNK + LOOKAHEAD)[0] in starts:
                    return self._as_stored(content, content.size)[1] in stored
            return content in stored

        pool = self._objects.local.requests
        list(pool.map(learn, [one for one in self._contents if one.source and one.size in sizes]))
        verdicts = pool.map(is_copy, self._alike)
        return [file for file, verdict in zip(self._alike.values(), verdicts, strict=True) if verdict]

    def _as_stored(self, content: Content, limit: int) -> tuple[bytes, Content]:
        """The first chunk, and the content that the first `limit` bytes would be. Nothing is cached."""
        assert content.source is not None
        url, version = os.fsdecode(content.source.url), content.source.version
        read = partial(self._objects.local.imported.read_source, url, version, content.size)
        writer = ScratchWriter(self._objects)
        made = write_content(writer, PlainBytes(min(limit, content.size), read))
        return next(pieces(writer, made)).id, made
