"""What a collection keeps and frees, when nothing else is going on."""

import os
import time

import pytest

from lakefuse.errors import ContentCollected, Corrupt, InvalidValue, LakeError, UnsupportedFormat
from lakefuse.gc import collection, packs
from lakefuse.gc.holds import hold
from lakefuse.history import events
from lakefuse.lake import branches
from lakefuse.objects.chunks import write_bytes

everywhere = pytest.mark.parametrize("shared_store", ["local", "minio"], indirect=True)


@everywhere
def test_it_frees_what_no_ref_reaches_and_repacks_the_rest(shared_store, noise):
    one, shared, junk = shared_store.machine(), noise(600_000), noise(900_000)
    gone = one.commit("work", {"junk": junk, "shared": shared})
    one.commit("main", {"copy": shared})
    one.delete("work")
    assert shared_store.holding(junk) == shared_store.holding(shared)
    before = shared_store.keys()

    planned = one.gc(dry_run=True)
    assert shared_store.keys() == before
    done = one.gc()

    assert done.repos == planned.repos
    assert len(junk) <= done.bytes_freed < len(junk) + 100
    assert shared_store.holding(junk) == []
    assert len(shared_store.holding(shared)) == 1
    assert shared_store.files("main") == {"copy": shared}
    with pytest.raises(ContentCollected):
        shared_store.files(gone)
    checked = one.fsck()
    assert checked.ok
    assert [(found.path, found.commit) for found in checked.collected] == [("junk", gone)]
    assert [entry.action for entry in one.run("audit").entries].count("gc") == 1
    before = shared_store.keys()
    assert one.gc().bytes_freed == 0
    assert shared_store.keys() == before


def test_history_tags_and_both_parents_of_a_merge_stay(shared_store, noise):
    one, versions = shared_store.machine(), [noise() for _ in range(4)]
    commits = [one.commit("b", {"a": data}) for data in versions[:2]]
    one.commit("main", {"other": b"1"})
    one.run("merge", ref="main", source="b")
    commits += [one.commit("b", {"a": data}) for data in versions[2:]]
    one.branch("v1", commits[2], is_tag=True)
    one.delete("b")

    one.gc()

    assert [shared_store.files(commit)["a"] for commit in commits[:3]] == versions[:3]
    assert shared_store.holding(versions[3]) == []
    one.delete("v1", is_tag=True)
    one.gc()
    assert shared_store.holding(versions[2]) == []


def test_the_grace_runs_from_the_deletion_not_from_the_commit(shared_store, noise, later):
    one, data = shared_store.machine(), noise()
    commit = one.commit("work", {"a": data})
    later(days=100)
    one.delete("work")
    one.branch("work")
    later(days=113)
    assert one.run("gc").bytes_freed == 0
    assert shared_store.files(commit) == {"a": data}
    later(days=115)
    one.run("gc")
    assert shared_store.holding(data) == []


@pytest.mark.parametrize("grace", ["30", "0.5", " 7 "])
def test_a_grace_without_a_unit_is_refused(shared_store, noise, later, grace):
    one, data = shared_store.machine(), noise()
    one.abandon({"a": data})
    later(hours=1)
    with pytest.raises(InvalidValue, match="has no unit"):
        one.gc(grace=grace)
    assert shared_store.holding(data)


def test_collected_content_can_be_committed_again(shared_store, noise):
    one, data = shared_store.machine(), noise(500_000)
    old = one.abandon({"a": data})
    one.gc()
    one.commit("main", {"b": data})
    one.gc()
    assert shared_store.files("main") == {"b": data}
    assert shared_store.files(old) == {"a": data}


def test_many_small_packs_are_gathered_in_batches(shared_store, noise, monkeypatch):
    monkeypatch.setattr(packs, "BATCH_BYTES", 110_000)
    one, files = shared_store.machine(), {f"f{number}": noise() for number in range(40)}
    for name, data in files.items():
        one.commit("main", {name: data})
        one.repo().write_checkpoints()
    assert one.gc().repos[0].packs_removed == 40
    assert len(shared_store.keys("/packs/")) == 40 + 2
    assert shared_store.files("main") == files
    assert one.fsck().ok


def test_an_abandoned_upload_goes_only_when_it_is_old(shared_store, noise):
    one, data = shared_store.machine(), noise()
    with one.repo().writer() as writer:
        write_bytes(writer, data)
        writer.flush()
    shared_store.storage.put(f"{one.repo().prefix}packs/notes.txt", b"not a pack")
    one.gc()
    [key] = shared_store.holding(data)
    for name in shared_store.keys("/packs/"):
        os.utime(f"{shared_store.url}/{name}", (0, time.time() - 7200))
    assert one.gc(grace="3h").bytes_freed == 0
    assert one.gc().bytes_freed > len(data)
    assert [name.rpartition("/")[2] for name in shared_store.keys("/packs/")] == ["notes.txt"]
    assert bytes.fromhex(key[-32:]) in one.repo().state.packs.removed


def stored_and_held(repo, data):
    with repo.writer() as writer:
        kept = hold(write_bytes(writer, data))
        repo.append("t", lambda _: [events.PacksAdded(tuple(writer.flush())), kept])


