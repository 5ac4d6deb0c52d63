"""`diff --patch`. Line diffs are checked by applying them with git."""

import json
import random
import subprocess

import pytest

import lakefuse
from lakefuse.session import line_diff
from lakefuse.session.patches import by_table
from tests.support.commands import lakefuse as command
from tests.support.programs import require


@pytest.fixture
def patch(lake_repo):
    """The patches between two sets of files, by path."""

    def between(old, new, path="."):
        lake_repo.commit_files("main", old)
        lake_repo.write("work", new)
        main = lakefuse.Ref((lake_repo / "@main").place)
        return {one.pop("path"): one for one in main.patch("work", path)}

    return between


@pytest.mark.parametrize("effort", [line_diff._EFFORT, 60])
def test_git_applies_each_line_diff(tmp_path, monkeypatch, effort):
    monkeypatch.setattr(line_diff, "_EFFORT", effort)
    pick, wanted, text = random.Random(effort), {}, ""
    lines = ["a\n", "b\r\n", "\n", "-- c\n", "é\u2028f\n", "\fg\n", *(f"{number}\n" for number in range(30))]
    for number in range(150):
        old = pick.choices(lines, k=pick.choice([0, 1, 5, 40]))
        new = [pick.choice([line] * 8 + ["", line + "new\n"]) for line in old] + pick.choices(
            lines, k=number % 2
        )
        old, new = ("".join(side) + pick.choice(["", "", "end"]) for side in (old, new))
        (tmp_path / str(number)).write_bytes(old.encode())
        wanted[str(number)] = new.encode()
        text += f"--- a/{number}\n+++ b/{number}\n{line_diff.hunks(old, new)}" * (old != new)
    subprocess.run(
        [require("git"), "apply", "--whitespace=nowarn"], input=text.encode(), cwd=tmp_path, check=True
    )
    assert {name: (tmp_path / name).read_bytes() for name in wanted} == wanted


def test_a_long_file_that_repeats_itself_still_gets_a_short_diff():
    old = "".join(f"{number % 500}\n" for number in range(100_000))
    assert line_diff.hunks(old, old + "new\n") == "@@ -99998,3 +99998,4 @@\n 497\n 498\n 499\n+new\n"


def test_text_gives_lines_and_the_rest_gives_sizes(patch):
    found = patch(
        {"notes": "a\nb\n", "model.pt": b"\0\1\2", "gone.txt": "x\n", "huge.log": "x"},
        {"notes": "a\nc\n", "model.pt": b"\0\1\2\3", "gone.txt": None, "huge.log": "x" * (5 << 20)},
    )
    assert found["notes"]["text"] == "@@ -1,2 +1,2 @@\n a\n-b\n+c\n"
    assert (found["gone.txt"]["change"], found["gone.txt"]["text"]) == ("removed", "@@ -1 +0,0 @@\n-x\n")
    assert found["model.pt"] == {"change": "modified", "kind": "size", "old_size": 3, "new_size": 4}
    assert found["huge.log"]["kind"] == "size"


def test_json_and_yaml_give_keys(patch):
    old = {"acc": 0.91, "train": {"loss": 1, "a.b": None}, "layers": [8, 16], "on": 1, "nan": float("nan")}
    new = {"acc": 0.92, "train": {"loss": 1.0}, "layers": [8, 32, 4], "on": True, "nan": float("nan")}
    found = patch(
        {"m.json": json.dumps(old), "p.yaml": "lr: 1e-3\nday: 2026-01-02\n", "same.json": '{"a":1,"b":2}'},
        {
            "m.json": json.dumps(new),
            "p.yaml": "day: 2026-01-03\nlr: 0.001\n",
            "same.json": '\ufeff{"b": 2, "a": 1}',
        },
    )
    assert [tuple(one.values()) for one in found["m.json"]["keys"]] == [
        ("acc", "modified", 0.91, 0.92),
        ('train."a.b"', "removed", None, None),
        ("layers[1]", "modified", 16, 32),
        ("on", "modified", 1, True),
        ("layers[2]", "added", None, 4),
    ]
    assert found["p.yaml"]["keys"] == [
        {"key": "day", "change": "modified", "old": "2026-01-02", "new": "2026-01-03"}
    ]
    assert found["same.json"]["keys"] == []


