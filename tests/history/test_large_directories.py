"""Blame and merge where a directory spans many nodes, and a commit's filter cannot list all its paths."""

import stat

import pytest

from lakefuse.history import log
from lakefuse.history.diff import diff
from lakefuse.history.merge import Merge
from lakefuse.history.publish import NewCommit, publish
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_TREE, Entry, tree_of
from lakefuse.objects.writer import ScratchWriter

NAMES = [b"%05d" % number for number in range(20_000)]


def with_links(writer, root, targets):
    """`root`, with symlinks set in its directory `d`."""
    links = {name: Entry(name, stat.S_IFLNK | 0o777, target) for name, target in targets.items()}
    tree = trees.update(writer, tree_of(trees.find(writer, root, b"d")), links)
    inner = Entry(b"d", stat.S_IFDIR | 0o755, tree)
    return Entry(b"", root.mode, trees.update(writer, EMPTY_TREE, {b"d": inner}))


def commit(repo, targets):
    head = repo.branch("main").head
    with repo.writer() as writer:
        root = with_links(writer, head.root, targets)
        return publish(repo, "main", NewCommit("commit", root, (head,), "ann", "ann@host", "m"), writer)


class Counting:
    def __init__(self, reader):
        self._reader, self.loads = reader, 0

    def load(self, object_id, decode):
        self.loads += 1
        return self._reader.load(object_id, decode)


@pytest.mark.slow
def test_blame_sees_into_bulk_commits_and_skips_the_others_unread(bare):
    loaded = commit(bare, dict.fromkeys(NAMES, b"0"))
    bulk = commit(bare, dict.fromkeys(NAMES[::2], b"1"))
    small = [commit(bare, {name: b"2"}) for name in NAMES[:50]]
    for name, wanted in ((NAMES[-1], [loaded]), (NAMES[-2], [bulk, loaded]), (NAMES[1], [small[1], loaded])):
        reader = Counting(bare.objects)
        assert list(log.log(reader, small[-1], b"d/" + name)) == wanted
        assert reader.loads < len(small)


def test_a_merge_reads_what_changed_and_not_the_directory(bare):
    base = commit(bare, dict.fromkeys(NAMES, b"0")).root
    reader = Counting(bare.objects)
    writer = ScratchWriter(reader)
    dest = with_links(writer, base, {NAMES[5]: b"dest", NAMES[9000]: b"dest"})
    source = with_links(writer, base, {NAMES[6]: b"source", NAMES[9000]: b"source", b"new": b"source"})
    merge, reader.loads = Merge(writer), 0
    root = merge.roots(base, dest, source)
    assert merge.conflicts == [b"d/09000"] and reader.loads < 30
    assert {change.path: change.new.data for change in diff(writer, base, root)} == {
        b"d/00005": b"dest",
        b"d/00006": b"source",
        b"d/09000": b"dest",
        b"d/new": b"source",
    }
