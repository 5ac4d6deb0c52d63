import random

import pytest

from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_CONTENT, EMPTY_TREE, Entry


def file(name, mtime=0, mode=0o100644):
    return Entry(name, mode, EMPTY_CONTENT, mtime)


def build(memory, entries):
    return trees.update(memory, EMPTY_TREE, entries)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_edits_give_the_tree_that_a_fresh_build_does(memory, seed):
    rng = random.Random(seed)
    model, tree = {}, EMPTY_TREE
    for step, size in enumerate([3, 20_000, 1, 300, 5, 30_000, 2, 40_000]):
        names = [b"%d" % rng.randrange(30_000) for _ in range(size)]
        removing = 1.0 if size == 40_000 else 0.3
        edits = {name: None if rng.random() < removing else file(name, step) for name in names}
        before, old = dict(model), tree
        model = {name: entry for name, entry in (model | edits).items() if entry}
        tree = trees.update(memory, tree, edits)

        assert tree == build(memory, model)
        assert list(trees.entries(memory, tree)) == [model[name] for name in sorted(model)]
        assert [trees.lookup(memory, tree, name) for name in names[:50]] == [model.get(n) for n in names[:50]]
        expected = [(n, before.get(n), model.get(n)) for n in sorted(edits) if before.get(n) != model.get(n)]
        assert list(trees.differences(memory, old, tree)) == expected


def test_one_change_in_a_large_directory_touches_a_few_nodes(memory):
    old = build(memory, {b"%d" % n: file(b"%d" % n) for n in range(100_000)})
    memory.loads = memory.puts = 0
    new = trees.update(memory, old, {b"5000": file(b"5000", mode=0o100600)})
    assert len(list(trees.differences(memory, old, new))) == 1
    assert memory.puts <= 4
    assert memory.loads <= 14


def test_a_time_changes_the_id_and_not_the_digest(memory):
    one, other = (build(memory, {b"a": file(b"a", mtime)}) for mtime in (1, 2))
    assert (one.id == other.id, one.digest == other.digest) == (False, True)
