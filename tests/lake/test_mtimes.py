"""As with git, a file whose content an action replaces is dated then, so that build tools notice."""

import time

import pytest

from tests.support import programs
from tests.support.commands import lakefuse, sh

LONG_AGO = 10**18


def commit_old(repo, branch, files):
    repo.write(branch, files)
    for name in files:
        (repo / f"@{branch}/{name}").set_attributes(mtime_ns=LONG_AGO)
    return repo.commit(branch)


def mtimes(repo, ref="main"):
    repo.head(ref)
    return {path: info.mtime_ns for path, info in (repo / f"@{ref}").walk() if info.kind == "file"}


@pytest.fixture
def fixed(lake_repo):
    commit_old(lake_repo, "main", {"d/in": "1", "same": "1"})
    (lake_repo / "@fix").mkdir()
    return commit_old(lake_repo, "fix", {"d/in": "2", "d/added": "2"})


@pytest.mark.parametrize("action", ["merge", "squash", "cherry_pick", "rollback", "revert"])
@pytest.mark.slow
def test_every_machine_sees_the_replaced_file_as_new(lakes, lake_repo, fixed, action):
    other = lakes().repo()
    mtimes(other)
    branch, kept = ("fix", ["same"]) if action == "revert" else ("main", ["same", "d/added"])
    before = time.time_ns()
    if action == "squash":
        lake_repo.merge("fix", squash=True)
    else:
        lake_repo.act(branch, action, fixed)
    after = time.time_ns()
    for repo in (lake_repo, other, lakes().repo()):
        found = mtimes(repo, branch)
        assert before <= found.pop("d/in") <= after
        assert found == dict.fromkeys(kept, LONG_AGO) and repo.status(branch) == {}


def test_a_rollback_does_not_make_an_unchanged_file_older(lake_repo, fixed):
    lake_repo.merge("fix")
    merged = mtimes(lake_repo)["d/in"]
    lake_repo.commit_files("main", {"same": "2"})
    lake_repo.act("main", "rollback", fixed)
    assert mtimes(lake_repo)["d/in"] == merged


def test_what_reset_brings_back_is_new_for_good_and_no_staged_change(lake, lake_repo, fixed):
    lake_repo.write("main", {"d/in": "edited"})
    (lake_repo / "@main/same").unlink()
    before = time.time_ns()
    lake_repo.act("main", "reset", ".")
    found = mtimes(lake_repo)
    assert before <= found["d/in"] <= time.time_ns() and found["same"] == LONG_AGO
    lake_repo.act("main", "reset", ".")
    assert mtimes(lake.reopen().repo()) == found
    assert not lake.opened.branch(lake.opened.repo("hr"), "main").has_staged
    assert lake_repo.attempt("main", "commit", "m")["error"] == "nothing_to_commit"
    (lake_repo / "@main/d/in").set_attributes(mtime_ns=5)
    assert mtimes(lake_repo)["d/in"] == 5


def test_what_was_built_before_a_machine_heard_of_the_merge_is_older(lakes, lake_repo, fixed):
    builder = lakes().repo()
    mtimes(builder)
    lake_repo.merge("fix")
    builder.write("main", {"out": (builder / "@main/d/in").read_bytes()})
    found = mtimes(builder)
    assert builder.files()["out"] == b"1" and found["d/in"] > found["out"]


def test_resetting_a_shared_change_dates_the_file_on_other_machines(lakes, lake_repo, fixed):
    other = lakes().repo()
    lake_repo.write("main", {"d/in": "edited"})
    lake_repo.call("share", "@main")
    mtimes(other)
    before = time.time_ns()
    lake_repo.act("main", "reset", {"path": ".", "shared": True})
    assert mtimes(other)["d/in"] > before < mtimes(lake_repo)["d/in"]


BUILDS = {
    "make": ("Makefile", "out: in\n\tcp in out\n", []),
    "snakemake": ("Snakefile", 'rule:\n input: "in"\n output: "out"\n shell: "cp in out"\n', ["-c1", "-q"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("tool", BUILDS)
def test_a_build_tool_rebuilds_after_each_action_on_either_mount(mounts, tool):
    name, rules, flags = BUILDS[tool]
    here, there = mounts().repo(), mounts().repo()

    def built(repo):
        repo.head()
        sh(" ".join([programs.require(tool), *flags]), cwd=repo / "@main")
        return (repo / "@main/out").read_text()

    here.commit_files("main", {name: rules, "in": "one"})
    (here / "@fix").mkdir()
    here.commit_files("fix", {"in": "two"})
    assert built(here) == built(there) == "one"
    merged = here.merge("fix")
    assert built(here) == built(there) == "two"
    here.act("main", "revert", merged)
    assert built(there) == "one"
    there.act("main", "rollback", merged)
    assert built(there) == "two"
    there.write("main", {"in": "three"})
    assert built(there) == "three"
    lakefuse("reset", there / "@main/in")
    assert built(there) == "two"
