"""Dry runs, squashes, cherry-picks, partial reverts and `refs`, through the Python API."""

import pytest

import lakefuse
from lakefuse import Change
from lakefuse.caller import Caller
from lakefuse.errors import Busy, InvalidValue, LakeError


def ref(repo, name="main"):
    return lakefuse.Ref((repo / f"@{name}").place)


def stored(lake):
    return {item.key for item in lake.opened.store.storage.list()}


@pytest.fixture
def hr(lake_repo):
    lake_repo.commit_files("main", {"a": "0", "d/b": "0", "t.csv": "id\n1\n"})
    lake_repo.commit_files("work", {"a": "1", "d/b": None, "new": "1"}, "Work", author="Ann")
    lake_repo.commit_files("main", {"own": "1"})
    return lake_repo


WORK = (Change("a", "modified"), Change("d/b", "removed"), Change("new", "added"))


def test_a_dry_run_lists_the_changes_and_stores_nothing(lake, hr):
    before = stored(lake)
    result = ref(hr).merge("work", dry_run=True)
    assert (result.changes, result.commit, result.message) == (WORK, None, "would merge work into main")
    assert ref(hr).cherry_pick("work", dry_run=True).changes == WORK
    assert ref(hr).revert("main", dry_run=True).changes == (Change("own", "removed"),)
    assert stored(lake) == before and hr.status() == {}
    hr.merge("work")
    assert ref(hr).merge("work", dry_run=True).changes == ()


OBSTACLES = {
    "merge_conflict": lambda hr: hr.commit_files("main", {"a": "2"}),
    "staged_changes": lambda hr: hr.write("main", {"a": "2"}),
    "check_refused": lambda hr: hr.configure('[[check]]\non = "merge"\nmetadata = ["ticket"]'),
    "access_denied": lambda hr: hr.configure('protected = ["main"]\nmergers = ["user:nobody"]'),
}


@pytest.mark.parametrize("code", OBSTACLES)
def test_every_way_in_meets_the_same_obstacles_as_a_merge(hr, code):
    OBSTACLES[code](hr)
    head, main = hr.head(), ref(hr)
    for dry_run in (True, False):
        for act, more in ((main.merge, {}), (main.merge, {"squash": True}), (main.cherry_pick, {})):
            with pytest.raises(LakeError) as refusal:
                act("work", dry_run=dry_run, **more)
            assert (refusal.value.code, "changes" in refusal.value.details) == (code, dry_run)
    assert hr.head() == head


def test_a_dry_run_checks_the_merged_content(hr):
    hr.configure('[[check]]\non = "merge"\npaths = "*.csv"\nunique = ["id"]')
    hr.commit_files("work", {"t.csv": "id\n1\n1\n"})
    result = hr.attempt("main", "merge", {"source": "work", "dry_run": True})
    assert (result["errno"], "not unique" in result["message"]) == ("ECANCELED", True)
    assert {"path": "t.csv", "change": "modified"} in result["changes"]


def test_a_dry_run_names_nothing_that_its_caller_may_not_see(lake, hr):
    hr.write("work", {"secret/x": "1", "private/y": "1"})
    (hr / "@work/private").chmod(0o700)
    hr.commit("work")
    (hr / "@main").chmod(0o777)
    hr.configure('protected = ["main"]\nmergers = ["group:ops"]\n[[access]]\npaths = "secret/**"\nread = []')
    theirs = lake.as_user(Caller.named("bob", ["ops"])).repo()
    assert ref(theirs).merge("work", dry_run=True).changes == WORK


def test_a_squashed_branch_can_be_deleted_until_it_moves(lake, hr):
    hr.commit_files("work", {"more": "1"})
    hr.act("work", "branch", "moved")
    hr.act("work~1", "branch", "older")
    head, main = hr.head(), ref(hr)
    made = main.merge("work", squash=True).commit
    assert (main.log()[0].parents, main.blame("new").commit) == ((head,), made)
    assert main.merge("work", squash=True).commit == made
    hr.commit_files("moved", {"later": "1"})
    repo = lake.reopen(empty_state=True).repo()
    with pytest.raises(Busy):
        (repo / "@moved").rmdir()
    ref(repo, "moved").delete(force=True)
    for name in ("work", "older"):
        (repo / f"@{name}").rmdir()


def test_a_cherry_pick_keeps_the_author_and_message_and_brings_one_commit(hr):
    picked = hr.commit_files("work", {"fix": "1"}, "Fix\n\nWhy.", author="Bo", metadata={"k": "v"})
    head, main = hr.head(), ref(hr)
    main.cherry_pick(picked, metadata={"ticket": "7"})
    made = main.log()[0]
    assert (made.parents, made.author, made.message) == ((head,), "Bo", "Fix\n\nWhy.")
    assert made.metadata == {"k": "v", "ticket": "7"} and ref(hr, head).diff(main) == [Change("fix", "added")]
    with pytest.raises(lakefuse.NothingToCommit):
        main.cherry_pick(picked)
    with pytest.raises(Busy):
        (hr / "@work").rmdir()


def test_a_revert_of_some_paths_or_with_a_side(hr):
    merged, main = hr.merge("work"), ref(hr)
    hr.commit_files("main", {"a": "2"})
    main.revert(merged, paths="d/b")
    assert hr.files().items() >= {"a": b"2", "d/b": b"0", "new": b"1"}.items()
    for paths, kind in ((["own"], lakefuse.NotFound), (["typo"], lakefuse.NotFound), ([], InvalidValue)):
        with pytest.raises(kind):
            main.revert(merged, paths=paths)
    with pytest.raises(lakefuse.MergeConflict):
        main.revert(merged)
    main.revert(merged, resolve={"a": "source"})
    assert (hr.files()["a"], "new" in hr.files()) == (b"0", False)


def test_refs_and_changes_since_the_base(hr):
    hr.act("main~1", "tag", "v1")
    hr.write("work", {"staged": "1"})
    assert ref(hr).refs() == [
        lakefuse.RefInfo("main", "branch", hr.head(), 0, 0, False),
        lakefuse.RefInfo("work", "branch", hr.head("work"), 1, 1, True),
        lakefuse.RefInfo("v1", "tag", hr.head("v1"), 0, 1, False),
    ]
    assert ref(hr).diff("work", since_base=True) == [*WORK, Change("staged", "added")]
    assert ref(hr).diff("work", "d", since_base=True) == [Change("d/b", "removed")]


def test_refs_sees_what_another_machine_shares_and_commits(lakes, hr):
    there = ref(lakes().repo())
    assert [one.staged for one in there.refs()] == [False, False]
    hr.write("work", {"shared": "1"})
    hr.act("work", "share", {"path": "."})
    assert [one.staged for one in there.refs()] == [False, True]
    hr.commit("work")
    assert [one.staged for one in there.refs()] == [False, False]
