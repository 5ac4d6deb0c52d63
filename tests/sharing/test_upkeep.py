"""Shared changes and transactions under collection, checking and damage."""

import os
import time

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import Corrupt
from lakefuse.fsck.shared import skip_lost_batches
from lakefuse.gc import collection
from lakefuse.lake import transactions
from lakefuse.sharing.transaction import TransactionEnded
from tests.support.sharing import begin, finish, interrupted, keys, put, status, storage_of, writing

BASE = {"old": b"1", "dir/kept": b"2"}


def holding(repo, data):
    storage = storage_of(repo)
    return [key for key in keys(repo, "") if data[:64] in storage.get(key)]


def age(repo, part, hours):
    when = time.time() - hours * 3600
    for key in keys(repo, part):
        os.utime(repo.path.lake.store / key, (when, when))


def gc(repo, grace="0"):
    assert repo.call("gc", grace=grace)["ok"]


def test_gc_keeps_what_is_shared_and_frees_what_was_replaced_or_reset(here, there, machine, noise):
    kept, gone = {"small": noise(), "large": noise(700_000)}, [noise(), noise(700_000), noise(700_000)]
    put(here, "work", {"small": gone[0], "large": gone[1], "reset": gone[2]})
    put(here, "work", kept)
    here.act("work", "reset", {"path": "reset", "shared": True})
    age(here, "/packs/", 2)
    gc(there)
    assert keys(here, "/shared/") == [] and not any(holding(here, data) for data in gone)
    assert here.files("work") == machine().files("work") == BASE | kept
    assert there.call("fsck", read_data=True)["ok"]


def test_a_writer_that_slept_does_not_refill_a_slot_that_was_tidied_away(here, there, machine):
    def others_go_on():
        put(there, "work", {"a": "1"})
        put(there, "work", {"b": "2"})
        there.commit("work")
        gc(there)

    put(here, "work", {"first": "0"})
    with interrupted(here, "create", "/shared/", before=others_go_on):
        put(here, "work", {"late": "3"})
    assert status(machine(), "work") == {"late": ("added", True)}


def test_a_write_that_is_committed_and_tidied_before_its_answer_is_not_applied_again(here, there, machine):
    def others_go_on():
        put(there, "work", {"f": "second"})
        there.commit("work")
        gc(there)

    put(here, "work", {"first": "0"})
    with interrupted(here, "create", "/shared/", after=others_go_on):
        put(here, "work", {"f": "first"})
    assert machine().files("work")["f"] == b"second"


def test_content_that_a_write_found_in_the_store_outlives_a_collection_before_its_batch(
    here, there, machine, noise
):
    data = noise(900_000)
    here.commit_files("abandoned", {"f": data})
    here.call("delete_branch", "@abandoned", force=True)
    put(here, "work", {"first": "0"})
    with interrupted(here, "create", "/shared/", before=lambda: gc(there)):
        put(here, "work", {"again": data})
    assert machine().files("work")["again"] == data


def test_a_copy_outlives_the_deletion_and_collection_of_its_source(here, there, machine, noise):
    data, lake = noise(), here.path.lake.opened
    here.commit_files("source", {"f": data})
    put(here, "work", {"first": "0"})

    def remove_the_source():
        there.call("delete_branch", "@source", force=True)
        gc(there)

    with writing(here, "work") as write, interrupted(here, "create", "/shared/", before=remove_the_source):
        entry = write.borrow(lake.view(lake.repo("hr"), "source"), b"f")
        write.apply(lambda draft: draft.put(b"copy", entry))
    assert machine().files("work")["copy"] == data


