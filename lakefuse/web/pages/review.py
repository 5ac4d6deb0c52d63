"""A ref against the branch that it would be merged into."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from flask import Blueprint, render_template, request

from lakefuse import tables
from lakefuse.errors import InvalidValue, LakeError
from lakefuse.history.merge import Side
from lakefuse.names import path_from_json
from lakefuse.operations.merge_preview import Divergence, MergePreview, PreviewArguments
from lakefuse.session import Place, ask
from lakefuse.session.patches import Patch, by_table, patches
from lakefuse.session.tables import table_at
from lakefuse.web import paging
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.queries import differences, look_at, refs_of, removal_at, table_slots
from lakefuse.web.waiting import Pending

pages = Blueprint("review", __name__)

_MOST_CHANGES = 2000
_FILES = 10
_CELLS = 10
_UNASKED_BYTES, _UNASKED_PIECES = 8 << 20, 40
"""A larger file or table is read only when the reader asks for it."""
_SIDES: tuple[Side, Side] = "source", "dest"


class ChangedFile(NamedTuple):
    path: bytes
    change: str
    patch: Patch | None


@dataclass(frozen=True)
class Trial:
    asked: PreviewArguments
    preview: MergePreview
    is_key_guessed: bool = False

    @property
    def key(self) -> str:
        """As `--key` takes it."""
        key = self.asked.key
        is_padded, line = any(name != name.strip() for name in key), io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL if is_padded else csv.QUOTE_MINIMAL).writerow(key)
        return line.getvalue().removesuffix("\r\n")

    @property
    def has_tables(self) -> bool:
        return any(map(tables.is_table_name, self.preview.conflicts))

    def flags(self) -> Iterator[str]:
        """Those with which `merge` does what was previewed."""
        yield from ["--rows"] * self.asked.rows
        yield from ("--key", self.key) if self.asked.key else ()
        for path, side in self.asked.resolve.items():
            yield from ("--resolve", f"{os.fsdecode(path_from_json(path)) or '.'}={side}")
        for name in dict.fromkeys(name for verdict in self.preview.checks for name in verdict.metadata):
            yield from ("--meta", f"{name}=VALUE")


@pages.get("/review/<place:place>")
def review(place: Place) -> str:
    """With a path, it shows the changes there alone."""
    place = in_a_ref(place)
    dest = Place(place.session, place.repo, request.args.get("into") or "main")
    sides = ask(Divergence, dest, "divergence", source=place.ref)
    pending = _start_trial(dest, sides) if sides.ahead.count and not place.path else None
    old, new = place._replace(ref=sides.base), place._replace(ref=sides.source)
    changes = differences(new, sides.base, 0, _MOST_CHANGES + 1)
    groups = by_table(place.path, msgspec.to_builtins(changes[:_MOST_CHANGES]))
    page = paging.page_of(list(groups.items()), "files", _FILES)
    offset = paging.offset()

    def read_files() -> list[ChangedFile]:
        with table_slots:
            return [file for path, group in page.rows for file in _changed(old, new, path, group, offset)]

    files = Pending((old, new, page.offset, offset), read_files).answer(keep=True)
    return render_template(
        "review_path.html" if place.path else "review.html", place=place, dest=dest, sides=sides,
        trial=pending and pending.answer(), page=page, files=files, cell_page=_cell_page(place, files),
        changed=min(len(changes), _MOST_CHANGES), is_cut=len(changes) > _MOST_CHANGES,
        branches=[ref.name for ref in refs_of(place.repo) if ref.kind == "branch"],
    )  # fmt: skip


def _start_trial(dest: Place, sides: Divergence) -> Pending[Trial]:
    rows, key = request.args.get("rows"), _key(request.args.get("key", ""))
    resolve = {path: side for side in _SIDES for path in request.args.getlist(side)}
    asked = PreviewArguments(source=sides.source, rows=rows == "1" or bool(key), key=key, resolve=resolve)

    def try_merge() -> Trial:
        """Tables that conflict are tried again by rows, unless `rows=0`."""
        preview = ask(MergePreview, dest, "merge_preview", asked)
        if rows == "0" or key or (found := _key_for_rows(dest, sides, preview, rows == "1")) is None:
            return Trial(asked, preview)
        again = msgspec.structs.replace(asked, rows=True, key=found)
        return Trial(again, ask(MergePreview, dest, "merge_preview", again), bool(found))

    return Pending((dest, sides.dest, rows, asked), try_merge)


def _key_for_rows(
    dest: Place, sides: Divergence, preview: MergePreview, any_size: bool
) -> tuple[str, ...] | None:
    """For the first table that conflicts as a whole. It is empty if the settings declare one."""
    by_cell = {cell.path for cell in preview.cell_conflicts}
    for path in [one for one in preview.conflicts if tables.is_table_name(one) and one not in by_cell][:3]:
        files = [dest._replace(ref=ref, path=path_from_json(path)) for ref in (sides.dest, sides.source)]
        with suppress(LakeError), table_slots:
            if max(map(_size, files)) <= _UNASKED_BYTES or any_size:
                ours, theirs = (table_at(file, follow_links=False) for file in files)
                if ours.key:
                    return ()
                if guess := tables.compare(ours, theirs, limit=0).key:
                    return guess
    return None


def _key(text: str) -> tuple[str, ...]:
    """As `--key` takes it."""
    try:
        return tuple(filter(None, next(csv.reader([text.strip()], skipinitialspace=True, strict=True), ())))
    except csv.Error:
        raise InvalidValue(f"{text!r} is not a key", hint="give column names between commas") from None


def _size(place: Place) -> int:
    return look_at(place).item.size or 0


def _changed(
    old: Place, new: Place, path: bytes, group: list[dict[str, str]], offset: int
) -> list[ChangedFile]:
    is_alone = bool(path) and path == new.path
    if not is_alone and not _is_small(old, new, group):
        kinds = {one["change"] for one in group}
        return [ChangedFile(path, "modified" if group[1:] else kinds.pop(), None)]
    limit, offset = (paging.SIZE, offset) if is_alone else (_CELLS, 0)
    found = list(patches(old, new, group, limit=limit, offset=offset))
    for patch in (one for one in found if one.kind == "size" and one.notes):
        removals = (removal_at(side._replace(path=path_from_json(patch.path))) for side in (old, new))
        patch.notes = [one.message for one in removals if one] or patch.notes
    return [ChangedFile(path_from_json(one.path), one.change, one) for one in found]


def _is_small(old: Place, new: Place, group: list[dict[str, str]]) -> bool:
    sizes = (
        _size(side._replace(path=path_from_json(one["path"])))
        for one in group
        for side, lacking in ((old, "added"), (new, "removed"))
        if one["change"] != lacking
    )
    return len(group) <= _UNASKED_PIECES and sum(sizes) <= 2 * _UNASKED_BYTES


def _cell_page(place: Place, files: list[ChangedFile] | None) -> paging.Page[object] | None:
    """For the page of one table, whose rows and cells turn together."""
    patch = files[0].patch if files and place.path and files[0].path == place.path else None
    if patch is None or (found := patch.comparison) is None:
        return None
    summary = found.summary
    total = max(summary.values_changed, summary.rows_added + summary.rows_removed)
    longer = found.cells if len(found.cells) > len(found.rows) else found.rows
    return paging.part_of(longer, total)
