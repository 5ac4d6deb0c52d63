"""What a purge finds, what it removes, and what it leaves."""

import msgspec
import pytest

from lakefuse import integrity
from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, Busy, CheckRefused, ContentPurged, InvalidValue, LakeError, NotFound
from lakefuse.objects.writer import PacksCollected
from lakefuse.operations.upkeep.purge_answer import Purged
from tests.support import sharing
from tests.support.erasing import holding, outcome, paths
from tests.support.mounts import eventually


def purge(repo, path, **arguments):
    return repo.call("purge", f"@main/{path}", **{"reason": "Request 7", **arguments})


def test_every_version_and_copy_goes_and_nothing_else(lakes, lake, noise):
    hr, sales = lake.repo(), lake.repo("sales")
    old, new, other = noise(), noise(600_000), noise()
    first = hr.commit_files("main", {"ann.csv": old, "other": other, "empty": b""})
    hr.act("main", "tag", "v1")
    second = hr.commit_files("main", {"ann.csv": new})
    hr.commit_files("work", {"backup/a": old})
    copied = sales.commit_files("main", {"b": new, "empty": b""})
    hr.configure('protected = ["main"]\n[[check]]\nmetadata = ["ticket"]')

    preview = purge(hr, "ann.csv", dry_run=True)
    assert holding(old, lake.store) and hr.head() == second
    done = purge(hr, "ann.csv")

    assert [one["commit"] for one in done["purged"]] == [first, second]
    assert paths(done["copies"]) == ["hr/backup/a", "sales/b"]
    assert done["derived"] == done["remaining"] == []
    assert [preview[key] for key in ("purged", "copies")] == [done["purged"], done["copies"]]
    assert not holding(old, lake.store, lake.state) and not holding(new, lake.store, lake.state)
    for machine in (lake, lakes()):
        assert machine.repo().files() == machine.repo().files("work") == {"other": other, "empty": b""}
        assert machine.repo("sales").files() == {"empty": b""}
        for path in ("hr/@v1/ann.csv", f"hr/@{second}/ann.csv", f"sales/@{copied}/b"):
            assert outcome(machine / path) == "content_purged"
        assert outcome(machine / "hr/@v1/other") == other
    for repo in (hr, sales):
        said = [one for one in repo.call("audit")["entries"] if one["action"] == "purge"]
        assert "Request 7" in said[0]["summary"] and said[0]["who"] == Caller.current().committer
        assert "gc" not in [one["action"] for one in repo.call("audit")["entries"]]


def test_a_second_run_says_that_nothing_was_left(lake_repo, noise):
    lake_repo.commit_files("main", {"a": noise()})
    first, second = (msgspec.convert(purge(lake_repo, "a"), Purged).plain() for _ in range(2))
    assert first.startswith("purged 1 file version") and "nothing was left" not in first
    assert second.startswith("found 1 file version") and "nothing was left to erase" in second


def test_a_directory_goes_whole_with_files_that_it_once_had(lake, lake_repo, noise):
    gone, there = noise(), noise()
    lake_repo.commit_files("main", {"ann/gone": gone, "ann/deep/there": there, "ann/empty": b"", "e": b""})
    lake_repo.commit_files("main", {"ann/gone": None})
    done = purge(lake_repo, "ann")
    assert paths(done["purged"]) == ["hr/ann/deep/there", "hr/ann/empty", "hr/ann/gone"]
    assert done["copies"] == []
    assert (lake_repo / "@main").names() == ["e"]
    assert not holding(gone, lake.store) and not holding(there, lake.store)


def test_a_chunk_that_another_file_needs_stays_until_that_is_purged_too(lakes, lake, lake_repo, noise):
    common = noise(900_000)
    secret, longer = common + noise(), common + noise(400_000)
    first = lake_repo.commit_files("main", {"secret": secret, "longer": longer})
    [remaining] = purge(lake_repo, "secret")["remaining"]
    assert (remaining["path"], remaining["commit"]) == ("longer", first) and "chunk" in remaining["reason"]
    assert lakes().repo().files() == {"longer": longer}
    assert not holding(secret[-48:], lake.store)
    with pytest.raises(ContentPurged), (lake_repo / f"@{first}/secret").open("rb") as file:
        file.read(1)
    assert purge(lake_repo, "longer")["remaining"] == []
    assert not holding(common, lake.store)


