"""Globs that meet symlinks. bash gives the expected matches."""

import os

import pytest

from lakefuse.globs import Glob
from lakefuse.pipelines.matching import JobCannotRun, matches
from tests.support.commands import sh

FILES = {"v1/a": "1", "v2/a": "2", "v2/b": "3", "v2/deep/c": "4"}
LINKS = {
    "latest": "v2", "chain": "latest/", "v1/next": "../chain/./deep", "v2/deep/up": "..", "file": "v1/a",
    "dangling": "nowhere", "loop": "loop", "outside": "/nowhere",
}  # fmt: skip


@pytest.fixture
def matched(lakes):
    lake = lakes()
    lake_repo = lake.repo()
    lake_repo.write("main", FILES)
    for path, target in LINKS.items():
        (lake_repo / "@main" / path).symlink_to(target)
    lake_repo.commit("main")
    repo = lake.opened.repo("hr")
    return lambda glob: sorted(
        map(os.fsdecode, matches(repo.objects, Glob(glob), repo.branch("main").head.root))
    )


def test_a_glob_matches_what_the_shells_does(matched, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    for path in FILES:
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).touch()
    for path, target in LINKS.items():
        (tree / path).symlink_to(target)
    for glob in (
        "latest/*",
        "chain/deep/*",
        "*",
        "*/*",
        "*/*/*",
        "*/*/*/*/[ab]",
        "v1/next/up/*",
        "file/*",
        "loop/*",
        "latest/**/c",
    ):
        expected = sh(f"shopt -s nullglob globstar; echo {glob}", cwd=tree).stdout.split()
        assert matched(f"/{glob}") == sorted(expected), glob
    assert matched("**/c") == ["v2/deep/c"]


def test_a_link_out_of_the_commit_is_no_empty_input(matched):
    with pytest.raises(JobCannotRun, match="outside, a symlink that leads out"):
        matched("/outside/*")
