"""The passes of an import, on a listing that is made up."""

import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import Busy
from lakefuse.history.diff import diff
from lakefuse.imports.importing import EarlyTrees, Importer
from lakefuse.imports.listing import list_source
from lakefuse.imports.sources import SourceLocation
from lakefuse.objects.model import EMPTY_CONTENT, EMPTY_ROOT
from lakefuse.objects.writer import ScratchWriter
from lakefuse.storage import Listed, open_storage

URL, CALLER = b"s3://bucket/", Caller(7, 8)


def bucket(keys):
    storage = SimpleNamespace(list=lambda _: (Listed(key, 1, 2, "etag") for key in keys))
    return SourceLocation("s3://bucket", storage, "", frozenset())


@pytest.mark.parametrize("directory", [EMPTY_ROOT, replace(EMPTY_ROOT, mode=0o42755, gid=9)])
def test_trees_built_during_the_listing_are_those_built_after_it(directory):
    keys = [f"{folder}{number}" for folder in ("", "a/", "a/b/", "c/") for number in range(700)] + ["a/b"]
    random.Random(0).shuffle(keys)
    writer = ScratchWriter(None)
    early = EarlyTrees(writer, URL, CALLER)
    root = list_source(bucket(keys), None, lambda batch, _: early.add(batch)).root
    assert early.by_key[b"c/"].count == 700
    quick, plain = (
        Importer(writer, URL, b"", CALLER, None, early=trees, now=1) for trees in (early.by_key, {})
    )
    assert quick.beneath(directory, [], root) == plain.beneath(directory, [], root)
    assert quick.counts["added"] == 2800


def test_a_copy_that_has_left_the_destination_is_not_counted_on():
    root = list_source(bucket(["a"]), None, lambda *_: None).root
    importer = Importer(ScratchWriter(None), URL, b"raw", CALLER, None, {"a": EMPTY_CONTENT}, unread={"a"})
    with pytest.raises(Busy, match="raw/a changed during the import"):
        importer.beneath(EMPTY_ROOT, [], root)


def test_what_can_no_longer_be_read_has_not_gone(public):
    (public / "folder").mkdir()
    for name in ("file", "folder/file", "gone"):
        (public / name).write_text(name)
    place, writer = SourceLocation(str(public), open_storage(public), "", frozenset()), ScratchWriter(None)

    def imported(directory):
        root = list_source(place, CALLER, lambda *_: None).root
        return Importer(writer, URL, b"", CALLER, None).beneath(directory, [], root)

    first = imported(EMPTY_ROOT)
    (public / "gone").unlink()
    for name in ("file", "folder"):
        (public / name).chmod(0o700)
    assert [change.path for change in diff(writer, first, imported(first))] == [b"gone"]
