"""Where a graph's boxes and lines go, from left to right. fast-sugiyama picks the columns, and the order in each.

An edge's label is laid out as a box of its own, so that it covers nothing.
"""

import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from math import ceil
from typing import NamedTuple

from fast_sugiyama import from_edges

from sluiceway.views.graph import Graph
from sluiceway.views.wording import one_line

HEIGHT = 46
_ROW, _GAP, _MARGIN = 62, 48, 16
_LETTER, _SMALL_LETTER = 7.9, 6.7  # The widths of monospaced type at 13 and 11 pixels.
_ASIDE = 13  # How far below the middle of a box the edges that lead back meet it.
_TALLEST_GRID = 5
_MOST_BENDS = 10_000
_FIRST_ID = 10**9  # The library numbers the bends that it adds from 0.

Point = tuple[float, float]
Link = tuple[int, int]
Cell = tuple[int, float]
"""A column and a row."""


class Box(NamedTuple):
    """`y` is its middle. `lines` is the text that fits, and `text` is all of it."""

    x: float
    y: float
    width: float
    lines: Sequence[str]
    text: str


class Layout(NamedTuple):
    """`returns` are the paths that lead back. `left_out` counts the edges that have no path."""

    width: float
    height: float
    nodes: dict[str, Box]
    labels: list[Box]
    paths: list[list[Point]]
    returns: list[list[Point]]
    left_out: int


def lay_out(graph: Graph) -> Layout:
    ids = {name: _FIRST_ID + number for number, name in enumerate(graph.nodes)}
    boxes = {ids[name]: _node(name, node.caption) for name, node in graph.nodes.items()}
    edges = [(ids[source], ids[target], one_line(label, 400)) for source, target, label in dict.fromkeys(graph.edges)]
    backward = _backward(boxes, [edge[:2] for edge in edges])
    routes = []
    for source, target, label in edges:
        stops = [source, target][:: -1 if (source, target) in backward else 1]
        if label or source == target:
            stops.insert(1, _FIRST_ID + len(boxes))
            boxes[stops[1]] = _label(label)
        routes.append((stops[:2] if source == target else stops, (source, target) in backward, source == target))

    cells, bends = _cells(boxes, _affordable(link for stops, *_ in routes for link in pairwise(stops)))
    routes = [route for route in routes if all(link in bends for link in pairwise(route[0]))]
    widths: dict[int, float] = defaultdict(float)
    for box, (column, _) in cells.items():
        widths[column] = max(widths[column], boxes[box].width)
    lefts = [float(_MARGIN)]
    for column in range(max(widths, default=0) + 1):
        lefts.append(lefts[-1] + widths[column] + _GAP)

    def middle(row: float) -> float:
        return round(_MARGIN + HEIGHT / 2 + row * _ROW, 1)

    def path(stops: Sequence[int], drop: float) -> list[Point]:
        """From the right side of the first box, across each column on the way, to the left side of the last."""
        passed = [cell for link in pairwise(stops) for cell in (cells[link[0]], *bends[link])] + [cells[stops[-1]]]
        points = [(x, middle(row)) for column, row in passed for x in (lefts[column], lefts[column] + widths[column])]
        (x0, y0), *between, (x1, y1) = points[1:-1]
        return [(x0, y0 + drop), *between, (x1, y1 + drop)]

    placed = {
        box: boxes[box]._replace(x=lefts[column], y=middle(row), width=widths[column])
        for box, (column, row) in cells.items()
    }
    paths, returns = [], []
    for stops, back, loop in routes:
        if loop:
            turn = placed[stops[1]] = placed[stops[1]]._replace(width=boxes[stops[1]].width)
            out, home = path(stops, 0)[:-1], path(stops, _ASIDE)[:-1]
            returns.append([*out, (turn.x, turn.y - 6), (turn.x, turn.y + 6), *home[::-1]])
        elif back:
            returns.append(path(stops, _ASIDE)[::-1])
        else:
            paths.append(path(stops, 0))
    rows = [row for _, row in (*cells.values(), *(cell for passed in bends.values() for cell in passed))]
    nodes = {name: placed.pop(box) for name, box in ids.items()}
    labels = [
        box._replace(x=box.x + (box.width - boxes[at].width) / 2, width=boxes[at].width) for at, box in placed.items()
    ]
    height = middle(max(rows, default=0)) + HEIGHT / 2 + _MARGIN
    return Layout(lefts[-1] - _GAP + _MARGIN, height, nodes, labels, paths, returns, len(edges) - len(routes))


