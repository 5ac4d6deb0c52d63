"""Each action, and each way in which one fails, in all three spellings."""

import errno
import getpass
import os
import socket

import pytest

from lakefuse import api
from lakefuse.errors import InvalidValue
from tests.support.commands import lakefuse, sh
from tests.support.spellings import SPELLINGS, act

pytestmark = pytest.mark.slow

pytest_plugins = ["tests.support.shared"]

every_spelling = pytest.mark.parametrize("spelling", SPELLINGS)


@pytest.fixture
def do(spelling, hr):
    def do(ref, action, value):
        result = act(spelling, hr, ref, action, value)
        assert result["ok"] and result["error"] is None, result
        return result["commit"]

    return do


def newest(repo, ref="main"):
    return repo.query(ref, "log")["commits"][0]


@every_spelling
def test_commit(do, hr):
    first = hr.head()
    hr.write("main", {"a": "1"})
    made = do("main", "commit", "Add a")
    found = newest(hr)
    assert (found["commit"], found["parents"], found["message"]) == (made, [first], "Add a")
    assert (found["author"], found["committer"]) == (
        getpass.getuser(),
        f"{getpass.getuser()}@{socket.gethostname()}",
    )
    assert do("main", "commit", {"message": "Nothing", "if_changed": True}) == made == hr.head()

    fields = {"message": "Two\nlines", "metadata": {"k": "v=w", "é": ""}, "author": "Ann"}
    do("main", "commit", {**fields, "allow_empty": True, "expect": made[:7]})
    assert newest(hr).items() >= {**fields, "committer": found["committer"], "parents": [made]}.items()


@every_spelling
def test_merge(do, hr):
    base = hr.commit_files("main", {"a": "0", "k=1/b": "0", "c": "0"})
    source = hr.commit_files("work", {"new": "1"})
    made = do("main", "merge", "work")
    assert (
        newest(hr).items()
        >= {"commit": made, "parents": [base, source], "message": "Merge work into main"}.items()
    )
    assert do("main", "merge", "work") == made == hr.head()

    hr.commit_files("work", dict.fromkeys(["a", "k=1/b", "c"], "source"))
    head = hr.commit_files("main", dict.fromkeys(["a", "k=1/b", "c"], "dest"))
    hr.write("work", {"left out": "1"})
    fields = {"message": "Take", "metadata": {"k": "v"}}
    choices = {"strategy": "source", "resolve": {"k=1/b": "dest"}}
    do("main", "merge", {"source": "work~0", "expect": head, **choices, **fields})
    assert hr.files() == {"a": b"source", "k=1/b": b"dest", "c": b"source", "new": b"1"}
    assert newest(hr).items() >= fields.items()


@every_spelling
def test_cherry_pick_and_a_dry_run(do, spelling, hr):
    hr.commit_files("work", {"skipped": "1"})
    hr.commit_files("work", {"a": "1"}, "Add a")
    tried = act(spelling, hr, "main", "cherry_pick", {"commit": "work", "dry_run": True})
    assert (tried["changes"], tried["conflicts"], hr.files()) == ([{"path": "a", "change": "added"}], [], {})
    made = do("main", "cherry_pick", "work")
    assert (newest(hr)["commit"], newest(hr)["message"], hr.files()) == (made, "Add a", {"a": b"1"})
    hr.commit_files("work", {"a": "2"})
    tried = act(spelling, hr, "main", "merge", {"source": "work", "squash": True, "dry_run": True})
    assert (tried["changes"], tried["conflicts"]) == ([{"path": "skipped", "change": "added"}], ["a"])


@every_spelling
def test_reset(do, hr):
    hr.commit_files("main", {"a": "0", "d/b": "0", "d/c": "0"})
    hr.write("main", {"a": "1", "d/b": None, "d/c": "1", "e/f": "1"})
    do("main", "reset", "d/b")
    assert hr.status() == {"a": "modified", "d/c": "modified", "e/f": "added"}
    do("main", "reset", {"path": "e"})
    assert hr.files() == {"a": b"1", "d/b": b"0", "d/c": b"1"}
    do("main", "reset", ".")
    assert (hr.files(), hr.status()) == ({"a": b"0", "d/b": b"0", "d/c": b"0"}, {})


