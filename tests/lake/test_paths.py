"""What each path under a mount point is: repos, branches, tags, commits, times and history."""

import errno
import os
import re
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support.commands import lakefuse, lakefuse_json, sh
from tests.support.mounts import eventually

pytest_plugins = ["tests.support.shared"]


def refusal(function, *arguments):
    with pytest.raises(OSError) as raised:
        function(*arguments)
    return errno.errorcode[raised.value.errno]


@pytest.mark.slow
def test_a_repo_starts_with_an_empty_commit_and_can_be_removed_until_it_has_more(shared_mount, hr):
    assert sorted(os.listdir(hr)) == ["@main", "history"] and not os.listdir(hr / "@main")
    assert [one["parents"] for one in hr.query("main", "log")["commits"]] == [[]]
    hr.write("main", {"a": "1"})
    assert refusal(os.rmdir, hr) == "ENOTEMPTY"
    hr.act("main", "reset", ".")
    os.rmdir(hr)
    assert hr.path.name not in os.listdir(shared_mount)
    os.mkdir(hr)
    hr.commit_files("work", {"a": "1"})
    assert refusal(os.rmdir, hr) == "ENOTEMPTY"


def test_bad_names_and_other_things_than_refs(shared_mount, hr):
    for name in ("a b", "-x", ".x", "a:b", "a*", "a\n", "\udcff", "x" * 201):
        assert refusal(os.mkdir, shared_mount / name) == refusal(os.mkdir, hr / f"@{name}") == "EINVAL"
    for name in ("work", "@a~1", "@a@b"):
        assert refusal(os.mkdir, hr / name) == "EINVAL"
    assert refusal(os.mkdir, hr / "@") == "EEXIST"
    refusal((hr / "@file").touch)
    refusal(os.rename, hr / "@main", hr / "@other")
    assert sorted(os.listdir(hr)) == ["@main", "history"]


def test_mkdir_forks_the_head_of_main(hr):
    head = hr.commit_files("main", {"a": "1"})
    hr.write("main", {"staged": "1"})
    os.mkdir(hr / "@größe-1.0")
    assert (hr.head("größe-1.0"), hr.files("größe-1.0")) == (head, {"a": b"1"})


def test_rmdir_keeps_a_branch_whose_loss_would_lose_something(hr):
    hr.commit_files("work", {"d/a": "1"})
    assert refusal(os.rmdir, hr / "@work") == "EBUSY"
    assert "no other branch or tag reaches" in hr.query("work", "result")["message"]
    hr.merge("work")
    hr.write("work", {"b": "1"})
    assert refusal(os.rmdir, hr / "@work") == "EBUSY"
    assert hr.query("work", "result")["error"] == "staged_changes"
    hr.act("work", "reset", ".")
    os.rmdir(hr / "@work")
    os.mkdir(hr / "@again")
    sh(f"rm -r {hr}/@again")
    assert refusal(os.rmdir, hr / "@main") == "EBUSY"
    assert (sorted(os.listdir(hr)), hr.files()) == (["@main", "history"], {"d/a": b"1"})


def test_force_deletes_a_branch_and_its_commits_stay_readable(hr):
    made = hr.commit_files("work", {"a": "1"})
    hr.write("work", {"b": "1"})
    assert lakefuse_json("branch", "--delete", hr / "@work", check=False)["error"] == "busy"
    assert lakefuse_json("branch", "--delete", "--force", hr / "@work")["commit"] == made
    assert not (hr / "@work").exists() and hr.files(made) == {"a": b"1"}
    os.mkdir(hr / "@work")
    assert hr.files("work") == {}


def test_tags_share_the_namespace_of_branches(hr):
    hr.commit_files("main", {"a": "1"})
    hr.act("main", "tag", "v1")
    assert refusal(os.mkdir, hr / "@v1") == refusal(hr.act, "main", "tag", "main") == "EEXIST"
    assert refusal(os.rmdir, hr / "@v1") == "EROFS"
    assert lakefuse_json("branch", "--delete", hr / "@v1", check=False)["error"] == "invalid_value"
    assert hr.files("v1") == {"a": b"1"}
    lakefuse("tag", "--delete", hr / "@v1")
    assert not (hr / "@v1").exists()
    hr.commit_files("main", {"a": "2"})
    hr.act("main", "tag", "v1")
    assert hr.files("v1") == {"a": b"2"}


