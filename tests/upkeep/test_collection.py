"""What a collection keeps and frees, when nothing else is going on."""

import os
import time

import pytest

from lakefuse.errors import ContentCollected, Corrupt, InvalidValue, LakeError, UnsupportedFormat
from lakefuse.gc import collection
from lakefuse.gc.holds import hold
from lakefuse.history import events
from lakefuse.lake import branches
from lakefuse.objects.chunks import write_bytes

everywhere = pytest.mark.parametrize("world", ["local", "minio"], indirect=True)


@everywhere
def test_it_frees_what_no_ref_reaches_and_repacks_the_rest(world, noise):
    one, shared, junk = world.machine(), noise(600_000), noise(900_000)
    gone = one.commit("work", {"junk": junk, "shared": shared})
    one.commit("main", {"copy": shared})
    one.delete("work")
    assert world.holding(junk) == world.holding(shared)
    before = world.keys()

    planned = one.gc(dry_run=True)
    assert world.keys() == before
    done = one.gc()

    assert done.repos == planned.repos
    assert len(junk) <= done.bytes_freed < len(junk) + 100
    assert world.holding(junk) == []
    assert len(world.holding(shared)) == 1
    assert world.files("main") == {"copy": shared}
    with pytest.raises(ContentCollected):
        world.files(gone)
    checked = one.fsck()
    assert checked.ok
    assert [(found.path, found.commit) for found in checked.collected] == [("junk", gone)]
    assert [entry.action for entry in one.run("audit").entries].count("gc") == 1
    before = world.keys()
    assert one.gc().bytes_freed == 0
    assert world.keys() == before


def test_history_tags_and_both_parents_of_a_merge_stay(world, noise):
    one, versions = world.machine(), [noise() for _ in range(4)]
    commits = [one.commit("b", {"a": data}) for data in versions[:2]]
    one.commit("main", {"other": b"1"})
    one.run("merge", ref="main", source="b")
    commits += [one.commit("b", {"a": data}) for data in versions[2:]]
    one.branch("v1", commits[2], is_tag=True)
    one.delete("b")

    one.gc()

    assert [world.files(commit)["a"] for commit in commits[:3]] == versions[:3]
    assert world.holding(versions[3]) == []
    one.delete("v1", is_tag=True)
    one.gc()
    assert world.holding(versions[2]) == []


def test_the_grace_runs_from_the_deletion_not_from_the_commit(world, noise, later):
    one, data = world.machine(), noise()
    commit = one.commit("work", {"a": data})
    later(days=100)
    one.delete("work")
    one.branch("work")
    later(days=113)
    assert one.run("gc").bytes_freed == 0
    assert world.files(commit) == {"a": data}
    later(days=115)
    one.run("gc")
    assert world.holding(data) == []


@pytest.mark.parametrize("grace", ["30", "0.5", " 7 "])
def test_a_grace_without_a_unit_is_refused(world, noise, later, grace):
    one, data = world.machine(), noise()
    one.abandon({"a": data})
    later(hours=1)
    with pytest.raises(InvalidValue, match="has no unit"):
        one.gc(grace=grace)
    assert world.holding(data)


def test_collected_content_can_be_committed_again(world, noise):
    one, data = world.machine(), noise(500_000)
    old = one.abandon({"a": data})
    one.gc()
    one.commit("main", {"b": data})
    one.gc()
    assert world.files("main") == {"b": data}
    assert world.files(old) == {"a": data}


def test_many_small_packs_are_gathered_in_batches(world, noise, monkeypatch):
    monkeypatch.setattr(collection, "BATCH_BYTES", 110_000)
    one, files = world.machine(), {f"f{number}": noise() for number in range(40)}
    for name, data in files.items():
        one.commit("main", {name: data})
        one.repo().tidy()
    assert one.gc().repos[0].packs_removed == 40
    assert len(world.keys("/packs/")) == 40 + 2
    assert world.files("main") == files
    assert one.fsck().ok


def test_an_abandoned_upload_goes_only_when_it_is_old(world, noise):
    one, data = world.machine(), noise()
    with one.repo().writer() as writer:
        write_bytes(writer, data)
        writer.flush()
    world.storage.put(f"{one.repo().prefix}packs/notes.txt", b"not a pack")
    one.gc()
    [key] = world.holding(data)
    for name in world.keys("/packs/"):
        os.utime(f"{world.url}/{name}", (0, time.time() - 7200))
    assert one.gc(grace="3h").bytes_freed == 0
    assert one.gc().bytes_freed > len(data)
    assert [name.rpartition("/")[2] for name in world.keys("/packs/")] == ["notes.txt"]
    assert bytes.fromhex(key[-32:]) in one.repo().state.packs.removed


