"""A statement in a DSSE envelope, written in just one way, so that no byte can change unseen."""

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from lakefuse.anchors.anchoring import Tampered
from lakefuse.errors import UnsupportedFormat
from lakefuse.proof.keys import fingerprint
from lakefuse.proof.statement import PREDICATE_TYPE, STATEMENT_TYPE, Statement

PAYLOAD_TYPE = "application/vnd.in-toto+json"
OPENING = b'{"payloadType":'


class _Signature(msgspec.Struct):
    sig: bytes
    keyid: str = ""


class _Envelope(msgspec.Struct, rename="camel"):
    payload_type: str
    payload: bytes
    signatures: list[_Signature]


def _signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def _encode(payload: bytes, signature: bytes, key: Ed25519PublicKey) -> bytes:
    """It has no line end, which a transfer in text mode would change."""
    return msgspec.json.encode(_Envelope(PAYLOAD_TYPE, payload, [_Signature(signature, fingerprint(key))]))


def seal(statement: Statement, key: Ed25519PrivateKey) -> bytes:
    payload = msgspec.json.encode(statement)
    return _encode(payload, key.sign(_signed_bytes(PAYLOAD_TYPE, payload)), key.public_key())


def unseal(proof: bytes, key: Ed25519PublicKey) -> Statement:
    try:
        envelope = msgspec.json.decode(proof, type=_Envelope)
        (signature,) = envelope.signatures
        key.verify(signature.sig, _signed_bytes(envelope.payload_type, envelope.payload))
    except InvalidSignature:
        cause = "the proof was changed" if signature.keyid == fingerprint(key) else "another key signed it"
        raise Tampered(f"the signature does not match the key {fingerprint(key)}: {cause}") from None
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise Tampered("the file is not a proof as `lakefuse attest` writes it, or it was changed") from None
    try:
        statement = msgspec.json.decode(envelope.payload, type=Statement)
    except (msgspec.DecodeError, UnicodeError):
        statement = None
    if not statement or (statement.type, statement.predicate_type) != (STATEMENT_TYPE, PREDICATE_TYPE):
        raise UnsupportedFormat(
            "the signature matches, but the statement is of a kind that is not known here"
        )
    if proof != _encode(envelope.payload, signature.sig, key):
        raise Tampered("the signature matches, but the file around it was changed, as by reformatting it")
    return statement
