"""How the changes inside files, and their values side by side, look on a terminal."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from lakefuse.cli.output import print_json, print_text
from lakefuse.cli.terminal import is_coloured
from lakefuse.lineage.listing import aligned
from lakefuse.names import show_text
from lakefuse.session import Place, call
from lakefuse.session.patches import Patch, patches

_COLOURS = {"+": "green", "-": "red", "~": "yellow", "@": "cyan"}


def print_patches(old: Place, new: Place, as_json: bool) -> None:
    answer = call(new, "diff", old.as_old_side)
    found = patches(old, new, answer["changes"])
    if as_json:
        print_json({**answer, "patches": list(found)})
        return
    for patch in found:
        print_text("\n".join(_patch_lines(patch)))
        sys.stdout.flush()


def _styled(text: str, **style: Any) -> str:
    return click.style(text, **style) if is_coloured() else text


def _patch_lines(patch: Patch) -> Iterator[str]:
    name = show_text(patch.path)
    yield _styled(f"{patch.change:<9}{name}", bold=True)
    if patch.old_mode:
        yield f"  Mode: {patch.old_mode} -> {patch.new_mode}"
    if patch.text:
        yield "--- /dev/null" if patch.change == "added" else f"--- a/{name}"
        yield "+++ /dev/null" if patch.change == "removed" else f"+++ b/{name}"
        yield from map(_text_line, patch.text.removesuffix("\n").split("\n"))
    elif patch.keys is not None:
        for one in patch.keys:
            old, new = (json.dumps(value, ensure_ascii=False) for value in (one.old, one.new))
            lone = {"added": ("+", new), "removed": ("-", old)}
            mark, shown = lone.get(one.change, ("~", f"{old} -> {new}"))
            yield "  " + _styled(show_text(f"{mark} {one.key}: {shown}"), fg=_COLOURS[mark])
        if not patch.keys:
            yield "  No key changed"
    elif (table := patch.table) is not None:
        if patch.table_key:
            yield f"  Key: {show_text(', '.join(patch.table_key))}"
        counts: dict[str, list[str]] = {}
        for field, count in msgspec.structs.asdict(table).items():
            what, _, how = field.partition("_")
            if count:
                counts.setdefault(what.title(), []).append(f"{count:,} {how}")
        yield from [f"  {what}: {', '.join(parts)}" for what, parts in counts.items()] or ["  No differences"]
    elif patch.kind == "size" and (
        sizes := [f"{size:,}" for size in (patch.old_size, patch.new_size) if size is not None]
    ):
        yield f"  Size: {' -> '.join(sizes)} bytes"
    yield from (f"  Note: {show_text(note)}" for note in patch.notes)


def _text_line(line: str) -> str:
    """A terminal would obey a file's control characters. `patch` and `git apply` need them as they are."""
    if not sys.stdout.isatty():
        return line
    return _styled("\t".join(map(show_text, line.split("\t"))), fg=_COLOURS.get(line[:1]))


def metrics_lines(found: dict[str, Any]) -> list[str]:
    """A row is named by its ref, and by its repo and path too where the rows differ in those."""
    rows, keys = found["rows"], found["columns"]
    labels = [one for one in ("repo", "ref", "path") if one == "ref" or len({row[one] for row in rows}) > 1]
    cells = [[*(row[one] for one in labels), *(_cell(row["values"], key) for key in keys)] for row in rows]
    return aligned([list(map(show_text, line)) for line in ([*labels, *keys], *cells)])


def _cell(values: dict[str, Any], key: str) -> str:
    value = values.get(key, "-")
    return value if isinstance(value, str) and value else json.dumps(value)
