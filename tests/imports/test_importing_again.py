"""Importing a directory over what an earlier import, or a user, has put there."""

import errno
import shutil

import pytest

from lakefuse.errors import LakeError
from tests.support.samples.import_sources import FILES, counts, under, write


@pytest.fixture
def bring(lake_repo, source):
    return lambda path="@main/raw", **more: lake_repo.call("import", path, url=str(source), **more)


def test_importing_again_stages_only_what_changed(lake_repo, source, bring):
    bring()
    lake_repo.commit_files("main", {"raw/notes.txt": "mine"})
    assert counts(bring()) == [0, 0, 0, 3]
    assert lake_repo.status() == {}
    (lake_repo / "@main/raw/a.csv").read_bytes()
    write(source, {"a.csv": b"id\n2\n", "new": b"n"})
    shutil.rmtree(source / "deep")
    assert counts(bring()) == [1, 1, 1, 1]
    assert lake_repo.status() == {"raw/a.csv": "modified", "raw/new": "added", "raw/deep/er/b.bin": "removed"}
    assert sorted((lake_repo / "@main/raw").names()) == ["a.csv", "empty", "new", "notes.txt"]
    assert (lake_repo / "@main/raw/a.csv").read_bytes() == b"id\n2\n"
    lake_repo.act("main", "reset", ".")
    assert lake_repo.status() == {}
    assert sorted((lake_repo / "@main/raw").names()) == ["a.csv", "deep", "empty", "notes.txt"]


@pytest.mark.parametrize("is_committed", [False, True])
def test_importing_again_brings_back_what_was_removed_here(lake_repo, bring, is_committed):
    bring()
    if is_committed:
        lake_repo.commit("main")
    for path in ("raw/deep/er/b.bin", "raw/deep", "raw"):
        (lake_repo / "@main" / path).remove(recursive=True)
        bring()
        assert lake_repo.files() == under("raw", FILES)
    assert lake_repo.status() == ({} if is_committed else dict.fromkeys(under("raw", FILES), "added"))


def test_staged_edits_are_never_overwritten(lake_repo, source, bring):
    bring()
    lake_repo.write("main", {"raw/a.csv": "edited"})
    write(source, {"new": b"n"})
    assert counts(bring()) == [1, 0, 0, 3]
    before = lake_repo.files()
    assert before["raw/a.csv"] == b"edited"
    write(source, {"a.csv": b"theirs", "newer": b"n"})
    with pytest.raises(LakeError, match=r"in the way: raw/a\.csv") as refusal:
        bring()
    assert refusal.value.errno == errno.EBUSY
    assert lake_repo.files() == before


def test_a_staged_import_survives_the_branch_moving(lakes, lake_repo, source, bring):
    bring("@main")
    lakes().repo().commit_files("main", {"other": "1"})
    lake_repo.head()
    write(source, {"a.csv": b"again"})
    assert counts(bring("@main")) == [0, 1, 0, 2]
    lake_repo.commit("main")
    assert lake_repo.files("main~0") == {**FILES, "a.csv": b"again", "other": b"1"}


def test_files_and_directories_change_places(lake_repo, source, bring):
    bring()
    lake_repo.commit_files("main", {"raw/file": "mine", "raw/folder/x": "mine"})
    shutil.rmtree(source / "deep")
    (source / "a.csv").unlink()
    write(source, {"deep": b"file", "a.csv/x": b"below", "file/x": b"", "folder": b""})
    answer = bring()
    assert counts(answer) == [2, 0, 2, 1]
    assert [one["key"] for one in answer["skipped"]] == ["file/", "folder"]
    expected = {"deep": b"file", "a.csv/x": b"below", "empty": b"", "file": b"mine", "folder/x": b"mine"}
    assert lake_repo.files() == under("raw", expected)


def test_a_written_file_outlives_its_source(lake, lake_repo, source, bring):
    bring()
    with (lake_repo / "@main/raw/deep/er/b.bin").open("r+b") as file:
        file.write(b"changed")
    (lake_repo / "@main/raw/a.csv").set_attributes(size=2)
    assert {name: (source / name).read_bytes() for name in FILES} == FILES
    shutil.rmtree(source)
    lake_repo.commit("main")
    lake.reopen(empty_state=True)
    edits = {"a.csv": b"id", "deep/er/b.bin": b"changed" + FILES["deep/er/b.bin"][7:]}
    assert lake_repo.files() == under("raw", FILES | edits)


def test_copying_again_removes_what_left_the_source_and_nothing_else(lakes, lake_repo, source, bring):
    write(source, {"edited": b"1", "changed": b"2", "renamed": b"3", "swapped": b"4"})
    bring(copy=True)
    (lake_repo / "@main/raw/renamed").rename(lake_repo / "@main/raw/moved")
    lake_repo.commit_files("main", {"raw/edited": "mine", "raw/twin.csv": FILES["a.csv"]})
    (lake_repo / "@work").mkdir()
    write(source, {"changed": b"since"})
    bring("@work/raw", copy=True)
    shutil.rmtree(source / "deep")
    for name in ("edited", "changed", "renamed", "swapped"):
        (source / name).unlink()
    write(source, {"swapped/below": b"5"})

    other = lakes()
    answer = other.call("import", "hr/@main/raw", url=str(source), copy=True)

    assert (counts(answer), answer["skipped"]) == ([1, 0, 3, 2], [])
    own = {"edited": b"mine", "moved": b"3", "twin.csv": FILES["a.csv"]}
    theirs = {"a.csv": FILES["a.csv"], "empty": b"", "swapped/below": b"5"}
    assert other.repo().files() == under("raw", own | theirs)
    assert not (other / "hr/@main/raw/deep").exists()


@pytest.mark.slow
def test_collection_never_touches_the_source(lake, lake_repo, source, bring):
    (lake_repo / "@work").mkdir()
    bring("@work")
    lake_repo.commit("work")
    bring()
    lake_repo.call("delete_branch", "@work", force=True)
    lake_repo.call("gc", grace="0s")
    assert {name: (source / name).read_bytes() for name in FILES} == FILES
    lake_repo.commit("main")
    lake.reopen(empty_state=True)
    assert lake_repo.files() == under("raw", FILES)
