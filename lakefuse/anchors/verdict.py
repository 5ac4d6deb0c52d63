"""Holding what the store says now against everything that was anchored."""

import hashlib
import re
from collections.abc import Callable, Sequence
from enum import StrEnum

import msgspec
import rfc8785
from msgspec.structs import replace

from lakefuse.anchors.base import MARK_BYTES, Anchor, AnchoredHashes, AnchorRecord
from lakefuse.anchors.tags import AnchoredTags
from lakefuse.errors import LakeError
from lakefuse.lineage.canonical import canonical_version, prefix_hashes
from lakefuse.lineage.labels import Labeller
from lakefuse.lineage.model import Evidence, Version
from lakefuse.units import counted, format_size

_LABEL_DIGITS = 8


class Verdict(StrEnum):
    VERIFIED = "verified"
    TAMPERED = "tampered"
    NOT_ANCHORED = "not_anchored"
    COULD_NOT_CHECK = "could_not_check"


class Verification(msgspec.Struct, frozen=True):
    verdict: Verdict
    message: str
    anchor: str
    anchored_hash: str | None = None
    computed_hash: str | None = None
    """Of as many versions as were anchored, so it equals `anchored_hash` while those are intact."""
    anchored_at: str | None = None
    anchored_versions: int | None = None
    unanchored_versions: int | None = None
    first_difference: str | None = None
    """The label of the first version that is not as it was anchored, where that can be told."""
    read_by: str | None = None
    """Who read the store: the "client" itself, or the "mount" on its behalf."""
    moved_tags: tuple[str, ...] = ()
    """Those that were anchored at one commit, and are now at another."""
    inputs_checked: bool = False
    intact_inputs: int = 0
    absent_inputs: dict[str, int] = {}
    """For each reason why an input's bytes may be absent, how many are."""
    purged_versions: int = 0
    purged_bytes: int = 0
    expired_versions: int = 0
    expired_bytes: int = 0


def verify(
    anchor: Anchor, repo: str, path: str, examine: Callable[[], Evidence], *,
    ref: str = "", strict: bool = False,
) -> Verification:  # fmt: skip
    """Give a verdict on a dataset. `examine` must read the store itself."""
    try:
        check = AnchorCheck(anchor, repo, path, examine)
        return _with_gaps(check.report(ref, strict=strict), check.evidence)
    except (LakeError, OSError) as error:
        return could_not_check(anchor.address, error)


def _with_gaps(report: Verification, evidence: Evidence) -> Verification:
    """Whatever the verdict, since whoever can write to the store can purge."""
    purged, expired = evidence.purged, evidence.expired
    notes = [
        f"{format_size(gap.bytes)} of {counted(gap.versions, 'version')} {fate}"
        for gap, fate in ((purged, "was purged"), (expired, "has expired"))
        if gap.versions
    ]
    return replace(
        report, message="; ".join([report.message, *notes]), purged_versions=purged.versions,
        purged_bytes=purged.bytes, expired_versions=expired.versions, expired_bytes=expired.bytes,
    )  # fmt: skip


def could_not_check(address: str, error: Exception) -> Verification:
    return Verification(Verdict.COULD_NOT_CHECK, str(error), address)


def dataset_key(repo: str, path: str) -> str:
    """By name, not by id: whoever forges a history can give it a new id."""
    return _hash("dataset", repo, path)


def mark(version: Version) -> str:
    """A short hash of the label, which lets us name a version that is gone, then one of the whole version."""
    whole = hashlib.sha256(canonical_version(version)).hexdigest()
    return (_label_mark(version.label) + whole)[: 2 * MARK_BYTES]