def test_the_same_bytes_can_be_written_again_and_are_then_another_file(lakes, lake, lake_repo, noise):
    common = noise(900_000)
    secret, longer = common + noise(), common + noise(400_000)
    lake_repo.commit_files("main", {"secret": secret})
    purge(lake_repo, "secret")
    lake_repo.commit_files("main", {"again": secret, "longer": longer})
    assert paths(purge(lake_repo, "longer")["remaining"]) == ["hr/again"]
    assert lakes().repo().files() == {"again": secret}


def test_nothing_brings_a_purged_file_back_to_a_ref(lake_repo, noise):
    first = lake_repo.commit_files("main", {"a": noise()})
    lake_repo.act("main", "tag", "v1")
    purge(lake_repo, "a")
    attempts = [
        ("v1", "branch", "b"),
        (first, "tag", "t"),
        ("main", "rollback", first),
        ("main", "revert", "main"),
    ]
    assert [lake_repo.attempt(*one)["error"] for one in attempts] == ["content_purged"] * 4
    with pytest.raises(ContentPurged), sharing.writing(lake_repo, "main") as write:
        lake = lake_repo.path.lake.opened
        entry = write.borrow(lake.view(lake.repo("hr"), "v1"), b"a")
        write.apply(lambda draft: draft.put(b"b", entry))


def test_what_is_staged_here_goes_too(lake, lake_repo, noise):
    committed, staged, other = noise(), noise(300_000), noise()
    lake_repo.commit_files("main", {"a": committed, "d/copy": committed, "d/other": other, "kept": "1"})
    lake_repo.write("work", {"a": staged, "kept": staged, "new/twin": staged, "new/own": "2"})
    (lake_repo / "@work/d").rename(lake_repo / "@work/moved")
    done = purge(lake_repo, "a")
    assert [one["commit"] is None for one in done["purged"]] == [False, True]
    assert paths(done["copies"]) == ["hr/d/copy", "hr/kept", "hr/moved/copy", "hr/new/twin"]
    assert not holding(staged, lake.store, lake.state)
    expected = {"kept": b"1", "moved/other": other, "new/own": b"2"}
    assert lake_repo.files("work") == expected
    # As after any commit that changes a directory whose rename is staged.
    assert lake_repo.attempt("work", "commit", "Move")["conflicts"] == ["d"]
    lake_repo.act("work", "reset", "d")
    assert lake_repo.files(lake_repo.commit("work")) == expected | {"d/other": other}


@pytest.mark.slow
def test_the_upload_of_a_refused_commit_goes(lake, lake_repo, noise):
    secret = noise(300_000)
    lake_repo.configure('[[check]]\npaths = "*.csv"\nunique = ["id"]')
    lake_repo.write("main", {"a": secret, "t.csv": "id\n1\n1\n"})
    with pytest.raises(CheckRefused):
        lake_repo.commit("main")
    assert holding(secret, lake.store)
    purge(lake_repo, "a")
    assert not holding(secret, lake.store, lake.state)


def test_another_machine_keeps_its_other_staged_changes(lakes, lake_repo, noise):
    lake_repo.commit_files("main", {"a": noise(), "b": "b"})
    theirs = lakes().repo()
    (theirs / "@main/a").rename(theirs / "@main/renamed")
    theirs.write("main", {"own": "1"})
    purge(lake_repo, "a")
    theirs.head()
    assert outcome(theirs / "@main/renamed") == "content_purged"
    assert theirs.attempt("main", "commit", "Mine")["error"] == "content_purged"
    (theirs / "@main/renamed").unlink()
    assert theirs.files(theirs.commit("main")) == {"b": b"b", "own": b"1"}


@pytest.mark.parametrize("size", [5000, 600_000], ids=["in the log", "in packs"])
@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.slow
def test_shared_versions_go_even_once_replaced(lakes, lake, lake_repo, noise, size, is_committed):
    replaced, latest, other = noise(size), noise(size), noise(size)
    sharing.put(lake_repo, "main", {"a": replaced, "other": other})
    sharing.put(lake_repo, "main", {"a": latest})
    if is_committed:
        lake_repo.commit("main")
    sharing.put(lake_repo, "main", {"copy": replaced, "staying": "1"})
    done = purge(lake_repo, "a")
    assert (paths(done["purged"]), paths(done["copies"])) == (["hr/a", "hr/a"], ["hr/copy"])
    assert not holding(replaced, lake.store, lake.state) and not holding(latest, lake.store, lake.state)
    fresh = lakes().repo()
    assert fresh.files() == {"other": other, "staying": b"1"}
    assert sharing.status(fresh, "main")["staying"] == ("added", True)
    assert fresh.call("fsck", read_data=True)["ok"]


