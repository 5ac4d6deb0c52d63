"""Placing the boxes and arrows of a directed graph in layers, with grandalf."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise, starmap
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar

from grandalf.graphs import Edge, Graph, Vertex  # type: ignore[import-untyped]
from grandalf.layouts import SugiyamaLayout  # type: ignore[import-untyped]

N = TypeVar("N", bound=Hashable)
Point = tuple[float, float]

_MARGIN = 12
_GAP = 18
_HEAD = 9


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Label(NamedTuple):
    """What the box of a file or a command says."""

    kind: str
    title: str
    detail: str
    mark: str
    tooltip: str
    url: str | None

    @property
    def size(self) -> tuple[int, int]:
        """The text is monospaced, so its width is known without a browser."""
        return round(26 + max(7.3 * len(self.title), 6.7 * len(self.detail), 80)), 50


@dataclass(frozen=True)
class Drawing(Generic[N]):
    width: int
    height: int
    boxes: dict[N, Box]
    arrows: dict[tuple[N, N], str]
    """The data of an SVG path, by the nodes that it joins."""


def lay_out(sizes: Mapping[N, tuple[int, int]], links: Iterable[tuple[N, N]], *, across: bool) -> Drawing[N]:
    """Arrows point to the right if `across`, and else down. Unconnected parts lie side by side."""

    def turned(x: float, y: float) -> Point:
        return (y, x) if across else (x, y)

    vertices = {node: Vertex(node) for node in sizes}
    for node, vertex in vertices.items():
        width, height = turned(*sizes[node])
        vertex.view = SimpleNamespace(w=width, h=height, xy=(0.0, 0.0))
    edges = [Edge(vertices[one], vertices[other]) for one, other in dict.fromkeys(links) if one != other]
    bends: dict[Any, list[Any]] = {}
    breadth = depth = 0.0
    for part in Graph(list(vertices.values()), edges).C:
        views = _place(part, [edge for edge in edges if edge.v[0] in part], 50 if across else 38, bends)
        shift = breadth + _MARGIN - min(view.xy[0] - view.w / 2 for view in views)
        for view in views:
            view.xy = view.xy[0] + shift, view.xy[1] + _MARGIN
        breadth = max(view.xy[0] + view.w / 2 for view in views) + _MARGIN
        depth = max(depth, *(view.xy[1] + view.h / 2 + _MARGIN for view in views))
    boxes = {}
    for node, vertex in vertices.items():
        (x, y), (width, height) = turned(*vertex.view.xy), turned(vertex.view.w, vertex.view.h)
        boxes[node] = Box(*map(round, (x - width / 2, y - height / 2, width, height)))
    arrows = {}
    for edge in edges:
        points = _curve([edge.v[0].view, *bends[edge], edge.v[1].view])
        first, *rest = (f"{x:.0f},{y:.0f}" for x, y in starmap(turned, points))
        arrows[edge.v[0].data, edge.v[1].data] = f"M{first} C{' '.join(rest)}"
    total = turned(breadth, depth)
    return Drawing(round(total[0]), round(total[1]), boxes, arrows)


def _place(part: Any, edges: list[Any], spacing: int, bends: dict[Any, list[Any]]) -> list[Any]:
    """Lays out one connected part, and returns all that takes room in it: boxes, and bends of long arrows."""
    layout = SugiyamaLayout(part)
    layout.xspace, layout.yspace, layout.dw, layout.dh = _GAP, spacing, 4, 4
    roots = [vertex for vertex in part.V() if not vertex.e_in()]
    backward = _backward([*roots, *part.V()])
    layout.init_all(roots=roots, inverted_edges=backward)
    # Boxes of one layer are equally deep, so that no arrow has to cut across a longer neighbour.
    for layer in layout.layers:
        deepest = max(vertex.view.h for vertex in layer)
        for vertex in layer:
            vertex.view.h = deepest
    layout.draw()
    for edge in edges:
        passed = [vertex.view for _, vertex in sorted(layout.ctrls.get(edge, {}).items())][1:-1]
        bends[edge] = passed[::-1] if edge in backward else passed
    return [vertex.view for layer in layout.layers for vertex in layer]


def _backward(starts: list[Any]) -> list[Any]:
    """Edges that close a cycle. Grandalf's own search recurses, and changes the process's limit to do so."""
    found, is_open = [], {}
    for start in starts:
        if start in is_open:
            continue
        is_open[start], stack = True, [(start, iter(start.e_out()))]
        while stack:
            edge = next(stack[-1][1], None)
            if edge is None:
                is_open[stack.pop()[0]] = False
            elif (target := edge.v[1]) not in is_open:
                is_open[target] = True
                stack.append((target, iter(target.e_out())))
            elif is_open[target]:
                found.append(edge)
    return found


def _curve(views: list[Any]) -> list[Point]:
    """A start, then the points of cubic curves. It goes straight through each layer, to miss the boxes."""
    sign = 1 if views[-1].xy[1] > views[0].xy[1] else -1
    ends = [(view.xy[0], view.xy[1] + side * sign * view.h / 2) for view in views for side in (-1, 1)][1:-1]
    # The last stretch is straight, so that the arrowhead sits square on its line.
    ends.insert(-1, (ends[-1][0], ends[-1][1] - sign * _HEAD))
    points = [ends[0]]
    for (x, y), (next_x, next_y) in pairwise(ends):
        points += [(x, (y + next_y) / 2), (next_x, (y + next_y) / 2), (next_x, next_y)]
    return points
