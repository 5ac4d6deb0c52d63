"""Purges of seeded random histories, against a plain model, with other writers and a crash at each step."""

import itertools
import random
import shutil
from contextlib import suppress

import pytest

from lakefuse.errors import LakeError
from lakefuse.gc import collection
from tests.support import sharing
from tests.support.erasing import Crash, at_each_change, holding, outcome

NAMES = ["secret", "a", "b", "d/c", "d/e"]


class History:
    """The model is each commit's files, as they read before any purge."""

    def __init__(self, lake, seed):
        self.random = random.Random(seed)
        self.lake = lake
        self.commits = {}
        self.secrets = set()
        self.branches = [("hr", "main"), ("sales", "main")]
        self.written = [self.random.randbytes(500_000)]
        self.write("hr", "main", {"secret": self.written[0], "a": self.bytes()})

    def bytes(self):
        """New ones, a copy, or some that share chunks with the first secret."""
        choice = self.random.random()
        if choice < 0.3:
            return self.random.choice(self.written)
        self.written.append(self.written[0] * (choice < 0.4) + self.random.randbytes(2000))
        return self.written[-1]

    def write(self, repo, branch, files, is_shared=False):
        if repo == "hr" and "secret" in files:
            self.secrets.add(files["secret"])
        if is_shared:
            sharing.put(self.lake.repo(repo), branch, files)
        else:
            self.note(repo, self.lake.repo(repo).commit_files(branch, files, allow_empty=True))

    def note(self, repo, commit):
        self.commits[repo, commit] = self.lake.repo(repo).files(commit)

    def step(self, number):
        (name, branch), choice = self.random.choice(self.branches), self.random.random()
        repo = self.lake.repo(name)
        if choice < 0.6:
            files = {one: self.bytes() for one in self.random.sample(NAMES, 2)}
            self.write(name, branch, files, is_shared=choice < 0.2)
        elif choice < 0.75:
            repo.act(branch, "branch", f"b{number}")
            self.branches.append((name, f"b{number}"))
        elif choice < 0.85:
            repo.act(branch, "tag", f"t{number}")
        elif (
            branch != "main" and repo.attempt("main", "merge", {"source": branch, "strategy": "source"})["ok"]
        ):
            self.note(name, repo.head())

    def shown(self, lake):
        return {(name, branch): lake.repo(name).files(branch) for name, branch in self.branches}

    def check(self, lake, expected):
        others = {data for files in (*self.commits.values(), *expected.values()) for data in files.values()}
        for data in self.secrets:
            # Another file may start with all of a secret, and then needs its chunks.
            if not any(data[-48:] in other for other in {*others, *self.written} - self.secrets):
                assert not holding(data[-48:], lake.store)
        assert self.shown(lake) == expected
        for (name, commit), files in self.commits.items():
            for path, data in files.items():
                found = outcome(lake / f"{name}/@{commit}/{path}")
                assert found == ("content_purged" if data in self.secrets else data), (name, commit, path)
        assert all(lake.call("fsck", name, read_data=True)["ok"] for name in ("hr", "sales"))


def prepared(lake, seed, steps):
    history = History(lake, seed)
    for number in range(steps):
        history.step(number)
    expected = {
        ref: {path: data for path, data in files.items() if data not in history.secrets}
        for ref, files in history.shown(lake).items()
    }
    return history, expected


def purge(lake):
    return lake.call("purge", "hr/@main/secret", reason="Request 7")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_purge_harms_no_other_file_while_others_write_and_collect(lakes, monkeypatch, seed):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    writer, purger = lakes(), lakes()
    history, expected = prepared(writer, seed, 16)
    chance, budget = history.random, [10]

    def interfere(number):
        if not budget[0] or chance.random() < 0.6:
            return
        budget[0] -= 1
        (name, branch), choice = chance.choice(history.branches), chance.random()
        repo, path = writer.repo(name), f"new{number}"
        repo.head(branch)
        if choice < 0.2:
            writer.call("gc", name, grace="0")
            return
        # A longer file counts on chunks that are about to go.
        data = history.written[0] * (choice < 0.6) + chance.randbytes(2000)
        with suppress(LakeError):
            if choice < 0.4 or choice > 0.8:
                sharing.put(repo, branch, {path: data})
            else:
                repo.commit_files(branch, {path: data})
            expected[name, branch][path] = data
        history.written.append(data)

    with at_each_change(purger, interfere):
        purge(purger)
    history.check(lakes(), expected)


@pytest.mark.slow
def test_running_it_again_finishes_a_purge_that_died_at_any_step(lakes, lake, tmp_path, monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    history, expected = prepared(lake, 11, 6)
    history.write("sales", "main", {"copy": history.written[0]})
    history.write("hr", "main", {"secret": history.random.randbytes(2000)}, is_shared=True)
    expected["hr", "main"].pop("secret", None)
    for last in itertools.count():
        store = shutil.copytree(lake.store, tmp_path / f"store-{last}")
        dying, next_one = lakes(store=store), lakes(store=store)
        dying.opened.store.require_writable()

        def die(number, last=last):
            if number >= last:
                raise Crash("the machine died")

        with suppress(Crash), at_each_change(dying, die):
            purge(dying)
            break
        for ref, files in expected.items():
            assert all(
                outcome(next_one / f"{ref[0]}/@{ref[1]}/{path}") == data for path, data in files.items()
            )
        assert next_one.call("fsck", "hr")["ok"]
        if last % 2:
            next_one.call("gc", grace="0")
        purge(next_one)
        history.check(next_one, expected)
        dying.close(), next_one.close()
    assert last > 12