def test_a_transaction_that_holds_the_bytes_ends_and_others_go_on(lakes, lake, lake_repo, noise):
    secret = noise()
    lake_repo.commit_files("main", {"a": secret})
    theirs = lakes().repo()
    holder, other = (sharing.begin(theirs).ref for _ in range(2))
    sharing.put(theirs, holder, {"copy": secret, "b": "1"})
    sharing.put(theirs, other, {"c": "2"})
    theirs.path.lake.opened.sharing.flush()
    assert paths(purge(lake_repo, "a")["copies"]) == ["hr/copy"]
    assert not holding(secret, lake.store)
    with pytest.raises(LakeError, match="has ended"):
        sharing.finish(theirs, holder)
    sharing.finish(theirs, other)
    assert theirs.files() == {"c": b"2"}


@pytest.mark.parametrize("moment", ["before its entry", "after its entry"])
def test_a_shared_write_that_counts_on_a_purged_chunk_is_whole_or_refused(lakes, lake_repo, noise, moment):
    common = noise(2_000_000)
    longer = common + noise(400_000)
    lake_repo.commit_files("main", {"secret": common + noise()})
    theirs = lakes().repo()
    sharing.put(theirs, "main", {"first": "1"})
    if moment == "before its entry":
        storage = sharing.storage_of(lake_repo)
        real, due = storage.create, [True]

        def create(key, data):
            if b"erasure" in data and due and due.pop():
                sharing.put(theirs, "main", {"longer": longer})
            return real(key, data)

        storage.create = create
        purge(lake_repo, "secret")
        assert lakes().repo().files()["longer"] == longer
    else:
        interruption = sharing.interrupted(
            theirs, "create", "/shared/", before=lambda: purge(lake_repo, "secret")
        )
        with interruption, pytest.raises(PacksCollected):
            sharing.put(theirs, "main", {"longer": longer})


def test_a_deleted_repo_is_searched_and_can_be_named(lake, noise):
    one, other = noise(), noise()
    lake.repo().commit_files("main", {"a": one})
    lake.repo("old").commit_files("main", {"copy": one, "b": other})
    gone = lake.call("delete_repo", "old")["repo_id"]
    assert paths(purge(lake.repo(), "a")["copies"]) == [f"old~{gone[:8]}/copy"]
    lake.call("purge", "old/@main/b", reason="Request 8")
    assert not holding(one, lake.store) and not holding(other, lake.store)


def test_an_admin_purges_only_the_repos_that_they_administer(lake, noise):
    secret, hr, sales, private = noise(), lake.repo(), lake.repo("sales"), lake.repo("private")
    for repo in (hr, sales, private):
        repo.commit_files("main", {"a": secret})
    hr.configure('admins = ["user:ann"]')
    private.configure('[[access]]\npaths = "**"\nread = []')
    with pytest.raises(AccessDenied):
        lake.as_user(Caller.named("bob", [])).call("purge", "hr/@main/a", reason="x", dry_run=True)
    done = lake.as_user(Caller.named("ann", [])).call("purge", "hr/@main/a", reason="x")
    assert (done["copies"], paths(done["remaining"])) == ([], ["private/None", "sales/a"])
    assert (hr.files(), sales.files()) == ({}, {"a": secret})


def test_an_imported_file_is_purged_and_its_source_left(lakes, tmp_path, noise):
    secret, source = noise(), tmp_path / "source"
    source.mkdir()
    (source / "a").write_bytes(secret)
    lake = lakes()
    repo = lake.repo()
    repo.call("import", "@main/in", url=str(source))
    first = repo.commit("main")
    assert repo.files() == {"in/a": secret} and holding(secret, lake.state)
    [warning] = purge(repo, "in/a")["warnings"]
    assert str(source) in warning and (source / "a").read_bytes() == secret
    assert outcome(repo / f"@{first}/in/a") == "content_purged" and not holding(secret, lake.state)
    assert repo.attempt("main", "rollback", first)["error"] == "content_purged"


