"""Where purges, shared changes, uploads, mirrors, crashes and collection meet."""

import pytest

from lakefuse.gc import collection, holds
from lakefuse.mirror.mirroring import mirror
from lakefuse.objects.writer import PacksCollected
from lakefuse.storage import open_storage
from tests.support import sharing
from tests.support.erasing import Crash, holding, purge_after_each_crash


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)


def purge(repo, path):
    return repo.call("purge", f"@main/{path}", reason="Request 7")


def upload_early(lake, path):
    opened = lake.opened
    node = opened.branch(opened.repo("hr"), "main").find(path)
    while opened.uploads.upload_next(node):
        pass


@pytest.mark.parametrize("next_one", ["gc", "another purge"])
@pytest.mark.parametrize("was_purged", [False, True], ids=["new bytes", "bytes that were once purged"])
def test_whoever_follows_a_dead_purge_saves_what_a_late_write_needs(
    lakes, lake, lake_repo, noise, next_one, was_purged
):
    common = noise(2_000_000)
    secret, longer = common + noise(), common + noise(400_000)
    if was_purged:
        lake_repo.commit_files("main", {"mistake": longer})
        purge(lake_repo, "mistake")
    lake_repo.commit_files("main", {"secret": secret})
    lake_repo.act("main", "tag", "v1")
    lake_repo.commit_files("main", {"unrelated": noise()})
    theirs, storage = lakes().repo(), sharing.storage_of(lake_repo)
    sharing.put(theirs, "main", {"first": "1"})
    real = storage.create
    with sharing.writing(theirs, "main") as write:
        entry = write.file(longer)
        write._hold()  # Ahead of the write, or its entry would make the purge look again.

        def create(key, data):
            if b"erasure" in data:
                write.apply(lambda draft: draft.put(b"longer", entry))
                storage.put = storage.delete = die
            return real(key, data)

        def die(*_):
            raise Crash("the machine died")

        storage.create = create
        with pytest.raises(Crash):
            purge(lake_repo, "secret")
    other = lakes().repo()
    other.call("gc") if next_one == "gc" else purge(other, "unrelated")
    assert lakes().repo().files()["longer"] == longer
    assert not holding(secret[-48:], lake.store)


def test_bytes_that_wait_for_an_early_upload_do_not_go_up_with_a_later_commit(lakes, lake, lake_repo, noise):
    secret, other = noise(3_000_000), noise(3_000_000)
    lake_repo.write("main", {"secret": secret, "other": other})
    upload_early(lake, b"secret")
    upload_early(lake, b"other")
    assert purge(lake_repo, "secret")["remaining"] == []
    lake_repo.commit("main")
    assert lakes().repo().files() == {"other": other}
    assert not holding(secret, lake.store, lake.state)


def test_a_commit_of_early_uploads_and_shared_packs_names_each_pack_once(lake, lake_repo, noise):
    sharing.put(lake_repo, "main", {"shared": noise(600_000)})
    lake_repo.write("main", {"own": noise(3_000_000)})
    upload_early(lake, b"own")
    lake_repo.commit("main")
    recorded = lake.opened.repo("hr").state.packs.recorded
    assert len(recorded) == len(set(recorded))


def test_a_shared_copy_is_discarded_and_the_file_that_it_replaced_is_back(lakes, lake_repo, noise):
    secret = noise()
    lake_repo.commit_files("main", {"a": secret, "kept": "1"})
    sharing.put(lake_repo, "main", {"kept": secret, "new": secret, "other": "2"})
    purge(lake_repo, "a")
    fresh = lakes().repo()
    assert fresh.files() == {"kept": b"1", "other": b"2"}
    assert sharing.status(fresh, "main") == {"other": ("added", True)}


def test_a_second_run_keeps_what_was_written_over_purged_bytes(lake, lake_repo, noise):
    secret = noise(900_000)
    lake_repo.commit_files("main", {"a": secret})
    (lake_repo / "@main/a").rename(lake_repo / "@main/notes")
    with (lake_repo / "@main/notes").open("ab") as file:
        file.write(b"my own words")
    warnings = purge(lake_repo, "a")["warnings"]
    assert "it stays staged" in warnings[0]
    repo = lake.reopen().repo()
    assert purge(repo, "a")["warnings"] == warnings
    assert (repo / "@main/notes").stat().size == len(secret) + 12


