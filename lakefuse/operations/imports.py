"""Staging a bucket's prefix or a directory as one stored tree, with no staging node for each file."""

import os
from functools import partial

import msgspec
from msgspec.structs import replace

from lakefuse.blocking import run_locked
from lakefuse.errors import Busy, InvalidName, InvalidValue, StagedChanges
from lakefuse.gc.holds import hold
from lakefuse.history import events
from lakefuse.history.diff import diff
from lakefuse.history.events import Access
from lakefuse.history.publish import append_with_packs
from lakefuse.imports.copied import Copied
from lakefuse.imports.copying import copy_files
from lakefuse.imports.importing import EarlyTrees, Importer
from lakefuse.imports.listing import Folder, ListedDirectories, Skipped, SourceListing, list_source
from lakefuse.imports.sources import SourceLocation
from lakefuse.lake.landing import acting_on, conflict, with_writer
from lakefuse.names import CONTROL_DIRECTORY, path_to_json, show_path, show_text, split_path
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_TREE, Content, Entry, Reader, Tree, Writer, tree_of
from lakefuse.objects.writer import PackWriter, ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.staging import transitions
from lakefuse.staging.nodes import Directory
from lakefuse.staging.workspace import Workspace

_SKIPPED_SHOWN = 20
_Outline = tuple[Entry, dict[bytes, "_Outline | Entry | None"]]
"""A directory's entry, and what is staged over its tree."""


class ImportArguments(Arguments, frozen=True, kw_only=True):
    url: str
    copy: bool = False


class SkippedKey(msgspec.Struct, gc=False):
    key: str
    reason: str


class Imported(msgspec.Struct):
    source: str
    added: int
    modified: int
    removed: int
    unchanged: int
    skipped: list[SkippedKey]

    def plain(self) -> str:
        counts = f"{self.added} added, {self.modified} modified, {self.removed} removed"
        lines = [f"imported {self.source}: {counts}, {self.unchanged} unchanged"]
        lines += [f"skipped {one.key}: {one.reason}" for one in self.skipped[:_SKIPPED_SHOWN]]
        if len(self.skipped) > _SKIPPED_SHOWN:
            lines.append(f"skipped {len(self.skipped) - _SKIPPED_SHOWN} more, which --json lists")
        return "\n".join(map(show_text, lines))


@operation("import", "command", ImportArguments, Imported.plain)
def import_(call: Call, arguments: ImportArguments) -> Imported:
    lake, workspace = call.lake, call.branch()
    _require_destination(call, workspace)
    is_owner = lake.guard.is_owner(call.caller.uid)
    place = lake.sources.place_for(arguments.url, is_owner=is_owner)
    url = os.fsencode(place.url).removesuffix(b"/") + b"/"

    def write(writer: PackWriter) -> Importer:
        importer = Importer(writer, url, call.path, call.caller, None if is_owner else partial(_admits, call))
        copied, notes = Copied(call.repo, url), []
        importer.was_copied = copied.brought
        root = _list(call, workspace, place, importer, arguments.copy)
        call.repo.refresh()
        if copied:
            importer.copies = importer.unread = dict(copied.present(*_destination(call, workspace), root))
        if arguments.copy:
            notes = _copy(call, place, importer, root, copied)
        elif is_owner:
            lake.sources.remember(place.url)
        with acting_on(lake, workspace, call.caller):
            _stage(call, workspace, importer, root, writer, notes)
        return importer

    done = with_writer(call.repo, write)
    lake.staging.sync()
    skipped = [SkippedKey(_to_json(key), reason) for key, reason in sorted(done.skipped)]
    counts = {kind: done.counts[kind] for kind in ("added", "modified", "removed", "unchanged")}
    return Imported(_to_json(place.url), skipped=skipped, **counts)


def _list(call: Call, workspace: Workspace, place: SourceLocation, importer: Importer, copy: bool) -> Folder:
    early = EarlyTrees(importer.writer, importer.url, call.caller)
    is_first = not copy and "://" in place.url and not _destination(call, workspace)[1].count

    def on_batch(batch: ListedDirectories, count: int) -> None:
        call.progress("listing files", count, None)
        if is_first:
            early.add(batch)

    listing = list_source(place, None if importer.admits is None else call.caller, on_batch)
    if not call.path:
        _leave_out_control_directory(listing)
    importer.early = early.by_key
    importer.skipped += listing.skipped
    return listing.root


def _copy(
    call: Call, place: SourceLocation, importer: Importer, root: Folder, copied: Copied
) -> list[events.Noted]:
    wanted = [file for file in root.every_file() if file.key not in importer.unread]
    progress = partial(call.progress, "copying bytes")
    importer.copies = {**importer.copies, **copy_files(place.storage, wanted, importer.writer, progress)}
    for key in (file.key.removeprefix(place.prefix) for file in wanted if file.key not in importer.copies):
        root.leave_unread(key)
        importer.skipped.append(Skipped(key, "it is archived, and must be restored first"))
    brought = [file for file in wanted if file.key in importer.copies]
    return copied.notes(importer.writer, place.prefix, brought, importer.copies)


