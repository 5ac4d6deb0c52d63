"""An edit of an imported file never rests on bytes that lie outside the store."""

import os

import pytest
from msgspec.structs import replace

from lakefuse.errors import SourceChanged
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Source
from tests.support.disks import Unmounted


@pytest.fixture
def source(workspace, monkeypatch):
    """The bytes of the imported file `f`. Once they are cleared, reading them fails."""
    data = bytearray(b"0123456789")

    def read(self, offset, length):
        if not data:
            raise SourceChanged("it has gone")
        return bytes(data[offset : offset + length])

    monkeypatch.setattr(FileReader, "read", read)
    disk = Unmounted(workspace)
    disk.close(disk.open("f", os.O_RDWR))
    node = workspace.find(b"f")
    node.entry, node.layers = replace(node.entry, data=Content.imported(Source(b"file:///f", "1"), 10)), ()
    return data


@pytest.mark.parametrize(("size", "shown"), [(4, b"0123"), (10, b"0123456789"), (12, b"0123456789\0\0")])
def test_a_truncate_copies_what_remains(size, shown, source, workspace):
    disk = Unmounted(workspace)
    disk.truncate("f", size)
    source.clear()
    assert disk.scan()["f"].item.data == shown


def test_a_lost_source_refuses_a_write_but_not_a_fresh_start(source, workspace):
    disk = Unmounted(workspace)
    source.clear()
    handle = disk.open("f", os.O_RDWR)
    with pytest.raises(SourceChanged):
        disk.write(handle, 2, b"ab")
    disk.resize(handle, 0)
    disk.write(handle, 0, b"new")
    assert disk.read(handle) == b"new"
