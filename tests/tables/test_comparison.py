import csv
import io
import json
import random
import subprocess
import sys
from collections import Counter

import msgspec
import pytest

from lakefuse import tables
from lakefuse.errors import InvalidValue
from lakefuse.tables import CellChange, ColumnChange, RowChange, Summary
from tests.support.programs import shared_data


@pytest.fixture
def compare(write):
    return lambda old, new, **options: tables.compare(write("old.csv", old), write("new.csv", new), **options)


def test_the_json_form_is_the_documented_one(compare):
    result = compare(
        "id,salary\n101,60000\n102,1\n", "bonus,salary,id\n5,2,131\n5,61000,101\n5,3,132\n", key=["id"]
    )
    assert json.loads(msgspec.json.encode(result)) == {
        "key": ["id"],
        "summary": {
            "columns_added": 1,
            "columns_removed": 0,
            "columns_changed": 0,
            "rows_added": 2,
            "rows_removed": 1,
            "values_changed": 1,
        },
        "columns": [{"name": "bonus", "change": "added"}],
        "rows": [
            {"key": {"id": "131"}, "change": "added"},
            {"key": {"id": "132"}, "change": "added"},
            {"key": {"id": "102"}, "change": "removed"},
        ],
        "cells": [{"key": {"id": "101"}, "column": "salary", "old": "60000", "new": "61000"}],
        "notes": [],
        "unread_sheets": [],
    }


def test_importing_the_package_does_not_import_duckdb():
    code = "import sys, lakefuse.tables; assert not {'duckdb', 'python_calamine'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_row_and_column_order_are_no_change(compare):
    assert compare("a,b\n1,x\n2,y\n", "b,a\ny,2\nx,1\n") == tables.Comparison(("a",), Summary())


@pytest.mark.parametrize(("old", "new"), [("007", "7"), ("NA", ""), ("1.0", "1"), ("a", "a "), ("null", "")])
@pytest.mark.slow
def test_text_is_compared_as_written(compare, old, new):
    result = compare(f"id,v\n1,{old}\n", f"id,v\n1,{new}\n")
    assert result.summary == Summary(values_changed=1)
    assert result.cells == (CellChange({"id": "1"}, "v", old, new),)


def test_the_key_is_the_leftmost_column_unique_in_both(compare):
    assert compare("a,b,c\n1,x,p\n2,y,q\n", "a,b,c\n1,x,p\n1,y,q\n").key == ("b",)


def test_a_repeat_far_down_rules_a_column_out(compare):
    text = "a,b\n" + "".join(f"{i},x{i}\n" for i in range(5000))
    assert compare(text, text + "0,last\n").key == ("b",)


def test_a_composite_key_has_no_column_to_spare(compare):
    old = "a,same,b,v\n1,s,x,0\n1,s,y,0\n2,s,x,0\n"
    result = compare(old, old.replace("2,s,x,0", "2,s,x,9"))
    assert (result.key, result.cells) == (("a", "b"), (CellChange({"a": "2", "b": "x"}, "v", "0", "9"),))


@pytest.mark.parametrize("key", [None, ["k", "j"], ["j"]])
def test_one_of_two_equal_rows_with_an_empty_key_is_removed(compare, key):
    assert compare("k,j,v\n2,,b\n2,,b\n", "k,j,v\n2,,b\n", key=key).summary == Summary(rows_removed=1)


def test_without_a_key_a_row_is_named_by_all_its_values(compare):
    result = compare("a,b\n1,x\n1,x\n", "a,b\n1,x\n1,y\n")
    assert result.key == ()
    assert result.rows == (
        RowChange({"a": "1", "b": "y"}, "added"),
        RowChange({"a": "1", "b": "x"}, "removed"),
    )


def test_a_repeated_key_is_named_and_equal_rows_match_first(compare):
    result = compare("id,v\n7,a\n7,b\n", "id,v\n7,c\n7,a\n", key=["id"])
    assert result.cells == (CellChange({"id": "7"}, "v", "b", "c"),)
    assert "old.csv repeats id='7'" in result.notes[0]


def test_a_short_row_under_a_repeated_key_is_named(compare):
    with pytest.raises(
        tables.MalformedTable, match=r"new\.csv, line 3: the row has 2 cells, but the header has 3"
    ):
        compare("id,x,y\n7,a,b\n7,c,d\n", "id,x,y\n7,a,b\n7,c\n", key=["id"])


@pytest.mark.parametrize("name", ["p..q", 'a"b', "a b", "it's", "rowid", "*", "x); DROP TABLE t1; --", "{0}"])
@pytest.mark.slow
def test_a_name_is_never_syntax(compare, name):
    quoted = name.replace('"', '""')
    header = f'"{quoted}","{quoted}!"\n'
    result = compare(header + "1,a\n", header + "1,b\n", key=[name])
    assert result.cells == (CellChange({name: "1"}, f"{name}!", "a", "b"),)


