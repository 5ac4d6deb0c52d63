import hashlib

import pytest
from msgspec.structs import replace

from lakefuse.anchors import anchoring, verdict
from lakefuse.errors import NotFound, StoreError
from lakefuse.lineage.canonical import canonical
from lakefuse.lineage.model import Damage
from tests.support.samples.families import evidence, line, version

FORKED = [*line(2), version("B.1", "A.1"), version("A.3", "A.2", "B.1")]


def anchor(place, found, **options):
    return anchoring.anchor_dataset(place, "hr", "pay.csv", lambda: found, **options)


def verify(place, found, **options):
    return verdict.verify(place, "hr", "pay.csv", lambda: found, **options)


def edited(versions, index, **fields):
    return [replace(v, **fields) if at == index else v for at, v in enumerate(versions)]


def test_what_was_anchored_is_verified_and_the_rest_is_counted(either):
    assert verify(either, evidence(FORKED[:2])).verdict == "not_anchored"
    expected = hashlib.sha256(canonical(evidence(FORKED[:2]).tree)).hexdigest()
    assert anchor(either, evidence(FORKED[:2])).anchored_hash == expected
    assert verify(either, evidence(FORKED[:2]), strict=True).verdict == "verified"
    report = verify(either, evidence(FORKED))
    assert (report.verdict, report.anchored_versions, report.unanchored_versions) == ("verified", 2, 2)
    assert report.anchored_hash == report.computed_hash == expected
    assert verify(either, evidence(FORKED), strict=True).verdict == "not_anchored"


def test_the_first_edited_version_is_named(either):
    anchor(either, evidence(FORKED[:1]))
    anchor(either, evidence(FORKED))
    for index, field in enumerate(["author", "time", "message", "content_id"]):
        report = verify(either, evidence(edited(FORKED, index, **{field: "forged"})))
        assert (report.verdict, report.first_difference) == ("tampered", FORKED[index].label)
        assert report.anchored_hash != report.computed_hash


@pytest.mark.parametrize("kept", [FORKED[:2], [*FORKED[:2], version("A.3", "A.2")]], ids=["end", "middle"])
def test_a_version_that_is_gone_is_named(file, kept):
    anchor(file, evidence(FORKED))
    report = verify(file, evidence(kept))
    assert (report.verdict, report.first_difference, report.anchored_versions) == ("tampered", "B.1", 4)


def test_a_rollback_that_drops_no_version_still_shows(file):
    anchor(file, evidence(FORKED, entries=9))
    assert verify(file, evidence(FORKED, entries=10)).verdict == "verified"
    assert verify(file, evidence(FORKED, entries=8)).verdict == "tampered"


def test_a_repo_is_known_by_its_id_or_by_its_place(file):
    anchor(file, evidence(FORKED))
    assert verify(file, evidence(FORKED, store="/moved")).verdict == "verified"
    assert verify(file, evidence(FORKED[:3], store="/moved")).verdict == "tampered"
    assert verify(file, evidence(FORKED, repo_id="forged")).verdict == "tampered"
    assert verify(file, evidence([], repo_id="")).verdict == "tampered"


def test_two_lakes_with_the_same_names_share_an_anchor(file):
    other = evidence(line(3), store="/other", repo_id="two")
    anchor(file, evidence(FORKED))
    assert verify(file, other).verdict == "not_anchored"
    anchor(file, other)
    assert verify(file, other).verdict == verify(file, evidence(FORKED)).verdict == "verified"


def test_anchoring_again_does_not_clear_a_forgery(either):
    anchor(either, evidence(FORKED))
    forged = evidence(edited(FORKED, 1, author="mallory"))
    with pytest.raises(anchoring.Tampered, match=r"A\.2"):
        anchor(either, forged)
    inquiry = verdict.AnchorCheck(either, "hr", "pay.csv", lambda: forged)
    either.append(inquiry.dataset, inquiry.claim(4), [verdict.mark(v) for v in forged.tree.versions])
    report = verify(either, forged)
    assert (report.verdict, report.first_difference) == ("tampered", "A.2")


def test_a_damaged_store_is_neither_verified_nor_anchored(file):
    damaged = evidence(FORKED, damage=Damage("a chunk does not match its hash", "B.1"))
    with pytest.raises(anchoring.Tampered):
        anchor(file, damaged)
    anchor(file, evidence(FORKED))
    report = verify(file, damaged)
    assert (report.verdict, report.first_difference) == ("tampered", "B.1")


def test_a_store_that_does_not_answer_gets_no_verdict(file):
    def examine():
        raise StoreError("the store answered 503")

    anchor(file, evidence(FORKED))
    assert verdict.verify(file, "hr", "pay.csv", examine).verdict == "could_not_check"


def test_the_verdict_does_not_rest_on_marks(file, monkeypatch):
    anchor(file, evidence(FORKED))
    monkeypatch.setattr(file, "marks", lambda *_: [])
    report = verify(file, evidence(FORKED[:3]))
    assert (report.verdict, report.first_difference) == ("tampered", None)


def test_nothing_is_anchored_twice(file):
    assert anchor(file, evidence(FORKED)).added
    assert not anchor(file, evidence(FORKED)).added
    assert not anchor(file, evidence(FORKED, entries=9), only_new_versions=True).added
    assert anchor(file, evidence(FORKED, entries=9)).added
    assert len(file.path.read_bytes().splitlines()) == 2


def test_a_dataset_with_no_version_cannot_be_anchored(file):
    with pytest.raises(NotFound):
        anchor(file, evidence([], entries=1))


@pytest.mark.slow
def test_a_history_too_long_for_one_transaction(either):
    versions = line(2100)
    anchor(either, evidence(versions))
    assert verify(either, evidence(versions), strict=True).verdict == "verified"
    for index in (2047, 2090):
        assert (
            verify(either, evidence(edited(versions, index, author="x"))).first_difference == f"A.{index + 1}"
        )