def curve(points: Sequence[Point]) -> str:
    """An SVG path that is level at each of the points."""
    joins = (
        f"C{(x0 + x1) / 2:g} {y0:g} {(x0 + x1) / 2:g} {y1:g} {x1:g} {y1:g}" for (x0, y0), (x1, y1) in pairwise(points)
    )
    return f"M{points[0][0]:g} {points[0][1]:g}{''.join(joins)}"


def _node(name: str, caption: str) -> Box:
    whole = one_line(name, 400)
    shown = whole if len(whole) <= 26 else f"{whole[:12]}…{whole[-13:]}"
    return Box(0, 0, ceil(max(_span(shown) * _LETTER, len(caption) * _SMALL_LETTER, 56)) + 42, [shown], whole)


def _label(text: str) -> Box:
    lines = textwrap.wrap(text, 18, max_lines=3, placeholder="…") or ["again"]
    return Box(0, 0, ceil(max(map(_span, lines)) * _SMALL_LETTER) + 12, lines, text)


def _span(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def _backward(nodes: Iterable[int], links: Sequence[Link]) -> set[Link]:
    """The links that close a cycle, going from the first node. The library would turn any, and so hide the start."""
    onward = defaultdict(list)
    for source, target in links:
        onward[source].append(target)
    found, seen = set(), set()
    trail: dict[int, Iterator[int]] = {-1: iter(nodes)}
    while trail:
        here = next(reversed(trail))
        if (there := next(trail[here], None)) is None:
            trail.popitem()
        elif there in trail:
            found.add((here, there))
        elif there not in seen:
            seen.add(there)
            trail[there] = iter(onward[there])
    return found


def _affordable(links: Iterable[Link]) -> list[Link]:
    """A link bends in each column that it passes, and each bend takes time to place. So the longest may have to go."""
    sources = defaultdict(list)
    for source, target in (links := dict.fromkeys(links)):
        sources[target].append(source)
    columns: dict[int, int] = {}
    for box in TopologicalSorter(sources).static_order():
        columns[box] = max((columns[source] + 1 for source in sources[box]), default=0)
    passed = {link: columns[link[1]] - columns[link[0]] - 1 for link in links}
    shortest = sorted(links, key=passed.__getitem__)
    totals = dict(zip(shortest, accumulate(passed[link] for link in shortest), strict=True))
    return [link for link in links if totals[link] <= _MOST_BENDS]


def _cells(boxes: Iterable[int], links: list[Link]) -> tuple[dict[int, Cell], dict[Link, list[Cell]]]:
    """The column and row of each box, and of each link's bends. Separate parts go below one another."""
    cells: dict[int, Cell] = {}
    bends, top = {}, 0.0
    parts = from_edges(links, vertex_spacing=100, ranking_type="up", check_layout=False) if links else []
    for positions, _, _, pieces in sorted(parts, key=lambda part: min(n for n, _ in part[0] if int(n) >= _FIRST_ID)):
        across, first = max(x for _, (x, _) in positions), max(y for _, (_, y) in positions)
        spots = {int(n): (round((first - y) / 100), top + (across - x) / 100) for n, (x, y) in positions}
        steps = [(int(source), int(target)) for source, target in pieces or ()]
        following = dict(steps)
        for source, target in (step for step in steps if step[0] >= _FIRST_ID):
            passed = []
            while target < _FIRST_ID:
                passed.append(spots[target])
                target = following[target]
            bends[source, target] = passed
        cells |= {box: spot for box, spot in spots.items() if box >= _FIRST_ID}
        top = max(row for _, row in spots.values()) + 1
    alone = [box for box in boxes if box not in cells]
    across = max(ceil(len(alone) / _TALLEST_GRID), *(column + 1 for column, _ in cells.values()), 1)
    return cells | {box: (at % across, top + at // across) for at, box in enumerate(alone)}, bends
