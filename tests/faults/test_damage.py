"""Flipped bits, and the cache's limit."""

import errno
import os
import random
import shutil

import pytest

from tests.support.faults.faulty_mounts import fails_with

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "8"))


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), offset)


def fill(repo, noise):
    files = {"big": noise(900_000), "text": b"1,2,3\n" * 50_000, "d/small": noise(2000), "d/tiny": b"x"}
    repo.commit_files("main", {"big": files["big"]})
    repo.commit_files("main", files)
    return files


@pytest.fixture
def filled(faulty_mounts, noise):
    """An unmounted lake with a warm cache, and its files."""
    mount = faulty_mounts()
    files = fill(mount.repo(), noise)
    mount.unmount()
    return mount, files


def readable(mount, files):
    """The files that can be read. Each must be right, and each of the others must give EIO."""
    found = set()
    for name, content in files.items():
        try:
            assert (mount / "hr/@main" / name).read_bytes() == content
            found.add(name)
        except OSError as error:
            assert error.errno == errno.EIO, error
    return found


def test_a_flipped_bit_in_any_stored_object_is_never_served(filled):
    mount, files = filled
    chance, refusals = random.Random(1), 0
    stored = sorted(path for path in mount.store.rglob("*") if path.is_file() and path.suffix != ".json")
    for path in stored * (ROUNDS // 4):
        place = chance.randrange(path.stat().st_size), chance.randrange(8)
        flip(path, *place)
        shutil.rmtree(mount.state)
        status, said = mount.try_start()
        if status:
            assert "journal entry" in said
        else:
            mount.pid = mount.call("daemon")["pid"]
            refusals += readable(mount, files) != set(files)
            flip(path, *place)
            assert readable(mount, files) == set(files), f"{path} was restored"
            mount.kill()
        if status:
            flip(path, *place)
    assert refusals >= 6


def test_a_lost_pack_gives_eio_and_spares_other_files(filled):
    mount, files = filled
    max(mount.store.glob("repos/*/packs/*"), key=lambda path: path.stat().st_size).unlink()
    mount.remount(empty_state=True)
    assert readable(mount, files) == set(files) - {"big"}
    with open(mount / "hr/@main/big", "ab") as file:
        file.write(b"more")
    with fails_with(errno.EIO):
        mount.repo().commit("main")


@pytest.mark.parametrize(
    ("harm", "found_by"), [("remove", None), ("cut", None), ("flip", "fsck"), ("flip", "reading")]
)
def test_bytes_that_a_damaged_pack_should_hold_are_stored_again(filled, faulty_mounts, harm, found_by):
    mount, files = filled
    other = faulty_mounts()
    assert readable(other, files) == set(files)
    pack = max(mount.store.glob("repos/*/packs/*"), key=lambda path: path.stat().st_size)
    if harm == "flip":
        flip(pack, 500_000)
    else:
        pack.unlink() if harm == "remove" else os.truncate(pack, 500_000)
    mount.flags = other.flags = "--cache-size", 0
    shutil.rmtree(mount.state / "cache")
    mount.start()
    if found_by == "fsck":
        assert mount.call("fsck", "hr", read_data=True)["damaged"]
    elif found_by:
        assert "big" not in readable(mount, files)

    mount.remount().repo().commit_files("main", {"big": files["big"]}, allow_empty=True)
    assert other.remount().repo().files("main~2") == {"big": files["big"]}
    assert mount.remount(empty_state=True).repo().files() == files
    assert not mount.call("fsck", "hr", read_data=True)["damaged"]


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_cache_is_fetched_again(lake, noise, caplog, harm):
    files = fill(lake.repo(), noise)
    lake.reopen()
    cached = list((lake.state / "cache").iterdir())
    assert len(cached) >= 4
    for path in cached:
        size = path.stat().st_size
        if harm == "flip":
            for offset in range(20, size, max(size // 20, 20)):
                flip(path, offset)
        else:
            path.unlink() if harm == "remove" else os.truncate(path, size // 2)
    assert lake.repo().files() == files
    assert harm != "flip" or "the cached copy of object" in caplog.text


@pytest.mark.parametrize("field", ["key", "pack", "offset", "length", "pages"])
def test_a_damaged_index_is_rebuilt(lake, noise, field):
    files = fill(lake.repo(), noise)
    lake.close()
    index = lake.state / "index/data.mdb"
    data = index.read_bytes()
    if field == "pages":
        index.write_bytes(data[:8192] + bytes(len(data) - 8192))
    # A row is 24 bytes of an object's id, its pack's id, an offset and a length.
    elif shift := {"key": -1, "pack": 1, "offset": 19, "length": 23}[field]:
        for pack in lake.store.glob("repos/*/packs/*"):
            at = -1
            while (at := data.find(bytes.fromhex(pack.name), at + 1)) >= 0:
                if data[at - 32 : at - 24].startswith(b"\x18\0\0\0"):
                    flip(index, at + shift)
    assert index.read_bytes() != data
    repo = lake.start().repo()
    assert repo.files() == files
    repo.commit_files("main", more := {"copy": files["big"] + noise(10)})
    assert lake.reopen(empty_state=True).repo().files() == files | more


def test_the_cache_keeps_to_its_size(lakes, noise):
    def used(lake):
        return sum(entry.stat().st_blocks * 512 for entry in os.scandir(lake.state / "cache"))

    limit, files = 6 << 20, {f"part-{number}": noise(1 << 20) for number in range(14)}
    writer = lakes(cache_size=limit)
    for name, content in files.items():
        writer.repo().commit_files("main", {name: content})
        assert 0 < used(writer) <= limit
    reader = lakes(cache_size=limit)
    for name, content in files.items():
        assert (reader / "hr/@main" / name).read_bytes() == content
        assert used(reader) <= limit
    assert used(reader) > limit // 2

    for smaller in (2 << 20, 0):
        reader.options["cache_size"] = smaller
        assert used(reader.reopen()) <= smaller
        assert reader.repo().files() == files
        assert used(reader) <= smaller
