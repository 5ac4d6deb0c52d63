"""A file's first writer passes the page cache by, and its readers must still see every byte."""

import mmap
import os
import threading

import pytest


@pytest.mark.slow
def test_a_follower_reads_exactly_what_is_appended(repo):
    path, lines = repo / "@main/log", [b"line %d\n" % number for number in range(400)]
    with open(path, "wb", buffering=0) as writer, open(path, "rb", buffering=0) as reader:
        writing = threading.Thread(target=lambda: [writer.write(line) for line in lines])
        writing.start()
        seen = b""
        while writing.is_alive():
            seen += reader.read(65536)
        assert seen + reader.read() == b"".join(lines)


@pytest.mark.slow
def test_a_mapping_and_the_first_writer_see_each_other(repo):
    path = repo / "@main/mapped"
    with open(path, "wb", buffering=0) as writer:
        writer.write(b"aaaa")
        with open(path, "r+b") as other, mmap.mmap(other.fileno(), 4) as mapping:
            mapping[0:1] = b"b"
            os.pwrite(writer.fileno(), b"c", 3)
            assert mapping[:] == b"baac"
    repo.commit("main")
    assert (repo / "@main~0/mapped").read_bytes() == b"baac"
