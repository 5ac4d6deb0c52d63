"""Features that are tested apart elsewhere, used together as people use them."""

import os

import pyarrow
import pytest
from deltalake import write_deltalake

from tests.support.commands import lakefuse_json, sh
from tests.support.erasing import holding
from tests.support.provenance import require_namespaces
from tests.support.urls import WORK, command, command_json

pytestmark = pytest.mark.slow


def test_a_purge_of_what_is_shared_staged_mirrored_and_attested(work, mount, tmp_path):
    repo, backup, proof, key = mount.repo(), tmp_path / "backup", tmp_path / "proof", tmp_path / "key"
    committed, shared, staged = secrets = [os.urandom(20_000) for _ in range(3)]
    repo.commit_files("main", {"ann.bin": committed, "bob.txt": "Bob"})
    sh("sha256sum ann.bin > model.txt", cwd=repo / "@main")
    repo.commit("main")
    repo.act("main", "tag", "v1")
    sh(f"ssh-keygen -q -t ed25519 -N '' -f {key}")
    command("attest", repo / "@main/model.txt", "-o", proof, "--key", key)
    (work / "ann.bin").write_bytes(shared)
    (work / "other.txt").write_text("Stays")
    repo.write("main", {"ann.bin": staged})
    command("mirror", mount.store, backup)
    assert holding(committed, backup) and holding(shared, backup)

    assert command_json("purge", repo / "@main/ann.bin", "--reason=Asked", "--yes")["remaining"] == []
    command("gc", repo, "--grace", "0")
    command("mirror", mount.store, backup)

    assert not any(holding(secret, mount.store, backup, mount.state) for secret in secrets)
    command("verify", "--proof", proof, "--key", f"{key}.pub", repo / "@main/model.txt")
    command("fsck", "lakefuse://hr", "--store", backup, "--read-data")
    assert command("cat", f"{WORK}/other.txt", "--store", backup).stdout == "Stays"
    refusal = command_json("cp", "-r", "lakefuse://hr/@v1", tmp_path / "left", status=1)
    assert refusal["error"] == "content_purged" and "all but ann.bin" in refusal["message"]
    assert sorted(os.listdir(tmp_path / "left")) == ["bob.txt", "model.txt"]


def test_a_purge_inside_a_delta_table_warns_that_it_breaks_the_table(work, tmp_path):
    write_deltalake(tmp_path / "t", pyarrow.table({"id": [1, 2], "v": ["a", "b"]}), partition_by=["id"])
    command("cp", "-r", tmp_path / "t", work / "t")
    work.commit("Load")
    part, whole = (command_json("purge", work / path, "--reason=x", "--dry-run") for path in ("t/id=1", "t"))
    assert [text.partition(",")[0] for text in part["warnings"]] == ["hr/t is a table with a log"]
    assert whole["warnings"] == []


def test_two_refreshed_branches_merge_by_rows_and_are_refreshed_again(mount, repo):
    require_namespaces()
    mount.call("config", "hr", settings='[[table]]\npaths = "*.csv"\nkey = ["id"]\nmerge = "rows"\n')
    # Written by this process, it would have this file as its script, and go stale when that is saved.
    sh(r"printf 'id,pet\n1,cat\n2,cat\n3,cat\n' > labels.csv", cwd=repo / "@main")
    for line in ("sed s/a/A/ labels.csv > upper.csv", "grep -c cAt upper.csv > cats.txt"):
        sh(line, cwd=repo / "@main")
    repo.commit("main")
    for row in "12":
        repo.write(f"fix-{row}", {})
        sh(f"sed -i /^{row}/s/cat/dog/ labels.csv; lakefuse refresh --yes", cwd=repo / f"@fix-{row}")
        repo.commit(f"fix-{row}")
    for row in "12":
        repo.merge(f"fix-{row}")
    assert "cats.txt" in {one["path"] for one in mount.call("stale", "hr/@main")["outputs"]}
    assert lakefuse_json("refresh", repo / "@main", "--yes", process_group=0)["skipped"] == []
    assert mount.call("stale", "hr/@main")["outputs"] == []
    assert (repo / "@main/cats.txt").read_text() == "1\n"


def test_a_patch_says_so_when_only_a_files_type_changed(repo):
    repo.commit_files("main", {"a.txt": "same\n"})
    os.setxattr(repo / "@main/a.txt", "user.mime_type", b"text/plain")
    assert "only its xattrs" in command("diff", "-p", repo / "@main~0", repo / "@main").stdout
