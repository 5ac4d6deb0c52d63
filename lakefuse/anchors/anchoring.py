"""Adding a dataset's family tree to an anchor."""

import errno
from collections.abc import Callable

import msgspec

from lakefuse.anchors.base import MARKS_PER_RECORD, Anchor
from lakefuse.anchors.verdict import AnchorCheck, Verdict, mark
from lakefuse.errors import InvalidValue, LakeError, NotFound
from lakefuse.lineage.model import Evidence


class Tampered(LakeError):
    code = "tampered"
    errno = errno.ECANCELED
    hint = "restore the store from a copy; to accept a history that was replaced on purpose, use a new anchor"


class Receipt(msgspec.Struct, frozen=True):
    anchor: str
    anchored_hash: str
    anchored_versions: int
    added: bool
    """False if the anchor already held this."""


def anchor_dataset(
    anchor: Anchor, repo: str, path: str, examine: Callable[[], Evidence], *,
    ref: str = "", only_new_versions: bool = False,
) -> Receipt:  # fmt: skip
    """Anchor a dataset as it is now, unless that contradicts what was anchored before.

    With `only_new_versions`, a journal that grew with no new version and no new tag earns no new record.
    """
    check = AnchorCheck(anchor, repo, path, examine)
    if anchor.lies_within(check.evidence.store):
        raise InvalidValue(
            f"the anchor {anchor.address} is inside the store, so whoever can forge one can forge both",
            hint="keep it elsewhere",
        )
    report, versions = check.report(ref), check.evidence.tree.versions
    if report.verdict is Verdict.TAMPERED:
        raise Tampered(f"{repo}/{path} fails verification, so it was not anchored: {report.message}")
    if not versions:
        raise NotFound(f"{repo}/{path} has no committed version to anchor", hint="commit it first")
    whole, done = check.claim(len(versions)), report.anchored_versions or 0
    known = any(record.claim == whole for record in check.records)
    if known or (only_new_versions and done == len(versions) and not check.tags.unanchored()):
        return Receipt(anchor.address, whole.tree, len(versions), added=False)
    # A transaction holds only so many marks. Each batch is a true record of the tree as it once was.
    for start in range(done, len(versions), MARKS_PER_RECORD) or [done]:
        batch = versions[start : start + MARKS_PER_RECORD]
        anchor.append(check.dataset, check.claim(start + len(batch)), [mark(version) for version in batch])
    return Receipt(anchor.address, whole.tree, len(versions), added=True)
