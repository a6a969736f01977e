"""Pictures made with numpy alone, cheap enough to draw during training."""

import weakref

import numpy as np

from forge.envs.base import Env
from forge.survival_layout import LAVA
from forge.view import palette
from forge.view.frames import is_survival

_PIXELS = 6
_visits_before: weakref.WeakKeyDictionary[Env, np.ndarray] = weakref.WeakKeyDictionary()


def training_pictures(env: Env) -> dict[str, np.ndarray]:
    """World 0 as uint8 [height, width, 3]: its `frame`, if the environment draws, and in the
    survival world the `exploration` since the last call."""
    frame = env.render(0)
    pictures = {} if frame is None else {"frame": np.asarray(frame, np.uint8)}
    if is_survival(env):
        total = env.visits[0].astype(np.int64)
        recent = total - _visits_before.get(env, 0)
        _visits_before[env] = total
        was_reset = (recent < 0).any()
        picture = exploration(env.snapshot(0)["tiles"], total if was_reset else recent)
        pictures["exploration"] = picture.repeat(_PIXELS, 0).repeat(_PIXELS, 1)
    return pictures


def exploration(tiles: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """Visits on a log scale, over the terrain where there were none: uint8 [*tiles.shape, 3]."""
    level = np.log1p(visits) / np.log1p(max(visits.max(), 1))
    stops = np.linspace(0, 1, len(palette.HEAT))
    heat = np.stack([np.interp(level, stops, part) for part in palette.rgb(palette.HEAT).T], -1)
    return np.where(visits[..., None] > 0, heat, backdrop(tiles)).astype(np.uint8)


def backdrop(tiles: np.ndarray) -> np.ndarray:
    """The terrain in greys, which no colour scale uses: uint8 [*tiles.shape, 3]."""
    grey = palette.rgb(palette.TERRAIN).mean(1).astype(np.uint8)
    return grey[tiles, None].repeat(3, -1)


def land(tiles: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that are not all lava, with one tile around them."""
    rows, columns = np.nonzero(tiles != LAVA)
    return (
        slice(max(rows.min() - 1, 0), rows.max() + 2),
        slice(max(columns.min() - 1, 0), columns.max() + 2),
    )
