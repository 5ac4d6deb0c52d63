"""The first release itself, taken from this repository's history, before and beside this one."""

import compileall
import json
import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import lakefuse as package
from lakefuse.gc import holds
from tests.format.test_released import unpack
from tests.format.write_sample import PIPELINE, SETTINGS
from tests.support.commands import BIN, lakefuse, lakefuse_json, sh
from tests.support.gateway import Gateway
from tests.support.mounts import eventually
from tests.support.programs import CHECKOUT, require
from tests.support.urls import command, work
from tests.support.web import serving

__all__ = ["work"]

pytestmark = pytest.mark.slow

COMMIT = "4ca67d15b8e88e558cd2cf9cff26ccc1c1da3ff3"
PROGRAM = Path(__file__).with_name("released_program.py")
_COMMAND = """#!{python}
from lakefuse.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A directory with the first release's `lakefuse` and `python`."""
    top = tmp_path_factory.mktemp("first-release")
    archive = [require("git"), "-C", CHECKOUT, "archive", "--output", top / "source.tar", COMMIT, "lakefuse"]
    if subprocess.run(archive, capture_output=True).returncode:
        pytest.skip(f"this clone's history lacks the first release, {COMMIT}")
    unpack(top / "source.tar", top)
    compileall.compile_dir(top / "lakefuse", quiet=1)  # As pip would, or each command might do it anew.
    (programs := top / "bin").mkdir()
    python = f'#!/bin/sh\nPYTHONPATH="{top}" PYTHONSAFEPATH=1 exec "{sys.executable}" "$@"\n'
    for name, text in {"python": python, "lakefuse": _COMMAND.format(python=programs / "python")}.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    assert lakefuse("purge", "--help", programs=programs, check=False).returncode == 2
    return programs


@pytest.fixture
def old(released):
    return partial(lakefuse_json, programs=released)


@pytest.fixture(autouse=True)
def anchor(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEFUSE_ANCHOR", f"file:{tmp_path}/anchors.jsonl")


def first_on_path(programs):
    return {"PATH": f"{programs}:{os.environ['PATH']}"}


def inputs(path):
    return [one["path"] for one in lakefuse_json("provenance", path)["inputs"]]


def test_a_lake_that_was_killed_with_staged_changes_opens_whole(released, mounts, tmp_path):
    mount = mounts(programs=released)
    files = {"settings.toml": SETTINGS, "pipeline.toml": PIPELINE, "source/outside.txt": "outside"}
    for name, text in {**files, "job.sh": 'cp "$LAKEFUSE_IN"/s/* "$LAKEFUSE_OUT"'}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "noise").write_bytes(random.Random(1).randbytes(24 << 20))
    committed = "mkdir d; head -c 3M $TOP/noise > d/kept; cp d/kept edited; printf 'id\\n1\\n' > t.csv"
    staged = """
        cp $TOP/noise large; truncate -s 64M sparse; echo end >> sparse
        mv d renamed; echo more >> renamed/kept
        printf patch | dd of=edited bs=1 seek=70000 conv=notrunc status=none; ln -s t.csv link
        sort -r t.csv > sorted.txt"""
    (plain := tmp_path / "plain").mkdir()
    sh(f"{committed}; {staged}", cwd=plain, env={"TOP": str(tmp_path)})
    run = partial(sh, cwd=mount, env={"TOP": str(tmp_path), **first_on_path(released)})
    run(f"""
        mkdir hr sales hr/@doomed; lakefuse config hr $TOP/settings.toml; cd hr/@main; {committed}
        echo Start > .lakefuse/commit; echo v1 > .lakefuse/tag; lakefuse anchor t.csv; cd ../..
        echo garbage > hr/@doomed/a; echo Doomed > hr/@doomed/.lakefuse/commit
        lakefuse branch --delete --force hr/@doomed; lakefuse gc hr --grace 0
        echo a > sales/@main/a.csv; echo Sell > sales/@main/.lakefuse/commit
        lakefuse pipeline apply . $TOP/pipeline.toml; lakefuse flush sales/@main --run
        mkdir hr/@imports; lakefuse import $TOP/source hr/@imports/in""")
    run(f"cd hr/@main; {staged}")
    repo = mount.repo()
    before = repo.status(), repo.status("imports")
    mount.kill()

    mount.programs, mount.flags = BIN, ("--allow-source", tmp_path / "source")
    mount.start()
    assert (repo.status(), repo.status("imports")) == before
    sh(f"diff -r --no-dereference {plain} {repo}/@main")
    repo.commit("main")
    repo.commit("imports")
    mount.repo("sales").commit_files("main", {"b.csv": "b"})
    lakefuse("flush", mount / "sales/@main", "--run")
    lakefuse("gc", mount, "--grace", "0")

    mount.remount(empty_state=True)
    sh(f"diff -r --no-dereference {plain} {repo}/@main")
    assert (repo / "@imports/in/outside.txt").read_text() == "outside"
    assert mount.repo("copies").files() == {"a.csv": b"a\n", "b.csv": b"b"}
    assert "t.csv" in inputs(repo / "@main/sorted.txt")
    assert mount.call("config", "hr")["settings"] == SETTINGS
    assert lakefuse_json("verify", repo / "@v1/t.csv", "--strict")["verdict"] == "verified"
    assert mount.call("fsck", "hr", read_data=True)["ok"]


