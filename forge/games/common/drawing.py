"""Pictures of games on a grid, as uint8 [height, width, 3]."""

from typing import Any

import numpy as np

from forge.envs import pictures

CELL = 32
"""Pixels."""
AGENT_COLOURS = pictures.rgb(pictures.POPULATIONS[:-1])
INK, PAPER, LINE = pictures.rgb((pictures.INK, "#ffffff", "#e3e5e8"))


def first_frame(env: Any) -> dict[str, np.ndarray]:
    """The first world's picture, for `Preset.pictures`."""
    return {"frame": env.render(0)}


def squared_paper(height: int, width: int) -> np.ndarray:
    """A picture of `height` x `width` empty cells."""
    picture = np.tile(PAPER, (height * CELL, width * CELL, 1))
    picture[::CELL] = picture[:, ::CELL] = LINE
    return picture


def square(picture: np.ndarray, row: int, column: int, colour: Any, margin: int) -> None:
    """Fill a cell, but for `margin` pixels at each side."""
    top, left = row * CELL + margin, column * CELL + margin
    picture[top : top + CELL - 2 * margin, left : left + CELL - 2 * margin] = colour


def disc(picture: np.ndarray, row: float, column: float, radius: float, colour: Any) -> None:
    """Draw a disc. Its place and radius are in cells. (0, 0) is the middle of the first cell."""
    down, right, pixels = (row + 0.5) * CELL, (column + 0.5) * CELL, radius * CELL
    top, left = max(int(down - pixels), 0), max(int(right - pixels), 0)
    part = picture[top : max(int(down + pixels) + 1, 0), left : max(int(right + pixels) + 1, 0)]
    rows, columns = np.indices(part.shape[:2]) + 0.5
    part[np.hypot(rows + top - down, columns + left - right) <= pixels] = colour
