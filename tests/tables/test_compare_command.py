import json
import os
import pty
import subprocess

import pytest

from tests.support.commands import BIN, environment, lakefuse, lakefuse_json, sh
from tests.support.programs import shared_data


@pytest.fixture
def pair(write):
    old = write("old.csv", "id,name,pay\n1,Ada,10\n2,Bob,20\n3,Cy,30\n")
    return old, write("new.csv", "pay,id,name,bonus\n40,4,Di,\n21,2,Bob ,5\n10,1,Ada,\n")


def counts(found):
    return tuple(found["summary"][name] for name in ("rows_added", "rows_removed", "values_changed"))


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb"):
        variables = environment(**{"TERM": "xterm", "NO_COLOR": "", **variables})
        subprocess.run([BIN / "lakefuse", *arguments], stdout=theirs, env=variables, check=True, timeout=60)
        os.write(theirs, b"\0")
        shown = b""
        while not shown.endswith(b"\0"):
            shown += screen.read(1 << 16)
    return shown.decode()


@pytest.mark.slow
def test_json_has_the_documented_form(pair):
    assert lakefuse_json("compare", *pair) == {
        "key": ["id"],
        "summary": {
            "columns_added": 1, "columns_removed": 0, "columns_changed": 0,
            "rows_added": 1, "rows_removed": 1, "values_changed": 2,
        },
        "columns": [{"name": "bonus", "change": "added"}],
        "rows": [{"key": {"id": "4"}, "change": "added"}, {"key": {"id": "3"}, "change": "removed"}],
        "cells": [
            {"key": {"id": "2"}, "column": "name", "old": "Bob", "new": "Bob "},
            {"key": {"id": "2"}, "column": "pay", "old": "20", "new": "21"},
        ],
        "notes": [],
        "unread_sheets": [],
    }  # fmt: skip


@pytest.mark.slow
def test_a_limit_shortens_the_lists_and_says_so(pair):
    assert lakefuse("compare", *pair, "--limit", 1).stdout.splitlines() == [
        "Key: id",
        "Columns: 1 added, 0 removed, 0 changed",
        "  + bonus",
        "Rows: 1 added, 1 removed",
        "  + id=4",
        "  ... 1 more row (see --limit)",
        "Values: 2 changed",
        "  id  column  old  new",
        '  2   name    Bob  "Bob "',
        "  ... 1 more value (see --limit)",
    ]


@pytest.mark.slow
def test_a_terminal_gets_our_colours_and_none_of_the_tables(write):
    paths = write("a.csv", "id,v\n1,a\n"), write("b.csv", "id,v\n1,\x1b[2Jb\n")
    shown = on_a_terminal("compare", *paths)
    assert "\x1b[31ma" in shown
    assert '\x1b[32m"\\x1b[2Jb"' in shown
    assert "\x1b" not in on_a_terminal("compare", *paths, NO_COLOR="1")


@pytest.mark.slow
def test_values_that_look_alike_are_told_apart(write):
    old = write("a.jsonl", '{"id": 1, "a": "Zo\\u00eb", "b": null, "c": "x y"}\n')
    new = write("b.jsonl", '{"id": 1, "a": "Zoe\\u0308", "b": "null", "c": "x\\u00a0y"}\n')
    assert lakefuse("compare", old, new).stdout.splitlines()[-3:] == [
        '  1   a       Zo\u00eb   "Zoe\\u0308"',
        '  1   b       null  "null"',
        '  1   c       x y   "x\\xa0y"',
    ]


