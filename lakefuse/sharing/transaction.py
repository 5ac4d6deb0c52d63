"""A transaction in the store: the record that opens it, its writers' parts, and the mark of its end.

Its committer marks the end and then lists the parts. A writer stores its part and then looks for that
mark. So a part whose writer was answered is in the list. Whoever removes a transaction deletes the
record first, so whoever still finds the record afterwards has seen every part.
"""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import msgspec

from lakefuse.errors import Corrupt, NotFound, ReadOnly
from lakefuse.history.events import RefName, Time
from lakefuse.history.repo import Repo
from lakefuse.objects.loose import LooseWriter, reachable
from lakefuse.objects.model import Envelope, Id, Xattrs, decoder
from lakefuse.objects.packs import encode_object
from lakefuse.sharing.batches import BatchContentWriter, Payload, SharedBatch
from lakefuse.sharing.draft import SharedChange, TreeDraft
from lakefuse.sharing.joining import join
from lakefuse.sharing.log import SharedView

T = TypeVar("T")

REF_PREFIX = ".tx-"
"""No ref's name starts with a dot."""
PART_NAME = r"[0-9a-f]{16}-\d{12}"
RIDING = 16 << 10
"""A commit holds every part in memory, so less content rides in one than in a log's batch."""

_BUFFER_BYTES = 16 << 20
_envelope = Envelope("transaction")


class TransactionEnded(ReadOnly):
    code = "transaction_ended"
    hint = "finish all writes inside the transaction's block; gc ends one that has been idle for its grace"


class Opening(msgspec.Struct, frozen=True, omit_defaults=True):
    branch: RefName
    base: Id
    who: str
    opener: bytes
    time_ns: Time
    note: bytes = b""


class UploadNote(msgspec.Struct, frozen=True):
    """The note of a transaction that holds the parts of a multipart upload."""

    path: bytes
    xattrs: Xattrs


_decode = decoder(Opening, "the record of a transaction")
_decode_upload = decoder(UploadNote, "the record of an upload")


def transactions_directory(repo: Repo) -> str:
    return f"{repo.prefix}transactions/"