def test_a_program_for_it_gives_the_same_answers_whichever_release_is_mounted(released, mounts, tmp_path):
    def printed(client, daemon):
        mount = mounts(store=tmp_path / f"store-{len(mounts.all)}", programs=daemon)
        return sh(f"python {PROGRAM} {mount}", env=first_on_path(client)).stdout.splitlines()

    expected = printed(released, released)
    assert "MergeConflict merge_conflict 16 ['t.csv']" in expected
    assert printed(BIN, released) == expected
    assert printed(BIN, BIN) == expected

    with serving(mounts.all[-1]) as site:
        pages = ["", "pipelines", "refs/hr", *(f"{one}/hr/@main" for one in ("history", "commit", "staged"))]
        for page in ("files", "blame", "download", "integrity", "canonical", "lineage", "provenance"):
            pages.append(f"{page}/hr/@main/t.csv")
        pages.append("compare/hr/@main/t.csv")
        assert {page: site.get_whole(f"/{page}").status for page in pages} == dict.fromkeys(pages, 200)

    for client, mount in ((BIN, mounts.all[0]), (released, mounts.all[-1])):
        refused = lakefuse("rerun", mount / "hr/@main/sorted.csv", "--yes", programs=client, check=False)
        assert "mount again after an upgrade" in refused.stderr


def test_it_works_beside_what_needs_no_feature(released, old, mounts, tmp_path):
    ours, theirs = mounts().repo(), mounts(programs=released).repo()
    ours.commit_files("main", {"t.csv": "id,a,b\n1,x,x\n", "d/a": "a"})
    ours.commit_files("left", {"t.csv": "id,a,b\n1,L,x\n"})
    ours.commit_files("right", {"t.csv": "id,a,b\n1,x,R\n"})
    ours.commit_files("read", {"only-here": "needed"})
    sh("ln -s d link; cat link/* ../@read/only-here > joined; ls d > names", cwd=ours / "@main")
    ours.commit("main")
    ours.merge("left", squash=True)
    ours.act("main", "cherry_pick", {"commit": "right", "rows": True, "key": ["id"]})
    ours.act("main", "tag", "v1")
    lakefuse("anchor", ours / "@main/t.csv")
    for branch in ("left", "right", "read"):
        lakefuse("branch", "--delete", "--force", ours / f"@{branch}")

    assert theirs.head() == ours.head() and theirs.files() == ours.files()
    assert (theirs / "@v1/t.csv").read_text() == "id,a,b\n1,L,R\n"
    assert {one["path"] for one in old("provenance", theirs / "@main/joined")["inputs"]} == {
        "d/a",
        "only-here",
    }
    assert old("verify", theirs / "@main/t.csv", "--strict")["verdict"] == "verified"
    assert old("gc", theirs, "--grace", "0")["ok"] and old("fsck", theirs, "--read-data")["ok"]

    theirs.commit_files("main", {"t.csv": "id,a,b\n2,y,y\n", "d/b": "b"})
    old("anchor", theirs / "@main/t.csv")
    eventually((ours / "@main/d/b").exists)
    assert lakefuse_json("verify", ours / "@main/t.csv", "--strict")["verdict"] == "verified"
    assert {"joined", "names"} <= {one["path"] for one in ours.query("main", "stale")["outputs"]}

    lakefuse("mirror", tmp_path / "store", tmp_path / "mirror")
    mirrored = mounts(store=tmp_path / "mirror", programs=released).repo()
    assert mirrored.files() == ours.files() and old("fsck", mirrored, "--read-data")["ok"]
    read = next(one for one in old("provenance", mirrored / "@main/joined")["inputs"] if one["path"] != "d/a")
    assert (mirrored / f"@{read['commit']}/only-here").read_text() == "needed"


