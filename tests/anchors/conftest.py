import secrets
import subprocess
import time

import pytest

from lakefuse.anchors.address import deploy_anchor, open_anchor
from tests.support.programs import free_port, require


class Chain:
    def __init__(self, url):
        from web3 import HTTPProvider, Web3

        self.url = url
        self.web3 = Web3(HTTPProvider(url, exception_retry_configuration=None))

    def funded_account(self):
        account = self.web3.eth.account.from_key(secrets.token_bytes(32))
        self.web3.provider.make_request("anvil_setBalance", [account.address, hex(10**20)])
        return account


@pytest.fixture(scope="session")
def chain():
    port = free_port()
    command = [require("anvil"), "--host", "127.0.0.1", "--port", str(port), "--silent"]
    with subprocess.Popen(command) as process:
        try:
            chain, deadline = Chain(f"http://127.0.0.1:{port}"), time.monotonic() + 60
            while not chain.web3.is_connected():
                assert process.poll() is None and time.monotonic() < deadline, "anvil did not start"
                time.sleep(0.1)
            yield chain
        finally:
            process.terminate()


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    for name in ("ANCHOR", "ETHEREUM_KEY", "ETHEREUM_KEYSTORE", "ETHEREUM_PASSWORD"):
        monkeypatch.delenv(f"LAKEFUSE_{name}", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def deployer(chain, monkeypatch):
    account = chain.funded_account()
    monkeypatch.setenv("LAKEFUSE_ETHEREUM_KEY", account.key.hex())
    return account


@pytest.fixture
def contract(chain, deployer):
    return deploy_anchor(chain.url)


@pytest.fixture
def file(tmp_path):
    return open_anchor(f"file:{tmp_path}/anchors.jsonl")


@pytest.fixture(params=["file", "contract"])
def either(request):
    return request.getfixturevalue(request.param)