def _to_json(key: str) -> str:
    return path_to_json(os.fsencode(key))


def _admits(call: Call, directory: Entry, wanted: int) -> bool:
    access = Access(directory.mode & 0o7777, directory.uid, directory.gid) if directory.name else call.access
    return call.lake.guard.admits(access, call.caller, wanted)


def _require_destination(call: Call, workspace: Workspace) -> None:
    """Refuse what can be refused before the long part."""
    call.repo.require_writable()
    if workspace.refusal is not None:
        raise workspace.refusal.with_traceback(None)
    if split_path(call.path)[:1] == [CONTROL_DIRECTORY]:
        raise InvalidName(".lakefuse holds the control files", hint="import to another directory")
    call.lake.guard.require_mode(workspace.access, call.caller, os.W_OK, f"@{workspace.name}")
    call.require_way()
    run_locked(workspace.lock, lambda: _nearest_directory(workspace, call.path))


def _leave_out_control_directory(listing: SourceListing) -> None:
    name = CONTROL_DIRECTORY.decode()
    if listing.root.files.pop(name, None) or listing.root.folders.pop(name, None):
        listing.skipped.append(Skipped(name, "at a branch's root, that name is the control directory's"))


def _nearest_directory(workspace: Workspace, path: bytes) -> tuple[Directory, list[bytes]]:
    """The deepest directory on the way to `path` that exists, and the names that are missing below it."""
    directory: Directory = workspace.root
    names = split_path(path)
    while names and (child := workspace.child(directory, names[0])) is not None:
        if not isinstance(child, Directory):
            raise InvalidValue(f"{show_path(child.path())} is not a directory", hint="import to a directory")
        directory, names = child, names[1:]
    return directory, names


def _look(workspace: Workspace, path: bytes) -> tuple[list[bytes], _Outline]:
    def look() -> tuple[list[bytes], _Outline]:
        directory, missing = _nearest_directory(workspace, path)
        return missing, _outline(directory, missing[:1])

    return run_locked(workspace.lock, look)


def _destination(call: Call, workspace: Workspace) -> tuple[Reader, Tree]:
    """What the destination holds for now, and where to read that."""
    scratch = ScratchWriter(call.repo.objects)
    missing, outline = _look(workspace, call.path)
    return scratch, EMPTY_TREE if missing else tree_of(_flattened(scratch, outline))


def _stage(
    call: Call,
    workspace: Workspace,
    importer: Importer,
    root: Folder,
    writer: PackWriter,
    notes: list[events.Noted],
) -> None:
    missing, outline = _look(workspace, call.path)
    path = b"/".join(split_path(call.path)[: -len(missing) or None])
    old = _flattened(writer, outline)
    new = importer.beneath(old, missing, root)
    if new == old:
        if notes:
            _publish(call, writer, notes)
        return
    call.lake.guard.require_writes(
        call.repo, call.caller, (one.path for one in diff(writer, old, new, path, hidden=True))
    )
    call.progress("storing the listing", 0, None)
    _publish(call, writer, [hold(tree_of(new)), *notes])

    def graft() -> list[bytes]:
        if workspace.refusal is not None:
            raise workspace.refusal.with_traceback(None)
        directory = workspace.find(path)
        if not isinstance(directory, Directory):
            raise Busy(f"{show_path(path)} was removed during the import", hint="import again")
        return transitions.graft(directory, old, new)

    if in_the_way := run_locked(workspace.lock, graft):
        text = f"{workspace.name} has staged changes or open files in the way: {{}}"
        raise conflict(StagedChanges, call.lake, call.repo, call.caller, text, in_the_way)


def _outline(directory: Directory, only: list[bytes]) -> _Outline:
    """Files with staged bytes are left out: they stay on top, or else stop the import."""
    staged: dict[bytes, _Outline | Entry | None] = {}
    for name in only or directory.overlay:
        if name not in directory.overlay:
            continue
        node = directory.overlay[name]
        if node is None:
            staged[name] = None
        elif isinstance(node, Directory):
            staged[name] = _outline(node, [])
        elif not node.layers and not node.is_special and isinstance(node.entry.data, Content):
            staged[name] = replace(node.entry, name=name)
    return directory.entry, staged


def _flattened(writer: Writer, outline: _Outline) -> Entry:
    entry, staged = outline
    edits = {name: _flattened(writer, one) if isinstance(one, tuple) else one for name, one in staged.items()}
    return replace(entry, data=trees.update(writer, tree_of(entry), edits))


def _publish(call: Call, writer: PackWriter, notes: list[events.Noted]) -> None:
    """Staging may only name objects that the journal does, and that no collector will take."""
    append_with_packs(call.repo, call.caller.committer, writer, lambda _: notes)
