"""What each version changed, worked out when someone first asks, and kept in the state directory."""

import hashlib
import logging
import threading
from pathlib import Path

import msgspec

from lakefuse.errors import ContentCollected, LakeError
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.lineage.family.changes import describe_content
from lakefuse.lineage.family.origins import Origins
from lakefuse.lineage.family.remarks import Remark, listed
from lakefuse.lineage.family.tracing import Member
from lakefuse.objects.model import same

log = logging.getLogger(__name__)

WORDING = 1
"""Raise this when descriptions change, so that cached ones are worked out again."""


class Descriptions:
    def __init__(self, store: Store, directory: Path) -> None:
        self._store = store
        self._directory = directory
        # Comparing tables takes memory and every core, so callers take turns, a version at a time.
        self._working = threading.Lock()

    def cached(self, repo: Repo, path: bytes, member: Member) -> list[Remark] | None:
        try:
            return msgspec.msgpack.decode(self._file(repo, path, member).read_bytes(), type=list[Remark])
        except (OSError, msgspec.DecodeError, UnicodeError):
            return None

    def describe(self, repo: Repo, path: bytes, member: Member) -> list[Remark]:
        """Never fails: a version whose data cannot be read still belongs in its family tree."""
        if (remarks := self.cached(repo, path, member)) is not None:
            return remarks
        with self._working:
            if (remarks := self.cached(repo, path, member)) is not None:
                return remarks
            remarks = []
            try:
                self._work_out(repo, path, member, remarks)
            except ContentCollected:
                return [*remarks, Remark("not described: content was collected")]
            except (LakeError, OSError) as error:
                cause = error.message if isinstance(error, LakeError) else error.strerror
                return [*remarks, Remark(f"not described: {cause}")]
            self._keep(self._file(repo, path, member), remarks)
            return remarks

    def _work_out(self, repo: Repo, path: bytes, member: Member, remarks: list[Remark]) -> None:
        origins = Origins(repo, member.commit, path, lambda repo_id: self._store.ids.get(repo_id, repo_id))
        old, new = member.parents[0].entry if member.parents else None, member.entry
        if len(member.parents) > 1:
            remarks.append(_merge(member))
        elif member.twin and new is not None:
            remarks.append(Remark(f"same as {member.twin}"))
        elif new is not None and (arrival := origins.arrival(old, new)):
            remarks.append(arrival)
        if new is not None:
            remarks += describe_content(repo.objects, path, old, new)
        elif old is not None:
            remarks.append(origins.departure(old) or Remark("deleted"))

    def _file(self, repo: Repo, path: bytes, member: Member) -> Path:
        key = hashlib.sha256(b"%d %s " % (WORDING, repo.id.encode()) + member.commit.id + path).hexdigest()
        return self._directory / key[:2] / key[2:]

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
