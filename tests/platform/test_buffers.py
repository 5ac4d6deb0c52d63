"""Large buffers are used again, and never while someone can still read them."""

import ctypes
import errno
import fcntl
import os
import subprocess
import sys

import pytest

from lakefuse.objects.cache import Cache
from lakefuse.platform.buffers import LARGE, free_spare_buffers, joined, large_buffer

OWNER = bytes(16)


def address(buffer):
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def test_a_buffer_is_lent_again_only_when_its_last_view_has_gone():
    free_spare_buffers()
    first = large_buffer(LARGE + 1)
    first[:4] = b"mine"
    place, part = address(first), memoryview(first[:100])[:4]
    del first
    other = large_buffer(LARGE + 1)
    other[:4] = b"lost"
    assert part == b"mine"
    del part
    again = large_buffer(LARGE + 2)
    # New memory would hold zeros.
    assert (address(again), len(again), again[:4]) == (place, LARGE + 2, b"mine")


@pytest.mark.parametrize("size", [0, 5, LARGE // 2 + 1])
def test_joining_leaves_nothing_of_a_buffers_last_use(noise, size):
    large_buffer(LARGE + 3)[:] = b"x" * (LARGE + 3)
    parts = [noise(size), b"", noise(size), b"end"]
    assert bytes(joined(parts)) == b"".join(parts)


@pytest.mark.parametrize("skipped", [0, 1], ids=["on a page", "off a page"])
@pytest.mark.parametrize("size", [LARGE, LARGE + 4097])
def test_a_range_that_is_written_past_the_page_cache_reads_back_whole(tmp_path, noise, size, skipped):
    data = noise(size)
    Cache(tmp_path, 64 << 20).put(OWNER, 7, joined([bytes(skipped), data])[skipped:], is_copy=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [data]


def test_a_range_is_cached_where_the_disk_has_no_direct_writes(tmp_path, noise, monkeypatch):
    def control(descriptor, command, flags=0, real=fcntl.fcntl):
        if command == fcntl.F_SETFL and flags & os.O_DIRECT:
            refused.append(descriptor)
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return real(descriptor, command, flags)

    data, refused = noise(LARGE + 1), []
    monkeypatch.setattr(fcntl, "fcntl", control)
    Cache(tmp_path, 64 << 20).put(OWNER, 0, joined([data]), is_copy=True)
    assert refused and [file.read_bytes() for file in tmp_path.iterdir()] == [data]


def printed_by(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_a_buffer_in_use_is_not_lent_again_while_the_program_exits():
    script = """
import atexit
@atexit.register
def last():
    large_buffer(LARGE)[:4] = b"lost"
    print(bytes(held[:4]).decode())
from lakefuse.platform.buffers import LARGE, large_buffer
held = large_buffer(LARGE)
held[:4] = b"mine"
"""
    assert printed_by(script) == "mine\n"


def test_a_child_that_is_forked_while_other_threads_write_can_write_too(tmp_path):
    script = """
import os, signal, sys
from lakefuse.platform import buffers, disk
disk._uncached._cond.acquire()  # As other threads do for a moment.
disk._writer._shutdown_lock.acquire()
if not os.fork():
    signal.alarm(30)
    with open(sys.argv[1], "wb") as file:
        disk.write_uncached(file.fileno(), buffers.large_buffer(buffers.LARGE))
    disk.write_behind(sys.argv[1], 0, 1)
    os._exit(0)
print(os.wait()[1])
"""
    assert printed_by(script, tmp_path / "file") == "0\n"
