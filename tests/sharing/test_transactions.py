"""One commit of what many processes wrote, or nothing."""

import pytest

from lakefuse.errors import CommitConflict, LakeError, NothingToCommit, StagedChanges, StoreError
from lakefuse.lake import transactions
from lakefuse.sharing.transaction import TransactionEnded
from tests.support.sharing import begin, edit, finish, interrupted, keys, put, status, writing

BASE = {"old": b"1", "dir/kept": b"2"}


def refresh(repo, ref):
    lake = repo.path.lake.opened
    lake.refresh(lake.view(lake.repo("hr"), ref))


def abort(repo, ref):
    lake = repo.path.lake.opened
    transactions.abort(lake, lake.repo("hr"), ref)


def test_it_commits_what_every_writer_wrote_and_no_other_staged_change(here, there, machine, noise):
    large, ref = noise(700_000), begin(here, "work").ref
    put(here, ref, {"sales/0": "opener"})
    put(there, ref, {"sales/1": "worker", "sales/large": large})
    put(there, "work", {"shared": "3"})
    here.write("work", {"own": "4"})
    assert here.files(ref) == {**BASE, "sales/0": b"opener"} and "sales/1" not in there.files("work")
    refresh(here, ref)
    expected = {**BASE, "sales/0": b"opener", "sales/1": b"worker", "sales/large": large}
    assert here.files(ref) == expected
    finish(here, ref)
    assert machine().files("work~0") == expected and keys(here, "/transactions/") == []
    assert status(here, "work") == {"shared": ("added", True), "own": ("added", False)}


def test_the_opener_buffers_many_writes_into_one_part(here, machine, noise):
    transaction, files = begin(here, "work"), {f"many/{number}": noise(1000) for number in range(100)}
    for path, data in files.items():
        put(here, transaction.ref, {path: data})
    transaction.flush()
    assert len(keys(here, "/parts/")) == 1 and machine().files(transaction.ref) == BASE
    finish(machine(), transaction.ref)
    assert machine().files("work") == BASE | files


def test_the_openers_removal_comes_before_writes_that_it_had_not_seen(here, there):
    ref = begin(here, "work").ref
    put(there, ref, {"dir/new": "3"})
    put(here, ref, {"dir": None})
    finish(here, ref)
    assert here.files("work") == {"old": b"1", "dir/new": b"3"}


def test_the_opener_can_move_what_workers_wrote(here, there, machine):
    ref = begin(here, "work").ref
    put(there, ref, {"temporary/attempt/0": "0", "temporary/failed": "x"})
    refresh(here, ref)
    edit(here, ref, lambda draft: (draft.move(b"temporary/attempt", b"out"), draft.remove(b"temporary")))
    put(machine(), ref, {"out/1": "1"})
    here.path.lake.opened.sharing.flush()
    finish(machine(), ref)
    assert machine().files("work") == {**BASE, "out/0": b"0", "out/1": b"1"}


def test_a_writers_own_later_change_wins_and_a_retried_task_agrees(here, machine):
    ref = begin(here, "work").ref
    for attempt in (machine(), machine()):
        edit(attempt, ref, lambda draft: draft.make_directory(b"d/empty"))
        for files in (
            {"old": None},
            {"old": "new", "d/f": "draft", "d/tmp": "x"},
            {"d/f": "final", "d/tmp": None},
        ):
            put(attempt, ref, files)
    finish(here, ref)
    assert (
        here.files("work") == {**BASE, "old": b"new", "d/f": b"final"} and (here / "@work/d/empty").exists()
    )


@pytest.mark.parametrize(
    ("one", "other", "path"),
    [
        ({"f": "1"}, {"f": "2"}, "f"),
        ({"f": "1"}, {"f/below": "2"}, "f/below"),
        ({"old": None}, {"old": "2"}, "old"),
    ],
)
def test_writers_who_disagree_are_refused_by_path(here, there, machine, one, other, path):
    ref, head = begin(here, "work").ref, here.head("work")
    put(there, ref, one)
    put(machine(), ref, other)
    with pytest.raises(CommitConflict, match=f"disagree on {path}") as refusal:
        finish(here, ref)
    assert refusal.value.details["conflicts"] == [path] and here.head("work") == head


