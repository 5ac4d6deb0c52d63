import itertools
from contextlib import ExitStack

import pytest

from lakefuse.history.events import Access
from lakefuse.history.store import Store
from lakefuse.objects.model import chunk_id, meta_id
from lakefuse.storage import open_storage


class Memory:
    """A writer that keeps objects in dictionaries, and counts what it is asked."""

    def __init__(self):
        self.meta, self.chunks = {}, {}
        self.loads = self.puts = 0

    def put_meta(self, data):
        self.puts += 1
        self.meta[meta_id(data)] = data
        return meta_id(data)

    def put_chunk(self, data):
        self.chunks[chunk_id(data)] = bytes(data)
        return chunk_id(data)

    def load(self, object_id, decode):
        self.loads += 1
        return decode(self.meta[object_id])


@pytest.fixture
def memory():
    return Memory()


@pytest.fixture
def open_repo(tmp_path):
    """Each call opens the same repo afresh, with an empty index and cache."""
    numbers = itertools.count()
    with ExitStack() as opened:

        def open_repo(**options):
            directory = tmp_path / f"local-{next(numbers)}"
            store = opened.enter_context(
                Store(open_storage(tmp_path / "store"), directory, create=True, **options)
            )
            return store.repo("r") if store.names else store.create_repo("r", "a@b", Access(0o755, 0, 0))

        yield open_repo
