"""What reading and writing cost in requests and bytes. These counts guard the benchmarks' gains."""

import random
import threading

import pytest

from lakefuse.history.events import PacksAdded
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.files import FileReader

MIB = 1 << 20
KERNEL_READ = 128 << 10


def store(repo, *files):
    with repo.writer() as writer:
        contents = [write_bytes(writer, data) for data in files]
        packs = tuple(writer.flush())
        repo.append("a@b", lambda _: [PacksAdded(packs)])
    return contents


def spent(repo, work):
    # Opening the repo asks for journal entries that it then does not wait for.
    pool = repo.objects.local.requests
    everyone = threading.Barrier(pool._max_workers)
    list(pool.map(lambda _: everyone.wait(), range(everyone.parties)))
    before = repo.storage.counts.copy()
    work()
    repo.objects.local.background.shutdown()
    repo.objects.local.requests.shutdown()
    return repo.storage.counts - before


def read(repo, content, start=0, end=None):
    reader = FileReader(repo.objects, content)
    return b"".join(reader.read(at, KERNEL_READ) for at in range(start, end or content.size, KERNEL_READ))


def test_small_files_go_up_together_and_come_down_together(open_repo):
    files, contents = [random.Random(n).randbytes(4096) for n in range(2000)], []
    repo = open_repo()
    assert spent(repo, lambda: contents.extend(store(repo, *files)))["put"] == 2
    cold, found = open_repo(), []
    assert spent(cold, lambda: found.extend(read(cold, content) for content in contents))["get"] <= 8
    assert found == files


@pytest.mark.slow
def test_a_large_file_comes_in_large_ranges_and_only_once(open_repo):
    data = random.Random(0).randbytes(48 * MIB)
    [content] = store(open_repo(), data)
    cold, found = open_repo(), []
    counts = spent(cold, lambda: found.append(read(cold, content)))
    assert found == [data]
    assert counts["bytes_read"] < 1.05 * len(data)
    # A chunk at a time would take 350. A reader that overtakes the read-ahead adds a few.
    assert counts["get"] < 100


@pytest.mark.slow
def test_reading_a_part_fetches_under_twice_that_part(open_repo):
    data = random.Random(0).randbytes(32 * MIB)
    [content] = store(open_repo(), data)
    cold, found = open_repo(), []
    counts = spent(cold, lambda: found.append(read(cold, content, 10 * MIB, 14 * MIB)))
    assert found == [data[10 * MIB : 14 * MIB]]
    assert counts["bytes_read"] < 8 * MIB


def test_a_first_column_that_is_read_after_the_footer_fetches_under_twice_its_size(open_repo):
    data = random.Random(0).randbytes(32 * MIB)
    [content] = store(open_repo(), data)
    cold, found = open_repo(), []
    reader, places = (
        FileReader(cold.objects, content),
        [32 * MIB - KERNEL_READ, *range(0, 4 * MIB, KERNEL_READ)],
    )
    counts = spent(cold, lambda: found.extend(reader.read(at, KERNEL_READ) for at in places))
    assert b"".join(found) == data[-KERNEL_READ:] + data[: 4 * MIB]
    assert counts["bytes_read"] < 8 * MIB


def test_another_machine_uploads_only_what_an_edit_changed(open_repo):
    data = random.Random(0).randbytes(32 * MIB)
    store(open_repo(), data)
    other = open_repo()
    counts = spent(other, lambda: store(other, data[: 20 * MIB] + b"edit" + data[20 * MIB :]))
    # It starts to look for what the store has after the first megabyte.
    assert counts["bytes_written"] < 2 * MIB


def test_a_cold_read_among_many_packs_opens_few_of_them(open_repo):
    repo = open_repo()
    contents = [store(repo, b"file %d" % number)[0] for number in range(200)]
    repo.write_checkpoints()
    cold, found = open_repo(), []
    assert spent(cold, lambda: found.append(read(cold, contents[7])))["get"] <= 4
    assert found == [b"file 7"]


def test_reads_work_with_no_room_for_a_cache(open_repo):
    data = random.Random(0).randbytes(8 * MIB)
    [content] = store(open_repo(), data)
    cold = open_repo(cache_size=0)
    assert read(cold, content) == data
    assert cold.objects.local.cache.size == 0


def test_a_writer_that_counts_on_many_packs_lists_them_and_replaces_those_that_are_lost(open_repo):
    repo, files = open_repo(), [b"file %d" % n for n in range(100)]
    contents = [store(repo, data)[0] for data in files]
    for lost in repo.state.packs.recorded[10], repo.state.packs.recorded[90]:
        repo.storage.delete(repo.objects.locator.key(lost.id))
    cost = spent(repo, lambda: store(repo, *files))
    assert cost["get"] < 50 and repo.state.packs.recorded[-1].count == 2
    cold = open_repo()
    assert [read(cold, content) for content in contents] == files
