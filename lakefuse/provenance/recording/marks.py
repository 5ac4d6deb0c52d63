"""Which jobs have read something, so that the next daemon knows whose reads it has missed."""

import os
from collections.abc import Container
from contextlib import suppress

import msgspec

from lakefuse.errors import NoSpace
from lakefuse.platform import procfs
from lakefuse.provenance.recording import supervisor
from lakefuse.provenance.recording.ledger import MARKS, Ledger
from lakefuse.provenance.records.model import encode


class _Mark(msgspec.Struct, frozen=True, array_like=True):
    job: int
    own: bool
    """False if only a job below it has read."""
    boot: bytes
    time: int


class JobMarks:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._boot = procfs.boot_id()
        self._inherited: set[tuple[int, bool]] = set()
        for key, value in list(ledger.scan(MARKS)):
            mark = msgspec.msgpack.decode(value, type=_Mark)
            leader = procfs.facts(abs(mark.job))
            is_same_job = mark.boot == self._boot and (leader is None or leader.start <= mark.time)
            if is_same_job and procfs.job_lives(mark.job):
                self._inherited.add((mark.job, mark.own))
            else:
                ledger.delete(key)
        self._stored = set(self._inherited)
        self._unsaved: set[tuple[int, bool]] = set()
        self._unwatched: set[int] = set()

    def set(self, job: int, own: bool) -> None:
        if (job, own) not in self._stored:
            self._stored.add((job, own))
            self._unsaved.add((job, own))
            self._save()

    def note_unwatched_read(self, thread: int) -> None:
        """With recording off, this is all that is kept. It never blocks."""
        if thread in self._unwatched:
            return
        self._unwatched.add(thread)
        pid, groups = procfs.process_of(thread), []
        while pid and pid != os.getpid() and (facts := procfs.plain_facts(pid)):
            if facts.name == supervisor.NAME:
                groups = [-pid]
                break
            groups.append(facts.group)
            pid = facts.parent
        for group in groups:
            self.set(group, own=group == groups[0])

    def _save(self) -> None:
        """What a full disk refuses is tried again at each `drop_ended`."""
        now = procfs.since_boot()
        with suppress(NoSpace):
            for job, own in list(self._unsaved):
                self._ledger.put(_key(job, own), encode(_Mark(job, own, self._boot, now)))
                self._unsaved.remove((job, own))

    def left_behind(self, job: int) -> tuple[bool, bool]:
        """Whether an earlier daemon saw this job read, and whether it saw a job below it read."""
        return (job, True) in self._inherited, (job, False) in self._inherited

    def drop_ended(self, watched: Container[int]) -> None:
        self._save()
        self._unwatched.clear()
        for mark in [one for one in self._stored if one[0] not in watched and not procfs.job_lives(one[0])]:
            self._stored.remove(mark)
            self._inherited.discard(mark)
            self._unsaved.discard(mark)
            self._ledger.delete(_key(*mark))


def _key(job: int, own: bool) -> bytes:
    return MARKS + encode((job, own))
