"""What `import --copy` has brought into a repo. A copy is an ordinary file, so only these notes can tell."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import msgspec

from lakefuse.history.events import Noted
from lakefuse.history.repo import Repo
from lakefuse.imports.listing import Folder
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Id, Reader, Tree, Writer, decoder, hasher
from lakefuse.objects.packs import Kind
from lakefuse.storage import Listed

_TOPIC = "copy"
_DIGEST_BYTES = 16
_BLOCK_DIGESTS = 1 << 16
_hash = hasher("copy")


class _CopyNote(msgspec.Struct, frozen=True):
    source: bytes
    blocks: tuple[Id, ...]


def _digest(key: bytes, content: Content, version: str | None) -> bytes:
    return _hash(msgspec.msgpack.encode((key, content.id, version)))[:_DIGEST_BYTES]


class CopiedFiles:
    """For one source, whose `url` ends in a slash. Keys are relative to it."""

    def __init__(self, repo: Repo, url: bytes) -> None:
        self._repo = repo
        self._url = url

    @cached_property
    def _digests(self) -> set[bytes]:
        blocks: list[bytes] = []
        for entry, body in self._repo.state.notes.get(_TOPIC, [])[:]:
            note = decoder(_CopyNote, f"the note in journal entry {entry.sequence}")(body)
            blocks += note.blocks if note.source == self._url else ()
        with ThreadPoolExecutor(8, "copy notes") as pool:
            found = pool.map(lambda block: bytes(self._repo.objects.read(block, Kind.META)), blocks)
            return {
                data[at : at + _DIGEST_BYTES] for data in found for at in range(0, len(data), _DIGEST_BYTES)
            }

    def __bool__(self) -> bool:
        return bool(self._digests)

    def brought(self, key: bytes, content: Content) -> bool:
        """Whether these bytes were ever copied from that key."""
        return _digest(key, content, None) in self._digests

    def present(
        self, reader: Reader, tree: Tree, folder: Folder, key: bytes = b""
    ) -> Iterator[tuple[str, Content]]:
        """The files of the folder that `tree` holds in their listed version, by listed key."""
        for entry in trees.entries(reader, tree):
            name, below, data = os.fsdecode(entry.name), key + entry.name, entry.data
            file = folder.files.get(name)
            if isinstance(data, Tree) and name in folder.folders:
                yield from self.present(reader, data, folder.folders[name], below + b"/")
            elif file and isinstance(data, Content) and _digest(below, data, file.version) in self._digests:
                yield file.key, data

    def notes(
        self, writer: Writer, prefix: str, files: Sequence[Listed], copies: Mapping[str, Content]
    ) -> list[Noted]:
        """Events for what is new about these copies, if anything is. Listed keys start with `prefix`."""
        digests = {
            _digest(os.fsencode(file.key.removeprefix(prefix)), copies[file.key], version)
            for file in files
            for version in (None, file.version)
        }
        new = sorted(digests - self._digests)
        starts = range(0, len(new), _BLOCK_DIGESTS)
        blocks = tuple(writer.put_meta(b"".join(new[at : at + _BLOCK_DIGESTS])) for at in starts)
        return [Noted(_TOPIC, msgspec.msgpack.encode(_CopyNote(self._url, blocks)), "")] if new else []