def test_a_document_that_does_not_parse_gives_lines(patch):
    found = patch({"m.json": '{"a": 1}\n'}, {"m.json": '{"a": 1,}\n'})["m.json"]
    assert found["text"] == '@@ -1 +1 @@\n-{"a": 1}\n+{"a": 1,}\n'
    assert "cannot read m.json" in found["notes"][0]


def test_a_table_gives_one_summary_however_many_files_it_has(patch):
    found = patch(
        {"a.csv": "id,v\n1,x\n2,y\n", "t/d=1/p.csv": "id,v\n1,x\n2,y\n", "t/d=2/p.csv": "id,v\n3,z\n"},
        {
            "a.csv": "id,v\n1,X\n3,z\n",
            "t/d=2/p.csv": "id,v\n3,Z\n",
            "t/d=3/p.csv": "id,v\n4,w\n",
            "new.csv": "a,b\n1,2\n",
        },
    )
    assert {path: {name: n for name, n in one["table"].items() if n} for path, one in found.items()} == {
        "a.csv": {"rows_added": 1, "rows_removed": 1, "values_changed": 1},
        "new.csv": {"columns_added": 2, "rows_added": 1},
        "t": {"rows_added": 1, "values_changed": 1},
    }


def test_it_shows_nothing_that_the_caller_may_not_read(lake, lake_repo):
    lake_repo.commit_files("main", {"secret": "old\n"})
    lake_repo.write("work", {"secret": "new\n"})
    (lake_repo / "@work/secret").chmod(0o600)
    stranger = lake.as_user(lakefuse.caller.Caller.named("ann"))
    [found] = lakefuse.Ref((stranger / "hr/@main").place).patch("work")
    assert "text" not in found and "could not be read" in found["notes"][0]


@pytest.mark.slow
def test_the_command_on_a_mount_and_on_urls(mount, repo):
    repo.commit_files(
        "main", {"d/notes": "a\n", "d/m.json": '{"acc": 0.91}', "d/t.csv": "id,v\n1,x\n", "d/run": ""}
    )
    (repo / "@main/d/link").symlink_to("notes")
    repo.commit("main")
    repo.write(
        "work", {"d/notes": "b\n", "d/m.json": '{"acc": 0.92}', "d/t.csv": "id,v\n1,y\n", "d/link": None}
    )
    (repo / "@work/d/link").symlink_to("run")
    (repo / "@work/d/run").chmod(0o755)
    repo.commit("work")
    for top in (repo, "lakefuse://hr"):
        done = command(
            "diff", "--patch", f"{top}/@main/d", f"{top}/@work/d", env={"LAKEFUSE_STORE": str(mount.store)}
        )
        assert done.stdout.splitlines() == [
            *("modified d/link", "--- a/d/link", "+++ b/d/link", "@@ -1 +1 @@", "-notes", "+run"),
            *("modified d/m.json", "  ~ acc: 0.91 -> 0.92"),
            *("modified d/notes", "--- a/d/notes", "+++ b/d/notes", "@@ -1 +1 @@", "-a", "+b"),
            *("modified d/run", "  Mode: -rw-r--r-- -> -rwxr-xr-x"),
            *("modified d/t.csv", "  Key: id", "  Values: 1 changed"),
        ]


def test_hadoops_checksums_belong_to_their_table():
    paths = ["t/p=1/.part-0.csv.crc", "t/p=1/part-0.csv", ".notes.txt.crc"]
    grouped = by_table(b"", [{"path": path, "change": "added"} for path in paths])
    assert {path: len(changes) for path, changes in grouped.items()} == {b"t": 2, b".notes.txt.crc": 1}


@pytest.mark.parametrize("top", ["", "t/", "metadata/t/"])
@pytest.mark.parametrize("log", ["_delta_log/1.json", "metadata/1-a.metadata.json"])
def test_a_tables_summary_hides_no_other_file_in_its_directory(top, log):
    paths = [log, "data/0-a.parquet", "README.md", "load.py"]
    grouped = by_table(b"", [{"path": top + path, "change": "added"} for path in paths])
    assert {path.decode(): len(changes) for path, changes in grouped.items()} == {
        top.rstrip("/"): 2, f"{top}README.md": 1, f"{top}load.py": 1,
    }  # fmt: skip