class AnchorCheck:
    """One dataset's records in an anchor, beside the evidence from its store."""

    def __init__(self, anchor: Anchor, repo: str, path: str, examine: Callable[[], Evidence]) -> None:
        self.anchor = anchor
        self.dataset = dataset_key(repo, path)
        # The anchor is read first. Otherwise a record added meanwhile would look like a rollback.
        self._named = anchor.records(self.dataset)
        self.evidence = examine()
        self._hashes = prefix_hashes(self.evidence.tree)
        self._lengths = {digest: length for length, digest in enumerate(self._hashes)}
        self._repo = _hash("repo", self.evidence.tree.repo_id)
        self._store = _hash("store", self.evidence.store)
        # A record that shares neither is of another lake, which may well use the same names.
        self.records = [r for r in self._named if r.claim.repo == self._repo or r.claim.store == self._store]
        self.sequences = {digest: at for at, digest in enumerate(self.evidence.journal, 1)}
        """The number of the journal entry with each hash."""
        anchored = [self.sequences.get(record.claim.journal, 0) for record in self.records]
        self.tags = AnchoredTags(self.evidence.tags, anchored)

    def claim(self, length: int) -> AnchoredHashes:
        """What to anchor for the first `length` versions."""
        return AnchoredHashes(self._hashes[length], self.evidence.journal[-1], self._repo, self._store)

    def report(self, ref: str = "", *, strict: bool = False) -> Verification:
        """`ref` is the one through which the dataset was named. If it is a tag, it must not have moved."""
        report = self._report_on_versions()
        if report.verdict is not Verdict.VERIFIED:
            return report
        tag, verdict, notes = re.split("[~^]", ref)[0], Verdict.VERIFIED, [report.message]
        if contradiction := self.tags.contradiction(tag):
            return replace(
                report, verdict=Verdict.TAMPERED, message=contradiction, moved_tags=self.tags.moved
            )
        if is_new := tag in self.tags.unanchored():
            notes.append(f"the tag {tag} is newer than the anchor")
        if has_moved := self.tags.has_moved_unanchored(tag):
            notes[-1] += ", and has been at another commit"
        if has_moved or (strict and (is_new or report.unanchored_versions)):
            verdict = Verdict.NOT_ANCHORED
        notes += [f"the tag {name} has moved since it was anchored" for name in self.tags.moved]
        return replace(report, verdict=verdict, message="; ".join(notes), moved_tags=self.tags.moved)

    def _report_on_versions(self) -> Verification:
        """Every record must hold, not only the newest, or anchoring again would clear a forgery."""
        if self.evidence.withheld and self.evidence.damage:
            return Verification(Verdict.TAMPERED, self.evidence.damage.message, self.anchor.address)
        proven, newest = 0, None
        for record in self.records:
            length = self._lengths.get(record.claim.tree)
            if length is None:
                return self._tree_differs(record, proven)
            if length >= proven:
                proven, newest = length, record
        if damage := self.evidence.damage:
            return self._report(Verdict.TAMPERED, damage.message, newest, proven, damage.version)
        if newest is None:
            message = "this dataset has no record in the anchor"
            if not self.evidence.tree.versions:
                message += ", and no committed version"
            if self._named:
                message += "; it holds one of the same name, but for a different repo in a different store"
            return self._report(Verdict.NOT_ANCHORED, message, None, 0)
        if any(record.claim.journal not in self.sequences for record in self.records):
            message = (
                "the versions match, but the repo's journal was rolled back or rewritten after anchoring"
            )
            return self._report(Verdict.TAMPERED, message, newest, proven)
        later = len(self.evidence.tree.versions) - proven
        message = f"{_versions(proven)} as anchored at {newest.time}"
        if later:
            message += f"; {_versions(later)} newer than the anchor"
        if self.evidence.collected:
            message += "; content that only deleted refs reached has been collected"
        return self._report(Verdict.VERIFIED, message, newest, proven)

    def _tree_differs(self, record: AnchorRecord, proven: int) -> Verification:
        versions, damage = self.evidence.tree.versions, self.evidence.damage
        now = [mark(version) for version in versions]
        known = set(now[:proven])
        then = now[:proven] + [m for m in self.anchor.marks(self.dataset, record) if m not in known]
        same = next((at for at, m in enumerate(then) if at >= len(now) or m != now[at]), None)
        label = None if same is None else _label_of(then[same], versions[:same])
        if damage:
            message = damage.message
        elif not self.evidence.tree.repo_id:
            message = "the repo that was anchored is no longer in the store"
        elif record.claim.repo != self._repo:
            message = "the repo that was anchored has been replaced by another of the same name"
        elif same == len(now):
            message = (
                f"the store was rolled back or cut short: it has {len(now)} of {len(then)} anchored versions"
            )
        else:
            message = "the history was rewritten after it was anchored"
        if label:
            message += f"; the first version that differs is {label}"
        return self._report(
            Verdict.TAMPERED, message, record, len(then) if len(then) > proven else None, label
        )

    def _report(
        self,
        verdict: Verdict,
        message: str,
        record: AnchorRecord | None,
        length: int | None,
        label: str | None = None,
    ) -> Verification:
        total = len(self.evidence.tree.versions)
        return Verification(
            verdict,
            message,
            self.anchor.address,
            anchored_hash=record.claim.tree if record else None,
            computed_hash=self._hashes[min(length or total, total)],
            anchored_at=record.time if record else None,
            anchored_versions=length,
            unanchored_versions=None if length is None else max(total - length, 0),
            first_difference=label,
        )


def _hash(*parts: str) -> str:
    return hashlib.sha256(rfc8785.dumps(["lakefuse", *parts])).hexdigest()


def _label_mark(label: str) -> str:
    return hashlib.sha256(label.encode()).hexdigest()[:_LABEL_DIGITS]


def _label_of(wanted: str, earlier: Sequence[Version]) -> str | None:
    labeller = Labeller()
    for version in earlier:
        labeller.add(version.parents)
    return next((label for label in labeller.candidates() if wanted.startswith(_label_mark(label))), None)


def _versions(count: int) -> str:
    return "1 version is" if count == 1 else f"{count} versions are"
