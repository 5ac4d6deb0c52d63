import errno
import os
import threading

import pytest

from lakefuse.api import Ref
from lakefuse.blocking import never_waiting
from lakefuse.caller import Caller
from lakefuse.errors import LakeError
from lakefuse.fs.files import Files
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.session import call
from lakefuse.session.in_process import InProcess


@pytest.fixture
def session(tmp_path):
    with Lake(Options(str(tmp_path / "store"), state=tmp_path / "state")) as lake:
        session = InProcess(lake)
        session.files.mkdir("hr")
        yield session


def errno_of(step, *arguments):
    try:
        step(*arguments)
    except (LakeError, OSError) as error:
        return error.errno
    return 0


def test_what_is_written_is_committed_and_read_back_at_the_commit(session):
    files = session.files
    files.write_bytes("hr/@main/raw/a.csv", b"one")
    with files.open("hr/@main/raw/a.csv", "ab") as file:
        file.write(b" two")
    Ref(session.place("hr/@main")).commit("Add a")
    files.write_bytes("hr/@main/raw/a.csv", b"three")
    files.write_bytes("hr/@main/.lakefuse/commit", b"Change a\n")
    assert files.read_bytes("hr/@main~1/raw/a.csv") == b"one two"
    assert files.read_bytes("hr/@main/raw/a.csv") == b"three"
    assert b"Change a" in files.get_xattr("hr/@main/raw/a.csv", "user.lakefuse.blame")
    assert [one.name for one in files.list("hr")] == ["@main", "history"]
    last = list(files.list("hr/history/main"))[-1].name
    assert files.read_bytes(f"hr/history/main/{last}/raw/a.csv") == b"three"


def test_a_listing_is_in_order_from_a_name_and_leaves_nothing_in_memory(session):
    names = [f"{number:04}" for number in range(600)]
    for name in names[::2]:
        session.files.write_bytes(f"hr/@main/d/{name}", b"")
    call(session.place("hr/@main"), "commit", {"message": "Half"})
    held = len(session.lake.staging.shared.inodes)
    assert len(list(session.files.list("hr/@main/d"))) == 300
    assert len(session.lake.staging.shared.inodes) <= held
    for name in names[1::2]:
        session.files.write_bytes(f"hr/@main/d/{name}", b"")
    assert [one.name for one in session.files.list("hr/@main/d", after="0100")] == names[101:]


@pytest.mark.parametrize(
    ("ours", "theirs", "paths"),
    [
        ("read_bytes", open, ["d"]),
        ("read_bytes", open, ["f/below"]),
        ("read_bytes", open, ["missing"]),
        ("read_bytes", open, ["loop"]),
        ("read_bytes", open, ["d/up"]),
        ("read_bytes", open, ["x" * 256]),
        ("mkdir", os.mkdir, ["f"]),
        ("mkdir", os.mkdir, ["missing/below"]),
        ("remove", os.rmdir, ["d"]),
        ("readlink", os.readlink, ["f"]),
        ("rename", os.rename, ["d", "d/inner"]),
        ("rename", os.rename, ["f", "d"]),
        ("rename", os.rename, ["d", "f"]),
        ("rename", os.rename, ["f", "d/g"]),
    ],
)
def test_a_call_ends_as_it_does_on_a_disk(session, tmp_path, ours, theirs, paths):
    files, disk = session.files, tmp_path / "disk"
    (disk / "d").mkdir(parents=True)
    (disk / "f").touch()
    files.mkdir("hr/@main/d")
    files.write_bytes("hr/@main/f", b"")
    for target, name in (("loop", "loop"), ("../f", "d/up")):
        os.symlink(target, disk / name)
        files.symlink(target, f"hr/@main/{name}")
    expected = errno_of(theirs, *(disk / path for path in paths))
    assert errno_of(getattr(files, ours), *(f"hr/@main/{path}" for path in paths)) == expected


def test_a_named_user_is_bound_by_modes_and_rules(session):
    owner, etl = session.files, Files(session.lake, Caller.named("etl", ["data-eng"]))
    for path in ("open/a", "secret/a", "ours/a", "shut/a"):
        owner.write_bytes(f"hr/@main/{path}", b"1")
    owner.set_attributes("hr/@main/shut", mode=0o700)
    rules = '[[access]]\npaths = "secret/**"\nread = []\n'
    rules += '[[access]]\npaths = "ours/**"\nread = ["group:data-eng"]\n'
    call(session.place("hr"), "config", {"settings": rules})
    read = {
        path: errno_of(etl.read_bytes, f"hr/@main/{path}/a") for path in ("open", "secret", "ours", "shut")
    }
    assert read == {"open": 0, "secret": errno.EACCES, "ours": 0, "shut": errno.EACCES}
    # Nothing is ever owned by a user with no account, so modes bind one only where they make a path private.
    expected = read | {"ours": errno.EACCES}
    assert {path: errno_of(etl.write_bytes, f"hr/@main/{path}/a", b"2") for path in read} == expected
    assert errno_of(lambda: etl.set_attributes("hr/@main/open/a", mode=0o666)) == errno.EPERM
    assert not session.lake.guard.is_owner(Caller.named("root").uid)


def test_a_call_on_an_event_loop_lets_go_of_its_nodes_though_their_lock_is_taken(session):
    files, taken = session.files, threading.Event()
    files.write_bytes("hr/@main/raw/a.csv", b"one")

    def hold(lock):
        with lock:
            taken.set()
            threading.Event().wait(0.05)

    def step(at):
        threading.Thread(target=hold, args=[at.node.workspace.lock]).start()
        taken.wait()
        return at.node

    with never_waiting():
        node = files._at("hr/@main/raw/a.csv", step)
    assert (node.lookups, node.parent.lookups) == (0, 0)