class OpenTransaction:
    """As one process sees it. To the other processes, that one is a single writer."""

    def __init__(self, repo: Repo, identifier: str, opening: Opening, writer: bytes, buffered: bool) -> None:
        self.repo = repo
        self.id = identifier
        self.ref = REF_PREFIX + identifier
        self.opening = opening
        self.branch, self.note, self.time_ns = opening.branch, opening.note, opening.time_ns
        self.is_buffered = buffered
        self.has_ended = False
        self.used = time.monotonic()
        self._directory = f"{transactions_directory(repo)}{identifier}/"
        self._writer = writer
        self._lock = threading.RLock()
        self._parts: dict[str, SharedBatch] = {}
        self._seen: dict[bytes, int] = {}
        self._count = 0
        self._changes: list[SharedChange] = []
        self._payloads: list[Payload] = []
        self._buffered_bytes = 0
        self._drafting: tuple[TreeDraft, LooseWriter] | None = None
        self._view: SharedView | None = None

    @staticmethod
    def begin(repo: Repo, branch: str, who: str, note: bytes, buffered: bool) -> "OpenTransaction":
        opening = Opening(
            branch, repo.branch(branch).head.id, who, os.urandom(8), repo.storage.now_ns(), note
        )
        made = OpenTransaction(repo, os.urandom(16).hex(), opening, opening.opener, buffered)
        repo.storage.create(f"{made._directory}open", _envelope.wrap(opening))
        return made

    @staticmethod
    def find(repo: Repo, identifier: str) -> "OpenTransaction | None":
        key = f"{transactions_directory(repo)}{identifier}/open"
        stored = repo.storage.get_if_present(key)
        if stored is None:
            return None
        if (body := _envelope.unwrap(stored)) is None:
            raise Corrupt(f"{key} does not match its hash", hint="delete it, which ends that transaction")
        opening = _decode(body)
        if opening.base not in repo.state.commits:
            repo.refresh()
        if opening.base not in repo.state.commits:
            raise NotFound(f"the transaction {identifier} began at a commit that {repo.name} lacks")
        return OpenTransaction(repo, identifier, opening, os.urandom(8), False)

    @property
    def parts(self) -> tuple[SharedBatch, ...]:
        return tuple(self._parts.values())

    @property
    def as_upload(self) -> UploadNote | None:
        return _decode_upload(self.note) if self.note else None

    def ended(self) -> TransactionEnded:
        self.has_ended = True
        return TransactionEnded(f"this transaction on {self.branch} has ended")

    def _has(self, name: str) -> bool:
        return self.repo.storage.get_if_present(self._directory + name) is not None

    def is_open(self) -> bool:
        return not self._has("end") and self._has("open")

    def refresh(self) -> None:
        """Read the parts that other processes have written."""
        storage, objects, directory = self.repo.storage, self.repo.objects, f"{self._directory}parts/"
        keys = [key for name in storage.names(directory, PART_NAME) if (key := directory + name[0])]
        new = [key for key in keys if key not in self._parts]
        found = zip(new, objects.local.requests.map(storage.get_if_present, new), strict=True)
        parts = {key: SharedBatch.decode(objects, key, stored) for key, stored in found if stored is not None}
        with self._lock:
            if parts:
                self.flush()  # What was done before these were seen must not count as done after.
                self._parts |= parts
                self._drafting = self._view = None
            for part in parts.values():
                self._seen = {**self._seen, part.writer: max(part.number, self._seen.get(part.writer, 0))}

    def _joined(self) -> tuple[list[SharedChange], list[bytes]]:
        buffered = SharedBatch(self._writer, self._count + 1, self._changes, Payload(), self._seen)
        return join([*self._parts.values(), buffered], self.opening.opener)

    def _draft(self) -> tuple[TreeDraft, LooseWriter]:
        if self._drafting is None:
            base = self.repo.state.commits[self.opening.base].root
            writer = LooseWriter(self.repo.objects, self.repo.objects.local.loose, {})
            draft = TreeDraft(writer, base, base)
            draft.replay(self._joined()[0])
            self._drafting = TreeDraft(writer, draft.root, base), writer
        return self._drafting

    def view(self) -> SharedView:
        """The commit at which it began, with the parts that are known here."""
        with self._lock:
            self.used = time.monotonic()
            if self._view is None:
                draft, writer = self._draft()
                base, root = self.repo.state.commits[self.opening.base], draft.root
                writer.nodes = reachable(writer.nodes, [root])
                self._drafting = TreeDraft(writer, root, base.root), writer
                self._view = SharedView(base, root, dict(writer.nodes), None, self.parts)
            return self._view

    def write(self, edit: Callable[[TreeDraft], T], payload: Payload) -> T:
        with self._lock:
            if self.has_ended:
                raise self.ended()
            draft, writer = self._draft()
            count, self.used = len(draft.changes), time.monotonic()
            result = draft.attempt(edit)
            changes = draft.changes[count:]
            if not changes:
                return result
            self._view = None
            payloads = [payload, Payload.of_trees(changes, writer.nodes)]
            if self.is_buffered:
                self._changes += changes
                self._payloads += payloads
                self._buffered_bytes += payload.size
                if self._buffered_bytes >= _BUFFER_BYTES:
                    self.flush()
                return result
            key, part = self._next_part(changes, Payload.joined(payloads))
            self._parts[key] = part
        try:
            self._store(key, part)
        except BaseException:
            with self._lock:
                self._parts.pop(key, None)
                self._drafting = self._view = None
            raise
        return result

    def _next_part(self, changes: list[SharedChange], payload: Payload) -> tuple[str, SharedBatch]:
        self._count += 1
        key = f"{self._directory}parts/{self._writer.hex()}-{self._count:012d}"
        return key, SharedBatch(self._writer, self._count, changes, payload, self._seen)

    def _store(self, key: str, part: SharedBatch) -> None:
        self.repo.storage.create(key, part.encode(key))
        if not self.is_open():
            raise self.ended()

    def flush(self) -> None:
        """Store what the opener has buffered. If that fails, it stays buffered."""
        with self._lock:
            if not self._changes:
                return
            payload = Payload.joined(self._payloads)
            with BatchContentWriter(self.repo.objects) as upload:
                for one in payload.objects:
                    upload.put_stored(one.kind, one.id, encode_object(one.data))
                packed = Payload.joined([upload.finish(RIDING), replace(payload, objects=())])
            key, part = self._next_part(self._changes, packed)
            self._store(key, part)
            self._parts[key] = part
            self._changes, self._payloads, self._buffered_bytes, self._view = [], [], 0, None

    def end(self) -> tuple[SharedView, list[bytes]]:
        """Let no more be written. Returns all that was, and the paths at which writers disagree."""
        with self._lock:
            self.flush()
            self.has_ended = True
            self.repo.storage.create(f"{self._directory}end", b"")
            self.refresh()
            if not self._has("open"):
                raise self.ended()
            return self.view(), self._joined()[1]

    def abandon(self) -> None:
        """`gc` removes the rest, since a commit whose answer was lost may need the packs."""
        with self._lock:
            self.has_ended, self._changes, self._payloads = True, [], []
        self.repo.storage.create(f"{self._directory}end", b"")
        self.repo.storage.delete(f"{self._directory}open")

    def remove(self) -> None:
        """Once the journal or a shared log names its packs."""
        storage = self.repo.storage
        storage.delete(f"{self._directory}open")
        list(self.repo.objects.local.requests.map(storage.delete, [*self._parts, f"{self._directory}end"]))
