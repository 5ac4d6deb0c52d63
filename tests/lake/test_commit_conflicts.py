"""A commit on a branch that another machine has moved."""

import pytest


@pytest.fixture
def hr(lake_repo):
    lake_repo.commit_files("main", {"a": "0", "d/b": "0", "d/c": "0"})
    return lake_repo


@pytest.fixture
def other(hr, lakes):
    return lakes()


@pytest.fixture
def there(other):
    """The repo `hr`, as the other machine has it."""
    return other.repo()


@pytest.mark.parametrize("caught_up", [False, True])
def test_a_commit_lands_on_the_new_head_if_the_paths_differ(hr, there, caught_up):
    there.write("main", {"d/b": "mine", "same": "1"})
    theirs = hr.commit_files("main", {"a": None, "d/c": "theirs", "same": "1"})
    if caught_up:
        assert there.head() == theirs and there.status() == {"d/b": "modified"}
    made = there.commit("main")
    assert there.query("main", "log")["commits"][0]["parents"] == [theirs]
    assert hr.files(made) == there.files() == {"d/b": b"mine", "d/c": b"theirs", "same": b"1"}


CLASHES = {
    "both modify": ({"a": "mine"}, {"a": "theirs"}, "a"),
    "both add": ({"new": "mine"}, {"new": "theirs"}, "new"),
    "we remove": ({"a": None}, {"a": "theirs"}, "a"),
    "they remove": ({"a": "mine"}, {"a": None}, "a"),
    "our directory": ({"new/x": "mine"}, {"new": "theirs"}, "new"),
    "their directory": ({"new": "mine"}, {"new/x": "theirs"}, "new"),
}


@pytest.mark.parametrize("caught_up", [False, True])
@pytest.mark.parametrize("clash", CLASHES)
@pytest.mark.slow
def test_a_clashing_commit_fails_and_with_staged_is_the_way_out(hr, there, caught_up, clash):
    mine, theirs, path = CLASHES[clash]
    base = there.head()
    there.write("main", {**mine, "d/b": "mine"})
    staged = there.files()
    head = hr.commit_files("main", theirs)
    if caught_up:
        assert there.head() == head
    for _ in range(2):
        result = there.attempt("main", "commit", "Mine")
        assert (result["errno"], result["error"], result["conflicts"]) == ("EBUSY", "commit_conflict", [path])
    assert (there.head(), there.files()) == (head, staged)

    assert there.act("main", "branch", {"name": "mine", "with_staged": True}) == base
    assert (there.files(), there.status()) == (hr.files(), {})
    assert there.files(there.commit("mine")) == staged
    assert there.attempt("main", "merge", "mine")["conflicts"] == [path]


def test_a_clash_leaves_other_paths_free_and_ends_with_a_reset(hr, there):
    there.write("main", {"a": "mine", "d/b": "mine", "new": "mine"})
    hr.commit_files("main", {"a": "theirs"})
    there.call("commit", "@main/d", message="Only d")
    assert there.attempt("main", "commit", "m")["conflicts"] == ["a"]
    there.act("main", "reset", "a")
    there.write("main", {"a": "theirs, then mine"})
    assert there.files(there.commit("main")) == {
        "a": b"theirs, then mine",
        "d/b": b"mine",
        "d/c": b"0",
        "new": b"mine",
    }


def test_a_clash_ends_once_a_commit_finds_their_version_staged(hr, there):
    there.write("main", {"a": "mine"})
    hr.commit_files("main", {"a": "theirs"})
    there.head()
    there.write("main", {"a": "theirs"})
    there.commit("main", if_changed=True)
    assert there.files(there.commit_files("main", {"a": "theirs, then mine"}))["a"] == b"theirs, then mine"


@pytest.mark.parametrize("caught_up", [False, True])
def test_staged_attributes_of_directories_clash_as_in_a_merge(hr, there, caught_up):
    for repo, owner in (there, b"mine"), (hr, b"theirs"):
        (repo / "@main/new").mkdir()
        (repo / "@main/new").set_xattr("user.owner", owner)
    (there / "@main/d").set_xattr("user.owner", b"mine")
    (hr / "@main/d").remove(recursive=True)
    hr.commit("main")
    if caught_up:
        there.head()
    assert there.attempt("main", "commit", "m")["conflicts"] == ["d", "new"]
    there.act("main", "branch", {"name": "mine", "with_staged": True})
    assert [(there / "@mine" / name).get_xattr("user.owner") for name in ("d", "new")] == [b"mine"] * 2


def test_staged_changes_and_their_clashes_survive_a_restart(hr, there, other):
    there.write("main", {"a": "mine", "d/b": "mine", "d/c": None})
    hr.commit_files("main", {"a": "theirs"})
    there.head()
    other.close()
    hr.commit_files("main", {"d/b": "theirs", "new": "theirs"})
    other.start()
    assert there.files() == {"a": b"mine", "d/b": b"mine", "new": b"theirs"}
    assert there.attempt("main", "commit", "m")["conflicts"] == ["a", "d/b"]
