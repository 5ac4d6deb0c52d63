"""A shared write that comes while an action is under way. The result is that of one after the other."""

import pytest

from lakefuse.errors import FileError, LakeError, NotFound
from lakefuse.fs.shared import require_absent
from tests.support.sharing import begin, edit, finish, interrupted, put, writing

BASE = {"old": b"1", "dir/kept": b"2"}


@pytest.fixture(params=["share", "commit", "transaction", "merge", "rollback"])
def add_new(request, here, there):
    """A call with which `there` adds dir/new to work, a branch that has a shared log."""
    files = {"dir/new": "action"}
    if request.param == "rollback":
        earlier = there.commit_files("work", files)
        (there / "@work/dir/new").unlink()
        there.commit("work")
    put(here, "work", {"other": "3"})
    there.head("work")
    if request.param == "transaction":
        ref = begin(there, "work", buffered=False).ref
        put(there, ref, files)
        return lambda: finish(there, ref)
    if request.param == "merge":
        there.commit_files("main", files)
        return lambda: there.act("work", "merge", "main")
    if request.param == "rollback":
        return lambda: there.act("work", "rollback", earlier)
    there.write("work", files)
    return lambda: there.act("work", request.param, "." if request.param == "share" else "Add")


def racing(action, there, write, moment):
    """Whether the action succeeds, when `write` runs just before its first request for such a key."""
    with interrupted(there, "create", moment, before=write):
        try:
            action()
        except LakeError as error:
            assert error.code in ("commit_conflict", "staged_changes")
            return False
    return True


@pytest.mark.parametrize("moment", ["/shared/", "/journal/"])
def test_a_directory_that_was_moved_meanwhile_does_not_take_the_new_file(
    add_new, here, there, machine, moment
):
    assert racing(add_new, there, lambda: edit(here, "work", lambda one: one.move(b"dir", b"to")), moment)
    assert machine().files("work") == {"old": b"1", "other": b"3", "to/kept": b"2", "dir/new": b"action"}


@pytest.mark.parametrize("moment", ["/shared/", "/journal/"])
@pytest.mark.parametrize("path", ["dir/new", "dir/new/below"])
def test_an_action_does_not_succeed_under_a_write_that_it_never_saw(
    add_new, here, there, machine, moment, path
):
    assert not racing(add_new, there, lambda: put(here, "work", {path: "write"}), moment)
    assert machine().files("work") == BASE | {"other": b"3", path: b"write"}


@pytest.mark.parametrize("moment", ["/shared/", "/journal/"])
def test_a_write_elsewhere_stops_nothing_and_is_kept(add_new, here, there, machine, moment):
    assert racing(add_new, there, lambda: put(here, "work", {"dir/beside": "4"}), moment)
    assert machine().files("work") == BASE | {"other": b"3", "dir/new": b"action", "dir/beside": b"4"}


def test_an_exclusive_create_that_an_action_overtakes_fails(add_new, here, machine):
    with writing(here, "work") as write, interrupted(here, "create", "/shared/", before=add_new):
        entry = write.file(b"write")

        def create(draft):
            require_absent(draft.find(b"dir/new"))
            draft.put(b"dir/new", entry)

        with pytest.raises(FileError, match="exists"):
            write.apply(create, conditional=True)
    assert machine().files("work")["dir/new"] == b"action"


@pytest.mark.parametrize("action", ["write", "commit", "transaction"])
def test_nothing_is_acknowledged_in_a_repo_whose_name_another_has_taken(here, there, machine, action):
    ref = begin(there, "work").ref
    put(there, ref, {"load": "3"})
    put(there, "work", {"early": "4"})
    here.call("delete_repo")
    machine()
    with pytest.raises(NotFound, match="the repo hr"):
        if action == "write":
            put(there, "work", {"late": "5"})
        else:
            there.commit("work") if action == "commit" else finish(there, ref)


def test_a_write_that_sleeps_while_its_branch_is_made_anew_lands_there_once(here, there, machine):
    def make_anew():
        here.call("delete_branch", "@work", force=True)
        (here / "@work").mkdir()

    put(there, "work", {"early": "3"})
    with interrupted(there, "create", "/shared/", before=make_anew):
        put(there, "work", {"late": "4"})
    assert machine().files("work") == BASE | {"late": b"4"}
