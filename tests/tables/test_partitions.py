import hashlib
from dataclasses import replace

import pandas
import pytest

from lakefuse import tables
from lakefuse.tables import Blocks, CellChange, Summary, Table, TablePart

STAFF = {
    "team=A/0.csv": "id,pay\n1,10\n2,20\n",
    "team=B/0.csv": "id,pay\n3,30\n4,40\n",
    "team=C/0.csv": "id,pay\n5,50\n",
}


@pytest.fixture
def compare():
    """Compares with content ids, checks the answer against a full read, and tells which files were opened."""

    def compare(old, new, **options):
        opened = set()

        def part(name, text):
            def fetch():
                opened.add(name)
                return [text.encode()]

            return TablePart(name, Blocks(fetch), hashlib.sha256(text.encode()).hexdigest())

        both = [
            Table.of(side, [part(name, text) for name, text in files.items()])
            for side, files in (("old", old), ("new", new))
        ]
        result = tables.compare(*both, **options)
        seen = set(opened)
        plain = [
            Table.of(each.name, [replace(part, content_id=None) for part in each.parts]) for each in both
        ]
        full = tables.compare(*plain, **options)
        assert (result.summary, result.columns) == (full.summary, full.columns)
        return result, seen

    return compare


def test_equal_partitions_are_not_read(compare):
    result, opened = compare(STAFF, STAFF | {"team=B/0.csv": "id,pay\n3,31\n4,40\n"})
    assert result.cells == (CellChange({"id": "3"}, "pay", "30", "31"),)
    assert opened == {"team=B/0.csv"}


def test_equal_directories_are_not_read_at_all(compare):
    assert compare(STAFF, STAFF)[1] == set()


def test_a_key_is_checked_against_one_header_of_equal_directories(compare, write):
    result, opened = compare(STAFF, STAFF, key=["id", "team"])
    assert (result.key, result.summary, opened) == (("id", "team"), Summary(), {"team=A/0.csv"})
    table = Table.at(write("t/a.csv", "id\n1\n").parent, content_ids={"a.csv": "1"})
    with pytest.raises(tables.UnknownColumn, match="no column 'idd'"):
        tables.compare(table, table, key=["idd"])


def test_a_partition_of_nulls_leaves_a_columns_type_alone(tmp_path, write):
    for path, key, value in (("old/p=1", 1, 1.5), ("new/p=1", 1, 1.5), ("new/p=2", 2, None)):
        pandas.DataFrame({"id": [key], "v": [value]}).to_parquet(write(f"{path}/0.parquet", ""))
    assert tables.compare(tmp_path / "old", tmp_path / "new").summary == Summary(rows_added=1)
    assert tables.compare(write("a.csv", "id,v,p\n1,1.50,1\n2,,2\n"), tmp_path / "new").summary.identical


def test_a_new_partition_costs_one_old_header(compare):
    result, opened = compare(STAFF, STAFF | {"team=D/0.csv": "id,pay\n6,60\n"})
    assert (result.summary, opened) == (Summary(rows_added=1), {"team=A/0.csv", "team=D/0.csv"})


def test_a_column_that_an_equal_partition_already_had_is_not_added(compare):
    old = STAFF | {"team=C/0.csv": "id,pay,bonus\n5,50,1\n"}
    result, _ = compare(old, old | {"team=A/0.csv": "id,pay,bonus\n1,10,2\n2,20,\n"})
    assert result.summary == Summary(values_changed=1)


@pytest.mark.parametrize("key", [None, ["id"]])
def test_a_row_that_moves_between_partitions_changes_one_cell(compare, key):
    new = STAFF | {"team=A/0.csv": "id,pay\n1,10\n", "team=B/0.csv": "id,pay\n2,20\n3,30\n4,40\n"}
    assert compare(STAFF, new, key=key)[0].cells == (CellChange({"id": "2"}, "team", "A", "B"),)


def test_daily_snapshots_are_not_taken_for_rows_that_moved(compare):
    old, new = ({f"day={day}/0.csv": "id,v\n1,a\n2,a\n" for day in days} for days in ((1, 2), (2, 3)))
    result, _ = compare(old, new)
    assert (result.key, result.summary) == (("id", "day"), Summary(rows_added=2, rows_removed=2))


def test_a_partitioned_directory_equals_the_file_it_came_from(tmp_path, write):
    frame = pandas.DataFrame({"id": [1, 2, 3], "team": ["R&D / x=y", None, "é*"], "year": [2024, 2025, 2025]})
    frame.to_csv(tmp_path / "flat.csv", index=False)
    frame.to_parquet(tmp_path / "split", partition_cols=["team", "year"])
    write("split/_SUCCESS", "")
    write("split/.part.crc", b"\0\1")
    assert tables.is_table(Table.at(tmp_path / "split"))
    assert tables.compare(tmp_path / "flat.csv", tmp_path / "split").summary.identical


def test_files_of_different_types_and_formats_share_a_table(tmp_path, write):
    write("t/p=1/a.csv", "v,id\nx,1\n")
    write("t/p=1/empty.csv", "")
    write("t/README.md", "About")
    pandas.DataFrame({"id": [2], "v": [1.5]}).to_parquet(tmp_path / "t/p=1/b.parquet")
    page = tables.preview(tmp_path / "t")
    assert (page.columns, page.rows) == (("v", "id", "p"), (("x", "1", "1"), ("1.5", "2", "1")))
    assert "README.md is not a table" in page.notes[0]


def test_is_table_goes_by_names(tmp_path, write):
    assert tables.is_table(Table.at(write("one/a.CSV.gz", "")))
    assert not tables.is_table(Table.at(write("two/a.png", "")))
    write("three/sub/a.csv", "")
    answers = [tables.is_table(Table.at(tmp_path / name)) for name in ("one", "two", "three")]
    assert answers == [True, False, False]


def test_links_can_be_refused(tmp_path, write):
    write("t/a.csv", "a,b\n")
    (tmp_path / "t/b.csv").symlink_to(write("outside.csv", "a,b\n1,2\n"))
    assert tables.shape(tmp_path / "t").rows == 1
    with pytest.raises(tables.NotATable, match="symbolic link"):
        Table.at(tmp_path / "t", follow_links=False)


def test_what_was_left_out_is_noted_even_when_nothing_is_read(write):
    for name in ("a.csv", "b.csv.zst", "_c.csv", "_SUCCESS"):
        folder = write(f"t/{name}", "id\n1\n").parent
    for table in (Table.at(folder, name="t"), Table.at(folder, name="t", content_ids={"a.csv": "1"})):
        assert tables.compare(table, table).notes[:2] == (
            "t/b.csv.zst is not a table, and was left out",
            "t/_c.csv was left out, since its name starts with _",
        )


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/1", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_the_files_of_a_table_with_a_log_are_never_read_without_it(write, log, kind):
    write(f"t/{log}", "{}")
    with pytest.raises(tables.TableError, match=kind):
        tables.shape(write("t/a.csv", "id\n1\n").parent)


def test_a_note_tells_of_a_file_that_contradicts_its_directory(write):
    folder = write("t/month=01/a.csv", "id,month\n1,1\n").parents[1]
    assert tables.shape(folder).notes == ()
    write("t/month=02/a.csv", "id,month\n2,3\n")
    assert "month=02/a.csv has a value of 'month' that is not" in tables.shape(folder).notes[0]
