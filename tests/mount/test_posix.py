"""What POSIX promises, on a live branch and after a commit. The right answers are those of ext4."""

import ctypes
import errno
import fcntl
import os
import socket
import stat
import sys
from contextlib import contextmanager

import pytest

from tests.support.commands import sh
from tests.support.disks import EXCHANGE, NO_REPLACE, renameat2


@contextmanager
def refused(number):
    with pytest.raises(OSError) as raised:
        yield
    assert errno.errorcode[raised.value.errno] == errno.errorcode[number]


@pytest.mark.slow
def test_writes_land_anywhere_in_a_committed_file(own_repo, main):
    own_repo.commit_files("main", {"f": "0123456789"})
    sh(
        "printf ab | dd of=f bs=1 seek=2 conv=notrunc; truncate -s 6 f; truncate -s 8 f; printf z >> f",
        cwd=main,
    )
    assert (main / "f").read_bytes() == b"01ab45\0\0z"
    assert (own_repo / "@main~0/f").read_bytes() == b"0123456789"
    assert own_repo.files(own_repo.commit("main")) == {"f": b"01ab45\0\0z"}


def test_a_sparse_file_takes_no_room(shared_mount, own_repo, main):
    def used():
        return int(
            sh(f"du -sk '{shared_mount.state}/staging/files' '{shared_mount.store}' -c").stdout.split()[-2]
        )

    before, far = used(), 5 << 30
    with open(main / "f", "wb") as file:
        file.seek(far)
        file.write(b"end")
    with open(own_repo / f"@{own_repo.commit('main')}/f", "rb") as file:
        assert os.pread(file.fileno(), 10, far - 2) == b"\0\0end"
    assert used() - before < 2048
    with refused(errno.EFBIG):
        os.truncate(main / "f", 1 << 50)


def test_rename_refuses_to_replace_and_exchanges(own_repo, main):
    own_repo.commit_files("main", {"a": "1", "d/x": "2", "full/y": "3"})
    with refused(errno.EEXIST):
        renameat2(main / "a", main / "d/x", NO_REPLACE)
    with refused(errno.ENOTEMPTY):
        os.rename(main / "d", main / "full")
    with refused(errno.EINVAL):
        renameat2(main / "a", main / "b", 4)
    renameat2(main / "a", main / "d", EXCHANGE)
    renameat2(main / "d", main / "full/z", NO_REPLACE)
    assert own_repo.files(own_repo.commit("main")) == {"a/x": b"2", "full/y": b"3", "full/z": b"1"}


def test_names_do_not_cross_branches_or_repos(shared_mount, own_repo, main):
    own_repo.write("work", {"f": "1"})
    for target in (main / "f", shared_mount.repo("other") / "@main/f"):
        for operation in (os.rename, os.link):
            with refused(errno.EXDEV):
                operation(own_repo / "@work/f", target)


@pytest.mark.slow
def test_a_commit_keeps_modes_owners_times_links_and_xattrs(mounts):
    repo = mounts().repo()
    main = repo / "@main"
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    (main / "empty").mkdir()
    (main / "file").write_bytes(b"1")
    os.symlink(b"\xff/../x", bytes(main / "link"))
    wanted = {"empty": (0o41730, -(10**18) - 1), "file": (0o104640, 2**62 + 1), "link": (0o120777, 1)}
    for name, (mode, time_ns) in wanted.items():
        os.lchown(main / name, *owner)
        if name != "link":
            os.setxattr(main / name, b"user.\xfe", b"\0" + name.encode())
            os.chmod(main / name, stat.S_IMODE(mode))
        os.utime(main / name, ns=(0, time_ns), follow_symlinks=False)
    repo.commit("main")

    fresh = mounts() / "hr/@main"
    for name, (mode, time_ns) in wanted.items():
        found = os.lstat(fresh / name)
        assert (found.st_mode, found.st_mtime_ns, found.st_uid, found.st_gid) == (mode, time_ns, *owner)
    assert [os.getxattr(fresh / name, b"user.\xfe") for name in ("empty", "file")] == [b"\0empty", b"\0file"]
    assert os.readlink(bytes(fresh / "link")) == b"\xff/../x"
    assert os.listdir(fresh / "empty") == []


