import pytest

from lakefuse.mirror.mirroring import mirror
from lakefuse.progress import no_progress
from lakefuse.storage import open_storage
from tests.support.machines import SharedStore


@pytest.fixture
def backups(shared_store, tmp_path):
    """`backups()` is an empty store beside `shared_store`. Its `update(*repos)` mirrors that into it."""
    made = []

    def new():
        directory = tmp_path / f"backup-{len(made)}"
        made.append(backup := SharedStore(str(directory / "store"), directory))
        backup.update = lambda *repos, source=None, into=None: mirror(
            source or open_storage(shared_store.url), into or backup.storage, repos, no_progress
        )
        return backup

    yield new
    for machine in (machine for backup in made for machine in backup.machines):
        machine.lake.close()


@pytest.fixture
def backup(backups):
    return backups()
