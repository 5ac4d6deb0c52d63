"""What happened to a table between two versions, in words."""

import os
from collections.abc import Iterator

from lakefuse import tables
from lakefuse.lineage.remarks import Remark, RemarkKind, listed
from lakefuse.units import counted


def describe_table(old: tables.Table | None, new: tables.Table) -> list[Remark]:
    """Runs in the child process, and gives way to other work."""
    os.nice(max(10 - os.nice(0), 0))
    found = tables.shape(new) if old is None else tables.compare(old, new, limit=0)
    if isinstance(found, tables.Shape):
        remarks = [Remark(f"{counted(len(found.columns), 'column')}, {counted(found.rows, 'row')}")]
    else:
        remarks = list(_changes(found))
    # Any of the other sheets may have changed, and the description must not deny it.
    return remarks + [Remark(text) for text in dict.fromkeys(map(str, found.unread_sheets))]


def _changes(comparison: tables.Comparison) -> Iterator[Remark]:
    summary = comparison.summary
    same_rows = not summary.rows_added and not summary.rows_removed
    for change, verb in (("added", "added"), ("removed", "dropped")):
        if names := [column.name for column in comparison.columns if column.change == change]:
            columns = f"column{'s' * (len(names) > 1)} {listed(names)}"
            if change == "added" and same_rows:
                yield Remark(f"enriched with {columns}", RemarkKind.ENRICHMENT)
            else:
                yield Remark(f"{verb} {columns}", RemarkKind.SCHEMA)
    if renamed := [f"{c.old_name} to {c.name}" for c in comparison.columns if c.change == "renamed"]:
        yield Remark(f"renamed column {listed(renamed)}", RemarkKind.SCHEMA)
    if retyped := [f"{c.name} from {c.old_type} to {c.new_type}" for c in comparison.columns if c.new_type]:
        yield Remark(f"changed the type of {listed(retyped)}", RemarkKind.SCHEMA)
    counts = [
        (summary.rows_added, "row", "added"),
        (summary.rows_removed, "row", "removed"),
        (summary.values_changed, "value", "changed"),
    ]
    if words := [f"{counted(count, noun)} {verb}" for count, noun, verb in counts if count]:
        yield Remark(", ".join(words), RemarkKind.DATA)
    if summary.identical:
        yield Remark("rewritten with the same rows and columns")
