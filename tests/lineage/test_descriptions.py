"""What each version is said to have changed, and when that is worked out."""

import io
import sys
from pathlib import Path

import openpyxl
import pytest

from lakefuse import session
from tests.support.commands import sh

pytestmark = pytest.mark.slow


def versions(repo, path, **arguments):
    path = repo / "@main" / path
    place = session.locate(path) if isinstance(path, Path) else path.place
    return session.call(place, "lineage", {"wait": None, **arguments})["versions"]


def described(repo, path):
    return [(version["description"], *version["kinds"]) for version in versions(repo, path)]


def test_changes_to_a_table(lake_repo):
    for text in (
        "id,name,age\n1,Ann,30\n2,Bob,40\n",
        "id,name,age\n1,Ann,31\n2,Bo,41\n3,Cy,50\n4,Di,60\n",
        "id,name\n1,Ann\n2,Bo\n3,Cy\n4,Di\n",
        "id,name,city,zip\n1,Ann,Oslo,7\n2,Bo,Rome,8\n3,Cy,Bern,9\n4,Di,Riga,6\n",
        "id,name,city,zip,pay\n1,Ann,Oslo,7,5\n2,Bo,Rome,8,5\n3,Cy,Bern,9,5\n",
        "id,name,town,zip,pay\n1,Ann,Oslo,7,5\n2,Bo,Rome,8,5\n3,Cy,Bern,9,5\n",
        "id,name,town,zip,pay\r\n3,Cy,Bern,9,5\r\n1,Ann,Oslo,7,5\r\n2,Bo,Rome,8,5\r\n",
        None,
        "id,name,age\n1,Ann,30\n2,Bob,40\n",
    ):
        lake_repo.commit_files("main", {"staff.csv": text})
    assert described(lake_repo, "staff.csv") == [
        ("3 columns, 2 rows",),
        ("2 rows added, 3 values changed", "data change"),
        ("dropped column age", "schema change"),
        ("enriched with columns city and zip", "enrichment"),
        ("added column pay; 1 row removed", "schema change", "data change"),
        ("renamed column city to town", "schema change"),
        ("rewritten with the same rows and columns",),
        ("deleted",),
        ("same as A.1; 3 columns, 2 rows",),
    ]
    assert [one["label"] for one in versions(lake_repo, "staff.csv", search="Schema Change")] == [
        "A.3",
        "A.5",
        "A.6",
    ]
    assert [one["label"] for one in versions(lake_repo, "staff.csv", search="dropped column")] == ["A.3"]


def test_a_workbook_is_not_called_unchanged_for_one_sheet_alone(lake_repo):
    book = openpyxl.Workbook()
    book.active.append(["id", "pay"])
    bonuses = book.create_sheet("Bonuses")
    for row in (["id", "bonus"], [1, 500]):
        bonuses.append(row)
        book.save(saved := io.BytesIO())
        lake_repo.commit_files("main", {"pay.xlsx": saved.getvalue()})
    assert described(lake_repo, "pay.xlsx")[1] == (
        "rewritten with the same rows and columns; only the sheet 'Sheet' was read, not 'Bonuses'",
    )


def test_equal_files_that_move_together_keep_their_own_names(lake_repo):
    lake_repo.commit_files("main", {"d/a": "same", "d/b": "same"})
    (lake_repo / "@main/d").rename(lake_repo / "@main/e")
    lake_repo.commit("main")
    assert described(lake_repo, "e/b") == [("renamed from d/b; 4 B", "rename")]
    assert described(lake_repo, "d/b")[1] == ("renamed to e/b", "rename")


def test_renames_and_copies(hr):
    hr.commit_files("main", {"a.txt": "alpha", "d/x.txt": "x", "d/y.txt": "y", "empty": ""})
    sh("mv a.txt b.txt; mv d e; touch blank", cwd=hr / "@main")
    hr.commit("main")
    sh("cp b.txt c.txt; cp -r e f", cwd=hr / "@main")
    hr.commit("main")
    assert described(hr, "a.txt") == [("5 B",), ("renamed to b.txt", "rename")]
    assert described(hr, "b.txt") == [("renamed from a.txt; 5 B", "rename")]
    assert described(hr, "c.txt") == [("copied from b.txt; 5 B", "copy")]
    assert described(hr, "e") == [("renamed from d; 2 files", "rename")]
    assert described(hr, "f") == [("copied from e; 2 files", "copy")]
    assert described(hr, "blank") == [("0 B",)]


