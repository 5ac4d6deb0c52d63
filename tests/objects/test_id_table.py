"""Tables and spools that overflow to disk, against a dict."""

import random
import sqlite3
import tempfile

import pytest

from lakefuse.objects import id_table, spool
from lakefuse.objects.id_table import IdTable
from lakefuse.objects.spool import Spool


@pytest.mark.parametrize("pages", [None, 4], ids=["with room", "on a disk that fills"])
def test_a_table_keeps_the_least_number_of_each_id(monkeypatch, pages):
    monkeypatch.setattr(id_table, "IN_MEMORY", 50)
    real = sqlite3.connect

    def connect(*arguments, **options):
        connection = real(*arguments, **options)
        connection.execute(f"PRAGMA max_page_count = {pages or 10**6}")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)
    generator, table, model = random.Random(1), IdTable(), {}
    ids = [generator.randbytes(32) for _ in range(3000)]
    for _ in range(200):
        some, value = generator.choices(ids, k=generator.randrange(40)), generator.randrange(-3, 4)
        expected = {one for one in some if model.get(one, 9) > value}
        if generator.random() < 0.5:
            table.add(some, value)
        else:
            assert sorted(table.lower(some, value)) == sorted(expected)
        model.update(dict.fromkeys(expected, value))
    assert table.find(ids) == model
    assert [(table.get(one), one in table) for one in ids] == [(model.get(one), one in model) for one in ids]
    assert list(dict.fromkeys(table)) == sorted(model)


def test_a_spool_carries_on_in_memory_when_its_disk_is_full(monkeypatch):
    monkeypatch.setattr(spool, "_BUFFER", 100)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/null/full", "rb"))  # noqa: SIM115
    objects, held = {bytes([n]): bytes([n]) * n for n in range(1, 60)}, Spool()
    for one, data in objects.items():
        held.add(one, data)
    assert {one: held.get(one) for one in objects} == objects
    assert held.get(b"other") is None
