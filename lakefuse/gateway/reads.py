"""GetObject and HeadObject."""

import hashlib
import stat
import time
from collections.abc import Callable
from itertools import chain

from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse
from werkzeug.http import parse_range_header

from lakefuse.blocking import on_a_thread
from lakefuse.errors import LakeError
from lakefuse.fs.shared import Target
from lakefuse.gateway.attributes import KEPT_HEADERS, fits_a_header, has_changed, headers_of, validators_of
from lakefuse.gateway.documents import Xml, elements, reply
from lakefuse.gateway.errors import S3Error
from lakefuse.gateway.request import Request
from lakefuse.gateway.self_moves import note_head
from lakefuse.gateway.walk import ABSENT
from lakefuse.names import show_path
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import EMPTY_CONTENT, Content, Entry, is_directory

_BLOCK = 2 << 20
_QUICKLY_READ = 256 << 10


def find(request: Request) -> tuple[Target, Entry]:
    """The file that a key names, or with a final slash the directory, if the caller may read it."""
    address, why = request.address, ""
    try:
        found = request.files.source(address.location, follow=True)
        if found.entry is not None and is_directory(found.entry) == address.is_directory:
            return found, found.entry
    except LakeError as error:
        if error.errno not in ABSENT:
            raise
        why = f": {error}" if error.hint else ""
    request.require_bucket()
    raise S3Error("NoSuchKey", f"there is no {show_path(request.key)} in {request.bucket.name}{why}")


def open_content(request: Request, found: Target, entry: Entry) -> FileReader:
    """It counts as a read by the request's job."""
    if request.files.job is not None:
        request.files.job.read(found.workspace, found.path, entry)
    return FileReader(
        found.workspace.repo.objects, entry.data if isinstance(entry.data, Content) else EMPTY_CONTENT
    )


def get_object(request: Request) -> Response:
    if request.address.is_control:
        on_a_thread()
        request.require_bucket()
        data = request.files.read_bytes(request.address.location)
        content = replace(
            EMPTY_CONTENT, size=len(data), etag=hashlib.md5(data, usedforsecurity=False).hexdigest()
        )
        answer = Entry(b"", stat.S_IFREG, content, time.time_ns())
        return _respond(request, answer, lambda: lambda offset, length: data[offset : offset + length])
    found, entry = find(request)
    if request.method == "HEAD":
        note_head(request, found)
    return _respond(request, entry, lambda: open_content(request, found, entry).read)


def _respond(request: Request, entry: Entry, opened: Callable[[], Callable[[int, int], bytes]]) -> Response:
    if not has_changed(entry, request.headers):
        return Response(status_code=304, headers=validators_of(entry))
    headers, size = headers_of(entry), entry.data.size if isinstance(entry.data, Content) else 0
    for name in KEPT_HEADERS:
        if value := request.bytes_of(f"response-{name}"):
            if not fits_a_header(value):
                raise S3Error("InvalidArgument", f"response-{name} cannot be sent as a header")
            headers[name] = value.decode("latin-1")
    status, start, end = 200, 0, size
    # As HTTP has it, a range that cannot be parsed is no range.
    wanted = parse_range_header(request.headers.get("range"))
    is_same = request.headers.get("if-range") in (None, *validators_of(entry).values())
    if wanted and wanted.units == "bytes" and len(wanted.ranges) == 1 and is_same:
        start, end, _ = slice(*wanted.ranges[0]).indices(size)
        if start >= end:
            raise S3Error(
                "InvalidRange", f"the object has {size} bytes", {"content-range": f"bytes */{size}"}
            )
        status, headers["content-range"] = 206, f"bytes {start}-{end - 1}/{size}"
    headers["content-length"] = str(end - start)
    if request.method == "HEAD":
        return Response(None, status, headers)
    if end - start > _QUICKLY_READ:
        on_a_thread()
    read = opened()
    blocks = (read(offset, min(_BLOCK, end - offset)) for offset in range(start, end, _BLOCK))
    # Before the status is sent, so that most failures can still be explained.
    first = next(blocks, b"")
    if len(first) == end - start:
        return Response(first, status, headers)
    return StreamingResponse(chain([first], blocks), status, headers)


def get_tags(request: Request) -> Response:
    """No object has any, but the AWS command line asks before it copies a large one."""
    find(request)
    return reply("Tagging", elements(TagSet=Xml("")))
