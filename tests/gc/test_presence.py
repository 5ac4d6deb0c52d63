"""No branch or tag ever comes to show a file whose content has been collected."""

import stat

import pytest

from lakefuse.errors import ContentCollected
from lakefuse.gc import presence
from lakefuse.history import events
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import EMPTY_TREE, Entry
from tests.support.commands import lakefuse


@pytest.fixture
def rescued(shared_store, noise):
    """A machine, and a commit that was collected before a branch was made at its child."""
    one = shared_store.machine()
    old = one.commit("work", {"lost": noise()})
    tip = one.commit("work", {"lost": None, "note": b""})
    one.delete("work")
    one.gc()
    one.branch("rescued", tip)
    return one, old, tip


def test_being_an_ancestor_of_a_branch_does_not_make_a_commit_whole(shared_store, rescued):
    one, old, tip = rescued
    for attempt in (
        lambda: one.branch("again", old),
        lambda: one.branch("v1", old, is_tag=True),
        lambda: one.run("versions", ref="main", path=b"lost", labels=["A.1"]),
        lambda: one.run("rollback", ref="rescued", to=old),
        lambda: one.run("revert", ref="rescued", commit=tip),
        lambda: one.run("merge", ref="main", source=old),
    ):
        with pytest.raises(ContentCollected):
            attempt()
    one.run("merge", ref="main", source="rescued")
    assert shared_store.files("main") == {"note": b""}
    assert one.fsck().ok


def test_provenance_knows_that_an_ancestor_of_a_branch_was_collected(shared_store, noise, derive):
    one = shared_store.machine()
    old = one.commit("work", {"f": noise()})
    tip = one.commit("work", {"f": None})
    one.delete("work")
    one.gc()
    one.branch("rescued", tip)
    derive(one, "report", "main", b"out", "hr", old)
    answer = one.run("provenance", "report", "main", b"f")
    assert (answer.complete, [reason.code for reason in answer.reasons]) == (False, ["input_collected"])


def test_fsck_calls_a_head_with_collected_content_damaged(rescued):
    one, old, _ = rescued
    created = events.RefCreated("broken", bytes.fromhex(old), events.Access(0o755, 0, 0))
    one.repo().append("t", lambda _: [created])
    checked = one.fsck()
    assert ([found.path for found in checked.damaged], checked.damaged_refs) == (["lost"], ["broken"])


def test_another_writers_upload_does_not_count_until_it_lands(shared_store, noise):
    one, data = shared_store.machine(), noise()
    old = one.abandon({"a": data})
    one.gc()
    with one.repo().writer() as writer:
        write_bytes(writer, data)
        writer.flush()
        with pytest.raises(ContentCollected):
            one.branch("again", old)


def test_only_what_differs_is_looked_for(shared_store, noise, monkeypatch):
    one, big = shared_store.machine(), noise(3 << 20)

    def directory(name):
        def entry(writer):
            names = [b"f%d" % number for number in range(50)]
            files = {one: Entry(one, stat.S_IFREG | 0o644, write_bytes(writer, one)) for one in names}
            return Entry(name, stat.S_IFDIR | 0o755, trees.update(writer, EMPTY_TREE, files))

        return entry

    one.commit("main", {"big": big, "in": directory(b"in")})
    moved = one.abandon({"big": big + b"more", "in": None, "out": directory(b"out")})
    repo = one.repo()
    roots = repo.branch("main").head.root, repo.state.commits[bytes.fromhex(moved)].root
    assert sum(not one.height for one in presence._new_content(repo.objects, *roots)) == 1


@pytest.mark.slow
def test_a_lease_lasts_90_days_and_then_a_commit_of_what_is_gone_is_refused(
    mounts, shared_store, noise, later, tmp_path
):
    away, here = mounts("--provenance", "off"), shared_store.machine()
    repo, work = away.repo(), away / "hr/@work"
    (source := tmp_path / "source").mkdir()
    (source / "a").write_bytes(noise())
    repo.commit_files("work", {"log": noise(900_000)})
    (work / "log").rename(work / "moved")
    (work / "new").write_text("safe")
    lakefuse("import", source, work / "in", "--copy")
    away.unmount()
    here.delete("work")
    here.branch("work")
    later(days=89)
    assert here.gc().bytes_freed == 0
    later(days=91)
    assert here.gc().bytes_freed > 905_000

    away.start()
    with pytest.raises(ContentCollected, match="has removed content of in/a, moved"):
        away.call("commit", "hr/@work", message="Change")
    repo.commit_files("work", {"moved": None, "in/a": "anew"})
    assert shared_store.files("work") == {"in/a": b"anew", "new": b"safe"}
    assert here.fsck().ok
