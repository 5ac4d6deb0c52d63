"""Copies that lie in another repo, that no commit names, or that arrive while the purge runs."""

import itertools

import pytest

from lakefuse.gc import collection, holds
from lakefuse.lake import transactions
from lakefuse.staging import transitions
from tests.support import sharing
from tests.support.erasing import Crash, holding, paths


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)


def purge(repo, path):
    return repo.call("purge", f"@main/{path}", reason="Request 7")


@pytest.mark.parametrize("size", [5000, 600_000], ids=["in the part", "in packs"])
def test_a_copy_in_another_repo_s_aborted_transaction_goes(lake, lake_repo, noise, size):
    secret, sales = noise(size), lake.repo("sales")
    lake_repo.commit_files("main", {"a": secret})
    ref = sharing.begin(sales, buffered=False).ref
    sharing.put(sales, ref, {"copy": secret})
    transactions.abort(lake.opened, lake.opened.repo("sales"), ref)
    assert paths(purge(lake_repo, "a")["copies"]) == ["sales/None"]
    assert not holding(secret, lake.store)


@pytest.mark.parametrize("is_staged", [True, False], ids=["still staged", "deleted long ago"])
def test_a_copy_that_a_mount_offloaded_to_another_repo_goes(lakes, lake_repo, noise, monkeypatch, is_staged):
    monkeypatch.setattr(holds, "_HANDOVER_SECONDS", 0)
    secret, theirs = noise(300_000), lakes(running=True)
    lake_repo.commit_files("main", {"a": secret})
    theirs.repo("sales").write("main", {"copy": secret})
    assert theirs.opened.room.offload(1)
    if not is_staged:
        (theirs / "sales/@main/copy").unlink()
    theirs.close()
    assert paths(purge(lake_repo, "a")["copies"]) == ["sales/None"]
    assert not holding(secret, theirs.store)


def test_a_copy_that_reaches_another_repo_meanwhile_goes(lakes, lake, lake_repo, noise):
    secret, sales = noise(), lakes().repo("sales")
    lake_repo.commit_files("main", {"a": secret})
    with sharing.interrupted(
        lake_repo, "put", "/packs/", before=lambda: sales.commit_files("main", {"copy": secret})
    ):
        assert paths(purge(lake_repo, "a")["copies"]) == ["sales/copy"]
    assert not holding(secret, lake.store) and lakes().repo("sales").files() == {}


def test_a_shared_copy_that_arrives_while_its_branch_is_cleared_goes(lakes, lake_repo, noise):
    secret, theirs = noise(), lakes()
    lake_repo.commit_files("main", {"a": secret, "kept": "1"})
    sharing.put(lake_repo, "main", {"a": None, "new": "2"})
    storage, due = sharing.storage_of(lake_repo), [True]
    real = storage.create

    def create(key, data):
        if b"Purge: " in data and due and due.pop():
            sharing.put(theirs.repo(), "main", {"newer": "3"})
            theirs.opened.sharing.log(theirs.opened.repo("hr"), "main").summarised("them")
            sharing.put(theirs.repo(), "main", {"copy": secret})
        return real(key, data)

    storage.create = create
    purge(lake_repo, "a")
    assert not due and lakes().repo().files() == {"kept": b"1", "new": b"2", "newer": b"3"}


def test_a_file_that_comes_to_need_a_chunk_meanwhile_is_named(lakes, lake_repo, noise):
    common, theirs = noise(900_000), lakes().repo()
    sharing.put(lake_repo, "main", {"secret": common + noise(), "other": noise()})
    lake_repo.commit("main")
    with sharing.interrupted(
        lake_repo, "put", "/packs/", before=lambda: theirs.commit_files("work", {"b": common + noise()})
    ):
        assert paths(purge(lake_repo, "secret")["remaining"]) == ["hr/b"]


def test_a_purged_shared_file_keeps_no_chunk_of_the_next_one(lake, lake_repo, noise):
    common = noise(900_000)
    lake_repo.commit_files("main", {"b": common + noise()})
    sharing.put(lake_repo, "main", {"a": common + noise()})
    assert paths(purge(lake_repo, "a")["remaining"]) == ["hr/b"]
    assert purge(lake_repo, "b")["remaining"] == []
    assert not holding(common, lake.store)


def test_a_pack_that_gc_writes_during_the_listing_is_erased(lakes, lake, lake_repo, noise):
    secret, collector = noise(), lakes().repo()
    lake_repo.commit_files("trial", {"a": secret, "junk": noise()})
    lake_repo.commit_files("main", {"a": secret})
    lake_repo.commit_files("main", {"a": None})
    lake_repo.call("delete_branch", "@trial", force=True)
    storage, listings = sharing.storage_of(lake_repo), itertools.count()
    real = storage.list

    def listing(prefix=""):
        """A long one passes the new pack's place too early, and the old one's too late."""
        before = list(real(prefix))
        if prefix.endswith("/packs/") and next(listings) == 1:
            assert collector.call("gc", grace="0")["bytes_freed"]
        return iter(set(before) & set(real(prefix)))

    storage.list = listing
    purge(lake_repo, "a")
    assert not holding(secret, lake.store)


def test_a_lost_pack_is_named_since_a_mirror_may_still_have_it(lakes, lake, lake_repo, noise):
    secret = noise()
    lake_repo.commit_files("main", {"a": secret})
    [pack] = holding(secret, lake.store)
    pack.unlink()
    [remaining] = purge(lakes().repo(), "a")["remaining"]
    assert pack.name in remaining["reason"]


def test_a_second_run_finds_the_copies_of_a_file_that_was_only_staged(lake, lake_repo, noise, monkeypatch):
    secret, real, calls = noise(), transitions.reset, itertools.count()
    lake_repo.write("main", {"a": secret, "copy": secret})

    def reset(*arguments, **options):
        if next(calls) == 1:
            raise Crash("the machine died")
        real(*arguments, **options)

    monkeypatch.setattr(transitions, "reset", reset)
    with pytest.raises(Crash):
        purge(lake_repo, "a")
    purge(lake_repo, "a")
    assert lake_repo.files() == {}


@pytest.fixture
def imported(lake_repo, tmp_path, noise):
    """The bytes of `in/a`, which `in/twin` and a stored copy have too. Two other files have their size."""

    def make(size):
        secret, source = noise(size), tmp_path / "source"
        source.mkdir()
        for name, data in {"a": secret, "twin": secret, "other": secret[:-48] + noise(48)}.items():
            (source / name).write_bytes(data)
        lake_repo.call("import", "@main/in", url=str(source))
        lake_repo.commit_files("main", {"copy": secret, "unrelated": noise(size)})
        return secret

    return make


@pytest.mark.parametrize("size", [5000, 1_500_000])
@pytest.mark.parametrize("path", ["in/a", "copy"])
def test_imported_and_stored_files_with_the_same_bytes_are_copies(lake, lake_repo, imported, path, size):
    secret = imported(size)
    lake.repo("sales").write("main", {"staged": secret})
    done = purge(lake_repo, path)
    assert paths(done["purged"] + done["copies"]) == ["hr/copy", "hr/in/a", "hr/in/twin", "sales/staged"]
    assert not holding(secret, lake.store, lake.state)
    assert sorted(lake_repo.files()) == ["in/other", "unrelated"]


def test_it_warns_that_copies_of_an_import_whose_source_is_gone_stay(lake_repo, imported, tmp_path):
    imported(5000)
    (tmp_path / "source/a").unlink()
    done = purge(lake_repo, "in/a")
    assert not done["copies"] and any("cannot be recognised" in text for text in done["warnings"])
