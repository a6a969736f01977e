"""Draws frames as a GIF."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from forge.display.frames import Frame
from forge.envs import pictures
from forge.envs.survival.picture import land
from forge.errors import require
from forge.spaces import Table
from forge.survival_layout import FOREST, GRASS, SCRUB, STONE

TILE = 9
"""Pixels to a tile."""
_COLOURS = (*pictures.TERRAIN, *pictures.ATTACKS, pictures.INK, *pictures.POPULATIONS)
_FIRST_ATTACK = len(pictures.TERRAIN)
_INK = _FIRST_ATTACK + len(pictures.ATTACKS)
_WORLD_MILLISECONDS, _PICTURE_MILLISECONDS = 120, 40


def animation(frames: Iterable[Frame]) -> bytes:
    """A GIF that loops, with a picture for each frame."""
    image = require("PIL.Image", "view")
    stills, duration = [], _PICTURE_MILLISECONDS
    for frame in frames:
        if "tiles" in frame.arrays:
            stills.append(_paint(frame.arrays))
            duration = _WORLD_MILLISECONDS
        elif frame.picture is not None:
            stills.append(image.fromarray(frame.picture).quantize(method=image.FASTOCTREE))
    file = io.BytesIO()
    stills[0].save(file, "GIF", save_all=True, append_images=stills[1:], duration=duration, loop=0)
    return file.getvalue()


def _sprites() -> np.ndarray:
    """Each material's tile as indices into the colours, [materials, TILE, TILE]."""
    sprites = np.indices((len(pictures.TERRAIN), TILE, TILE), np.uint8)[0]
    distance = np.hypot(*np.indices((TILE, TILE)) - TILE // 2)
    for material, radius in (FOREST, 0.45), (SCRUB, 0.4), (STONE, 0.58):
        sprites[material][distance > radius * TILE] = GRASS
    return sprites


def _paint(world: Table) -> Any:
    tiles = world["tiles"]
    rows, columns = land(tiles)
    pixels = np.block([list(row) for row in _sprites()[tiles[rows, columns]]])
    picture = require("PIL.Image", "view").fromarray(pixels)
    picture.putpalette(pictures.rgb(_COLOURS).tobytes())
    pen = require("PIL.ImageDraw", "view").Draw(picture)

    def centres(row: np.ndarray, column: np.ndarray) -> np.ndarray:
        return np.stack([column - columns.start, row - rows.start], 1, dtype=int) * TILE + TILE // 2

    now = centres(world["row"], world["column"])
    graves = centres(world["died_row"], world["died_column"])
    fought_at = np.where(world["died"][:, None], graves, now)
    for slot in np.flatnonzero(world["attack_target"] >= 0):
        ends = fought_at[[slot, world["attack_target"][slot]]].ravel().tolist()
        pen.line(ends, _FIRST_ATTACK + int(world["attack_style"][slot]) - 1, 2)
    for x, y in graves[world["died"] != 0].tolist():
        pen.line([x - 3, y - 3, x + 3, y + 3], _INK, 2)
        pen.line([x - 3, y + 3, x + 3, y - 3], _INK, 2)
    for slot in np.flatnonzero(world["alive"]):
        colour = _INK + 1 + int(world["population"][slot]) % len(pictures.POPULATIONS)
        pen.ellipse([*(now[slot] - TILE // 2), *(now[slot] + TILE // 2)], colour, _INK)
    return picture
