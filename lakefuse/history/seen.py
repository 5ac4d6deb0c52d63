"""The newest entry of each journal that this machine has read, by which it tells that a store went back."""

import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from lakefuse.errors import LakeError

_UNKNOWN_ENTRY = 10**12


class StoreWentBack(LakeError):
    code = "store_went_back"


class SeenEntry(msgspec.Struct, frozen=True):
    repo: str = ""
    sequence: int = 0
    hash: bytes = b""


class Seen:
    """For one journal. The file is not synced: one that is old or torn only knows less."""

    def __init__(self, path: Path, repo: str, place: str) -> None:
        """`repo` is empty for the lake's own journal. `place` is what commands call the lake."""
        self._path = path
        self._lock = threading.Lock()
        self._place = place
        self.entry = SeenEntry(repo)
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            self.entry = msgspec.json.decode(path.read_bytes(), type=SeenEntry)

    def advance(self, sequence: int, entry_hash: bytes) -> None:
        with self._lock:
            if sequence > self.entry.sequence:
                self._write(SeenEntry(self.entry.repo, sequence, entry_hash))

    def lose(self) -> None:
        """Note that an entry is gone of which nothing else is known."""
        self.advance(_UNKNOWN_ENTRY, b"")

    def forget(self) -> None:
        with self._lock:
            self._write(SeenEntry(self.entry.repo))

    def _write(self, entry: SeenEntry) -> None:
        self.entry = entry
        with suppress(OSError):  # The disk may be full.
            self._path.parent.mkdir(exist_ok=True)
            self._path.touch()
            # In place, since ext4 flushes a file that is truncated and written again.
            with self._path.open("r+b") as file:
                file.write(msgspec.json.encode(entry).ljust(1024))

    def error(self, is_replaced: bool) -> StoreWentBack:
        what = f"the history of {self.entry.repo}" if self.entry.repo else "its list of repos"
        how = (
            "differs from what this machine has seen"
            if is_replaced
            else "ends before what this machine has seen"
        )
        return StoreWentBack(
            f"the store has gone back, as after a restore from a backup: {what} {how}",
            hint="put the newer store back, or else accept this one and rescue the staged files with "
            f"`lakefuse fsck {self._place} --repair`",
        )
