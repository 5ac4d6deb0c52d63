"""Nodes that limit their rate, lose replies, or number their blocks as Arbitrum does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lakefuse.anchors.address import open_anchor
from lakefuse.anchors.base import AnchoredHashes, AnchorUnavailable
from tests.support.samples.families import digest

pytestmark = pytest.mark.slow

DATASET = digest("dataset")


def hashes(name):
    return AnchoredHashes(*[digest(name)] * 4)


@pytest.fixture
def behind(chain, contract):
    """The anchor, through a node that gives `alter(method, answer)`: JSON or a status."""
    servers = []

    def start(alter):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answer = {
                    **chain.web3.provider.make_request(asked["method"], asked["params"]),
                    "id": asked["id"],
                }
                answer = alter(asked["method"], answer)
                self.send_response(answer if isinstance(answer, int) else 200)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *arguments):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return open_anchor(contract.address.replace(chain.url, f"http://127.0.0.1:{server.server_port}"))

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("failing", ["eth_getTransactionReceipt", "eth_sendRawTransaction"])
def test_a_passing_failure_pays_once(chain, contract, deployer, behind, failing):
    statuses = [429, 502]
    anchor = behind(lambda method, answer: statuses.pop() if method == failing and statuses else answer)
    anchor.append(DATASET, hashes("a"), [])
    assert 502 not in statuses
    assert [record.claim for record in contract.records(DATASET)] == [hashes("a")]
    assert chain.web3.eth.get_transaction_count(deployer.address) == 2


def test_a_lasting_failure_names_the_transaction(chain, behind, monkeypatch):
    monkeypatch.setattr("lakefuse.anchors.ethereum.MINING_SECONDS", 0.3)
    anchor = behind(lambda method, answer: 429 if method == "eth_getTransactionReceipt" else answer)
    with pytest.raises(AnchorUnavailable, match="status 429") as failure:
        anchor.append(DATASET, hashes("a"), [])
    assert chain.web3.eth.get_block("latest")["transactions"][0].to_0x_hex() in failure.value.message


def test_trying_again_waits_for_the_transaction_that_is_pending(
    chain, contract, deployer, behind, monkeypatch
):
    request, counted = chain.web3.provider.make_request, []

    def mine_meanwhile(method, answer):
        counted.append(method)
        if counted.count("eth_getTransactionCount") == 3:
            request("evm_mine", [])
        return answer

    request("evm_setAutomine", [False])
    try:
        with monkeypatch.context() as impatient, pytest.raises(AnchorUnavailable, match="not mined"):
            impatient.setattr("lakefuse.anchors.ethereum.MINING_SECONDS", 0.1)
            contract.append(DATASET, hashes("a"), [])
        behind(mine_meanwhile).append(DATASET, hashes("a"), [])
    finally:
        request("evm_setAutomine", [True])
    assert chain.web3.eth.get_transaction_count(deployer.address, "pending") == 2
    assert len(contract.records(DATASET)) == 1


@pytest.mark.parametrize("other_number", [1, 20_000_000])
def test_marks_are_found_where_a_contract_sees_another_chains_block_number(
    chain, contract, behind, other_number
):
    def as_arbitrum(method, answer):
        if method == "eth_call" and len(answer["result"]) > 2 + 64 * 6:
            answer["result"] = answer["result"][:-64] + f"{other_number:064x}"
        return answer

    marks = [digest("one")[:24]]
    for step in (lambda: None, lambda: contract.append(DATASET, hashes("a"), marks), lambda: None):
        step()
        chain.web3.provider.make_request("anvil_mine", [hex(7), hex(2)])
    anchor = behind(as_arbitrum)
    [record] = anchor.records(DATASET)
    assert (record.position, anchor.marks(DATASET, record)) == (other_number, marks)
