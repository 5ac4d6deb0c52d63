"""A branch's shared changes, and how each action treats them."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, FileError, LakeError, ProtectedBranch, ReadOnly, UnknownRef
from lakefuse.objects.writer import PacksCollected, PackWriter
from lakefuse.sharing import appending
from tests.support.mounts import eventually
from tests.support.sharing import edit, interrupted, keys, put, status, storage_of, writing

BASE = {"old": b"1", "dir/kept": b"2"}


def test_a_write_shows_at_once_to_its_writer_to_a_newcomer_and_to_whoever_asks(here, there, machine, noise):
    large = noise(700_000)
    assert there.files("work") == BASE
    put(here, "work", {"a/b/new": "3", "large": large, "old": None})
    expected = {"dir/kept": b"2", "a/b/new": b"3", "large": large}
    assert here.files("work") == machine().files("work") == expected
    assert status(there, "work") == {
        "a/b/new": ("added", True),
        "large": ("added", True),
        "old": ("removed", True),
    }
    assert there.files("work") == expected and there.files("work~0") == there.files("main") == BASE


def test_a_write_goes_on_if_a_collector_spoils_the_summary_that_it_needed(here, machine, monkeypatch):
    def refuse_once(_):
        monkeypatch.setattr(PackWriter, "require_packs", require_packs)
        raise PacksCollected("a pack has gone")

    require_packs = PackWriter.require_packs
    monkeypatch.setattr(PackWriter, "require_packs", refuse_once)
    put(here, "work", {"new": "3"})
    assert PackWriter.require_packs is require_packs
    assert machine().files("work") == BASE | {"new": b"3"}


@pytest.mark.slow
def test_a_machine_that_uses_the_branch_follows_it_unasked(here, machine):
    follower = machine(running=True)
    for number in (b"1", b"2"):
        follower.files("work")
        put(here, "work", {"new": number})
        eventually(lambda number=number: follower.files("work").get("new") == number)


def test_a_small_write_is_one_put_and_one_get(here):
    put(here, "work", {"first": "1"})
    put(here, "work", {"second": "2"})
    before = storage_of(here).counts.copy()
    put(here, "work", {"third": "3"})
    made = storage_of(here).counts - before
    assert (made["put"], made["list"]) == (1, 0) and made["get"] in (1, 4)  # After a pause it looks first.


def test_the_later_of_two_writes_wins_whole(here, there, machine):
    for repo, data in ((here, "1"), (there, "22"), (here, "333"), (there, "4")):
        put(repo, "work", {"f": data})
    assert machine().files("work")["f"] == b"4"


def test_an_exclusive_create_succeeds_for_exactly_one(here, machine):
    def create(repo):
        def if_absent(draft):
            if draft.find(b"lock"):
                raise FileError(errno.EEXIST)
            draft.put(b"lock", entry)

        with writing(repo, "work") as write:
            entry = write.file(mine := os.urandom(8))
            try:
                write.apply(if_absent, conditional=True)
            except FileError:
                return None
            return mine

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(create, [machine() for _ in range(4)] * 2)))
    assert winners == [machine().files("work")["lock"]]


def test_threads_that_write_together_share_batches_and_keep_their_own_errors(here, there):
    put(here, "work", {"first": ""})
    waiting = here.path.lake.opened.sharing.appender(here.path.lake.opened.repo("hr"), "work")._waiting
    with ThreadPoolExecutor(10) as pool:
        paths, rest = [*map(str, range(8)), "old/below-a-file"], []

        def let_others_queue():
            rest.extend(pool.submit(put, here, "work", {path: path}) for path in paths)
            eventually(lambda: len(waiting) == 9)

        with interrupted(here, "create", "/shared/", before=let_others_queue):
            put(here, "work", {"leader": ""})
    assert [one.exception() and one.exception().errno for one in rest] == [None] * 8 + [errno.ENOTDIR]
    assert len(keys(here, "/shared/")) == 3 and len(status(there, "work")) == 10


@pytest.mark.parametrize(
    ("path", "number"),
    [("old/x", errno.ENOTDIR), ("dir", errno.EISDIR), (".lakefuse/x", errno.EPERM), ("../x", errno.EINVAL),
     ("x" * 256, errno.ENAMETOOLONG), ("", errno.EISDIR)],
)  # fmt: skip
def test_a_refused_write_stages_nothing(here, path, number):
    with pytest.raises(LakeError) as refusal:
        put(here, "work", {"fine": "1", path: "2"})
    assert (refusal.value.errno, status(here, "work"), keys(here, "/shared/")) == (number, {}, [])


def test_only_a_branch_that_may_be_written_takes_shared_changes(here, there, monkeypatch):
    monkeypatch.setattr(appending, "_FRESH_SECONDS", 0)
    here.act("main", "tag", "v1")
    put(there, "work", {"early": "1"})
    here.configure('protected = ["work"]')
    for ref, error in (("work", ProtectedBranch), ("v1", ReadOnly), ("main~1", ReadOnly), ("no", UnknownRef)):
        with pytest.raises(error):
            put(there, ref, {"late": "2"})
    assert there.attempt("work", "commit", "m")["error"] == "protected_branch"
    there.act("work", "reset", {"path": ".", "shared": True})
    assert status(here, "work") == {}


def test_access_rules_bind_a_writer_who_is_no_owner(here):
    here.configure('[[access]]\npaths = "dir/**"\nwrite = ["user:bob"]')
    (here / "@work").chmod(0o777)
    put(here, "work", {"free": "1"}, Caller.named("ann"))
    with pytest.raises(AccessDenied):
        put(here, "work", {"dir/kept": "changed"}, Caller.named("ann"))
    assert status(here, "work") == {"free": ("added", True)}


def test_a_commit_takes_the_shared_changes_and_the_callers_own(here, there, machine, noise):
    large = noise(700_000)
    put(here, "work", {"shared": "3", "large": large})
    there.write("work", {"own": "4"})
    assert status(there, "work")["own"] == ("added", False)
    there.commit("work")
    assert status(here, "work") == status(there, "work") == {}
    assert machine().files("work~0") == {**BASE, "shared": b"3", "own": b"4", "large": large}


def test_a_commit_of_a_path_leaves_the_other_shared_changes(here, there, machine):
    put(here, "work", {"a/b/one": "1", "a/two": "2", "old": None})
    there.call("commit", "@work/a/b", message="Part")
    assert machine().files("work~0") == {**BASE, "a/b/one": b"1"}
    assert status(machine(), "work") == {"a/two": ("added", True), "old": ("removed", True)}


def test_a_write_that_races_a_commit_stays_staged(here, there, machine):
    put(here, "work", {"f": "before"})
    with interrupted(there, "create", "/journal/", before=lambda: put(here, "work", {"f": "during"})):
        there.commit("work")
    cold = machine()
    assert (cold.files("work~0")["f"], cold.files("work")["f"]) == (b"before", b"during")


def test_a_reset_drops_shared_changes_only_when_told(here, there):
    put(here, "work", {"a": "1", "dir/kept": None})
    there.head("work")
    there.write("work", {"own": "2"})
    assert "left 2 shared changes" in there.attempt("work", "reset", ".")["message"]
    there.act("work", "reset", {"path": "dir/kept", "shared": True})
    assert status(here, "work") == {"a": ("added", True)}
    there.act("work", "reset", {"path": ".", "shared": True})
    assert status(here, "work") == {} and here.files("work") == there.files("work") == BASE


def test_two_machines_fill_one_commit_by_sharing(here, there, machine):
    here.write("work", {"a/1": "1", "private": "mine"})
    there.write("work", {"a/2": "2", "old": None})
    here.act("work", "share", "a")
    assert there.attempt("work", "share", ".")["message"] == "shared 2 staged changes on work"
    assert status(here, "work") == {
        "a/1": ("added", True), "a/2": ("added", True), "old": ("removed", True), "private": ("added", False),
    }  # fmt: skip
    machine().commit("work")
    assert machine().files("work~0") == {"dir/kept": b"2", "a/1": b"1", "a/2": b"2"}
    assert status(here, "work") == {"private": ("added", False)}


@pytest.mark.parametrize("action", ["commit", "share"])
def test_a_local_change_clashes_only_with_a_shared_one_that_it_did_not_rest_on(here, there, action):
    put(here, "work", {"rested": "1"})
    there.head("work")
    there.write("work", {"rested": "2", "old": "mine"})
    put(here, "work", {"old": "theirs"})
    refused = there.attempt("work", action, ".")
    assert (refused["error"], refused["conflicts"]) == ("commit_conflict", ["old"])
    assert there.files("work")["old"] == b"mine"
    there.act("work", "reset", "old")
    there.act("work", action, ".")
    here.head("work")
    assert here.files("work") == {**BASE, "rested": b"2", "old": b"theirs"}


def test_committing_the_local_removal_of_a_shared_file_leaves_nothing_staged(here, there):
    put(here, "work", {"new": "1"})
    here.write("work", {"new": None})
    assert here.attempt("work", "commit", "m")["error"] == "nothing_to_commit"
    assert status(here, "work") == status(there, "work") == {}


def test_local_changes_on_shared_ones_outlive_a_restart_and_the_log(here, there):
    put(here, "work", {"d/e/f": "1", "d/g": "2", "h": "3"})
    there.head("work")
    (there / "@work/d").rename(there / "@work/moved")
    with (there / "@work/h").open("ab") as file:
        file.write(b"4")
    put(here, "work", {"other": "5"})
    here.commit("work")
    here.call("gc", grace="0")
    assert keys(here, "/shared/") == []
    there.path.lake.reopen()
    there.commit("work")
    here.head("work")
    assert here.files("work") == {**BASE, "moved/e/f": b"1", "moved/g": b"2", "h": b"34", "other": b"5"}


def test_moving_own_changes_to_a_new_branch_leaves_the_shared_ones(here, there, machine):
    put(here, "work", {"d/f": "1", "stays": "2"})
    there.head("work")
    (there / "@work/d").rename(there / "@work/moved")
    there.act("work", "branch", {"name": "aside", "with_staged": True})
    there.commit("aside")
    assert machine().files("aside") == {**BASE, "moved/f": b"1"}
    assert set(status(here, "work")) == {"d/f", "stays"}


def test_a_directory_that_is_moved_or_borrowed_brings_its_shared_content(here, machine, noise):
    large = noise(700_000)
    put(here, "work", {"d/e/small": "1", "d/large": large})
    edit(here, "work", lambda draft: draft.move(b"d", b"x/y"))
    lake = here.path.lake.opened
    with writing(here, "main") as write:
        entry = write.borrow(lake.view(lake.repo("hr"), "work"), b"x")
        write.apply(lambda draft: draft.put(b"copy", entry))
    assert machine().files("work") == {**BASE, "x/y/e/small": b"1", "x/y/large": large}
    machine().commit("main")
    assert machine().files("main~0") == {**BASE, "copy/y/e/small": b"1", "copy/y/large": large}


def test_a_merge_refuses_a_source_with_shared_changes(here, there):
    here.commit_files("work", {"first-half": "1"})
    there.files("work")
    put(here, "work", {"second-half": "2"})
    assert there.attempt("main", "merge", "work")["error"] == "staged_changes"
    assert there.files("main") == BASE


def test_a_merge_keeps_the_shared_changes_of_its_destination_unless_they_are_in_the_way(here, there, machine):
    here.commit_files("work", {"old": "merged", "dir/new": "3"})
    put(here, "main", {"old": "shared", "dir": None})
    refused = there.attempt("main", "merge", "work")
    assert (refused["error"], refused["conflicts"]) == ("staged_changes", ["old"])
    put(here, "main", {"old": "1"})
    there.merge("work")
    assert machine().files("main") == {"old": b"merged", "dir/new": b"3"}
    assert status(here, "main") == {"dir/kept": ("removed", True)}


def test_a_branch_with_shared_content_is_deleted_only_by_force_and_its_successor_starts_clean(here, there):
    put(here, "work", {"new": "1"})
    with pytest.raises(LakeError) as refusal:
        (there / "@work").rmdir()
    assert refusal.value.code == "staged_changes"
    there.call("delete_branch", "@work", force=True)
    (there / "@work").mkdir()
    put(here, "work", {"second": "2"})
    assert status(there, "work") == {"second": ("added", True)}


@pytest.mark.parametrize("has_log", [False, True])
@pytest.mark.parametrize("target", ["@main", "@work"])
def test_a_write_that_is_answered_stops_a_deletion_under_way(machine, has_log, target):
    here, there = machine(), machine()
    (here / "@work").mkdir()
    branch = target[1:]
    if has_log:
        put(here, branch, {"gone": "1"})
        put(here, branch, {"gone": None})
    write = interrupted(there, "create", "/journal/", before=lambda: put(here, branch, {"new": "1"}))
    with write, pytest.raises(LakeError) as refusal:
        (there.path if branch == "main" else there / target).rmdir()
    assert refusal.value.errno in (errno.EBUSY, errno.ENOTEMPTY)
    assert machine().files(branch) == {"new": b"1"}


def test_a_new_reader_of_a_long_log_reads_only_its_end(here, machine, monkeypatch):
    monkeypatch.setattr(appending, "SUMMARY_WEIGHT", 8)
    for number in range(50):
        put(here, "work", {f"many/{number}": str(number)})
    cold, fetched = machine(), []
    storage, real = storage_of(cold), storage_of(cold).get
    monkeypatch.setattr(storage, "get", lambda key, *range: (fetched.append(key), real(key, *range))[1])
    assert cold.files("work") == BASE | {f"many/{number}": b"%d" % number for number in range(50)}
    assert len([key for key in fetched if "/shared/" in key]) <= 8


def test_a_writer_whose_store_went_back_writes_where_others_will_look(here, machine, monkeypatch):
    monkeypatch.setattr(appending, "_FRESH_SECONDS", 0)
    for name in "abc":
        put(here, "work", {name: name})
    for key in keys(here, "/shared/")[1:]:
        storage_of(here).delete(key)
    put(here, "work", {"d": "d"})
    assert set(status(machine(), "work")) == {"a", "d"}


def test_with_no_mount_the_shared_changes_are_those_that_move_to_a_new_branch(here, lakes, machine):
    put(here, "work", {"new": "1"})
    here.configure('protected = ["work"]')
    lakes().repo().act("work", "branch", {"name": "aside", "with_staged": True})
    assert (status(here, "work"), status(machine(), "aside")) == ({}, {"new": ("added", True)})
