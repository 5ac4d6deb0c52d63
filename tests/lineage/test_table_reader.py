"""The child process that reads tables: what it is given, and how it ends."""

import os
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from lakefuse.errors import LakeError
from lakefuse.history.events import Access
from lakefuse.history.store import Store
from lakefuse.lineage import table_reader
from lakefuse.lineage.table_reader import StoredTable, TableReader, Unreadable
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import Content
from lakefuse.storage import open_storage


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A repo's objects, and two versions of a small table in it."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    before = children()
    with Store(open_storage(tmp_path / "store"), tmp_path / "state", create=True) as store:
        repo = store.create_repo("hr", "alice@host", Access(0o755, 0, 0))
        with repo.writer() as writer:
            contents = [write_bytes(writer, b"id,v\n1,%d\n" % value) for value in (1, 2)]
            writer.flush()
            yield repo.objects, *(StoredTable("t.csv", [("", content)]) for content in contents)
    assert children() == before and not list((tmp_path / "scratch").iterdir())


def children():
    return set(Path("/proc/thread-self/children").read_text().split())


def test_a_child_that_is_killed_is_replaced(stored):
    objects, table, _ = stored
    before = children()
    with closing(TableReader(objects, lambda: None)) as reader:
        first = reader.describe(None, table)
        (child,) = children() - before
        os.kill(int(child), signal.SIGKILL)
        with pytest.raises(LakeError, match="process that reads tables ended"):
            reader.describe(None, table)
        assert reader.describe(None, table) == first


def test_a_caller_that_leaves_ends_the_child(stored):
    def leave():
        raise LakeError("interrupted")

    with pytest.raises(LakeError, match="interrupted"):
        TableReader(stored[0], leave).describe(None, stored[1])


def test_only_files_that_differ_count_towards_the_limit(stored):
    objects, *versions = stored
    huge = ("k=1/part-0.csv", Content(bytes(32), table_reader.MAX_TABLE_BYTES + 1))
    old, new = (StoredTable("t", [huge, ("k=2/part-0.csv", one.files[0][1])]) for one in versions)
    with closing(TableReader(objects, lambda: None)) as reader:
        assert [remark.text for remark in reader.describe(old, new)] == ["1 value changed"]
        with pytest.raises(Unreadable, match="too large"):
            reader.describe(None, new)
