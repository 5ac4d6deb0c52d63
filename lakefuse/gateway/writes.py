"""PutObject, CopyObject and deleting. Each is a shared staged change, durable before the reply."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote

from msgspec.structs import replace
from starlette.responses import Response

from lakefuse.errors import LakeError, NameTaken, UnknownRef
from lakefuse.fs.shared import Target
from lakefuse.gateway import documents
from lakefuse.gateway.attributes import etag_of, has_changed, xattrs_from
from lakefuse.gateway.bodies import CHECKSUM
from lakefuse.gateway.buckets import Address
from lakefuse.gateway.contents import Incoming
from lakefuse.gateway.documents import elements, reply, timestamp
from lakefuse.gateway.errors import S3Error, as_s3_error, not_implemented
from lakefuse.gateway.reads import find, open_content
from lakefuse.gateway.request import MAX_PAGE, Request
from lakefuse.gateway.self_moves import require_no_self_move
from lakefuse.gateway.walk import ABSENT
from lakefuse.lake.shared_writes import SharedWrite
from lakefuse.names import show_path
from lakefuse.objects.chunks import PlainBytes
from lakefuse.objects.model import Content, Entry, is_directory, tree_of
from lakefuse.operations.table import MAX_VALUE
from lakefuse.sharing.draft import TreeDraft
from lakefuse.sharing.transaction import OpenTransaction

_CONDITIONS = ("if-match", "if-none-match")
_LABEL = "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_BUCKET_NAME = re.compile(rf"(?=.{{,63}}\Z)(?![0-9]+(\.[0-9]+){{3}}\Z){_LABEL}(\.{_LABEL})*")
"""S3's rule, which clients count on, except that a repo such as `hr` may be shorter than three letters."""


def create_bucket(request: Request) -> Response:
    """Making one that exists succeeds, as in S3's first region. rclone does it before each upload."""
    request.body.read(documents.MAX_XML)
    if request.bucket.ref:
        request.require_bucket()
    elif not request.files.exists(request.bucket.location):
        if not _BUCKET_NAME.fullmatch(request.bucket.name):
            raise S3Error(
                "InvalidBucketName", "a new bucket's name is a host name in lower case, such as hr-2026"
            )
        with suppress(NameTaken):
            request.files.mkdir(request.bucket.location)
    return Response(headers={"location": f"/{quote(request.bucket.name)}"})


def destination(request: Request) -> Target:
    """Where a file with this key goes, if the caller may write it. Asked before any body is taken."""
    address, files = request.address, request.files
    if address.is_control:
        raise S3Error("InvalidRequest", "a control file takes one plain PUT, and no copy or multipart upload")
    if address.is_directory or not address.path:
        raise S3Error(
            "InvalidArgument", f"the key {show_path(request.key)} names a directory, which holds no bytes"
        )
    target = files.in_ref(address.location)
    if target.path != address.path and not is_directory(target.entry):
        target = files.in_ref(address.location, follow=False)  # What a link leads to has a key of its own.
    files.lake.guard.require_writes(target.workspace.repo, files.caller, [target.path])
    return target


def stage(
    request: Request, write: SharedWrite, target: Target, entry: Entry | bytes,
    upload: OpenTransaction | None = None,
) -> Entry:  # fmt: skip
    """Name a file, if the request's conditions hold. `entry` may be the path of another on that branch."""

    def edit(draft: TreeDraft) -> Entry:
        if upload and not upload.is_open():
            raise upload.ended()  # A retry has overtaken this request, and its client has moved on.
        old = draft.peek(target.path)
        _require_conditions(request.headers, _object_at(draft, target, followed))
        new = entry if isinstance(entry, Entry) else _copy_of(request, draft.find(entry))
        draft.put(target.path, replace(new, mode=old.mode) if old and isinstance(old.data, Content) else new)
        return new

    is_tested = any(name in request.headers for name in _CONDITIONS)
    followed = _followed(request, request.address, target) if is_tested else None
    return write.apply(edit, conditional=is_tested or isinstance(entry, bytes))


def _followed(request: Request, address: Address, target: Target) -> bytes | None:
    """If the key is a symlink's, the path of what a GET of it would give."""
    try:
        if target.entry and isinstance(target.entry.data, bytes):
            return request.files.source(address.location, follow=True).path
    except LakeError as error:
        if error.errno not in ABSENT:
            raise
    return None


