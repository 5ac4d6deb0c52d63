import os
import stat
import subprocess
import sys

import msgspec
import pytest

from lakefuse.errors import StoreError
from lakefuse.export.copying import export
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import EMPTY_TREE, Content, Entry, Source, Tree
from lakefuse.storage import open_storage
from tests.support.commands import lakefuse, lakefuse_json, sh

FILE, DIRECTORY, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777


def get(shared_store, source, dest, storage=None):
    return export(storage or shared_store.storage, source, os.fsencode(dest), None, lambda *_: None)


def described(root):
    found = {}
    for path in [root, *root.rglob("*")]:
        status = path.lstat()
        body = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        names = [name for name in os.listxattr(path, follow_symlinks=False) if name.startswith("user.")]
        xattrs = {name: os.getxattr(path, name) for name in names}
        found[path.relative_to(root)] = (status.st_mode, status.st_mtime_ns, body, xattrs)
    return found


@pytest.mark.slow
def test_what_went_in_through_a_mount_comes_out_the_same(mount, repo, tmp_path, noise):
    source = tmp_path / "source"
    (source / "deep/er").mkdir(parents=True)
    (source / "empty").mkdir(mode=0o700)
    for number in range(150):
        (source / "deep" / f"f{number}").write_bytes(noise(number))
    (source / "deep/er/large").write_bytes(noise(5 << 20))
    (source / os.fsdecode(b"odd \xff\n")).write_bytes(b"odd")
    (source / "sparse").write_bytes(b"x" + bytes(4 << 20))
    (source / "link").symlink_to("../nowhere")
    os.setxattr(source / "sparse", "user.kind", b"\0\1")
    os.setxattr(source / "deep", "user.owner", b"hr")
    (source / "sparse").chmod(0o400)
    (source / "deep/er").chmod(0o555)
    sh(f"cp -a {source} {repo}/@main/data")
    commit = repo.commit("main")
    repo.commit_files("main", {"data/later": "1"})
    mount.unmount()

    for _ in range(2):
        copied = lakefuse_json("get", mount.store, "hr/@main~1/data", tmp_path / "out")
    assert (copied["ok"], copied["commit"], copied["files"], copied["warnings"]) == (True, commit, 154, [])
    assert (tmp_path / "out/sparse").stat().st_blocks * 512 < 1 << 20
    lakefuse("get", mount.store, f"hr/@{commit[:8]}/data", tmp_path / "new/out")
    assert described(tmp_path / "new/out") == described(source)
    os.utime(tmp_path / "out", ns=(0, source.stat().st_mtime_ns))
    assert described(tmp_path / "out") == described(source)


@pytest.mark.parametrize("shared_store", ["minio"], indirect=True)
def test_it_needs_no_fuse_and_takes_an_endpoint(shared_store, minio_store, tmp_path, monkeypatch):
    shared_store.machine().commit("main", {"a": b"1"})
    before = shared_store.keys()
    for name in [name for name in os.environ if name.startswith("AWS_ENDPOINT_URL")]:
        monkeypatch.setenv(name, "http://127.0.0.1:0")
    script = "import sys; sys.modules['pyfuse3'] = None; from lakefuse.cli.main import main; main()"
    arguments = ["get", shared_store.url, "hr/@main/a", tmp_path, "--endpoint-url", minio_store.endpoint]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, timeout=60)
    assert (tmp_path / "a").read_bytes() == b"1"
    assert shared_store.keys() == before


def test_small_files_arrive_in_few_requests(shared_store, tmp_path, noise):
    shared_store.machine().commit("main", {f"f{number:03}": noise(1000) for number in range(500)})
    assert get(shared_store, "hr/@main", tmp_path / "out").files == 500
    assert shared_store.storage.counts["get"] < 50


def test_a_file_becomes_dest_or_goes_into_it(shared_store, tmp_path):
    shared_store.machine().commit("main", {"a": b"1"})
    (tmp_path / "old").write_text("old")
    for dest, made in [("b", "b"), ("old", "old"), ("new/", "new/a"), (".", "a")]:
        get(shared_store, "hr/@main/a", f"{tmp_path}/{dest}")
        assert (tmp_path / made).read_bytes() == b"1"
    os.mkfifo(tmp_path / "fifo")
    assert not get(shared_store, "hr/@main/a", tmp_path / "fifo").ok
    assert (tmp_path / "fifo").is_fifo()


@pytest.mark.slow
def test_bad_input_is_explained_and_creates_nothing(shared_store, tmp_path):
    shared_store.machine().commit("main", {"a": b"1"})
    for store, source, words in [
        (shared_store.url, "hr/main/a", "REPO/@REF/PATH"),
        (shared_store.url, "payroll/@main", "its repos are: hr"),
        (shared_store.url, "hr/@nope", "no branch"),
        (shared_store.url, "hr/@main/b", "there is no b"),
        (shared_store.url, "hr/@main/../a", "without '..'"),
        (tmp_path / "nowhere", "hr/@main", "not a lake"),
    ]:
        done = lakefuse("get", store, source, tmp_path / "out", check=False)
        assert done.returncode == 1
        assert words in done.stderr
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / "nowhere").exists()