def test_it_lands_on_a_branch_that_has_moved_unless_the_same_path_changed(here, there):
    first, second, third = (begin(here, "work").ref for _ in range(3))
    for ref, files in ((first, {"new": "1"}), (second, {"old": "2"}), (third, {"shared": "mine"})):
        put(here, ref, files)
    there.commit_files("work", {"old": "moved"})
    put(there, "work", {"shared": "theirs"})
    finish(here, first)
    with pytest.raises(CommitConflict, match="also changed old"):
        finish(here, second)
    with pytest.raises(StagedChanges, match="in the way: shared"):
        finish(here, third)
    assert here.files("work~0") == {**BASE, "old": b"moved", "new": b"1"}


@pytest.mark.parametrize("end", [finish, abort])
def test_a_write_after_its_end_fails(here, there, machine, end):
    ref = begin(here, "work").ref
    put(there, ref, {"early": "1"})
    end(here, ref)
    for repo in (here, there, machine()):
        with pytest.raises(TransactionEnded):
            put(repo, ref, {"late": "2"})
    assert machine().files("work") == BASE | ({"early": b"1"} if end is finish else {})


def test_a_write_that_races_the_commit_is_in_it_or_fails(here, there):
    ref = begin(here, "work").ref
    with interrupted(here, "create", "/end", before=lambda: put(there, ref, {"in-time": "1"})):
        finish(here, ref)
    ref = begin(here, "work").ref
    put(here, ref, {"opener": "2"})
    with (
        interrupted(there, "create", "/parts/", before=lambda: finish(here, ref)),
        pytest.raises(TransactionEnded),
    ):
        put(there, ref, {"too-late": "3"})
    assert here.files("work") == {**BASE, "in-time": b"1", "opener": b"2"}


def test_a_commit_whose_answer_was_lost_does_not_land_twice(here, there):
    def lose_the_answer():
        raise StoreError("lost")

    ref = begin(here, "work").ref
    put(there, ref, {"new": "1"})
    with interrupted(here, "delete", "/open", before=lose_the_answer):
        first = finish(here, ref).commit.hex
    here.commit_files("work", {"new": None})
    assert finish(there, ref).commit.hex == first and there.files("work~0") == BASE


def test_an_empty_one_commits_nothing_and_checks_still_apply(here):
    with pytest.raises(NothingToCommit):
        finish(here, begin(here, "work").ref)
    here.configure('[[check]]\nname = "ticket"\non = ["commit"]\nmetadata = ["ticket"]')
    ref, head = begin(here, "work").ref, here.head("work")
    put(here, ref, {"new": "1"})
    with pytest.raises(LakeError) as refusal:
        finish(here, ref)
    assert (refusal.value.code, here.head("work")) == ("check_refused", head)


def test_any_process_can_list_one_and_stage_its_content_on_the_branch(here, there, machine, noise):
    data, ref = noise(700_000), begin(here, "work", note=b"upload", buffered=False).ref
    put(here, ref, {"part": data})
    lake = there.path.lake.opened
    assert [(one.ref, one.branch, one.note) for one in transactions.listed(lake.repo("hr"))] == [
        (ref, "work", b"upload")
    ]
    refresh(there, ref)
    entry = edit(there, ref, lambda draft: draft.find(b"part"))
    with writing(there, "work") as write:
        write.include(ref)
        write.apply(lambda draft: draft.put(b"whole", entry))
    abort(there, ref)
    assert there.files("work")["whole"] == data
    here.call("gc", grace="0")
    assert machine().files("work")["whole"] == data and transactions.listed(lake.repo("hr")) == []
