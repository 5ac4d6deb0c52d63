"""Anchoring and verifying a dataset. Both run in the caller's process, with the caller's anchor and key."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from lakefuse.anchors import verdict
from lakefuse.anchors.address import open_anchor
from lakefuse.anchors.anchoring import Receipt, anchor_dataset
from lakefuse.anchors.base import Anchor
from lakefuse.anchors.file import FileAnchor
from lakefuse.anchors.verdict import Verdict, Verification
from lakefuse.errors import Corrupt, InvalidValue, LakeError, MissingExtra, MountError, StoreError
from lakefuse.history.store import read_format
from lakefuse.lineage.examination import examine
from lakefuse.lineage.model import Evidence
from lakefuse.names import parents, path_from_json, path_to_json
from lakefuse.progress import Progress, no_progress
from lakefuse.proof.inputs import InputEvidence, examine_inputs
from lakefuse.proof.statement import ABSENCES
from lakefuse.session import Place, call, find_mount
from lakefuse.session.locating import is_own_mount
from lakefuse.session.urls import Direct
from lakefuse.storage import Storage, open_storage
from lakefuse.units import counted

T = TypeVar("T")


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
    source = EvidenceSource(place, progress, read_content=False)
    return anchor_dataset(target, place.repo, path_to_json(place.path), source.examine, ref=place.ref)


def verify(
    dataset: Place | Unmounted,
    address: str | None = None,
    *,
    strict: bool = False,
    recursive: bool = False,
    progress: Progress = no_progress,
) -> Verification:
    """Raises only `InvalidValue`, for a malformed address or a path outside any repo."""
    source = EvidenceSource(dataset, progress, read_content=True)
    try:
        target = open_anchor(address)
    except MissingExtra as error:
        return verdict.could_not_check(address or "", error)
    report = verdict.verify(
        target, dataset.repo, path_to_json(dataset.path), source.examine, ref=dataset.ref, strict=strict
    )
    if report.verdict is Verdict.VERIFIED and not recursive:
        report = replace(report, message=f"{report.message}; its inputs were not checked")
    elif recursive and report.verdict in (Verdict.VERIFIED, Verdict.NOT_ANCHORED):
        try:
            report = _with_inputs(report, source.examine_inputs(), target, dataset, progress)
        except (LakeError, OSError) as error:
            message = f"{report.message}; its inputs could not be checked: {error}"
            report = replace(report, verdict=Verdict.COULD_NOT_CHECK, message=message)
    return replace(report, read_by=source.read_by)


def _with_inputs(
    report: Verification, found: InputEvidence, anchor: Anchor, dataset: Place | Unmounted, progress: Progress
) -> Verification:
    """The result's anchor covers its inputs' bytes. Where an input has its own, that must hold too."""
    if found.damage:
        return replace(report, verdict=Verdict.TAMPERED, message=found.damage, inputs_checked=True)
    inputs = [(one.repo, path_from_json(one.path), one.absent) for one in found.inputs]
    anchored = anchored_around(anchor, [(repo, path) for repo, path, absent in inputs if absent != "deleted"])
    # Only a dataset's whole history tells whether a collector had the right to remove its content.
    collected = [(repo, path) for repo, path, absent in inputs if absent == "collected"]
    for repo, path in dict.fromkeys([*anchored, *collected]):
        source = EvidenceSource(dataset._replace(repo=repo, ref="", path=path), progress, read_content=True)
        own = verdict.AnchorCheck(anchor, repo, path_to_json(path), source.examine).report()
        if own.verdict is Verdict.TAMPERED:
            message = f"{repo}/{path_to_json(path)}, which it was made from, fails: {own.message}"
            return replace(report, verdict=Verdict.TAMPERED, message=message, inputs_checked=True)
    absent = Counter(one.absent for one in found.inputs if one.absent)
    intact = len(inputs) - absent.total()
    notes = [f"{counted(intact, 'input')} checked"]
    notes += [f"{count:,} not checked: {ABSENCES[absence]}" for absence, count in absent.items()]
    notes += [gap.message for gap in found.gaps]
    return replace(
        report, verdict=Verdict.COULD_NOT_CHECK if found.hidden else report.verdict,
        message="; ".join([report.message, *notes]), inputs_checked=True, intact_inputs=intact,
        absent_inputs=dict(absent.items()),
    )  # fmt: skip


def anchored_around(anchor: Anchor, files: Iterable[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """Those of these paths, and of the directories above them, that have records in the anchor."""
    datasets = {(repo, one) for repo, path in files for one in (path, *parents(path), b"")}
    by_key = {verdict.dataset_key(repo, path_to_json(path)): (repo, path) for repo, path in datasets}
    return sorted(by_key[key] for key in anchor.known(by_key))


class EvidenceSource:
    """Reads the store itself, or has the mount do so where this process cannot reach it."""

    def __init__(self, dataset: Place | Unmounted, progress: Progress, *, read_content: bool) -> None:
        if not dataset.repo:
            raise InvalidValue("this needs a path in a repo", hint="add the repo's name to the path")
        self.read_by: str | None = None
        self._dataset = dataset
        self._progress = progress
        self._read_content = read_content

    def examine(self) -> Evidence:
        repo, path, content = self._dataset.repo, self._dataset.path, self._read_content
        read = partial(examine, name=repo, path=path, read_content=content, progress=self._progress)
        return self._obtain(read, Evidence, "evidence", {"read_content": content})

    def examine_inputs(self) -> InputEvidence:
        dataset = self._dataset = self._dataset._replace(ref=self._dataset.ref or "main")
        read = partial(
            examine_inputs, name=dataset.repo, ref=dataset.ref, path=dataset.path, progress=self._progress
        )
        return self._obtain(read, InputEvidence, "input_evidence", {})

    def _obtain(
        self, read: Callable[[Storage], T], answer: type[T], operation: str, arguments: dict[str, object]
    ) -> T:
        def read_here(storage: Storage) -> T:
            found, self.read_by = read(storage), "client"
            return found

        dataset = self._dataset
        if isinstance(dataset, Unmounted):
            return read_here(open_storage(dataset.store, endpoint_url=dataset.endpoint_url))
        if isinstance(session := dataset.session, Direct):
            return read_here(open_storage(session.store, endpoint_url=session.endpoint_url))
        daemon = call(dataset, "daemon")
        # Our credentials must not go to a server that another user chose.
        if daemon["endpoint_url"] is None or is_own_mount(dataset):
            with suppress(StoreError, MountError, MissingExtra, Corrupt):
                storage = open_storage(daemon["store"], endpoint_url=daemon["endpoint_url"])
                # With other settings than the mount's, the same address can lead to another lake.
                if read_format(storage).lake == daemon["lake"]:
                    return read_here(storage)
        found, self.read_by = call(dataset, operation, arguments, self._progress), "mount"
        return msgspec.convert(found, answer)
