"""The child process that reads tables: what it is given, and how it ends."""

import os
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from lakefuse import tables
from lakefuse.errors import LakeError
from lakefuse.tables.child_process import TableProcess

TABLE = tables.Table.file("t.csv", tables.Blocks(lambda: [b"id,v\n1", b",2\n"]))


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = children()
    yield
    assert children() == before and not list(tmp_path.iterdir())


def children():
    return set(Path("/proc/thread-self/children").read_text().split())


@pytest.mark.slow
def test_a_child_that_is_killed_is_replaced(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    before = children()
    with closing(TableProcess(lambda: None)) as process:
        assert process.run(tables.preview, TABLE).rows == (("1", "2"),)
        with pytest.raises(tables.UnknownColumn, match="did you mean 'id'"):
            process.run(tables.compare, TABLE, TABLE, key=["ID"])
        (child,) = children() - before
        assert b"hush" not in Path(f"/proc/{child}/environ").read_bytes()
        os.kill(int(child), signal.SIGKILL)
        with pytest.raises(LakeError, match="process that reads tables ended"):
            process.run(tables.shape, TABLE)
        assert process.run(tables.shape, TABLE).rows == 1


def test_a_caller_that_leaves_ends_the_child():
    def leave():
        raise LakeError("interrupted")

    with pytest.raises(LakeError, match="interrupted"):
        TableProcess(leave).run(tables.shape, TABLE)
