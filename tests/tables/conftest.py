import os

import pytest

from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.session import call
from lakefuse.session.in_process import InProcess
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


class UnmountedRepo:
    def __init__(self, lake):
        self.session = InProcess(lake)
        self.session.files.mkdir("hr")

    def at(self, path="", ref="main"):
        return self.session.place(f"hr/@{ref}/{path}")

    def write(self, files):
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            self.session.files.write_bytes(f"hr/@main/{path}", data)

    def commit(self, files, message="Change"):
        self.write(files)
        call(self.at(), "commit", {"message": message})

    def configure(self, settings):
        call(self.session.place("hr"), "config", {"settings": settings})

    def descriptions(self, path):
        return [one["description"] for one in call(self.at(path), "lineage")["versions"]]


@pytest.fixture
def hr(tmp_path):
    with Lake(Options(str(tmp_path / "store"), state=tmp_path / "state")) as lake:
        yield UnmountedRepo(lake)
