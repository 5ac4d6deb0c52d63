"""One request whose signature holds, and the lake as its key's user has it."""

import errno
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import quote, unquote_to_bytes

from lakefuse.errors import LakeError
from lakefuse.fs.shared import SharedFiles
from lakefuse.gateway.bodies import Body
from lakefuse.gateway.buckets import Address, Bucket, Buckets
from lakefuse.gateway.documents import Xml, elements
from lakefuse.gateway.errors import S3Error, not_implemented
from lakefuse.names import show_text

MAX_PAGE = 1000


@dataclass
class Request:
    method: str
    query: dict[str, str]
    headers: Mapping[str, str]
    body: Body
    files: SharedFiles
    buckets: Buckets
    bucket: Bucket
    key: bytes

    @cached_property
    def address(self) -> Address:
        return self.bucket.address(self.key)

    @property
    def owner(self) -> Xml:
        return elements(ID=self.files.caller.login, DisplayName=self.files.caller.login)

    def bytes_of(self, parameter: str) -> bytes:
        return self.query.get(parameter, "").encode(errors="surrogateescape")

    def shown(self, key: bytes) -> str:
        """As a listing gives it."""
        return quote(key) if "encoding-type" in self.query else key.decode(errors="replace")

    def number(self, parameter: str, default: int) -> int:
        given = self.query.get(parameter) or str(default)
        if not re.fullmatch("[0-9]{1,10}", given):
            raise S3Error("InvalidArgument", f"{parameter} must be a whole number, and not negative")
        return int(given)

    def page_size(self, parameter: str) -> int:
        return min(self.number(parameter, MAX_PAGE), MAX_PAGE)

    def require_bucket(self) -> None:
        try:
            self.files.stat(self.bucket.location)
        except LakeError as error:
            if error.errno not in (errno.ENOENT, errno.EINVAL):
                raise
            raise S3Error("NoSuchBucket", f"there is no repo named {show_text(self.bucket.repo)}") from None

    def copy_source(self) -> "Request":
        """As if it had asked for the object that it copies."""
        path, _, version = self.headers["x-amz-copy-source"].encode("latin-1").partition(b"?versionId=")
        if version not in (b"", b"null"):
            raise not_implemented("versions of objects: start the key with a commit id instead")
        bucket, key = self.buckets.split(unquote_to_bytes(path))
        if not key:
            raise S3Error("InvalidArgument", "x-amz-copy-source must be BUCKET/KEY")
        source = replace(self, bucket=bucket, key=key)
        source.require_bucket()
        self.files.catch_up(source.address.location)
        return source
