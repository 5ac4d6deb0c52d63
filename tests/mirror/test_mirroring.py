"""A mirror beside writers, a collector and a crash."""

import itertools
import json
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lakefuse.errors import Busy, InvalidValue, NotFound, StoreError
from lakefuse.mirror.journals import MovedOn
from lakefuse.storage import open_storage
from tests.support import sharing
from tests.support.commands import lakefuse
from tests.support.erasing import holding, outcome


def before(storage, method, part, action):
    real, waiting = getattr(storage, method), [action]

    def request(key, *arguments):
        if part in key and waiting:
            waiting.pop()()
        return real(key, *arguments)

    setattr(storage, method, request)
    return storage


def dying_after(url, writes):
    """A store that takes only so many writes."""
    storage, count, lock = open_storage(url), itertools.count(), threading.Lock()

    def wrap(real):
        def request(key, *arguments):
            with lock:
                if not key.startswith(("probes/", "notices/")) and next(count) >= writes:
                    raise StoreError("killed")
            return real(key, *arguments)

        return request

    for method in ("put", "create", "delete"):
        setattr(storage, method, wrap(getattr(storage, method)))
    return storage


def contents(store):
    return {key: store.storage.get(key) for key in store.keys() if "notices/" not in key}  # noqa: SIM118


@pytest.mark.slow
def test_the_copy_is_the_same_lake_and_only_what_is_new_is_sent(shared_store, backup, noise):
    one = shared_store.machine()
    for number in range(40):
        one.commit("main", {f"f{number}": noise()})
        one.repo().write_checkpoints()
    one.commit("main", {"a": b"other"}, "sales")
    assert backup.update().ok
    assert contents(backup) == contents(shared_store)

    earlier, written = shared_store.keys(), backup.storage.counts["bytes_written"]
    one.commit("main", {"new": noise(100_000)})
    new = sum(size for key, size in shared_store.keys().items() if key not in earlier)
    new += len(b"first") + 3 * 16  # A probe, and the notices that wake the mirror's idle readers.
    done = backup.update()

    assert new <= backup.storage.counts["bytes_written"] - written <= new + len(b"second")
    assert [(one.repo, one.journal_entries, one.packs_copied) for one in done.repos] == [
        ("hr", 1, 2), ("sales", 0, 0),
    ]  # fmt: skip
    one.gc()
    backup.update()
    assert contents(backup) == contents(shared_store)


def test_a_collection_during_the_copy_is_followed(shared_store, backup, noise):
    one, data, junk = shared_store.machine(), noise(), noise()
    one.abandon({"a": data, "junk": junk})
    one.commit("main", {"a": data})
    [key] = shared_store.holding(data)

    assert backup.update(source=before(open_storage(shared_store.url), "get", key, one.gc)).ok

    assert contents(backup) == contents(shared_store)
    assert backup.files("main") == {"a": data} and not backup.holding(junk)


def interrupted_copies(source, backups, start):
    """Yields what a crash at each write leaves of an update of `start`, with a reader. Then finishes it."""
    for writes in itertools.count(1):
        backup = backups()
        shutil.copytree(start.url, backup.url)
        try:
            backup.update(into=dying_after(backup.url, writes))
            break
        except StoreError:
            reader = backup.machine()
        yield backup, reader
        backup.update()
        assert contents(backup) == contents(source)
    assert contents(backup) == contents(source)


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
def test_it_is_whole_after_a_crash_at_any_write(shared_store, backups, noise, is_first):
    one, start, a, b, c = shared_store.machine(), backups(), noise(), noise(), noise()
    one.abandon({"a": a, "junk": noise()})
    one.commit("main", {"a": a})
    Path(start.url).mkdir(parents=True) if is_first else start.update()
    one.commit("main", {"b": b})
    one.abandon({"c": c, "junk": noise()})
    one.commit("main", {"c": c})
    one.gc()
    states, seen = [{"a": a}, {"a": a, "b": b}, {"a": a, "b": b, "c": c}], set()
    for backup, reader in interrupted_copies(shared_store, backups, start):
        if "hr" in reader.store.names:
            seen.add(states.index(backup.files("main")))
            assert reader.fsck().ok
    assert seen == (set() if is_first else {0, 1, 2})


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
def test_a_deleted_repo_never_shows_without_its_files(shared_store, backups, noise, is_first):
    one, start = shared_store.machine(), backups()
    one.commit("main", {"a": noise()})
    Path(start.url).mkdir(parents=True) if is_first else start.update()
    one.run("delete_repo")
    one.gc("")
    crashes = 0
    for _, reader in interrupted_copies(shared_store, backups, start):
        assert "hr" not in reader.store.names or reader.fsck().ok
        crashes += 1
    assert crashes > 2