def test_xattrs_follow_their_flags_and_limits(main):
    file = main / "f"
    file.touch()
    with refused(errno.ENODATA):
        os.setxattr(file, "user.a", b"1", os.XATTR_REPLACE)
    os.setxattr(file, "user.a", bytes(60_000), os.XATTR_CREATE)
    with refused(errno.EEXIST):
        os.setxattr(file, "user.a", b"2", os.XATTR_CREATE)
    with refused(errno.ENOSPC):
        os.setxattr(file, "user.b", bytes(6000))
    with refused(errno.EOPNOTSUPP):
        os.getxattr(file, "security.selinux")
    assert os.listxattr(file) == ["user.a"]
    os.removexattr(file, "user.a")
    with refused(errno.ENODATA):
        os.removexattr(file, "user.a")


def test_inode_numbers_outlast_renames_commits_and_merges(own_repo, main):
    own_repo.commit_files("main", {"d/a": "1", "d/b": "2"})
    before = [os.stat(main / path).st_ino for path in ("d", "d/a", "d/b")]
    sh("mv d e; mv e/a c; echo more >> c; mkdir d; touch d/a; echo Move > .lakefuse/commit", cwd=main)
    own_repo.commit_files("work", {"e/new": "3"})
    own_repo.merge("work")
    assert [os.stat(main / path).st_ino for path in ("e", "c", "e/b")] == before
    assert {entry.name: entry.inode() for entry in os.scandir(main)}["c"] == before[1]
    assert len({path.stat().st_ino for path in main.rglob("*")}) == 6


def test_a_commit_takes_hard_links_as_copies_and_leaves_out_fifos_and_sockets(own_repo, main, monkeypatch):
    monkeypatch.chdir(main)
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        sh("echo 1 > a; ln a b; mkfifo fifo")
        commit = own_repo.commit("main")
        client.connect("socket")
    assert sh("echo through > fifo & cat fifo; echo 2 >> a; cat b").stdout == "through\n1\n2\n"
    assert own_repo.status() == {"a": "modified", "b": "modified"}
    assert {path.name: path.stat().st_nlink for path in (own_repo / f"@{commit}").iterdir()} == {
        "a": 1,
        "b": 1,
    }


def test_a_write_is_staged_after_only_one_of_two_links_was_committed(own_repo, main):
    sh("echo 1 > a; ln a b; lakefuse commit a -m One; rm b; echo 2 >> a", cwd=main)
    assert own_repo.files(own_repo.commit("main")) == {"a": b"1\n2\n"}


def test_statfs_gives_the_room_for_staging(shared_mount, main):
    found, disk = os.statvfs(main), os.statvfs(shared_mount.state)
    assert (found.f_blocks * found.f_frsize, found.f_namemax) == (disk.f_blocks * disk.f_frsize, 255)
    assert 0 < found.f_bavail <= found.f_blocks
    with refused(errno.ENAMETOOLONG):
        (main / ("n" * 256)).touch()


def test_a_listing_skips_nothing_while_files_are_deleted_and_committed(own_repo, main):
    names = [f"{number:04}" for number in range(900)]
    own_repo.commit_files("main", {f"d/{name}": "" for name in names[::2]})
    own_repo.write("main", {f"d/{name}": "" for name in names[1::2]})
    seen = []
    for entry in os.scandir(main / "d"):
        seen.append(entry.name)
        os.unlink(entry.path)
        if len(seen) % 400 == 0:
            own_repo.commit("main")
    assert seen == names
    os.rmdir(main / "d")


def test_seekdir_goes_back_and_forward(own_repo, main):
    own_repo.write("main", dict.fromkeys("abcdef", ""))
    libc = ctypes.CDLL(None)
    libc.opendir.restype = libc.readdir64.restype = ctypes.c_void_p
    libc.telldir.restype = ctypes.c_long
    stream, name_offset = ctypes.c_void_p(libc.opendir(bytes(main))), 19
    places = {}
    while (place := libc.telldir(stream), entry := libc.readdir64(stream))[1]:
        places[ctypes.string_at(entry + name_offset)] = place
    (main / "b").unlink()
    for name in (b"a", b"e", b"c", b".", b"f"):
        libc.seekdir(stream, ctypes.c_long(places[name]))
        assert ctypes.string_at(libc.readdir64(stream) + name_offset) == name
    libc.closedir(stream)


