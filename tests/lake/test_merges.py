"""What merges keep of history and of attributes."""

import pytest


def test_merging_twice_uses_the_first_merge_as_its_base(lake_repo):
    lake_repo.commit_files("b", {"f": "1"})
    own = lake_repo.commit_files("main", {"own": "1"})
    lake_repo.merge("b")
    changed = lake_repo.commit_files("b", {"f": "2"})
    lake_repo.merge("b")
    assert lake_repo.files() == {"f": b"2", "own": b"1"}
    assert {own, changed} < {one["commit"] for one in lake_repo.query("main", "log")["commits"]}


def test_blame_names_the_change_not_the_merges_that_carried_it(lake_repo):
    lake_repo.commit_files("c", {"other": "1"})
    made = lake_repo.commit_files("b", {"d/f": "1"})
    lake_repo.merge("b")
    lake_repo.merge("main", into="c")
    assert lake_repo.blame("c", "d/f")["commit"] == lake_repo.blame("c", "d")["commit"] == made


def test_a_deletion_does_not_reach_back(lake_repo):
    old = lake_repo.commit_files("main", {"d/f": "1"})
    (lake_repo / "@main/d").remove(recursive=True)
    lake_repo.commit("main")
    assert (lake_repo.files(old), lake_repo.status(), (lake_repo / "@main").names()) == (
        {"d/f": b"1"},
        {},
        [],
    )


@pytest.mark.slow
def test_collection_keeps_the_commits_of_a_merged_and_deleted_branch(lake, lake_repo):
    made = {lake_repo.commit_files("b", {"f": text * 5000}): text * 5000 for text in (b"1", b"2", b"3")}
    lake_repo.merge("b")
    (lake_repo / "@b").rmdir()
    for _ in range(2):
        lake_repo.call("gc", grace="0s")
    lake.reopen(empty_state=True)
    assert {commit: lake_repo.files(commit)["f"] for commit in made} == made


def test_a_directory_that_one_side_removed_and_the_other_changed_is_a_conflict(lake_repo):
    lake_repo.commit_files("main", {"d/f": "1"})
    lake_repo.write("work", {})
    (lake_repo / "@work/d").set_xattr("user.owner", b"sales")
    lake_repo.commit("work")
    (lake_repo / "@main/d").remove(recursive=True)
    lake_repo.commit("main")
    assert lake_repo.attempt("main", "merge", "work")["conflicts"] == ["d"]
    lake_repo.merge("work", strategy="source")
    assert (lake_repo / "@main/d").get_xattr("user.owner") == b"sales"
