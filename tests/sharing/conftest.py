import pytest

from lakefuse.gc import collection


@pytest.fixture
def machine(lakes, tmp_path, monkeypatch):
    """Each call gives the repo hr on one more machine, which acts as a mount's daemon does."""
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    return lambda **options: lakes(mountpoint=tmp_path / "unused", **options).repo()


@pytest.fixture
def here(machine):
    repo = machine()
    repo.commit_files("main", {"old": "1", "dir/kept": "2"})
    (repo / "@work").mkdir()
    return repo


@pytest.fixture
def there(machine, here):
    return machine()