@pytest.mark.slow
def test_a_machine_that_was_away_drops_the_bytes_as_it_starts(lakes, lake_repo, noise):
    secret = noise()
    lake_repo.commit_files("main", {"a": secret, "t.csv": "id\n1\n"})
    away = lakes()
    away.repo().files()
    away.repo().call("lineage", "@main/t.csv")
    assert holding(secret, away.state) and any((away.state / "descriptions").iterdir())
    away.close()
    purge(lake_repo, "a")
    away.start()
    assert not holding(secret, away.state) and not (away.state / "descriptions").exists()


def test_mistakes_are_refused_and_change_nothing(lake_repo, noise):
    head = lake_repo.commit_files("main", {"a": noise()})
    with pytest.raises(NotFound, match="has had a file at b"):
        purge(lake_repo, "b")
    with pytest.raises(InvalidValue, match="needs a reason"):
        purge(lake_repo, "a", reason=" ")
    with pytest.raises(InvalidValue, match="a file or a directory"):
        purge(lake_repo, "")
    assert lake_repo.head() == head
    shown = purge(lake_repo, "a", dry_run=True)["plan"]
    head = lake_repo.commit_files("main", {"a": noise()})
    with pytest.raises(Busy, match="has changed since it was shown"):
        purge(lake_repo, "a", expect=shown)
    assert lake_repo.head() == head


@pytest.mark.parametrize("any_store", ["minio"], indirect=True)
def test_on_s3_the_bytes_go_from_every_object(any_store, lakes, noise):
    repo, secret, other = lakes(store=any_store).repo(), noise(300_000), noise()
    repo.commit_files("main", {"a": secret, "other": other})
    sharing.put(repo, "main", {"copy": secret})
    assert purge(repo, "a")["bytes_erased"] >= len(secret)
    storage = sharing.storage_of(repo)
    assert not [item.key for item in storage.list() if secret[:48] in storage.get(item.key)]
    assert lakes(store=any_store).repo().files() == {"other": other}


def test_damage_elsewhere_is_named_and_holds_nothing_up(lakes, lake, lake_repo, noise):
    secret, other = noise(), noise()
    lake_repo.commit_files("main", {"a": secret, "other": other})
    lake.repo("broken").commit_files("main", {"x": "1"})
    [pack] = holding(other, lake.store)
    pack.write_bytes(pack.read_bytes().replace(other[:8], bytes(8)))
    (lake.store / lake.opened.repo("broken").prefix / "journal/000000000002").write_bytes(b"junk")
    [remaining] = purge(lakes().repo(), "a")["remaining"]
    assert remaining["repo"] == "broken" and "could not be searched" in remaining["reason"]
    assert not holding(secret, lake.store)
    assert [one["path"] for one in lakes().repo().call("fsck", read_data=True)["damaged"]] == ["other"]


def test_verify_counts_what_was_purged_and_still_finds_what_else_is_missing(lake, lake_repo, noise, tmp_path):
    other, anchor = noise(), f"file:{tmp_path}/anchor"
    lake_repo.commit_files("main", {"d/a": noise(3000), "d/other": other})
    lake_repo.commit_files("main", {"d/a": noise(4000)})
    dataset = integrity.Unmounted(str(lake.store), None, "hr", b"d")
    integrity.anchor(dataset, anchor)
    purge(lake_repo, "d/a")
    found = integrity.verify(dataset, anchor)
    assert (found.verdict, found.purged_versions, found.purged_bytes) == ("verified", 2, 7000)
    assert "6.8 KiB of 2 versions was purged" in found.message
    holding(other, lake.store)[0].unlink()
    found = integrity.verify(dataset, anchor)
    assert (found.verdict, found.purged_bytes) == ("tampered", 7000)


def test_a_machine_that_is_not_using_the_repo_drops_the_bytes(lakes, lake_repo, noise):
    secret = noise()
    lake_repo.commit_files("main", {"a": secret})
    idle = lakes(running=True)
    idle.repo().files()
    idle.reopen()
    assert holding(secret, idle.state) and not idle.opened.store.opened
    purger = lakes(running=True)
    purge(purger.repo(), "a")
    eventually(lambda: not holding(secret, idle.state), 10)