def test_a_very_slow_upload_that_is_shared_as_gc_removes_it_is_stored_again(
    here, there, machine, noise, monkeypatch
):
    monkeypatch.setattr(collection, "UPLOAD_PATIENCE_NS", 0)
    data = noise(700_000)
    put(here, "work", {"first": "0"})
    gc(there)
    with writing(here, "work") as write:
        entry = write.file(data)
        write.writer.flush()
        age(here, "/packs/", 2)
        with interrupted(
            there, "create", "/journal/", before=lambda: write.apply(lambda d: d.put(b"f", entry))
        ):
            gc(there)
    machine().commit("work")
    assert machine().files("work~0")["f"] == data


def test_a_lease_keeps_shared_content_that_a_local_change_rests_on(here, machine, noise):
    data, there = noise(), machine(running=True)
    put(here, "work", {"d/f": data})
    there.head("work")
    (there / "@work/d").rename(there / "@work/mine")
    there.path.lake.close()
    here.act("work", "reset", {"path": ".", "shared": True})
    gc(here)
    there.path.lake.reopen()
    there.commit("work")
    here.head("work")
    assert here.files("work") == {**BASE, "mine/f": data}


def test_a_transaction_outlives_gc_until_it_has_been_idle_for_the_grace(here, there, machine, noise):
    live, idle, aborted = ((begin(here, "work").ref, noise(700_000)) for _ in range(3))
    for ref, data in (live, idle, aborted):
        put(there, ref, {"f": data})
    transactions.abort(here.path.lake.opened, here.path.lake.opened.repo("hr"), aborted[0])
    age(here, "/packs/", 50)
    age(here, idle[0].removeprefix(".tx-"), 25)
    gc(machine(), "2d")
    assert holding(here, idle[1]) and not holding(here, aborted[1])
    gc(machine())
    assert not holding(here, idle[1])
    with pytest.raises(TransactionEnded):
        finish(here, idle[0])
    finish(here, live[0])
    gc(there)
    assert machine().files("work") == {**BASE, "f": live[1]} and keys(here, "/transactions/") == []


def test_a_transaction_that_gc_removes_during_its_commit_lands_nothing(here, there):
    ref = begin(here, "work").ref
    put(there, ref, {"a": "1"})
    with interrupted(here, "list", "/parts/", before=lambda: (age(there, "/transactions/", 2), gc(there))):
        put(here, ref, {"b": "2"})
        with pytest.raises(TransactionEnded):
            finish(here, ref)
    assert there.files("work") == BASE


def test_gc_frees_all_that_a_deleted_repo_had_shared(here, noise):
    data = noise()
    put(here, "work", {"f": data})
    put(here, begin(here, "work", buffered=False).ref, {"g": data})
    here.call("delete_repo")
    here.path.lake.call("gc", grace="0")
    assert holding(here, data) == [] and keys(here, "/transactions/") == []


def test_fsck_names_a_shared_file_whose_pack_is_lost(here, there, noise):
    put(here, "work", {"small": "1", "large": (data := noise(700_000))})
    assert there.call("fsck")["ok"]
    storage_of(here).delete(holding(here, data)[0])
    found = there.call("fsck")
    assert not found["ok"] and [one["path"] for one in found["damaged"]] == ["large"]


@pytest.mark.parametrize("harm", ["damaged", "missing"])
def test_a_lost_batch_is_an_error_until_it_is_given_up(here, machine, harm):
    for name in "abc":
        put(here, "work", {name: name})
    key, storage = keys(here, "/shared/")[1], storage_of(here)
    storage.put(key, storage.get(key)[:-1] + b"?") if harm == "damaged" else storage.delete(key)
    cold = machine()
    for attempt in (lambda: cold.files("work"), lambda: put(cold, "work", {"d": "d"}), lambda: gc(cold)):
        with pytest.raises(Corrupt):
            attempt()
    assert cold.call("fsck")["objects"] == [
        {"key": key, "problem": f"these shared changes of work are {harm}"}
    ]
    assert skip_lost_batches(cold.path.lake.opened.repo("hr"), Caller.current().committer) == [key]
    assert set(status(cold, "work")) == {"a", "c"} and cold.call("fsck")["ok"]