def test_an_edit_that_another_machine_s_purge_left_can_be_purged_here(lakes, lake_repo, noise):
    addition = noise()
    lake_repo.commit_files("main", {"a": noise(900_000)})
    theirs = lakes()
    with (theirs.repo() / "@main/a").open("ab") as file:
        file.write(addition)
    purge(lake_repo, "a")
    purge(theirs.repo(), "a")
    assert theirs.repo().files() == {} and not holding(addition, theirs.state)


@pytest.mark.slow
@pytest.mark.parametrize("has_copy", [False, True], ids=["alone", "with a copy in another repo"])
@pytest.mark.parametrize("size", [5000, 600_000], ids=["in the part", "in packs"])
def test_a_second_run_finishes_the_purge_of_a_file_that_only_a_transaction_has(
    lakes, lake, lake_repo, noise, tmp_path, size, has_copy
):
    secret = noise(size)
    sharing.put(lake_repo, sharing.begin(lake_repo, buffered=False).ref, {"a": secret})
    if has_copy:
        lake.repo("sales").commit_files("main", {"copy": secret})
    last = purge_after_each_crash(lakes, lake.store, tmp_path, lambda repo: purge(repo, "a"), secret)
    assert last > (4 if has_copy else 2)


def test_a_part_that_counts_on_a_chunk_which_is_purged_meanwhile_is_refused(lakes, lake_repo, noise):
    """The completion of a multipart upload trusts its parts."""
    common, theirs = noise(2_000_000), lakes().repo()
    lake_repo.commit_files("main", {"secret": common + noise()})
    ref = sharing.begin(theirs, buffered=False).ref
    interruption = sharing.interrupted(theirs, "create", "/parts/", before=lambda: purge(lake_repo, "secret"))
    with interruption, pytest.raises(PacksCollected):
        sharing.put(theirs, ref, {"longer": common + noise(400_000)})


def test_a_file_that_another_machine_has_offloaded_keeps_its_chunks(lakes, lake, lake_repo, noise):
    common, theirs = noise(2_000_000), lakes(running=True)
    secret, longer = common + noise(), common + noise(400_000)
    lake_repo.commit_files("main", {"secret": secret})
    theirs.repo().write("main", {"longer": longer})
    assert theirs.opened.room.offload(1) and not holding(longer[-48:], theirs.state)
    [remaining] = purge(lake_repo, "secret")["remaining"]
    assert "staged on a mount" in remaining["reason"] and not holding(secret[-48:], lake.store)
    lake_repo.call("gc", grace="0")
    theirs.repo().commit("main")
    assert lakes().repo().files() == {"longer": longer}


def test_a_mirror_takes_no_lease_on_content_that_it_lacks(lakes, lake_repo, noise, tmp_path):
    theirs = lakes(running=True)

    def offload(name):
        theirs.repo().write("main", {name: noise()})
        assert theirs.opened.room.offload(1)

    def during(step, *_):
        if step == "copying bytes" and not (theirs / "hr/@main/late").exists():
            offload("late")

    offload("early")
    assert mirror(sharing.storage_of(lake_repo), open_storage(str(tmp_path / "copy")), (), during).ok
    [collected] = lakes(store=tmp_path / "copy").call("gc", dry_run=True)["repos"]
    assert not collected["problems"] and collected["leases"]


def test_no_piece_stays_of_a_file_that_was_offloaded_while_it_was_written(lakes, noise, monkeypatch):
    monkeypatch.setattr(holds, "_HANDOVER_SECONDS", 0)
    writer, start, rest = lakes(running=True), noise(2_000_000), noise(600_000)
    with (writer.repo() / "@main/secret").open("wb") as file:
        file.write(start)
        file.flush()
        assert writer.opened.room.offload(1)
        file.write(rest)
    writer.repo().commit("main")
    writer.close()
    assert purge(lakes().repo(), "secret")["remaining"] == []
    assert not holding(start, writer.store) and not holding(rest, writer.store)
