"""Whatever bytes a parser meets, it gives `Corrupt` or a value that is safe to use."""

import tracemalloc
from contextlib import suppress

import msgspec
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from lakefuse.errors import Corrupt
from lakefuse.objects import chunks, packs, trees
from lakefuse.objects.model import EMPTY_CONTENT, EMPTY_TREE, Content, Entry, Source, Tree, chunk_id
from lakefuse.objects.packs import Kind

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)

ENTRIES = [
    Entry(b"a", 0o100644, Content(bytes(32), 9, 1), 5, 1, 2, ((b"user.a", b"1"),), bytes(32)),
    Entry(b"b", 0o040755, EMPTY_TREE),
    Entry(b"c", 0o120777, b"a"),
    Entry(b"d", 0o100644, Content.imported(Source(b"s3://b/k", "v"), 3)),
]
NODE = msgspec.msgpack.encode(trees.TreeNode(0, ENTRIES, ()))
PACK, PACK_BYTES = packs.build_pack(
    Kind.DATA, {chunk_id(d): packs.encode_object(d) for d in (b"a", b"b" * 999)}
)


@st.composite
def damaged(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.sampled_from([0, 1, 1, 1, 4, 1000]))] = draw(st.binary(max_size=5))
    return bytes(data)


@seeded
@given(damaged(NODE))
@pytest.mark.slow
def test_a_damaged_tree_node_never_yields_an_unsafe_name(data):
    with suppress(Corrupt):
        names = [entry.name for entry in trees.decode_node(data).entries]
        assert names == sorted(set(names))
        assert not any(name in (b"", b".", b"..") or b"/" in name or b"\0" in name for name in names)


@pytest.mark.parametrize("name", [b"", b".", b"..", b"a/b", b"/etc", b"a\0", b"x" * 256])
def test_a_name_that_could_leave_its_directory_is_damage(name):
    with pytest.raises(Corrupt):
        trees.decode_node(
            msgspec.msgpack.encode(trees.TreeNode(0, [Entry(name, 0o100644, EMPTY_CONTENT)], ()))
        )


@seeded
@given(damaged(msgspec.msgpack.encode([(bytes(32), 5), (bytes(32), 7)])))
def test_a_damaged_chunk_list_still_only_goes_forward(data):
    with suppress(Corrupt):
        ends = chunks.decode_list(data).ends
        assert ends == sorted(set(ends)) and ends[0] > 0


@seeded
@given(damaged(PACK_BYTES))
@pytest.mark.slow
def test_a_damaged_pack_never_yields_wrong_bytes(data):
    with suppress(Corrupt):
        for object_id, offset, length in packs.decode_index(PACK, data[PACK.index_start :]):
            assert packs.decode_object(data[offset : offset + length], object_id, Kind.DATA) in (
                b"a",
                b"b" * 999,
            )


@pytest.mark.parametrize(
    "data",
    [
        b"\x91" * 100_000,
        b"\xdd\xff\xff\xff\xff",
        b"\x93\x00\xdd\x7f\xff\xff\xff",
        b"\x94\x00\x90\x90" + b"\x91" * 100_000,
    ],
    ids=["nested", "long", "long inside", "nested beyond the fields"],
)
@pytest.mark.parametrize("decode", [trees.decode_node, chunks.decode_list])
def test_a_claim_of_great_size_or_depth_takes_little_memory(decode, data):
    tracemalloc.start()
    try:
        with pytest.raises(Corrupt):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("says_its_size", [True, False])
def test_an_object_that_would_expand_beyond_the_limit_is_refused(says_its_size):
    huge = bytes(packs.MAX_OBJECT + 1)
    stored = b"\1" + zstandard.ZstdCompressor(write_content_size=says_its_size).compress(huge)
    with pytest.raises(Corrupt):
        packs.decode_object(stored, chunk_id(huge), Kind.DATA)


def test_a_node_at_the_wrong_level_is_damage(memory):
    leaf = Tree(memory.put_meta(NODE), bytes(32), 4, 1)
    parent = memory.put_meta(msgspec.msgpack.encode(trees.TreeNode(2, (), [trees.Child(b"d", leaf)])))
    with pytest.raises(Corrupt):
        list(trees.entries(memory, Tree(parent, bytes(32), 4, 1)))
