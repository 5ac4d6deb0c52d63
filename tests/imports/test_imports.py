"""Importing a directory, on a real mount."""

import errno
import os
import random
import shutil

import pytest

from lakefuse.errors import LakeError
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.disks import size_of
from tests.support.samples.import_sources import FILES, counts, under, write

pytestmark = pytest.mark.slow


def errno_of(read):
    with pytest.raises(OSError) as failure:
        read()
    return failure.value.errno


@pytest.fixture
def bring(mount, repo, source):
    return lambda path="@main/raw", url=source, **more: mount.call(
        "import", f"hr/{path}", url=str(url), **more
    )


def test_imported_files_read_branch_merge_and_blame_like_any_other(mount, repo, source):
    (repo / "@work").mkdir()
    done = lakefuse("import", "source", repo / "@work/x/raw", cwd=source.parent)
    assert done.stdout == f"imported {source}: 3 added, 0 modified, 0 removed, 0 unchanged\n"
    assert repo.status("work") == dict.fromkeys(under("x/raw", FILES), "added")
    mount.kill()
    mount.start()
    assert repo.files("work") == under("x/raw", FILES)
    commit = repo.commit("work", "Import")
    repo.merge("work")
    (repo / "@next").mkdir()
    mount.remount(empty_state=True)
    assert repo.files("next") == under("x/raw", FILES)
    assert repo.blame("next", "x/raw/a.csv")["commit"] == commit
    assert (repo / "@main/x/raw/a.csv").stat().st_mtime_ns == (source / "a.csv").stat().st_mtime_ns
    assert os.getxattr(repo / "@main/x/raw/a.csv", "user.lakefuse.content_id").startswith(b"import:")
    assert size_of(mount.store) < 50_000


