import os
import shutil
import subprocess
import threading

from lakefuse.platform import procfs


def test_a_name_with_brackets_and_spaces_does_not_shift_the_fields(tmp_path):
    program = shutil.copy(shutil.which("sh"), tmp_path / "a) S 1 (b")
    with open(tmp_path / "log", "a") as log:
        child = subprocess.Popen(
            [program, "-c", "echo; read x", ""],
            cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, process_group=0,
        )  # fmt: skip
    with child:
        child.stdout.readline()
        facts = procfs.facts(child.pid)
        view = procfs.view(facts)
    assert (facts.name, facts.parent, facts.group) == (b"a) S 1 (b", os.getpid(), child.pid)
    assert view.argv == (os.fsencode(program), b"-c", b"echo; read x", b"")
    assert (view.directory, view.streams[2], view.appends[2]) == (
        bytes(tmp_path),
        bytes(tmp_path / "log"),
        True,
    )
    assert procfs.facts(child.pid) is None


def test_a_blocked_read_is_given_up_and_does_not_hold_up_the_next():
    unblocked = threading.Event()
    with (held := threading.Condition()):
        assert procfs.read_within(0.01, unblocked.wait, held) is None
        assert procfs.read_within(60, lambda: 7, held) == 7
    unblocked.set()
