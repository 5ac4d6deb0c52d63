import datetime
import gzip
from decimal import Decimal

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from lakefuse import tables
from lakefuse.tables import CellChange, ColumnChange, Summary
from tests.support.programs import shared_data


@pytest.fixture
def parquet(tmp_path):
    def parquet(name, **columns):
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / name)
        return tmp_path / name

    return parquet


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


@pytest.mark.slow
def test_what_pandas_writes_in_each_format_is_the_same_table(tmp_path):
    frame = pandas.DataFrame(
        {
            "id": [1, 2, 3],
            "zip": ["007", "NA", None],
            "pay": [60000.0, 0.00001, None],
            "active": [True, False, True],
            "since": pandas.to_datetime(["2024-01-02 03:04:05", "2024-01-03 00:00:00", None]),
        }
    )
    frame.to_csv(tmp_path / "a.csv.gz", index=False)
    frame.to_csv(tmp_path / "a.tsv", index=False, sep="\t")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    for other in ("a.csv.gz", "a.tsv", "a.xlsx", "a.jsonl"):
        assert tables.compare(tmp_path / "a.parquet", tmp_path / other) == tables.Comparison(
            ("id",), Summary()
        )
    assert tables.compare(tmp_path / "a.xlsx", tmp_path / "a.tsv").summary.identical


@pytest.mark.parametrize(
    ("text", "value", "equal"),
    [
        ("1.50", 1.5, True),
        ("1.5", Decimal("1.500"), True),
        ("1e3", 1000, True),
        ("100", 10, False),
        ("007", 7, False),
        ("1.4", 1, False),
        ("9007199254740993", 9007199254740992.0, False),
        ("9007199254740993", 9007199254740992, False),
        ("0.100000000000000000001", Decimal("0.1"), False),
        ("0.10000000000000001", 0.1, True),
        ("NaN", float("nan"), True),
        ("", float("nan"), False),
        ("", "", True),
        ("TRUE", True, True),
        ("yes", True, False),
        ("2024-01-02T01:00:00+01:00", datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC), True),
        ("2024-01-02 10:00", datetime.date(2024, 1, 2), False),
        ("1970-01-01T01:00:00.000000999+01:00", pyarrow.scalar(999, pyarrow.timestamp("ns", "UTC")), True),
        ("1970-01-01T00:00:00.000000998Z", pyarrow.scalar(999, pyarrow.timestamp("ns")), False),
        ("1970-01-01T00:00:00.000000999Z", pyarrow.scalar(1, pyarrow.timestamp("us")), False),
        ("01:02:03.500000", datetime.time(1, 2, 3, 500000), True),
        ("01:02:10.000", datetime.time(1, 2, 10), True),
        ("01:02:03.05", datetime.time(1, 2, 3, 500000), False),
        ('"[1, 2]"', [1, 2], True),
    ],
)
@pytest.mark.slow
def test_text_against_a_typed_value(write, parquet, text, value, equal):
    result = tables.compare(write("a.csv", f"id,v\n1,{text}\n"), parquet("b.parquet", id=[1], v=[value]))
    assert result.summary == Summary(values_changed=0 if equal else 1)


def test_null_equals_null_and_nan_equals_nan_but_not_each_other(parquet):
    nan = float("nan")
    old = parquet("a.parquet", id=[1, 2, 3], v=[None, nan, None], s=["", None, "x"])
    new = parquet("b.parquet", id=[1, 2, 3], v=[None, nan, nan], s=[None, None, "x"])
    assert tables.compare(old, new).cells == (
        CellChange({"id": "1"}, "s", "", None),
        CellChange({"id": "3"}, "v", None, "nan"),
    )


def test_a_new_type_is_one_column_change(parquet):
    result = tables.compare(
        parquet("a.parquet", id=[1, 2], v=[5, 6]), parquet("b.parquet", id=[1, 2], v=[5.0, 6.5])
    )
    assert result.columns == (ColumnChange("v", "retyped", None, "bigint", "double"),)
    assert result.cells == (CellChange({"id": "2"}, "v", "6", "6.5"),)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_nanosecond_is_a_change(parquet, zone):
    old, new = (
        parquet(f"{count}.parquet", id=[1], at=pyarrow.array([count], pyarrow.timestamp("ns", zone)))
        for count in (1, 2)
    )
    assert tables.compare(old, new).summary == Summary(values_changed=1)


def test_parquet_names_keep_their_case(parquet):
    assert tables.preview(parquet("a.parquet", s=[{"x": 1}], id=[1], ID=[2])).columns == ("s", "id", "ID")