def test_a_key_may_hold_a_comma_and_a_table_may_be_a_pipe(write):
    old = write("a.csv", '"a,b",c,v\n1,1,x\n1,2,y\n')
    done = sh(f"""lakefuse compare {old} <(sed s/y/z/ {old}) --key '"a,b", c' --json""")
    assert json.loads(done.stdout)["cells"] == [
        {"key": {"a,b": "1", "c": "2"}, "column": "v", "old": "y", "new": "z"}
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("old.csv", 2, "give two paths"),
        ("old.csv new.csv --versions A.1 A.2", 2, "give two paths"),
        ("old.csv new.csv --key id,", 2, "between commas"),
        ("old.csv --versions A.1 A.2", 1, "not in a mounted lake"),
        ("old.csv gone.csv", 1, "cannot read gone.csv"),
        ("old.csv new.csv --key ID", 1, "did you mean 'id'"),
        ("old.csv short.csv", 1, "short.csv, line 3: the row has 2 cells"),
    ],
)
def test_mistakes_are_named(pair, write, tmp_path, arguments, status, message):
    write("short.csv", "id,x,y\n7,a,b\n7,c\n")
    done = lakefuse("compare", *arguments.split(), check=False, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


@pytest.mark.slow
def test_partitions_with_equal_ids_are_not_read(repo):
    """Reading the malformed one would stop the command."""
    parts = {"t/d=a/p.csv": "id,v\n1,x\n", "t/d=b\udcff/p.csv": "id,v\n2\n"}
    repo.commit_files("main", parts)
    repo.write("work", {**parts, "t/d=a/p.csv": "id,v\n1,y\n"})
    found = lakefuse_json("compare", repo / "@main/t", "t", cwd=repo / "@work")
    assert found["cells"] == [{"key": {"id": "1"}, "column": "v", "old": "x", "new": "y"}]
    assert "skipped 1 file" in found["notes"][0]

    repo.write("work", {"t/d=b\udcff/p.csv": "id,v\n3\n"})
    assert "line 2" in lakefuse("compare", repo / "@main/t", repo / "@work/t", check=False).stderr


@pytest.mark.slow
def test_links_are_compared_by_what_they_lead_to(repo):
    repo.write("main", {"data.csv": "id,v\n1,x\n", "t/q.csv": "id,v\n2,x\n"})
    (repo / "@main/t/p.csv").symlink_to("../data.csv")
    repo.commit("main")
    repo.commit_files("work", {"data.csv": "id,v\n1,y\n"})
    assert counts(lakefuse_json("compare", repo / "@main/t", repo / "@work/t")) == (0, 0, 1)


@pytest.mark.slow
def test_versions_come_from_the_family_tree(repo):
    repo.commit_files("main", {"s.csv": "id,v\n1,first\n"})
    (repo / "@side").mkdir()
    repo.commit_files("main", {"s.csv": "id,v\n1,second\n"})
    repo.commit_files("side", {"s.csv": "id,v\n1,aside\n"})
    repo.commit_files("main", {"s.csv": None})
    lakefuse("branch", "--delete", "--force", repo / "@side")
    command = "compare", repo / "@main/s.csv", "--versions"
    assert lakefuse_json(*command, "A.2", "B.1")["cells"] == [
        {"key": {"id": "1"}, "column": "v", "old": "second", "new": "aside"}
    ]
    assert "is its deletion" in lakefuse(*command, "A.1", "A.3", check=False).stderr
    assert "no version 'C.1'" in lakefuse(*command, "A.1", "C.1", check=False).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "old", "new", "key", "expected"),
    [
        ("sp500", "2023-06-04", "2026-08-06", ["Symbol"], (62, 63, 143)),
        ("sp500", "2026-08-06", "2026-08-08", ["Symbol"], (1, 0, 5)),
        ("population", "2025", "2026", ["Country Code", "Year"], (265, 0, 2163)),
    ],
)
def test_public_data_in_a_mount(repo, folder, old, new, key, expected):
    for date in (old, new):
        repo.commit_files("main", {"t.csv": next(shared_data(folder).glob(f"*_{date}*.csv")).read_bytes()})
    found = lakefuse_json("compare", repo / "@main~1/t.csv", repo / "@main/t.csv", "--key", ",".join(key))
    assert (found["key"], counts(found), len(found["cells"])) == (key, expected, expected[2])


@pytest.mark.slow
def test_an_import_that_this_mount_may_not_read_is_explained(mounts, write, tmp_path):
    importer, other = mounts(), mounts(env={"XDG_DATA_HOME": str(tmp_path / "other")})
    other.expects_errors = True
    exported, repo = write("exports/pay.csv", "id,pay\n1,10\n"), importer.repo()
    lakefuse("import", tmp_path / "exports", repo / "@main")
    table = other / f"hr/@{repo.commit('main')}/pay.csv"
    for asked in (["compare", table, exported], ["blame", table, "--row", "id=1"]):
        done = lakefuse(*asked, check=False)
        assert (done.returncode, "--allow-source" in done.stderr) == (1, True), done.stderr
    assert "lies outside the places" in other.log
