"""A request's body: taken out of its chunks, and held against each hash that came with it."""

import base64
import hashlib
import io
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

import anycrc

from lakefuse.gateway.errors import S3Error, not_implemented
from lakefuse.gateway.signatures import UNSIGNED, Signer

CHECKSUM = "x-amz-checksum-"

_CHUNKED = {
    "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
    "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER",
    "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
}
_CHUNK_HEADER = re.compile(rb"([0-9a-fA-F]{1,12})(?:;chunk-signature=([0-9a-f]{64}))?\r\n")
_NOT_CHECKSUMS = {"algorithm", "mode", "type"}
_EMPTY_HASH = hashlib.sha256().hexdigest()
_BLOCK = 1 << 20
_MAX_TRAILER = 4096


class Hash(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def digest(self) -> bytes: ...


class _Crc:
    def __init__(self, model: Any, size: int) -> None:
        self._model, self._size, self._value = model, size, 0

    def update(self, data: bytes) -> None:
        self._value = self._model.calc(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._size)


_HASHES: dict[str, Callable[[], Hash]] = {
    "crc32": partial(_Crc, anycrc.Model("CRC32"), 4),
    "crc32c": partial(_Crc, anycrc.Model("CRC32C"), 4),
    "crc64nvme": partial(_Crc, anycrc.Model("CRC64-NVME"), 8),
    "md5": partial(hashlib.md5, usedforsecurity=False),
    "sha1": partial(hashlib.sha1, usedforsecurity=False),
    "sha256": hashlib.sha256,
    "sha512": hashlib.sha512,
}


def new_hash(algorithm: str) -> Hash:
    if algorithm not in _HASHES:
        raise not_implemented(f"the checksum {algorithm}")
    return _HASHES[algorithm]()


def spelled(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def checksums_in(headers: Mapping[str, str]) -> dict[str, str]:
    """By the name of the algorithm."""
    found = {name.removeprefix(CHECKSUM): one for name, one in headers.items() if name.startswith(CHECKSUM)}
    return {name: value for name, value in found.items() if name not in _NOT_CHECKSUMS}


class Body:
    """A wrong body raises before its iteration ends, so nothing made from it is ever kept."""

    def __init__(self, headers: Mapping[str, str], signer: Signer, receive: Callable[[], bytes]) -> None:
        self._headers, self._signer, self._receive = headers, signer, receive
        self._md5 = new_hash("md5")
        self._is_chunked = signer.payload in _CHUNKED
        if not self._is_chunked and not re.fullmatch(f"{UNSIGNED}|[0-9a-f]{{64}}", signer.payload):
            raise S3Error("InvalidArgument", "x-amz-content-sha256 is neither a SHA-256 nor a known word")
        size = headers.get("x-amz-decoded-content-length" if self._is_chunked else "content-length", "")
        self.size = int(size) if re.fullmatch("[0-9]{1,19}", size) else None
        self.checksums = checksums_in(headers)

    @property
    def md5(self) -> bytes:
        return self._md5.digest()

    def read(self, limit: int) -> bytes:
        whole = bytearray()
        for data in self:
            whole += data
            if len(whole) > limit:
                raise S3Error(
                    "MaxMessageLengthExceeded", f"the body of this request is limited to {limit} bytes"
                )
        return bytes(whole)

    def __iter__(self) -> Iterator[bytes]:
        promised = [
            one.strip().removeprefix(CHECKSUM)
            for one in self._headers.get("x-amz-trailer", "").lower().split(",")
        ]
        checked = {name: new_hash(name) for name in (*self.checksums, *filter(None, promised))}
        md5 = self._headers.get("content-md5")
        if md5 is not None and not re.fullmatch("[A-Za-z0-9+/]{22}==", md5):
            raise S3Error("InvalidDigest", "Content-MD5 is not an MD5 in base64")
        whole = None if self._is_chunked or self._signer.payload == UNSIGNED else hashlib.sha256()
        seen = 0
        for data in self._chunks() if self._is_chunked else iter(self._receive, b""):
            for one in (self._md5, *checked.values(), *filter(None, [whole])):
                one.update(data)
            seen += len(data)
            yield data
        if self.size not in (None, seen):
            raise S3Error("IncompleteBody", f"the body has {seen} bytes, and {self.size} were announced")
        if whole and whole.hexdigest() != self._signer.payload:
            raise S3Error("XAmzContentSHA256Mismatch", "the body is not the one that was signed")
        if md5 not in (None, spelled(self.md5)):
            raise S3Error("BadDigest", "the body does not match its Content-MD5")
        for name in {*checked, *self.checksums}:
            if name not in checked or self.checksums.get(name) != spelled(checked[name].digest()):
                raise S3Error("BadDigest", f"the body does not match its {name.upper()} checksum")

    def _chunks(self) -> Iterator[bytes]:
        stream = io.BufferedReader(_Stream(self._receive), _BLOCK)
        is_signed, size = "HMAC" in self._signer.payload, None
        while size != 0:
            header = _CHUNK_HEADER.fullmatch(stream.readline(128))
            if header is None:
                raise S3Error("IncompleteBody", "a chunk of the body has no valid header")
            size = left = int(header[1], 16)
            chunk = hashlib.sha256()
            while left and (data := stream.read(min(left, _BLOCK))):
                left -= len(data)
                if is_signed:
                    chunk.update(data)
                yield data
            if size and stream.read(2) != b"\r\n":
                raise S3Error("IncompleteBody", "a chunk of the body is not as long as its header says")
            if is_signed:
                self._signer.check((header[2] or b"").decode(), "-PAYLOAD", _EMPTY_HASH, chunk.hexdigest())
        self._take_trailer(stream.read(_MAX_TRAILER).decode("latin-1"), is_signed)

    def _take_trailer(self, text: str, is_signed: bool) -> None:
        lines = (line.partition(":") for line in text.splitlines() if line)
        fields = {name.lower(): value.strip() for name, _, value in lines}
        signature = fields.pop("x-amz-trailer-signature", "")
        if fields and is_signed:
            canonical = "".join(f"{name}:{value}\n" for name, value in sorted(fields.items()))
            self._signer.check(signature, "-TRAILER", hashlib.sha256(canonical.encode("latin-1")).hexdigest())
        self.checksums.update((name.removeprefix(CHECKSUM), value) for name, value in fields.items())


class _Stream(io.RawIOBase):
    def __init__(self, receive: Callable[[], bytes]) -> None:
        self._receive, self._held = receive, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        held = self._held or memoryview(self._receive())
        count = min(len(buffer), len(held))
        buffer[:count], self._held = held[:count], held[count:]
        return count
