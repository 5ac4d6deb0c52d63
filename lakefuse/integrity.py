"""Anchoring and verifying a dataset. Both run in the caller's process, with the caller's anchor and key."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from lakefuse.anchors import verdict
from lakefuse.anchors.address import open_anchor
from lakefuse.anchors.anchoring import Receipt, anchor_dataset
from lakefuse.anchors.file import FileAnchor
from lakefuse.anchors.verdict import Verification
from lakefuse.errors import Corrupt, InvalidValue, MissingExtra, MountError, StoreError
from lakefuse.history.store import read_format
from lakefuse.lineage.examination import examine
from lakefuse.lineage.model import Evidence
from lakefuse.names import path_to_json
from lakefuse.platform.mounts import lake_at
from lakefuse.progress import Progress, no_progress
from lakefuse.session import Place, call, find_mount
from lakefuse.session.urls import Direct
from lakefuse.storage import Storage, open_storage


class Unmounted(NamedTuple):
    """A dataset named by its store, for an auditor with no mount, or a store too damaged to mount."""

    store: str
    endpoint_url: str | None
    repo: str
    path: bytes
    ref: str = ""


def anchor(place: Place, address: str | None = None, progress: Progress = no_progress) -> Receipt:
    target = open_anchor(address)
    if isinstance(target, FileAnchor) and find_mount(os.path.realpath(target.path)):
        raise InvalidValue(f"the anchor {target.path} is in a lake", hint="keep it outside")
    source = _EvidenceSource(place, progress, read_content=False)
    return anchor_dataset(target, place.repo, path_to_json(place.path), source.examine, ref=place.ref)


def verify(
    dataset: Place | Unmounted,
    address: str | None = None,
    *,
    strict: bool = False,
    progress: Progress = no_progress,
) -> Verification:
    """Raises only `InvalidValue`, for a malformed address or a path outside any repo."""
    source = _EvidenceSource(dataset, progress, read_content=True)
    try:
        target = open_anchor(address)
    except MissingExtra as error:
        return verdict.could_not_check(address or "", error)
    report = verdict.verify(
        target, dataset.repo, path_to_json(dataset.path), source.examine, ref=dataset.ref, strict=strict
    )
    return msgspec.structs.replace(report, read_by=source.read_by)


class _EvidenceSource:
    """Reads the store itself, or has the mount do so where this process cannot reach it."""

    def __init__(self, dataset: Place | Unmounted, progress: Progress, *, read_content: bool) -> None:
        if not dataset.repo:
            raise InvalidValue("this needs a path in a repo", hint="give MOUNTPOINT/REPO or a path below it")
        self.read_by: str | None = None
        self._dataset = dataset
        self._progress = progress
        self._read_content = read_content

    def examine(self) -> Evidence:
        dataset = self._dataset
        if isinstance(dataset, Unmounted):
            return self._read(open_storage(dataset.store, endpoint_url=dataset.endpoint_url))
        if isinstance(session := dataset.session, Direct):
            return self._read(open_storage(session.store, endpoint_url=session.endpoint_url))
        daemon = call(dataset, "daemon")
        # Our credentials must not go to a server that another user chose.
        if daemon["endpoint_url"] is None or _is_ours(dataset.mountpoint):
            with suppress(StoreError, MountError, MissingExtra, Corrupt):
                storage = open_storage(daemon["store"], endpoint_url=daemon["endpoint_url"])
                # With other settings than the mount's, the same address can lead to another lake.
                if read_format(storage).lake == daemon["lake"]:
                    return self._read(storage)
        found = call(dataset, "evidence", {"read_content": self._read_content}, self._progress)
        self.read_by = "mount"
        return msgspec.convert(found, Evidence)

    def _read(self, storage: Storage) -> Evidence:
        repo, path = self._dataset.repo, self._dataset.path
        found = examine(storage, repo, path, read_content=self._read_content, progress=self._progress)
        self.read_by = "client"
        return found


def _is_ours(mountpoint: Path) -> bool:
    """By the kernel's word, since the daemon could give any answer."""
    return lake_at(mountpoint).owner == os.geteuid()
