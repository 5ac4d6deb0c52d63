"""A store that has gone back, as by a restore, and a journal with an entry past a gap."""

import os
import shutil

import pytest

from lakefuse.errors import LakeError
from lakefuse.gc import collection
from lakefuse.history.journal import Journal

BIG = os.urandom(600_000)


@pytest.fixture
def back_up(tmp_path):
    """Returns the function that puts this copy back."""
    store, copies = tmp_path / "store", []

    def copy():
        copies.append(shutil.copytree(store, tmp_path / f"copy-{len(copies)}"))
        return lambda kept=copies[-1]: (shutil.rmtree(store), shutil.copytree(kept, store))

    return copy


def contents(store):
    files = (path for path in store.rglob("*") if path.is_file() and "leases" not in path.parts)
    return {path: path.read_bytes() for path in files}


def changes(repo, ref="main"):
    return {one["path"]: one["change"] for one in repo.call("status", f"@{ref}")["changes"]}


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.mark.parametrize("diverges", [False, True])
@pytest.mark.parametrize("was_running", [False, True])
@pytest.mark.slow
def test_nothing_is_written_until_one_command_rescues_the_staged_files(lakes, back_up, was_running, diverges):
    lake = lakes()
    repo = lake.repo()
    repo.commit_files("main", {"d/old": "1", "gone": "2", "from/f": "3"})
    restore = back_up()
    repo.commit_files("main", {"d/big": BIG})
    repo.commit_files("main", {"lost": "4", "from/lost": "5"})
    repo.write("main", {"d/new": "staged"})
    append(repo / "@main/d/big", b"more")
    (repo / "@main/gone").unlink()
    (repo / "@main/from").rename(repo / "@main/to")
    if not was_running:
        lake.close()
    restore()
    theirs = {f"theirs-{number}": b"x" for number in range(3 * diverges)}
    for name, data in theirs.items():
        lakes().repo().commit_files("main", {name: data})
    if not was_running:
        lake.start()

    before = contents(lake.store)
    for action, value in [("commit", "m"), ("tag", "t"), ("branch", "b")]:
        result = repo.attempt("main", action, value)
        assert result["error"] == "store_went_back" and "gone back" in result["message"]
        assert "`lakefuse fsck lakefuse:// --repair`" in result["hint"]
    with pytest.raises(LakeError, match="gone back"):
        repo.call("gc", grace="0")
    assert not repo.call("fsck")["ok"]
    assert contents(lake.store) == before
    assert changes(repo)["d/new"] == "added"
    assert (repo / "@main/d/big").read_bytes() == BIG + b"more"

    assert lake.call("fsck", repair=True)["ok"]
    expected = {"d/old": b"1", "d/new": b"staged", "d/big": BIG + b"more", "to/f": b"3", **theirs}
    assert repo.files() == lake.reopen().repo().files() == expected
    repo.commit("main", "Rescued")
    other = lakes().repo()
    assert other.files() == expected and other.call("fsck", read_data=True)["ok"]


def test_with_nothing_staged_it_is_noticed_too_and_the_newer_store_cures_it(lake, lake_repo, back_up):
    restore_old = back_up()
    lake_repo.commit_files("main", {"a": "1"})
    restore_new = back_up()
    lake.close()
    restore_old()
    lake.start()
    lake_repo.write("main", {"b": "2"})
    assert lake_repo.attempt("main", "commit", "m")["error"] == "store_went_back"
    lake.close()
    restore_new()
    lake.start()
    lake_repo.commit("main", "m")
    assert lake_repo.files() == {"a": b"1", "b": b"2"}


def test_the_first_releases_state_directory_tells_by_its_staged_changes(lake, lake_repo, back_up):
    restore = back_up()
    lake_repo.commit_files("main", {"a": "1"})
    lake_repo.write("main", {"b": "2", "c": "3"})
    lake.close()
    restore()
    shutil.rmtree(lake.state / "seen")
    lake.start()
    assert not lake_repo.call("fsck")["ok"]
    lake_repo.act("main", "reset", "c")
    assert changes(lake.reopen().repo()) == {"b": "added"}
    assert lake_repo.attempt("main", "commit", "m")["error"] == "store_went_back"


