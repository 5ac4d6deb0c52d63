"""Multipart uploads. Each is a transaction that is never committed, so any gateway can take any part."""

import base64
import dataclasses
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from xml.etree.ElementTree import Element

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, FileError, NotFound, ReadOnly
from lakefuse.fs.shared import Target
from lakefuse.gateway import documents
from lakefuse.gateway.attributes import etag_of, xattrs_from
from lakefuse.gateway.bodies import new_hash, spelled
from lakefuse.gateway.contents import Joined, Stretch
from lakefuse.gateway.documents import elements, reply, timestamp
from lakefuse.gateway.errors import S3Error
from lakefuse.gateway.reads import open_content
from lakefuse.gateway.request import Request
from lakefuse.gateway.writes import (
    destination,
    find_source,
    require_source,
    stage,
    store_body,
    stored,
    with_etag,
)
from lakefuse.history.repo import Repo
from lakefuse.lake import transactions
from lakefuse.lake.shared_writes import SharedWrite
from lakefuse.objects import trees
from lakefuse.objects.chunks import PlainBytes
from lakefuse.objects.files import FileReader
from lakefuse.objects.loose import LooseWriter
from lakefuse.objects.model import Content, Entry, tree_of
from lakefuse.sharing.transaction import REF_PREFIX, OpenTransaction, TransactionEnded, UploadNote

MAX_PARTS = 10_000
MIN_PART = 5 << 20


class _Part(NamedTuple):
    number: int
    content: Content
    entry: Entry
    """Its xattrs are the checksums that it came with."""


def _names(request: Request) -> dict[str, str]:
    return {"Bucket": request.bucket.name, "Key": os.fsdecode(request.key)}


def create(request: Request) -> Response:
    request.body.read(0)
    target, files = destination(request), request.files
    note = msgspec.msgpack.encode(UploadNote(target.path, xattrs_from(request.headers)))
    repo, branch = target.workspace.repo, target.workspace.name
    upload = transactions.begin(files.lake, repo, branch, files.caller, note, buffered=False)
    echoed = {name: value for name, value in request.headers.items() if name.startswith("x-amz-checksum-")}
    return reply("InitiateMultipartUploadResult", elements(**_names(request), UploadId=upload.id), echoed)


@contextmanager
def _opened(request: Request) -> Iterator[tuple[OpenTransaction, UploadNote, Target]]:
    target, identifier = destination(request), request.query["uploadId"]
    with suppress(TransactionEnded):
        if re.fullmatch("[0-9a-f]{32}", identifier):
            upload = request.files.lake.sharing.transaction(target.workspace.repo, REF_PREFIX + identifier)
            note = upload.as_upload
            if (
                note
                and (upload.branch, note.path) == (target.workspace.name, target.path)
                and upload.is_open()
            ):
                yield upload, note, target
                return
    raise S3Error("NoSuchUpload", "that upload was completed or aborted, or lay idle until gc removed it")


def put_part(request: Request) -> Response:
    number = request.number("partNumber", 0)
    if not 1 <= number <= MAX_PARTS:
        raise S3Error("InvalidArgument", f"a part's number is from 1 to {MAX_PARTS}")
    is_copy = "x-amz-copy-source" in request.headers
    # As the owner: the caller may write the key, but access rules know nothing of where its parts lie.
    with (
        _opened(request) as (upload, _, _),
        SharedWrite(request.files.lake, upload.repo, upload.ref, Caller.current()) as write,
    ):
        entry = _copy_part(request, write, upload.repo) if is_copy else store_body(request, write)
        checksums = sorted((name.encode(), one.encode()) for name, one in request.body.checksums.items())
        # A part that is sent again lies beside the first, and the ETag in the completion chooses.
        path = f"{upload.id}/{number:05d}-{os.urandom(8).hex()}".encode()
        write.apply(lambda draft: draft.put(path, replace(entry, xattrs=tuple(checksums))))
    if is_copy:
        return reply(
            "CopyPartResult", elements(ETag=etag_of(entry.data), LastModified=timestamp(entry.mtime_ns))
        )
    return stored(request)


