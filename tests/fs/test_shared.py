"""The calls on paths, with their changes kept in the store."""

import errno

import pytest
from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import LakeError
from lakefuse.fs.shared import SharedFiles


@pytest.fixture
def machines(lakes):
    one = SharedFiles(lakes().opened)
    one.mkdir("hr")
    return one, SharedFiles(lakes().opened)


def refusal(step, *arguments):
    with pytest.raises(LakeError) as raised:
        step(*arguments)
    return raised.value.errno


def alter(files, path, **fields):
    with files.changing(path) as (write, inner):
        write.apply(lambda draft: draft.put(inner, replace(draft.find(inner), **fields)))


def test_a_file_is_shared_whole_when_it_is_closed(machines):
    one, other = machines
    with one.open("hr/@main/new/a", "wb") as file:
        file.write(b"half")
        assert not other.exists("hr/@main/new")
    alter(one, "hr/@main/new/a", mode=0o100600, xattrs=((b"user.k", b"v"),))
    one.symlink("new/a", "hr/@main/link")
    one.write_bytes("hr/@main/link", b"whole")
    found = other.stat("hr/@main/new/a")
    assert (found.mode, found.xattrs) == (0o100600, ((b"user.k", b"v"),))
    assert other.read_bytes("hr/@main/new/a") == b"whole"


def test_of_two_exclusive_writers_only_the_first_to_close_wins(machines):
    first, second = (files.open("hr/@main/lock", "xb") for files in machines)
    first.write(b"1")
    second.write(b"2")
    first.close()
    with pytest.raises(FileExistsError):
        second.close()
    assert machines[1].read_bytes("hr/@main/lock") == b"1"


def test_a_named_user_copies_only_what_they_may_read_to_where_they_may_write(machines):
    owner = machines[0]
    etl = SharedFiles(owner.lake, Caller.named("etl"))
    for name in ("open", "shut", "theirs/a"):
        owner.write_bytes(f"hr/@main/{name}", b"1")
    alter(owner, "hr/@main/shut", mode=0o100600)
    alter(owner, "hr/@main/theirs", mode=0o40700)
    etl.copy("hr/@main/open", "hr/@main/mine/copy")
    etl.rename("hr/@main/mine/copy", "hr/@main/mine/moved")
    assert owner.read_bytes("hr/@main/mine/moved") == b"1"
    assert {
        refusal(etl.copy, "hr/@main/shut", "hr/@main/mine/copy"),
        refusal(etl.copy, "hr/@main/open", "hr/@main/theirs/copy"),
        refusal(etl.write_bytes, "hr/@main/theirs/deep/er", b"2"),
        refusal(etl.write_bytes, "hr/@main/shut", b"2"),
        refusal(etl.remove, "hr/@main/theirs/a"),
    } == {errno.EACCES}
