"""Machines that run in this process, so that a test can order their steps exactly."""

import itertools
import os
import random
import stat
import time
from datetime import timedelta

import pytest

from lakefuse.caller import Caller
from lakefuse.gc import collection
from lakefuse.history import refs
from lakefuse.history.diff import walk
from lakefuse.history.events import Access
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.store import Store
from lakefuse.lake import branches
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import with_writer
from lakefuse.lake.options import Options
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry, tree_of
from lakefuse.operations.call import Call
from lakefuse.operations.table import table
from lakefuse.storage import Storage, open_storage


class Machine:
    def __init__(self, url, directory):
        self.lake = Lake(Options(url, state=directory))
        self.store = self.lake.store
        self.storage = self.store.storage
        self.caller = Caller.current()
        self.progress = lambda step, done, total: None

    def repo(self, name="hr"):
        self.store.refresh()
        if name not in self.store.names:
            self.store.create_repo(name, "test@here", Access(0o755, 0, 0))
        repo = self.store.repo(name)
        repo.refresh()
        return repo

    def run(self, operation, repo="hr", ref="", path=b"", **arguments):
        found = table()[operation]
        return found.run(
            Call(self.lake, self.caller, repo, ref, path, progress=self.progress), found.parse(arguments)
        )

    def gc(self, repo="hr", **arguments):
        return self.run("gc", repo, **{"grace": "0", **arguments})

    def fsck(self, repo="hr", read_data=True):
        return self.run("fsck", repo, read_data=read_data)

    def branch(self, name, at="main", repo="hr", **options):
        repo = self.repo(repo)
        branches.create_ref(self.lake, repo, self.caller, name, refs.resolve(repo, at), 0o755, **options)

    def delete(self, name, repo="hr", is_tag=False):
        branches.delete_ref(self.lake, self.repo(repo), self.caller, name, is_tag=is_tag, force=True)

    def commit(self, branch, files, repo="hr", before_landing=lambda: None, inputs=()):
        """`files` maps names to bytes, None, or a function from the writer to an entry. Returns the id."""
        if branch not in self.repo(repo).state.refs:
            self.branch(branch, repo=repo)
        repo = self.repo(repo)

        def entry(writer, name, value):
            if isinstance(value, bytes):
                return Entry(name, stat.S_IFREG | 0o644, write_bytes(writer, value))
            return value and value(writer)

        def write(writer):
            head = repo.branch(branch).head
            edits = {os.fsencode(name): entry(writer, os.fsencode(name), one) for name, one in files.items()}
            root = Entry(b"", head.root.mode, trees.update(writer, tree_of(head.root), edits))
            writer.flush()
            before_landing()
            new = NewCommit("commit", root, (head,), "t", "t@here", "Change", inputs=inputs)
            return publish(repo, branch, new, writer)

        return with_writer(repo, write).hex

    def abandon(self, files, repo="hr"):
        """Commit on a branch, and delete that."""
        commit = self.commit("abandoned", files, repo)
        self.delete("abandoned", repo)
        return commit


class SharedStore:
    """A store, the machines that share it, and ways to look at or harm its objects."""

    def __init__(self, url, directory):
        self.url = url
        self.storage = open_storage(url)
        self.machines = []
        self._directories = (directory / f"machine-{number}" for number in itertools.count())

    def machine(self):
        self.machines.append(Machine(self.url, next(self._directories)))
        return self.machines[-1]

    def files(self, ref, repo="hr"):
        """What a machine with an empty cache reads."""
        with Store(self.storage, next(self._directories), read_only=True) as store:
            found = store.repo(repo)
            return {
                os.fsdecode(path): b"".join(FileReader(found.objects, entry.data))
                for path, entry in walk(found.objects, refs.resolve(found, ref).root)
                if isinstance(entry.data, Content)
            }

    def keys(self, part=""):
        return {item.key: item.size for item in self.storage.list() if part in item.key}

    def holding(self, data):
        """The keys of the packs in which the start of these incompressible bytes lies."""
        return [key for key in self.keys("/packs/") if data[:64] in self.storage.get(key)]

    def flip(self, key, at):
        stored = bytearray(self.storage.get(key))
        stored[at if isinstance(at, int) else stored.index(at[:64])] ^= 1
        self.storage.put(key, bytes(stored))


@pytest.fixture
def shared_store(request, tmp_path, monkeypatch):
    """On a directory, unless a test is parametrised with other backends."""
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    store = request.getfixturevalue(f"{getattr(request, 'param', 'local')}_store")
    made = SharedStore(store.url, tmp_path)
    yield made
    for machine in made.machines:
        machine.lake.close()


@pytest.fixture
def later(monkeypatch):
    """`later(days=3)` sets this process's clock and the store's that far ahead of the true time."""
    real = time.time_ns

    def move(**span):
        monkeypatch.setattr(time, "time_ns", lambda: real() + int(timedelta(**span).total_seconds()) * 10**9)
        monkeypatch.setattr(Storage, "now_ns", lambda _: time.time_ns())

    return move


@pytest.fixture
def noise():
    """Bytes that neither compress nor repeat."""
    generator = random.Random(7)
    return lambda size=5000: generator.randbytes(size)
