"""What a commit reports when something fails just before or just after it lands."""

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import LakeError
from lakefuse.history.events import Access
from lakefuse.lake import branches, commits
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.lake.requests import CommitRequest
from lakefuse.staging import snapshot
from tests.support.disks import Unmounted

REQUEST = CommitRequest(message="m", allow_empty=True)


@pytest.fixture
def lake(tmp_path):
    with Lake(Options(str(tmp_path / "store"), state=tmp_path / "state")) as lake:
        yield lake


@pytest.fixture
def main(lake):
    return lake.branch(lake.store.create_repo("hr", "ann@host", Access(0o755, 0, 0)), "main")


def fail(*_):
    raise LakeError("broken")


def test_a_caller_who_has_left_stops_the_commit(lake, main):
    with pytest.raises(LakeError, match="broken"):
        commits.commit(lake, main, Caller.current(), REQUEST, progress=fail)
    assert len(main.repo.state.order) == 1


def test_a_failure_after_the_journal_entry_is_not_the_commits(lake, main, monkeypatch, caplog):
    monkeypatch.setattr(lake.watcher, "committed", fail)
    monkeypatch.setattr("lakefuse.staging.transitions.land", fail)
    outcome = commits.commit(lake, main, Caller.current(), REQUEST)
    assert outcome.commit is main.repo.branch("main").head and len(caplog.records) == 2
    monkeypatch.undo()
    lake.catch_up(main)
    assert (main.base, len(main.repo.state.order)) == (outcome.commit.id, 2)


@pytest.mark.parametrize("way_out", ["reset", "with_staged"])
def test_discarding_what_an_unconfirmed_commit_took_does_not_stage_its_undoing(lake, main, way_out):
    disk, caller = Unmounted(main), Caller.current()
    disk.mkdir("d")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lakefuse.staging.transitions.land", fail)
        commits.commit(lake, main, caller, REQUEST)
        if way_out == "with_staged":
            patch.setattr(lake, "catch_up", lambda workspace: None)
            branches.branch_with_staged(lake, main, caller, "aside")
    if way_out == "reset":
        commits.reset(lake, main, caller, b"")
    lake.catch_up(main)
    assert (list(disk.scan()), snapshot.take(main).changes()) == (["d"], [])