def _object_at(draft: TreeDraft, target: Target, followed: bytes | None) -> Entry | None:
    """What a condition is about. A link that has changed since it was followed stands for itself."""
    entry = draft.peek(target.path)
    if entry and target.entry and isinstance(entry.data, bytes) and entry.data == target.entry.data:
        entry = draft.peek(followed) if followed else None
    return None if is_directory(entry) else entry


def _require_conditions(headers: Mapping[str, str], old: Entry | None) -> None:
    if old is None and "if-match" in headers:
        raise S3Error("NoSuchKey", "no object has this key, so none matches")
    if old and not has_changed(old, {name: headers[name] for name in _CONDITIONS if name in headers}):
        raise S3Error("PreconditionFailed", "an object with this key exists")


def store_body(request: Request, write: SharedWrite) -> Entry:
    incoming = Incoming(request.body)
    entry = write.file(PlainBytes(incoming.size, incoming.read), xattrs=xattrs_from(request.headers))
    incoming.finish()
    return with_etag(entry, request.body.md5.hex())


def with_etag(entry: Entry, etag: str) -> Entry:
    assert isinstance(entry.data, Content)
    return replace(entry, data=replace(entry.data, etag=etag))


def stored(request: Request) -> Response:
    checksums = {CHECKSUM + name: value for name, value in request.body.checksums.items()}
    return Response(headers={"etag": f'"{request.body.md5.hex()}"', **checksums})


def put_object(request: Request) -> Response:
    address, files = request.address, request.files
    if "x-amz-copy-source" in request.headers:
        return _copy_object(request)
    if address.is_control:
        value = request.body.read(MAX_VALUE)
        with files.open(address.location, "wb") as control:
            # The newline tells the action that its value is whole.
            control.write(value.removesuffix(b"\n") + b"\n")
    elif address.is_directory and not request.body.size:
        request.body.read(0)
        _make_directory(request)
    else:
        target = destination(request)
        with files.writing(target) as write:
            stage(request, write, target, store_body(request, write))
    return stored(request)


def _make_directory(request: Request) -> None:
    """Clients make a marker for the ref too. It never makes a branch, since the name may be misspelt."""
    address = request.address
    if address.path:
        with request.files.changing(address.location) as (write, path):
            write.apply(lambda draft: draft.make_directory(path), conditional=True)
    else:
        request.files.stat(address.location)


def find_source(request: Request) -> tuple[Target, Entry]:
    """A move is a copy and a delete, and its client cannot know that two keys are one file."""
    request.body.read(0)
    source = request.copy_source()
    found, entry = find(source)
    is_other_key = (source.bucket, source.key) != (request.bucket, request.key)
    if is_other_key and not is_directory(entry) and found[:2] == destination(request)[:2]:
        raise S3Error("InvalidRequest", "the source and the destination are two keys of one file")
    return found, entry


def _copy_object(request: Request) -> Response:
    found, entry = find_source(request)
    if is_directory(entry) and request.address.is_directory:
        _make_directory(request)
    else:
        entry = _copy_file(request, found, entry)
    return reply(
        "CopyObjectResult", elements(ETag=etag_of(entry.data), LastModified=timestamp(entry.mtime_ns))
    )


def _copy_file(request: Request, found: Target, entry: Entry) -> Entry:
    target = destination(request)
    if found[:2] == target[:2] and not _replaces_metadata(request):
        raise S3Error("InvalidRequest", "a copy of an object onto itself must replace its metadata")
    with request.files.writing(target) as write:
        if found.workspace is target.workspace:
            return stage(request, write, target, found.path)
        if found.workspace.repo is target.workspace.repo:
            return stage(request, write, target, _copy_of(request, write.borrow(found.workspace, found.path)))
        copy, reader = _copy_of(request, entry), open_content(request, found, entry)
        new = write.file(PlainBytes(reader.content.size, reader.read), xattrs=copy.xattrs)
        return stage(request, write, target, with_etag(new, reader.content.etag))


def _replaces_metadata(request: Request) -> bool:
    directive = request.headers.get("x-amz-metadata-directive", "COPY")
    if directive not in ("COPY", "REPLACE"):
        raise S3Error("InvalidArgument", "x-amz-metadata-directive is COPY or REPLACE")
    return directive == "REPLACE"


