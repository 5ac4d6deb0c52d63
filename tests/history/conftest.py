import pytest

from lakefuse.history.events import Access
from lakefuse.history.store import Store
from lakefuse.storage import open_storage


@pytest.fixture
def open_store(tmp_path):
    """Each call is one more machine on the same store, with no mount."""
    opened = []

    def open_one():
        storage = open_storage(str(tmp_path / "store"))
        opened.append(Store(storage, tmp_path / f"state-{len(opened)}", create=True))
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


@pytest.fixture
def bare(open_store):
    return open_store().create_repo("hr", "ann@host", Access(0o755, 0, 0))