def test_a_hold_keeps_content_for_an_hour(shared_store, noise, later):
    one, data = shared_store.machine(), noise()
    stored_and_held(one.repo(), data)
    later(minutes=55)
    assert one.gc().bytes_freed == 0
    later(minutes=61)
    one.gc()
    assert not shared_store.holding(data)


def test_records_keep_their_inputs_back_to_raw_data_even_in_deleted_repos(shared_store, noise, derive):
    one, raw, middle, junk = shared_store.machine(), noise(400_000), noise(), noise()

    first = one.commit("main", {"f": raw, "junk": junk}, "raw")
    second = derive(one, "middle", "main", middle, "raw", first)
    derive(one, "report", "draft", b"report", "middle", second)
    for name in ("raw", "middle"):
        one.run("delete_repo", name)

    assert one.gc("", grace="1h").bytes_freed == 0
    one.gc("")
    assert shared_store.holding(raw) and shared_store.holding(middle) and not shared_store.holding(junk)
    one.delete("draft", "report")
    one.gc("")
    assert not shared_store.holding(raw) and not shared_store.holding(middle)


def test_a_pack_with_a_damaged_survivor_is_left_alone(shared_store, noise):
    one, shared, junk, other = shared_store.machine(), noise(), noise(), noise()
    one.abandon({"shared": shared, "junk": junk})
    one.commit("main", {"shared": shared})
    one.abandon({"other": other})
    [key] = shared_store.holding(shared)
    shared_store.flip(key, shared)

    done = shared_store.machine().gc()

    assert not done.ok
    assert key[-32:] in done.repos[0].problems[0]
    assert shared_store.holding(junk) == [key]
    assert shared_store.holding(other) == []


def test_nothing_is_freed_while_a_kept_tree_is_unreadable(shared_store, noise):
    one = shared_store.machine()
    one.commit("main", {"a": noise()})
    [tree_pack] = [pack for pack in one.repo().state.packs.recorded if pack.kind.name == "META"]
    one.abandon({"junk": noise()})
    shared_store.storage.delete(one.repo().objects.locator.key(tree_pack.id))
    before = shared_store.keys()
    with pytest.raises(Corrupt):
        shared_store.machine().gc()
    assert shared_store.keys() == before


def test_lost_journal_entries_stop_every_collection_until_that_repo_is_deleted(
    shared_store, noise, monkeypatch
):
    monkeypatch.setattr(collection, "UPLOAD_PATIENCE_NS", 0)
    one, junk = shared_store.machine(), noise()
    one.abandon({"junk": junk}, "other")
    for number in range(5):
        one.commit("main", {"a": noise(), str(number): b""})
    for sequence in (2, 3, 4):
        shared_store.storage.delete(one.repo().journal.key(sequence))
    two, before = shared_store.machine(), shared_store.keys()

    with pytest.raises(Corrupt, match="in hr, journal entry 2 is missing"):
        two.gc()
    assert not two.gc("").ok
    assert shared_store.keys() == before
    two.run("delete_repo")
    two.gc("other")
    assert shared_store.holding(junk) == []


def test_a_repo_that_needs_a_newer_collector_is_refused(shared_store, noise):
    one, junk = shared_store.machine(), noise()
    one.abandon({"junk": junk})
    one.repo().append("t", lambda _: [events.Required(collect=("pins-v2",))])
    with pytest.raises(UnsupportedFormat, match="pins-v2"):
        one.gc()
    assert shared_store.holding(junk)


def test_a_repo_that_rmdir_removed_is_collected_too(shared_store, noise):
    one, data = shared_store.machine(), noise()
    repo = one.repo()
    stored_and_held(repo, data)
    shared_store.storage.put(f"{repo.prefix}claims/1-1", b"")
    branches.remove_empty_repo(one.lake, repo, one.caller)
    assert one.gc("").ok
    assert (shared_store.holding(data), shared_store.keys("/claims/")) == ([], {})


def test_a_damaged_lease_stops_collection_and_fsck_names_it(shared_store, noise):
    one, junk = shared_store.machine(), noise()
    one.abandon({"junk": junk})
    shared_store.storage.put(key := f"{one.repo().prefix}leases/{'a' * 32}", b"rot")
    with pytest.raises(Corrupt, match=key):
        one.gc()
    assert shared_store.holding(junk)
    assert key in one.fsck().plain()


def test_it_reports_progress_and_can_be_interrupted_there(shared_store, noise):
    one, data, steps = shared_store.machine(), noise(), []
    old = one.abandon({"a": data, "junk": noise()})
    one.commit("main", {"a": data})

    def interrupt(step, done, total):
        steps.append(step)
        if "repacking" in step:
            raise LakeError("interrupted")

    one.progress = interrupt
    with pytest.raises(LakeError, match="interrupted"):
        one.gc()
    assert steps == ["hr: reading trees", "hr: reading pack indexes", "hr: repacking bytes"]
    assert shared_store.files(old).keys() == {"a", "junk"}
    assert one.fsck().ok
    assert set(steps[3:]) == {"reading the journal", "checking bytes of packs", "checking commits"}