def test_a_damaged_file_leaves_the_old_one_and_the_rest_are_copied(shared_store, tmp_path, noise):
    data, out = noise(6 << 20), tmp_path / "out"
    shared_store.machine().commit("main", {"a": data, "b": b"2"})
    shared_store.flip(*shared_store.holding(data), 5 << 20)
    out.mkdir()
    (out / "a").write_text("old")
    done = lakefuse("get", shared_store.url, "hr/@main", out, check=False)
    assert done.returncode == 1
    assert "error: a: " in done.stderr
    assert {path.name: path.read_bytes() for path in out.iterdir()} == {"a": b"old", "b": b"2"}


def test_a_store_that_fails_midway_leaves_no_part_of_a_file(shared_store, tmp_path, noise):
    shared_store.machine().commit("main", {"a": noise(8 << 20)})
    storage = open_storage(shared_store.url)

    def failing(key, start=0, length=None):
        if 5 << 20 < start < 7 << 20 or start < 6 << 20 < start + (length or 0):
            raise StoreError("down")
        return shared_store.storage.get(key, start, length)

    storage.get = failing
    with pytest.raises(StoreError):
        get(shared_store, "hr/@main", tmp_path / "out", storage)
    assert os.listdir(tmp_path / "out") == []


def test_symlinks_from_an_earlier_copy_are_never_followed(shared_store, tmp_path):
    one, outside = shared_store.machine(), tmp_path / "outside"
    outside.mkdir()
    (outside / "victim").write_text("mine")
    before = described(outside)

    def directory(writer):
        victim = Entry(b"victim", FILE, write_bytes(writer, b"theirs"))
        return Entry(b"d", DIRECTORY, trees.update(writer, EMPTY_TREE, {b"victim": victim}))

    links = {
        "d": lambda _: Entry(b"d", LINK, bytes(outside)),
        "f": lambda _: Entry(b"f", LINK, bytes(outside / "victim"), 5),
    }
    one.commit("main", links)
    one.commit("main", {"d": directory, "f": b"theirs"})
    assert get(shared_store, "hr/@main~1", tmp_path / "out").ok
    assert [failed.path for failed in get(shared_store, "hr/@main", tmp_path / "out").failed] == ["d"]
    assert (tmp_path / "out/f").read_text() == "theirs"
    assert described(outside) == before


@pytest.mark.parametrize(
    "names", [[b".."], [b"../out-side"], [b"ABSOLUTE"], [b""], [b"."], [b"a\0"], [b"a", b"a"]]
)
def test_a_tree_with_an_illegal_name_writes_nothing(shared_store, tmp_path, names):
    area = tmp_path / "area"

    def directory(writer):
        spelled = [name.replace(b"ABSOLUTE", bytes(area / "absolute")) for name in names]
        node = trees.TreeNode(0, [Entry(name, FILE, write_bytes(writer, b"x")) for name in spelled], ())
        stored = writer.put_meta(msgspec.msgpack.encode(node))
        return Entry(b"d", DIRECTORY, Tree(stored, stored, len(names), 0))

    one = shared_store.machine()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lakefuse.history.filters.summarise", lambda *_: (b"", b""))
        commit = one.commit("main", {"d": directory})
    assert not get(shared_store, "hr/@main/d", area / "out").ok
    assert list(area.rglob("*")) == [area / "out"]
    assert [(found.path, found.commit) for found in one.fsck().damaged] == [("d", commit)]


def test_a_copy_gains_no_privilege(shared_store, tmp_path):
    xattrs = ((b"trusted.x", b"1"), (b"user.x", b"2"))
    entry = lambda writer: Entry(b"a", stat.S_IFREG | 0o6755, write_bytes(writer, b"1"), xattrs=xattrs)  # noqa: E731
    shared_store.machine().commit("main", {"a": entry})
    assert "trusted.x" in get(shared_store, "hr/@main/a", tmp_path).warnings[0].message
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o755
    assert "trusted.x" not in os.listxattr(tmp_path / "a")


@pytest.mark.slow
def test_imported_files_come_only_from_allowed_sources(shared_store, tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    source.mkdir()
    (source / "a").write_text("imported")
    [listed] = open_storage(source).list()
    content = Content.imported(Source(bytes(source / "a"), listed.version), listed.size)
    one = shared_store.machine()
    one.commit("main", {"a": lambda _: Entry(b"a", FILE, content)})

    refused = lakefuse("get", shared_store.url, "hr/@main", out, check=False)
    assert (refused.returncode, os.listdir(out)) == (1, [])
    assert "give --allow-source" in refused.stderr
    lakefuse("get", shared_store.url, "hr/@main", out, "--allow-source", source)
    assert (out / "a").read_text() == "imported"

    one.run("delete_repo")
    one.gc("")
    assert list(open_storage(source).list()) == [listed]