def test_the_order_of_a_structs_names_changes_no_value(parquet):
    old = parquet("a.parquet", id=[1, 2], v=[{"a": 1, "b": 2}, {"a": 3, "b": 4}])
    new = parquet("b.parquet", id=[1, 2], v=[{"b": 2, "a": 1}, {"b": 3, "a": 4}])
    assert [cell.key for cell in tables.compare(old, new).cells] == [{"id": "2"}]


def test_nested_values_match_between_parquet_and_json(write, parquet):
    old = parquet("a.parquet", id=[1, 2], v=[{"b": [1], "a": "x"}, {"b": [], "a": "y"}])
    new = write("b.jsonl", '{"id":1,"v":{"a":"x","b":[1]}}\n{"id":2,"v":{"a":"y","b":[3]}}\n')
    assert tables.compare(old, new).cells == (
        CellChange({"id": "2"}, "v", '{"b":[],"a":"y"}', '{"a":"y","b":[3]}'),
    )


@pytest.mark.slow
def test_each_public_parquet_file_equals_itself_and_its_csv():
    paths = sorted(shared_data("parquet-testing").glob("*.parquet"))
    assert len(paths) > 30
    for path in paths:
        assert tables.compare(path, path).summary.identical, path
        if (text := path.with_name(f"{path.stem}_expect.csv")).exists():
            summary = tables.compare(path, text).summary  # One of these has colons after its names.
            assert summary == Summary(columns_changed=summary.columns_changed), path


def test_json_lines_differ_only_in_what_they_say(write):
    old = write(
        "a.jsonl", '{"id": 1, "v": 1.50, "o": {"a": 1, "b": 2}, "gone": null}\n\n{"id": 2, "gone": "x"}'
    )
    text = '{"gone":"x","id":2}\r\n{"o":{"b":2,"a":1},"v":1.5,"id":1}\r\n'
    assert tables.compare(old, write("b.ndjson.gz", gzip.compress(text.encode("utf-16")))).summary.identical


def test_json_numbers_are_not_rounded(write):
    old, new = (write(f"{last}.jsonl", f'{{"id":1,"v":0.1234567890123456789{last}}}') for last in "12")
    assert tables.compare(old, new).summary == Summary(values_changed=1)


def test_a_json_number_that_becomes_a_string_is_retyped(write):
    result = tables.compare(write("a.jsonl", '{"id":1,"v":5}'), write("b.jsonl", '{"id":1,"v":"5"}'))
    assert result.columns == (ColumnChange("v", "retyped", None, "number", "text"),)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"a":1}\n{"a":\n', "line 2: not valid JSON"),
        ("a.jsonl", '{"a":1}\n\n[1]\n', "line 3: the value is not a JSON object"),
        ("a.jsonl", '{"a":1,"a":2}\n', "line 1: the name 'a' is repeated"),
        ("a.jsonl", '{"a":"\\ud800"}\n', "line 1: half of a surrogate pair"),
        ("a.json", '[\n{"a":1}\n]\n', "not JSON Lines"),
        ("a.parquet", "id,v\n1,a\n2,b\n3,c\n", "cannot be read as Parquet"),
        ("a.xlsx", "id,v\n1,a\n", "cannot be read as xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "old or password-protected"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(write, name, content, message):
    with pytest.raises(tables.TableError) as refusal:
        tables.shape(write(name, content))
    assert name in refusal.value.message
    assert message in refusal.value.message


def test_a_workbook_is_its_first_table_and_says_what_it_leaves_out(workbook):
    staff = [[], [None, "Staff"], [], [None, "id", "zip"], [None, 1, "007"], [], [None, 2, "#N/A"]]
    staff.append([None, 3, "=B5+1"])
    page = tables.preview(workbook(Cover=[["Read me"]], Staff=staff))
    assert (page.columns, page.rows) == (("id", "zip"), (("1", "007"), ("2", "#N/A"), ("3", "=B5+1")))
    notes = "\n".join(page.notes)
    for expected in ("not 'Cover'", "the header is row 4", "1 blank row"):
        assert expected in notes


def test_a_note_tells_of_a_decimal_that_cannot_be_read_exactly(parquet):
    path = parquet("a.parquet", v=pyarrow.array([Decimal("1" * 40)], pyarrow.decimal256(50, 0)))
    assert "the decimal 'v' is too wide" in tables.compare(path, path).notes[0]


def test_text_that_excel_turned_into_numbers_is_retyped(workbook, tmp_path):
    old = workbook(a=[["id", "release"], [1, "1.10"]]).rename(tmp_path / "old.xlsx")
    found = tables.compare(old, workbook(a=[["id", "release"], [1, 1.1]]))
    assert found.columns == (ColumnChange("release", "retyped", None, "text", "number"),)
