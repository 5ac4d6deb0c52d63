import errno
import os
import shutil

import pytest

from lakefuse.errors import InvalidName, NoSpace, SourceChanged, StoreError
from lakefuse.storage import MissingKey, open_storage


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture(params=["unnamed files", "named temporary files"])
def storage(request, root, monkeypatch):
    if request.param == "named temporary files":
        # What a kernel without O_TMPFILE sees, and answers with EISDIR.
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
    return open_storage(root)


def test_the_directory_is_made_by_the_first_write(tmp_path):
    storage = open_storage(tmp_path / "a" / "b")
    assert list(storage.list()) == []
    assert os.listdir(tmp_path) == []
    storage.put("c/d", b"1")
    assert (tmp_path / "a/b/c/d").read_bytes() == b"1"


def test_writes_leave_no_other_files(storage, root):
    storage.put("a", b"1")
    assert storage.create("b", b"2")
    assert not storage.create("b", b"3")
    assert {path.name: path.read_bytes() for path in root.iterdir()} == {"a": b"1", "b": b"2"}


def test_a_crashed_write_is_not_listed_but_a_users_dotfile_is(root):
    (root / f".lakefuse-{'0' * 32}.tmp").touch()
    (root / ".notes.tmp").touch()
    assert [entry.key for entry in open_storage(root).list()] == [".notes.tmp"]


@pytest.mark.parametrize("method", ["put", "create"])
def test_the_file_is_synced_before_it_has_its_name_and_every_directory_too(
    storage, root, method, monkeypatch
):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, (root / "a/b/c").exists()))
    )
    getattr(storage, method)("a/b/c", b"1")
    expected = [(".", False), ("a", False), ("a/b/c", False), ("a/b", True)]
    assert synced == [((root / path).stat().st_ino, named) for path, named in expected]


@pytest.mark.parametrize("call", ["write", "fsync"])
def test_a_full_disk_keeps_the_old_bytes(storage, root, call, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    storage.put("key", b"old")
    with monkeypatch.context() as patch, pytest.raises(NoSpace):
        patch.setattr(os, call, full)
        storage.put("key", b"new")
    assert os.listdir(root) == ["key"]
    assert storage.get("key") == b"old"


def test_a_store_that_vanishes_is_an_error_and_not_empty(root):
    storage = open_storage(root)
    storage.put("key", b"1")
    shutil.rmtree(root)
    for call in (lambda: storage.get("key"), lambda: list(storage.list()), lambda: storage.put("key", b"2")):
        with pytest.raises(StoreError, match="has gone"):
            call()
    assert not root.exists()


def test_names_may_be_any_bytes(root):
    (root / os.fsdecode(b"caf\xe9\n")).write_bytes(b"1")
    storage = open_storage(root)
    (entry,) = storage.list()
    assert os.fsencode(entry.key) == b"caf\xe9\n"
    assert storage.get(entry.key, version=entry.version) == b"1"


@pytest.mark.parametrize("key", ["../outside", "/absolute", "a//b", "a/./b", "", "nul\0"])
def test_a_key_that_is_no_path_below_the_root_is_refused(root, key):
    with pytest.raises(InvalidName):
        open_storage(root).get(key)


def test_symlinks_and_special_files_are_neither_listed_nor_read(root, tmp_path):
    (tmp_path / "outside").write_bytes(b"not in the store")
    (root / "file").symlink_to(tmp_path / "outside")
    (root / "directory").symlink_to(tmp_path)
    os.mkfifo(root / "fifo")
    storage = open_storage(root)
    assert list(storage.list()) == []
    assert sorted(key for key, _ in storage.walk()) == ["directory", "fifo", "file"]
    for key in ("file", "directory/outside", "fifo"):
        with pytest.raises(StoreError) as caught:
            storage.get(key)
        assert not isinstance(caught.value, MissingKey)
        with pytest.raises(SourceChanged):
            storage.get(key, version="1")


def test_an_edit_that_restores_the_size_and_mtime_is_noticed(root):
    path = root / "data"
    path.write_bytes(b"old")
    storage = open_storage(root)
    (entry,) = storage.list()
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(SourceChanged):
        storage.get("data", version=entry.version)


def test_a_walk_does_not_enter_a_pruned_directory(root):
    storage = open_storage(root)
    storage.put("open/a", b"")
    storage.put("closed/b", b"")
    assert sorted(key for key, _ in storage.walk(prune={"closed"})) == ["closed", "open", "open/a"]
