"""Signing a proof and checking it, with no mount."""

import base64
import hashlib
import json
import os
import random
import shutil

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from google.protobuf import json_format
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from lakefuse.anchors.address import open_anchor
from lakefuse.attestation import verify_proof
from lakefuse.lake.process_lakes import close_process_lakes
from tests.support.urls import WORK, command, command_json

MODEL = b"weights"


@pytest.fixture
def attest(work, keys, tmp_path, monkeypatch):
    """It writes `proof` in the current directory, which also has a copy of `model`."""
    monkeypatch.chdir(tmp_path)
    (work / "model").write_bytes(MODEL)
    (tmp_path / "model").write_bytes(MODEL)
    work.commit("Train")

    def attest(path="model", key="ssh", status=0, output="proof"):
        return command_json(
            "attest", f"{WORK}/{path}", "--output", output, "--key", keys / key, status=status
        )

    return attest


@pytest.fixture
def verify(keys):
    def verify(*arguments, key="ssh.pub", status=0):
        return command_json("verify", "--proof", "proof", "--key", keys / key, *arguments, status=status)

    return verify


def test_the_formats_own_libraries_accept_it(attest, keys, tmp_path):
    attest()
    fingerprint = (keys / "fingerprint").read_text()
    envelope = Envelope.from_dict(json.loads((tmp_path / "proof").read_text()))
    right, wrong = (
        SSlibKey.from_crypto(load_ssh_public_key((keys / name).read_bytes()), fingerprint)
        for name in ("ssh.pub", "other.pub")
    )
    assert envelope.verify([right], 1) and envelope.payload_type == "application/vnd.in-toto+json"
    with pytest.raises(VerificationError):
        envelope.verify([wrong], 1)
    statement = Statement.copy_from_pb(json_format.Parse(envelope.payload, statement_pb2.Statement()))
    statement.validate()
    (subject,) = statement.pb.subject
    assert (subject.name, subject.digest["sha256"]) == ("model", hashlib.sha256(MODEL).hexdigest())