def test_a_repo_that_is_deleted_and_collected_during_the_copy_is_followed(shared_store, backup, noise):
    one, data = shared_store.machine(), noise()
    one.commit("main", {"a": data})
    [key] = shared_store.holding(data)

    def remove():
        one.run("delete_repo")
        one.gc("")

    assert backup.update(source=before(open_storage(shared_store.url), "get", key, remove)).ok
    assert contents(backup) == contents(shared_store)


def test_a_mirror_that_was_cut_short_can_take_the_lakes_place(shared_store, backup, noise):
    one, a, b = shared_store.machine(), noise(), noise()
    one.commit("main", {"a": a})
    backup.update()
    one.abandon({"junk": noise()})
    one.commit("main", {"b": b})
    one.gc()

    def die():
        raise StoreError("killed")

    with pytest.raises(StoreError):
        backup.update(into=before(open_storage(backup.url), "create", "journal/000000000004", die))
    two = backup.machine()
    with pytest.raises(Busy, match="cut short"):
        two.commit("main", {"c": b"c"})

    assert two.run("fsck", repair=True).ok
    two.commit("main", {"c": b"c"})
    assert backup.files("main") == {"a": a, "c": b"c"}
    assert backup.files("recovered-main") == {"a": a, "b": b}


@pytest.mark.parametrize("source_moves", [False, True])
@pytest.mark.parametrize("change", ["commit", "repo", "gc"])
@pytest.mark.slow
def test_a_destination_that_has_moved_on_is_refused_untouched(shared_store, backup, change, source_moves):
    one = shared_store.machine()
    one.abandon({"junk": b"junk"})
    one.repo("early")
    backup.update()
    two = backup.machine()
    {"commit": lambda: two.commit("main", {"a": b"1"}), "repo": lambda: two.repo("own"), "gc": two.gc}[
        change
    ]()
    for name in ("early", "hr", "hr", "new") * source_moves:
        one.commit("main", {"b": name.encode()}, name)
    held = contents(backup)
    with pytest.raises(MovedOn):
        backup.update()
    assert contents(backup) == held


def test_a_commit_to_the_destination_during_the_copy_survives(shared_store, backup, noise):
    one = shared_store.machine()
    one.branch("abandoned")
    backup.update()
    two = backup.machine()
    two.repo()
    one.abandon({"junk": noise()})
    one.gc()
    into = before(open_storage(backup.url), "create", "incoming/", lambda: two.commit("main", {"a": b"1"}))
    with pytest.raises(MovedOn):
        backup.update(into=into)
    assert backup.files("main") == {"a": b"1"} and two.fsck().ok


def test_chosen_repos_make_a_whole_lake_that_can_grow(shared_store, backup):
    one = shared_store.machine()
    for name in ("hr", "sales", "ops"):
        one.commit("main", {"a": name.encode()}, name)
    with pytest.raises(NotFound, match="typo"):
        backup.update("sales", "typo")
    assert backup.keys() == {}

    backup.update("sales")
    assert list(backup.machine().store.names) == ["sales"]
    assert not backup.keys(one.repo().id)
    one.run("delete_repo", "sales")
    one.commit("main", {"a": b"again"}, "sales")
    backup.update()

    found = {name: backup.files("main", name)["a"] for name in backup.machine().store.names}
    assert found == {"hr": b"hr", "sales": b"again", "ops": b"ops"}
    assert backup.machine().gc("", dry_run=True).ok


def test_shared_changes_are_copied_and_count_as_moving_on(lakes, backup, noise):
    repo, large = lakes().repo(), noise(1 << 20)
    sharing.put(repo, "main", {"small": "1"})
    sharing.put(repo, "main", {"large": large})
    backup.update()
    assert lakes(store=backup.url).repo().files() == {"small": b"1", "large": large}
    repo.call("gc", grace="0")
    sharing.put(repo, "main", {"small": "2"})
    backup.update()
    there = lakes(store=backup.url).repo()
    assert there.files() == {"small": b"2", "large": large}
    assert sharing.keys(there, "/shared/") == sharing.keys(repo, "/shared/")

    sharing.put(there, "main", {"own": "3"})
    with pytest.raises(MovedOn, match="shared changes"):
        backup.update()
    sharing.put(repo, "main", {"other": "4"})
    repo.commit("main")
    with pytest.raises(MovedOn, match="shared changes"):
        backup.update()


def test_damage_in_the_source_is_reported_until_it_is_mended(shared_store, backup, noise):
    one, data = shared_store.machine(), noise()
    one.commit("main", {"a": data})
    [key] = shared_store.holding(data)
    sound = shared_store.storage.get(key)
    shared_store.flip(key, data)
    for _ in range(2):
        assert backup.update().repos[0].problems == [f"pack {key[-32:]} is damaged in the source"]
    shared_store.storage.put(key, sound)
    assert backup.update().ok
    assert contents(backup) == contents(shared_store)


