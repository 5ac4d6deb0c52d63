"""Chunks that go to the store while their file is still being written."""

import os
from random import Random

import pytest

from lakefuse.errors import StoreError
from lakefuse.lake.uploads import early
from lakefuse.objects import writer
from lakefuse.objects.chunks import pieces, write_bytes
from lakefuse.objects.writer import ScratchWriter
from lakefuse.staging.layers import Layer
from tests.support.disks import Unmounted
from tests.support.machines import later, noise, shared_store
from tests.support.mounts import eventually

__all__ = ["later", "noise", "shared_store"]

MIB = 1 << 20


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(writer, "PACK_SIZE", MIB)


class Writing:
    def __init__(self, store):
        self.store, self.machine = store, store.machine()
        self.uploads = self.machine.lake.uploads
        self.disk = Unmounted(self.machine.lake.branch(self.machine.repo(), "main"))

    def write(self, name, data, offset=0):
        """Write, and upload all that the background thread would."""
        self.disk.write(handle := self.disk.open(name, os.O_RDWR), offset, data)
        self.disk.close(handle)
        while self.uploads.upload_next(handle[0]):
            pass

    def stored(self):
        for early_writer, _ in self.uploads._writers.values():
            early_writer._wait_for_uploads(0)
        return sum(self.store.keys("/packs/").values())

    def commit(self, path=b""):
        self.machine.run("commit", ref="main", path=path, message="Add")
        self.uploads.tidy()
        assert self.machine.fsck().ok
        return self.store.files("main")


@pytest.fixture
def writing(shared_store):
    return Writing(shared_store)


def test_a_sequential_writer_s_chunks_go_up_unasked_and_are_not_read_again(lakes, noise, monkeypatch):
    lake = lakes(running=True)
    repo, data, counts = lake.repo(), noise(16 * MIB), lake.opened.store.storage.counts
    with (repo / "@main/big").open("wb") as file:
        for at in range(0, len(data), MIB):
            file.write(data[at : at + MIB])
    eventually(lambda: counts["bytes_written"] > 14 * MIB)
    lengths, read = [], Layer.read
    monkeypatch.setattr(Layer, "read", lambda *call: lengths.append(call[2] - call[1]) or read(*call))
    repo.commit("main")
    assert sum(lengths) < 2 * MIB and counts["bytes_written"] < 16.1 * MIB
    assert lakes().repo().files() == {"big": data}


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_EXAMPLES", 3))))
def test_bytes_that_change_after_their_upload_give_the_id_of_a_fresh_copy(seed, writing, monkeypatch):
    random, expected = Random(seed), bytearray()
    monkeypatch.setattr(early, "_LEAST_READ", 400_000)
    node, _ = writing.disk.open("f", os.O_RDWR)
    objects = writing.disk.workspace.repo.objects

    def edit():
        fresh = write_bytes(scratch := ScratchWriter(objects), bytes(expected))
        ends = [0, *(piece.end for piece in pieces(scratch, fresh))]
        at = min(max(random.choice(ends) + random.randrange(-3, 4), 0), len(expected))
        if random.random() < 0.15:
            writing.disk.truncate("f", at)
            del expected[at:]
        else:
            writing.disk.write((node, True), at, patch := random.randbytes(random.choice([1, 2, 70_000])))
            expected[at : at + len(patch)] = patch

    def cut_during_an_edit(data, *, is_last, cut=early.cut):
        if random.random() < 0.3:
            edit()
        return cut(data, is_last=is_last)

    monkeypatch.setattr(early, "cut", cut_during_an_edit)
    for _ in range(2):
        for _ in range(5):
            expected += (more := random.randbytes(random.randrange(MIB)))
            writing.write("f", more, len(expected) - len(more))
            edit()
        assert writing.commit() == {"f": expected}
        assert node.content == write_bytes(ScratchWriter(objects), bytes(expected))


def test_two_copies_are_stored_once_though_committed_apart(writing, noise):
    data = noise(4 * MIB)
    writing.write("a", data)
    writing.write("b", data)
    writing.commit(b"a")
    assert writing.commit() == {"a": data, "b": data}
    recorded = writing.machine.repo().state.packs.recorded
    assert writing.stored() < 4.1 * MIB and len(recorded) == len(set(recorded))


def test_an_ignored_file_never_leaves_the_machine(writing, noise):
    writing.write(".lakefuseignore", b"*.secret")
    writing.write("a.secret", noise(4 * MIB))
    assert writing.stored() < 1000


@pytest.mark.parametrize("ending", ["unlink", "unmount"])
def test_uploads_that_no_commit_took_are_deleted(ending, writing, noise):
    writing.write("a", noise(4 * MIB))
    writing.uploads.tidy()
    assert writing.stored() > 2 * MIB
    if ending == "unlink":
        writing.disk.unlink("a")
        writing.uploads.tidy()
    else:
        writing.machine.lake.close()
    assert writing.stored() < 1000


@pytest.mark.parametrize("loss", ["collected", "deleted", "refused"])
def test_a_commit_uploads_again_what_the_store_does_not_have(loss, writing, noise, later, monkeypatch):
    data, store = noise(4 * MIB), writing.store
    with monkeypatch.context() as patch:
        if loss == "refused":
            patch.setattr(writing.machine.storage, "put", lambda *_: (_ for _ in ()).throw(StoreError("no")))
            with pytest.raises(StoreError):
                writing.write("a", data)
                writing.stored()
        else:
            writing.write("a", data)
    writing.stored()
    if loss == "collected":
        later(hours=2)
        assert store.machine().gc().bytes_freed > 2 * MIB
    elif loss == "deleted":
        store.storage.delete(*store.holding(data))
    assert writing.commit() == {"a": data}