def _copy_part(request: Request, write: SharedWrite, repo: Repo) -> Entry:
    found, entry = find_source(request)
    is_at_hand = found.workspace.repo is repo
    entry = require_source(request, write.borrow(found.workspace, found.path) if is_at_hand else entry)
    reader = open_content(request, found, entry)
    start, end = 0, reader.content.size
    if (given := request.headers.get("x-amz-copy-source-range")) is not None:
        bounds = re.fullmatch("bytes=([0-9]{1,19})-([0-9]{1,19})", given)
        if bounds is None or int(bounds[1]) > int(bounds[2]):
            raise S3Error("InvalidArgument", "x-amz-copy-source-range must be bytes=FIRST-LAST")
        if int(bounds[2]) >= end:
            raise S3Error("InvalidRange", f"the object to copy has {end} bytes")
        start, end = int(bounds[1]), int(bounds[2]) + 1
    if is_at_hand:
        return write.file(Joined(repo.objects, [Stretch(reader.content, start, end)]))
    return write.file(PlainBytes(end - start, lambda offset, length: reader.read(start + offset, length)))


def _parts(upload: OpenTransaction) -> list[_Part]:
    """By number, and then by time."""
    upload.refresh()
    view, objects = upload.view(), upload.repo.objects
    reader = LooseWriter(objects, objects.local.loose, dict(view.nodes))
    entries = trees.entries(reader, tree_of(trees.find(reader, view.root, upload.id.encode())))
    found = [_Part(int(one.name[:5]), one.data, one) for one in entries if isinstance(one.data, Content)]
    return sorted(found, key=lambda part: (part.number, part.entry.mtime_ns))


def list_parts(request: Request) -> Response:
    with _opened(request) as (upload, _, _):
        after, limit = request.number("part-number-marker", 0), request.page_size("max-parts")
        latest = list({part.number: part for part in _parts(upload) if part.number > after}.values())
    page = [
        elements(
            PartNumber=part.number, LastModified=timestamp(part.entry.mtime_ns), ETag=etag_of(part.content),
            Size=part.content.size,
            **{f"Checksum{name.decode().upper()}": value.decode() for name, value in part.entry.xattrs},
        )
        for part in latest[:limit]
    ]  # fmt: skip
    content = elements(
        **_names(request), UploadId=upload.id, PartNumberMarker=after, MaxParts=limit,
        NextPartNumberMarker=latest[len(page) - 1].number if page else after, IsTruncated=len(latest) > limit,
        StorageClass="STANDARD", Part=page,
    )  # fmt: skip
    return reply("ListPartsResult", content)


def complete(request: Request) -> Response:
    # Here a checksum header speaks of the whole object, and not of this request's body.
    whole, request.body.checksums = request.body.checksums, {}
    listed = documents.parse(request.body).findall("Part")
    tags = [one.findtext("ETag", "").strip('"') for one in listed]
    if not listed or not all(re.fullmatch("[0-9]{1,5}", one.findtext("PartNumber", "")) for one in listed):
        raise S3Error("MalformedXML", "a completion lists at least one Part, each with a PartNumber")
    digests = b"".join(bytes.fromhex(tag[:32]) for tag in tags if re.match("[0-9a-f]{32}", tag))
    etag = f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(tags)}"
    try:
        with _opened(request) as (upload, note, target), request.files.writing(target) as write:
            parts = _chosen(listed, tags, _parts(upload))
            for algorithm, value in whole.items():
                _require_checksum(upload.repo, parts, algorithm, value)
            write.include(upload.ref)
            joined = Joined(upload.repo.objects, [Stretch(one.content, 0, one.content.size) for one in parts])
            stage(request, write, target, with_etag(write.file(joined, xattrs=note.xattrs), etag), upload)
            transactions.abort(request.files.lake, upload.repo, upload.ref)
    except S3Error as error:
        # A client that lost the reply asks again.
        if error.code != "NoSuchUpload" or not _is_there(request, etag):
            raise
    return reply("CompleteMultipartUploadResult", elements(**_names(request), ETag=f'"{etag}"'))


