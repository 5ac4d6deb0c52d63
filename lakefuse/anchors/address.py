"""From the address that a user gives to the anchor that it names."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lakefuse.anchors.base import Anchor
from lakefuse.anchors.file import FileAnchor
from lakefuse.errors import InvalidValue, MissingExtra
from lakefuse.platform.homes import data_home

if TYPE_CHECKING:
    from lakefuse.anchors.ethereum import EthereumAnchor

_SPELLING = "an anchor is file:PATH or ethereum:RPC_URL#CONTRACT"


def open_anchor(address: str | None = None) -> Anchor:
    """The anchor at `address`, else at $LAKEFUSE_ANCHOR, else the user's own file. Contacts nothing yet."""
    if address is None:
        address = os.environ.get("LAKEFUSE_ANCHOR") or None
    if address is None:
        return FileAnchor(data_home(only_absolute=True) / "anchors.jsonl", make_directory=True)
    kind, _, place = address.partition(":")
    if kind == "file" and place and "\0" not in place:
        # The shell leaves a tilde alone when it follows "file:".
        return FileAnchor(Path(os.path.abspath(os.path.expanduser(place))))
    if kind == "ethereum" and "#" in place:
        url, _, contract = place.rpartition("#")
        return _ethereum()(url, contract)
    raise InvalidValue(f"{address!r} is not the address of an anchor", hint=_SPELLING)


def deploy_anchor(url: str) -> Anchor:
    return _ethereum().deploy(url)


def _ethereum() -> "type[EthereumAnchor]":
    limit = sys.getrecursionlimit()
    try:
        from lakefuse.anchors.ethereum import EthereumAnchor
    except ModuleNotFoundError as error:
        raise MissingExtra("ethereum", "an Ethereum anchor") from error
    sys.setrecursionlimit(limit)  # py_ecc raises it so far that deep JSON would overflow the stack.
    return EthereumAnchor
