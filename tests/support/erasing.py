"""Looking for bytes on disk, and stepping in at each change that a lake makes to its store."""

import itertools
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

from lakefuse.errors import ContentCollected, StoreError


def holding(data, *directories):
    """The files in which the start or the end of these incompressible bytes lies."""
    found = []
    for path in (
        Path(parent, name) for top in directories for parent, _, names in os.walk(top) for name in names
    ):
        try:
            stored = b"" if path.suffix == ".mdb" else path.read_bytes()
        except FileNotFoundError:
            continue
        if data[:48] in stored or data[-48:] in stored:
            found.append(path)
    return found


def outcome(path):
    """A file's bytes, or the code with which reading it fails."""
    try:
        return path.read_bytes()
    except ContentCollected as error:
        return error.code


def paths(files):
    return sorted(f"{one['repo']}/{one['path']}" for one in files)


class Crash(StoreError):
    pass


@contextmanager
def at_each_change(lake, step):
    """Call `step(number)` before each write to the store, and each deletion. Yields the keys so far."""
    storage, keys = lake.opened.store.storage, []

    def stepping(real):
        def request(key, *arguments):
            keys.append(key)
            step(len(keys) - 1)
            return real(key, *arguments)

        return request

    for method in ("put", "create", "delete"):
        setattr(storage, method, stepping(getattr(storage, method)))
    try:
        yield keys
    finally:
        for method in ("put", "create", "delete"):
            delattr(storage, method)


def purge_after_each_crash(lakes, original, directory, purge, *secrets):
    """In copies of a store, kill `purge(repo)` at each change and run it again. Returns how often it died."""
    for last in itertools.count():
        store = shutil.copytree(original, directory / f"store-{last}")
        dying = lakes(store=store)
        dying.opened.store.require_writable()

        def die(number, last=last):
            if number >= last:
                raise Crash("the machine died")

        with suppress(Crash), at_each_change(dying, die):
            purge(dying.repo())
            break
        dying.close()
        if any(holding(secret, store) for secret in secrets):
            purge(lakes(store=store).repo())
        assert not any(holding(secret, store) for secret in secrets)
    assert not any(holding(secret, store) for secret in secrets)
    return last
