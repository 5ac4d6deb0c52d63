"""lakefuse with parts of Linux taken away."""

import errno
import fcntl
import os
import re

import pytest

from lakefuse.platform import disk
from tests.support.commands import lakefuse
from tests.support.systems import NO_LINUX, limit_addresses, python


def test_the_support_takes_linux_away():
    program = """if True:
        import ctypes, os
        print(os.path.exists("/proc/self"), hasattr(os, "getxattr"), hasattr(ctypes.CDLL(None), "prctl"))
    """
    assert python(program, env=NO_LINUX).stdout == "False False False\n"


@pytest.mark.slow
def test_every_module_but_the_mount_imports_without_linux():
    program = """if True:
        import importlib, pathlib, lakefuse
        root = pathlib.Path(lakefuse.__file__).parent
        names = [".".join(file.relative_to(root).with_suffix("").parts) for file in root.rglob("*.py")]
        scripts, slow = ("__main__", "demo.samples."), ("anchors.eth", "workers.cluster", "storage.az")
        for name in names:
            if not name.startswith(("mount.", *scripts, *slow)):
                importlib.import_module(f"lakefuse.{name}".removesuffix(".__init__"))
        print(len(names))
    """
    assert int(python(program, env=NO_LINUX).stdout) > 100


@pytest.mark.slow
def test_a_mount_and_get_fit_in_four_gibibytes_of_addresses(mounts, tmp_path, noise):
    mount, data = mounts(), noise(20 << 20)
    mount.unmount()
    lakefuse("mount", mount.store, mount.path, "--state", mount.state, preexec_fn=limit_addresses)
    mount.pid = mount.call("daemon")["pid"]
    mount.repo().commit_files("main", {"big": data})
    out = tmp_path / "out"
    lakefuse("get", mount.store, "hr/@main", out, preexec_fn=limit_addresses)
    assert (out / "big").read_bytes() == data


@pytest.mark.parametrize(
    ("refusal", "calls"), [(None, ["full"]), (errno.ENOTSUP, ["full", "fsync"]), (errno.EIO, None)]
)
def test_a_sync_flushes_the_drive_where_fsync_does_not(monkeypatch, tmp_path, refusal, calls):
    made = []

    def control(descriptor, command):
        made.append({51: "full"}[command])
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: made.append("fsync"))
    if calls is None:
        with pytest.raises(OSError, match="Input/output"):
            disk.sync_path(tmp_path)
    else:
        disk.sync_path(tmp_path)
        assert made == calls


def test_room_is_reserved_without_fallocate(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "posix_fallocate")
    (file := tmp_path / "log").write_bytes(b"kept")
    with open(file, "r+b") as log:
        disk.reserve(log.fileno(), 0, 3_000_000)
    assert file.read_bytes() == b"kept".ljust(3_000_000, b"\0")
    assert file.stat().st_blocks * 512 >= 3_000_000


@pytest.mark.parametrize("command", [("run", "--", "true"), ("mount", "store", "."), ("worker", ".")])
@pytest.mark.slow
def test_what_needs_linux_says_so(tmp_path, command):
    done = lakefuse(*command, env=NO_LINUX, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert re.search("needs Linux|has no /dev/fuse|not in a mounted lake", done.stderr)


WORK = """
import sys
from pathlib import Path
import lakefuse
from lakefuse.lake.opening import open_lake
from lakefuse.lake.options import Options
from lakefuse.session import call
from lakefuse.session.in_process import InProcess

top = Path(sys.argv[1])
(top / "source").mkdir()
(top / "source/x").write_text("imported")
options = Options(str(top / "store"), state=top / "state")
with open_lake(options) as lake:
    session = InProcess(lake)
    files, repo = session.files, session.place("hr")
    files.mkdir("hr")
    call(repo, "config", {"settings": '[[check]]\\nname = "ids"\\npaths = "*.csv"\\nunique = ["id"]'})
    files.mkdir("hr/@work")
    files.write_bytes("hr/@work/staff.csv", b"id,pay\\n1,10\\n")
    files.set_xattr("hr/@work/staff.csv", "user.note", b"kept")
    files.write_bytes("hr/@work/big", bytes(range(256)) * 40_000)
    call(session.place("hr/@work/in"), "import", {"url": str(top / "source"), "copy": True})
with open_lake(options) as lake:
    session = InProcess(lake)
    main, work = (lakefuse.Ref(session.place(f"hr/@{one}")) for one in ("main", "work"))
    repo = session.place("hr")
    work.commit("Add staff")
    main.merge(work)
    print(main.blame("staff.csv").message, main.lineage("staff.csv")["versions"][0]["description"], sep="\\n")
    call(repo, "gc")
    print(call(repo, "fsck", {"read_data": True})["ok"])
"""


@pytest.mark.slow
def test_a_lake_works_without_linux(tmp_path):
    done = python(WORK, tmp_path, env=NO_LINUX, preexec_fn=limit_addresses)
    assert (done.stdout.splitlines(), done.stderr) == (["Add staff", "2 columns, 1 row", "True"], "")
    out, dataset = tmp_path / "out", "hr/staff.csv"
    done = lakefuse("get", tmp_path / "store", "hr/@main", out, env=NO_LINUX)
    assert "the xattr 'user.note' was left out" in done.stderr
    assert (out / "big").read_bytes() == bytes(range(256)) * 40_000
    assert (out / "in/x").read_text() == "imported"
    lakefuse(
        "anchor", "lakefuse://hr/@main/staff.csv", env={**NO_LINUX, "LAKEFUSE_STORE": str(tmp_path / "store")}
    )
    assert "verified" in lakefuse("verify", "--store", tmp_path / "store", dataset, env=NO_LINUX).stdout
