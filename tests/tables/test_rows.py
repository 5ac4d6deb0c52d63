import pandas
import pytest

from lakefuse import tables
from lakefuse.tables import Column, Findings, FoundRow, Shape


def test_preview_pages_across_files_and_blank_rows(write):
    write("t/p=1/a.csv", "id,v\n1,a\n,\n,\n2,b\n")
    folder = write("t/p=2/a.csv", "id,v\n3,c\n4,d\n5,e\n").parents[1]
    pages = [tables.preview(folder, limit=2, offset=offset) for offset in (0, 2, 4, 6)]
    assert [([row[0] for row in page.rows], page.more) for page in pages] == [
        (["1", "2"], True),
        (["3", "4"], True),
        (["5"], False),
        ([], False),
    ]


def test_preview_stops_reading_after_its_page(write):
    assert tables.preview(write("a.csv", "a,b\n" + "1,2\n" * 500 + "short\n"), limit=1).rows == (("1", "2"),)


def test_rows_are_found_by_text_or_by_typed_value(tmp_path, write, find_rows):
    text = write("a.csv", "id,v\n007,a\n7,b\n,c\nit's,d\n")
    found = [find_rows(text, {"id": value}) for value in ("7", "", "it's", "8")]
    assert found == [(("7", "b"),), (("", "c"),), (("it's", "d"),), ()]
    pandas.DataFrame({"id": [7.0, 8.0], "v": [None, "x"]}).to_parquet(tmp_path / "a.parquet")
    assert find_rows(tmp_path / "a.parquet", {"id": "7"}) == (("7.0", None),)
    with pytest.raises(tables.UnknownColumn):
        find_rows(text, {"absent": "7"})


def test_duplicates_are_named_by_file_and_row(write):
    write("t/a.csv", "id,v\n1,a\n2,b\n")
    folder = write("t/b.csv", "id,v\n3,c\n,\n2,d\n").parent
    assert tables.duplicate_keys(folder, ["id"]) == Findings(
        2, (FoundRow("a.csv", 2, {"id": "2"}), FoundRow("b.csv", 2, {"id": "2"}))
    )
    assert tables.duplicate_keys(folder, ["id", "v"]) == Findings(0, ())


def test_nulls_are_empty_cells_and_nothing_else(write):
    path = write("a.csv", "id,a,b\n1,NA,x\n2,,x\n3,,\n")
    assert tables.null_cells(path, ["a", "b"], limit=1) == Findings(2, (FoundRow("a.csv", 2, {"a": ""}),))


def test_a_row_of_bare_delimiters_is_null_and_a_blank_line_is_not(write):
    assert tables.null_cells(write("a.csv", "id,v\n1,a\n\n,\n"), ["id"]).examples == (
        FoundRow("a.csv", 2, {"id": ""}),
    )
    assert tables.null_cells(write("b.csv", "id\n1\n\n"), ["id"]).count == 0


def test_types_are_inferred_from_every_value(write):
    rows = "1,1,true,2024-01-01,2024-01-01,1,\n" * 3000 + "-2,1.5,FALSE,,2024-01-01T10:00:00Z,n/a,\n"
    shape = tables.shape(write("a.csv", "a,b,c,d,e,f,g\n" + rows))
    types = ["integer", "number", "boolean", "date", "timestamp", "text", "empty"]
    assert ([column.type for column in shape.columns], shape.rows) == (types, 3001)


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        (("integer", True), ("number", True), True),
        (("integer", True), ("text", True), False),
        (("text", True), ("integer", True), True),
        (("empty", True), ("date", True), True),
        (("date", True), ("integer", True), False),
        (("bigint", False), ("double", False), False),
        (("date", False), ("timestamp", False), False),
        (("integer", True), ("bigint", False), True),
        (("integer", True), ("varchar", False), False),
    ],
)
def test_which_types_are_compatible(old, new, compatible):
    before, after = Shape((Column("v", *old), Column("gone", "text")), 1), Shape((Column("v", *new),), 1)
    changes = [(change.name, change.change) for change in tables.incompatibilities(before, after)]
    assert changes == [("v", "retyped")] * (not compatible) + [("gone", "removed")]