def _is_there(request: Request, etag: str) -> bool:
    request.files.catch_up(request.address.location)
    entry = destination(request).entry
    return entry is not None and etag_of(entry.data) == f'"{etag}"'


def _chosen(listed: list[Element], tags: list[str], uploaded: list[_Part]) -> list[_Part]:
    known = {(part.number, etag_of(part.content).strip('"')): part for part in uploaded}
    chosen: list[_Part] = []
    for element, tag in zip(listed, tags, strict=True):
        number = int(element.findtext("PartNumber", ""))
        if (part := known.get((number, tag))) is None:
            raise S3Error("InvalidPart", f"no part {number} was uploaded with that ETag")
        if chosen and number <= chosen[-1].number:
            raise S3Error("InvalidPartOrder", "the parts must be listed by rising number")
        if chosen and chosen[-1].content.size < MIN_PART:
            raise S3Error("EntityTooSmall", f"each part but the last needs at least {MIN_PART} bytes")
        for name, value in part.entry.xattrs:
            if element.findtext(f"Checksum{name.decode().upper()}") not in (None, value.decode()):
                raise S3Error("InvalidPart", f"part {number} was uploaded with another checksum")
        chosen.append(part)
    return chosen


def _require_checksum(repo: Repo, parts: list[_Part], algorithm: str, given: str) -> None:
    """It is either over the parts' checksums, or over all their bytes."""
    composite, full = new_hash(algorithm), new_hash(algorithm)
    for part in parts:
        composite.update(base64.b64decode(dict(part.entry.xattrs).get(algorithm.encode(), b"")))
    if given.removesuffix(f"-{len(parts)}") == spelled(composite.digest()):
        return
    for part in parts:
        for data in FileReader(repo.objects, part.content):
            full.update(data)
    if given != spelled(full.digest()):
        raise S3Error("BadDigest", f"the parts do not add up to the {algorithm.upper()} checksum")


def abort(request: Request) -> Response:
    with _opened(request) as (upload, _, _):
        transactions.abort(request.files.lake, upload.repo, upload.ref)
    return Response(status_code=204)


def list_uploads(request: Request) -> Response:
    """Those that the caller could complete."""
    bucket, prefix, limit = request.bucket, request.bytes_of("prefix"), request.page_size("max-uploads")
    after = request.bytes_of("key-marker"), request.query.get("upload-id-marker") or "g"
    delimiter, found = request.bytes_of("delimiter"), {}
    for upload in transactions.listed(request.files.lake.repo(bucket.repo)):
        if (note := upload.as_upload) is None or bucket.ref not in ("", upload.branch):
            continue
        key = (
            note.path
            if bucket.ref
            else b"@" * prefix.startswith(b"@") + f"{upload.branch}/".encode() + note.path
        )
        with suppress(AccessDenied, FileError, NotFound, ReadOnly, S3Error):
            if key.startswith(prefix) and destination(dataclasses.replace(request, key=key)):
                end = key.find(delimiter, len(prefix)) if delimiter else -1
                found[(key, upload.id) if end < 0 else (key[: end + len(delimiter)], "")] = upload
    beyond = sorted(one for one in found if one > after)
    page = beyond[:limit]
    uploads = [
        elements(
            Key=request.shown(key), UploadId=identifier, Initiator=request.owner, Owner=request.owner,
            StorageClass="STANDARD", Initiated=timestamp(found[key, identifier].time_ns),
        )
        for key, identifier in page
        if identifier
    ]  # fmt: skip
    last_key, last_id = page[-1] if page else (b"", "")
    content = elements(
        Bucket=bucket.name, Prefix=request.shown(prefix), Delimiter=request.shown(delimiter) or None,
        KeyMarker=request.shown(after[0]), NextKeyMarker=request.shown(last_key), NextUploadIdMarker=last_id,
        MaxUploads=limit, IsTruncated=len(beyond) > limit, EncodingType=request.query.get("encoding-type"),
        Upload=uploads,
        CommonPrefixes=[elements(Prefix=request.shown(key)) for key, identifier in page if not identifier],
    )  # fmt: skip
    return reply("ListMultipartUploadsResult", content)
