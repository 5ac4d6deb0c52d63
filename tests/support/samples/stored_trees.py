"""Stored trees made from local directories, with no lake around them."""

import os
from contextlib import contextmanager

from lakefuse.history.events import Access
from lakefuse.history.store import Store
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import EMPTY_TREE, Entry
from lakefuse.storage import open_storage


@contextmanager
def open_writer(directory):
    with Store(open_storage(directory / "store"), directory / "state", create=True) as store:
        repo = store.create_repo("hr", "alice@host", Access(0o755, 0, 0))
        with repo.writer() as writer:
            yield writer


def stored_entry(writer, path):
    if path.is_symlink():
        data = os.fsencode(path.readlink())
    elif path.is_dir():
        below = (stored_entry(writer, one) for one in path.iterdir())
        data = trees.update(writer, EMPTY_TREE, {entry.name: entry for entry in below})
    else:
        data = write_bytes(writer, path.read_bytes())
    status = path.lstat()
    return Entry(os.fsencode(path.name), status.st_mode, data, 0, status.st_uid, status.st_gid)