@pytest.mark.parametrize("part", ["/journal/", "/packs/"])
def test_damage_in_a_deleted_repo_is_reported_and_fails_no_run(shared_store, backup, part):
    one = shared_store.machine()
    one.commit("main", {"a": b"1"})
    shared_store.flip(max(shared_store.keys(one.repo().id + part)), 0)
    one.run("delete_repo")
    done = backup.update()
    assert done.ok and done.repos[0].problems
    assert f"hr (deleted): {done.repos[0].problems[0]}" in done.plain()


def test_the_only_sound_copy_is_not_given_up_for_a_damaged_one(shared_store, backup, noise):
    one, data = shared_store.machine(), noise()
    one.abandon({"a": data, "junk": noise()})
    one.commit("main", {"a": data})
    backup.update()
    one.gc()
    one.commit("main", {"a": b"1"}, "sales")
    shared_store.storage.delete(*shared_store.holding(data))

    assert not backup.update().ok

    assert (backup.files("main"), backup.files("main", "sales")) == ({"a": data}, {"a": b"1"})


def test_other_destinations_are_refused(shared_store, backups, tmp_path):
    shared_store.machine().repo()
    lake, occupied = backups(), backups()
    lake.machine()
    occupied.storage.put("notes.txt", b"mine")
    with pytest.raises(InvalidValue, match="another lake"):
        lake.update()
    with pytest.raises(InvalidValue, match="neither empty"):
        occupied.update()
    inside = lakefuse("mirror", shared_store.url, f"{shared_store.url}/copy", check=False)
    assert inside.returncode == 1 and "overlap" in inside.stderr


@pytest.mark.slow
@pytest.mark.parametrize("any_store", ["minio", "azurite", "gcs"], indirect=True)
def test_there_and_back_with_each_backend(shared_store, backup, any_store, noise):
    data = noise(300_000)
    shared_store.machine().commit("main", {"a": data})
    there = json.loads(lakefuse("mirror", shared_store.url, any_store.url, "--json").stdout)
    assert there["ok"] and there["bytes_copied"] > len(data)
    backup.update(source=any_store.open())
    assert contents(backup) == contents(shared_store)


@pytest.mark.slow
def test_each_end_can_have_its_own_profile(shared_store, minio_store, tmp_path):
    shared_store.machine().commit("main", {"a": b"1"})
    keys = minio_store.env
    (tmp_path / "config").write_text(
        f"[profile offsite]\naws_access_key_id = {keys['AWS_ACCESS_KEY_ID']}\n"
        f"aws_secret_access_key = {keys['AWS_SECRET_ACCESS_KEY']}\n"
    )
    env = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_SECRET_ACCESS_KEY": "wrong"}
    command = "mirror", shared_store.url, minio_store.url
    assert lakefuse(*command, env=env, check=False).returncode == 1
    assert "hr: copied" in lakefuse(*command, "--to-profile", "offsite", env=env).stdout


@pytest.mark.parametrize("repos", [(), ("hr",)], ids=["all", "chosen"])
@pytest.mark.slow
def test_a_purge_reaches_the_mirror_and_its_readers(lakes, lake, backup, noise, repos):
    secret, other = noise(), noise()
    hr = lake.repo()
    old = hr.commit_files("main", {"ann": secret, "other": other})
    lake.repo("sales").commit_files("main", {"copy": secret})
    sharing.put(hr, "main", {"shared": secret})
    backup.update(*repos)
    reader = lakes(store=backup.url, read_only=True)
    assert outcome(reader / "hr/@main/ann") == secret
    reader.close()

    hr.call("purge", "@main/ann", reason="Asked")
    assert backup.update(*repos).ok

    reader = lakes(store=backup.url, running=True)
    assert not holding(secret, backup.url)
    assert (reader.repo().files(), outcome(reader / f"hr/@{old}/ann")) == ({"other": other}, "content_purged")
    checked = reader.call("fsck", "hr", read_data=True)
    assert checked["ok"] and [one["path"] for one in checked["purged"]] == ["ann"]


@pytest.mark.slow
def test_it_keeps_up_with_a_writer_that_collects_all_the_time(shared_store, backup):
    one, generator, states = shared_store.machine(), random.Random(5), [{}]
    one.repo()

    def write():
        for number in range(20):
            data = generator.randbytes(2000)
            one.abandon({"a": data, "junk": generator.randbytes(2000)})
            states.append({**states[-1], f"f{number}": data})
            one.commit("main", {f"f{number}": data})
            one.gc()

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            assert backup.update().ok
            assert backup.files("main") in states
        writing.result()
    backup.update()
    assert backup.files("main") == states[-1] and backup.machine().fsck().ok
    assert backup.keys("/packs/") == shared_store.keys("/packs/")
