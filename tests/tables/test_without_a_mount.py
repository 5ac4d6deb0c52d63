"""Checks, comparisons, row blame and descriptions, on a lake that is open in this process."""

import pytest

from lakefuse import tables
from lakefuse.caller import Caller
from lakefuse.errors import CheckRefused, LakeError
from lakefuse.session import call
from lakefuse.session.in_process import InProcess
from lakefuse.session.tables import blame_row, log_row, table_at, tables_of_versions


@pytest.fixture
def staff(hr):
    hr.commit({"t/d=HR/p.csv": "id,pay\n1,10\n", "t/d=Sales/p.csv": "id,pay\n2,20\n"}, "Add")
    hr.commit({"t/d=Sales/p.csv": "id,pay\n2,21\n"}, "Raise")
    return hr


def test_tables_are_compared(staff):
    change = tables.CellChange({"id": "2"}, "pay", "20", "21")
    assert tables.compare(*tables_of_versions(staff.at("t"), "A.1", "A.2")).cells == (change,)
    files = (table_at(staff.at("t/d=Sales/p.csv", ref)) for ref in ("main~1", "main"))
    assert tables.compare(*files).cells == (change,)


def test_a_row_is_blamed(staff):
    staff.write({"t/d=HR/p.csv": "id,pay\n1,11\n"})
    found = [blame_row(staff.at("t"), {"id": id}, "pay") for id in "12"]
    assert [(one.message, one.new, one.staged) for one in found] == [
        ("Add", "10", True),
        ("Raise", "21", False),
    ]
    assert [one.new for one in log_row(staff.at("t"), {"id": "2"}, "pay").commits] == ["21", "20"]


def test_versions_are_described(staff):
    assert staff.descriptions("t") == ["3 columns, 2 rows", "1 value changed"]


def test_a_check_refuses_and_passes(staff):
    staff.configure('[[check]]\npaths = "t"\nunique = "id"')
    with pytest.raises(CheckRefused, match=r"row 1 of d=HR/p.csv \(id='2'\)"):
        staff.commit({"t/d=HR/p.csv": "id,pay\n2,10\n"})
    staff.commit({"t/d=HR/p.csv": "id,pay\n3,10\n"})
    assert call(staff.at(), "log")["commits"][0]["checks"] == ["unique-1"]


def test_access_rules_hold(staff):
    staff.configure('[[access]]\npaths = "t/d=Sales/**"\nread = []')
    outsider = InProcess(staff.session.lake, Caller.named("eve", []))
    page = tables.preview(table_at(outsider.place("hr/@main/t")))
    assert page.rows == (("1", "10", "HR"),)
    assert "files that you may not read" in page.notes[0]
    with pytest.raises(LakeError, match="Permission denied"):
        tables.preview(table_at(outsider.place("hr/@main/t/d=Sales/p.csv")))


def test_a_link_is_followed_only_where_that_is_asked_for(staff):
    staff.session.files.symlink("../d=HR/p.csv", "hr/@main/t/d=Sales/q.csv")
    assert tables.shape(table_at(staff.at("t"))).rows == 3
    for path in ("t", "t/d=Sales/q.csv"):
        with pytest.raises(tables.NotATable, match=r"q\.csv is a symbolic link"):
            table_at(staff.at(path), follow_links=False)