def test_transformation_names_the_command_and_its_inputs(mount, tmp_path):
    hr, other = mount.repo(), mount.repo("elsewhere")
    other.commit_files("main", {"rates.txt": "rates\n"})
    hr.commit_files("main", {"in.txt": "b\na\n"})
    script = tmp_path / "join.py"
    script.write_text(
        f"open('out.txt', 'w').write(open('in.txt').read() + open('{other}/@main/rates.txt').read())"
    )
    sh(f"{sys.executable} {script}; cp {other}/@main/rates.txt mine.txt", cwd=hr / "@main")
    hr.commit("main")
    ((text, kind),) = described(hr, "out.txt")
    assert kind == "transformation"
    assert text.startswith("made by `python") and text.endswith("` from in.txt and elsewhere/rates.txt; 10 B")
    assert described(hr, "mine.txt") == [("copied from elsewhere/rates.txt; 6 B", "copy")]


def test_directories(lake_repo):
    lake_repo.commit_files(
        "main", {"t/d=a/part-0.csv": "id,v\n1,x\n", "t/d=b/part-0.csv": "id,v\n2,y\n", "n/a": "1"}
    )
    lake_repo.commit_files(
        "main", {"t/d=b/part-0.csv": "id,v\n2,z\n3,w\n", "n/a": "2", "n/b": "3", "n/c": "4"}
    )
    assert described(lake_repo, "t") == [
        ("3 columns, 2 rows",),
        ("1 row added, 1 value changed", "data change"),
    ]
    assert described(lake_repo, "n") == [("1 file",), ("2 files added, 1 file modified", "data change")]
    assert [text for text, *_ in described(lake_repo, "")] == [
        "0 files",
        "3 files added",
        "2 files added, 2 files modified",
    ]


def test_merges(lake_repo):
    lake_repo.commit_files("main", {"d/a": "1"})
    lake_repo.commit_files("one", {"d/b": "2"})
    lake_repo.commit_files("two", {"d/b": "3", "d/c": "4"})
    lake_repo.merge("one")
    lake_repo.merge("two", strategy="dest")
    assert described(lake_repo, "d")[-1] == ("merged A.2 and B.1; 1 file added", "data change")
    assert described(lake_repo, "d/b")[-1] == ("chose A.1 over B.1",)


def test_what_is_not_a_table(lake_repo):
    path = lake_repo / "@main/x.csv"
    lake_repo.commit_files("main", {"x.csv": 'a,b\n1,"open\n'})
    path.chmod(0o600)
    path.set_xattr("user.note", b"1")
    lake_repo.commit("main")
    path.unlink()
    path.symlink_to("y.csv")
    lake_repo.commit("main")
    broken, attributes, link = versions(lake_repo, "x.csv")
    assert broken["description"].startswith("12 B; not read as a table: x.csv, line 2")
    assert attributes["description"] == "mode 644 changed to 600; extended attributes changed"
    assert link["description"] == "replaced by a symlink; points to y.csv"
    assert link["content_id"] == session.call(path.place, "content_id")["content_id"]


def test_the_latest_version_is_described_first(lake_repo, lake):
    for text in ("id,v\n1,a\n", "id,v\n1,b\n"):
        lake_repo.commit_files("main", {"a.csv": text})
    before = set(lake.state.glob("descriptions/*/*"))
    assert described(lake_repo, "a.csv") == [("2 columns, 1 row",), ("1 value changed", "data change")]
    cached = set(lake.state.glob("descriptions/*/*")) - before
    first, latest = sorted(cached, key=lambda file: b"changed" in file.read_bytes())
    assert latest.stat().st_mtime_ns <= first.stat().st_mtime_ns


def test_described_on_demand_once_and_outside_the_daemon(hr, shared_mount):
    def cached():
        return {path: path.stat().st_mtime_ns for path in shared_mount.state.glob("descriptions/*/*")}

    before = cached()
    hr.commit_files("main", {"a.csv": "id\n1\n"})
    assert cached() == before
    assert [one["described"] for one in versions(hr, "a.csv", wait=0)] == [False]
    answer, after = versions(hr, "a.csv"), cached()
    assert answer[0]["description"] == "1 column, 1 row"
    assert versions(hr, "a.csv", wait=0) == versions(hr, "a.csv") == answer
    assert cached() == after
    assert "duckdb" not in Path(f"/proc/{shared_mount.pid}/maps").read_text()

    (file,) = after.keys() - before.keys()
    file.write_bytes(file.read_bytes()[:5])
    assert versions(hr, "a.csv") == answer
