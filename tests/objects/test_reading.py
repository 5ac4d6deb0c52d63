"""What reading and writing cost in requests and bytes. These counts guard the benchmarks' gains."""

import random
import threading
import tracemalloc

import pytest

from lakefuse.history.events import PacksAdded
from lakefuse.objects import packs
from lakefuse.objects.chunks import pieces, write_bytes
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
    # A chunk at a time would take 350.
    assert counts["get"] < 30


@pytest.mark.slow
def test_four_readers_at_once_fetch_and_check_each_chunk_about_once(open_repo, monkeypatch):
    files = [random.Random(n).randbytes(40 * MIB) for n in range(4)]
    contents = store(open_repo(), *files)
    cold, hashed, chunk_id = open_repo(), [], packs.chunk_id
    monkeypatch.setattr(packs, "chunk_id", lambda data: hashed.append(len(data)) or chunk_id(data))
    readers = [FileReader(cold.objects, content) for content in contents]

    def take_turns():
        for at in range(0, 40 * MIB, KERNEL_READ):
            assert [one.read(at, KERNEL_READ) for one in readers] == [
                one[at : at + KERNEL_READ] for one in files
            ]

    assert spent(cold, take_turns)["bytes_read"] < 1.05 * 160 * MIB
    assert 160 * MIB <= sum(hashed) < 1.1 * 160 * MIB


@pytest.fixture
def small_packs(monkeypatch):
    """So that little data makes many packs."""
    monkeypatch.setattr("lakefuse.objects.writer.PACK_SIZE", 4 * MIB)


@pytest.mark.slow
def test_small_files_bring_their_neighbours_only_where_that_pays(open_repo, small_packs):
    files = [random.Random(n).randbytes(100_000) for n in range(600)]
    contents = store(open_repo(), *files)
    shuffled = random.Random(0).sample(range(600), 600)

    def cost(order, cache_size):
        cold, found = open_repo(cache_size=cache_size), []
        counts = spent(cold, lambda: found.extend(read(cold, contents[n]) for n in order))
        assert found == [files[n] for n in order]
        return counts

    for cache_size in 0, 8 * MIB, 32 * MIB:
        assert cost(shuffled[:200], cache_size)["bytes_read"] <= 1.5 * 200 * 100_000
    for order, cache_size in (shuffled, 1024 * MIB), (range(600), 8 * MIB):
        counts = cost(order, cache_size)
        assert counts["get"] < 80 and counts["bytes_read"] <= 1.5 * 600 * 100_000


@pytest.mark.slow
def test_random_pages_bring_whole_packs_only_if_the_cache_can_hold_the_file(open_repo):
    data = random.Random(0).randbytes(48 * MIB)
    [content] = store(repo := open_repo(), data)
    places = random.Random(0).choices(range(0, len(data), 4096), k=150)
    needed = {piece for at in places for piece in pieces(repo.objects, content, at, at + 4096)}

    def cost(cache_size):
        cold, found = open_repo(cache_size=cache_size), []
        reader = FileReader(cold.objects, content)
        counts = spent(cold, lambda: found.extend(reader.read(at, 4096) for at in places))
        assert found == [data[at : at + 4096] for at in places]
        return counts

    assert cost(16 * MIB)["bytes_read"] <= 1.5 * sum(piece.end - piece.start for piece in needed)
    assert cost(1024 * MIB)["get"] < 30 < len(needed) / 3