@pytest.mark.parametrize(
    ("old", "new", "added", "removed"),
    [
        ("id,v\n1,a\n", "id,v\n2,a\n3,b\n", 2, 1),
        ("id,v\n", "id,v\n1,a\n", 1, 0),
        ("id,v\n1,a\n", "id,v", 0, 1),
        ("id,v\n", "id,v\n", 0, 0),
    ],
)
def test_nothing_matches(compare, old, new, added, removed):
    assert compare(old, new).summary == Summary(rows_added=added, rows_removed=removed)


def test_tables_with_no_column_in_common(compare):
    assert compare("a\n1\n2\n", "b\n3\n").summary == Summary(1, 1, 0, 1, 2, 0)


def test_columns_with_the_same_name_match_by_position(compare):
    result = compare("id,x,x,X\n1,a,b,c\n", "x,id,X,x\na,1,c,z\n", key=["id"])
    assert (result.columns, result.cells) == ((), (CellChange({"id": "1"}, "x (2)", "b", "z"),))


def test_a_column_with_the_same_values_under_a_new_name_is_renamed(compare):
    result = compare("id,pay\n1,5\n2,6\n3,7\n", "id,salary\n2,6\n1,5\n4,8\n")
    assert result.columns == (ColumnChange("salary", "renamed", "pay"),)
    assert result.summary == Summary(columns_changed=1, rows_added=1, rows_removed=1)


def test_the_same_values_in_other_rows_are_no_rename(compare):
    assert compare("id,a\n1,y\n2,n\n", "id,b\n1,n\n2,y\n").summary == Summary(1, 1)


@pytest.mark.parametrize("key", [None, ["id"], ["staff"]])
def test_the_key_itself_may_be_renamed(compare, key):
    result = compare("id,v\n1,a\n2,a\n", "staff,v\n1,a\n2,b\n", key=key)
    assert (result.key, result.summary) == (("staff",), Summary(columns_changed=1, values_changed=1))


def test_an_unknown_key_names_the_file_and_a_close_column(compare):
    with pytest.raises(tables.UnknownColumn, match=r"new\.csv has no column 'salary'.*salry"):
        compare("id,salary\n1,2\n", "id,salry\n1,3\n", key=["salary"])


def test_pages_add_up_to_the_whole_and_leave_the_summary(compare):
    old = "id,a,b\n" + "".join(f"{i},0,0\n" for i in range(6))
    new = "id,a,b\n" + "".join(f"{i},1,1\n" for i in range(3, 10))
    whole = compare(old, new)
    pages = [compare(old, new, limit=3, offset=offset) for offset in (0, 3, 6)]
    assert [len(page.rows) for page in pages] == [3, 3, 1]
    assert sum((page.rows for page in pages), ()) == whole.rows
    assert sum((page.cells for page in pages), ()) == whole.cells
    assert compare(old, new, limit=0) == tables.Comparison(("id",), Summary(0, 0, 0, 4, 3, 6))
    with pytest.raises(InvalidValue):
        compare(old, new, limit=-1)


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows([("k", "a", "b"), *rows])
    return text.getvalue()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_tables_agree_with_dictionaries_and_counters(compare, seed):
    chance = random.Random(seed)
    values = ["", "0", "00", "a,b", 'q"', "x\ny", " ", "é"][: 4 + seed % 5]

    def table():
        return {str(key): chance.choices(values, k=2) for key in chance.sample(range(60), 45)}

    old, new = table(), table()
    result = compare(*(as_csv((key, *row) for key, row in each.items()) for each in (old, new)), key=["k"])
    assert {(row.key["k"], row.change) for row in result.rows} == {
        (key, "added" if key in new else "removed") for key in old.keys() ^ new.keys()
    }
    assert {(cell.key["k"], cell.column, cell.old, cell.new) for cell in result.cells} == {
        (key, column, before, after)
        for key in old.keys() & new.keys()
        for column, before, after in zip("ab", old[key], new[key], strict=True)
        if before != after
    }

    before, after = (Counter(("k", *row) for row in [*each.values()] * 2) for each in (old, new))
    result = compare(as_csv(before.elements()), as_csv(after.elements()))
    for change, expected in (("added", after - before), ("removed", before - after)):
        assert Counter(tuple(row.key.values()) for row in result.rows if row.change == change) == expected


@pytest.mark.parametrize(
    ("folder", "old", "new", "key", "counts"),
    [
        ("sp500", "2023-06-04", "2026-08-06", ("Symbol",), (62, 63, 143)),
        ("sp500", "2026-08-06", "2026-08-08", ("Symbol",), (1, 0, 5)),
        ("population", "2025-04-01", "2026-03-06", ("Country Code", "Year"), (265, 0, 2163)),
    ],
)
@pytest.mark.slow
def test_public_data(folder, old, new, key, counts):
    result = tables.compare(*(next(shared_data(folder).glob(f"*{date}*.csv")) for date in (old, new)))
    assert (result.key, result.summary) == (key, Summary(0, 0, 0, *counts))
