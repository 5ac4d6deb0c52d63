"""Several mounts of one store, with no server between them."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakefuse import ref as lakefuse_ref
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import Repo, eventually
from tests.support.spellings import act

pytest_plugins = ["tests.support.shared"]


@pytest.fixture(scope="module")
def other_mount(shared_mounts):
    return shared_mounts()


@pytest.fixture
def there(hr, other_mount):
    """The repo `hr`, as the other machine has it."""
    hr.commit_files("main", {"a": "0", "d/b": "0", "d/c": "0"})
    return other_mount.repo(hr.path.name)


@pytest.mark.slow
def test_commits_and_refs_show_on_other_mounts_but_staged_changes_do_not(hr, there):
    assert there.files() == hr.files()
    hr.commit_files("main", {"a": "longer", "d/b": None})
    hr.act("main", "tag", "v1")
    hr.write("main", {"staged": "1"})
    eventually(lambda: (there / "@main/a").stat().st_size == 6 and "@v1" in os.listdir(there))
    assert there.files() == {"a": b"longer", "d/c": b"0"}
    lakefuse("tag", "--delete", hr / "@v1")
    eventually(lambda: not (there / "@v1").exists())


def test_reading_head_catches_up_at_once(hr, there):
    for number in range(5):
        made = hr.commit_files("main", {"a": str(number + 1)})
        assert (there.head(), there.files()["a"]) == (made, b"%d" % (number + 1))
        made = hr.commit_files(f"new-{number}", {"a": "new"})
        assert there.head(f"new-{number}") == made


def test_a_file_that_was_open_but_not_written_follows_the_branch_once_closed(hr, there):
    with open(there / "@main/a", "r+b", 0) as unwritten, open(there / "@main/d/b", "r+b", 0) as written:
        hr.commit_files("main", {"a": "theirs", "d/b": "theirs"})
        there.head()
        assert unwritten.read() == b"0"
        written.write(b"mine")
    eventually(lambda: (there / "@main/a").read_text() == "theirs")
    assert there.status() == {"d/b": "modified"}
    assert act("file", there, "main", "commit", "m")["conflicts"] == ["d/b"]


def test_a_branch_deleted_elsewhere_keeps_its_staged_changes_here(hr, there):
    there.write("work", {"new": "mine"})
    there.write("clean", {})
    assert there.files("clean")
    for name in ("work", "clean"):
        (hr / f"@{name}").rmdir()
    assert lakefuse_json("head", there / "@clean", check=False)["error"] == "unknown_ref"
    assert act("file", there, "work", "commit", "m")["errno"] == "ENOENT"
    lakefuse("branch", there / "@work", "saved", "--with-staged")
    assert hr.files(there.commit("saved"))["new"] == b"mine"
    assert sorted(os.listdir(there)) == ["@main", "@saved", "history"]


@pytest.mark.slow
def test_a_repo_removed_elsewhere_keeps_its_staged_changes_here(hr, other_mount):
    name = hr.path.name
    there = other_mount.repo(name)
    there.write("main", {"d/a": "only copy"})
    (there / "@work").mkdir(0o700)
    there.write("work", {"b": "1"})
    hr.head("work")
    os.rmdir(hr / "@work")
    os.rmdir(hr)
    os.mkdir(hr)
    eventually(lambda: not (there / "@main/d/a").exists())
    (kept,) = map(Repo, other_mount.path.glob(f"{name}~*"))
    assert kept.files() == {"d/a": b"only copy"}

    other_mount.remount()
    assert sorted(os.listdir(kept)) == ["@main", "@work"]
    assert (kept / "@work").stat().st_mode == 0o40700
    shutil.copytree(kept / "@main/d", there / "@main/d")
    assert hr.files(there.commit("main")) == {"d/a": b"only copy"}
    for branch in ("main", "work"):
        lakefuse_ref(kept / f"@{branch}").reset()
    eventually(lambda: not kept.path.exists())


def test_a_repo_that_was_removed_as_empty_takes_no_commit(hr, other_mount):
    there = other_mount.repo(hr.path.name)
    there.write("main", {"a": "1"})
    with open(there / "@main/.lakefuse/commit", "wb", 0) as control:
        os.rmdir(hr)
        with pytest.raises(OSError) as refusal:
            control.write(b"Too late")
    assert refusal.value.errno in (errno.ENOENT, errno.ESTALE)


@pytest.mark.slow
@pytest.mark.parametrize("any_store", ["local", "minio"], indirect=True)
def test_four_mounts_race_on_one_branch(mounts, any_store):
    repos = [mounts(store=any_store).repo() for _ in range(4)]
    repos[0].commit_files("main", {"count": "0"})

    def work(number):
        repo, made = repos[number], []
        for turn in range(6):
            made.append(repo.commit_files("main", {f"own/{number}-{turn}": "1"}))
        repo.commit_files(f"side-{number}", {f"merged/{number}": "1"})
        made.append(repo.merge(f"side-{number}"))
        while len(made) < 10:
            head = repo.head()
            count = int((repo / f"@{head}/count").read_text())
            try:
                made.append(repo.commit_files("main", {"count": str(count + 1)}, expect=head))
            except OSError as error:
                assert error.errno == errno.EBUSY
                repo.act("main", "reset", ".")
        return made

    with ThreadPoolExecutor(4) as pool:
        acknowledged = [commit for made in pool.map(work, range(4)) for commit in made]
    wanted = {f"own/{number}-{turn}": b"1" for number in range(4) for turn in range(6)}
    wanted |= {f"merged/{number}": b"1" for number in range(4)} | {"count": b"12"}
    assert len({repo.head() for repo in repos}) == 1
    assert all((repo.files(), repo.status()) == (wanted, {}) for repo in repos)
    assert {repos[0].head(f"main~{steps}") for steps in range(40)} == set(acknowledged)
    assert repos[0].files("main~40") == {"count": b"0"}
