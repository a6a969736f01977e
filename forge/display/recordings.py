"""Frames in one file: a replay, which is the page with its frames, or a GIF."""

import base64
import io
import json
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from forge.display.frames import Frame
from forge.display.server import PAGE
from forge.envs import pictures
from forge.envs.survival.picture import land
from forge.errors import require
from forge.spaces import Table
from forge.survival_layout import FOREST, GRASS, SCRUB, STONE

_BYTES_AT_ONCE = 256
TILE = 9
"""Pixels to a tile of a GIF."""
_COLOURS = (*pictures.TERRAIN, *pictures.ATTACKS, pictures.INK, *pictures.POPULATIONS)
_FIRST_ATTACK = len(pictures.TERRAIN)
_INK = _FIRST_ATTACK + len(pictures.ATTACKS)
_WORLD_MILLISECONDS, _PICTURE_MILLISECONDS = 120, 40


def replay(scene: dict[str, Any], frames: Iterable[Frame], note: str) -> bytes:
    """An HTML file that plays the frames, with no server and no network."""
    rows, pictures = bytearray(), []
    for frame in frames:
        rows += frame.packed()
        pictures.append(_base64(frame.png()))
    packed = _base64(_through_time(np.frombuffer(rows, np.uint8).reshape(len(pictures), -1)))
    recording = {"scene": scene, "note": note, "packed": packed, "pictures": pictures}

    # Modules in data URLs have no folder, so they find each other through an import map.
    modules = {
        f"page/{file.name}": "data:text/javascript;base64,"
        + _base64(file.read_bytes().replace(b'from "./', b'from "page/'))
        for file in sorted(PAGE.glob("*.js"))
    }
    style = (PAGE / "style.css").read_text("utf-8")
    scripts = (
        f'<script type="application/json" id="recording">{_json(recording)}</script>\n'
        f'<script type="importmap">{_json({"imports": modules})}</script>\n'
        '<script type="module">import "page/main.js";</script>'
    )
    page = (PAGE / "index.html").read_text("utf-8")
    page = page.replace('<link rel="stylesheet" href="style.css">', f"<style>{style}</style>")
    return page.replace('<script type="module" src="main.js"></script>', scripts).encode()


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


def _through_time(rows: np.ndarray) -> bytes:
    """Compress [frames, bytes] byte by byte through time, since most bytes seldom change.

    It goes in strips, so that a long recording is in memory only once.
    """
    packer = zlib.compressobj()
    starts = range(0, rows.shape[1], _BYTES_AT_ONCE)
    strips = [packer.compress(rows[:, at : at + _BYTES_AT_ONCE].T.tobytes()) for at in starts]
    return b"".join([*strips, packer.flush()])


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _json(content: Any) -> str:
    """JSON in which no name can end the script element."""
    return json.dumps(content).replace("<", "\\u003c")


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
