"""Machines that share a store."""

import itertools
import os
import random
import stat
import time
from datetime import timedelta
from pathlib import Path

import pytest

from lakefuse.gc import collection
from lakefuse.history import refs
from lakefuse.history.diff import walk
from lakefuse.history.store import Store
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry
from lakefuse.provenance.records.declared import write_run
from lakefuse.provenance.records.model import Input, Run
from lakefuse.storage import open_storage
from tests.support.machines import Machine


class World:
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
def world(request, tmp_path, monkeypatch):
    """On a directory, unless a test is parametrised with other backends."""
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    store = request.getfixturevalue(f"{getattr(request, 'param', 'local')}_store")
    made = World(store.url, tmp_path)
    yield made
    for machine in made.machines:
        machine.lake.close()


@pytest.fixture
def later(monkeypatch):
    """`later(days=3)` sets this process's clock that far ahead of the true time."""
    real = time.time_ns

    def move(**span):
        monkeypatch.setattr(time, "time_ns", lambda: real() + int(timedelta(**span).total_seconds()) * 10**9)

    return move


@pytest.fixture
def noise():
    """Bytes that neither compress nor repeat."""
    generator = random.Random(7)
    return lambda size=5000: generator.randbytes(size)


@pytest.fixture
def derive():
    """Commit the file f, with a record that it was made from the f of another repo's commit."""

    def derive(machine, repo, branch, data, source_repo, commit):
        source = machine.repo(source_repo)
        read = trees.find(source.objects, source.state.commits[bytes.fromhex(commit)].root, b"f")
        named = Input(source.id, bytes.fromhex(commit), b"f", read.data, read.origin)

        def entry(writer):
            origin = write_run(writer.put_meta, Run(b"run"), [named])
            return Entry(b"f", stat.S_IFREG | 0o644, write_bytes(writer, data), origin=origin)

        return machine.commit(branch, {"f": entry}, repo, inputs=((source.id, named.commit),))

    return derive


@pytest.fixture
def on_disk():
    """The keys of a mount's local store whose files hold the start of these bytes."""
    return lambda mount, data: [
        path for path in Path(mount.store).glob("repos/*/packs/*") if data[:64] in path.read_bytes()
    ]