def test_its_gc_keeps_staged_bytes_that_only_the_store_holds(released, old, lakes, mounts, monkeypatch):
    monkeypatch.setattr(holds, "_HANDOVER_SECONDS", 0)  # So that only the lease keeps them.
    lake = lakes(running=True)
    lake.repo().write("main", {"large": (data := random.Random(2).randbytes(1 << 20))})
    assert lake.opened.room.offload(1)
    lake.close()
    [collected] = old("gc", mounts(programs=released) / "hr", "--grace", "0")["repos"]
    assert (collected["chunks_removed"], len(collected["leases"])) == (0, 1)
    lake.start().repo().commit("main")
    assert lakes().repo().files() == {"large": data}


def test_it_refuses_by_name_to_change_a_repo_that_it_does_not_understand(
    released, old, work, mounts, tmp_path
):
    mount, earlier = mounts(), mounts(programs=released)
    settings = {
        "table": '[[table]]\npaths = "*.csv"\nkey = ["id"]',
        "separate_merger": "separate_merger = true",
        "protected_tags": 'protected_tags = ["v*"]',
        "retain": '[[retain]]\npaths = "a"\nversions = 1',
    }
    named = {**{one: one for one in settings}, "copy": "shared", "gateway": "shared", "transaction": "shared"}
    for name in named:
        mount.repo(name).commit_files("main", {"a": name})
        earlier.repo(name).write("main", {"theirs": "staged"})
    for name, text in settings.items():
        mount.call("config", name, settings=text)
    command("cp", "lakefuse://copy/@main/a", "lakefuse://copy/@main/b")
    with Gateway(tmp_path / "gateway", tmp_path / "store") as gateway:
        gateway.client().put_object(Bucket="gateway", Key="main/b", Body=b"gateway")
    mount.repo("gateway").commit("main")
    with package.ref("lakefuse://transaction/@main").transaction("Add b") as transaction:
        (transaction / "b").write_text("transaction")

    for name, cause in named.items():
        repo, head = earlier.repo(name), mount.repo(name).head()
        assert repo.head() == head and repo.files("main~0") == mount.repo(name).files("main~0")
        assert cause in old("commit", repo / "@main", "-m", "Refused", check=False)["message"]
        assert earlier.call("fsck", name, read_data=True)["ok"] and mount.repo(name).head() == head
    for repo in old("gc", earlier, "--grace", "0", check=False)["repos"]:
        assert "to collect here takes the feature" in repo["problems"][0]

    earlier.programs = BIN
    earlier.remount()
    for name in named:
        earlier.repo(name).commit("main")
    assert earlier.repo("copy").files("main~0") == {"a": b"copy", "b": b"copy", "theirs": b"staged"}


def test_it_calls_no_purge_or_expiry_damage_and_forgets_once_upgraded(released, old, mounts):
    mount, earlier, secret = mounts(), mounts(programs=released), random.Random(3).randbytes(500)
    for name in ("purge", "expiry"):
        mount.repo(name).commit_files("main", {"a": secret if name == "purge" else "old"})
        assert earlier.repo(name).files() == mount.repo(name).files()
        lakefuse("anchor", mount / f"{name}/@main/a")
    mount.call("config", "expiry", settings='[[retain]]\npaths = "a"\nversions = 1')
    mount.repo("expiry").commit_files("main", {"a": "new"})
    lakefuse("gc", mount / "expiry", "--grace", "0")
    lakefuse("purge", mount / "purge/@main/a", "--reason", "Asked to", "--yes")

    for name in ("purge", "expiry"):
        for line in (("fsck", earlier / name), ("verify", earlier / f"{name}/@main/a")):
            assert f"to read here takes the feature {name}" in old(*line, check=False)["message"]

    def is_cached():
        return any(secret in path.read_bytes() for path in (earlier.state / "cache").iterdir())

    assert is_cached()
    earlier.programs = BIN
    earlier.remount()
    assert not is_cached()


def test_it_takes_a_state_directory_back_only_when_nothing_is_staged(released, old, mount):
    repo = mount.repo()
    repo.commit_files("main", {"a": "a"})
    sh("cat a > b", cwd=repo / "@main")
    mount.unmount()
    refused = old("mount", mount.store, mount, "--state", mount.state, check=False)
    assert "needs the feature steps" in refused["message"]

    mount.start()
    repo.commit("main")
    mount.programs = released
    mount.remount()
    assert json.loads((mount.state / "state.json").read_text())["requires"] == []
    sh("cat b > c", cwd=repo / "@main")
    repo.commit("main")
    assert (inputs(repo / "@main/b"), inputs(repo / "@main/c")) == (["a"], ["b"])
    assert old("gc", repo, "--grace", "0")["ok"]
