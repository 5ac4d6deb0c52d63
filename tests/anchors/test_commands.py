"""`anchor`, `verify` and `--auto-anchor` on real mounts."""

import os
from functools import partial

import pytest
from click.testing import CliRunner

from lakefuse import integrity, session
from lakefuse.cli.lineage import anchor, verify
from tests.support import forgery
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import eventually
from tests.support.programs import free_port

pytestmark = pytest.mark.slow


def status(*arguments):
    return lakefuse("verify", *arguments, check=False).returncode


def test_verdicts_and_exit_statuses(repo, tmp_path):
    path = repo / "@main/a.csv"
    repo.commit_files("main", {"a.csv": "1"})
    assert status(path) == 3
    receipt = lakefuse_json("anchor", path)
    assert receipt["anchor"] == f"file:{os.environ['XDG_DATA_HOME']}/lakefuse/anchors.jsonl"
    assert lakefuse("anchor", path).stdout.startswith("already anchored: 1 version\n")
    assert status(path, "--strict") == 0

    repo.commit_files("work", {"a.csv": "2"})
    repo.commit_files("work", {"a.csv": "3"})
    report = lakefuse_json("verify", path)
    assert (report["verdict"], report["unanchored_versions"], report["read_by"]) == ("verified", 2, "client")
    assert report["computed_hash"] == report["anchored_hash"] == receipt["anchored_hash"]
    assert status(path, "--strict") == 3
    assert status(path, "--with", f"file:{tmp_path}/unplugged/anchors") == 4
    assert status(path, "--with", "anchors.jsonl") == 2


@pytest.mark.parametrize(("failure", "expected"), [(KeyboardInterrupt, 130), (MemoryError, 4)])
def test_no_failure_of_its_own_passes_for_tampering(monkeypatch, tmp_path, failure, expected):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(integrity, "verify", fail)
    assert CliRunner().invoke(verify, ["hr", "--store", str(tmp_path)]).exit_code == expected


def test_anchor_must_lie_outside(mount, repo):
    repo.commit_files("main", {"a": "1"})
    for file, words in ((mount.store / "anchors", "inside the store"), (repo / "@main/anchors", "in a lake")):
        assert words in lakefuse("anchor", repo, "--to", f"file:{file}", check=False).stderr
        assert not file.exists()


def test_on_a_chain(mount, repo, chain, deployer):
    path = repo / "@main/a.csv"
    for message in ("First", "Second"):
        repo.commit_files("main", {"a.csv": message}, message)
    # In this process, since importing web3 takes seconds.
    run = partial(CliRunner().invoke, anchor)
    address = run(["--deploy", chain.url]).stdout.strip()
    colleague = chain.funded_account()
    theirs = {"LAKEFUSE_ETHEREUM_KEY": colleague.key.hex(), "LAKEFUSE_ANCHOR": address}
    assert "has not allowed this account" in run([str(path)], env=theirs).stderr
    assert run(["--allow", colleague.address, "--to", address]).exit_code == 0
    lakefuse("anchor", path, env=theirs)
    place = session.locate(path)
    assert integrity.verify(place, address).verdict == "verified"
    forgery.rewrite(mount.store, "Second", author="mallory")
    report = integrity.verify(place, address)
    assert (report.verdict, report.first_difference) == ("tampered", "A.2")


def test_on_s3_with_and_without_its_credentials(mounts, minio_store):
    repo = mounts("--endpoint-url", minio_store.endpoint, store=minio_store).repo()
    path = repo / "@main/a"
    repo.commit_files("main", {"a": "1"})
    lakefuse("anchor", path, env=minio_store.env)
    for secret, reader in (({}, "client"), ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "mount")):
        report = lakefuse_json("verify", path, env={**minio_store.env, **secret})
        assert (report["verdict"], report["read_by"]) == ("verified", reader)


def is_anchored(path, address):
    return integrity.verify(session.locate(path), address, strict=True).verdict == "verified"


def test_auto_anchor_retries_and_never_blocks_a_commit(mounts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A relative address counts from where `mount` ran, which the daemon leaves.
    disk = tmp_path / "disk"
    address, relative = f"file:{disk}/anchors.jsonl", {"LAKEFUSE_ANCHOR": "file:disk/anchors.jsonl"}
    mount = mounts("--auto-anchor", "hr/a.csv", "--auto-anchor", "hr/d", env=relative)
    repo = mount.repo()
    repo.commit_files("work", {"a.csv": "1", "d/b": "1"})
    eventually(lambda: "could not anchor hr/d" in mount.log)
    assert integrity.verify(session.locate(repo / "@work/a.csv"), address).verdict == "could_not_check"
    repo.commit_files("work", {"a.csv": "2"})

    disk.mkdir()
    eventually(lambda: is_anchored(repo / "@work/a.csv", address) and is_anchored(repo / "@work/d", address))
    repo.commit_files("work", {"a.csv": "3", "unwatched": "1"})
    mount.unmount()
    report = integrity.verify(integrity.Unmounted(str(mount.store), None, "hr", b"a.csv"), address)
    assert (report.verdict, report.anchored_versions) == ("verified", 3)
    assert len((disk / "anchors.jsonl").read_text().splitlines()) == 3

    forgery.rewrite(mount.store, "Change", author="mallory")
    mount.remount(empty_state=True)
    eventually(lambda: mount.call("stats")["auto_anchor"]["hr/a.csv"]["state"] == "tampered")
    assert len((disk / "anchors.jsonl").read_text().splitlines()) == 3


def test_auto_anchor_refuses_a_file_in_its_own_lake(tmp_path):
    (point := tmp_path / "mnt").mkdir()
    inside = {"LAKEFUSE_ANCHOR": f"file:{point}/hr/@main/anchors"}
    refused = lakefuse("mount", tmp_path / "store", point, "--auto-anchor", "hr", env=inside, check=False)
    assert (refused.returncode, "is in a lake" in refused.stderr) == (1, True)


def test_auto_anchor_on_a_chain(mounts, contract):
    repo = mounts("--auto-anchor", "hr", env={"LAKEFUSE_ANCHOR": contract.address}).repo()
    repo.commit_files("main", {"a": "1"})
    eventually(lambda: is_anchored(repo, contract.address), seconds=60)


def test_auto_anchor_with_no_node(mounts, deployer):
    address = f"ethereum:http://127.0.0.1:{free_port()}#{deployer.address}"
    mount = mounts("--auto-anchor", "hr/a", env={"LAKEFUSE_ANCHOR": address})
    repo = mount.repo()
    repo.commit_files("main", {"a": "1"})
    eventually(lambda: "cannot reach the Ethereum node" in mount.log)
    repo.commit_files("main", {"a": "2"})
    assert integrity.verify(session.locate(repo / "@main/a"), address).verdict == "could_not_check"
    assert mount.call("stats")["auto_anchor"]["hr/a"]["state"] == "could_not_check"
