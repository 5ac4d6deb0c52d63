"""`.lakefuseignore`."""

import errno
import random
import subprocess

import pytest

from lakefuse.errors import LakeError
from tests.support.programs import require

PATTERNS = [
    "*.log", "!keep.log", "/top", "tmp/", "a/**/z", "**/cache", "a/*", "!a/b", "b/", "!b/x.log", "[xy]",
    "?.tmp", "# note", r"\#hash", "name  ", "a/b/**", "!*/", "*", "!*.csv", "!",
    "bad\\", "café*",
]  # fmt: skip
DIRECTORIES = ["", "a/", "b/", "a/b/", "tmp/", "a/tmp/", "a/b/cache/", "d.log/"]
NAMES = ["x", "z", "top", "x.log", "keep.log", "1.tmp", "#hash", "name", "t.csv", "café1"]


@pytest.fixture
def repo(lakes):
    return lakes().repo()


@pytest.mark.slow
def test_the_patterns_mean_what_they_do_to_git(repo, tmp_path):
    paths = [directory + name for directory in DIRECTORIES for name in NAMES]
    repo.write("main", dict.fromkeys(paths, "1"))
    subprocess.run([require("git"), "init", "-q", checkout := tmp_path / "git"], check=True)
    for path in paths:
        (checkout / path).parent.mkdir(parents=True, exist_ok=True)
        (checkout / path).touch()
    for seed in range(80):
        text = "\n".join(random.Random(seed).sample(PATTERNS, 4))
        saved = ("\ufeff" + text.replace("\n", "\r\n") if seed % 2 else text).encode()
        (checkout / ".git/info/exclude").write_bytes(saved)
        listed = subprocess.check_output(["git", "-C", checkout, "ls-files", "-zo", "--exclude-standard"])
        repo.write("main", {".lakefuseignore": saved})
        assert repo.status().keys() - {".lakefuseignore"} == set(listed.decode().split("\0")[:-1]), text


def test_ignored_files_stay_on_this_machine(lakes):
    lake = lakes()
    repo = lake.repo()
    files = {".lakefuseignore": b"*.log\ncache/\n", "a": b"1", "d/b": b"2"}
    local = {"x.log": b"3", "d/x.log": b"4", "logs/y.log": b"5", "cache/deep/c": b"6"}
    repo.commit_files("main", files | local)
    assert (repo.files("main~0"), repo.status()) == (files, {})
    assert (repo / "@main~0").names() == [".lakefuseignore", "a", "d"]
    assert repo.attempt("main", "commit", "Nothing")["error"] == "nothing_to_commit"
    assert repo.call("status", "@main/x.log")["changes"] == []

    repo.write("main", {"d/b": "changed", "logs/new": "7", "new/z.log": "8"})
    repo.act("main", "reset", ".")
    assert lake.reopen().repo().files() == files | local | {"new/z.log": b"8"}
    repo.act("main", "reset", "cache")
    assert "cache/deep/c" not in repo.files()

    repo.write("main", {".lakefuseignore": None})
    assert repo.status()["logs/y.log"] == "added"


def test_a_committed_file_stays_tracked_under_any_name(repo):
    repo.commit_files("main", {"old.log": "1", "a": "2", "b": "3", "d/c": "4"})
    repo.write("main", {".lakefuseignore": "*.log\n", "old.log": "changed", "b": "edited", "new": "5"})
    for name in ("a", "b", "d", "new"):
        (repo / "@main" / name).rename(repo / f"@main/{name}.log")
    repo.commit("main")
    assert repo.files("main~0") == {
        ".lakefuseignore": b"*.log\n", "old.log": b"changed", "a.log": b"2", "b.log": b"edited",
        "d.log/c": b"4",
    }  # fmt: skip


def test_they_block_no_merge_but_keep_their_branch(repo):
    repo.commit_files("other", {"x.log": "theirs", "a": "1"})
    repo.commit_files("main", {".lakefuseignore": "*.log"})
    repo.write("work", {"x.log": "mine"})
    repo.commit_files("work", {"b": "2"})
    repo.merge("work")
    with pytest.raises(LakeError, match="ignored files") as refused:
        (repo / "@work").rmdir()
    assert refused.value.errno == errno.EBUSY
    repo.merge("other", into="work")
    assert (repo.files("work")["x.log"], repo.files("work~0")["x.log"]) == (b"mine", b"theirs")


def test_a_file_in_utf_16_is_refused_by_name(repo):
    repo.write("main", {".lakefuseignore": "*.log".encode("utf-16"), "x.log": "1"})
    assert "UTF-16" in repo.attempt("main", "commit", "Add")["message"]
