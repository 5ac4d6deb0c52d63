"""Seeded random histories on a real mount, with git beside it."""

import errno
import random
from collections import Counter
from itertools import combinations

import pytest

from tests.support.models.git import Git
from tests.support.models.random_trees import (
    PATHS,
    changes,
    edited,
    kind,
    read_tree,
    seeds,
    spliced,
    within,
    write_tree,
)
from tests.support.programs import require

BRANCHES = ["main", "one", "two"]
ONCE_WRONG = [7, 34, 47]


class History:
    def __init__(self, mount, directory, seed, seen):
        self.mount, self.seen = mount, seen
        self.repo = mount.repo(f"r{seed}")
        self.git = Git(directory / f"git{seed}")
        self.random = random.Random(seed)
        first = self.git.commit({})
        self.ids, self.trees = {first: self.repo.head()}, {first: {}}
        self.heads = dict.fromkeys(BRANCHES, first)
        for branch in BRANCHES:
            self.repo.write(branch, {})

    def record(self, branch, made, tree, *others):
        commit = self.git.commit(tree, self.heads[branch], *others)
        self.heads[branch], self.ids[commit], self.trees[commit] = commit, made, tree
        assert read_tree(self.repo / f"@{branch}") == tree
        assert self.repo.status(branch) == {}

    def commit(self, branch):
        old = self.trees[self.heads[branch]]
        new = edited(self.random, old)
        write_tree(self.repo / f"@{branch}", old, new, self.random.sample(PATHS, 2))
        assert self.repo.status(branch) == changes(old, new)
        self.record(branch, self.repo.commit(branch, allow_empty=True), new)

    def refused(self, branch, action, value):
        with pytest.raises(OSError) as refusal:
            self.repo.act(branch, action, value)
        assert self.repo.head(branch) == self.ids[self.heads[branch]]
        assert read_tree(self.repo / f"@{branch}") == self.trees[self.heads[branch]]
        return refusal.value.errno, set(self.repo.query(branch, "result")["conflicts"])

    def disputed(self, bases):
        """Paths on whose kind the bases disagree. There git may pick a side unasked, and we ask."""
        found = {path for path in PATHS if len({kind(self.trees[base], path) for base in bases} - {None}) > 1}
        return found.union(*(self.disputed(self.git.bases(*pair)) for pair in combinations(bases, 2)))

    def merge(self, branch):
        other = self.heads[self.random.choice([name for name in BRANCHES if name != branch])]
        # Merging a commit that is a little old is what makes criss-crosses.
        source = self.git.parse(f"{other}~{self.random.choice([0, 0, 1])}") or other
        dest, request = self.heads[branch], {"source": self.ids[source]}
        bases = self.git.bases(dest, source)
        if bases == [source]:
            assert self.repo.act(branch, "merge", request) == self.ids[dest]
            return
        tree, conflicts = self.git.merge(dest, source)
        self.seen.update({"criss-cross": len(bases) > 1, "clean": not conflicts})
        disputed = self.disputed(bases)
        try:
            made = self.repo.act(branch, "merge", request)
            assert not conflicts
        except OSError:
            number, found = self.refused(branch, "merge", request)
            assert number == errno.EBUSY and found >= conflicts
            assert all(any(within(path, one) for one in disputed) for path in found - conflicts)
            conflicts = found
            outermost = [p for p in sorted(conflicts) if not any(within(p, q) for q in conflicts - {p})]
            request["resolve"] = {path: self.random.choice(["source", "dest"]) for path in outermost}
            sides = {"source": self.trees[source], "dest": self.trees[dest]}
            for path, side in request["resolve"].items():
                tree = spliced(tree, path, sides[side])
                self.seen[
                    " against ".join(sorted(kind(one, path) or "nothing" for one in sides.values()))
                ] += 1
            made = self.repo.act(branch, "merge", request)
        self.record(branch, made, tree, source)

    def revert(self, branch):
        undone = self.random.choice(self.git.log(self.heads[branch])[:4])
        number = self.random.choice([1, 1, 2])
        request = {"commit": self.ids[undone], "parent": number}
        if (parent := self.git.parse(f"{undone}^{number}")) is None:
            assert self.refused(branch, "revert", request) == (errno.EINVAL, set())
            return
        now, base = self.trees[self.heads[branch]], self.git.commit(self.trees[undone])
        tree, conflicts = self.git.merge(
            self.git.commit(now, base), self.git.commit(self.trees[parent], base)
        )
        if conflicts or tree == now:
            assert self.refused(branch, "revert", request) == (
                errno.EBUSY if conflicts else errno.ENODATA,
                conflicts,
            )
        else:
            self.seen["revert"] += 1
            self.record(branch, self.repo.act(branch, "revert", request), tree)

    def rollback(self, branch):
        target = self.random.choice(list(self.ids))
        self.record(branch, self.repo.act(branch, "rollback", self.ids[target]), self.trees[target])

    def check_questions(self, branch):
        head, name = self.heads[branch], f"{self.repo.path.name}/@{branch}"
        for path in ["", *PATHS, "g"]:
            wanted = [self.ids[commit] for commit in self.git.log(head, path)]
            # A symlink along the path would be followed.
            if wanted and not any(within(path, other) and path != other for other in self.trees[head]):
                found = self.mount.call("log", f"{name}/{path}")["commits"]
                assert [one["commit"] for one in found] == wanted, path
                assert not path or self.mount.call("blame", f"{name}/{path}")["commit"] == wanted[0]
        for _ in range(6):
            steps = "".join(self.random.choices(["~", "^", "~0", "^0", "^2", "^2", "~2", "~3", "^3"], k=2))
            wanted = self.git.parse(head + steps)
            if wanted is None:
                assert not (self.repo / f"@{branch}{steps}").exists()
            else:
                assert self.repo.head(branch + steps) == self.ids[wanted]
                assert read_tree(self.repo / f"@{branch}{steps}") == self.trees[wanted]

    def play(self):
        steps = [self.commit, self.merge, self.revert, self.rollback]
        for step in self.random.choices(steps, [10, 9, 2, 0.5], k=45):
            step(self.random.choice(BRANCHES))
        for branch in BRANCHES:
            self.check_questions(branch)


@pytest.mark.slow
def test_merges_conflicts_log_and_blame_agree_with_git(mount, tmp_path):
    require("git")
    seen = Counter()
    for seed in sorted({*seeds(4), *ONCE_WRONG}):
        print("seed", seed)
        History(mount, tmp_path, seed, seen).play()
    kinds = "clean", "criss-cross", "directory against file", "file against nothing", "revert"
    assert all(seen[one] for one in kinds), seen
