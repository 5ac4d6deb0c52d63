"""Staging a bucket's prefix or a directory as one stored tree, with no staging node for each file."""

import os
from functools import partial

import msgspec

from lakefuse.history import events
from lakefuse.imports.copied import CopiedFiles
from lakefuse.imports.copying import copy_files
from lakefuse.imports.importing import EarlyTrees, Importer
from lakefuse.imports.listing import Folder, ListedDirectories, Skipped, SourceListing, list_source
from lakefuse.imports.sources import SourceLocation
from lakefuse.lake.landing import acting_on, with_writer
from lakefuse.names import CONTROL_DIRECTORY, path_to_json, show_text
from lakefuse.objects.model import Entry
from lakefuse.objects.writer import PackWriter
from lakefuse.operations import grafting
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.staging.workspace import Workspace

_SKIPPED_SHOWN = 20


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
    grafting.require_destination(call, workspace, call.path)
    place = lake.sources.place_for(arguments.url, is_owner=call.is_owner)
    url = os.fsencode(place.url).removesuffix(b"/") + b"/"
    admits = None if call.is_owner else partial(_admits, call)

    def write(writer: PackWriter) -> Importer:
        importer = Importer(writer, url, call.path, call.caller, admits)
        copied, notes = CopiedFiles(call.repo, url), []
        importer.was_copied = copied.brought
        root = _list(call, workspace, place, importer, arguments.copy)
        call.repo.refresh()
        if copied:
            importer.copies = importer.unread = dict(
                copied.present(*grafting.destination(call, workspace), root)
            )
        if arguments.copy:
            notes = _copy(call, place, importer, root, copied)
        elif call.is_owner:
            lake.sources.remember(place.url)
        with acting_on(lake, workspace, call.caller):
            grafting.stage(call, workspace, call.path, writer, partial(importer.beneath, root=root), notes)
        return importer

    done = with_writer(call.repo, write)
    lake.staging.sync()
    skipped = [SkippedKey(_to_json(key), reason) for key, reason in sorted(done.skipped)]
    counts = {kind: done.counts[kind] for kind in ("added", "modified", "removed", "unchanged")}
    return Imported(_to_json(place.url), skipped=skipped, **counts)


def _list(call: Call, workspace: Workspace, place: SourceLocation, importer: Importer, copy: bool) -> Folder:
    early = EarlyTrees(importer.writer, importer.url, call.caller)
    is_first = not copy and "://" in place.url and not grafting.destination(call, workspace)[1].count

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
    call: Call, place: SourceLocation, importer: Importer, root: Folder, copied: CopiedFiles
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
    return call.lake.guard.admits(directory if directory.name else call.access, call.caller, wanted)


def _leave_out_control_directory(listing: SourceListing) -> None:
    name = CONTROL_DIRECTORY.decode()
    if listing.root.files.pop(name, None) or listing.root.folders.pop(name, None):
        listing.skipped.append(Skipped(name, "at a branch's root, that name is the control directory's"))
