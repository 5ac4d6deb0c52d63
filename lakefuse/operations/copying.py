"""What `cp` and `prefetch` ask of the lake itself."""

import os
import stat
from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec.structs import replace

from lakefuse.errors import AccessDenied, NotFound
from lakefuse.fs import copies
from lakefuse.fs.files import Files
from lakefuse.history.diff import diff
from lakefuse.lake.landing import acting_on, with_writer
from lakefuse.names import join_path, parents, path_from_json, path_to_json, show_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.chunks import Piece, pieces
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry, Tree, Writer, is_directory
from lakefuse.objects.packs import Kind
from lakefuse.objects.writer import PackWriter, ScratchWriter
from lakefuse.operations import grafting
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.sharing.draft import TreeDraft
from lakefuse.staging import snapshot
from lakefuse.staging.nodes import Directory
from lakefuse.staging.workspace import Workspace

_CHUNKS_AT_ONCE = 256


def _shown(call: Call, writer: Writer, *, with_staged_bytes: bool) -> Entry:
    """What the path shows, as a stored entry. Otherwise a file has the content below its staged bytes."""
    call.require_sight(of_content=True)
    if call.workspace is None:
        entry = trees.find(call.repo.objects, call.commit.root, call.path)
    else:
        taken = snapshot.take(call.workspace, call.path)
        for node in taken.trees.values():
            writer.put_meta(node.data)
        for file in taken.files if with_staged_bytes else ():
            file.content = file.write(writer)
        entry = taken.build(writer)
    if entry is None:
        raise NotFound(f"there is no {show_path(call.path)} on {call.ref}", hint="check the path")
    return entry


class CopyArguments(Arguments, frozen=True, kw_only=True):
    ref: str
    path: str
    delete: bool = False


@operation("require_writable", "command", Arguments)
def require_writable(call: Call, _: Arguments) -> None:
    """Say why a ref takes no writes, where the kernel would give only a number."""
    if refusal := call.branch().refusal:
        raise refusal.with_traceback(None)


@operation("copy", "command", CopyArguments)
def copy(call: Call, arguments: CopyArguments) -> list[str]:
    """Stage a copy of a path in any ref of the repo. Only bytes that are not in the store yet are sent.

    Ignored files must stay out of the store, so it returns their paths, for the caller to copy.
    """
    lake, workspace = call.lake, call.branch()
    source = call.at(arguments.ref, path_from_json(arguments.path))
    grafting.require_destination(call, workspace, call.path.rpartition(b"/")[0])

    def write(writer: PackWriter) -> None:
        if source.workspace is not None and source.workspace.committed_root is not None:
            # Until then small shared files lie only in the log, on which a staged change cannot rest.
            lake.sharing.log(call.repo, source.ref).summarised(call.caller.committer)
        entry = _shown(source, writer, with_staged_bytes=True)
        if not call.is_owner:
            entry = _as_callers(source, writer, source.path, entry)
        with acting_on(lake, workspace, call.caller):
            _stage(call, workspace, writer, entry, delete=arguments.delete)

    with_writer(call.repo, write)
    lake.staging.sync()
    ignored = snapshot.take(source.workspace, source.path).ignored if source.workspace else ()
    return [path_to_json(path) for path in sorted(ignored) if source.may_see(path)]


def _stage(call: Call, workspace: Workspace, writer: PackWriter, entry: Entry, *, delete: bool) -> None:
    scratch, old = ScratchWriter(call.repo.objects), None
    if call.entry_at(call.path) is not None:
        taken = snapshot.take(workspace, call.path)
        taken.identify_files(lambda file: False)
        old = taken.build(scratch)
    edits = dict(copies.edits(scratch.writing_to(writer), call.path, old, entry, delete=delete))
    for path in edits:
        _require_changeable(call, path)
    # A graft would leave staged files on top, so those that the copy replaces go first.
    with workspace.lock:
        staged = {node.path() for node in workspace.staged_nodes() if not isinstance(node, Directory)}
    files, top = Files(call.lake, call.caller), os.fsencode(f"{call.repo_name}/@{call.ref}/")
    for path in staged:
        if not edits.keys().isdisjoint([path, *parents(path)]):
            files.remove(top + path)
    directory = call.path.rpartition(b"/")[0] if call.path in edits else call.path

    def edited(nearest: Entry, missing: list[bytes]) -> Entry:
        draft, depth = TreeDraft(writer, nearest, nearest), len(split_path(directory)) - len(missing)
        draft.owner = call.caller.uid, call.caller.gid
        copies.apply(draft, [(b"/".join(split_path(path)[depth:]), new) for path, new in edits.items()])
        return draft.root

    grafting.stage(call, workspace, directory, writer, edited)


def _require_changeable(call: Call, path: bytes) -> None:
    """Another user's copy only adds to a directory, or replaces a file of their own."""
    if call.is_owner:
        return
    old, directory = call.entry_at(path), next(filter(call.entry_at, parents(path)), b"")
    call.at(call.ref, path).require_way()
    if (old and (is_directory(old) or old.uid != call.caller.uid)) or not call.admits(directory, os.W_OK):
        raise AccessDenied(
            f"{call.caller.login} may not replace {show_path(path)}", hint="remove it first, with rm"
        )


def _as_callers(source: Call, writer: Writer, path: bytes, entry: Entry) -> Entry:
    """Another user must be able to read all that they copy, and owns the copy."""
    wanted = os.R_OK | (os.X_OK if is_directory(entry) else 0)
    if not (source.may_see(path) and source.admits(path, wanted)):
        raise AccessDenied(f"{source.caller.login} may not read all of {show_path(source.path)}")
    if isinstance(entry.data, Tree):
        below = {
            one.name: _as_callers(source, writer, join_path(path, one.name), one)
            for one in trees.entries(writer, entry.data)
        }
        entry = replace(entry, data=trees.update(writer, entry.data, below))
    mode = entry.mode & ~(stat.S_ISUID | stat.S_ISGID)
    return replace(entry, mode=mode, uid=source.caller.uid, gid=source.caller.gid)


class Prefetched(msgspec.Struct):
    files: int
    bytes: int
    cache_size: int


@operation("prefetch", "command", Arguments)
def prefetch(call: Call, _: Arguments) -> Prefetched:
    objects = call.repo.objects
    scratch, contents = ScratchWriter(objects), []
    for change in diff(scratch, None, _shown(call, scratch, with_staged_bytes=False), call.path):
        if change.new and isinstance(change.new.data, Content) and call.may_see(change.path):
            contents.append(change.new.data)
            call.progress("listing files", len(contents), None)
    total, done = sum(content.size for content in contents), 0
    wanted: Iterator[Piece] = (piece for content in contents for piece in pieces(objects, content))
    batch: list[Piece] = []
    while (following := list(islice(wanted, _CHUNKS_AT_ONCE))) or batch:
        objects.prefetch(piece.id for piece in following)
        done += sum(len(objects.read(piece.id, Kind.DATA)) for piece in batch)
        call.progress("fetching bytes", done, total)
        batch = following
    for block in (block for one in contents if one.source for block in FileReader(objects, one)):
        call.progress("fetching bytes", done := done + len(block), total)
    return Prefetched(len(contents), total, objects.local.cache.limit)
