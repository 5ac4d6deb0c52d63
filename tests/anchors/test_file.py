import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakefuse.anchors.address import open_anchor
from lakefuse.anchors.base import AnchoredHashes, AnchorUnavailable
from lakefuse.errors import InvalidValue
from tests.support.samples.families import digest

DATASET = digest("dataset")


def add(anchor, *names):
    for name in names:
        anchor.append(DATASET, AnchoredHashes(*[digest(name)] * 4), [])


def held(anchor):
    return [record.claim.tree for record in anchor.records(DATASET)]


def test_the_default_is_the_environments_then_the_users_file(tmp_path, monkeypatch):
    default = open_anchor()
    assert held(default) == []
    add(default, "a")
    assert (tmp_path / "data/lakefuse/anchors.jsonl").is_file()
    monkeypatch.setenv("LAKEFUSE_ANCHOR", f"file:{tmp_path}/other")
    assert open_anchor().address == f"file:{tmp_path}/other"


@pytest.mark.parametrize(
    "address", ["", "a.jsonl", "file:", "s3://a/b", "ethereum:x", "ethereum:ftp://x#0x0"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InvalidValue):
        open_anchor(address)


def test_writers_at_the_same_time_lose_nothing(file):
    names = [str(number) for number in range(24)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: add(open_anchor(file.address), name), names))
    assert sorted(held(file)) == sorted(map(digest, names))


@pytest.mark.parametrize("kept", [1, 9, 200, -2])
def test_a_write_cut_short_is_passed_over_and_never_removed(file, kept):
    add(file, "a", "b")
    first, second = file.path.read_bytes().splitlines(keepends=True)
    file.path.write_bytes(first + second[:kept])
    assert held(file) == [digest("a")]
    add(file, "c")
    assert held(file) == [digest("a"), digest("c")]
    assert file.path.read_bytes().startswith(first + second[:kept])


@pytest.mark.parametrize(
    "damage",
    [
        lambda a, b, c: a + c,
        lambda a, b, c: a + b.replace(digest("b").encode(), digest("x").encode()) + c,
        lambda a, b, c: a + b + c[:50] + b"\n",
        lambda a, b, c: a + b + c.replace(b'"format":1', b'"format":2'),
        lambda a, b, c: b"id,name",
        lambda a, b, c: b"\xff\xfe\n",
    ],
)
def test_a_damaged_or_foreign_file_is_neither_read_nor_written(file, damage):
    add(file, "a", "b", "c")
    content = damage(*file.path.read_bytes().splitlines(keepends=True))
    file.path.write_bytes(content)
    with pytest.raises(AnchorUnavailable):
        held(file)
    with pytest.raises(AnchorUnavailable):
        add(file, "d")
    assert file.path.read_bytes() == content


@pytest.mark.parametrize("name", ["absent/anchors", "pipe", "."])
def test_a_place_that_cannot_hold_a_file_is_not_an_empty_anchor(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    anchor = open_anchor(f"file:{tmp_path}/{name}")
    with pytest.raises(AnchorUnavailable):
        held(anchor)
    with pytest.raises(AnchorUnavailable):
        add(anchor, "a")
