"""The artwork of all scenes, as polygons that the painter and the page both fill.

A shape lies in a square of side 1 around (0, 0). Points are (right, down), and its front is up.
"""

from typing import NamedTuple

import numpy as np

SIDES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""North, east, south and west, as (down, right)."""
NORTH, EAST, SOUTH, WEST = range(4)
_OUTLINE = -0.78


class Part(NamedTuple):
    """One polygon of a shape. Later parts cover earlier ones."""

    points: np.ndarray
    """[corners, 2]"""
    shade: float = 0.0
    """From -1, which is black, over the look's own colour to 1, which is white."""
    joins: int | None = None
    """If set, it is drawn only on a tile whose neighbour on that side is of the same kind."""


def _regular(corners: int, radius: float, right: float = 0, down: float = 0) -> np.ndarray:
    angles = np.arange(corners) * 2 * np.pi / corners
    return np.stack([right + radius * np.sin(angles), down - radius * np.cos(angles)], 1)


def _disc(radius: float, right: float = 0, down: float = 0) -> np.ndarray:
    return _regular(64 if radius > 0.4 else 24, radius, right, down)


def _box(
    left: float = -0.5, top: float = -0.5, right: float = 0.5, bottom: float = 0.5, bend: float = 0
) -> np.ndarray:
    """A rectangle, whose corners have the radius `bend`."""
    corners = [(right - bend, top + bend), (right - bend, bottom - bend)]
    corners += [(left + bend, bottom - bend), (left + bend, top + bend)]
    arcs = np.take(_regular(16, bend), 4 * np.arange(4)[:, None] + np.arange(5), 0, mode="wrap")
    return (np.array(corners)[:, None] + arcs).reshape(-1, 2) if bend else np.array(corners)


def _outlined(points: np.ndarray, inner: float = 0.84) -> list[Part]:
    return [Part(points, _OUTLINE), Part(inner * points)]


def _hollow(points: np.ndarray, inner: float) -> list[Part]:
    loop = np.concatenate([points, points[:1]])
    return [Part(np.concatenate([loop, inner * loop[::-1]]))]


def _joined(shade: float, bottom: float = 0.5) -> list[Part]:
    """A tile that is round only at its outer corners, so that neighbours merge."""
    halves = {
        NORTH: _box(bottom=0),
        EAST: _box(left=0, bottom=bottom),
        SOUTH: _box(top=0),
        WEST: _box(right=0, bottom=bottom),
    }
    whole = Part(_box(bottom=bottom, bend=0.32), shade)
    return [whole, *(Part(half, shade, side) for side, half in halves.items())]


_BAR = np.array([(-0.5, -0.36), (-0.36, -0.5), (0.5, 0.36), (0.36, 0.5)])
SHAPES: dict[str, list[Part]] = {
    "circle": _outlined(_disc(0.5)),
    "face": [*_outlined(_disc(0.5)), *(Part(_disc(0.07, x, -0.16), -0.9) for x in (-0.15, 0.15))],
    "square": _outlined(_box(bend=0.14)),
    "diamond": _outlined(_regular(4, 0.6), 0.8),
    "triangle": _outlined(_regular(3, 0.62), 0.74),
    "pentagon": _outlined(_regular(5, 0.55), 0.82),
    "hexagon": _outlined(_regular(6, 0.55), 0.83),
    "star": _outlined(_regular(10, 0.58) * np.tile([[1], [0.55]], (5, 1)), 0.76),
    "arrow": _outlined(np.array([(0, -0.56), (0.46, 0.44), (0, 0.24), (-0.46, 0.44)]), 0.72),
    "dot": [Part(_disc(0.5))],
    "ring": _hollow(_disc(0.5), 0.8),
    "frame": _hollow(_box(bend=0.1), 0.76),
    "cross": [Part(_BAR), Part(_BAR * (1, -1))],
    "flat": [Part(_box())],
    "tile": [Part(_box(), -0.07), Part(_box(-0.48, -0.48, 0.48, 0.48))],
    "pool": _joined(0),
    "wall": [*_joined(-0.2), *_joined(0, bottom=0.3)],
    "tree": [
        Part(_box(-0.05, 0.1, 0.05, 0.44), -0.4),
        *(Part(_disc(0.26, *place)) for place in ((-0.17, 0.04), (0.17, 0.04), (0, -0.17))),
        Part(_disc(0.13, -0.06, -0.21), 0.22),
    ],
    "stump": [Part(_disc(0.36, 0, 0.08)), Part(_box(-0.08, 0, 0.08, 0.24, 0.05), -0.2)],
}
STROKES = {"solid": (1.0, 0.0), "dashed": (2.0, 2.5), "dotted": (0.01, 2.0)}
"""The shapes of lines: the length of a dash and of a gap, in widths of the line."""
