"""Delta Lake and Iceberg tables, written by their own libraries."""

import json
import shutil
import struct
import uuid
import zlib

import deltalake
import pyarrow
import pytest

from lakefuse import tables
from lakefuse.errors import CheckRefused, MissingExtra
from lakefuse.session.tables import blame_row, table_at
from lakefuse.tables import CellChange, RowChange
from lakefuse.tables.formats import live_rows

TEAM = "R&D / 5% é"


def rows(pay):
    return pyarrow.table({"id": list(pay), "pay": list(pay.values()), "team": [TEAM] * len(pay)})


class Delta:
    def __init__(self, directory):
        self.path = directory / "t"

    def append(self, pay):
        deltalake.write_deltalake(self.path, rows(pay), mode="append", partition_by=["team"])

    def delete(self, id):
        deltalake.DeltaTable(self.path).delete(f"id = {id}")


class Iceberg:
    def __init__(self, directory):
        self.path = directory / "t"
        from pyiceberg.catalog.sql import SqlCatalog  # It takes a second, which most runs need not pay.

        self.catalog = catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=f"file://{directory}")
        catalog.create_namespace("n")
        self.table = catalog.create_table("n.t", rows({1: 1}).schema, location=f"file://{self.path}")

    def append(self, pay):
        self.table.append(rows(pay))

    def delete(self, id):
        self.table.delete(f"id = {id}")


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    made = request.param(tmp_path)
    made.append({1: 10, 2: 20, 3: 30})
    return made


def commit(repo, table, message):
    files = (path for path in table.path.rglob("*") if path.is_file())
    repo.write("main", {f"w/t/{path.relative_to(table.path)}": path.read_bytes() for path in files})
    return repo.commit("main", message)


@pytest.mark.slow
def test_a_copy_is_compared_by_its_own_live_rows(table, tmp_path):
    shutil.copytree(table.path, tmp_path / "old")
    table.delete(1)
    table.delete(2)
    table.append({2: 21})
    found = tables.compare(tmp_path / "old", table.path)
    assert found.rows == (RowChange({"id": "1"}, "removed"),)
    assert found.cells == (CellChange({"id": "2"}, "pay", "20", "21"),)
    assert sorted(tables.preview(table.path).rows) == [("2", "21", TEAM), ("3", "30", TEAM)]
    for id in (2, 3):
        table.delete(id)
    assert tables.shape(table.path).rows == 0


@pytest.mark.slow
def test_blame_and_descriptions_go_by_live_rows(table, lake_repo):
    first = commit(lake_repo, table, "Add")
    table.delete(2)
    table.append({2: 21})
    second = commit(lake_repo, table, "Raise")
    place = (lake_repo / "@main/w/t").place
    assert [blame_row(place, {"id": id}, "pay").commit for id in "12"] == [first, second]
    versions = lake_repo.call("lineage", "@main/w/t")["versions"]
    assert [one["description"] for one in versions] == ["3 columns, 3 rows", "1 value changed"]
    with pytest.raises(tables.NotATable, match=r"holds the \w+ table t"):
        table_at((lake_repo / "@main/w").place)


@pytest.mark.slow
@pytest.mark.parametrize("paths", ['paths = "w/t"', 'paths = "**/*.parquet"', ""])
def test_a_check_judges_the_live_rows(table, lake_repo, paths):
    table.append({1: 11})
    table.delete(1)
    table.append({1: 12})
    lake_repo.configure(f'[[check]]\n{paths}\nunique = "id"\nschema = "compatible"')
    commit(lake_repo, table, "Clean")
    table.append({3: 31})
    with pytest.raises(CheckRefused, match=r"w/t: column 'id' is not unique in row \d \(id='3'\)"):
        commit(lake_repo, table, "Repeat")


def test_a_live_file_that_is_missing_is_named(table):
    next(table.path.rglob("*.parquet")).unlink()
    with pytest.raises(tables.MalformedTable, match=r"needs the file .*\.parquet"):
        tables.shape(table.path)


def test_a_damaged_log_is_refused(table):
    for path in table.path.rglob("*.json"):
        path.write_text("{")
    with pytest.raises(tables.MalformedTable, match="cannot be read as"):
        tables.shape(table.path)


