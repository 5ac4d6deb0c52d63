import os

import pytest

from lakefuse.tables.engine import open_engine
from lakefuse.tables.loading import load
from lakefuse.tables.rows import has_key
from lakefuse.tables.source import as_table


@pytest.fixture
def find_rows():
    """The rows with a key, read as row blame and `compare` read them. A preview takes another way."""

    def find_rows(source, key):
        with open_engine() as engine:
            table = load(engine, as_table(source))
            shown = ", ".join(column.shown("n") for column in table.columns)
            return tuple(engine.rows(f"SELECT {shown} FROM {table.sql} AS n WHERE {has_key(table, key)}"))

    return find_rows


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes under tmp_path, and returns the path."""

    def write(name, content):
        path = tmp_path / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