@pytest.mark.parametrize("key", ["ssh", "ssh-locked", "pem", "pem-text", "pem-locked"])
def test_each_form_of_key_signs_and_no_store_is_needed_to_verify(attest, verify, key, tmp_path, monkeypatch):
    if "locked" in key:
        assert "has a passphrase" in attest(key=key, status=1)["message"]
        monkeypatch.setenv("LAKEFUSE_KEY_PASSPHRASE", "wrong")
        assert "does not unlock" in attest(key=key, status=1)["message"]
        monkeypatch.setenv("LAKEFUSE_KEY_PASSPHRASE", "sésame")
    attest(key=key)
    close_process_lakes()  # Its background tasks would write to the store while that is being removed.
    shutil.rmtree(tmp_path / "store")
    assert verify("model", key=f"{key}.pub")["data_checked"]
    assert "another key" in verify("model", key="other.pub", status=1)["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["ssh", "pem"])
def test_a_key_as_windows_saves_it(attest, verify, keys, tmp_path, key, encoding):
    for name in (key, f"{key}.pub"):
        (tmp_path / name).write_text("\n" + (keys / name).read_text(), encoding, newline="\r\n")
    attest(key=tmp_path / key)
    verify(key=tmp_path / f"{key}.pub")


def test_a_wrong_key_is_named_and_accuses_nobody(attest, verify, tmp_path):
    for key, cause in [
        ("ssh.pub", "not a private key"),
        ("ecdsa", "not an Ed25519"),
        ("none", "cannot read"),
    ]:
        assert cause in attest(key=key, status=1)["message"]
    assert not (tmp_path / "proof").exists()
    assert "proof" in verify(status=4)["message"]
    attest()
    for key, cause in [
        ("ssh", "is a private key"),
        ("ecdsa.pub", "not an Ed25519"),
        ("fingerprint", "not a public"),
    ]:
        assert cause in verify(key=key, status=4)["message"]
    assert "nothing" in verify("nothing", status=4)["message"]


def test_any_changed_byte_fails(attest, verify, keys, tmp_path):
    attest()
    proof, generator = (tmp_path / "proof").read_bytes(), random.Random(1)
    payload = json.loads(proof)["payload"].encode()
    start = proof.index(payload)
    # All of the envelope, the padding of its base64 included, and a sample of the payload.
    places = [*range(start), *range(start + len(payload) - 4, len(proof))]
    places += generator.sample(range(start, start + len(payload)), 50)
    changed = [proof[:at] + bytes([proof[at] ^ bit]) + proof[at + 1 :] for at in places for bit in (1, 32)]
    forged = base64.b64encode(base64.b64decode(payload).replace(b"Train", b"Other"))
    changed += [b"", proof[:-1], proof + b"\n", b" " + proof, proof.replace(payload, forged)]
    for one in changed:
        (tmp_path / "changed").write_bytes(one)
        assert verify_proof("changed", str(keys / "ssh.pub")).verdict == "tampered", one
    for data in (b"Weights", MODEL + b"\0", b""):
        (tmp_path / "model").write_bytes(data)
        assert hashlib.sha256(data).hexdigest() in verify("model", status=1)["message"]


DIRECTORY_CHANGES = {
    "changed": lambda d: (d / "sub/b").write_text("3"),
    "added": lambda d: (d / "c").write_text(""),
    "removed": lambda d: (d / "a").unlink(),
    "renamed": lambda d: (d / "a").rename(d / "sub/a"),
    "link made a file": lambda d: ((d / "link").unlink(), (d / "link").write_text("a")),
    "pipe": lambda d: os.mkfifo(d / "pipe"),
}


def test_a_directory_must_match_in_every_name_and_byte(attest, verify, work, tmp_path):
    (tmp_path / "d/sub").mkdir(parents=True)
    for name, text in {"a": "1", "sub/b": "2", os.fsdecode(b"caf\xe9"): ""}.items():
        (tmp_path / "d" / name).write_text(text)
    (tmp_path / "d/link").symlink_to("a")
    command("cp", "-r", "d", f"{WORK}/out")
    work.commit("Export")
    assert len(attest("out")["subject"]) == 4
    verify("d")
    verify(f"{WORK}/out")
    verify("model", status=4)
    for name, change in DIRECTORY_CHANGES.items():
        change(shutil.copytree(tmp_path / "d", tmp_path / name, symlinks=True))
        verify(name, status=1)
    assert [one["name"] for one in attest("out/link")["subject"]] == ["out/a"]


def test_what_cannot_be_attested_is_refused_and_nothing_is_overwritten(attest, work, keys, tmp_path):
    assert attest("absent", status=1)["error"] == "not_found"
    assert attest(output="model", status=1)["error"] == "name_taken"
    assert (tmp_path / "model").read_bytes() == MODEL
    attest(output=f"{WORK}/model.proof")
    assert attest("model.proof", status=1)["error"] == "staged_changes"
    (work / "model").write_text("newer")
    assert attest(status=1)["error"] == "staged_changes"


def test_the_proof_names_the_anchor_that_covers_it(attest, verify, work, tmp_path):
    address = f"file:{tmp_path}/xdg-data/lakefuse/anchors.jsonl"
    assert "not_anchored" in [gap["code"] for gap in attest()["gaps"]]
    verify("--strict", status=3)
    receipt = command_json("anchor", "lakefuse://hr")
    assert "not_anchored" not in [gap["code"] for gap in attest()["gaps"]]
    assert verify("--strict", "--with", address)["anchored_hash"] == receipt["anchored_hash"]
    verify("--with", f"file:{tmp_path}/another.jsonl", status=1)
    (work / "model").write_text("newer")
    work.commit("Train again")
    assert "not_anchored" in [gap["code"] for gap in attest()["gaps"]]


def test_a_tag_that_has_moved_is_not_attested(attest, work, keys):
    tag = work.tag("v1")
    command("anchor", tag / "model")
    tag.delete()
    work.commit("Later", allow_empty=True)
    refused = command_json("attest", work.tag("v1") / "model", "-o", "proof", "--key", keys / "ssh", status=1)
    assert refused["error"] == "tampered"


def test_a_proof_gives_away_no_secret_of_an_ethereum_nodes_address():
    contract = "0x" + "1" * 40
    anchor = open_anchor(f"ethereum:http://me:secret@127.0.0.1:8545/v3/secret?key=secret#{contract}")
    assert anchor.public_address == f"ethereum:127.0.0.1:8545#{contract}"
