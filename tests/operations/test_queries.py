"""Each query in all three spellings, and diff and audit."""

import errno
import getpass
import json
import os
import random
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.commands import lakefuse, lakefuse_json
from tests.support.spellings import act, ask

pytest_plugins = ["tests.support.shared"]


def xattr(path, name):
    return os.getxattr(path, f"user.lakefuse.{name}").decode()


@pytest.mark.slow
def test_head_and_status(hr):
    head = hr.commit_files("main", {"a": "0", "b": "0", "d/c": "0"})
    hr.write("main", {"a": "1", "b": None, "d/new": "1"})
    assert ask(hr, "main", "head") == [head, {"head": head}]
    changes = [("a", "modified"), ("b", "removed"), ("d/new", "added")]
    assert ask(hr, "main", "status") == [
        "modified a\nremoved  b\nadded    d/new",
        {"head": head, "changes": [{"path": path, "change": how, "shared": False} for path, how in changes]},
    ]
    assert xattr(hr / "@main/d", "status") == "added    d/new"
    assert hr.query("main~0", "status") == {"head": head, "changes": []}


@pytest.mark.slow
def test_log_and_blame(hr):
    first = hr.commit_files("work", {"d/a": "1"}, "Add a\n\nWhy.", metadata={"source": "hr", "n": "x" * 99})
    second = hr.commit_files("work", {"b": "1"}, "Add b", author="Ann")
    merged = hr.merge("work")
    plain, found = ask(hr, "main", "log")
    assert [one["commit"] for one in found["commits"]] == [merged, second, first, hr.head("main~1")]
    made = found["commits"][2]
    assert made.keys() >= {"commit", "parents", "author", "committer", "time", "message", "metadata"}
    assert abs(datetime.fromisoformat(made["time"]) - datetime.now(UTC)) < timedelta(hours=1)
    line = f"{first[:8]} {made['time'][:19]}Z {getpass.getuser()} Add a"
    assert plain.split("\n")[2] == f"{line} [n={'x' * 61}..., source=hr]"
    assert ask(hr, "main", "blame", "d") == [line, {**made, "path": "d", "staged": False}]
    assert lakefuse_json("log", hr / "@main", "-n", "1")["commits"] == found["commits"][:1]
    assert lakefuse_json("log", hr / "@main", "-n", "1", "--meta", "source=hr")["commits"] == [made]

    hr.write("main", {"d/new": "1"})
    assert [hr.blame("main", path)["staged"] for path in ("", "d", "d/a", "d/new")] == [
        True,
        True,
        False,
        True,
    ]
    assert (hr.blame("main", "d")["commit"], hr.blame("main", "d/new")["commit"]) == (first, None)
    for query in ("head", "status", "log", "blame", "content_id"):
        assert lakefuse_json(query, hr / "@main/absent", check=False)["error"] == "not_found"


def test_what_counts_as_a_change(hr):
    first = hr.commit_files("main", {"d/f": "a\r\n"})
    file = hr / "@main/d/f"
    os.utime(file, (1, 1))
    file.write_bytes(b"a\r\n")
    assert (hr.status(), hr.blame("main", "d/f")["staged"]) == ({}, False)
    assert act("file", hr, "main", "commit", "m")["errno"] == "ENODATA"
    hr.commit_files("main", {"other": "1"})
    assert hr.blame("main", "d/f")["commit"] == hr.blame("main", "d")["commit"] == first

    for change in (
        lambda: file.write_bytes(b"a\n"),
        lambda: file.chmod(0o600),
        lambda: os.setxattr(file, "user.k", b"v"),
    ):
        change()
        assert hr.status() == {"d/f": "modified"}
        assert hr.commit("main") == hr.blame("main", "d/f")["commit"] == hr.blame("main", "d")["commit"]


def test_equal_bytes_have_equal_ids_however_they_were_written(hr):
    data = random.Random(1).randbytes(1 << 20) + bytes(1 << 20)
    hr.commit_files("main", {"whole": data, "appended": data[:300_000], "patched": b"x" + data[1:] + b"tail"})
    other = xattr(hr / "@main/patched", "content_id")
    with open(hr / "@main/appended", "ab") as file:
        file.write(data[300_000:])
    with open(hr / "@main/patched", "r+b") as file:
        file.write(data[:1])
        file.truncate(len(data))
    with open(hr / "@main/sparse", "wb") as file:
        file.truncate(len(data))
        for start in reversed(range(0, 1 << 20, 1 << 16)):
            os.pwrite(file.fileno(), data[start : start + (1 << 16)], start)
    plain, found = ask(hr, "main", "content_id", "whole")
    assert found == {"content_id": plain} and plain != other
    for ref in ("main", hr.commit("main")):
        assert {xattr(path, "content_id") for path in (hr / f"@{ref}").iterdir()} == {plain}


