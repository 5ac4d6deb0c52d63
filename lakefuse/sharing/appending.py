"""Writing to a shared log: threads go together, and processes take turns."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, TypeVar, cast

from lakefuse.errors import Busy, LakeError, StoreError
from lakefuse.history.journal import Unconfirmed
from lakefuse.sharing.batches import RECEIPT_BYTES, Payload, SharedBatch
from lakefuse.sharing.draft import TreeDraft
from lakefuse.sharing.log import SharedLog, SharedView, log_key
from lakefuse.storage.remote import Unreachable

log = logging.getLogger(__name__)

T = TypeVar("T")

SUMMARY_WEIGHT = 128.0
"""A summary is due after this many small batches. It bounds what a reader must fetch and hold."""

_PATIENCE = 120.0
_FRESH_SECONDS = 1.0
"""A write heeds a protection or a deletion that is this old."""
_BATCH_BYTES = 4 << 20
_LONGEST_PAUSE = 3.0
"""With less, many slow writers all come back at once, and the unlucky ones wait far longer than this."""


@dataclass(eq=False)
class _Write:
    edit: Callable[[TreeDraft], Any]
    payload: Payload
    who: str
    conditional: bool
    result: Any = None
    error: BaseException | None = None
    is_done: bool = False


class Appender:
    def __init__(self, shared: SharedLog) -> None:
        self.log = shared
        self._id = os.urandom(8)
        self._turn = threading.Condition()
        self._waiting: list[_Write] = []
        self._is_writing = False
        self._checked = self._resume_at = -1e9
        self._rivals = 0
        self._effort = 0.0
        """The seconds that recent writes took to win a slot."""

    def write(
        self, edit: Callable[[TreeDraft], T], payload: Payload, who: str, conditional: bool = False
    ) -> T:
        """Store what `edit` does to the log's latest state. One thread writes for all that wait."""
        mine = _Write(edit, payload, who, conditional)
        with self._turn:
            self._waiting.append(mine)
        try:
            while self._await_turn(mine):
                self._write_waiting()
        finally:
            with self._turn:
                if mine in self._waiting:
                    self._waiting.remove(mine)
        if mine.error is not None:
            raise mine.error
        return cast(T, mine.result)

    def _await_turn(self, mine: _Write) -> bool:
        with self._turn:
            self._turn.wait_for(lambda: mine.is_done or not self._is_writing)
            self._is_writing |= not mine.is_done
            return not mine.is_done

    def _write_waiting(self) -> None:
        writes: list[_Write] = []
        try:
            time.sleep(max(self._resume_at - time.monotonic(), 0))
            with self._turn:
                size = 0
                while self._waiting and size < _BATCH_BYTES:
                    writes.append(self._waiting.pop(0))
                    size += writes[-1].payload.size
            self._land(writes)
        except BaseException as error:
            shared = error if isinstance(error, Exception) else Unconfirmed("the write was interrupted")
            for write in writes:
                write.error = shared
            if shared is not error:
                raise
        finally:
            with self._turn:
                for write in writes:
                    write.is_done = True
                self._is_writing = False
                self._turn.notify_all()

    def _land(self, writes: list[_Write]) -> None:
        shared, started = self.log, time.monotonic()
        if started - self._checked > _FRESH_SECONDS:
            self._checked = started
            shared.forget_if_replaced()
        if self._rivals:
            shared.read_new(3)
        needs_refresh, first_slot = any(write.conditional for write in writes), 0
        while time.monotonic() < started + _PATIENCE:
            is_fresh = needs_refresh or time.monotonic() - shared.refreshed > _FRESH_SECONDS
            if is_fresh:
                shared.refresh()
            view = shared.view()
            batch = self._batch(view, writes)
            # The slot's own test vouches for a batch that lands, but not for a refusal.
            needs_refresh = not is_fresh and (not batch.changes or any(write.error for write in writes))
            if needs_refresh:
                continue
            if not batch.changes:
                return None
            if view.summary is None or view.is_barred:
                shared.summarise(writes[0].who, view)
                continue
            first_slot = first_slot or batch.number
            if self._append(view, batch):
                self._give_way(view, first_slot, time.monotonic() - started)
                return self._summarise_if_due(view, batch, writes[0].who)
        raise Busy(f"other writers kept {shared.branch} busy", hint="try again, or write in a transaction")

    def _batch(self, view: SharedView, writes: list[_Write]) -> SharedBatch:
        draft, writer = self.log.draft(view)
        for write in writes:
            try:
                write.result, write.error = draft.attempt(write.edit), None
            except Exception as error:
                write.error = error
        payloads = [write.payload for write in writes if write.error is None]
        payload = Payload.joined([*payloads, Payload.of_trees(draft.changes, writer.nodes)])
        return SharedBatch(self._id, view.position + 1, draft.changes, payload)

    def _append(self, view: SharedView, batch: SharedBatch) -> bool:
        assert view.summary is not None
        shared, log_id = self.log, view.summary.log
        key = log_key(shared.repo, log_id, batch.number)
        stored, started = batch.encode(key), time.monotonic()
        receipt = stored[:RECEIPT_BYTES]
        try:
            is_created = shared.repo.storage.create(key, stored)
        except Unreachable as error:
            raise _unconfirmed(error) from None
        if is_created:
            shared.accept(log_id, replace(batch, receipt=receipt))
        else:
            shared.read_new(2)
        if shared.receipt(log_id, batch.number) in (receipt, None):
            try:
                shared.repo.refresh()
            except StoreError as error:
                raise _unconfirmed(error) from None
        if shared.receipt(log_id, batch.number) != receipt:
            return False
        if shared.repo.state.is_closed:
            shared.repo.require_writable()
        shared.refreshed = started
        return True

    def _give_way(self, view: SharedView, first_slot: int, took: float) -> None:
        """Whoever wrote last knows the next slot first, and would keep winning. So it lets others go."""
        since = list(takewhile(lambda batch: batch.writer != self._id, reversed(view.batches)))
        if len(since) < len(view.batches):
            self._rivals = len({batch.writer for batch in since})
        else:
            self._rivals = max(self._rivals, len({one.writer for one in since if one.number >= first_slot}))
        self._effort += (took - self._effort) / (4 if self._effort else 2)
        pause = min(self._effort * self._rivals / 4, _LONGEST_PAUSE) * random.uniform(0.7, 1)
        self._resume_at = time.monotonic() + pause

    def _summarise_if_due(self, view: SharedView, batch: SharedBatch, who: str) -> None:
        before = sum(one.weight for one in view.batches)
        if before // SUMMARY_WEIGHT < (before + batch.weight) // SUMMARY_WEIGHT:
            try:
                self.log.summarise(who, self.log.view())
            except LakeError as error:
                log.warning("could not summarise the shared changes of %s: %s", self.log.branch, error)


def _unconfirmed(error: StoreError) -> Unconfirmed:
    return Unconfirmed(
        f"the store did not confirm the write: {error.message}",
        hint="it is staged whole or not at all; once the store is back, write it again",
    )
