import json
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from lakefuse import anchors
from lakefuse.anchors.address import deploy_anchor, open_anchor
from lakefuse.anchors.base import AnchoredHashes, AnchorRefused, AnchorUnavailable
from lakefuse.errors import InvalidValue
from tests.support.programs import require
from tests.support.samples.families import digest

PACKAGE = Path(anchors.__file__).parent
DATASET = digest("dataset")
NOWHERE = "0x" + "12" * 20


def claim(name):
    return AnchoredHashes(*(digest(f"{name} {field}") for field in AnchoredHashes.__struct_fields__))


@pytest.mark.slow
def test_the_compiled_contract_is_what_its_source_compiles_to():
    command = [require("vyper"), "-f", "abi,bytecode,bytecode_runtime", "contract.vy"]
    compiled = subprocess.run(command, cwd=PACKAGE, check=True, capture_output=True).stdout
    assert compiled == (PACKAGE / "contract.compiled").read_bytes()


def test_the_contract_can_change_only_by_appending_or_permitting():
    abi = json.loads((PACKAGE / "contract.compiled").read_text().splitlines()[0])
    changing = {f["name"] for f in abi if f["type"] == "function" and f["stateMutability"] != "view"}
    assert changing == {"append", "permit"}


def test_reading_needs_no_key(contract, monkeypatch):
    marks = [digest("one")[:24], digest("two")[:24]]
    contract.append(DATASET, claim("a"), marks)
    monkeypatch.delenv("LAKEFUSE_ETHEREUM_KEY")
    reader = open_anchor(contract.address)
    [record] = reader.records(DATASET)
    assert (record.claim, reader.marks(DATASET, record)) == (claim("a"), marks)
    assert reader.records(digest("another")) == []
    with pytest.raises(AnchorRefused, match="needs a key"):
        reader.append(DATASET, claim("b"), [])


def test_records_past_one_page_are_all_read(chain, contract):
    sender, location = chain.web3.eth.accounts[0], contract.address.rpartition("#")[2]
    contract.permit(sender, True)
    raw = chain.web3.eth.contract(location, abi=(PACKAGE / "contract.compiled").read_text().splitlines()[0])
    hashes = [digest(str(number)) for number in range(130)]
    for value in hashes:
        data = raw.encode_abi("append", [bytes.fromhex(DATASET), [bytes.fromhex(value)] * 4, b""])
        fields = {"from": sender, "to": location, "data": data, "gas": hex(300_000)}
        sent = chain.web3.provider.make_request("eth_sendTransaction", [fields])["result"]
    chain.web3.eth.wait_for_transaction_receipt(sent)
    assert [record.claim.tree for record in contract.records(DATASET)] == hashes


def test_only_accounts_that_the_deployer_allows_may_anchor(chain, contract, monkeypatch):
    other = chain.funded_account()
    contract.append(DATASET, claim("deployer"), [])
    monkeypatch.setenv("LAKEFUSE_ETHEREUM_KEY", other.key.hex())
    theirs = open_anchor(contract.address)
    with pytest.raises(AnchorRefused, match="has not allowed"):
        theirs.append(DATASET, claim("before"), [])
    contract.permit(other.address, True)
    theirs.append(DATASET, claim("allowed"), [])
    with pytest.raises(AnchorRefused, match="only the deployer"):
        theirs.permit(NOWHERE, True)
    contract.permit(other.address, False)
    with pytest.raises(AnchorRefused, match="has not allowed"):
        theirs.append(DATASET, claim("after"), [])
    assert [record.claim for record in contract.records(DATASET)] == [claim("deployer"), claim("allowed")]


def test_writers_that_share_a_key_all_land(contract):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: open_anchor(contract.address).append(DATASET, claim(name), []), "abc"))
    assert {record.claim for record in contract.records(DATASET)} == set(map(claim, "abc"))


def test_the_key_may_come_from_a_keystore(chain, tmp_path, monkeypatch):
    account = chain.funded_account()
    (tmp_path / "key.json").write_text(json.dumps(account.encrypt("right", kdf="pbkdf2", iterations=2)))
    monkeypatch.setenv("LAKEFUSE_ETHEREUM_KEYSTORE", str(tmp_path / "key.json"))
    monkeypatch.setenv("LAKEFUSE_ETHEREUM_PASSWORD", "wrong")
    with pytest.raises(AnchorRefused, match="cannot unlock"):
        deploy_anchor(chain.url)
    monkeypatch.setenv("LAKEFUSE_ETHEREUM_PASSWORD", "right")
    deploy_anchor(chain.url)
    assert chain.web3.eth.get_transaction_count(account.address) == 1


@pytest.mark.parametrize(
    ("key", "cause"), [("secret-words", "not a private key"), ("ab" * 32, "(?i)funds|gas")]
)
def test_a_key_that_cannot_be_used_is_explained_and_never_shown(chain, monkeypatch, key, cause):
    monkeypatch.setenv("LAKEFUSE_ETHEREUM_KEY", key)
    with pytest.raises(AnchorRefused, match=cause) as caught:
        deploy_anchor(chain.url)
    assert key not in str(caught.value)


def test_a_mistyped_contract_address_is_refused(chain):
    with pytest.raises(InvalidValue):
        open_anchor(f"ethereum:{chain.url}#0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAeD")


@pytest.mark.parametrize("code", ["0x", "0x60206000f3"], ids=["none", "one that answers zero"])
def test_another_contract_is_not_an_empty_anchor(chain, code):
    chain.web3.provider.make_request("anvil_setCode", [NOWHERE, code])
    with pytest.raises(AnchorUnavailable, match="no lakefuse anchor contract"):
        open_anchor(f"ethereum:{chain.url}#{NOWHERE}").records(DATASET)


def test_a_node_that_is_down_is_named_without_its_api_key():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        anchor = open_anchor(
            f"ethereum:http://user:sesame@127.0.0.1:{closed.getsockname()[1]}/sesame#{NOWHERE}"
        )
        with pytest.raises(AnchorUnavailable, match="cannot reach") as caught:
            anchor.records(DATASET)
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (503, b""),
        (200, b"<html>"),
        (200, b"[]"),
        (200, b'{"jsonrpc":"2.0","id":0,"error":{"code":-32005,"message":"slow down"}}'),
    ],
)
def test_a_node_that_answers_badly_is_unavailable(status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(AnchorUnavailable):
            open_anchor(f"ethereum:http://127.0.0.1:{server.server_port}#{NOWHERE}").records(DATASET)