@every_spelling
def test_revert_and_rollback(do, hr):
    hr.commit_files("work", {"theirs": "1"})
    added = hr.commit_files("main", {"ours": "1"})
    merged = hr.merge("work")
    later = hr.commit_files("main", {"later": "1"})
    do("main", "revert", merged)
    assert set(hr.files()) == {"ours", "later"}
    made = do("main", "rollback", "main~1")
    assert set(hr.files()) == {"ours", "theirs", "later"}
    made = do("main", "revert", {"commit": merged[:8], "parent": 2, "expect": made})
    assert set(hr.files()) == {"theirs", "later"}
    do("main", "rollback", {"to": added, "expect": made})
    assert set(hr.files()) == {"ours"}
    assert (hr.head("main~4"), newest(hr)["parents"]) == (later, [made])


@every_spelling
def test_branch_and_tag(do, hr):
    old = hr.commit_files("main", {"a": "1"})
    new = hr.commit_files("main", {"a": "2"})
    hr.write("main", {"b": "staged"})
    assert do("main~1", "tag", "v1") == old == do("v1", "branch", "from-tag")
    assert do("main", "tag", {"name": "v2"}) == new == do("main", "branch", {"name": "clean"})
    do("main", "branch", {"name": "moved", "with_staged": True})
    hr.commit_files("main", {"a": "3"})
    assert {name: hr.files(name[1:]) for name in os.listdir(hr) if name != "history"} == {
        "@main": {"a": b"3"},
        "@v1": {"a": b"1"},
        "@from-tag": {"a": b"1"},
        "@v2": {"a": b"2"},
        "@clean": {"a": b"2"},
        "@moved": {"a": b"2", "b": b"staged"},
    }


@pytest.fixture(scope="module")
def troubled(shared_mount, tmp_path_factory):
    repo = shared_mount.repo("troubled")
    repo.commit_files("main", {"a": "0", "b": "0"})
    repo.commit_files("one", {"a": "1"})
    repo.commit_files("two", {"a": "2"})
    repo.commit_files("two", {"a": "3"})
    repo.commit_files("locked", {"b": "1"})
    repo.write("dirty", {"a": "staged"})
    repo.write("checked", {"c": "staged"})
    repo.act("main", "tag", "v1")
    settings = tmp_path_factory.mktemp("settings") / "settings.toml"
    settings.write_text(
        'protected = ["locked"]\n[[check]]\non = "commit"\nbranches = ["checked"]\nmetadata = ["ticket"]\n'
    )
    lakefuse("config", repo, settings)
    return repo


def everything(mount, repo):
    refs = [name[1:] for name in os.listdir(repo) if name != "history"]
    return mount.call("audit", repo.path.name), {
        ref: (repo.files(ref), repo.query(ref, "status")) for ref in refs
    }


FAILURES = [
    ("dirty", "commit", " ", "EINVAL", "invalid_value", "needs a message"),
    ("dirty", "commit", {"message": "m", "expect": "a b~x"}, "EINVAL", "invalid_name", "not a ref"),
    ("main", "branch", "a b", "EINVAL", "invalid_name", "cannot name a branch"),
    ("main", "tag", "x" * 201, "EINVAL", "invalid_name", "200 bytes"),
    ("main", "merge", "main@noon", "EINVAL", "invalid_name", "not a time"),
    ("two", "revert", {"commit": "two", "parent": 2}, "EINVAL", "invalid_value", "no parent number 2"),
    ("main", "merge", "nowhere", "ENOENT", "unknown_ref", "nowhere"),
    ("main", "rollback", "main~9", "ENOENT", "unknown_ref", "main~9"),
    ("dirty", "reset", "nothing", "ENOENT", "not_found", "nothing"),
    (
        "one",
        "merge",
        {"source": "two", "strategy": "dest", "resolve": {"A": "source"}},
        "ENOENT",
        "not_found",
        "A",
    ),
    ("main", "branch", "v1", "EEXIST", "name_taken", "tag 'v1'"),
    ("dirty", "branch", {"name": "one", "with_staged": True}, "EEXIST", "name_taken", "branch 'one'"),
    ("v1", "commit", "m", "EROFS", "read_only", "v1"),
    ("main~0", "merge", "one", "EROFS", "read_only", "main~0"),
    ("locked", "commit", {"message": "m", "allow_empty": True}, "EROFS", "protected_branch", "protected"),
    ("locked", "rollback", "one", "EROFS", "protected_branch", "protected"),
    ("main", "commit", "m", "ENODATA", "nothing_to_commit", "nothing to commit"),
    ("main", "revert", "one", "ENODATA", "nothing_to_commit", "changes nothing"),
    ("one", "merge", "two", "EBUSY", "merge_conflict", "both changed a"),
    ("two", "revert", "two~1", "EBUSY", "merge_conflict", "changed a again"),
    ("main", "merge", "dirty", "EBUSY", "staged_changes", "dirty has staged changes"),
    ("dirty", "merge", "one", "EBUSY", "staged_changes", "in the way: a"),
    ("dirty", "rollback", "main~1", "EBUSY", "staged_changes", "in the way: a"),
    ("dirty", "commit", {"message": "m", "expect": "main~1"}, "EBUSY", "branch_moved", "expected"),
    ("main", "merge", {"source": "one", "expect": "0" * 64}, "EBUSY", "branch_moved", "not at 000"),
    ("one", "revert", {"commit": "one", "expect": "main"}, "EBUSY", "branch_moved", "expected"),
    ("one", "rollback", {"to": "main", "expect": "main"}, "EBUSY", "branch_moved", "expected"),
    ("checked", "commit", "m", "ECANCELED", "check_refused", "ticket"),
]


