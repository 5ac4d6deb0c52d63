"""`fsck --repair --from`."""

import pytest

from lakefuse.errors import InvalidValue
from lakefuse.objects.packs import Kind
from tests.support import sharing
from tests.support.erasing import holding


def restore(machine, backup, repo="hr"):
    return machine.run("fsck", repo, repair=True, from_store=backup.url)


@pytest.mark.parametrize("harm", ["flipped", "lost"])
def test_every_object_comes_back_as_it_was(shared_store, backup, noise, harm):
    one = shared_store.machine()
    one.abandon({"junk": noise()})
    one.gc()
    one.commit("main", {"a": noise()})
    backup.update()
    sound = {key: shared_store.storage.get(key) for key in shared_store.keys()}  # noqa: SIM118
    for key in sound:
        shared_store.flip(key, 0) if harm == "flipped" else shared_store.storage.delete(key)

    assert restore(one, backup).ok

    assert {key: shared_store.storage.get(key) for key in shared_store.keys()} == sound  # noqa: SIM118


def test_content_that_was_repacked_since_comes_from_the_older_pack(shared_store, backup, noise):
    one, data, junk = shared_store.machine(), noise(700_000), noise()
    one.abandon({"a": data, "junk": junk})
    one.commit("main", {"a": data})
    backup.update()
    one.gc()
    shared_store.storage.delete(*shared_store.holding(data))

    assert restore(shared_store.machine(), backup).ok

    assert shared_store.files("main") == {"a": data} and not shared_store.holding(junk)
    assert backup.update().ok and backup.machine().fsck().ok


def test_a_damaged_copy_is_not_taken(shared_store, backup, noise):
    one, data = shared_store.machine(), noise()
    one.commit("main", {"a": data})
    backup.update()
    [key] = shared_store.holding(data)
    backup.flip(key, data)
    shared_store.storage.delete(key)
    checked = restore(one, backup)
    assert ([found.key for found in checked.objects], checked.repaired) == ([key], [])


def test_entries_that_the_mirror_wrote_itself_are_not_taken(shared_store, backup):
    one = shared_store.machine()
    one.commit("main", {"a": b"1"})
    backup.update()
    backup.machine().commit("main", {"a": b"foreign"})
    one.commit("main", {"a": b"2"})
    one.commit("main", {"a": b"3"})
    for sequence in (2, 3):
        shared_store.flip(one.repo().journal.key(sequence), -1)
    lost = [one.repo().journal.key(at) for at in (2, 3)]
    assert [found.key for found in restore(one, backup).objects] == lost


def test_a_lost_batch_of_shared_changes_is_restored_and_not_given_up(lakes, backup):
    repo = lakes().repo()
    for name in "abc":
        sharing.put(repo, "main", {name: name})
    backup.update()
    sharing.storage_of(repo).delete(sharing.keys(repo, "/shared/")[-2])
    assert repo.call("fsck", repair=True, from_store=backup.url)["ok"]
    assert lakes().repo().files() == {"a": b"a", "b": b"b", "c": b"c"}


def test_another_lake_is_refused(shared_store, backup):
    backup.machine().repo()
    one = shared_store.machine()
    one.repo()
    with pytest.raises(InvalidValue, match="another lake"):
        restore(one, backup)


@pytest.mark.parametrize("is_record_lost", [False, True])
def test_purged_content_never_comes_back_from_an_older_mirror(lake, lake_repo, backup, noise, is_record_lost):
    secret, other = noise(), noise()
    lake_repo.commit_files("main", {"ann": secret, "other": other})
    backup.update()
    lake_repo.call("purge", "@main/ann", reason="Asked")
    repo = lake.opened.repo("hr")
    for pack in repo.state.packs.live.values():
        if pack.kind is Kind.DATA or (is_record_lost and pack.kind is Kind.COLLECTED):
            repo.storage.delete(repo.objects.locator.key(pack.id))

    checked = lake_repo.call("fsck", repair=True, from_store=backup.url)

    assert not holding(secret, lake.store)
    assert checked["ok"] == bool(holding(other, lake.store)) == (not is_record_lost)
