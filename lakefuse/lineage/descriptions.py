"""What each version changed, worked out when someone first asks, and kept in the state directory."""

import hashlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from lakefuse.errors import ContentCollected, ContentPurged, LakeError
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.lineage.changes import TableReader, describe_content
from lakefuse.lineage.origins import DatasetOrigins
from lakefuse.lineage.remarks import Remark, listed
from lakefuse.lineage.tracing import Member
from lakefuse.objects.model import same
from lakefuse.policy.settings import parse_settings
from lakefuse.tables.child_process import TableProcess
from lakefuse.tables.formats.live_rows import installed_extras

log = logging.getLogger(__name__)

WORDING = 4
"""Raise this when descriptions change, so that cached ones are worked out again."""

# Comparing tables takes memory and every core, so callers take turns, a version at a time.
_working = threading.Lock()


class Descriptions:
    """Of one dataset's versions, for one request. `tick` is called during long work, and raises to end it."""

    def __init__(self, store: Store, repo: Repo, path: bytes, cache: Path, tick: Callable[[], None]) -> None:
        settings = parse_settings(repo.state.settings)
        self._store = store
        self._repo = repo
        self._path = path
        self._cache = cache
        self._tick = tick
        self._tables = TableReader(repo.objects, TableProcess(tick), settings.table_at)
        # Each of these bears on how a table is read.
        self._reading = repr((settings.tables, installed_extras())).encode()

    def close(self) -> None:
        self._tables.process.close()

    def cached(self, member: Member) -> list[Remark] | None:
        try:
            return msgspec.msgpack.decode(self._file(member).read_bytes(), type=list[Remark])
        except (OSError, msgspec.DecodeError, UnicodeError):
            return None

    def describe(self, member: Member) -> list[Remark]:
        """A version whose data cannot be read still belongs in its family tree, so that is no failure."""
        while not _working.acquire(timeout=0.25):
            self._tick()
        try:
            remarks = self.cached(member) or self._attempt(member)
        finally:
            _working.release()
        # If it was `tick` that ended the attempt, this says so.
        self._tick()
        return remarks

    def _attempt(self, member: Member) -> list[Remark]:
        remarks: list[Remark] = []
        try:
            self._work_out(member, remarks)
        except ContentPurged:
            return [*remarks, Remark("not described: content was purged")]
        except ContentCollected:
            return [*remarks, Remark("not described: content was collected")]
        except (LakeError, OSError) as error:
            cause = error.message if isinstance(error, LakeError) else error.strerror
            return [*remarks, Remark(f"not described: {cause}")]
        self._keep(self._file(member), remarks)
        return remarks

    def _work_out(self, member: Member, remarks: list[Remark]) -> None:
        origins = DatasetOrigins(
            self._repo, member.commit, self._path, lambda id: self._store.ids.get(id, id)
        )
        old, new = member.parents[0].entry if member.parents else None, member.entry
        if len(member.parents) > 1:
            remarks.append(_merge(member))
        elif new is not None and (arrival := origins.arrival(old, new)):
            remarks.append(arrival)
        if member.same_as and new is not None and len(member.parents) < 2:
            remarks.append(Remark(f"same as {member.same_as}"))
        if new is not None:
            remarks += describe_content(self._tables, self._path, old, new)
        elif old is not None:
            remarks.append(origins.departure(old) or Remark("deleted"))

    def _file(self, member: Member) -> Path:
        named = b"%d %s " % (WORDING, self._repo.id.encode()) + self._reading + member.commit.id + self._path
        key = hashlib.sha256(named).hexdigest()
        return self._cache / key[:2] / key[2:]

    def _keep(self, file: Path, remarks: list[Remark]) -> None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            # A file that is cut short does not decode, and so counts as absent.
            file.write_bytes(msgspec.msgpack.encode(remarks))
        except OSError as error:
            log.warning("could not cache a description: %s", error)


def _merge(member: Member) -> Remark:
    kept = [parent.version.label for parent in member.parents if same(parent.entry, member.entry)]
    others = [parent.version.label for parent in member.parents if parent.version.label not in kept]
    if kept and others:
        return Remark(f"chose {listed(kept)} over {listed(others)}")
    return Remark(f"merged {listed(kept or others)}")
