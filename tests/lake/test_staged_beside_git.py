"""Seeded staged changes under a branch that moves. Git says what they and the new commits add up to."""

import os
import random
from collections import Counter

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
from tests.support.spellings import act


class Staging:
    def __init__(self, mount, other, git, seed, seen):
        self.mount, self.git, self.seen = mount, git, seen
        self.repo, self.other = mount.repo(f"r{seed}"), other.repo(f"r{seed}")
        self.random = random.Random(seed)
        self.committed, self.shown = {}, {}
        self.names = (f"b{number}" for number in range(1000))

    def edit(self):
        new = edited(self.random, self.shown)
        write_tree(self.repo / "@main", self.shown, new, self.random.sample(PATHS, 1))
        self.shown = new

    def commit(self):
        self.repo.commit("main", if_changed=True)
        self.committed = self.shown

    def _scope(self, tree, other):
        """A path to take from `other` that leaves no directory empty, as git could not follow that."""
        path = self.random.choice(PATHS)
        parent, new = path.rpartition("/")[0], spliced(tree, path, other)
        fits = not any(within(path, name) and name != path for name in tree)
        is_usable = fits and (kind(tree, path) or kind(other, path)) and (not parent or kind(new, parent))
        return (
            (path, new)
            if is_usable and not any(within(path, n) and n != path for n in other)
            else (None, tree)
        )

    def commit_part(self):
        path, self.committed = self._scope(self.committed, self.shown)
        if path:
            self.mount.call("commit", self.repo / "@main" / path, message="Part", if_changed=True)

    def reset_part(self):
        path, self.shown = self._scope(self.shown, self.committed)
        if path:
            self.repo.act("main", "reset", path)

    def _together(self, theirs):
        base = self.git.commit(self.committed)
        return self.git.merge(self.git.commit(self.shown, base), self.git.commit(theirs, base))

    def _commit_on(self, repo, branch):
        theirs = edited(self.random, self.committed)
        repo.head()
        repo.write(branch, {})
        write_tree(repo / f"@{branch}", self.committed, theirs)
        repo.commit(branch, allow_empty=True)
        return theirs

    def _check_conflicts(self, result, theirs, wanted):
        """Staging is stricter than git: it merges no mode with other bytes, and a removal claims the name."""
        moved = changes(self.committed, theirs).keys()
        wanted |= moved & changes(self.shown, theirs).keys() & changes(self.committed, self.shown).keys()
        assert not (wanted and result["ok"])
        assert result["ok"] or result["conflicts"]
        for path in result["conflicts"]:
            was_removed = kind(self.committed, path) not in (None, kind(self.shown, path))
            assert any(within(one, path) or within(path, one) for one in (moved if was_removed else wanted))
        # Where each side removed a part of a directory, it stays. Git could not follow that.
        for directory, _, _ in os.walk(self.repo / "@main", topdown=False):
            if result["ok"] and not directory.endswith("@main") and not os.listdir(directory):
                os.rmdir(directory)

    def merge(self):
        theirs = self._commit_on(self.repo, branch := next(self.names))
        tree, conflicts = self._together(theirs)
        result = act("file", self.repo, "main", "merge", branch)
        self._check_conflicts(result, theirs, conflicts)
        self.seen["merge", result["error"]] += 1
        if result["ok"]:
            self.committed, self.shown = theirs, tree

    def move_elsewhere(self):
        theirs = self._commit_on(self.other, "main")
        tree, conflicts = self._together(theirs)
        if self.random.random() < 0.5:
            self.repo.head()
        result = act("file", self.repo, "main", "commit", {"message": "Mine", "if_changed": True})
        self._check_conflicts(result, theirs, conflicts)
        self.seen["commit", result["error"]] += 1
        if not result["ok"]:
            shown = read_tree(self.repo / "@main", allow_empty=True)
            for path in changes(self.committed, self.shown).keys() & self.shown.keys():
                assert shown[path] == self.shown[path]
            self.repo.act("main", "branch", {"name": (branch := next(self.names)), "with_staged": True})
            moved = read_tree(self.repo / f"@{branch}", allow_empty=True)
            # What both machines did alike is on the branch already, so it need not move.
            assert all(self.shown.get(path) == theirs.get(path) for path in changes(moved, self.shown))
            assert read_tree(self.repo / f"@{self.repo.commit(branch)}", allow_empty=True) == moved
        self.repo.commit("main", if_changed=True)
        self.committed = self.shown = tree if result["ok"] else theirs

    def play(self):
        steps = [self.edit, self.commit, self.commit_part, self.reset_part, self.merge, self.move_elsewhere]
        for step in self.random.choices(steps, [8, 1, 3, 3, 3, 2], k=40):
            step()
            assert read_tree(self.repo / "@main") == self.shown, step.__name__
            assert read_tree(self.repo / "@main~0") == self.committed, step.__name__
            assert self.repo.status() == changes(self.committed, self.shown), step.__name__
        return self


@pytest.mark.slow
def test_staged_changes_come_through_every_action(mounts, tmp_path):
    require("git")
    mount, other, git, seen = mounts(), mounts(), Git(tmp_path / "git"), Counter()
    played = []
    for seed in seeds(4):
        print("seed", seed)
        played.append(Staging(mount, other, git, seed, seen).play())
    mount.remount()
    for one in played:
        assert read_tree(one.repo / "@main") == one.shown
        assert read_tree(one.other / f"@{one.repo.commit('main', if_changed=True)}") == one.shown
    assert seen.keys() == {
        ("merge", None),
        ("merge", "staged_changes"),
        ("commit", None),
        ("commit", "commit_conflict"),
    }
