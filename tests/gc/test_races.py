"""A collection beside writers, readers, another collector and a crash, with the steps forced into order."""

import itertools

import pytest

from lakefuse.errors import ContentCollected, StoreError
from lakefuse.gc import collection
from lakefuse.history import events
from lakefuse.lake import merges
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.files import FileReader

# The order is forced above the backend, so a server is needed only where its own answers decide.
everywhere = pytest.mark.parametrize("shared_store", ["local", "minio"], indirect=True)


def once(action):
    waiting = [action]
    return lambda: waiting and waiting.pop()()


def before(machine, method, part, action):
    """Run `action` just before the machine's first such request."""
    real, act = getattr(machine.storage, method), once(action)

    def request(key, *arguments, **options):
        if part in key:
            act()
        return real(key, *arguments, **options)

    setattr(machine.storage, method, request)


@everywhere
def test_a_commit_that_reuses_garbage_just_before_the_entry_keeps_it(shared_store, noise):
    writer, collector, data, junk = shared_store.machine(), shared_store.machine(), noise(), noise()
    writer.abandon({"a": data, "junk": junk})
    before(collector, "create", "/journal/", lambda: writer.commit("main", {"b": data}))
    collector.gc()
    assert shared_store.files("main") == {"b": data}
    assert not shared_store.holding(junk)
    assert len(shared_store.keys("/packs/")) == len(writer.repo().state.packs.live)


def test_a_commit_that_counted_on_garbage_which_then_went_uploads_it(shared_store, noise):
    writer, collector, data = shared_store.machine(), shared_store.machine(), noise()
    writer.abandon({"a": data})

    def collect():
        collector.gc()
        assert not shared_store.holding(data)

    writer.commit("main", {"b": data}, before_landing=once(collect))
    assert shared_store.files("main") == {"b": data}
    assert collector.fsck().ok


@everywhere
def test_a_slow_commit_whose_packs_were_taken_for_orphans_uploads_again(shared_store, noise, monkeypatch):
    monkeypatch.setattr(collection, "UPLOAD_PATIENCE_NS", 0)
    writer, collector, data, freed = shared_store.machine(), shared_store.machine(), noise(), []
    writer.commit("main", {"a": data}, before_landing=once(lambda: freed.append(collector.gc().bytes_freed)))
    assert freed[0] > len(data)
    assert shared_store.files("main") == {"a": data}


def test_an_orphan_that_lands_just_before_the_entry_stays(shared_store, noise, monkeypatch):
    monkeypatch.setattr(collection, "UPLOAD_PATIENCE_NS", 0)
    writer, collector, data = shared_store.machine(), shared_store.machine(), noise()
    with writer.repo().writer() as slow:
        write_bytes(slow, data)
        added = events.PacksAdded(tuple(slow.flush()))

    def land():
        writer.repo().append("t", lambda _: [added])
        writer.commit("main", {"a": data})

    before(collector, "create", "/journal/", land)
    collector.gc()
    assert shared_store.files("main") == {"a": data}


def test_a_branch_made_at_an_old_commit_just_before_the_entry_keeps_it(shared_store, noise):
    writer, collector, data = shared_store.machine(), shared_store.machine(), noise()
    old = writer.abandon({"a": data})
    before(collector, "create", "/journal/", lambda: writer.branch("rescued", old))
    assert collector.gc().bytes_freed == 0
    assert shared_store.files("rescued") == {"a": data}


def test_a_branch_at_a_commit_that_was_collected_a_moment_before_is_refused(shared_store, noise):
    writer, collector = shared_store.machine(), shared_store.machine()
    old = writer.abandon({"a": noise()})
    before(writer, "create", "/journal/", collector.gc)
    with pytest.raises(ContentCollected):
        writer.branch("rescued", old)
    assert "rescued" not in writer.repo().state.refs


def test_a_merge_whose_source_is_deleted_and_collected_meanwhile_is_refused(shared_store, noise, monkeypatch):
    writer, collector = shared_store.machine(), shared_store.machine()
    writer.commit("work", {"a": noise()})
    interfere, real = once(lambda: (collector.delete("work"), collector.gc())), merges.Merging.checked
    monkeypatch.setattr(
        merges.Merging, "checked", lambda *given, **named: (interfere(), real(*given, **named))[1]
    )
    with pytest.raises(ContentCollected):
        writer.run("merge", ref="main", source="work")
    assert shared_store.files("main") == {}


