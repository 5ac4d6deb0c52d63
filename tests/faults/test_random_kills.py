"""kill -9 at random moments, while several programs write, commit and merge. FAULT_ROUNDS makes it longer."""

import errno
import itertools
import mmap
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.mounts import Repo, eventually

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "8"))


class Writer:
    """Knows what each of its files may hold: one value, or either of two while a change is unanswered."""

    def __init__(self, repo, branch, name):
        self.repo, self.branch, self.name = repo, branch, name
        self.root = repo / f"@{branch}" / name
        self.chance = random.Random(name)
        self.files = {}
        self.in_doubt = {}
        self.acknowledged = []
        self.steps = 0
        self.numbers = itertools.count()
        repo.write(branch, {f"{name}/draft": b""})

    def run(self):
        try:
            while True:
                self.chance.choice([self.replace] * 4 + [self.patch] * 4 + [self.remove, self.record])()
                self.steps += 1
        except OSError as error:
            assert error.errno in (errno.ENOTCONN, errno.ECONNABORTED), error

    def change(self, name, content, do):
        self.in_doubt = {name: content}
        do()
        self.files, self.in_doubt = self.files | self.in_doubt, {}

    def pick(self):
        name = f"f{self.chance.randrange(5)}"
        return name, self.files.get(name)

    def replace(self):
        name, content = self.pick()[0], self.chance.randbytes(self.chance.choice([0, 90, 9000, 400_000]))
        (self.root / "draft").write_bytes(content)
        self.change(name, content, lambda: (self.root / "draft").rename(self.root / name))

    def patch(self):
        name, old = self.pick()
        if old is not None:
            # One aligned block, which the kernel sends as one request.
            at, block = self.chance.randrange(len(old) // 512 + 1) * 512, self.chance.randbytes(512)
            with open(self.root / name, "r+b", buffering=0) as file:
                new = old[:at] + block + old[at + 512 :]
                self.change(name, new, lambda: os.pwrite(file.fileno(), block, at))

    def remove(self):
        name, old = self.pick()
        if old is not None:
            self.change(name, None, (self.root / name).unlink)

    def record(self):
        message = f"{self.name} {next(self.numbers)}"
        with open(self.repo / f"@{self.branch}/.lakefuse/commit", "wb", buffering=0) as control:
            control.write(b'{"message": "%s", "allow_empty": true}' % message.encode())
        self.acknowledged.append(message)
        if self.branch != "main":
            self.repo.merge(f"{self.branch}~0")

    def check(self):
        found = {path.name: path.read_bytes() for path in self.root.glob("f*")}
        options = self.files, self.files | self.in_doubt
        assert found in [{name: data for name, data in one.items() if data is not None} for one in options]
        self.files, self.in_doubt = found, {}
        log = Counter(commit["message"] for commit in self.repo.query(self.branch, "log")["commits"])
        assert all(log[message] == 1 for message in self.acknowledged)
        assert all(count == 1 for message, count in log.items() if message.startswith(self.name))


def await_steps(writers, runs):
    goal = sum(writer.steps for writer in writers) + 15
    eventually(lambda: sum(writer.steps for writer in writers) > goal or any(run.done() for run in runs))


@pytest.mark.parametrize("any_store", ["local", "minio"], indirect=True)
def test_closed_files_and_acknowledged_commits_survive(faulty_mounts, any_store):
    mount = faulty_mounts(store=any_store, constants={"lakefuse.lake.background._FOLD_SECONDS": 0})
    repo, chance = mount.repo(), random.Random(7)
    writers = [Writer(repo, branch, name) for branch, name in [("main", "a"), ("main", "b"), ("work", "c")]]
    for _ in range(ROUNDS):
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(writer.run) for writer in writers]
            try:
                await_steps(writers, runs)
                time.sleep(chance.uniform(0, 0.6))
            finally:
                mount.kill()
        for run in runs:
            run.result()
        mount.start()
        for writer in writers:
            writer.check()
    assert all(writer.acknowledged for writer in writers)
    for branch in ("main", "work"):
        repo.commit(branch, if_changed=True)
    assert mount.call("fsck", "hr", read_data=True)["ok"]
    other = Repo(faulty_mounts(store=any_store) / "hr")
    assert [other.files(branch) for branch in ("main", "work")] == [repo.files("main"), repo.files("work")]


def test_a_file_written_through_mmap_survives_once_it_is_closed(faulty_mounts, noise):
    mount = faulty_mounts()
    mount.repo().write("main", {"a": bytes(1 << 20)})
    with open(mount / "hr/@main/a", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = content = noise(1 << 20)
    mount.kill()
    assert mount.start().repo().files() == {"a": content}
