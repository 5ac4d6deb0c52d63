"""An anchor in our contract on an Ethereum chain, reached over JSON-RPC."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.resources import files
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import requests
from eth_account.signers.local import LocalAccount
from eth_typing import ChecksumAddress
from web3 import HTTPProvider, Web3
from web3.contract.contract import Contract, ContractConstructor, ContractFunction
from web3.exceptions import ContractLogicError, TransactionNotFound, Web3RPCError
from web3.middleware import ExtraDataToPOAMiddleware
from web3.types import TxParams, TxReceipt

from lakefuse.anchors.base import (
    MARK_BYTES,
    TIME_FORMAT,
    Anchor,
    AnchoredHashes,
    AnchorRecord,
    AnchorRefused,
    AnchorUnavailable,
)
from lakefuse.anchors.keys import signing_account
from lakefuse.errors import InvalidValue, LakeError
from lakefuse.storage import is_web_address

REQUEST_SECONDS = 20
MINING_SECONDS = 300
SEND_ATTEMPTS = 6
_POLL_SECONDS = 0.25

T = TypeVar("T")

# Made by `vyper -f abi,bytecode,bytecode_runtime contract.vy`. Deployed contracts are recognised by their
# code, so a changed contract must be added beside this one, never put in its place.
_ABI, _BYTECODE, _RUNTIME = files(__package__).joinpath("contract.compiled").read_text().splitlines()


class EthereumAnchor(Anchor):
    def __init__(self, url: str, contract: str) -> None:
        self._node = _RpcClient(url)
        self._location = _checked_address(contract)
        self.address = f"ethereum:{url}#{self._location}"

    @property
    def public_address(self) -> str:
        return f"ethereum:{self._node.host}#{self._location}"

    @classmethod
    def deploy(cls, url: str) -> Self:
        node = _RpcClient(url)
        with node.reporting():
            factory = node.web3.eth.contract(abi=_ABI, bytecode=_BYTECODE)
            return cls(url, str(node.send(factory.constructor())["contractAddress"]))

    def permit(self, account: str, allowed: bool) -> None:
        """Only the deployer may."""
        other = _checked_address(account)
        with self._node.reporting():
            self._node.send(self._contract.functions.permit(other, allowed))

    def records(self, dataset: str) -> list[AnchorRecord]:
        found: list[AnchorRecord] = []
        with self._node.reporting():
            functions, key = self._contract.functions, bytes.fromhex(dataset)
            count = functions.count(key).call()
            while len(found) < count:
                page = functions.records(key, len(found)).call()
                if not page:
                    raise AnchorUnavailable(f"{self._node} gave only {len(found)} of {count} records")
                for hashes, seconds, block in page:
                    claim = AnchoredHashes(*(value.hex() for value in hashes))
                    when = datetime.fromtimestamp(seconds, UTC).strftime(TIME_FORMAT)
                    found.append(AnchorRecord(claim, when, block))
        return found

    def marks(self, dataset: str, record: AnchorRecord) -> list[str]:
        wanted = {"dataset": bytes.fromhex(dataset), "tree": bytes.fromhex(record.claim.tree)}
        seconds = int(datetime.fromisoformat(record.time).timestamp())
        # On Arbitrum a contract is told the block number of the parent chain, but the time of its own.
        for by_time in (False, True):
            # Nodes may forget old logs, and the verdict does not rest on them.
            with suppress(AnchorUnavailable), self._node.reporting():
                blocks = self._node.blocks_at(seconds) if by_time else (record.position, record.position)
                for event in self._contract.events.Anchored().get_logs(wanted, *blocks):
                    packed = event["args"]["marks"]
                    return [packed[at : at + MARK_BYTES].hex() for at in range(0, len(packed), MARK_BYTES)]
        return []

    def append(self, dataset: str, claim: AnchoredHashes, marks: Sequence[str]) -> None:
        hashes = tuple(map(bytes.fromhex, (claim.tree, claim.journal, claim.repo, claim.store)))
        with self._node.reporting():
            # An attempt that gave up waiting may have left this very record on its way.
            if self._node.await_pending() and any(one.claim == claim for one in self.records(dataset)):
                return
            call = self._contract.functions.append(
                bytes.fromhex(dataset), hashes, bytes.fromhex("".join(marks))
            )
            self._node.send(call)

    @cached_property
    def _contract(self) -> Contract:
        # Another contract could answer the same calls and still let its owner edit the records.
        if self._node.web3.eth.get_code(self._location).to_0x_hex() != _RUNTIME:
            raise AnchorUnavailable(
                f"{self._node} has no lakefuse anchor contract at {self._location}",
                hint="check the address and the chain, or deploy one with `lakefuse anchor --deploy RPC_URL`",
            )
        return self._node.web3.eth.contract(self._location, abi=_ABI)


class _RpcClient:
    def __init__(self, url: str) -> None:
        if not is_web_address(url) or "#" in url:
            raise InvalidValue("the address of an Ethereum node must be an http:// or https:// URL")
        self.host = urlsplit(url).netloc.rpartition("@")[2]
        provider = HTTPProvider(url, {"timeout": REQUEST_SECONDS}, exception_retry_configuration=None)
        # This would let an answer send us to a URL of the node's choosing.
        provider.global_ccip_read_enabled = False
        self.web3 = Web3(provider)
        # Private chains often keep signatures in their block headers, which web3 refuses by default.
        self.web3.middleware_onion.inject(ExtraDataToPOAMiddleware, layer=0)

    def __str__(self) -> str:
        # The rest of the URL often holds an API key.
        return f"the Ethereum node at {self.host}"

    @cached_property
    def _account(self) -> LocalAccount:
        return signing_account()

    def blocks_at(self, seconds: int) -> tuple[int, int]:
        """The first and the last block with this time."""
        eth = self.web3.eth
        numbers = range(eth.block_number + 1)
        first, after = (
            bisect_left(numbers, one, key=lambda number: eth.get_block(number)["timestamp"])
            for one in (seconds, seconds + 1)
        )
        return first, after - 1

    def await_pending(self) -> bool:
        """Wait until the transactions that this account has sent are mined. False if all were."""
        count = partial(self.web3.eth.get_transaction_count, self._account.address)
        if (sent := count("pending")) <= count("latest"):
            return False
        earlier = f"an earlier transaction from {self._account.address}"
        return self._await(earlier, lambda: count("latest") >= sent)

    def _await(self, transaction: str, ask: Callable[[], T | None]) -> T:
        """The fee may be paid by now, so a node that fails is asked again."""
        deadline, pause = time.monotonic() + MINING_SECONDS, _POLL_SECONDS
        while True:
            try:
                with self.reporting():
                    if found := ask():
                        return found
                problem = f"was not mined in {MINING_SECONDS} seconds"
            except AnchorUnavailable as error:
                problem, pause = f"may have been mined, but {error.message}", min(2 * pause, 8)
            if time.monotonic() > deadline:
                raise AnchorUnavailable(
                    f"{transaction} {problem}", hint="it may yet succeed: look it up before you try again"
                )
            time.sleep(pause)

    def send(self, call: ContractFunction | ContractConstructor) -> TxReceipt:
        """Sign here, so that the node never sees the key, and wait for the transaction to be mined."""
        eth, sender = self.web3.eth, self._account.address
        for attempt in range(1, SEND_ATTEMPTS + 1):
            fields: TxParams = {"from": sender, "nonce": eth.get_transaction_count(sender, "pending")}
            if "baseFeePerGas" not in eth.get_block("latest"):
                fields["gasPrice"] = eth.gas_price
            try:
                transaction: Any = call.build_transaction(fields)
                signed = self._account.sign_transaction(transaction)
                # With no reply, the node may have it or not. The same bytes can be mined only once.
                is_received = False
                with suppress(requests.RequestException):
                    is_received = bool(eth.send_raw_transaction(signed.raw_transaction))
                break
            except Web3RPCError as error:
                # Another process that signs with the same key may have taken the nonce.
                if (
                    attempt == SEND_ATTEMPTS
                    or eth.get_transaction_count(sender, "pending") == fields["nonce"]
                ):
                    raise AnchorRefused(
                        f"{self} refused a transaction from {sender}: {_said(error)}"
                    ) from None
                time.sleep(0.1 * attempt)

        def mined() -> TxReceipt | None:
            nonlocal is_received
            with suppress(TransactionNotFound):
                return eth.get_transaction_receipt(signed.hash)
            with suppress(Web3RPCError):
                is_received = is_received or bool(eth.send_raw_transaction(signed.raw_transaction))
            return None

        receipt = self._await(name := f"transaction {signed.hash.to_0x_hex()}", mined)
        if not receipt["status"]:
            raise AnchorRefused(f"{name} was mined, but failed")
        return receipt

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except LakeError:
            raise
        except ContractLogicError as error:
            reason = (error.message or "").removeprefix("execution reverted: ")
            raise AnchorRefused(f"the contract refused: {reason}") from None
        except Web3RPCError as error:
            raise AnchorUnavailable(f"{self} answered with an error: {_said(error)}") from None
        except requests.HTTPError as error:
            status = "an error" if error.response is None else f"status {error.response.status_code}"
            raise AnchorUnavailable(f"{self} answered with {status}") from None
        except requests.Timeout:
            raise AnchorUnavailable(f"{self} did not answer in {REQUEST_SECONDS} seconds") from None
        except requests.RequestException as error:
            raise AnchorUnavailable(f"cannot reach {self} ({type(error).__name__})") from None
        except Exception as error:
            # What web3 raises for a malformed answer depends on where its parsing happens to fail.
            raise AnchorUnavailable(f"{self} gave an answer that is not Ethereum JSON-RPC") from error


def _said(error: Web3RPCError) -> str:
    detail = (error.rpc_response or {}).get("error")
    return str(detail["message"]) if isinstance(detail, dict) else error.message


def _checked_address(text: str) -> ChecksumAddress:
    digits = text.removeprefix("0x")
    mixed_case = digits not in (digits.lower(), digits.upper())
    if not Web3.is_address(text) or (mixed_case and not Web3.is_checksum_address(text)):
        raise InvalidValue(f"{text!r} is not an Ethereum address", hint="check it for a typing mistake")
    return Web3.to_checksum_address(text)