def test_a_log_reaches_no_file_outside_its_table(tmp_path):
    table = Delta(tmp_path)
    table.append({1: 10})
    outside = next(table.path.rglob("*.parquet")).rename(tmp_path / "outside.parquet")
    log = next(table.path.rglob("*.json"))
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    next(action for action in actions if "add" in action)["add"]["path"] = outside.as_uri()
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(tables.MalformedTable, match="not in its directory"):
        tables.shape(table.path)


def test_a_delta_table_is_read_from_its_checkpoint(tmp_path):
    table = Delta(tmp_path)
    table.append({1: 10, 2: 20})
    table.delete(1)
    deltalake.DeltaTable(table.path).create_checkpoint()
    (table.path / f"_delta_log/{0:020}.json").unlink()
    assert tables.preview(table.path).rows == (("2", "20", TEAM),)


def test_without_the_extra_it_is_named(table, monkeypatch):
    monkeypatch.setattr(live_rows, "find_spec", lambda name: None)
    with pytest.raises(MissingExtra, match=type(table).__name__.lower()):
        tables.shape(table.path)


@pytest.mark.slow
def test_a_log_that_alone_brings_a_duplicate_back_is_refused(tmp_path, lake_repo):
    table = Delta(tmp_path)
    table.append({1: 10, 2: 20})
    table.append({1: 11})
    table.delete(1)
    lake_repo.configure('[[check]]\npaths = "**/*.parquet"\nunique = "id"')
    commit(lake_repo, table, "Clean")
    deltalake.DeltaTable(table.path).restore(1)
    with pytest.raises(CheckRefused, match="not unique"):
        commit(lake_repo, table, "Restore")


def test_rows_that_a_deletion_vector_hides_are_gone(tmp_path):
    """The vector is written by hand, from Delta's protocol: a portable 64-bit Roaring bitmap of row 1."""
    deltalake.write_deltalake(tmp_path, rows({1: 10, 2: 20, 3: 30}))
    first = (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    added = next(action["add"] for action in map(json.loads, first) if "add" in action)
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    framed = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (tmp_path / f"deletion_vector_{uuid.UUID(int=0)}.bin").write_bytes(framed)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap)}
    features = {name: ["deletionVectors"] for name in ("readerFeatures", "writerFeatures")}
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector | {"cardinality": 1}}},
    ]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert sorted(row[0] for row in tables.preview(tmp_path).rows) == ["1", "3"]


def test_an_iceberg_column_keeps_its_values_under_a_new_name(tmp_path):
    from pyiceberg.types import LongType

    table = Iceberg(tmp_path)
    table.append({1: 10})
    table.table.update_schema().rename_column("pay", "salary").add_column("n", LongType()).commit()
    page = tables.preview(table.path)
    assert (page.columns, page.rows) == (("id", "salary", "team", "n"), (("1", "10", TEAM, None),))


@pytest.mark.slow
def test_an_iceberg_table_is_not_emptied_by_an_attempt_to_create_it_again(tmp_path):
    table = Iceberg(tmp_path)
    table.append({1: 10})
    again = table.catalog.create_table_if_not_exists("n.t", rows({1: 1}).schema, f"file://{table.path}")
    assert tables.shape(table.path).rows == len(again.scan().to_arrow()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_pruned", [False, True], ids=["all versions kept", "old versions deleted"])
def test_an_iceberg_table_that_was_dropped_and_made_again_has_only_its_new_rows(tmp_path, is_pruned):
    table = Iceberg(tmp_path)
    for number in range(3):
        table.append({number: 10})
    for path in sorted(table.path.glob("metadata/*.metadata.json"))[: 2 * is_pruned]:
        path.unlink()  # As with write.metadata.delete-after-commit.enabled.
    table.catalog.drop_table("n.t")
    table.table = table.catalog.create_table("n.t", rows({1: 1}).schema, f"file://{table.path}")
    # So far these are the very files that `create_table_if_not_exists` would leave.
    [note] = tables.preview(table.path).notes
    assert "dropped and created again" in note
    table.append({7: 70})
    page = tables.preview(table.path)
    assert (page.rows, page.notes) == ((("7", "70", TEAM),), ())
