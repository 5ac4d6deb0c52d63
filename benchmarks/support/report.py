"""Rows as a Markdown table, and as a chart for the terminal."""

import math
import os
import platform
import re
from pathlib import Path

from benchmarks.support.harness import Row
from lakefuse.units import format_size

_HALF_WIDTH = 20
_COLUMNS_PER_DOUBLING = 4


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = format_size(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), {memory} of memory, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    )


def _amount(value: float, unit: str) -> str:
    if unit == "B":
        return format_size(value)
    if unit == "s":
        return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.3g} ms"
    return f"{value:g}"


def _cells(row: Row) -> list[str]:
    reference = _amount(row.reference, row.unit)
    if not row.against:
        against, ratio, target = "", "", f"at most {reference}" if row.limit else ""
    elif row.unit == "s" and (row.limit is None or row.limit <= 1):
        against, ratio = f"{row.against}, {reference}", f"{1 / row.ratio:.1f}x as fast"
        target = f"{1 / row.limit:.3g}x" if row.limit else ""
    else:
        against, ratio = f"{row.against}, {reference}", f"{row.ratio:.2f}x as much"
        target = f"at most {row.limit:g}x" if row.limit else ""
    others = "; ".join(f"{name} {_amount(value, row.unit)}" for name, value in row.others.items())
    met = "" if row.limit is None else "yes" if row.holds else "**no**"
    return [row.work, _amount(row.value, row.unit), against, ratio, target, met, others]


def table(rows: list[Row]) -> str:
    lines = [
        ["Work", "lakefuse", "Beside", "Ratio", "Target", "Met", "Others"],
        ["---"] * 7,
        *map(_cells, rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(rows: list[Row]) -> str:
    """Each bar is the margin against the target, on a logarithmic scale."""
    aimed = [(row.work, row.limit / max(row.ratio, 1e-9)) for row in rows if row.limit is not None]
    width = max((len(work) for work, _ in aimed), default=0)
    lines = [f"{'':<{width}} {'short of target ':>{_HALF_WIDTH}}| ahead of target"]
    for work, margin in aimed:
        bar = "#" * min(math.ceil(abs(math.log2(margin)) * _COLUMNS_PER_DOUBLING), _HALF_WIDTH)
        left, right = ("", bar) if margin >= 1 else (bar, "")
        lines.append(f"{work:<{width}} {left:>{_HALF_WIDTH}}|{right} {margin:.2f}x")
    return "\n".join(lines)