@pytest.mark.slow
def test_reading_the_tops_of_many_files_soon_stops_fetching_the_rest(open_repo):
    files = [random.Random(n).randbytes(3 * MIB) for n in range(20)]
    contents = store(repo := open_repo(), *files)
    needed = sum(list(pieces(repo.objects, content, 0, MIB // 2))[-1].end for content in contents)
    cold, found = open_repo(cache_size=16 * MIB), []
    counts = spent(cold, lambda: found.extend(read(cold, content, 0, MIB // 2) for content in contents))
    assert found == [data[: MIB // 2] for data in files]
    # The first guesses may cost an eighth of the cache.
    assert counts["bytes_read"] <= 1.5 * needed + 2 * MIB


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_reader_that_goes_on_takes_each_pack_in_one_request(open_repo):
    data = random.Random(0).randbytes(160 * MIB)
    [content] = store(open_repo(), data)
    cold, found = open_repo(), []
    cold.objects.locator.learn_all()
    reader = FileReader(cold.objects, content)
    places = range(0, len(data), MIB)
    counts = spent(cold, lambda: found.extend(reader.read(at, MIB) == data[at : at + MIB] for at in places))
    # Ten packs, a chunk list, and a few short ranges while the window grows.
    assert all(found) and counts["get"] <= 16


@pytest.mark.slow
def test_a_reader_that_jumps_about_checks_each_chunk_about_once(open_repo, monkeypatch):
    data = random.Random(0).randbytes(8 * MIB)
    [content] = store(repo := open_repo(), data)
    hashed, chunk_id = [], packs.chunk_id
    monkeypatch.setattr(packs, "chunk_id", lambda data: hashed.append(len(data)) or chunk_id(data))
    reader = FileReader(repo.objects, content)
    for at in random.Random(0).choices(range(0, len(data), 4096), k=1000):
        assert reader.read(at, 4096) == data[at : at + 4096]
    assert len(data) <= sum(hashed) < 2 * len(data)
    ahead, first = repo.objects.local.ahead, next(pieces(repo.objects, content))
    ahead.clear_if_idle()
    assert ahead.peek(first.id) == data[: first.end]
    ahead.clear_if_idle()
    assert ahead.peek(first.id) is None


@pytest.mark.slow
@pytest.mark.parametrize("damaged_at", [None, -100], ids=["sound", "with a damaged index"])
def test_a_reader_that_jumps_about_keeps_the_packs_that_come_whole(open_repo, damaged_at):
    data = random.Random(0).randbytes(32 * MIB)
    [content] = store(open_repo(), data)
    cold = open_repo()
    cold.objects.locator.learn_all()
    for pack in cold.state.packs.recorded if damaged_at else ():
        if pack.size > MIB:
            stored = bytearray(cold.storage.get(key := cold.objects.locator.key(pack.id)))
            stored[damaged_at] ^= 1
            cold.storage.put(key, bytes(stored))
    reader = FileReader(cold.objects, content)
    for at in random.Random(0).choices(range(0, len(data), 4096), k=1000):
        assert reader.read(at, 4096) == data[at : at + 4096]
    # There are about 220 chunks.
    assert damaged_at or cold.objects.local.cache.hits < 30


def jump_about(reader, data):
    for at in random.Random(0).choices(range(0, len(data), 4096), k=100):
        assert reader.read(at, 4096) == data[at : at + 4096]


def stop_near_the_end(reader, data):
    for at in range(0, len(data) - MIB, MIB):
        assert reader.read(at, MIB) == data[at : at + MIB]


@pytest.fixture
def traced():
    yield tracemalloc
    tracemalloc.stop()


@pytest.mark.slow
def test_a_pack_that_comes_whole_is_not_all_unpacked_if_it_swells(open_repo, traced):
    data = random.Random(0).randbytes(14 * MIB)
    with (repo := open_repo()).writer() as writer:
        content = write_bytes(writer, data)
        for number in range(1024):
            writer.put_chunk(b"%d" % number + bytes(256 << 10))
        added = tuple(writer.flush())
        repo.append("a@b", lambda _: [PacksAdded(added)])
    reader = FileReader(open_repo().objects, content)
    traced.start()
    jump_about(reader, data)
    assert traced.get_traced_memory()[1] < 128 * MIB


@pytest.mark.slow
@pytest.mark.parametrize("use", [jump_about, stop_near_the_end])
def test_files_that_stay_open_do_not_each_keep_a_pack_in_memory(open_repo, traced, monkeypatch, use):
    monkeypatch.setattr("lakefuse.objects.ahead._MEMORY", 20 * MIB)
    monkeypatch.setattr("lakefuse.objects.ahead._VIEWERS", 1)
    files = [random.Random(number).randbytes(15 * MIB) for number in range(8)]
    repo = open_repo()
    contents = [store(repo, data)[0] for data in files]
    cold = open_repo()
    readers = [FileReader(cold.objects, content) for content in contents]
    traced.start()
    spent(cold, lambda: list(map(use, readers, files)))
    assert traced.get_traced_memory()[0] < 45 * MIB
    cold.objects.local.ahead.clear()
    assert traced.get_traced_memory()[0] < 5 * MIB