def require_source(request: Request, entry: Entry | None) -> Entry:
    if entry is None or not isinstance(entry.data, Content):
        raise S3Error("NoSuchKey", "the object to copy is not a file")
    if not has_changed(entry, request.headers, "x-amz-copy-source-"):
        raise S3Error("PreconditionFailed", "the object to copy has not changed")
    return entry


def _copy_of(request: Request, source: Entry | None) -> Entry:
    """It keeps its provenance, since a copy and a delete are how S3 renames."""
    entry, caller = require_source(request, source), request.files.caller
    xattrs = xattrs_from(request.headers) if _replaces_metadata(request) else entry.xattrs
    return replace(entry, mtime_ns=time.time_ns(), uid=caller.uid, gid=caller.gid, xattrs=xattrs)


def delete_object(request: Request) -> Response:
    for error in _delete(request, [(request.key, request.headers.get("if-match"))]).values():
        raise error
    return Response(status_code=204)


def delete_objects(request: Request) -> Response:
    document = documents.parse(request.body)
    objects = document.findall("Object")
    if not 0 < len(objects) <= MAX_PAGE or not all(one.findtext("Key") for one in objects):
        raise S3Error("MalformedXML", f"one request deletes from 1 to {MAX_PAGE} objects, each with a Key")
    if any(one.tag not in ("Key", "ETag") and one.text != "null" for each in objects for one in each):
        raise not_implemented("deleting by version, time or size")
    keys = [(one.findtext("Key", "").encode(), one.findtext("ETag")) for one in objects]
    errors = _delete(request, keys)
    done = [elements(Key=key.decode()) for key, _ in keys if key not in errors]
    failed = [elements(Key=key.decode(), Code=one.code, Message=one.message) for key, one in errors.items()]
    is_quiet = document.findtext("Quiet", "").lower() == "true"
    return reply("DeleteResult", elements(Deleted=None if is_quiet else done, Error=failed))


def _delete(request: Request, keys: Sequence[tuple[bytes, str | None]]) -> dict[bytes, S3Error]:
    """Each key with the ETag that it must have, if any. Those of one branch go in one step."""
    files, errors = request.files, {}
    by_ref: dict[str, list[tuple[bytes, str | None, Address, Target]]] = defaultdict(list)
    for key, etag in keys:
        try:
            address = request.bucket.address(key)
            if address.path:
                target = files.in_ref(address.location, follow=False, unnames=True)
                files.lake.guard.require_writes(target.workspace.repo, files.caller, [target.path])
                require_no_self_move(request, target)
                by_ref[address.ref].append((key, etag, address, target))
        except S3Error as error:
            errors[key] = error
        except LakeError as error:
            if error.errno not in ABSENT or isinstance(error, UnknownRef):
                errors[key] = as_s3_error(error)
    for wanted in by_ref.values():
        errors |= _delete_in_ref(request, wanted)
    return errors


def _delete_in_ref(
    request: Request, wanted: list[tuple[bytes, str | None, Address, Target]]
) -> dict[bytes, S3Error]:
    files, first = request.files, wanted[0][3]
    rules = files.lake.guard.rules(first.workspace.repo, files.caller.uid)
    followed: dict[bytes, bytes | None] = {}

    def edit(draft: TreeDraft) -> dict[bytes, S3Error]:
        errors, emptied = {}, set()
        for key, etag, address, target in wanted:
            entry = draft.peek(target.path)
            if entry is None or is_directory(entry) != address.is_directory:
                continue
            shown = _object_at(draft, target, followed.get(key)) or entry
            if etag is not None and etag.strip('"') not in ("*", etag_of(shown.data).strip('"')):
                errors[key] = S3Error(
                    "PreconditionFailed", "the object is not the version that the request names"
                )
                continue
            if not address.is_directory:
                draft.remove(target.path)
            emptied.add(target.path if address.is_directory else os.path.dirname(target.path))
        # A prefix goes with its last key, or a directory that was left empty would be listed as a marker.
        for path in sorted(emptied, reverse=True):
            while path and (entry := draft.find(path)) and not tree_of(entry).count:
                if rules and not rules.may_write(files.caller, path):
                    break
                draft.remove(path)
                path = os.path.dirname(path)
        return errors

    try:
        followed |= {key: _followed(request, address, at) for key, etag, address, at in wanted if etag}
        with files.writing(first) as write:
            return write.apply(edit, conditional=True)
    except LakeError as error:
        return {key: as_s3_error(error) for key, *_ in wanted}
