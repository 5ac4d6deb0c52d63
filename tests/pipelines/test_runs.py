"""What a run sees, what it may leave, and when it is reused."""

import os

import pytest

from lakefuse import session
from lakefuse.workers import batches
from lakefuse.workers.worker import LocalRunner, Worker
from tests.support.commands import lakefuse_json
from tests.support.mounts import Repo
from tests.support.pipelines import Lake, worker_thread

NOTE_AND_COPY = 'cd "$LAKEFUSE_IN"; find . -type f | sort | xargs >> "$NOTES"; cp -r a/. "$LAKEFUSE_OUT"'


def globbed(repo, glob="/*"):
    return {"repo": repo, "glob": glob}


def inputs_of(lake, path):
    answer = lakefuse_json("provenance", lake.mount / path)
    return {(one["repo"], one["path"]) for one in answer["inputs"]}, answer["complete"]


@pytest.mark.slow
def test_only_changed_matches_run_and_removed_ones_disappear(lake):
    source = lake.mount.repo("source")
    files = {f"d{number % 3}/{number}": str(number) for number in range(20)}
    source.commit_files("main", {**files, "unmatched": "x"})
    lake.apply("copy", NOTE_AND_COPY, {"a": globbed("source", "/d*/*")})
    lake.start_worker()
    assert lake.outputs(lake.flush("source/@main"))["copy"] == files
    assert sorted(lake.notes()) == sorted(f"./a/{path}" for path in files)

    os.utime(source / "@main/d0/3", (1, 1))
    source.commit_files("main", {"d1/7": "new", "d2/8": None, "unmatched": "y"})
    files["d1/7"] = "new"
    del files["d2/8"]
    assert lake.outputs(lake.flush("source/@main"))["copy"] == files
    assert lake.notes()[20:] == ["./a/d1/7"]
    assert (lake.jobs("copy")[-1]["ran"], lake.jobs("copy")[-1]["reused"]) == (1, 18)
    assert inputs_of(lake, "copy/@main/d0/3") == ({("source", "d0/3")}, True)

    source.commit_files("main", dict.fromkeys(files))
    assert lake.outputs(lake.flush("source/@main"))["copy"] == {}
    assert len(lake.notes()) == 21


@pytest.mark.slow
def test_globs_form_their_cross_product_and_two_runs_cannot_write_one_path(lake):
    left, right = lake.mount.repo("left"), lake.mount.repo("right")
    left.commit_files("main", {"1": "1", "2": "2"})
    right.commit_files("main", {"x/f": "x", "y/f": "y", "y/g": "z"})
    command = 'cd "$LAKEFUSE_IN"; echo >> "$NOTES"; cat a/* b/*/* > "$LAKEFUSE_OUT/$(ls a)$(ls b)"'
    lake.apply("pairs", command, {"a": globbed("left"), "b": globbed("right")})
    lake.start_worker()
    assert lake.outputs(lake.flush("left/@main"))["pairs"] == {
        "1x": "1x",
        "1y": "1yz",
        "2x": "2x",
        "2y": "2yz",
    }
    right.commit_files("main", {"x/f": "X"})
    assert lake.outputs(lake.flush("right/@main"))["pairs"]["2x"] == "2X"
    assert len(lake.notes()) == 6

    lake.apply("clash", 'mkdir "$LAKEFUSE_OUT/d"; echo > "$LAKEFUSE_OUT/d/same"', {"a": globbed("left")})
    (failed,) = lake.flush("left/@main")["failed"]
    assert "the runs for a/1 and for a/2 both wrote d/same" in failed["log"]
    assert lake.history("clash") == []


@pytest.mark.slow
def test_what_else_a_run_reads_is_recorded_and_ends_its_reuse_when_it_changes(lake):
    source, rates = lake.mount.repo("source"), lake.mount.repo("rates")
    source.commit_files("main", {"read": "1", "unread": "2"})
    rates.commit_files("main", {"rate": "a"})
    command = f'echo >> "$NOTES"; setsid -w cat "$LAKEFUSE_IN/a/read" {rates}/@main/rate > "$LAKEFUSE_OUT/o"'
    lake.apply("out", command, {"a": "source"})
    lake.start_worker()

    def next_output():
        source.commit("main", allow_empty=True)
        return lake.outputs(lake.flush("source/@main"))["out"]["o"], len(lake.notes())

    assert next_output() == ("1a", 1)
    assert inputs_of(lake, "out/@main/o") == ({("source", "read"), ("rates", "rate")}, True)
    rates.commit_files("main", {"rate": "b"})
    assert next_output() == ("1b", 2)
    rates.write("main", {"rate": "staged"})
    source.commit_files("main", {"read": "3"})
    assert next_output() == ("3staged", 4)
    assert inputs_of(lake, "out/@main/o")[1] is False


@pytest.mark.slow
def test_a_run_is_not_reused_once_it_would_open_other_files_outside_its_inputs(lake):
    source, rates = lake.mount.repo("source"), lake.mount.repo("rates")
    rates.write("main", {"all/a": "a", "old": "1", "new": "2", "unread": "x"})
    (rates / "@main/current").symlink_to("old")
    first = rates.commit("main")
    lake.apply("out", f'cd {rates}/@main; cat all/* current > "$LAKEFUSE_OUT/o"', {"a": "source"})
    lake.start_worker()
    lake.flush("source/@main")

    def after(files):
        rates.commit_files("main", files)
        source.commit("main", allow_empty=True)
        return lake.outputs(lake.flush("source/@main"))["out"]["o"], lake.jobs("out")[-1]["ran"]

    assert after({"unread": "y"}) == ("a1", 0)
    assert first in {one["commit"] for one in lake.mount.call("provenance", "out/@main")["commits"]}
    assert after({"all/b": "b"}) == ("ab1", 1)
    (rates / "@main/current").unlink()
    (rates / "@main/current").symlink_to("new")
    assert after({}) == ("ab2", 1)


