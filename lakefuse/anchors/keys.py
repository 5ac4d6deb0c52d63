"""The key that signs Ethereum transactions. It never appears in an argument or a message."""

import json
import os
from pathlib import Path

from eth_account import Account
from eth_account.signers.local import LocalAccount

from lakefuse.anchors.base import AnchorRefused

KEY = "LAKEFUSE_ETHEREUM_KEY"
KEYSTORE = "LAKEFUSE_ETHEREUM_KEYSTORE"
PASSWORD = "LAKEFUSE_ETHEREUM_PASSWORD"


def signing_account() -> LocalAccount:
    key, keystore = os.environ.get(KEY), os.environ.get(KEYSTORE)
    if key and keystore:
        raise AnchorRefused(f"both {KEY} and {KEYSTORE} are set", hint="unset one of them")
    if not key and not keystore:
        raise AnchorRefused(
            "writing to an Ethereum anchor needs a key",
            hint=f"set {KEYSTORE} and {PASSWORD}, or {KEY}",
        )
    secret = _unlock(keystore) if keystore else (key or "").strip()
    try:
        account: LocalAccount = Account.from_key(secret)
    except Exception:
        # The library's errors have no common class, and may quote the key.
        raise AnchorRefused(f"{KEY} is not a private key", hint="give 64 hexadecimal digits") from None
    return account


def _unlock(keystore: str) -> bytes:
    try:
        locked = json.loads(Path(keystore).read_bytes())
    except OSError as error:
        raise AnchorRefused(f"cannot read the keystore {keystore}: {error.strerror}") from None
    except ValueError:
        raise AnchorRefused(f"the keystore {keystore} is not JSON") from None
    try:
        return bytes(Account.decrypt(locked, os.environ.get(PASSWORD, "")))
    except Exception:
        raise AnchorRefused(
            f"cannot unlock the keystore {keystore}",
            hint=f"check {PASSWORD}, and that the file is in the Web3 Secret Storage format",
        ) from None
