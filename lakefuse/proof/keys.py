"""Ed25519 keys, in the forms that ssh-keygen and openssl write."""

import base64
from collections.abc import Callable

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from lakefuse.errors import LakeError
from lakefuse.text import decode

_LARGEST = 64 << 10


class BadKey(LakeError):
    code = "bad_key"
    hint = "make a pair with `ssh-keygen -t ed25519 -f KEY`: KEY signs, and KEY.pub verifies"


def private_key(path: str, passphrase: Callable[[], str]) -> Ed25519PrivateKey:
    """`passphrase` is asked only for a key that has one."""
    text = _read(path)
    if b"PRIVATE KEY-----" not in text:
        raise BadKey(f"{path} is not a private key in OpenSSH's or PEM form")
    is_ssh = b"OPENSSH PRIVATE" in text
    load = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
    problem = f"the private key {path} is damaged, or is not an Ed25519 key"
    try:
        try:
            key = load(text, None)
        except TypeError:
            problem = f"the passphrase does not unlock {path}"
            key = load(text, passphrase().encode(errors="surrogateescape"))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise BadKey(problem) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise BadKey(f"{path} is not an Ed25519 key")
    return key


def public_key(path: str) -> Ed25519PublicKey:
    text = _read(path)
    if b"PRIVATE KEY-----" in text:
        raise BadKey(f"{path} is a private key, which only its owner should have", hint="give the public one")
    load = serialization.load_pem_public_key if b"-----BEGIN" in text else serialization.load_ssh_public_key
    try:
        key = load(text)
    except (ValueError, UnsupportedAlgorithm):
        raise BadKey(f"{path} is not a public key in OpenSSH's or PEM form") from None
    if not isinstance(key, Ed25519PublicKey):
        raise BadKey(f"{path} is not an Ed25519 key")
    return key


def fingerprint(key: Ed25519PublicKey) -> str:
    """As `ssh-keygen -l` prints it."""
    digest = serialization.ssh_key_fingerprint(key, hashes.SHA256())
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _read(path: str) -> bytes:
    """Without the marks that an editor or a mail program adds."""
    try:
        with open(path, "rb") as file:
            return (decode(file.read(_LARGEST)) or "").strip().replace("\r\n", "\n").encode()
    except OSError as error:
        raise BadKey(f"cannot read the key {path}: {error.strerror}") from None
