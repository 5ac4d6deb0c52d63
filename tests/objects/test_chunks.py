import hashlib

import pytest
from blake3 import blake3

from lakefuse.objects.chunks import MAX_CHUNK, MIN_CHUNK, pieces, write_bytes


def noise(size):
    return hashlib.shake_128(b"lakefuse").digest(size)


def read(memory, content):
    return b"".join(memory.chunks[piece.id] for piece in pieces(memory, content))


@pytest.mark.parametrize("size", [0, 1, MIN_CHUNK, MIN_CHUNK + 1, MAX_CHUNK + 1, (1 << 20) + 1, 20 << 20])
def test_chunks_add_up_to_the_file(memory, size):
    data = noise(size)
    assert read(memory, write_bytes(memory, data)) == data
    assert all(len(chunk) <= MAX_CHUNK for chunk in memory.chunks.values())


def test_a_small_files_id_is_its_blake3(memory):
    assert write_bytes(memory, b"abc").id == blake3(b"abc").digest()


def test_the_chunker_is_pinned(memory):
    """Stored ids rest on these cuts. If an upgrade of pyfastcdc moves them, do not upgrade."""
    cuts = [piece.end for piece in pieces(memory, write_bytes(memory, noise(1 << 20)))]
    assert cuts == [144341, 314092, 564777, 705427, 929429, 1048576]
    assert (
        write_bytes(memory, noise(64 << 20)).content_id
        == "c5c67eb22780b2f77df58bfd64f6e3f78c273bf16bedc2911240b7474309842c"
    )
    assert (
        write_bytes(memory, bytes(1 << 20)).content_id
        == "91004625aa02476720c4536652f195a23c918ac380013a46480c1c86376717f9"
    )


def test_an_insertion_changes_only_the_chunks_around_it(memory):
    data = noise(16 << 20)
    write_bytes(memory, data)
    before = len(memory.chunks)
    changed = data[: 5 << 20] + b"inserted" + data[5 << 20 :]
    assert read(memory, write_bytes(memory, changed)) == changed
    assert len(memory.chunks) - before <= 2
