"""Seeded random histories, with git's own cherry-pick, revert and squash run in a work tree beside them."""

import os
import random
import subprocess
from collections import Counter

import pytest

import lakefuse
from tests.support.models.random_trees import seeds
from tests.support.programs import require

PATHS = ["a", "b", "c", "d/a", "d/b", "d/e/a", "f/a"]
BRANCHES = ["main", "one", "two"]


class History:
    def __init__(self, repo, directory, seed, seen):
        self.repo, self.directory, self.seen = repo, directory, seen
        self.random, self.clock = random.Random(seed), 1_700_000_000
        directory.mkdir()
        self.git("init", "-qb", "main")
        self.ids = {}
        self.record(repo.head())
        for branch in BRANCHES[1:]:
            self.git("branch", branch)
            repo.write(branch, {})

    def git(self, *arguments, may_fail=False):
        self.clock += 1
        settings = ["user.name=A", "user.email=a@b", "merge.renames=false", "diff.renames=false"]
        environment = {"PATH": os.environ["PATH"], "GIT_COMMITTER_DATE": f"{self.clock} +0000"}
        command = ["git", *(word for one in settings for word in ("-c", one)), *arguments]
        done = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)
        assert may_fail or not done.returncode, done.stderr
        return done.stdout.split()

    def changes(self, *arguments):
        words, kinds = self.git("diff", "--name-status", *arguments), {"A": "added", "D": "removed"}
        return [
            lakefuse.Change(path, kinds.get(kind, "modified"))
            for kind, path in zip(words[::2], words[1::2], strict=True)
        ]

    def ref(self, name):
        return lakefuse.Ref((self.repo / f"@{name}").place)

    def files(self):
        return {path: (self.directory / path).read_bytes() for path in self.git("ls-files")}

    def record(self, made):
        self.git("commit", "-q", "--allow-empty", "-m", made)
        self.ids[self.git("rev-parse", "HEAD")[0]] = made

    def commit(self, branch):
        now = self.repo.files(branch)
        # A NUL keeps git from merging lines. Few values, so that both sides often arrive at the same one.
        edits = {path: b"\0%d" % self.random.randrange(3) for path in self.random.sample(PATHS, 2)}
        gone = [path for path in edits if path in now and "/" not in path and self.random.random() < 0.4]
        for path, data in edits.items():
            (self.directory / path).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / path).write_bytes(data)
        self.git("add", "-A")
        for path in gone:
            self.git("rm", "-qf", path)
        self.record(self.repo.commit_files(branch, edits | dict.fromkeys(gone), allow_empty=True))

    def follow(self, branch, name, act, theirs, *command):
        """Run git's command and ours. `theirs` is the commit whose files count as the source's."""
        self.git(*command, may_fail=True)
        conflicts = sorted(set(self.git("diff", "--name-only", "--diff-filter=U")))
        side = self.random.choice(["source", "dest"]) if conflicts else None
        for dry_run in (True, False) if conflicts else ():
            with pytest.raises(lakefuse.MergeConflict) as refusal:
                act(dry_run=dry_run)
            assert refusal.value.details["conflicts"] == conflicts
        for path in conflicts:
            self.git("rm", "-qf", path)
            self.git("checkout", theirs if side == "source" else "HEAD", "--", path, may_fail=True)
        changes = self.changes("--cached")
        self.seen[name, bool(conflicts)] += 1
        if changes or name in ("merge", "squash"):
            assert list(act(strategy=side, dry_run=True).changes) == changes
            head, made = self.repo.head(branch), act(strategy=side).commit
            if made != head:
                self.record(made)
        else:
            with pytest.raises(lakefuse.NothingToCommit):
                act(strategy=side)
        self.git("reset", "-q", "--hard")
        assert self.repo.files(branch) == self.files()

    def merge(self, branch):
        other, squash = (
            self.random.choice([one for one in BRANCHES if one != branch]),
            self.random.random() < 0.5,
        )
        self.follow(
            branch, "squash" if squash else "merge",
            lambda **more: self.ref(branch).merge(other, squash=squash, **more),
            other, "merge", *(["--squash"] if squash else ["--no-ff", "--no-commit"]), other,
        )  # fmt: skip

    def recent(self, branch):
        """One of its last commits, and the number of a parent. None if it has only the first."""
        commit, *parents = self.git(
            "rev-list", "--parents", "-1", self.random.choice(self.git("rev-list", "-4", branch))
        )
        return commit, parents and self.random.randint(1, len(parents))

    def cherry_pick(self, branch):
        commit, parent = self.recent(self.random.choice(BRANCHES))
        if parent:
            self.follow(
                branch, "pick",
                lambda **more: self.ref(branch).cherry_pick(self.ids[commit], parent=parent, **more),
                commit, "cherry-pick", "-n", "-m", str(parent), commit,
            )  # fmt: skip

    def revert(self, branch):
        commit, parent = self.recent(branch)
        if not parent:
            return
        before, undone, paths = f"{commit}^{parent}", commit, None
        if (changed := self.git("diff", "--name-only", before, commit)) and self.random.random() < 0.6:
            # For git, revert a commit that has the same content, on a parent that differs only there.
            path = self.random.choice(changed)
            paths = [self.random.choice([path, path.partition("/")[0]])]
            self.git("restore", "--staged", "-s", commit, ".")
            self.git("restore", "--staged", "-s", before, *paths)
            (before,) = self.git("commit-tree", "-m", "m", *self.git("write-tree"))
            self.git("reset", "-q")
        (undone,) = self.git("commit-tree", "-m", "m", "-p", before, f"{commit}^{{tree}}")
        self.follow(
            branch, "revert of paths" if paths else "revert",
            lambda **more: self.ref(branch).revert(self.ids[commit], parent=parent, paths=paths, **more),
            before, "revert", "-n", undone,
        )  # fmt: skip

    def check_questions(self):
        for found in self.ref("main").refs():
            counts = self.git("rev-list", "--count", "--left-right", f"main...{found.name}")
            assert [found.behind, found.ahead] == list(map(int, counts))
            assert self.ref("main").diff(found.name, since_base=True) == self.changes(f"main...{found.name}")

    def play(self):
        steps = self.random.choices(
            [self.commit, self.merge, self.cherry_pick, self.revert], [4, 4, 2, 3], k=40
        )
        for number, step in enumerate(steps):
            self.git("switch", "-q", branch := self.random.choice(BRANCHES))
            step(branch)
            if number % 5 == 4:
                self.check_questions()


@pytest.mark.slow
def test_review_commands_agree_with_git(lake, tmp_path):
    require("git")
    seen = Counter()
    for seed in seeds(4):
        print("seed", seed)
        History(lake.repo(f"r{seed}"), tmp_path / f"git{seed}", seed, seen).play()
    kinds = "merge", "squash", "pick", "revert", "revert of paths"
    assert seen.keys() == {(kind, clashes) for kind in kinds for clashes in (False, True)}, seen
