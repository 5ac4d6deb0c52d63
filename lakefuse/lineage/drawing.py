"""A family tree drawn in text, oldest first, with one row for each version."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

NODE = "●"

# By the sides that a cell connects: up, down, left, right.
_JOINTS = {
    "": " ",
    "ud": "│",
    "lr": "─",
    "ul": "╯",
    "ur": "╰",
    "dl": "╮",
    "dr": "╭",
    "udl": "┤",
    "udr": "├",
    "ulr": "┴",
    "udlr": "┼",
}

# Each lane holds the label of a version that has children still to be drawn.
Lanes = list[str | None]


class DrawnRow(NamedTuple):
    drawing: str
    label: str | None
    """None for a row that only shows a line forking."""


def draw(versions: Sequence[tuple[str, Sequence[str]]]) -> Iterator[DrawnRow]:
    """Draw (label, parents) pairs, given in recorded order. Parents that are not given are left out."""
    shown = {label for label, _ in versions}
    waiting = Counter(parent for _, parents in versions for parent in parents)
    lanes: Lanes = []
    for label, all_parents in versions:
        parents = [parent for parent in all_parents if parent in shown]
        waiting.subtract(parents)
        continues = bool(parents) and parents[0].partition(".")[0] == label.partition(".")[0]
        if continues and waiting[parents[0]]:
            # The line keeps its lane, so the parent moves aside to wait for its other children.
            column, aside = lanes.index(parents[0]), free_lane(lanes)
            before = lanes.copy()
            lanes[aside] = parents[0]
            yield DrawnRow(_row(before, lanes, {column, aside}), None)
            joined = {column}
        elif parents and not waiting[parents[0]]:
            column = lanes.index(parents[0])
            joined = {column}
        else:
            column = free_lane(lanes)
            joined = {column, *(lanes.index(parent) for parent in parents[:1])}
        before = lanes.copy()
        for parent in parents[1:]:
            lane = lanes.index(parent)
            joined.add(lane)
            if not waiting[parent]:
                lanes[lane] = None
        lanes[column] = label if waiting[label] else None
        yield DrawnRow(_row(before, lanes, joined, node=column), label)


def between_rows(above: str, below: str) -> str:
    """The lanes that run from one row's drawing to the next."""
    down, up = ({NODE, *(joint for sides, joint in _JOINTS.items() if side in sides)} for side in "du")
    return "".join(
        "│" if one in down and other in up else " " for one, other in zip(above, below, strict=False)
    )


def free_lane(lanes: Lanes) -> int:
    if None not in lanes:
        lanes.append(None)
    return lanes.index(None)


def _row(above: Lanes, below: Lanes, joined: set[int], node: int | None = None) -> str:
    first, last = min(joined), max(joined)
    cells = []
    for lane, (up, down) in enumerate(zip(above, below, strict=True)):
        vertical = "u" * bool(up) + "d" * bool(down)
        horizontal = "l" * (first < lane <= last) + "r" * (first <= lane < last)
        # A lane that is merely crossed is drawn unbroken, so that it does not look joined.
        sides = vertical + horizontal if lane in joined else vertical or horizontal
        cells.append((NODE if lane == node else _JOINTS[sides]) + ("─" if "r" in horizontal else " "))
    return "".join(cells).rstrip()
