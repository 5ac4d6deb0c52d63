"""What release 0.2.0 added to the store and the state directory opens whole."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.format import second_reader
from tests.format.second_reader_features import open_repo, subjects
from tests.format.test_released import unpack
from tests.format.write_features import SECRET, SETTINGS, SHARED
from tests.format.write_sample import COMMITTED, NOISE
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.gateway import Gateway

ARCHIVE = Path(__file__).with_name("version-1-release-0.2.0.tar.xz")
TABLE = b"id,a,b\n1,L,R\n"
ETAG = hashlib.md5(SHARED["uploaded"]).hexdigest()


@pytest.fixture
def sample(tmp_path):
    return unpack(ARCHIVE, tmp_path) / "features"


@pytest.mark.slow
def test_staged_shared_and_offloaded_changes_show_and_commit(mounted, sample):
    team, large, hr = map(mounted.repo, ("team", "large", "hr"))
    assert team.files() == {**SHARED, "mine": b"mine"}
    shared = {one["path"]: one["shared"] for one in team.query("main", "status")["changes"]}
    assert shared == {"handed": True, "later/text.txt": True, "mine": False}
    for repo in (team, large, hr):
        repo.commit("main")

    mounted.remount(empty_state=True)
    assert (team.files(), large.files()) == ({**SHARED, "mine": b"mine"}, {"offloaded": NOISE})
    hr.write("main", {"d/new": "new"})
    assert {"names", "staged-names"} <= {one["path"] for one in hr.query("main", "stale")["outputs"]}
    assert all(mounted.call("fsck", name, read_data=True)["ok"] for name in ("team", "large", "hr"))
    with Gateway(sample / "gateway", sample / "store") as gateway:
        assert gateway.client().head_object(Bucket="team", Key="main/uploaded")["ETag"] == f'"{ETAG}"'


@pytest.mark.slow
def test_settings_erasures_and_the_proof(mounted, sample):
    main = mounted / "hr/@main"
    assert (mounted.call("config", "hr")["settings"], (main / "t.csv").read_bytes()) == (SETTINGS, TABLE)
    for path, fate in {"ann": "purged", "daily": "expired"}.items():
        assert mounted.call("log", f"hr/@main/{path}")["commits"][-1]["removed"] == fate
    assert "Asked to" in lakefuse("audit", mounted / "hr").stdout
    proof = "--proof", sample / "proof.json", "--key", sample / "key.pub"
    assert lakefuse_json("verify", *proof, main / "joined")["verdict"] == "verified"


def test_the_format_page_is_enough_to_read_its_files(sample):
    repo = second_reader.Lake(sample.parent / "store").repos["hr"]
    files = {os.fsdecode(path): entry[2] for path, entry in repo.walk("main")}
    assert {name: b"".join(repo.chunks(files[name][:5])) for name in COMMITTED} == COMMITTED


def test_the_format_page_is_enough_to_read_shared_changes(sample):
    repo = open_repo(sample / "store", "team")
    files = repo.with_shared_changes("main")
    assert {path.decode(): repo.read(entry) for path, entry in files.items()} == SHARED
    assert "batch" in repo.seen and repo.etag(files[b"uploaded"]) == ETAG
    [(branch, written)] = repo.open_transactions()
    assert (branch, repo.read(written[b"unfinished"])) == ("main", b"unfinished")
    assert len(repo.notes("transaction")) == 1
    assert (repo.required("read"), repo.required("write")) == (set(), {"shared"})


def test_the_format_page_is_enough_to_read_erasures_steps_and_proofs(sample):
    repo = open_repo(sample / "store", "hr")
    first, head = repo.files(list(repo.commits.values())[1]["root"]), repo.head("main")
    assert [repo.fate(first[path]) for path in (b"ann", b"daily", b"d/a")] == ["purged", "expired", "present"]
    assert not any(SECRET in path.read_bytes() for path in sample.rglob("*") if path.is_file())
    assert repo.required("read") == {"purge", "expiry"}
    assert repo.required("collect") == {"purge", "expiry", "retain", "protected_tags"}

    [squash] = (one for one in repo.commits.values() if one.get("squashed"))
    assert len(squash["parents"]) == 1 and squash["squashed"] in repo.commits
    assert repo.read(head[b"t.csv"]) == TABLE
    assert repo.made_from(head[b"joined"]) == {"read": {b"d/a"}, "followed": {b"link"}, "listed": set()}
    assert repo.made_from(head[b"names"])["listed"] == {b"d"}
    assert set() < repo.copied_metadata() <= repo.objects[1].keys()
    assert subjects((sample / "proof.json").read_bytes()) == {"joined": hashlib.sha256(b"a").hexdigest()}
