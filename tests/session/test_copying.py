"""`cp`, `mv`, `rm`, `ls`, `cat` and `prefetch`. The expected trees are what the disk holds."""

import os
import random
import subprocess

import pytest
from click.testing import CliRunner

from lakefuse.cli.main import lakefuse
from lakefuse.session import copying, ends
from tests.support.urls import WORK, command, command_json, requests


@pytest.fixture
def exports(tmp_path):
    top, generator = tmp_path / "exports", random.Random(1)
    (top / "deep/er").mkdir(parents=True)
    (top / "empty").mkdir()
    for name, size in ((b"a.csv", 10), (b"deep/big", 1 << 20), (b"deep/er/caf\xe9 1?", 5), (b"zero", 0)):
        (top / os.fsdecode(name)).write_bytes(generator.randbytes(size))
    (top / "a.csv").chmod(0o755)
    (top / "link").symlink_to("deep/big")
    return top


def assert_same(one, other):
    done = subprocess.run(["diff", "-r", "--no-dereference", one, other], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")
    assert os.access(other / "a.csv", os.X_OK) == os.access(one / "a.csv", os.X_OK)


@pytest.mark.slow
def test_a_directory_goes_up_and_comes_back_and_what_matches_is_skipped(work, exports, tmp_path):
    assert command_json("cp", "-r", exports, f"{WORK}/raw")["files"] == 5
    before = (exports / "a.csv").stat()
    (exports / "a.csv").write_bytes(b"same size!")
    os.utime(exports / "a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    (exports / "zero").unlink()
    again = command_json("cp", "-r", exports, f"{WORK}/raw")
    assert (again["files"], again["skipped"], again["removed"]) == (1, 3, 0)
    assert command_json("cp", "-r", "--delete", exports, f"{WORK}/raw")["removed"] == 1
    command("cp", "-r", f"{WORK}/raw", tmp_path / "back")
    assert_same(exports, tmp_path / "back")
    assert command_json("cp", "-r", f"{WORK}/raw", tmp_path / "back")["skipped"] == 4


def test_a_copy_that_was_cut_short_resumes(work, exports, monkeypatch):
    def cut_at_the_link(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ends, "_BATCH_SECONDS", 0)
        patch.setattr(ends._Upload, "symlink", cut_at_the_link)
        command("cp", "-r", exports, f"{WORK}/raw", status=1)
    resumed = command_json("cp", "-r", exports, f"{WORK}/raw")
    assert (resumed["skipped"], resumed["files"]) == (3, 2)


def test_within_a_repo_no_content_moves(work, exports, tmp_path):
    command("cp", "-r", exports, f"{WORK}/raw")
    before = requests()
    command("cp", "-r", f"{WORK}/raw", "lakefuse://hr/@main/copy")
    command("mv", f"{WORK}/raw", f"{WORK}/new/place")
    command("mv", f"{WORK}/new/place", "lakefuse://hr/@main/")
    assert all(requests()[kind] - before[kind] < 100_000 for kind in ("bytes_read", "bytes_written"))
    assert command_json("ls", f"{WORK}/new")["entries"] == []
    command("commit", "lakefuse://hr/@main", "-m", "Copy")
    for name in ("copy", "place"):
        command("get", tmp_path / "store", f"hr/@main/{name}", tmp_path / name)
        assert_same(exports, tmp_path / name)


def test_a_file_goes_into_a_directory_as_in_a_shell(work, exports, tmp_path):
    command("cp", exports / "a.csv", WORK)
    command("cp", exports / "link", f"{WORK}/new/")
    command("mv", f"{WORK}/a.csv", tmp_path)
    assert (tmp_path / "a.csv").read_bytes() == (exports / "a.csv").read_bytes()
    assert command("cat", f"{WORK}/new/link").stdout_bytes == (exports / "deep/big").read_bytes()
    listed = [(one["name"], one["kind"], one["size"]) for one in command_json("ls", "-r", WORK)["entries"]]
    assert listed == [("new", "directory", None), ("new/link", "file", 1 << 20)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cp", f"{WORK}/d", f"{WORK}/e"], "copy it with -r"),
        (["cp", "-r", f"{WORK}/d", f"{WORK}/d/inner"], "overlap"),
        (["cp", "-r", "--delete", f"{WORK}/d", WORK], "overlap"),
        (["cp", "-r", f"{WORK}/d", f"{WORK}/f"], "is not a directory"),
        (["cp", f"{WORK}/missing", f"{WORK}/e"], "lakefuse://hr/@work/missing: No such file"),
        (["cp", f"{WORK}/f", "lakefuse://hr"], "is not in a ref"),
        (["mv", f"{WORK}/d", f"{WORK}/d/inner"], "Invalid argument"),
        (["mv", f"{WORK}/f", "lakefuse://hr/@work~0/f"], "read-only"),
        (["mv", "lakefuse://hr/@work/d", "s3://bucket/d"], "s3:// is neither a local path"),
        (["mv", f"{WORK}/f", "lakefuse://hr/@wrok"], "no branch, tag or commit 'wrok'"),
        (["cp", "-", f"{WORK}/new/"], "standard input has no name"),
        (["cp", "/dev/null", f"{WORK}/f"], "pipe it to"),
        (["rm", "-r", "lakefuse://"], "is a whole lake"),
        (["rm", f"{WORK}/d"], "remove it with -r"),
        (["rm", "-r", WORK], "shared changes"),
        (["rm", "-r", "lakefuse://hr"], "not empty"),
        (["rm", "-r", "lakefuse://hr"], "lakefuse repo delete"),
        (["ls", "lakefuse://rh/@work"], "lakefuse mkdir"),
        (["commit", "lakefuse://hr/@main", "-m", "Again"], "--if-changed"),
        (["mkdir", f"{WORK}/f"], "File exists"),
        (["ls", "lakefuse:/hr"], "write lakefuse://REPO/@REF/PATH"),
        (["merge", f"{WORK}/d", "lakefuse://hr/@main"], "end the path with REPO/@REF"),
        (["purge", WORK, "--reason", "Asked", "--yes"], "end the path with REPO/@REF/PATH"),
        (["log", "lakefuse://"], "add the repo's name to the path"),
        (["rerun", f"{WORK}/f"], "needs a mount"),
    ],
)
@pytest.mark.slow
def test_a_refusal_names_its_cause_and_changes_nothing(work, arguments, words):
    (work / "d/a").write_text("a")
    (work / "f").write_text("f")
    assert words in command(*arguments, status=1).stderr
    assert [change.path for change in work.status()] == ["d/a", "f"]


def test_a_dash_is_standard_input_or_output(work):
    data = bytes(range(256)) * 5000
    assert CliRunner().invoke(lakefuse, ["cp", "-", f"{WORK}/d/a"], input=data).exit_code == 0
    assert (work / "d/a").read_bytes() == command("cp", f"{WORK}/d/a", "-").stdout_bytes == data


@pytest.mark.parametrize("name", ["a", "new"])
@pytest.mark.parametrize("is_local", [False, True])
def test_a_write_that_races_a_move_is_not_removed_with_the_source(
    work, tmp_path, monkeypatch, is_local, name
):
    source, copy = (tmp_path if is_local else work) / "d", copying.copy
    source.mkdir()
    (source / "a").write_text("early")

    def copy_and_write(*arguments, **options):
        copy(*arguments, **options)
        (source / name).write_text("late")

    monkeypatch.setattr(copying, "copy", copy_and_write)
    assert command_json("mv", source, "lakefuse://hr/@main/d", status=1)["error"] == "busy"
    assert (source / name).read_text() == "late"


@pytest.mark.parametrize("dest", ["lakefuse//hr/@work/raw", "not-mounted/hr/@work/raw"])
def test_a_copy_that_would_miss_the_lake_is_refused(exports, tmp_path, monkeypatch, dest):
    monkeypatch.chdir(tmp_path)
    for arguments in (("cp", "-r"), ("mv",)):
        assert "is not in a lake" in command(*arguments, exports, dest, status=1).stderr
    assert exports.exists()
    assert not os.path.exists(dest)


def test_the_store_is_not_removed_with_a_directory_that_holds_it(work, tmp_path):
    (work / "a").write_text("a")
    for arguments in (("cp", "-r", "--delete", WORK, tmp_path), ("mv", tmp_path, f"{WORK}/all")):
        assert "holds the lake at" in command(*arguments, status=1).stderr
    command("cp", "-r", WORK, tmp_path)
    assert (tmp_path / "a").read_text() == "a"


def test_a_move_replaces_a_link_and_not_its_target(work, exports, tmp_path):
    command("cp", "-r", exports, WORK)
    for top in (work, exports):
        (tmp_path / "new").write_text("new")
        command("cp", tmp_path / "new", "lakefuse://hr/@main")
        command("mv", "lakefuse://hr/@main/new", top / "link")
        assert ((top / "link").read_text(), (top / "deep/big").stat().st_size) == ("new", 1 << 20)


def test_a_link_is_not_moved_onto_its_own_target(work, exports):
    command("cp", "-r", exports, WORK)
    for top in (work, exports):
        assert "is a link to" in command("mv", top / "link", top / "deep/big", status=1).stderr
        assert (top / "deep/big").stat().st_size == 1 << 20


@pytest.mark.slow
def test_in_a_mount_nothing_goes_but_what_was_named(work, mounts):
    (work / "shared/a").write_text("a")
    top = mounts() / "hr"
    for arguments in (
        ("mv", f"{WORK}/shared/a", top / "@work/shared/a"),
        ("mv", top / "@work/shared", f"{WORK}/shared/inner"),
        ("cp", "-r", "--delete", top / "@work/shared", WORK),
    ):
        assert "overlap" in command(*arguments, status=1).stderr
    (top / "@work/latest").symlink_to("shared")
    command("rm", "-r", f"{top}/@work/latest/")
    assert (os.listdir(top / "@work"), (top / "@work/shared/a").read_text()) == (["shared"], "a")

    (top / "@work/run/only").mkdir(parents=True)
    for name in ("@work/run/kept", "@work/run/1.log", "@work/run/only/2.log"):
        (top / name).write_text(name)
    for branch in ("@work", "@main"):
        (top / branch / ".lakefuseignore").write_text("*.log")
    command("mv", top / "@work/run", top / "@main")
    for name in ("kept", "1.log", "only/2.log"):
        assert (top / "@main/run" / name).read_text() == f"@work/run/{name}"
    staged = [one["path"] for one in command_json("status", top / "@main")["changes"]]
    assert staged == [".lakefuseignore", "run/kept"]


@pytest.mark.slow
def test_the_commands_take_a_mounts_paths(mounts, exports, tmp_path):
    first = mounts()
    command("mkdir", first / "hr", first / "hr/@work")
    command("cp", "-r", exports, first / "hr/@work/raw")
    command("commit", first / "hr/@work", "-m", "Load")
    cold = mounts()
    main, counts = cold / "hr/@main", lambda: command_json("stats", cold)["store"]
    (main / "raw/deep").mkdir(parents=True)
    (main / "raw/a.csv").write_text("staged, and in the way")
    (main / "raw/deep/extra").write_text("only here")
    command("cp", "-r", cold / "hr/@work/raw", main / "raw")
    assert (main / "raw/deep/extra").exists()
    command("cp", "-r", "--delete", cold / "hr/@work/raw", main / "raw")
    command("mv", cold / "hr/@work/raw", main / "moved")
    assert counts()["bytes_read"] < 100_000
    assert command_json("prefetch", main / "raw")["bytes"] == (1 << 20) + 15
    fetched = counts()["bytes_read"]
    assert_same(exports, main / "raw")
    assert counts()["bytes_read"] - fetched < 10_000
    command("commit", main, "-m", "Copy")
    assert_same(exports, cold / "hr/@main~0/moved")
    for step in (("cp", "-r", exports, f"{WORK}/shared"), ("cp", exports / "a.csv", "lakefuse://hr/@main")):
        command(*step, "--store", tmp_path / "store")
    command("status", cold / "hr/@work")
    command("cp", "-r", cold / "hr/@work/shared", main / "second")
    command("reset", "--shared", cold / "hr/@work")
    command("commit", main, "-m", "Copy again")
    command("gc", cold / "hr", "--grace", "0")
    command("fsck", cold / "hr", "--read-data")
    assert_same(exports, mounts() / "hr/@main/second")
    for name in ("raw", "second", "a.csv"):
        command("rm", "-r", main / name)
    assert [one["name"] for one in command_json("ls", main)["entries"]] == ["moved"]
