"""A file's id depends on its bytes alone, however they were written."""

import os
from random import Random

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import Corrupt
from lakefuse.lake import commits
from lakefuse.lake.requests import CommitRequest
from lakefuse.objects import chunks
from lakefuse.objects.chunks import MAX_CHUNK, MIN_CHUNK, pieces, write_bytes
from lakefuse.objects.files import FileReader
from lakefuse.objects.store import Objects
from lakefuse.objects.writer import ScratchWriter
from lakefuse.staging import posix, snapshot
from lakefuse.staging.snapshot import StagedFile


def commit(lake, workspace):
    commits.commit(lake, workspace, Caller.current(), CommitRequest(message="Edit", allow_empty=True))


def new_file(workspace, data):
    node = posix.create(workspace.root, b"f", 0o100644, 0, 0)
    posix.write(node, 0, data)
    node.lookups += 1
    return node


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_EXAMPLES", 6))))
@pytest.mark.slow
def test_an_edited_file_has_the_id_of_a_fresh_copy(seed, lake, workspace, monkeypatch):
    if seed % 3:
        # Short lists give a small file several heights of them.
        monkeypatch.setattr(chunks, "_MAX_LIST", 1 + seed % 3)
        monkeypatch.setattr(chunks, "_MIN_LIST", 2)
    random, objects = Random(seed), workspace.repo.objects
    expected = bytearray(random.randbytes(random.randrange(1, 2 << 20)))
    node = new_file(workspace, bytes(expected))
    for _ in range(40):
        # Cuts, and the bytes just around them, are where a reused chunk could be wrong.
        cuts = [0, len(expected), *(piece.end for piece in pieces(objects, node.content))]
        near = random.choice(cuts) + random.choice([0, 0, MIN_CHUNK, MAX_CHUNK]) + random.randrange(-3, 4)
        offset = random.choices([max(near, 0), random.randrange(4 << 20)], [4, 1])[0]
        if random.random() < 0.3:
            posix.truncate(node, offset)
            expected = expected[:offset].ljust(offset, b"\0")
        else:
            data = random.choice([random.randbytes, bytes])(random.choice([1, 1, 2, 70, 500_000]))
            posix.write(node, offset, data)
            expected = expected.ljust(offset, b"\0")
            expected[offset : offset + len(data)] = data
        fresh = write_bytes(ScratchWriter(objects), bytes(expected))
        assert StagedFile.of(node, b"f").identify() == fresh
        if random.random() < 0.2:
            snapshot.take(workspace, seal=True)  # As a refused commit does.
        elif random.random() < 0.6:
            commit(lake, workspace)
            assert node.content == fresh
            assert b"".join(FileReader(objects, node.content)) == expected


@pytest.mark.parametrize(
    "edit", [b"x", Random(2).randbytes(300_000)], ids=["a byte", "one that moves the cuts"]
)
def test_an_edit_costs_the_same_in_a_sparse_file_of_any_size(edit, lake, workspace, monkeypatch):
    calls = []
    for owner, name in [(Objects, "load"), (FileReader, "read"), (chunks._ListBuilder, "add")]:
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *call, real=real: calls.append(real.__name__) or real(*call))
    node = new_file(workspace, b"head")
    for size in (20 << 30, 200 << 30, 8 << 40):
        posix.truncate(node, size)
        commit(lake, workspace)
        calls.clear()
        posix.write(node, size // 2, edit)
        commit(lake, workspace)
        # There are at most 1,024 items in each list on the way to the edit, and to the end.
        assert calls.count("add") < 8 * 1024 and calls.count("load") < 300 and calls.count("read") < 10
        around = FileReader(workspace.repo.objects, node.content).read(size // 2 - 1, len(edit) + 2)
        assert (node.content.size, around) == (size, b"\0" + edit + b"\0")


@pytest.mark.slow
def test_a_sparse_file_has_the_id_of_one_whose_zeros_were_written(lake, workspace):
    size, edit = 900 << 20, Random(3).randbytes(200_000)
    node = new_file(workspace, b"")
    posix.truncate(node, size)
    commit(lake, workspace)
    posix.write(node, 0, edit)
    commit(lake, workspace)
    plain = chunks.PlainBytes(size, lambda at, length: edit[at : at + length].ljust(length, b"\0"))
    assert node.content == chunks.write_content(ScratchWriter(workspace.repo.objects), plain)


def test_an_append_reads_only_the_end_of_the_file(lake, workspace, monkeypatch):
    node = new_file(workspace, Random(1).randbytes(12 << 20))
    commit(lake, workspace)
    lengths, read = [], FileReader.read
    monkeypatch.setattr(FileReader, "read", lambda *call: lengths.append(call[2]) or read(*call))
    posix.write(node, node.size, b"one more line\n")
    commit(lake, workspace)
    assert 0 < sum(lengths) <= MAX_CHUNK


def test_status_survives_a_truncate_while_it_reads(lake, workspace):
    node = new_file(workspace, b"0123456789")
    commit(lake, workspace)
    posix.write(node, 0, b"abcdefghij")
    taken = snapshot.take(workspace)
    posix.truncate(node, 3)
    assert [(change.path, change.kind) for change in taken.changes()] == [(b"f", "modified")]


def test_staged_bytes_that_were_cut_short_are_not_committed(lake, workspace):
    node = new_file(workspace, b"0123456789")
    os.truncate(node.layers[0].backing.path, 3)
    with pytest.raises(Corrupt, match="cut short"):
        commit(lake, workspace)


def test_staged_bytes_that_were_cut_short_are_not_taken_for_a_hole(lake, workspace):
    node = new_file(workspace, b"x" * 2 * MAX_CHUNK)
    os.truncate(node.layers[0].backing.path, 0)
    with pytest.raises(Corrupt, match="cut short"):
        commit(lake, workspace)
