"""Checks, comparisons, row blame and descriptions, on a lake that is open in this process."""

import pytest

from lakefuse import tables
from lakefuse.caller import Caller
from lakefuse.errors import CheckRefused, LakeError
from lakefuse.session.in_process import InProcess
from lakefuse.session.tables import blame_row, log_row, table_at, tables_of_versions
from tests.support.urls import WORK, command, command_json, work  # noqa: F401


@pytest.fixture
def staff(lake_repo):
    lake_repo.commit_files(
        "main", {"t/d=HR/p.csv": "id,pay\n1,10\n", "t/d=Sales/p.csv": "id,pay\n2,20\n"}, "Add"
    )
    lake_repo.commit_files("main", {"t/d=Sales/p.csv": "id,pay\n2,21\n"}, "Raise")
    return lake_repo


def test_tables_are_compared(staff):
    change = tables.CellChange({"id": "2"}, "pay", "20", "21")
    assert tables.compare(*tables_of_versions((staff / "@main/t").place, "A.1", "A.2")).cells == (change,)
    files = (table_at((staff / f"@{ref}/t/d=Sales/p.csv").place) for ref in ("main~1", "main"))
    assert tables.compare(*files).cells == (change,)


def test_a_row_is_blamed(staff):
    staff.write("main", {"t/d=HR/p.csv": "id,pay\n1,11\n"})
    found = [blame_row((staff / "@main/t").place, {"id": id}, "pay") for id in "12"]
    assert [(one.message, one.new, one.staged) for one in found] == [
        ("Add", "10", True),
        ("Raise", "21", False),
    ]
    assert [one.new for one in log_row((staff / "@main/t").place, {"id": "2"}, "pay").commits] == ["21", "20"]


@pytest.mark.slow
def test_versions_are_described(staff):
    versions = staff.call("lineage", "@main/t")["versions"]
    assert [one["description"] for one in versions] == ["3 columns, 2 rows", "1 value changed"]


@pytest.mark.slow
def test_a_check_refuses_and_passes(staff):
    staff.configure('[[check]]\npaths = "t"\nunique = "id"')
    with pytest.raises(CheckRefused, match=r"row 1 of d=HR/p.csv \(id='2'\)"):
        staff.commit_files("main", {"t/d=HR/p.csv": "id,pay\n2,10\n"})
    staff.commit_files("main", {"t/d=HR/p.csv": "id,pay\n3,10\n"})
    assert staff.query("main", "log")["commits"][0]["checks"] == ["unique-1"]


def test_access_rules_hold(lake, staff):
    staff.configure('[[access]]\npaths = "t/d=Sales/**"\nread = []')
    outsider = InProcess(lake.opened, Caller.named("eve", []))
    page = tables.preview(table_at(outsider.place("hr/@main/t")))
    assert page.rows == (("1", "10", "HR"),)
    assert "files that you may not read" in page.notes[0]
    with pytest.raises(LakeError, match="Permission denied"):
        tables.preview(table_at(outsider.place("hr/@main/t/d=Sales/p.csv")))


def test_a_link_is_followed_only_where_that_is_asked_for(lake, staff):
    lake.files.symlink("../d=HR/p.csv", "hr/@main/t/d=Sales/q.csv")
    assert tables.shape(table_at((staff / "@main/t").place)).rows == 3
    for path in ("t", "t/d=Sales/q.csv"):
        with pytest.raises(tables.NotATable, match=r"q\.csv is a symbolic link"):
            table_at((staff / "@main" / path).place, follow_links=False)


@pytest.mark.usefixtures("work")
def test_the_commands_take_urls_and_flags(write):
    text = "id:город\n1:Омск\n"
    command("cp", write("a.csv", text.encode("cp1251")), f"{WORK}/a.csv")
    command("commit", WORK, "-m", "Add")
    paths = f"{WORK}/a.csv", write("b.csv", text.replace("Омск", "Тула"))
    found = command_json("compare", *paths, "--encoding", "cp1251", "--delimiter", ":")
    assert found["cells"] == [{"key": {"id": "1"}, "column": "город", "old": "Омск", "new": "Тула"}]