@pytest.mark.parametrize("dies_after_its_entry", [False, True])
def test_a_record_that_lands_in_another_repo_just_before_the_entry_keeps_its_input(
    shared_store, noise, derive, dies_after_its_entry
):
    writer, collector, data, junk = shared_store.machine(), shared_store.machine(), noise(500_000), noise()
    old = writer.abandon({"f": data, "junk": junk})
    before(collector, "create", "/journal/", lambda: derive(writer, "report", "main", b"out", "hr", old))
    if dies_after_its_entry:
        collector.store.require_writable()
        Crash(collector.storage, 2, lands=True)
        with pytest.raises(StoreError):
            collector.gc()
        assert writer.repo().state.packs.removed and shared_store.holding(junk)
        collector = shared_store.machine()

    assert len(junk) < collector.gc().bytes_freed < 2 * len(junk)

    repo = shared_store.machine().repo()
    read = trees.find(repo.objects, repo.state.commits[bytes.fromhex(old)].root, b"f")
    assert b"".join(FileReader(repo.objects, read.data)) == data
    assert (len(shared_store.holding(data)), shared_store.holding(junk)) == (1, [])
    checked = collector.fsck()
    assert checked.ok and [found.path for found in checked.collected] == ["junk"]


@everywhere
def test_a_reader_carries_on_when_its_pack_is_repacked(shared_store, noise):
    collector, data = shared_store.machine(), noise(3 << 20)
    collector.abandon({"a": data, "junk": noise()})
    collector.commit("main", {"a": data})
    repo = shared_store.machine().repo()
    reader = FileReader(repo.objects, trees.find(repo.objects, repo.branch("main").head.root, b"a").data)
    assert reader.read(0, 1000) == data[:1000]
    old = shared_store.holding(data)
    collector.gc()
    assert shared_store.holding(data) != old
    assert reader.read(0, len(data)) == data


@pytest.mark.parametrize(
    ("shared_store", "moment"),
    [
        ("local", ("get", "/packs/")),
        ("local", ("create", "/journal/")),
        ("local", ("delete", "/packs/")),
        ("minio", ("delete", "/packs/")),
    ],
    indirect=["shared_store"],
)
def test_two_collectors_leave_one_copy(shared_store, noise, moment):
    first, second, data, junk = shared_store.machine(), shared_store.machine(), noise(), noise()
    second.abandon({"a": data, "junk": junk})
    second.commit("main", {"a": data})
    before(first, *moment, second.gc)
    assert first.gc().ok
    assert (len(shared_store.holding(data)), shared_store.holding(junk)) == (1, [])
    assert shared_store.files("main") == {"a": data}
    assert first.fsck().ok


def test_fsck_beside_a_collection_finds_no_damage(shared_store, noise):
    checker, collector, data = shared_store.machine(), shared_store.machine(), noise()
    collector.abandon({"a": data, "junk": noise()})
    collector.commit("main", {"a": data})
    before(checker, "list", "/packs/", collector.gc)
    checked = checker.fsck()
    assert checked.ok
    assert [found.path for found in checked.collected] == ["junk"]


class Crash:
    """From the nth write on, the store is out of reach. With `lands`, that write still arrives."""

    def __init__(self, storage, nth, lands):
        self.has_happened = False
        self._writes = itertools.count(1)
        self._nth, self._lands = nth, lands
        for method in ("get", "list", "put", "create", "delete"):
            setattr(storage, method, self._wrap(getattr(storage, method), method not in ("get", "list")))

    def _wrap(self, real, is_write):
        def request(*arguments):
            if not self.has_happened and is_write and next(self._writes) == self._nth:
                self.has_happened = True
                if self._lands:
                    real(*arguments)
            if self.has_happened:
                raise StoreError("crashed")
            return real(*arguments)

        return request


@pytest.mark.slow
@pytest.mark.parametrize("lands", [False, True])
def test_a_crash_at_any_write_loses_nothing_and_the_next_run_finishes(
    shared_store, noise, monkeypatch, lands
):
    monkeypatch.setattr(collection, "UPLOAD_PATIENCE_NS", 0)
    survivor = shared_store.machine()
    for nth in itertools.count(1):
        name, data, junk, stray = f"r{nth}", noise(), noise(), noise()
        survivor.abandon({"a": data, "junk": junk}, name)
        survivor.commit("main", {"a": data}, name)
        with survivor.repo(name).writer() as writer:
            write_bytes(writer, stray)
            writer.flush()
        doomed = shared_store.machine()
        doomed.store.require_writable()
        crash = Crash(doomed.storage, nth, lands)
        try:
            doomed.gc(name)
        except StoreError:
            assert crash.has_happened
        assert shared_store.files("main", name) == {"a": data}
        assert survivor.fsck(name).ok
        survivor.gc(name)
        repo = survivor.repo(name)
        packs = {key: shared_store.storage.get(key) for key in shared_store.keys(f"{repo.prefix}packs/")}
        assert [sum(one in pack for pack in packs.values()) for one in (data, junk, stray)] == [1, 0, 0]
        assert len(packs) == len(repo.state.packs.live)
        if not crash.has_happened:
            break
    # For the orphan an entry and a deletion; then two packs, an entry and a deletion.
    assert nth == 7
