"""A file's id depends on its bytes alone, however they were written."""

import os
from random import Random

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import Corrupt
from lakefuse.lake import commits
from lakefuse.lake.requests import CommitRequest
from lakefuse.objects.chunks import MAX_CHUNK, MIN_CHUNK, pieces, write_bytes
from lakefuse.objects.files import FileReader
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
def test_an_edited_file_has_the_id_of_a_fresh_copy(seed, lake, workspace):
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
