"""`lakefuse config`, and protected branches."""

import errno
import os

import pytest

from lakefuse.errors import LakeError, ProtectedBranch
from lakefuse.history.events import Configured
from lakefuse.history.store import Store
from lakefuse.storage import open_storage
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import eventually

PROTECTED = '# Production\nprotected = ["main", "release-*"]\n'


def errno_of(attempt, *arguments):
    with pytest.raises((OSError, LakeError)) as failure:
        attempt(*arguments)
    return failure.value.errno


@pytest.mark.slow
def test_settings_are_printed_as_given_and_each_change_is_recorded(mount, repo, tmp_path):
    assert lakefuse("config", repo).stdout == ""
    (tmp_path / "settings.toml").write_text(PROTECTED)
    lakefuse("config", repo, tmp_path / "settings.toml")
    assert lakefuse_json("config", repo, "-", input=PROTECTED)["changed"] is False
    mount.remount(empty_state=True)
    assert lakefuse("config", repo).stdout == PROTECTED
    changes = [one for one in mount.call("audit", "hr")["entries"] if one["action"] == "config"]
    assert [one["who"] for one in changes] == [repo.query("main", "log")["commits"][0]["committer"]]


@pytest.mark.slow
def test_a_file_with_a_mistake_is_refused_whole(mount, repo, configure, tmp_path):
    configure(mount, PROTECTED)
    for text, cause in [
        (b'protected = []\nmerger = ["user:a"]\n', "the key 'merger' is not a setting"),
        (b"protected = []\nadmins = [user:a]\n", "line 2"),
        (b"protected = []\n# caf\xe9\n", "not UTF-8, at line 2"),
        ('protected = ["main\u200b"]'.encode(), "cannot match a branch"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
    ]:
        (tmp_path / "settings.toml").write_bytes(text)
        done = lakefuse("config", repo, tmp_path / "settings.toml", check=False)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert mount.call("config", "hr")["settings"] == PROTECTED


def test_what_may_be_a_mistake_gets_a_warning(lake_repo):
    lake_repo.commit_files("main", {"d/Sales/a": "1"})
    answer = lake_repo.configure(
        'admins = ["user:root", "user:7", "group:slaes"]\n[[check]]\ncommand = "true"'
    )
    group, hook = answer["warnings"]
    assert "group:slaes" in group
    assert "--allow-hooks" in hook
    (idle,) = lake_repo.configure('[[access]]\npaths = ["d/Sales/**", "d/sales/**", "**/a"]\nread = []')[
        "warnings"
    ]
    assert "'d/sales/**' covers nothing" in idle
    misspelt = 'protected = ["main", "Main"]\n[[check]]\nbranches = "mian"\npaths = "*.cvs"\nunique = "id"'
    assert [one.split("'")[-2] for one in lake_repo.configure(misspelt)["warnings"]] == [
        "*.cvs",
        "Main",
        "mian",
    ]
    assert "nothing is protected" in lake_repo.configure("")["warnings"][0]


@pytest.mark.slow
def test_a_protected_branch_refuses_every_change_on_every_mount(mounts, mount, repo, configure, tmp_path):
    head = repo.commit_files("main", {"d/a": "1"})
    other = mounts()
    held = os.open(other / "hr/@main/d/a", os.O_WRONLY)
    configure(mount, PROTECTED)
    (repo / "@release-1").mkdir()
    assert errno_of(other.repo().commit, "main") == errno.EROFS
    assert errno_of(os.write, held, b"2") == errno.EROFS
    os.close(held)
    for one in (mount, other):
        for branch in ("main", "release-1"):
            root = one / f"hr/@{branch}"
            file = root / "d/a"
            attempts = [
                (file.write_text, "2"), ((root / "new").touch,), (file.unlink,), (os.mkdir, root / "e"),
                (os.rename, file, root / "b"), (os.link, file, root / "b"), (os.symlink, "a", root / "b"),
                (os.chmod, file, 0o600), (os.truncate, file, 0), (os.setxattr, file, "user.a", b"1"),
                (one.repo().act, branch, "commit", {"message": "m", "allow_empty": True}), (os.rmdir, root),
            ]  # fmt: skip
            assert [errno_of(*attempt) for attempt in attempts] == [errno.EROFS] * len(attempts)
            assert one.repo().files(branch) == {"d/a": b"1"}
        with pytest.raises(ProtectedBranch):
            one.call("delete_branch", "hr/@release-1", force=True)
        with pytest.raises(ProtectedBranch):
            one.call("import", "hr/@main", url=str(tmp_path / "source"))
    assert repo.head() == head

    configure(mount, "")
    eventually(lambda: os.access(other / "hr/@main/d/a", os.W_OK))
    other.repo().commit_files("main", {"d/a": "2"})


def test_it_changes_by_merge_revert_and_rollback_to_its_own_states(lake_repo):
    lake_repo.configure(PROTECTED)
    unchecked = lake_repo.commit_files("work", {"a": "draft"})
    lake_repo.commit_files("work", {"a": "1"})
    first = lake_repo.merge("work")
    lake_repo.commit_files("work", {"a": "2"})
    second = lake_repo.merge("work")
    lake_repo.act("main", "revert", second)
    assert lake_repo.files() == {"a": b"1"}
    lake_repo.act("main", "rollback", second)
    assert lake_repo.files() == {"a": b"2"}
    # It is an ancestor, but main itself was never there.
    assert errno_of(lake_repo.act, "main", "rollback", unchecked) == errno.EROFS
    assert lake_repo.query("main", "result")["error"] == "protected_branch"
    lake_repo.act("main", "rollback", first)
    assert lake_repo.files() == {"a": b"1"}


def test_changes_staged_before_protection_can_be_moved_aside(lake_repo):
    lake_repo.write("main", {"a": "1"})
    lake_repo.configure(PROTECTED)
    assert errno_of(lake_repo.commit, "main") == errno.EROFS
    assert (
        errno_of(lake_repo.act, "main", "branch", {"name": "release-2", "with_staged": True}) == errno.EROFS
    )
    lake_repo.act("main", "branch", {"name": "work", "with_staged": True})
    assert (lake_repo.files("main"), lake_repo.files("work")) == ({}, {"a": b"1"})


@pytest.mark.slow
def test_settings_of_a_later_version_stop_writes_until_they_are_replaced(mount, repo, configure, tmp_path):
    repo.commit_files("main", {"a": "1"})
    with Store(open_storage(mount.store), tmp_path / "scratch") as store:
        store.repo("hr").append("later@host", lambda _: [Configured("retention = 7")])
    repo.head()
    assert errno_of((repo / "@main/b").touch) == errno.EROFS
    assert repo.files() == {"a": b"1"}
    configure(mount, "")
    repo.commit_files("main", {"b": "1"})