@every_spelling
def test_a_failure_has_its_errno_and_a_sentence_and_changes_nothing(spelling, shared_mount, troubled):
    before = everything(shared_mount, troubled)
    for ref, action, value, number, code, words in FAILURES:
        result = act(spelling, troubled, ref, action, value)
        assert (result["ok"], result.get("errno", number), result["error"]) == (False, number, code), value
        assert words in result["message"] and result["hint"] and result["commit"] is None, result
        assert result["conflicts"] == (["a"] if code == "merge_conflict" or "in the way" in words else [])
        plain = (troubled / f"@{ref}/.lakefuse/result").read_text()
        assert plain.startswith(f"error: {result['message']}\n") and plain.endswith(
            f"hint: {result['hint']}\n"
        )
    assert everything(shared_mount, troubled) == before


MALFORMED = [
    ("commit", '{"message": "m"', "JSON"),
    ("commit", '{"message": "m"} and more', "JSON"),
    ("commit", {"mesage": "m"}, "unknown field `mesage`"),
    ("commit", {"message": "m", "metadata": {"rows": 40}}, "Expected `str`"),
    ("commit", {"message": "m", "metadata": {"": "v"}}, "cannot be empty"),
    ("commit", {"message": "m\0"}, "NUL"),
    ("commit", b"m\0", "NUL"),
    ("commit", b"caf\xe9", "UTF-8"),
    ("merge", {}, "source"),
    ("merge", {"source": "one", "strategy": "ours"}, "ours"),
    ("merge", "", "not a ref"),
    ("reset", "", "path"),
    ("reset", "../@main", "not a path within a ref"),
]


@pytest.mark.parametrize("spelling", ["file", "xattr"])
def test_a_malformed_value_is_explained(spelling, shared_mount, troubled):
    before = everything(shared_mount, troubled)
    for action, value, words in MALFORMED:
        result = act(spelling, troubled, "dirty", action, value)
        assert result["errno"] == "EINVAL" and words in result["message"] and result["hint"], result
    assert everything(shared_mount, troubled) == before


def test_an_oversized_value_is_refused_however_its_writer_cuts_it_up(hr):
    hr.write("main", {"a": "1"})
    for spelling in ("file", "command"):
        result = act(spelling, hr, "main", "commit", "m" * 70_000)
        assert result["error"] == "invalid_value" and "65536" in result["message"]
    # The size of bash's buffer depends on where it first wrote.
    for start in ("", "echo > /dev/null;"):
        script = f'{start} echo "$TEXT" > {hr}/@main/.lakefuse/commit'
        assert sh(script, env={"TEXT": "m" * 70_000}, check=False).returncode == 1
        assert "65536" in (hr / "@main/.lakefuse/result").read_text()
    assert hr.status() == {"a": "added"}
    assert act("xattr", hr, "main", "commit", "m" * 65_536)["ok"]


