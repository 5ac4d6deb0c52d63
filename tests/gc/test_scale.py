"""What keeps `gc` and `fsck` cheap must not change their answers."""

import random

import pytest

from lakefuse.gc import marking, sweeping, walking
from lakefuse.gc.marking import Marks, Repos, Scope
from lakefuse.gc.walking import Reason
from lakefuse.history import metadata, repo
from lakefuse.objects import id_table, spool
from lakefuse.objects.model import Content, chunk_id
from lakefuse.progress import no_progress

pytestmark = pytest.mark.slow


def marked(machine, expired=()):
    repos, own = Repos(machine.store), ((lambda *_: False), dict)
    scope = Scope(repos, machine.storage.now_ns(), *own, no_progress, expired=lambda _: expired)
    marks = Marks(scope, repos.get(machine.repo().id))
    marks.update()
    return marks


@pytest.fixture
def long_history(shared_store, noise, monkeypatch):
    """Limits are so low that a hundred commits meet them all. Gives each commit's file, and the garbage."""
    for module, name, value in (
        (id_table, "IN_MEMORY", 7), (spool, "_BUFFER", 500), (sweeping, "MOST_GATHERED", 2),
        (metadata, "ENTRIES", 32), (repo, "ENTRIES", 32), (walking, "_NODES_AT_ONCE", 3),
    ):  # fmt: skip
        monkeypatch.setattr(module, name, value)
    one, versions, junk = shared_store.machine(), {}, noise()
    for number in range(96):
        data = noise(100)
        versions[one.commit("main", {"f": data})] = data
        if number == 10:
            one.abandon({"junk": junk})
        one.repo().write_checkpoints()
    return versions, junk


@pytest.mark.parametrize("copies", ["sound", "lost", "damaged"])
def test_a_long_history_takes_few_requests_and_needs_no_copy(shared_store, long_history, copies):
    (versions, junk), keys = long_history, sorted(shared_store.keys("/metadata/"))
    assert len(keys) == 3
    if copies == "lost":
        shared_store.storage.delete(keys[1])
    elif copies == "damaged":
        shared_store.flip(keys[1], 100)
    cold = shared_store.machine()

    assert cold.gc().repos[0].chunks_removed == 1

    assert cold.storage.counts["get"] < (80 if copies == "sound" else 80 + 32)
    assert shared_store.holding(junk) == []
    assert all(shared_store.files(commit) == {"f": versions[commit]} for commit in list(versions)[::9])
    assert sorted(shared_store.keys("/metadata/")) == keys
    checked = cold.fsck()
    assert [found.path for found in checked.collected] == ["junk"]
    assert [found.key for found in checked.objects] == keys[1:2] * (copies == "damaged")
    assert cold.run("fsck", repair=True).ok


def test_each_chunk_has_its_first_reason_to_stay(shared_store, derive, monkeypatch):
    monkeypatch.setattr(marking, "_RECORDS_AT_ONCE", 1)
    one = shared_store.machine()
    far = one.abandon({"f": b"far input"})
    near = derive(one, "hr", "work", b"near input", "hr", far)
    one.delete("work")
    one.commit("main", {"a": b"old", "b": b"head"})
    expired = one.commit("main", {"a": b"expired"})
    one.branch("v1", one.commit("main", {"a": b"tagged"}), is_tag=True)
    one.commit("main", {"a": None})
    derive(one, "hr", "main", b"output", "hr", near)
    gone = {Content(chunk_id(data), len(data)) for data in (b"expired", b"near input", b"tagged", b"head")}
    marks = marked(one, gone)
    expected = {
        b"head": Reason.HEADS, b"tagged": Reason.REFS, b"old": Reason.HISTORY, b"expired": None,
        b"near input": Reason.PROVENANCE, b"far input": Reason.OLD_PROVENANCE,
    }  # fmt: skip
    assert {data: marks.chunks.get(chunk_id(data)) for data in expected} == expected

    one.branch("late", expired)
    marks.update(afresh=True)
    assert marks.chunks.get(chunk_id(b"expired")) == Reason.HEADS


@pytest.mark.parametrize("harm", ["flipped", "lost", "index"])
def test_a_pack_whose_content_is_written_again_is_no_longer_reported(shared_store, noise, harm):
    one, data = shared_store.machine(), noise()
    if harm == "flipped":
        one.abandon({"a": data, "junk": b"junk"})  # Only a pack with garbage is read by gc.
    old = one.commit("main", {"a": data})
    [key] = shared_store.holding(data)
    if harm == "lost":
        shared_store.storage.delete(key)
    else:
        shared_store.flip(key, data if harm == "flipped" else -50)
    two = shared_store.machine()
    assert [found.key for found in two.fsck().objects] == [key]
    assert not two.gc().ok

    two.commit("main", {"b": data})

    assert shared_store.machine().fsck().ok
    assert shared_store.machine().gc().ok
    assert shared_store.files(old) == {"a": data}


@pytest.mark.parametrize("seed", range(3))
def test_marking_finds_every_version_in_a_large_directory(shared_store, seed):
    one, generator, written = shared_store.machine(), random.Random(seed), set()
    for number in range(25):
        names = [f"{at:03d}" for at in generator.sample(range(400), 5 if number else 300)]
        files = {name: generator.choice([None, generator.randbytes(9)]) for name in names}
        one.commit("main", files)
        written.update(map(chunk_id, filter(None, files.values())))
    assert set(marked(one).chunks) == written
