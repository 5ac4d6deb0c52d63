"""An anchor covers where each tag pointed."""

import pytest

from lakefuse import integrity
from lakefuse.anchors.anchoring import Tampered
from tests.support.mounts import eventually


@pytest.fixture
def repo(lake_repo):
    """Two versions, with the tag v1 at the first."""
    lake_repo.commit_files("main", {"m": "good"})
    lake_repo.act("main", "tag", "v1")
    lake_repo.commit_files("main", {"m": "other"})
    return lake_repo


def verify(repo, ref, **options):
    return integrity.verify((repo / f"@{ref}/m").place, **options)


def move(repo, tag, to):
    repo.call("delete_tag", f"@{tag}")
    repo.act(to, "tag", tag)


@pytest.mark.parametrize("through", ["v1", "main"])
def test_a_tag_that_was_made_again_elsewhere_is_tampering(repo, through):
    integrity.anchor((repo / f"@{through}/m").place)
    then = repo.head("v1")
    assert verify(repo, "v1", strict=True).verdict == "verified"
    move(repo, "v1", "main")
    for _ in range(2):
        for ref in ("v1", "v1~0"):
            report = verify(repo, ref)
            assert report.verdict == "tampered"
            assert then[:8] in report.message and repo.head()[:8] in report.message
        # The dataset's own history is intact, and can still be anchored, which clears nothing.
        report = verify(repo, "main")
        assert (report.verdict, report.moved_tags) == ("verified", ("v1",))
        integrity.anchor((repo / "@main/m").place)
    with pytest.raises(Tampered, match="v1"):
        integrity.anchor((repo / "@v1/m").place)


def test_a_tag_that_is_gone_or_has_become_a_branch_is_tampering(repo):
    integrity.anchor((repo / "@v1/m").place)
    repo.call("delete_tag", "@v1")
    assert [verify(repo, ref).verdict for ref in ("v1", "main")] == ["tampered", "verified"]
    (repo / "@v1").mkdir()
    assert verify(repo, "v1").verdict == "tampered"


def test_a_tag_that_was_made_again_at_its_commit_verifies(repo):
    integrity.anchor((repo / "@v1/m").place)
    move(repo, "v1", "main~1")
    assert verify(repo, "v1", strict=True).verdict == "verified"


def test_a_tag_that_is_newer_than_the_anchor_is_not_vouched_for(repo):
    integrity.anchor((repo / "@main/m").place)
    repo.act("main", "tag", "v2")
    assert "the tag v2 is newer than the anchor" in verify(repo, "v2").message
    assert verify(repo, "v2", strict=True).verdict == "not_anchored"
    move(repo, "v2", "main~1")
    assert verify(repo, "v2").verdict == "not_anchored"
    assert integrity.anchor((repo / "@v2/m").place).added
    assert verify(repo, "v2", strict=True).verdict == "verified"


@pytest.mark.slow
def test_a_new_tag_is_anchored_automatically(repo, lakes):
    watcher = lakes(running=True, auto_anchor=("hr/m",))
    eventually(lambda: watcher.opened.auto_anchor.progress()["hr/m"].state == "anchored")
    repo.act("main", "tag", "v2")
    eventually(lambda: verify(repo, "v2", strict=True).verdict == "verified")
