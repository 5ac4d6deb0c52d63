"""Which operation a request is. What it asks for and we cannot do is refused, never ignored."""

import errno
from collections.abc import Callable

from starlette.responses import Response

from lakefuse.errors import FileError
from lakefuse.gateway import listings, multipart, reads, writes
from lakefuse.gateway.documents import Xml, reply
from lakefuse.gateway.errors import S3Error, as_s3_error, not_implemented
from lakefuse.gateway.request import Request
from lakefuse.names import show_path

_ROUTES: dict[tuple[str, ...], Callable[[Request], Response]] = {
    ("GET", "service"): listings.list_buckets,
    ("HEAD", "bucket"): lambda request: Response(),
    ("PUT", "bucket"): writes.create_bucket,
    ("GET", "bucket"): listings.list_objects,
    ("GET", "bucket", "location"): lambda request: reply("LocationConstraint", Xml("")),
    ("GET", "bucket", "uploads"): multipart.list_uploads,
    ("POST", "bucket", "delete"): writes.delete_objects,
    ("GET", "object"): reads.get_object,
    ("HEAD", "object"): reads.get_object,
    ("GET", "object", "tagging"): reads.get_tags,
    ("PUT", "object"): writes.put_object,
    ("DELETE", "object"): writes.delete_object,
    ("POST", "object", "uploads"): multipart.create,
    ("PUT", "object", "partNumber", "uploadId"): multipart.put_part,
    ("GET", "object", "uploadId"): multipart.list_parts,
    ("POST", "object", "uploadId"): multipart.complete,
    ("DELETE", "object", "uploadId"): multipart.abort,
}
_PARAMETERS = {
    *("prefix", "delimiter", "encoding-type", "list-type", "fetch-owner", "bucket-region", "x-id"),
    *("marker", "start-after", "continuation-token", "key-marker", "upload-id-marker", "part-number-marker"),
    *("max-keys", "max-buckets", "max-uploads", "max-parts"),
}
"""These say how, where any other parameter says what."""

_UNSUPPORTED_HEADERS = tuple(
    f"x-amz-{start}"
    for start in (
        *(
            "server-side-encryption",
            "copy-source-server-side-encryption",
            "object-lock",
            "bucket-object-lock",
        ),
        *("grant-", "website-redirect", "write-offset", "if-match-", "rename-source"),
    )
)
_HARMLESS = {"x-amz-acl": ("", "private", "bucket-owner-full-control"), "x-amz-tagging": ("",)}
_CAUSES = {
    errno.ENOTDIR: "a file has the name of one of its directories",
    errno.EISDIR: "a directory has that name",
    errno.EEXIST: "a file has that name",
}


def answer(request: Request) -> Response:
    level = "object" if request.key else "bucket" if request.bucket.name else "service"
    named = sorted(
        name
        for name, value in request.query.items()
        if name not in _PARAMETERS and not name.startswith(("X-Amz-", "response-"))
        if (name, value) != ("versionId", "null")
    )
    handler = _ROUTES.get((request.method, level, *named))
    if handler is None:
        raise not_implemented(f"{request.method} of this {level}" + "".join(f" ?{name}" for name in named))
    for name, value in request.headers.items():
        is_asked = name.startswith(_UNSUPPORTED_HEADERS) and value.lower() != "false"
        if is_asked or value not in _HARMLESS.get(name, (value,)):
            raise not_implemented(f"the header {name}")
    if level != "service" and handler not in (writes.create_bucket, reads.get_object):
        request.require_bucket()
    try:
        return handler(request)
    except FileError as error:
        key = show_path(request.key)
        if error.errno in _CAUSES:
            raise S3Error(
                "InvalidArgument", f"the key {key} cannot be a path: {_CAUSES[error.errno]}"
            ) from None
        raise S3Error(as_s3_error(error).code, f"{key}: {error}") from None