def stored_and_held(repo, data):
    with repo.writer() as writer:
        kept = hold(write_bytes(writer, data))
        repo.append("t", lambda _: [events.PacksAdded(tuple(writer.flush())), kept])


def test_a_hold_keeps_content_for_an_hour(world, noise, later):
    one, data = world.machine(), noise()
    stored_and_held(one.repo(), data)
    later(minutes=55)
    assert one.gc().bytes_freed == 0
    later(minutes=61)
    one.gc()
    assert not world.holding(data)


def test_records_keep_their_inputs_back_to_raw_data_even_in_deleted_repos(world, noise, derive):
    one, raw, middle, junk = world.machine(), noise(400_000), noise(), noise()

    first = one.commit("main", {"f": raw, "junk": junk}, "raw")
    second = derive(one, "middle", "main", middle, "raw", first)
    derive(one, "report", "draft", b"report", "middle", second)
    for name in ("raw", "middle"):
        one.run("delete_repo", name)

    assert one.gc("", grace="1h").bytes_freed == 0
    one.gc("")
    assert world.holding(raw) and world.holding(middle) and not world.holding(junk)
    one.delete("draft", "report")
    one.gc("")
    assert not world.holding(raw) and not world.holding(middle)


def test_a_pack_with_a_damaged_survivor_is_left_alone(world, noise):
    one, shared, junk, other = world.machine(), noise(), noise(), noise()
    one.abandon({"shared": shared, "junk": junk})
    one.commit("main", {"shared": shared})
    one.abandon({"other": other})
    [key] = world.holding(shared)
    world.flip(key, shared)

    done = one.gc()

    assert not done.ok
    assert key[-32:] in done.repos[0].problems[0]
    assert world.holding(junk) == [key]
    assert world.holding(other) == []


def test_nothing_is_freed_while_a_kept_tree_is_unreadable(world, noise):
    one = world.machine()
    one.commit("main", {"a": noise()})
    [tree_pack] = [pack for pack in one.repo().state.packs.recorded if pack.kind.name == "META"]
    one.abandon({"junk": noise()})
    world.storage.delete(one.repo().objects.locator.key(tree_pack.id))
    before = world.keys()
    with pytest.raises(Corrupt):
        world.machine().gc()
    assert world.keys() == before


def test_lost_journal_entries_stop_every_collection_until_that_repo_is_deleted(world, noise, monkeypatch):
    monkeypatch.setattr(collection, "UPLOAD_PATIENCE_NS", 0)
    one, junk = world.machine(), noise()
    one.abandon({"junk": junk}, "other")
    for number in range(5):
        one.commit("main", {"a": noise(), str(number): b""})
    for sequence in (2, 3, 4):
        world.storage.delete(one.repo().journal.key(sequence))
    two, before = world.machine(), world.keys()

    with pytest.raises(Corrupt, match="in hr, journal entry 2 is missing"):
        two.gc()
    assert not two.gc("").ok
    assert world.keys() == before
    two.run("delete_repo")
    two.gc("other")
    assert world.holding(junk) == []


def test_a_repo_that_needs_a_newer_collector_is_refused(world, noise):
    one, junk = world.machine(), noise()
    one.abandon({"junk": junk})
    one.repo().append("t", lambda _: [events.Required(collect=("pins-v2",))])
    with pytest.raises(UnsupportedFormat, match="pins-v2"):
        one.gc()
    assert world.holding(junk)


def test_a_repo_that_rmdir_removed_is_collected_too(world, noise):
    one, data = world.machine(), noise()
    repo = one.repo()
    stored_and_held(repo, data)
    world.storage.put(f"{repo.prefix}claims/1-1", b"")
    branches.remove_empty_repo(one.lake, repo, one.caller)
    assert one.gc("").ok
    assert (world.holding(data), world.keys("/claims/")) == ([], {})


def test_a_damaged_lease_stops_collection_and_fsck_names_it(world, noise):
    one, junk = world.machine(), noise()
    one.abandon({"junk": junk})
    world.storage.put(key := f"{one.repo().prefix}leases/{'a' * 32}", b"rot")
    with pytest.raises(Corrupt, match=key):
        one.gc()
    assert world.holding(junk)
    assert key in one.fsck().plain()


def test_it_reports_progress_and_can_be_interrupted_there(world, noise):
    one, data, steps = world.machine(), noise(), []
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
    assert world.files(old).keys() == {"a", "junk"}
    assert one.fsck().ok
    assert set(steps[3:]) == {"reading the journal", "checking bytes of packs", "checking commits"}
