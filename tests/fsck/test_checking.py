"""fsck, on a machine whose cache and index still hold sound copies of everything."""

import random
import stat

import pytest

from lakefuse.errors import Corrupt
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import Entry
from lakefuse.objects.packs import Kind
from lakefuse.provenance.records.declared import write_run
from lakefuse.provenance.records.model import (
    FORMAT,
    Derivation,
    Input,
    Lookup,
    Part,
    Record,
    Run,
    RunTable,
    Span,
    encode,
)


def named(checked):
    return [(found.path, found.commit) for found in checked.damaged]


def keys(checked):
    return [found.key for found in checked.objects]


def newest_pack(machine, kind):
    repo = machine.repo()
    return repo.objects.locator.key([one for one in repo.state.packs.recorded if one.kind is kind][-1].id)


@pytest.mark.parametrize("shared_store", ["local", "minio"], indirect=True)
def test_a_flipped_bit_is_traced_to_each_path_commit_and_ref(shared_store, noise):
    one, data = shared_store.machine(), noise(700_000)
    one.commit("main", {"fine": noise()})
    one.branch("early")
    first = one.commit("main", {"a": data, "neighbour": noise()})
    second = one.commit("main", {"copy": data})
    one.branch("v1", is_tag=True)
    one.commit("main", {"a": None, "copy": None})
    assert one.fsck().ok
    [key] = shared_store.holding(data)
    shared_store.flip(key, data)

    assert one.fsck(read_data=False).ok
    checked = one.fsck()

    assert not checked.ok
    assert keys(checked) == [key]
    assert named(checked) == [("a", first), ("copy", second)]
    assert (checked.damaged_commits, checked.damaged_refs) == ([first, second], ["v1"])


@pytest.mark.parametrize("harm", ["lost", "cut", "emptied", "index"])
def test_a_lost_pack_or_index_shows_without_reading_data(shared_store, noise, harm):
    one, data = shared_store.machine(), noise(2 << 20)
    commit = one.commit("main", {"a": data, "empty": b""})
    read = one.storage.counts["bytes_read"]
    assert one.fsck(read_data=False).ok
    assert one.storage.counts["bytes_read"] - read < 20_000
    [key] = shared_store.holding(data)
    if harm == "lost":
        shared_store.storage.delete(key)
    elif harm == "index":
        shared_store.flip(key, -50)
    else:
        shared_store.storage.put(key, shared_store.storage.get(key)[: -1 if harm == "cut" else 0])
    checked = one.fsck(read_data=False)
    assert (keys(checked), named(checked)) == ([key], [("a", commit)])


def test_a_lost_tree_names_its_directory(shared_store):
    one = shared_store.machine()
    commit = one.commit("main", {"a": b"1"})
    shared_store.storage.delete(newest_pack(one, Kind.META))
    one.commit("main", {"b": b"2"})
    checked = one.fsck()
    assert (named(checked), checked.damaged_refs) == ([(".", commit)], [])


def test_a_damaged_provenance_record_names_its_file(shared_store, noise):
    one, marker = shared_store.machine(), noise(200)

    def entry(writer):
        origin = write_run(writer.put_meta, Run(b"run"), [Input(one.repo().id, None, marker)])
        return Entry(b"out", stat.S_IFREG | 0o644, write_bytes(writer, b"1"), origin=origin)

    commit = one.commit("main", {"out": entry, "plain": b"2"})
    shared_store.flip(newest_pack(one, Kind.META), marker)
    checked = one.fsck(read_data=False)
    assert named(checked) == [("out", commit)]
    assert "provenance" in checked.damaged[0].problem


def test_a_damaged_record_of_a_listing_or_a_link_names_its_file(shared_store, noise):
    one, marker = shared_store.machine(), noise(200)

    def entry(writer):
        block = writer.put_meta(encode([Lookup(one.repo().id, "main", b"latest", target=marker)]))
        table = writer.put_meta(encode(RunTable(FORMAT, (Run(b"run"),), (), lookups=((block,),))))
        made = Derivation((Part(0, (), lookups=(Span(0, 0, 1),)),))
        origin = writer.put_meta(encode(Record(FORMAT, table, made)))
        return Entry(b"out", stat.S_IFREG | 0o644, write_bytes(writer, b"1"), origin=origin)

    commit = one.commit("main", {"out": entry, "plain": b"2"})
    shared_store.flip(newest_pack(one, Kind.META), marker)
    assert named(one.fsck(read_data=False)) == [("out", commit)]


def test_an_old_collection_does_not_excuse_a_new_loss(shared_store, noise):
    one, data = shared_store.machine(), noise()
    old = one.abandon({"a": data})
    one.gc()
    new = one.commit("main", {"a": data})
    shared_store.storage.delete(*shared_store.holding(data))
    checked = one.fsck()
    assert named(checked) == [("a", new)]
    assert [(found.path, found.commit) for found in checked.collected] == [("a", old)]


def test_a_repo_too_damaged_to_open_is_checked_past_the_damage(shared_store, noise):
    one, data = shared_store.machine(), noise()
    one.branch("work")
    later = one.commit("main", {"a": data})
    slot = one.repo().journal.key(2)
    shared_store.flip(slot, -1)
    shared_store.storage.delete(pack := shared_store.holding(data)[0])
    cold = shared_store.machine()
    with pytest.raises(Corrupt):
        cold.repo()
    checked = cold.fsck()
    assert (keys(checked), named(checked)) == ([slot, pack], [("a", later)])


def test_the_loss_of_the_last_entry_shows_on_a_machine_that_saw_it(shared_store):
    one = shared_store.machine()
    one.commit("main", {"a": b"1"})
    shared_store.storage.delete(slot := one.repo().journal.key(2))
    assert keys(one.fsck()) == [slot]


def test_a_long_gap_is_one_finding(shared_store):
    one = shared_store.machine()
    shared_store.storage.put(one.repo().journal.key(10**11), b"stray")
    checked = one.fsck()
    assert not checked.ok
    assert checked.objects[0].problem == f"entries 2 to {10**11 - 9} are missing"


@pytest.mark.slow
def test_a_flipped_bit_in_any_object_names_that_object(shared_store, noise):
    one, generator = shared_store.machine(), random.Random(3)
    one.abandon({"junk": noise()})
    one.gc()
    for number in range(30):
        one.commit("main", {f"f{number % 3}": noise(100)})
    one.repo().write_checkpoints()
    by_kind = {key.rpartition("/")[0]: key for key in sorted(shared_store.keys()) if "/" in key}
    assert {kind.rpartition("/")[2] for kind in by_kind} == {"journal", "bundles", "segments", "packs"}
    bundled_slot = one.repo().journal.key(7)
    for key in [*by_kind.values(), bundled_slot, *generator.sample(sorted(shared_store.keys("/packs/")), 8)]:
        sound = shared_store.storage.get(key)
        for _ in range(3):
            shared_store.flip(key, generator.randrange(len(sound)))
            assert keys(one.fsck()) == [key]
            shared_store.storage.put(key, sound)
    assert one.fsck().ok
