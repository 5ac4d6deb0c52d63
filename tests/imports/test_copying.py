import threading

import pytest

from lakefuse.errors import SourceChanged
from lakefuse.imports.copying import copy_files
from lakefuse.objects.writer import ScratchWriter
from lakefuse.storage import open_storage


@pytest.fixture
def storage(tmp_path):
    for number in range(32):
        (tmp_path / str(number)).write_bytes(b"x" * (number + 1))
    return open_storage(tmp_path)


def test_files_are_read_in_parallel(storage, monkeypatch):
    together, get = threading.Barrier(16, timeout=60), storage.get

    def get_with_others(*arguments, **options):
        together.wait()
        return get(*arguments, **options)

    monkeypatch.setattr(storage, "get", get_with_others)
    copies = copy_files(storage, list(storage.list()), ScratchWriter(None), lambda done, total: None)
    assert {key: content.size for key, content in copies.items()} == {str(n): n + 1 for n in range(32)}


def test_a_file_that_changes_after_the_listing_fails_the_copy(storage, tmp_path):
    listed = list(storage.list())
    (tmp_path / "7").write_bytes(b"other")
    with pytest.raises(SourceChanged, match="/7 changed while it was being copied"):
        copy_files(storage, listed, ScratchWriter(None), lambda done, total: None)
