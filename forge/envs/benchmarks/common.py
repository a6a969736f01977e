"""What the standard games share: their one team, checks on their settings, and drawing."""

from typing import Any

import numpy as np
from gymnasium import spaces

from forge.config.settings import Setting
from forge.envs import pictures
from forge.envs.base import Team

CELL = 32
"""Pixels."""
AGENT_COLOURS = pictures.rgb(pictures.POPULATIONS[:-1])
INK, PAPER, LINE = pictures.rgb((pictures.INK, "#ffffff", "#e3e5e8"))


def team_of(agents: int, observations: spaces.Space, actions: spaces.Space) -> Team:
    """Named as the originals' agents are, so that one policy plays in both."""
    return Team("agent", observations, actions, [f"agent_{number}" for number in range(agents)])


def whole(name: str, value: Any, low: int, high: int | None = None) -> int:
    return Setting(int, low, "", low=low, high=high).read(name, value)


def flag(name: str, value: Any) -> bool:
    return Setting(bool, False, "").read(name, value)


def squared_paper(height: int, width: int) -> np.ndarray:
    """A picture of so many empty cells."""
    picture = np.tile(PAPER, (height * CELL, width * CELL, 1))
    picture[::CELL] = picture[:, ::CELL] = LINE
    return picture


def draw_square(picture: np.ndarray, row: int, column: int, colour: Any, margin: int) -> None:
    top, left = row * CELL + margin, column * CELL + margin
    picture[top : top + CELL - 2 * margin, left : left + CELL - 2 * margin] = colour


def draw_disc(picture: np.ndarray, row: float, column: float, radius: float, colour: Any) -> None:
    """Measured in cells, from the middle of the first."""
    down, right, pixels = (row + 0.5) * CELL, (column + 0.5) * CELL, radius * CELL
    top, left = max(int(down - pixels), 0), max(int(right - pixels), 0)
    part = picture[top : max(int(down + pixels) + 1, 0), left : max(int(right + pixels) + 1, 0)]
    rows, columns = np.indices(part.shape[:2]) + 0.5
    part[np.hypot(rows + top - down, columns + left - right) <= pixels] = colour
