"""Faults that users of other mounts have reported. Each case is checked live, and again from the store."""

import mmap
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.commands import sh
from tests.support.mounts import Mounts
from tests.support.programs import require

YEAR_2001 = 981_173_106_123_456_789
NAMES = [
    b"a b", b"a%20b", b"#1", b"v[0].csv", b"*", b"@main", b"new\nline", b"\xff", b"\xc3\xa9", b"e\xcc\x81",
    b"n" * 255, b"history", b"-", b"\\", b"A B",
]  # fmt: skip

CASES = {}


def case(make):
    """`make(branch)` does the work, and returns a check that takes the branch's directory."""
    CASES[make.__name__] = make
    return make


def holds(**files):
    def check(branch):
        assert {path.name: path.read_bytes() for path in branch.iterdir()} == files

    return check


@case
def a_flush_is_not_the_last_close(branch):
    sh("exec 3>f 4>&3 3>&-; printf ab >&4; (printf cd >&4); exec 4>&-", cwd=branch)
    return holds(f=b"abcd")


@case
def a_handle_follows_a_rename(branch):
    sh("exec 3>tmp; printf one >&3; mv tmp f; printf two >&3", cwd=branch)
    return holds(f=b"onetwo")


@case
def a_rename_leaves_no_data_behind(branch):
    sh("seq 50000 > a; mv a b; touch b; chmod 600 b", cwd=branch)
    return holds(b=b"".join(b"%d\n" % number for number in range(1, 50001)))


@case
def a_directory_is_published_by_rename(branch):
    (branch / "out").mkdir()
    (branch / "out.part").mkdir()
    for number in range(1500):
        (branch / f"out.part/{number}").write_text(str(number))
    sh("mv -T out.part out", cwd=branch)

    def check(branch):
        assert os.listdir(branch) == ["out"]
        assert sorted(map(int, os.listdir(branch / "out"))) == list(range(1500))
        assert all((branch / f"out/{number}").read_text() == str(number) for number in range(0, 1500, 7))

    return check


@case
def a_deleted_file_works_and_is_never_committed(branch):
    with open(branch / "f", "w+b", buffering=0) as file:
        os.unlink(branch / "f")
        file.write(b"abcdef")
        file.truncate(4)
        (branch / ".lakefuse/commit").write_text('{"message": "While open", "allow_empty": true}')
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 10, 0) == b"abcd"
        assert (os.fstat(file.fileno()).st_nlink, os.fstat(file.fileno()).st_size) == (0, 4)
    return holds()


@case
def hdf5_changes_one_element(branch):
    import h5py

    with h5py.File(branch / "f.h5", "w") as file:
        file["numbers"] = list(range(100_000))
    (branch / ".lakefuse/commit").write_text("Before the edit")
    with h5py.File(branch / "f.h5", "r+") as file:
        file["numbers"][50_000] = -1

    def check(branch):
        with h5py.File(branch / "f.h5") as file:
            assert file["numbers"][:].tolist() == [*range(50_000), -1, *range(50_001, 100_000)]

    return check


@case
def sqlite_keeps_its_integrity(branch):
    for mode in ("delete", "wal"):
        with closing(sqlite3.connect(branch / mode)) as one, closing(sqlite3.connect(branch / mode)) as other:
            assert one.execute(f"pragma journal_mode={mode}").fetchone() == (mode,)
            one.execute("create table t (n integer primary key, text)")
            for start, writer in ((0, one), (1000, other), (2000, one)):
                with writer:
                    writer.executemany(
                        "insert into t values (?, ?)", [(start + n, "x" * 99) for n in range(1000)]
                    )
                (branch / ".lakefuse/commit").write_text("While open")
            with other:
                other.execute("delete from t where n % 2")
            one.execute("vacuum")

    def check(branch):
        for mode in ("delete", "wal"):
            with closing(sqlite3.connect(branch / mode)) as database:
                assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
                assert database.execute("select count(*), sum(n) from t").fetchone() == (1500, 2_248_500)

    return check


@case
def a_shared_mapping_outlives_its_descriptor(branch):
    with open(branch / "f", "w+b") as file:
        file.truncate(10_000)
        mapping = mmap.mmap(file.fileno(), 0)
    with mapping:
        mapping[5000:5005] = b"hello"
        mapping.flush()
    return holds(f=bytes(5000) + b"hello" + bytes(4995))


@case
def a_late_flush_leaves_the_mtime(branch):
    (branch / "old").write_bytes(bytes(300_000))
    os.utime(branch / "old", ns=(YEAR_2001, YEAR_2001))
    sh("cp -p old copy", cwd=branch)

    def check(branch):
        assert (branch / "copy").stat().st_mtime_ns == YEAR_2001

    return check


@case
def git_works_inside_a_branch(branch):
    require("git")
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    sh(
        """git init -q one; cd one; seq 1000 > a; printf '#!/bin/sh' > run; chmod +x run; ln -s a link
        git add .; git -c user.name=A -c user.email=a@example.com commit -qm First; git gc -q
        git clone -q . ../two""",
        cwd=branch, env=env,
    )  # fmt: skip

    def check(branch):
        for clone in ("one", "two"):
            said = sh(
                "git fsck --strict; git status --short; git log --format=%s", cwd=branch / clone, env=env
            )
            assert said.stdout == "First\n"

    return check


@case
def an_editor_changes_one_file(branch):
    require("vim")
    sh("echo old > a; echo other > b; echo Add > .lakefuse/commit", cwd=branch)
    sh("vim -Nes -u NONE -i NONE -c 'set writebackup swapfile uc=200' -c s/old/new/ -c wq a", cwd=branch)
    assert (branch / ".lakefuse/status").read_text().split() == ["modified", "a"]
    return holds(a=b"new\n", b=b"other\n")


@case
def copying_xattrs_runs_no_action(branch):
    sh("echo 1 > a; setfattr -n user.kind -v raw a; echo Add > .lakefuse/commit", cwd=branch)
    head = (branch / ".lakefuse/head").read_text()
    sh("cp --preserve=all a b", cwd=branch)
    shutil.copy2(branch / "a", branch / "c")
    assert (branch / ".lakefuse/head").read_text() == head

    def check(branch):
        for name in "abc":
            assert os.listxattr(branch / name) == ["user.kind"]
            assert os.getxattr(branch / name, "user.kind") == b"raw"

    return check


@case
def names_are_not_syntax(branch):
    for name in NAMES:
        (branch / os.fsdecode(name)).write_bytes(name)
    return holds(**{os.fsdecode(name): name for name in NAMES})


@pytest.fixture(scope="module")
def two_mounts(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("cases")) as mounts:
        yield mounts(), mounts()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_case(name, two_mounts):
    # The second mount's state directory knows nothing of this repo, so all must come from the store.
    writer, fresh = two_mounts
    repo = writer.repo(name)
    check = CASES[name](repo / "@main")
    check(repo / "@main")
    repo.commit("main", allow_empty=True)
    assert repo.status() == {}
    check(repo / "@main")
    check(fresh / name / "@main")