def test_every_ref_but_a_branch_is_read_only_and_only_names_are_listed(hr):
    made = hr.commit_files("main", {"d/a": "1"})
    hr.act("main", "tag", "v1")
    hr.write("main", {"staged": "1"})
    time = hr.blame("main", "d")["time"]
    for ref in ("v1", made, made[:7], made[:9].upper(), "main~0", "main^0", f"main@{time}", "v1~0"):
        root = hr / f"@{ref}"
        assert hr.files(ref) == {"d/a": b"1"}
        changes = (root / "new").touch, (root / "d/a").unlink, (root / "e").mkdir
        assert {refusal(change) for change in changes} == {refusal(open, root / "d/a", "a")} == {"EROFS"}
    assert sorted(os.listdir(hr)) == ["@main", "@v1", "history"]
    assert refusal(os.stat, hr / f"@{made[:6]}") == "ENOENT"
    assert refusal(os.mkdir, hr / f"@{made[:7]}") == refusal(hr.act, "main", "tag", made[:8]) == "EEXIST"


def test_names_that_move_are_looked_up_each_time(hr):
    for number in range(4):
        hr.commit_files("main", {"n": str(number)})
        assert hr.files("main~0") == {"n": b"%d" % number}
        assert hr.files("main~1") == ({"n": b"%d" % (number - 1)} if number else {})
        assert not (hr / f"@main~{number + 2}").exists()


def test_a_time_names_where_the_branch_pointed(hr):
    def at(moment):
        return hr.head(f"main@{moment if isinstance(moment, str) else moment.isoformat()}")

    made = hr.commit_files("work", {"a": "1"})
    first, merged = hr.head(), hr.merge("work")
    times = {one["commit"]: datetime.fromisoformat(one["time"]) for one in hr.query("main", "log")["commits"]}
    tick = timedelta(microseconds=1)
    assert at(times[made]) == at(times[merged] - tick) == first
    assert at(times[merged]) == at(times[merged].astimezone(timezone(timedelta(hours=-7)))) == merged
    assert hr.head(f"main@{times[merged].isoformat()}^2") == made

    second = (times[merged] + timedelta(seconds=1)).replace(microsecond=0)
    eventually(lambda: datetime.now(UTC) > second)
    hr.commit_files("main", {"a": "2"})
    assert at(f"{second:%Y-%m-%dT%H:%M:%SZ}") == at(f"{second:%Y%m%dT%H%M%SZ}") == merged
    for absent in ((times[first] - tick).isoformat(), "2001-01-01", f"{second + timedelta(minutes=9):%F}"):
        assert refusal(os.stat, hr / f"@main@{absent}") == "ENOENT"


def test_history_reads_oldest_first_and_its_names_never_change(hr):
    messages = ["Add a/b: 50% done!\nMore", "?", "Größe " + "x" * 300]
    made = [hr.head(), *(hr.commit_files("work", {"a": text}, text) for text in messages)]
    before = sorted(os.listdir(hr / "history/work"))
    made += [hr.commit_files("main", {"b": "1"}), hr.merge("work")]
    names = sh(f"ls {hr}/history/main").stdout.split()
    assert names[:4] == before and sorted(os.listdir(hr / "history")) == ["main", "work"]
    assert [name.split("_", 3)[3] for name in before[1:]] == [
        "add-a-b-50-done",
        "commit",
        "größe-" + "x" * 42,
    ]
    for name, commit in zip(names, made, strict=True):
        link = hr / "history/main" / name
        time = datetime.fromisoformat(hr.query(commit, "log")["commits"][0]["time"])
        assert re.match(rf"\d{{8}}_{time:%Y%m%dT%H%M%SZ}_{commit[:8]}_", name)
        assert os.readlink(link) == f"../../@{commit}"
        assert link.lstat().st_mtime == pytest.approx(time.timestamp(), abs=1e-5)
    lakefuse("rollback", hr / "history/main" / names[2], hr / "@main")
    assert hr.files() == {"a": b"?"} and sorted(os.listdir(hr / "history/main"))[:-1] == names
    assert refusal(os.unlink, link) == "EROFS"