def test_a_file_whose_committed_bytes_are_nowhere_never_passes_for_whole(lake, lake_repo, back_up, lakes):
    restore = back_up()
    (lake_repo / "@x").mkdir()
    lake_repo.commit_files("x", {"d/log": BIG, "d/moved": "1"})
    append(lake_repo / "@x/d/log", b"more")
    (lake_repo / "@x/d/moved").rename(lake_repo / "@x/there")
    lake.close()
    restore()
    shutil.rmtree(lake.state / "cache")
    lake.start()
    assert changes(lake_repo, "x") == {"d/log": "added", "there": "added"}
    with pytest.raises(LakeError):
        (lake_repo / "@x/d/log").read_bytes()

    said = "\n".join(lake_repo.call("fsck", repair=True)["repaired"])
    assert "renamed hr/@x/d/log to end in .partial" in said and "dropped hr/@x/there" in said
    lake.reopen().repo().commit("x", "What was left")
    assert lakes().repo().files("x") == {"d/log.partial": bytes(len(BIG)) + b"more"}


@pytest.mark.parametrize("was_running", [False, True])
def test_staged_files_outlive_a_repo_that_the_backup_lacks(lakes, back_up, was_running):
    lake = lakes()
    restore = back_up()
    lake.repo().commit_files("main", {"a": "1"})
    lake.repo().write("main", {"b": "2"})
    if not was_running:
        lake.close()
    restore()
    if not was_running:
        (kept,) = (lake.start() / "").names()
        assert kept.startswith("hr~") and (lake / kept / "@main/b").read_bytes() == b"2"
    with pytest.raises(LakeError, match="gone back"):
        lake.repo("other")
    assert lake.call("fsck", repair=True)["ok"]
    lake.repo().commit("main", "Rescued")
    assert lakes().repo().files() == {"b": b"2"}


@pytest.mark.parametrize("is_filled", [False, True])
def test_an_entry_past_a_gap_is_set_aside_and_its_files_come_back(lakes, back_up, monkeypatch, is_filled):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    writer = lakes().repo()
    writer.commit_files("main", {"old": "1"})
    restore = back_up()
    writer.commit_files("main", {"lost": "2"})
    writer.commit_files("main", {"lost too": "3"})
    restore()
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "_compare_tip", lambda _: None)  # As the first release.
        writer.commit_files("main", {"only copy": BIG})
    lake = lakes()
    orphan = max(lake.store.glob("repos/*/journal/*")).read_bytes()
    theirs = {f"theirs-{number}": b"x" for number in range(2 * is_filled)}
    for name, data in theirs.items():
        lake.repo().commit_files("main", {name: data})

    mender = lakes()
    assert not mender.call("fsck", "hr")["ok"]
    assert mender.call("fsck", "hr", repair=True)["ok"]
    assert mender.call("fsck", "hr", repair=True)["repaired"] == []
    assert [path.read_bytes() for path in lake.store.glob("repos/*/set-aside/*")] == [orphan]
    lake.repo().commit_files("main", {"after": "4"})
    mender.call("gc", grace="0")
    cold = lakes().repo()
    assert cold.files() == {"old": b"1", "after": b"4", **theirs}
    assert cold.files("recovered-main") == {"old": b"1", "only copy": BIG}
    cold.merge("recovered-main", "main")
    assert cold.files() == {"old": b"1", "after": b"4", "only copy": BIG, **theirs}
    assert cold.call("fsck", read_data=True)["ok"]


def test_slots_come_back_from_bundles_and_other_damage_is_left_alone(lake, lake_repo, lakes):
    for number in range(35):
        lake_repo.act("main", "tag", f"t{number}")
    lake.close()
    slots = sorted(lake.store.glob("repos/*/journal/*"))
    sound = contents(lake.store)
    slots[3].unlink()
    slots[4].write_bytes(b"rot")
    assert lakes().call("fsck", "hr", repair=True)["ok"]
    assert sound.items() <= contents(lake.store).items()

    slots[33].write_bytes(b"rot")
    damaged = contents(lake.store)
    assert not lakes().call("fsck", "hr", repair=True)["ok"]
    assert contents(lake.store) == damaged


def test_an_offloaded_file_of_which_nothing_is_left_is_not_kept_as_zeros(lakes, back_up):
    lake = lakes(running=True)
    repo = lake.repo()
    restore = back_up()
    repo.write("main", {"gone": BIG, "log": BIG[::-1]})
    assert lake.opened.room.offload(1)
    append(repo / "@main/log", b"more")
    lake.close()
    restore()
    repo = lake.start().repo()
    assert repo.attempt("main", "commit", "m")["error"] == "store_went_back"
    assert "dropped hr/@main/gone" in "\n".join(repo.call("fsck", repair=True)["repaired"])
    assert repo.files() == {"log.partial": bytes(len(BIG)) + b"more"}