def test_a_changed_source_gives_eio_and_a_log_line(mount, repo, source, bring):
    bring()
    repo.commit("main")
    before = (source / "a.csv").stat()
    (source / "a.csv").write_bytes(b"id\n9\n")
    os.utime(source / "a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    (source / "deep/er/b.bin").unlink()
    for name in ("a.csv", "deep/er/b.bin"):
        assert errno_of((repo / "@main/raw" / name).read_bytes) == errno.EIO
    assert f"{source}/a.csv has changed since it was imported" in mount.log
    assert f"{source}/deep/er/b.bin is gone since it was imported" in mount.log


def test_a_copy_needs_no_source_and_has_ordinary_ids(mount, repo, source, bring):
    large = {"large": random.Random(2).randbytes(9_000_000)}
    write(source, large)
    assert counts(lakefuse_json("import", source, repo / "@main/raw", "--copy")) == [4, 0, 0, 0]
    write(source, {"a.csv": b"new"})
    assert counts(bring(copy=True)) == [0, 1, 0, 3]
    assert counts(bring()) == [0, 0, 0, 4]
    shutil.rmtree(source)
    lakefuse("gc", repo, "--grace", "0s")
    repo.commit_files("main", {"twin": large["large"]})
    mount.remount(empty_state=True)
    assert repo.files() == {**under("raw", FILES | large | {"a.csv": b"new"}), "twin": large["large"]}
    ids = {os.getxattr(repo / "@main" / path, "user.lakefuse.content_id") for path in ("twin", "raw/large")}
    assert len(ids) == 1


def test_copying_again_reads_only_what_changed(mount, repo, source, bring):
    def bytes_read():
        with open(f"/proc/{mount.pid}/io") as counters:
            return int(counters.readline().split()[1])

    bring(copy=True)
    repo.commit("main")
    repo.commit_files("main", {"raw/a.csv": "id\n9\n"})
    before = bytes_read()
    assert counts(bring(copy=True)) == [0, 1, 0, 2]
    assert bytes_read() - before < len(FILES["deep/er/b.bin"]) / 2
    write(source, {"a.csv": b"id\n2\n"})
    assert counts(bring(copy=True)) == [0, 1, 0, 2]
    assert counts(bring("@main/twin", copy=True)) == [3, 0, 0, 0]
    assert repo.files() == {
        f"{top}/{name}": data
        for top in ("raw", "twin")
        for name, data in (FILES | {"a.csv": b"id\n2\n"}).items()
    }


def test_a_mount_serves_only_sources_that_its_owner_allowed(mounts, repo, source, bring, tmp_path):
    bring()
    repo.commit("main")
    elsewhere = {"XDG_DATA_HOME": str(tmp_path / "another-owner")}
    stranger = mounts(env=elsewhere)
    assert errno_of((stranger / "hr/@main/raw/a.csv").read_bytes) == errno.EIO
    assert "--allow-source" in stranger.log
    assert mounts("--allow-source", source, env=elsewhere).repo().files() == under("raw", FILES)


def test_odd_names_are_kept_or_reported(repo, public, source):
    odd = public / os.fsdecode(b"caf\xe9 %41")
    write(odd, {os.fsdecode(b"\xff\n"): b"1", ".lakefuse/commit": b"2", "run": b"3", "private": b"4"})
    (odd / "run").chmod(0o755)
    (odd / "private").chmod(0o640)
    (odd / "hollow").mkdir()
    (odd / "link").symlink_to(source)
    os.mkfifo(odd / "pipe")
    answer = lakefuse_json("import", odd, repo / "@main")
    assert [one["key"] for one in answer["skipped"]] == [".lakefuse", "link", "pipe"]
    assert repo.files() == {os.fsdecode(b"\xff\n"): b"1", "run": b"3", "private": b"4"}
    modes = [(repo / "@main" / name).stat().st_mode for name in ("run", "private", "hollow")]
    assert modes == [0o100755, 0o100600, 0o40755]


def test_mistakes_are_refused_and_change_nothing(mount, repo, source, bring):
    repo.commit_files("main", {"file": "1"})
    for path, url, cause in [
        ("@main/raw", source / "absent", "does not exist"),
        ("@main/raw", source / "a.csv", "is not a directory"),
        ("@main/raw", "ftp://host/x", "not a kind of store"),
        ("@main/raw", mount.store, "part of this lake"),
        ("@main/raw", mount.state, "part of this lake"),
        ("@main/raw", repo / "@main", "part of this lake"),
        ("@main/file/raw", source, "file is not a directory"),
        ("@main/.lakefuse", source, "control files"),
        ("@main~0/raw", source, "read-only"),
        ("@absent/raw", source, "absent"),
        ("", source, "needs a path in a ref"),
    ]:
        with pytest.raises(LakeError, match=cause):
            bring(path, url)
    assert repo.status() == {}


@pytest.mark.parametrize("copy", [False, True])
def test_random_imports_among_other_changes_agree_with_a_model(mount, repo, source, bring, copy):
    chance, main = random.Random(8), repo / "@main"
    shutil.rmtree(source)
    source.mkdir()
    names = [f"{a}/{b}/f{c}" for a in "ab" for b in "xy" for c in "12"]
    held, shown, committed = {}, {}, {}
    for step in range(250):
        name, top = chance.choice(names), chance.choice(["raw", "deep/raw"])
        match chance.choice(["put", "put", "drop", "import", "import", "remove", "own", "commit", "reset"]):
            case "put":
                held[name] = b"%d" % step
                write(source, {name: held[name]})
            case "drop" if name in held:
                del held[name]
                (source / name).unlink()
            case "import":
                bring(f"@main/{top}", copy=copy)
                shown = {
                    path: data for path, data in shown.items() if path not in under(top, dict.fromkeys(names))
                }
                shown |= under(top, held)
                assert {path: (main / path).read_bytes() for path in under(top, held)} == under(top, held)
            case "remove" if (main / (directory := f"{top}/{name[: chance.choice([1, 3])]}")).exists():
                shutil.rmtree(main / directory)
                shown = {path: data for path, data in shown.items() if not path.startswith(directory)}
            case "own":
                shown[f"{top}/{name}-own"] = b"%d" % step
                write(main, {f"{top}/{name}-own": b"%d" % step})
            case "commit":
                repo.commit("main", if_changed=True)
                committed = dict(shown)
            case "reset":
                repo.act("main", "reset", ".")
                shown = dict(committed)
        if step % 100 == 99:
            mount.kill()
            mount.start()
        sizes = {str(path.relative_to(main)): path.stat().st_size for path in main.rglob("f*")}
        assert sizes == {path: len(data) for path, data in shown.items()}, step
