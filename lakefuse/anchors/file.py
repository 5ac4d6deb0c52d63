"""An anchor in a local file of JSON lines. It is only ever appended to, so it works under `chattr +a`."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import msgspec

from lakefuse.anchors.base import TIME_FORMAT, Anchor, AnchoredHashes, AnchorRecord, AnchorUnavailable, Hash
from lakefuse.platform.disk import lock, sync, sync_path

FORMAT = 1
LOCK_SECONDS = 30

_OPENING = b'{"format":'


class _Format(msgspec.Struct):
    format: int


class _Line(_Format):
    dataset: Hash
    claim: AnchoredHashes
    marks: list[str]
    time: str
    previous: Hash
    """The SHA-256 of every byte before this line, so that a lost or damaged line shows."""


class FileAnchor(Anchor):
    def __init__(self, path: Path, *, make_directory: bool = False) -> None:
        self.path = path
        self.address = f"file:{path}"
        self._make_directory = make_directory

    def records(self, dataset: str) -> list[AnchorRecord]:
        lines = self._read()
        return [
            AnchorRecord(line.claim, line.time, at) for at, line in lines.items() if line.dataset == dataset
        ]

    def known(self, datasets: Collection[str]) -> set[str]:
        return {line.dataset for line in self._read().values() if line.dataset in datasets}

    def marks(self, dataset: str, record: AnchorRecord) -> list[str]:
        line = self._read().get(record.position)
        return line.marks if line else []

    def append(self, dataset: str, claim: AnchoredHashes, marks: Sequence[str]) -> None:
        with self._reporting("write"):
            if self._make_directory:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._locked(os.O_RDWR | os.O_APPEND | os.O_CREAT) as file:
                held = file.read()
                self._parse(held)
                # A write that a crash cut short cannot be removed, so the new line vouches for it.
                ending = b"\n" if held and not held.endswith(b"\n") else b""
                now = datetime.now(UTC).strftime(TIME_FORMAT)
                line = _Line(
                    FORMAT, dataset, claim, list(marks), now, hashlib.sha256(held + ending).hexdigest()
                )
                file.write(ending + msgspec.json.encode(line) + b"\n")
                file.flush()
                sync(file.fileno())
            if not held:
                sync_path(self.path.parent)

    def lies_within(self, store: str) -> bool:
        return Path(os.path.realpath(self.path)).is_relative_to(store)

    def _read(self) -> dict[int, _Line]:
        with self._reporting("read"):
            try:
                with self._locked(os.O_RDONLY) as file:
                    return self._parse(file.read())
            except FileNotFoundError:
                # A missing directory may be a disk that is not mounted, which is not an empty anchor.
                if self._make_directory or self.path.parent.is_dir():
                    return {}
                raise

    def _parse(self, held: bytes) -> dict[int, _Line]:
        lines: dict[int, _Line] = {}
        before = hashlib.sha256()
        unvouched = None
        for number, text in enumerate(held.splitlines(keepends=True), 1):
            line = self._decode(text)
            if line is None:
                unvouched = unvouched or number
                if not _OPENING.startswith(text.rstrip(b"\0\n")[: len(_OPENING)]):
                    raise self._damaged(f"line {number} is not an anchor record")
            elif line.previous != before.hexdigest():
                raise self._damaged(f"what comes before line {number} was changed or removed")
            else:
                lines[number], unvouched = line, None
            before.update(text)
        if unvouched and held.endswith(b"\n"):
            raise self._damaged(f"line {unvouched} is not an anchor record")
        return lines

    def _decode(self, text: bytes) -> _Line | None:
        try:
            found = msgspec.json.decode(text, type=_Format).format
            if found != FORMAT:
                raise AnchorUnavailable(f"{self.path} has records of format {found}", hint="upgrade lakefuse")
            return msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def _damaged(self, cause: str) -> AnchorUnavailable:
        return AnchorUnavailable(
            f"{self.path} is damaged, or is not an anchor: {cause}",
            hint="check the path, or restore the file from a copy",
        )

    @contextmanager
    def _locked(self, flags: int) -> Iterator[BinaryIO]:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(self.path, flags | os.O_NONBLOCK, 0o666)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise AnchorUnavailable(f"the anchor {self.path} is not a regular file")
            if not lock(descriptor, LOCK_SECONDS, shared=flags == os.O_RDONLY):
                raise AnchorUnavailable(f"another process keeps the anchor {self.path} locked")
            with open(descriptor, "r+b" if flags & os.O_RDWR else "rb", closefd=False) as file:
                yield file
        finally:
            os.close(descriptor)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = "its directory does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            raise AnchorUnavailable(f"cannot {verb} the anchor {self.path}: {cause}") from error