def test_copy_tools_never_meet_the_control_names(hr, tmp_path):
    hr.commit_files("main", {"a": "1"})
    os.setxattr(hr / "@main/a", "user.own", b"v")
    assert (os.listxattr(hr / "@main/a"), os.listxattr(hr / "@main")) == (["user.own"], [])
    assert os.listdir(shutil.copytree(hr / "@main", tmp_path / "copy")) == ["a"]
    for name in ("result", "commit", "audit", "nonsense"):
        with pytest.raises(OSError) as refusal:
            xattr(hr / "@main", name)
        assert refusal.value.errno == errno.ENODATA


def test_an_answer_too_large_for_an_xattr_is_cut_short_and_says_so(hr):
    names = [f"{number:03d}" + "é" * 120 for number in range(300)]
    hr.write("main", dict.fromkeys(names, ""))
    *lines, notice = xattr(hr / "@main", "status").split("\n")
    assert "cut short" in notice and lines == [f"added    {name}" for name in names[: len(lines)]]
    found = json.loads(xattr(hr / "@main", "status.json"))
    assert found["truncated"] and [one["path"] for one in found["changes"]] == names[: len(found["changes"])]
    assert min(len(lines), len(found["changes"])) > 200
    assert list(hr.status()) == names

    os.setxattr(hr / "@main", "user.lakefuse.commit", b"\x01" * 65_000)
    assert "cut short" in xattr(hr / "@main", "blame") and hr.blame("main", "")["truncated"]


@pytest.mark.slow
def test_names_that_are_not_utf8_or_not_printable(hr):
    name, spelled = os.fsdecode(b"caf\xe9\n\x1b"), "caf\0e9\n\x1b"
    hr.commit_files("work", {name: "source"}, "Red \x1b[31m")
    hr.write("main", {name: "mistake"})
    assert ask(hr, "main", "status")[0] == r"added    caf\xe9\n\x1b"
    assert hr.status() == {spelled: "added"}
    for spelling, value in (("file", name), ("xattr", {"path": spelled}), ("command", name)):
        hr.write("main", {name: "mistake"})
        assert act(spelling, hr, "main", "reset", value)["ok"] and hr.files() == {}
    hr.commit_files("main", {name: "dest"})
    assert act("command", hr, "main", "merge", "work")["conflicts"] == [spelled]
    assert act("command", hr, "main", "merge", {"source": "work", "resolve": {name: "source"}})["ok"]
    plain, found = ask(hr, "main", "blame", name)
    assert plain.endswith(r"Red \x1b[31m") and found["path"] == spelled


@pytest.mark.slow
def test_diff(shared_mount, hr):
    def diff(old, new):
        return {one["path"]: one["change"] for one in lakefuse_json("diff", old, new)["changes"]}

    hr.commit_files("main", {"same": "0", "d/a": "0", "d/b": "0", "kind": "0"})
    hr.commit_files("work", {"same": "0", "d/a": "1", "d/b": None, "kind": None, "kind/below": "1"})
    hr.write("work", {"staged": "1"})
    (hr / "@work/empty").mkdir()
    inner = {"d/a": "modified", "d/b": "removed"}
    added = dict.fromkeys(["kind/below", "staged", "empty"], "added")
    assert diff(hr / "@main", hr / "@work") == {**inner, **added, "kind": "removed"}
    assert diff(hr / "@main/d", hr / "@work~0/d") == inner
    assert lakefuse("diff", hr / "@work/d", hr / "@main/d").stdout == "modified d/a\nadded    d/b\n"
    assert diff(hr / "@main", hr / "@work~1") == {}

    other = shared_mount.repo("other")
    other.commit_files("main", {"e/a": "0", "e/b": "1"})
    assert diff(hr / "@main/d", other / "@main/e") == {"e/b": "modified"}
    assert lakefuse_json("diff", hr / "@main/x", hr / "@work/x", check=False)["error"] == "not_found"


def test_audit_tells_who_moved_or_deleted_which_ref(hr):
    first = hr.head()
    made = hr.commit_files("work", {"a": "1"}, "Add a")
    merged = hr.merge("work")
    hr.act("main", "tag", "v1")
    (hr / "@work").rmdir()
    lakefuse("tag", "--delete", hr / "@v1")
    entries = lakefuse_json("audit", hr)["entries"]
    assert [(one["action"], one["ref"], one["old"], one["new"]) for one in entries] == [
        ("create", "main", None, first),
        ("branch", "work", None, first),
        ("commit", "work", first, made),
        ("merge", "main", first, merged),
        ("tag", "v1", None, merged),
        ("delete_branch", "work", made, None),
        ("delete_tag", "v1", merged, None),
    ]
    line = lakefuse("audit", hr).stdout.split("\n")[2]
    assert re.fullmatch(rf" +3 \S+Z {getpass.getuser()}@\S+ commit {made[:8]} on work: Add a", line)