def test_calls_that_the_mount_lacks_fall_back(own_repo, main):
    own_repo.commit_files("main", {"a": "0123456789"})
    with open(main / "a", "rb") as source, open(main / "b", "w+b") as target:
        assert os.copy_file_range(source.fileno(), target.fileno(), 4, 2, 1) == 4
        os.posix_fallocate(target.fileno(), 0, 9000)
        assert os.lseek(target.fileno(), 7, os.SEEK_DATA) == 7
        assert os.lseek(target.fileno(), 0, os.SEEK_HOLE) == 9000
    assert (main / "b").read_bytes() == b"\x002345" + bytes(8995)
    assert "not supported" in sh("fallocate -p -l 10 b", cwd=main, check=False).stderr.replace(
        "unsup", "not sup"
    )
    sh("cp --reflink=auto --sparse=always b c; cmp b c", cwd=main)


@pytest.mark.parametrize("kind", ["flock", "lockf"])
def test_a_lock_keeps_other_processes_out_across_a_commit(kind, own_repo, main):
    attempt = f"""'{sys.executable}' -Sc 'import fcntl; fcntl.{kind}(open("f", "a"), 6)' 2>/dev/null"""
    with open(main / "f", "w") as file:
        getattr(fcntl, kind)(file, fcntl.LOCK_EX)
        own_repo.commit("main")
        assert sh(attempt, cwd=main, check=False).returncode == 1
    sh(attempt, cwd=main)


def test_a_program_runs_from_a_branch_and_from_a_commit(own_repo, main):
    sh('cp "$(type -P echo)" echo; ./echo Add > .lakefuse/commit', cwd=main)
    assert sh("@main~0/echo hello", cwd=own_repo.path).stdout == "hello\n"


@pytest.mark.slow
def test_a_tree_may_be_deeper_than_any_path_can_spell(own_repo, main):
    def bottom(ref, make=False):
        fd = os.open(own_repo / ref, os.O_RDONLY)
        for _ in range(4096):
            if make:
                os.mkdir("d", dir_fd=fd)
            above, fd = fd, os.open("d", os.O_RDONLY, dir_fd=fd)
            os.close(above)
        return fd

    def add(name, fd):
        os.symlink("x", name, dir_fd=fd)
        os.close(fd)

    add("first", bottom("@main", make=True))
    own_repo.commit("main")
    (own_repo / "@work").mkdir()
    for branch in ("work", "main"):
        add(branch, bottom(f"@{branch}"))
        own_repo.commit(branch)
    own_repo.merge("work")
    fd = bottom("@main")
    assert sorted(os.listdir(fd)) == ["first", "main", "work"]
    add("staged", fd)
    assert own_repo.status() == {"d/" * 4096 + "staged": "added"}
    sh("mv d e; echo . > .lakefuse/reset", cwd=main)
    assert (os.listdir(main), own_repo.status()) == (["d"], {})
    fd = bottom("@main")
    os.mkdir("deeper", dir_fd=fd)
    os.close(fd)
    with refused(errno.EINVAL):
        own_repo.commit("main")
    assert "nested over 4096 deep in d" in own_repo.query("main", "result")["message"]


def test_the_mode_of_a_refs_directory_is_no_change(own_repo, main):
    sh("chmod 700 @main; touch @main; chmod 711 .", cwd=own_repo.path)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (main, own_repo.path)] == [0o700, 0o711]
    assert own_repo.status() == {}
    with refused(errno.EROFS):
        os.chmod(own_repo / "@main~0", 0o755)
    with refused(errno.EPERM):
        os.rename(main, own_repo / "@renamed")


CHANGES = [
    "echo x > f", "echo x >> f", "echo x > new", "truncate -s 0 f", "rm f", "mv f g", "mkdir new", "rmdir d",
    "ln f g", "ln -s f g", "mkfifo g", "chmod 600 f", "touch f", "setfattr -n user.a -v 1 f", "chmod 700 .",
]  # fmt: skip


@pytest.mark.slow
def test_commits_and_read_only_mounts_refuse_every_change(mounts):
    repo = mounts().repo()
    (repo / "@main/d").mkdir()
    commit = repo.commit_files("main", {"f": "1"})
    read_only = mounts("--read-only")
    elsewhere = ["mkdir ../@b", "mkdir ../../other", "rmdir ../../hr", "echo x > .lakefuse/commit"]
    for ref, changes in ((repo / f"@{commit}", CHANGES), (read_only / "hr/@main", CHANGES + elsewhere)):
        for change in changes:
            assert "Read-only file system" in sh(change, cwd=ref, check=False).stderr, change
        assert (sorted(os.listdir(ref)), (ref / "f").read_text()) == (["d", "f"], "1")
        assert not os.access(ref / "f", os.W_OK)