def test_one_open_runs_one_action(hr):
    with open(hr / "@main/.lakefuse/commit", "wb", buffering=0) as control:
        control.write(b'{"message": "Once", "allow_empty": true}')
        assert newest(hr)["message"] == "Once"
        with pytest.raises(OSError) as refusal:
            control.write(b'{"message": "Twice", "allow_empty": true}')
    assert (refusal.value.errno, newest(hr)["message"]) == (errno.EINVAL, "Once")
    assert sh(f"echo Nothing > {hr}/@main/.lakefuse/commit || exit 7", check=False).returncode == 7


@pytest.mark.parametrize("name", ["comit", "blame", "result", "commit.json", "audit", ""])
def test_no_other_name_is_an_action(hr, name):
    assert act("xattr", hr, "main", name, "x")["errno"] == "EINVAL"


def test_a_commit_aimed_at_a_path_takes_only_that(hr):
    hr.commit_files("main", {"gone": "0", "d/old": "0"})
    hr.write("main", {"gone": None, "d/old": "1", "d/e/a": "1", "d/e/b": "1", "dd": "1"})
    os.setxattr(hr / "@main/d/e/a", "user.lakefuse.commit", b"One file")
    assert hr.files("main~0") == {"gone": b"0", "d/old": b"0", "d/e/a": b"1"}
    lakefuse("commit", hr / "@main/gone", "-m", "A removal")
    lakefuse("commit", "./", "-m", "A directory", cwd=hr / "@main/d")
    assert hr.status() == {"dd": "added"}
    assert (
        "nothing to commit on main in d" in lakefuse("commit", hr / "@main/d", "-m", "m", check=False).stderr
    )
    with pytest.raises(OSError) as refusal:
        os.setxattr(hr / "@main/d", "user.lakefuse.rollback", b"main~1")
    assert refusal.value.errno == errno.EINVAL


def test_a_read_only_mount_refuses_every_action(shared_mounts, hr):
    hr.commit_files("work", {"a": "1"})
    repo = shared_mounts("--read-only").repo(hr.path.name)
    values = {"commit": "m", "merge": "work", "reset": ".", "revert": "work", "rollback": "work", "tag": "t"}
    for action, value in {**values, "branch": "b"}.items():
        with pytest.raises(OSError) as refusal:
            repo.act("main", action, value)
        assert refusal.value.errno == errno.EROFS
    assert "read-only" in lakefuse("merge", repo / "@work", repo / "@main", check=False).stderr
    assert repo.blame("work", "a")["commit"] == hr.head("work")


def test_a_store_that_fails_gives_eio_and_keeps_what_is_staged(mount, repo):
    repo.write("main", {"a": "1"})
    mount.store.rename(away := mount.store.with_name("away"))
    mount.store.touch()
    for spelling in SPELLINGS:
        result = act(spelling, repo, "main", "commit", "m")
        assert (result.get("errno", "EIO"), result["error"]) == ("EIO", "store_error")
    mount.store.unlink()
    away.rename(mount.store)
    assert repo.files(repo.commit("main")) == {"a": b"1"}


@pytest.mark.parametrize(("action", "value"), [("commit", b"Only b"), ("reset", b".")])
def test_an_xattr_on_a_hard_link_does_not_act_on_its_other_name(hr, action, value):
    hr.write("main", {"a": "1"})
    os.link(hr / "@main/a", hr / "@main/b")
    with pytest.raises(OSError) as refusal:
        os.setxattr(hr / "@main/b", f"user.lakefuse.{action}", value)
    assert refusal.value.errno == errno.EINVAL and "hard links" in hr.query("main", "result")["message"]
    assert hr.status() == {"a": "added", "b": "added"}


def test_python_does_not_take_an_empty_path_for_the_whole_branch_to_reset(hr):
    hr.write("main", {"a": "1"})
    with pytest.raises(InvalidValue):
        api.ref(hr / "@main").reset("")
    assert hr.status() == {"a": "added"}


@pytest.mark.parametrize("way", ["typo/..", "a/..", "d/../typo/../.", "typo/../d"])
def test_a_path_that_the_kernel_would_not_follow_resets_nothing(hr, way):
    hr.write("main", {"a": "1", "d/b": "1"})
    assert not os.path.exists(f"{hr}/@main/{way}")
    assert "does not exist" in lakefuse("reset", f"{hr}/@main/{way}", check=False).stderr
    assert hr.status() == {"a": "added", "d/b": "added"}
    lakefuse("reset", f"{hr}/@main/d/../a")
    assert hr.status() == {"d/b": "added"}
