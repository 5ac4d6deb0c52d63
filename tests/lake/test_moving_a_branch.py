"""What programs see when a branch moves under them, and what a commit takes while they write."""

import os
import threading

import pytest

from tests.support.commands import sh
from tests.support.spellings import SPELLINGS, act

pytest_plugins = ["tests.support.shared"]

SHELL = r"""
cd "$REPO/@main/d"
look() { echo "$(ls | xargs) $(stat -c %s f) $(cat f) $(test -e new || echo no)new $(cat ../top)"; }
act() {
    case $SPELLING in
        file) echo "$2" > ../.lakefuse/$1 ;;
        xattr) setfattr -n user.lakefuse.$1 -v "$2" .. ;;
        command) if [ $1 = reset ]; then lakefuse reset ..; else lakefuse $1 "$REPO/@$2" ..; fi >/dev/null ;;
    esac
}
look; look
act merge work; look
echo mistake > f; rm new; echo x > stray; echo 3 > ../top; look
act reset .; look
act rollback main~1; look
act revert main; look
test "$(/bin/pwd)" = "$REPO/@main/d"
"""


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.slow
def test_a_shell_inside_the_branch_sees_each_action_at_once(hr, spelling):
    hr.commit_files("main", {"d/f": "old", "d/gone": "1", "top": "1"})
    hr.commit_files("work", {"d/f": "longer", "d/gone": None, "d/new": "1", "top": "2"})
    old, merged, staged = "f gone 3 old nonew 1", "f new 6 longer new 2", "f stray 8 mistake nonew 3"
    seen = sh(SHELL, env={"REPO": str(hr), "SPELLING": spelling}).stdout.splitlines()
    assert seen == [old, old, merged, staged, merged, old, merged]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_open_for_reading_keeps_its_version(hr, spelling):
    old, new = b"o" * 300_000, b"n" * 400_000
    hr.commit_files("main", {"d/f": old, "d/gone": old})
    hr.commit_files("work", {"d/f": new, "d/gone": None})
    with open(hr / "@main/d/f", "rb", 0) as changed, open(hr / "@main/d/gone", "rb", 0) as removed:
        start = changed.read(10)
        assert act(spelling, hr, "main", "merge", "work")["ok"]
        assert (hr / "@main/d/f").stat().st_size == len(new) and hr.files() == {"d/f": new}
        assert not (hr / "@main/d/gone").exists()
        assert start + changed.readall() == removed.readall() == old


def test_a_commit_takes_what_is_written_and_names_open_files(hr):
    with open(hr / "@main/log", "wb", 0) as file:
        file.write(b"one")
        result = act("file", hr, "main", "commit", "Half")
        assert result["open_files"] == ["log"]
        assert "still open for writing: log" in (hr / "@main/.lakefuse/result").read_text()
        file.write(b"two")
    assert (hr.files(result["commit"]), hr.files()) == ({"log": b"one"}, {"log": b"onetwo"})
    assert hr.status() == {"log": "modified"}
    assert act("file", hr, "main", "commit", "Whole")["open_files"] == []


@pytest.mark.slow
def test_writers_carry_on_through_commits_and_merges(hr):
    lines, stop = [], threading.Event()

    def write():
        with open(hr / "@main/log", "ab", 0) as log:
            while not stop.is_set():
                number = len(lines)
                (hr / "@main/part").write_text(str(number))
                (hr / "@main/part").rename(hr / f"@main/done-{number % 20}")
                log.write(line := b"%d\n" % number)
                lines.append(line)

    writer = threading.Thread(target=write)
    writer.start()
    commits = []
    try:
        for number in range(15):
            written = len(lines)
            commits.append((written, hr.commit("main", if_changed=True)))
            hr.commit_files("work", {"theirs": str(number)})
            hr.merge("work")
        assert writer.is_alive()
    finally:
        stop.set()
        writer.join()
    for written, commit in commits:
        taken = hr.files(commit).get("log", b"").splitlines(keepends=True)
        assert len(taken) >= written and taken == lines[: len(taken)]
    done = {f"done-{number % 20}": b"%d" % number for number in range(len(lines))}
    assert hr.files(hr.commit("main", if_changed=True)) == {**done, "log": b"".join(lines), "theirs": b"14"}


def test_a_file_open_for_writing_is_in_the_way_of_a_merge(hr):
    hr.commit_files("main", {"a": "0"})
    hr.commit_files("work", {"a": "1"})
    with open(hr / "@main/a", "ab"):
        assert act("file", hr, "main", "merge", "work")["conflicts"] == ["a"]
    hr.merge("work")
    assert hr.files() == {"a": b"1"}


def test_xattrs_mode_and_content_merge_apart_and_empty_directories_arrive(hr):
    hr.commit_files("main", {"f": "0"})
    hr.write("work", {"f": "1"})
    (hr / "@work/empty").mkdir()
    for branch in ("work", "main"):
        os.setxattr(hr / f"@{branch}/f", f"user.{branch}", b"v")
    (hr / "@main/f").chmod(0o600)
    hr.commit("work")
    hr.commit("main")
    merged, file = hr.merge("work"), hr / "@main/f"
    assert (file.read_text(), file.stat().st_mode, os.listxattr(file)) == (
        "1",
        0o100600,
        ["user.main", "user.work"],
    )
    assert (hr / "@main/empty").is_dir() and hr.blame("main", "f")["commit"] == merged


def test_a_very_deep_path_commits_merges_and_has_a_history(hr):
    deep = "d/" * 500
    sh(f"mkdir -p {hr}/@main/{deep}")
    hr.commit("main")
    (hr / "@work").mkdir()
    for branch in ("main", "work"):
        (hr / f"@{branch}/{deep}{branch[0]}").write_text(branch)
        made = hr.commit(branch)
    hr.merge("work")
    assert sorted(os.listdir(hr / f"@main/{deep}")) == ["m", "w"]
    assert hr.blame("main", f"{deep}w")["commit"] == made
