"""Pictures of the survival world, made with numpy alone and cheap enough for training."""

import weakref
from typing import Any

import numpy as np

from forge.envs import pictures
from forge.spaces import Table
from forge.survival_layout import LAVA

_PIXELS = 6
_TILE_COLOURS, _TEAM_COLOURS = pictures.rgb(pictures.TERRAIN), pictures.rgb(pictures.POPULATIONS)
_visits_before: weakref.WeakKeyDictionary[Any, np.ndarray] = weakref.WeakKeyDictionary()


def draw(snapshot: Table) -> np.ndarray:
    """Tiles as squares and agents as outlined dots, uint8 [6 x height, 6 x width, 3]."""
    picture = _TILE_COLOURS[snapshot["tiles"]].repeat(_PIXELS, 0).repeat(_PIXELS, 1)
    height, width = snapshot["tiles"].shape
    squares = picture.reshape(height, _PIXELS, width, _PIXELS, 3)
    rows, columns, teams = (snapshot[key][snapshot["alive"]] for key in ("row", "column", "team"))
    squares[rows, :, columns] = 0
    squares[rows, 1:-1, columns, 1:-1] = _TEAM_COLOURS[teams % len(_TEAM_COLOURS), None, None]
    return picture


def training_pictures(env: Any) -> dict[str, np.ndarray]:
    """World 0 as uint8 [height, width, 3]: a `frame`, and the `exploration` since the last call."""
    snapshot, total = env.snapshot(0), env.visits[0].astype(np.int64)
    recent = total - _visits_before.get(env, 0)
    _visits_before[env] = total
    was_reset = (recent < 0).any()
    explored = _exploration(snapshot["tiles"], total if was_reset else recent)
    drawn = {"exploration": explored.repeat(_PIXELS, 0).repeat(_PIXELS, 1)}
    frame = env.render(0)
    return drawn if frame is None else {"frame": np.asarray(frame, np.uint8), **drawn}


def _exploration(tiles: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """Visits on a log scale, over the terrain where there were none: uint8 [*tiles.shape, 3]."""
    level = np.log1p(visits) / np.log1p(max(visits.max(), 1))
    stops = np.linspace(0, 1, len(pictures.HEAT))
    heat = np.stack([np.interp(level, stops, part) for part in pictures.rgb(pictures.HEAT).T], -1)
    return np.where(visits[..., None] > 0, heat, backdrop(tiles)).astype(np.uint8)


def backdrop(tiles: np.ndarray) -> np.ndarray:
    """The terrain in greys, which no colour scale uses: uint8 [*tiles.shape, 3]."""
    grey = _TILE_COLOURS.mean(1).astype(np.uint8)
    return grey[tiles, None].repeat(3, -1)


def land(tiles: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that are not all lava, with one tile around them."""
    rows, columns = np.nonzero(tiles != LAVA)
    return (
        slice(max(rows.min() - 1, 0), rows.max() + 2),
        slice(max(columns.min() - 1, 0), columns.max() + 2),
    )