@pytest.mark.parametrize("bind", [True, False], ids=["bound", "copied"])
@pytest.mark.slow
def test_inputs_are_plain_pinned_files_and_outputs_keep_their_kind(lake, bind, monkeypatch):
    source = lake.mount.repo("source")
    source.write("main", {"d/odd name\n\udcff": "1", "d/tool": "2"})
    (source / "@main/d/tool").chmod(0o755)
    (source / "@main/d/link").symlink_to("tool")
    (source / "@main/d/empty").mkdir()
    source.commit("main")
    source.write("main", {"d/tool": "staged"})
    monkeypatch.setattr(batches, "can_bind", lambda _: bind)
    lake.apply("copy", 'cp -r "$LAKEFUSE_IN/a" "$LAKEFUSE_OUT"', {"a": globbed("source", "/d/*")})
    mount = session.locate(lake.mount.path)
    with worker_thread(Worker(mount, LocalRunner(mount), print)):
        target = lake.mount.call("flush_target", refs=[["source", "main"]])
        flushed = lake.mount.call("flush", target=target, has_worker=True)
    assert lake.outputs(flushed)["copy"] == {"a/d/odd name\n\udcff": "1", "a/d/tool": "2"}
    made = lake.mount / "copy/@main/a/d"
    assert os.readlink(made / "link") == "tool" and (made / "empty").is_dir()
    assert (made / "tool").stat().st_mode & 0o100
    assert inputs_of(lake, "copy/@main/a/d/tool") == ({("source", "d/tool")}, True)
    assert os.listdir(lake.mount.state / "runs") == []


@pytest.mark.slow
def test_a_run_cannot_change_its_inputs_or_leave_what_cannot_be_stored(lake):
    lake.mount.repo("source").commit_files("main", {"f": "1"})
    cases = {
        "write": ('echo 2 > "$LAKEFUSE_IN/a/f"', "Read-only file system"),
        "add": ('echo 2 > "$LAKEFUSE_IN/a/g"', "Read-only file system"),
        "fifo": ('mkfifo "$LAKEFUSE_OUT/p"', "p is not a file, a directory or a symlink"),
        "link": ('ln -s "$LAKEFUSE_IN/a/f" "$LAKEFUSE_OUT"', "f links into the run's own directory"),
        "near": ('ln -sr "$LAKEFUSE_IN/a/f" "$LAKEFUSE_OUT"', "f links into the run's own directory"),
        "deep": (f'mkdir -p "$LAKEFUSE_OUT"/{"dir/" * 1100}', "too long or too deep"),
        "control": ('mkdir "$LAKEFUSE_OUT/.lakefuse"', "control directory"),
        "gone": ('rmdir "$LAKEFUSE_OUT"', "its output cannot be read"),
    }
    for name, (command, _) in cases.items():
        lake.apply(name, command, {"a": globbed("source")})
    flushed = lake.run("source/@main", check=False)
    logs = {one["pipeline"]: one["log"] for one in flushed["failed"]}
    assert flushed["commits"] == []
    for name, (_, message) in cases.items():
        assert message in logs[name]
    assert Repo(lake.mount / "source").files() == {"f": b"1"}
    assert os.listdir(lake.mount.state / "runs") == []


@pytest.mark.slow
def test_odd_but_harmless_commands_succeed_and_keep_the_end_of_what_they_printed(lake):
    lake.mount.repo("source").commit_files("main", {"f": "1"})
    commands = {
        "streams": "echo one; echo two > /dev/stdout; echo three > /dev/stderr",
        "chatty": 'seq 3000000; test "$(stat -c %s ../log)" -lt 10000000',
        "tidy": 'rm ../log; touch -d 2400-01-01 "$LAKEFUSE_OUT/late"',
    }
    for name, command in commands.items():
        lake.apply(name, command, {"a": "source"})
    assert lake.outputs(lake.run("source/@main"))["tidy"] == {"late": ""}
    logs = {name: lake.mount.call("pipeline_logs", name=name)["runs"][0]["log"] for name in commands}
    assert logs["streams"] == "one\ntwo\nthree\n"
    assert logs["chatty"] == "".join(f"{number}\n" for number in range(2_900_000, 3_000_001))[-(256 << 10) :]


@pytest.mark.slow
def test_a_mount_that_does_not_watch_lists_the_matches_and_admits_the_gap(mounts, tmp_path):
    with Lake(mounts("--provenance", "off"), tmp_path / "pipelines") as lake:
        lake.mount.repo("source").commit_files("main", {"d/f": "1", "e": "2"})
        lake.apply("copy", NOTE_AND_COPY, {"a": globbed("source")})
        lake.run("source/@main")
        assert inputs_of(lake, "copy/@main/d/f") == ({("source", "d/f")}, False)


@pytest.mark.slow
def test_a_glob_follows_a_link_as_it_moves(lake):
    source = lake.mount.repo("source")
    source.write("main", {"v1/a": "1", "v2/a": "2", "v2/b": "3"})
    lake.apply("copy", NOTE_AND_COPY, {"a": globbed("source", "/latest/*")})
    for target, copied in (("v1", {"latest/a": "1"}), ("v2", {"latest/a": "2", "latest/b": "3"})):
        (source / "@main/latest").unlink(missing_ok=True)
        (source / "@main/latest").symlink_to(target)
        source.commit("main")
        assert lake.outputs(lake.run("source/@main"))["copy"] == copied
    [read] = lakefuse_json("provenance", lake.mount / "copy/@main/latest/a")["inputs"]
    assert read["path"] == "v2/a" and not read["stale"]
