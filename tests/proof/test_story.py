"""A result that real commands made on a mount, in two steps across two repos."""

import hashlib
import json
import random
import shutil
import socket
from types import SimpleNamespace

import pytest

from lakefuse import attestation, integrity
from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied
from lakefuse.gc import collection
from lakefuse.proof.text import tell
from tests.support import forgery
from tests.support.commands import lakefuse, sh
from tests.support.mounts import Mounts

pytestmark = pytest.mark.slow

RAW = random.Random(1).randbytes(3000)
SETTINGS = 'protected = ["main"]\n[[check]]\nname = "ticket"\non = "merge"\nmetadata = ["ticket"]\n'


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    directory = tmp_path_factory.mktemp("story")
    (directory / "raw").write_bytes(RAW)
    with Mounts(directory) as mounts:
        mount = mounts()
        data, ml = mount.repo("data"), mount.repo("ml")
        mount.call("config", "ml", settings=SETTINGS)
        data.write("load", {"note": "1"})
        sh(f"cp {directory}/raw {data}/@load/raw", cwd=directory)
        ids = SimpleNamespace(raw=data.commit("load", "Load"))
        ids.raw_merged = data.merge("load")
        (ml / "@exp").mkdir()
        sh(f"base64 {data}/@main/raw > clean", cwd=ml / "@exp")
        ids.clean = ml.commit("exp", "Clean")
        sh("sort clean > model", cwd=ml / "@exp")
        ids.model = ml.commit("exp", "Train", author="Somebody Else")
        ids.squashed = ml.merge("exp", squash=True, metadata={"ticket": "7"})
        data.commit_files("main", {"raw": "later"})
        ids.bytes = {"raw": RAW, **ml.files()}
        ids.store, ids.anchor = mount.store, directory / "anchors.jsonl"
        lakefuse("anchor", ml / "@main/model", "--to", f"file:{ids.anchor}")
        mount.unmount()
    return ids


@pytest.fixture
def copied(made, tmp_path, monkeypatch, lakes):
    monkeypatch.setenv("LAKEFUSE_ANCHOR", f"file:{shutil.copy(made.anchor, tmp_path)}")
    shutil.copytree(made.store, tmp_path / "store")
    return lakes()


@pytest.fixture
def story_of(keys, tmp_path):
    def story_of(lake, ref="main"):
        proof = str(tmp_path / "proof")
        attestation.attest((lake / f"ml/@{ref}/model").place, proof, str(keys / "ssh"), str)
        return attestation.verify_proof(proof, str(keys / "ssh.pub")).statement.predicate

    return story_of


def verify(lake, recursive=True):
    return integrity.verify((lake / "ml/@main/model").place, recursive=recursive)


def packs(lake):
    return list(lake.store.glob("repos/*/packs/*"))


def test_the_story_goes_back_to_the_raw_data(made, copied, story_of):
    story = story_of(copied)
    assert {one.path: one.sha256 for one in story.files} == {
        path: hashlib.sha256(data).hexdigest() for path, data in made.bytes.items()
    }
    assert {one.path: one.commits for one in story.files} == {
        "model": (made.model, made.squashed),
        "clean": (made.clean,),
        "raw": (made.raw, made.raw_merged),
    }
    paths = [one.path for one in story.files]
    assert [
        (step.runs[-1].command[0], [paths[at] for at in step.inputs], [paths[at] for at in step.outputs])
        for step in story.steps
    ] == [("sort", ["clean"], ["model"]), ("base64", ["raw"], ["clean"]), ("cp", [], ["raw"])]
    assert [gap.code for gap in story.gaps] == ["outside_the_lake"]
    text, me = tell(story), f"{Caller.current().login}@{socket.gethostname()}"
    assert f"by {me} (author: Somebody Else)" in text
    assert f"merged     {made.squashed[:8]} on main by {me}" in text and "passed     ticket" in text
    assert json.loads(made.anchor.read_text())["claim"]["tree"] in text


def test_only_a_recursive_check_reads_the_inputs(copied):
    assert (verify(copied).verdict, verify(copied).intact_inputs) == ("verified", 2)
    forgery.replace_bytes(packs(copied), RAW[100:108], b"12345678")
    plain = verify(copied, recursive=False)
    assert (plain.verdict, plain.inputs_checked) == ("verified", False)
    assert "inputs were not checked" in plain.message
    report = verify(copied)
    assert report.verdict == "tampered" and "data/raw" in report.message


def test_an_inputs_own_anchor_must_hold(copied):
    integrity.anchor((copied / "data").place)
    assert verify(copied).verdict == "verified"
    journal = copied.store / copied.opened.store.repo("data").prefix / "journal"
    max(journal.iterdir()).unlink()
    assert verify(copied).verdict == "tampered"


def test_a_hidden_input_stays_hidden(copied, story_of):
    copied.repo("data").configure('[[access]]\npaths = "raw"\nread = []')
    guest = copied.as_user(Caller.named("guest"))
    story = story_of(guest)
    assert [one.path for one in story.files] == ["model", "clean"]
    assert "hidden" in [gap.code for gap in story.gaps] and "/raw" not in tell(story)
    assert guest.call("input_evidence", "ml/@main/model")["hidden"] == 1
    with pytest.raises(AccessDenied):
        guest.call("statement", "data/@main")


def test_a_purged_input_is_said_to_be_purged(copied, story_of):
    story_of(copied)  # The cache now holds it.
    copied.call("purge", "data/@main/raw", reason="Asked to")
    story = story_of(copied)
    assert [(one.absent, one.sha256) for one in story.files if one.path == "raw"] == [("purged", None)]
    assert "input_purged" in [gap.code for gap in story.gaps] and "none: purged" in tell(story)
    report = verify(copied)
    assert (report.verdict, report.intact_inputs, report.absent_inputs) == ("verified", 1, {"purged": 1})


def test_an_expired_input_is_said_to_have_expired(made, copied, story_of, monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    data, ml = copied.repo("data"), copied.repo("ml")
    story_of(copied)
    # Retention spares the inputs of whatever is at a head.
    ml.call("delete_branch", "@exp")
    ml.act("main", "revert", {"commit": made.squashed, "metadata": {"ticket": "9"}})
    data.call("delete_branch", "@load")
    data.commit_files("main", {"raw": "with no record"})
    data.configure('[[retain]]\npaths = "raw"\nversions = 1')
    assert data.call("gc", grace="0")["bytes_freed"] >= len(RAW)
    story = story_of(copied, made.squashed)
    assert [(one.absent, one.sha256) for one in story.files if one.path == "raw"] == [("collected", None)]
    assert "none: expired" in tell(story)
    report = integrity.verify((ml / f"@{made.squashed}/model").place, recursive=True)
    assert (report.verdict, report.absent_inputs) == ("verified", {"collected": 1})
