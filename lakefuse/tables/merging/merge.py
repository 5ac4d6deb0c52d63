"""Applies a plan: decides each row that it lists, and writes the files that change."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path

from lakefuse.tables.engine import Rejected, open_engine
from lakefuse.tables.loading import shortened
from lakefuse.tables.merging.cells import (
    MergedColumns,
    Picks,
    Row,
    Side,
    Unmergeable,
    merge_columns,
    merge_row,
)
from lakefuse.tables.merging.files import MergeInput, MergeOutput, Versions
from lakefuse.tables.merging.plan import LoadedVersion, MergePlan, RowStep, load_versions
from lakefuse.tables.merging.results import CLASHES_SHOWN, CellClash, MergedTable
from lakefuse.tables.source import Table

_BATCH = 4096


def merge_rows(
    base: Table, dest: Table, source: Table, key: Sequence[str], side: Side | None, directory: Path
) -> MergedTable:
    """Writes new files into `directory`. Cells that clash go to `side`, or else stay as in dest."""
    restored: frozenset[str] = frozenset()
    try:
        while True:
            with open_engine(ordered=True) as engine:
                versions = load_versions(engine, (base, dest, source), key)
                _require_alike([file for version in versions for file in version.files.values()])
                merge_pass = _MergePass(versions, MergePlan(engine, versions, key), side, restored)
                merged = merge_pass.run(directory)
            if not merge_pass.to_restore:
                return merged
            restored |= merge_pass.to_restore
    except Rejected as error:
        raise Unmergeable(error.message) from error
    except UnicodeDecodeError as error:
        raise Unmergeable(f"one of its versions has bytes that are not {error.encoding}") from error


def _require_alike(files: list[MergeInput]) -> None:
    if len({type(file) for file in files}) > 1:
        raise Unmergeable("its files are of more than one format")
    if len({tuple(file.partition) for file in files}) > 1:
        raise Unmergeable("its files are not all partitioned by the same columns")


class _MergePass:
    """It must be made again if `side` wins a clash over a column that the other side dropped."""

    def __init__(
        self, versions: Sequence[LoadedVersion], plan: MergePlan, side: Side | None, restored: frozenset[str]
    ) -> None:
        self._versions = versions
        self._base, self._dest, self._source = versions
        self._plan = plan
        self._side = side
        self._restored = restored
        self._merged = MergedTable()
        self._usual = [_usual_file(version) for version in versions]
        self._read_from: set[MergeInput] = set()
        self.to_restore: set[str] = set()

    def _counterparts(self, name: str) -> Versions:
        """For a version that lacks the file, any other of its files, provided that they are all alike."""
        base, dest, source = (
            one.files.get(name, usual) for one, usual in zip(self._versions, self._usual, strict=True)
        )
        if base is None and self._base.files:
            base = dest or source
        return base, dest or base, source or base

    def _layout(self, name: str) -> MergedColumns:
        files = self._counterparts(name)
        if any(file and file.columns is None for file in files):
            return MergedColumns()
        base, dest, source = ((file and file.columns) or () for file in files)
        numbering = next(filter(None, (file.numbering for file in files if file)), None)
        return replace(merge_columns(base, dest, source, self._restored), numbering=numbering)

    def _is_redescribed(self, name: str) -> bool:
        is_common = all(name in version.files for version in self._versions)
        return is_common and self._dest.files[name].is_redescribed(self._counterparts(name))

    def _notes(self) -> tuple[str, ...]:
        """What the readers guessed or left out. Titles and the like are kept."""
        files = [*self._dest.files.values(), *self._source.files.values()]
        found = [note for file in files for note in file.scan.notes if note.kind != "remark"]
        notes = [note.text for note in found]
        if any(note.kind == "guess" for note in found):
            notes.append("a merge takes such options from a [[table]] in the repo's settings, not as flags")
        if any(file.numbering for file in files):
            notes.append("its first column numbers the rows, and those numbers may now repeat or have gaps")
        return shortened(notes)

    def run(self, directory: Path) -> MergedTable:
        dest, source, merged = self._dest, self._source, self._merged
        reshaped = {name for name, file in dest.files.items() if self._layout(name).columns != file.columns}
        steps = groupby(chain.from_iterable(self._plan.steps(reshaped, self._side)), lambda step: step.file)
        deleted = self._base.names - source.names
        rewritten = reshaped | set(filter(self._is_redescribed, dest.files))
        for name, own in self._with_idle_files(steps, rewritten):
            model = dest.files.get(name) or source.files[name]
            output = model.output(self._layout(name), self._counterparts(name), name not in dest.files)
            edits, copies = self._fill(output, own)
            path = output.finish()
            if not output.rows and (name in deleted or name not in dest.files):
                merged.removed.extend({name} & dest.names)
            elif name not in dest.files and edits == copies == model.rows:
                merged.from_source.append(name)
            elif edits or name in rewritten:
                merged.written[name] = str(shutil.move(path, directory / str(len(merged.written))))
            for file in {model, *self._read_from}:
                file.release()
            self._read_from.clear()
        holding = {name for name, file in dest.files.items() if file.rows}
        merged.removed.extend((deleted & dest.names) - holding - {*merged.removed, *merged.written})
        merged.notes = self._notes()
        return merged

    def _with_idle_files(
        self, steps: Iterable[tuple[int, Iterator[RowStep]]], rewritten: set[str]
    ) -> Iterator[tuple[str, Iterator[RowStep]]]:
        """A file with no steps may still get another header, or other types."""
        idle = set(rewritten)
        for number, own in steps:
            idle.discard(name := self._plan.file_names[number])
            yield name, own
        yield from ((name, iter(())) for name in sorted(idle))

    def _fill(self, output: MergeOutput, steps: Iterator[RowStep]) -> tuple[int, int]:
        """Returns how many rows changed, and how many of those came whole from the source."""
        edits = copies = 0
        while batch := list(islice(steps, _BATCH)):
            places = [None if step.before is None else self._dest.locate(step.before)[1] for step in batch]
            whole = [self._whole(output, step, place) for step, place in zip(batch, places, strict=True)]
            rows = self._read(output, [step for step, one in zip(batch, whole, strict=True) if one is False])
            for step, place, taken in zip(batch, places, whole, strict=True):
                row = self._decide(output, step, next(rows)) if taken is False else taken
                if row is True or (row is None and not step.replaces):
                    continue
                output.keep_until(place)
                if step.replaces:
                    output.skip()
                if row:
                    output.add(row)
                edits += 1
                copies += isinstance(row, tuple)
        return edits, copies

    def _whole(
        self, output: MergeOutput, step: RowStep, place: int | None
    ) -> tuple[MergeInput, int] | bool | None:
        """The source's row, or None for no row, where that needs no look at its cells. Otherwise False."""
        if step.leaves:
            return None
        if step.dest_changed:
            return False
        if step.source is None:
            return None
        file, number = self._source.locate(step.source)
        self._read_from.add(file)
        return (file, number) if output.can_copy(file, number, place if step.replaces else None) else False

    def _read(self, output: MergeOutput, steps: list[RowStep]) -> Iterator[list[Row | None]]:
        """For each step, its row in the base, dest and source."""
        rows: list[list[Row | None]] = [[None] * 3 for _ in steps]
        for at, version in enumerate(self._versions):
            wanted: defaultdict[MergeInput, dict[int, int]] = defaultdict(dict)
            for index, step in enumerate(steps):
                if (rowid := (step.base, step.dest, step.source)[at]) is not None:
                    file, number = version.locate(rowid)
                    wanted[file][index] = number
            self._read_from.update(wanted)
            for file, numbers in wanted.items():
                for index, row in zip(numbers, output.read(file, list(numbers.values())), strict=True):
                    if file.partition:  # One cell, since a row must go to a partition that some side chose.
                        place = "/".join(value or "" for value in file.partition.values())
                        row.values.setdefault("/".join(file.partition), place)
                    rows[index][at] = row
        return iter(rows)

    def _decide(self, output: MergeOutput, step: RowStep, rows: list[Row | None]) -> Picks | bool | None:
        """The merged row, None for no row, or True if dest's row stays as it is."""
        (base, dest, source), layout, model = rows, output.layout, output.model
        picks, clashes = merge_row(base, dest, source, layout, self._side)
        self._merged.clash_count += len(clashes)
        for column in clashes:
            if len(self._merged.clashes) < CLASHES_SHOWN:
                values = (
                    model.shown(row.values.get(column)) if row else None for row in (base, source, dest)
                )
                key = dict(zip(self._plan.key, step.key, strict=True))
                self._merged.clashes.append(CellClash(key, column, *values))
            if self._side and layout.dropped.get(column) == self._side:
                self.to_restore.add(column)
        if picks is None:
            return None
        for name in picks.keys() - {*layout.columns, "/".join(model.partition)} if layout.columns else ():
            if picks[name].values[name]:
                raise Unmergeable(
                    f"a row with a value of {name!r} belongs in {model.label}, which lacks that"
                )
        is_kept = all(row is dest for row in picks.values())
        return (step.replaces and is_kept and layout.columns == model.columns) or picks


def _usual_file(version: LoadedVersion) -> MergeInput | None:
    files = list(version.files.values())
    return files[0] if len({file.columns for file in files}) == 1 else None
