"""The family tree through the command, the xattr and the control file."""

import hashlib
import json
import os
import re

import pytest
import rfc8785

from lakefuse import session
from lakefuse.errors import NotFound
from tests.support.commands import lakefuse, lakefuse_json

pytestmark = pytest.mark.slow


def tree(mount, path="hr/@main/d"):
    found = mount.call("lineage", path, wait=0)["versions"]
    return [(one["label"], one["parents"], one["branch"], one["activity"], one["commit"]) for one in found]


def test_labels_agree_on_every_mount_and_never_change(mounts):
    first, second = mounts(), mounts()
    here = first.repo()
    a1 = here.commit_files("main", {"d/a": "1"})
    second.call("head", "hr/@main")
    there = second.repo()
    # The branch that was made first commits second.
    here.write("early", {"d/b": "2"})
    a2 = there.commit_files("late", {"d/c": "3"})
    b1 = here.commit("early")
    so_far = tree(first)
    here.commit_files("early", {"unrelated": "4"})
    there.merge("late")
    here.head()
    a3 = here.merge("early")
    c1 = there.commit_files("late", {"d/c": "5"})
    here.write("gone", {"d/a": None, "d/b": None, "d/c": None})
    (here / "@gone/d").rmdir()
    a4 = here.commit("gone")
    lakefuse("branch", "--delete", "--force", here / "@gone")
    expected = [
        ("A.1", [], "main", "Dataset Registered", a1),
        ("A.2", ["A.1"], "late", "Dataset Updated", a2),
        ("B.1", ["A.1"], "early", "Dataset Updated", b1),
        ("A.3", ["A.2", "B.1"], "main", "Dataset Merged", a3),
        ("C.1", ["A.2"], "late", "Dataset Updated", c1),
        ("A.4", ["A.3"], "gone", "Dataset Deleted", a4),
    ]
    assert so_far == expected[:3]
    assert tree(first) == tree(second) == tree(first, "hr/@late/d") == expected
    assert tree(second.remount(empty_state=True)) == expected
    assert first.call("canonical", "hr/@main/d") == second.call("canonical", "hr/@late/d")


def test_every_spelling(hr):
    one = hr.commit_files("main", {"a.txt": "1"}, "First\n\nBody", author="alice")
    hr.write("fix", {"a.txt": "22"})
    two = hr.commit_files("main", {"a.txt": "333"}, "Second \x1b[2J", author="bob")
    three = hr.commit("fix", "Third", author="carol")
    path = hr / "@main/a.txt"
    answer = lakefuse_json("lineage", path)
    assert (answer["repo"], answer["path"]) == (hr.path.name, "a.txt")
    assert (
        answer["versions"][0]["time"] == session.call(session.locate(hr / f"@{one}/a.txt"), "blame")["time"]
    )
    assert json.loads(os.getxattr(path, "user.lakefuse.lineage.json")) == answer
    assert len(hr.query("main", "lineage")["versions"]) == 4

    drawn, changed = lakefuse("lineage", path).stdout, "content changed, 1 B to"
    assert os.getxattr(path, "user.lakefuse.lineage").decode() + "\n" == drawn
    by = f"(committed by {hr.blame('main', 'a.txt')['committer']})"
    assert re.sub(r"\S+Z", "TIME", re.sub("  +", "|", drawn).replace("|", " | ")).splitlines() == [
        " | VERSION | COMMIT | ACTIVITY | BRANCH | USER | TIME | MESSAGE | DESCRIPTION",
        f"● | A.1 | {one[:8]} | Dataset Registered | main | alice {by} | TIME | First | 1 B",
        "├─╮",
        f"● │ | A.2 | {two[:8]} | Dataset Updated | main | bob {by} | TIME | Second \\x1b[2J | {changed} 3 B",
        f" | ● | B.1 | {three[:8]} | Dataset Updated | fix | carol {by} | TIME | Third | {changed} 2 B",
    ]
    assert len(lakefuse("lineage", path, "--search", "CAROL").stdout.splitlines()) == 2
    assert lakefuse("lineage", path, "--search", "nobody").stderr == "no version matches\n"
    for text, labels in {
        "body": ["A.1"],
        two[:7]: ["A.2"],
        "updated": ["A.2", "B.1"],
        "fix": ["B.1"],
    }.items():
        found = session.call(session.locate(path), "lineage", {"search": text})["versions"]
        assert [version["label"] for version in found] == labels


def test_canonical_form(hr):
    name = os.fsdecode(b"caf\xe9 \xe2\x82\xac.txt")
    commit = hr.commit_files("main", {name: "1"}, 'Line "one"\n\u20ac \U0001f600', author="al\u00efce")
    place = session.locate(hr / "@main" / name)
    blame = session.call(place, "blame")
    version = {
        "label": "A.1",
        "parents": [],
        "branch": "main",
        "activity": "Dataset Registered",
        "commit": commit,
        **{field: blame[field] for field in ("author", "committer", "time", "message")},
        **session.call(place, "content_id"),
    }
    repo_id = session.call(place, "refs")["repo_id"]
    form = rfc8785.dumps(
        {
            "format": 1,
            "repo": hr.path.name,
            "repo_id": repo_id,
            "path": "caf\0e9 €.txt",
            "versions": [version],
        }
    )
    assert lakefuse("lineage", place.location, "--canonical").stdout.encode() == form
    assert lakefuse_json("anchor", place.location)["anchored_hash"] == hashlib.sha256(form).hexdigest()


def test_versions_by_label(hr):
    commits = [hr.commit_files("main", {"a": text}) for text in ("1", "2", None)]
    place = session.locate(hr / "@main/a")
    assert session.call(place, "versions", {"labels": ["vA.2", "a.1"]})["commits"] == commits[1::-1]
    with pytest.raises(NotFound, match=r"no version 'B.1'.*A.1, A.2 and A.3"):
        session.call(place, "versions", {"labels": ["B.1"]})
    with pytest.raises(NotFound, match="its deletion"):
        session.call(place, "versions", {"labels": ["A.3"]})


def test_no_version_yet(hr):
    hr.write("main", {"staged": "1"})
    assert lakefuse("lineage", hr / "@main/staged").stderr == "it has no committed version yet\n"
    typo = lakefuse("lineage", hr / "@main/typo", check=False)
    assert typo.returncode == 1 and "has ever had typo" in typo.stderr
    assert "no committed version" in lakefuse("anchor", hr / "@main/staged", check=False).stderr
