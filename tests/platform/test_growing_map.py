import threading

import pytest

from lakefuse.objects.index import Index
from lakefuse.platform import growing_map
from lakefuse.staging.database import Database
from tests.support.systems import python


@pytest.fixture(autouse=True)
def small_first_map(monkeypatch):
    monkeypatch.setattr(growing_map, "_FIRST_SIZE", 64 << 10)


def test_staging_outgrows_its_map_while_it_is_read(tmp_path):
    database, seen, done = Database(tmp_path), set(), threading.Event()
    database.write({b"first": b"1"})
    database.fold()

    def read():
        while not done.is_set():
            try:
                seen.add((database.get(b"first"), *database.scan(b"f")))
            except Exception as error:
                seen.add(repr(error))

    reader = threading.Thread(target=read)
    reader.start()
    rows = {b"k%03d" % number: bytes([number]) * 40_000 for number in range(100)}
    for key, value in rows.items():
        database.write({key: value})
        database.fold()
    done.set()
    reader.join()
    database.close()
    assert seen == {(b"1", (b"first", b"1"))}
    reopened = Database(tmp_path)
    assert dict(reopened.scan(b"k")) == rows
    reopened.close()


def test_the_index_outgrows_its_map_on_disk(tmp_path):
    index, ids = Index(tmp_path / "index"), [b"%24d" % number for number in range(20_000)]
    index.add_pack(b"p" * 16, [(one, at, 1) for at, one in enumerate(ids)])
    index.close()
    reopened = Index(tmp_path / "index")
    assert reopened.places(ids[-1]) == [(b"p" * 16, 19_999, 1)]
    reopened.close()


def test_a_map_that_may_not_grow_refuses_and_loses_nothing(tmp_path):
    program = """if True:
        import os, resource, sys
        from pathlib import Path
        from lakefuse.errors import NoSpace
        from lakefuse.platform import growing_map
        from lakefuse.staging.database import Database

        growing_map._FIRST_SIZE = 32 << 20
        database = Database(Path(sys.argv[1]))
        database.write({b"kept": b"1"})
        database.fold()
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (56 << 20),) * 2)
        try:
            for number in range(20):
                database.write({b"%d" % number: bytes(2 << 20)})
                database.fold()
        except NoSpace as error:
            print(error.message, database.get(b"kept"), len(database.get(b"%d" % number)))
    """
    assert python(program, tmp_path).stdout.endswith("raise `ulimit -v` b'1' 2097152\n")
