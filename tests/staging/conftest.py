import pytest

from lakefuse.history.events import Access
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options


@pytest.fixture
def lake(tmp_path):
    with Lake(Options(str(tmp_path / "store"), state=tmp_path / "state")) as opened:
        opened.store.create_repo("r", "me@here", Access(0o755, 0, 0))
        yield opened


@pytest.fixture
def workspace(lake):
    return lake.branch(lake.store.repo("r"), "main")
