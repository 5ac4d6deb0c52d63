"""Which key is guessed."""

import pytest

from lakefuse import tables
from lakefuse.tables import CellChange, RowChange, Summary


@pytest.fixture
def compare(write):
    return lambda old, new, suffix="csv": tables.compare(
        write(f"old.{suffix}", old), write(f"new.{suffix}", new)
    )


def test_row_numbers_are_neither_the_key_nor_a_change(compare):
    found = compare(",id,city\n0,11,Oslo\n1,12,Lima\n", ",id,city\n0,12,Lima\n")
    assert (found.summary, found.rows) == (Summary(rows_removed=1), (RowChange({"id": "11"}, "removed"),))
    assert "only numbers the rows" in found.notes[0]


def test_named_row_numbers_lose_to_a_key_that_matches_more(compare):
    rows = [f"x{id},name{id},{id % 7}" for id in range(3000)]
    old, new = (
        "n,id,name,v\n" + "".join(f"{number},{row}\n" for number, row in enumerate(each, 1))
        for each in (rows, rows[:-2] + rows[-1:])
    )
    assert compare(old, new).rows == (RowChange({"id": "x2998"}, "removed"),)


def test_row_numbers_lose_to_a_composite(compare):
    old = ",land,year,v\n0,A,1,5\n1,A,2,5\n2,B,1,5\n3,B,2,5\n"
    found = compare(old, ",land,year,v\n0,A,2,5\n1,B,1,5\n2,B,2,5\n")
    assert (found.key, found.summary) == (("land", "year"), Summary(rows_removed=1))


def test_row_numbers_are_the_key_where_nothing_else_is(compare):
    found = compare(",a,b\n0,x,1\n1,x,1\n", ",a,b\n0,x,1\n1,x,2\n")
    assert found.cells == (CellChange({"(unnamed)": "1"}, "b", "1", "2"),)


def test_a_measure_that_happens_to_be_unique_is_not_the_key(compare):
    found = compare("score,id\n0.1,a\n0.2,b\n", "score,id\n0.3,a\n0.4,b\n")
    assert (found.key, found.summary) == (("id",), Summary(values_changed=2))


def test_a_key_that_matches_most_rows_is_kept_though_a_value_recurs(compare):
    old = "id,pay,team\n1,10,A\n2,20,A\n3,30,A\n"
    found = compare(old, old.replace("3,30", "4,30"))
    assert (found.key, found.summary) == (("id",), Summary(rows_added=1, rows_removed=1))


def test_a_key_that_matches_few_rows_is_noted(compare):
    assert "matches 0 of 2 rows; --key" in compare("id,v\n1,a\n2,a\n", "id,v\n3,a\n4,a\n").notes[0]


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_two_single_records_are_one_row(compare, suffix):
    found = compare('{"acc": 0.91}', '{"acc": 0.92}', suffix)
    assert (found.key, found.summary) == ((), Summary(values_changed=1))
    assert found.cells == (CellChange({}, "acc", "0.91", "0.92"),)
