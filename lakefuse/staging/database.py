"""Durable keys and values for staging: a redo log for speed, folded into LMDB in batches.

A batch survives the daemon's death once `write` returns, and power loss once `sync` does. Two log
files take turns. Each frame's checksum starts from the log's generation, so old frames never count.
"""

import os
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

import lmdb
import msgspec

from lakefuse.errors import NoSpace, is_full_disk
from lakefuse.platform import disk
from lakefuse.platform.growing_map import GrowingMap

KeyUpdates = dict[bytes, bytes | None]
"""None deletes a key."""

_FRAME = struct.Struct(">II")
_GENERATION = b"g"
_LOG_SIZE = 2 << 20
_LEAST_RESERVE = 1 << 20
_KEYS_AT_ONCE = 4096
"""LMDB holds each page that a transaction changes in memory, and keys are spread over all pages."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(KeyUpdates).decode


class Database:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._map = GrowingMap(directory)
        self._logs = [os.open(directory / f"redo-{turn}", os.O_RDWR | os.O_CREAT, 0o600) for turn in (0, 1)]
        self._lock = threading.Lock()
        self._folding_lock = threading.Lock()
        self._pending: KeyUpdates = {}
        self._folding: KeyUpdates = {}
        for log in self._logs:
            disk.reserve(log, 0, _LOG_SIZE)
        self._position = 0
        self._recover()
        self._allocated = self._log_size(self._generation)
        self._reserve = self._reserve_needed()
        disk.sync_path(directory)
        disk.sync_path(directory.parent)

    def _recover(self) -> None:
        with self._map.reading() as txn:
            folded = int(txn.get(_GENERATION) or b"0")
        self._generation: int = folded + 1
        end, is_whole = self._replay()
        # The later log counts only if the earlier one is whole, or changes would apply out of order.
        if is_whole:
            self._generation += 1
            self._folding, self._pending = self._pending, {}
            end, _ = self._replay()
        try:
            self._store(self._folding | self._pending, folded + 2)
        except NoSpace:
            # A mount is the only way to delete staged files, so the logs carry on where they stopped.
            self._erase(self._generation, end)
            if not is_whole:
                self._erase(self._generation + 1, 0)
            self.sync()
            self._position = end
        else:
            self._generation, self._folding, self._pending = folded + 3, {}, {}

    def _log_size(self, generation: int) -> int:
        return os.fstat(self._logs[generation % 2]).st_size

    def _reserve_needed(self) -> int:
        """The room that a log keeps ahead, so that all can be committed or reset when the disk is full.

        Either is logged whole before any file is deleted, and takes less room than the records that it ends.
        """
        found = self._map.env.stat()
        return _LEAST_RESERVE + found["psize"] * (found["leaf_pages"] + found["overflow_pages"])

    def _erase(self, generation: int, start: int) -> None:
        """Frames beyond a gap that power loss left must not count once the gap is filled."""
        disk.write_all(self._logs[generation % 2], bytes(self._log_size(generation) - start), start)

    def _replay(self) -> tuple[int, bool]:
        """Read this generation's log. Returns where its changes end, and whether it was closed there."""
        at, size = 0, self._log_size(self._generation)
        with open(self._logs[self._generation % 2], "rb", closefd=False) as file:
            while at + _FRAME.size <= size:
                length, checksum = _FRAME.unpack(file.read(_FRAME.size))
                payload = file.read(min(length, size))
                if len(payload) != length or zlib.crc32(payload, self._generation) != checksum:
                    break
                if not length:
                    return at, True
                self._pending.update(_decode(payload))
                at += _FRAME.size + length
        return at, False

    def _store(self, batch: KeyUpdates, generation: int) -> None:
        def change(start: int, txn: lmdb.Transaction) -> None:
            for key in keys[start : start + _KEYS_AT_ONCE]:
                if (value := batch[key]) is None:
                    txn.delete(key)
                else:
                    txn.put(key, value)
            if start + _KEYS_AT_ONCE >= len(keys):
                txn.put(_GENERATION, b"%d" % generation)

        keys = sorted(batch)
        if len(keys) > _KEYS_AT_ONCE:
            self.sync()  # After a crash between two parts, the log must be there to finish the batch.
        try:
            for start in range(0, len(keys) or 1, _KEYS_AT_ONCE):
                self._map.write(partial(change, start))
        except lmdb.Error as error:
            # LMDB reports a short write as an I/O error.
            raise NoSpace(f"the staging database cannot be written: {error}") from error

    def require_room(self) -> None:
        """Call this before a change that takes space, so that a full disk refuses it whole."""
        if self._allocated - self._position < self._reserve:
            with self._lock:
                self._resize_log(self._generation, self._position + self._reserve + _LEAST_RESERVE)

    def _resize_log(self, generation: int, size: int) -> None:
        log, old_size = self._logs[generation % 2], self._log_size(generation)
        try:
            if size > old_size:
                disk.reserve(log, old_size, size)
            else:
                os.ftruncate(log, size)
        except OSError as error:
            if is_full_disk(error):
                raise NoSpace("the disk that holds the state directory is full") from None
            raise
        if generation == self._generation:
            self._allocated = size

    def write(self, batch: KeyUpdates) -> None:
        payload = _encode(batch)
        with self._lock:
            self._append(payload)
            self._pending.update(batch)

    def _append(self, payload: bytes) -> None:
        frame = _FRAME.pack(len(payload), zlib.crc32(payload, self._generation)) + payload
        end = self._position + len(frame)
        if payload and end + _FRAME.size > self._allocated:
            self._resize_log(self._generation, end + _LOG_SIZE)
        disk.write_all(self._logs[self._generation % 2], frame, self._position)
        self._position = end

    def sync(self) -> None:
        for log in self._logs:
            disk.sync(log, data_only=True)

    @property
    def unfolded(self) -> int:
        return self._position + len(self._folding)

    def fold(self) -> None:
        with self._folding_lock:
            if not self._folding:
                with self._lock:
                    if not self._pending:
                        return
                    self._append(b"")
                    self._folding, self._pending = self._pending, {}
                    self._generation += 1
                    self._position, self._allocated = 0, self._log_size(self._generation)
            self._store(self._folding, self._generation - 1)
            self._folding = {}
            self._fit_logs()

    def _fit_logs(self) -> None:
        """The idle log needs the reserve too: the disk may be full when its turn comes."""
        self._reserve = self._reserve_needed()
        size = self._reserve + _LEAST_RESERVE
        with suppress(NoSpace):
            self._resize_log(self._generation - 1, size)
            with self._lock:
                if not self._reserve <= self._allocated - self._position <= 2 * size:
                    self._resize_log(self._generation, self._position + size)

    def get(self, key: bytes) -> bytes | None:
        with self._lock:
            for batch in (self._pending, self._folding):
                if key in batch:
                    return batch[key]
            with self._map.reading() as txn:
                return txn.get(key)

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Keys that start with `prefix`, in order, with their values."""
        found: KeyUpdates = {}
        with ExitStack() as reading:
            with self._lock:
                recent = self._folding | self._pending
                txn = reading.enter_context(self._map.reading())
            cursor = txn.cursor()
            if cursor.set_range(prefix):
                found.update(takewhile(lambda item: item[0].startswith(prefix), cursor))
        found.update((key, value) for key, value in recent.items() if key.startswith(prefix))
        return ((key, value) for key, value in sorted(found.items()) if value is not None)

    def close(self) -> None:
        self.sync()
        self._map.env.close()
        for log in self._logs:
            os.close(log)
