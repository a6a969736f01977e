"""A plain picture of a world, for videos and quick looks."""

import numpy as np

from forge.spaces import Table

TILE_COLOURS = np.array(
    [
        (150, 190, 110),
        (45, 110, 60),
        (175, 165, 115),
        (70, 130, 200),
        (125, 125, 130),
        (90, 35, 30),
    ],
    np.uint8,
)
TEAM_COLOURS = np.array(
    [
        *[(230, 159, 0), (86, 180, 233), (255, 255, 255), (240, 228, 66)],
        *[(0, 114, 178), (213, 94, 0), (204, 121, 167), (0, 158, 115)],
    ],
    np.uint8,
)
"""Okabe and Ito's colours, which colour-blind people can tell apart, with white for black."""
TILE_PIXELS = 6


def draw(snapshot: Table) -> np.ndarray:
    """Tiles as squares and agents as outlined dots, uint8 [6 x height, 6 x width, 3]."""
    picture = TILE_COLOURS[snapshot["tiles"]].repeat(TILE_PIXELS, 0).repeat(TILE_PIXELS, 1)
    height, width = snapshot["tiles"].shape
    squares = picture.reshape(height, TILE_PIXELS, width, TILE_PIXELS, 3)
    rows, columns, teams = (snapshot[key][snapshot["alive"]] for key in ("row", "column", "team"))
    squares[rows, :, columns] = 0
    squares[rows, 1:-1, columns, 1:-1] = TEAM_COLOURS[teams % len(TEAM_COLOURS), None, None]
    return picture
