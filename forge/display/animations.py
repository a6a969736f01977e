"""Frames as a GIF that loops: each one's drawing, with a caption and the legend under it."""

import io
import textwrap
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forge.display.frames import Frame
from forge.envs import pictures
from forge.envs.scenes.painter import paint, pixels_to_fit
from forge.envs.scenes.scene import Look, Scene
from forge.envs.scenes.shapes import STROKES
from forge.errors import UsageError, require

_SIDE, _NARROWEST = 600, 400
_ROW, _LETTER, _MARGIN = 20, 8, 8
"""Pixels."""
_SCENE_MS, _PICTURE_MS, _TURN_MS, _ENDING_MS = 120, 40, 700, 1500
_SAMPLED = 12


class _Still(NamedTuple):
    """A frame whose picture is packed, since all are kept until the legend is known."""

    packed: bytes
    shape: tuple[int, ...]
    lines: list[str]
    milliseconds: int


def animation(frames: Iterable[Frame]) -> bytes:
    """The file's contents. A game of turns is slower, and an episode's last position is held."""
    image = require("PIL.Image", "view")
    stills, legend = [], dict[str, tuple[Look, str]]()
    for frame in frames:
        stills.append(_still(frame))
        if isinstance(scene := frame.drawing, Scene):
            ground = scene.kinds[0].colour if scene.kinds else scene.background
            legend |= {
                look.name: (look, ground) for look in scene.legend if look.name not in legend
            }
    height, width = (max(still.shape[axis] for still in stills) for axis in range(2))
    width = max(width, _NARROWEST)
    for still in stills:
        wrapped = (textwrap.wrap(line, width // _LETTER - 2) or [""] for line in still.lines)
        still.lines[:] = [part for parts in wrapped for part in parts]
    blank = _blank(width, height + _ROW * max(len(one.lines) for one in stills), legend.values())

    # With one palette, a GIF stores only what changes.
    sampled = [_pasted(one, blank, height) for one in stills[:: -(-len(stills) // _SAMPLED)]]
    palette = image.fromarray(np.concatenate(sampled)).quantize(255, image.Quantize.FASTOCTREE)
    pasted = (_pasted(still, blank, height) for still in stills)
    indexed = (one.quantize(palette=palette, dither=image.Dither.NONE) for one in pasted)
    file, durations = io.BytesIO(), [still.milliseconds for still in stills]
    next(indexed).save(
        file, "GIF", save_all=True, append_images=indexed, duration=durations, loop=0
    )
    return file.getvalue()


def _still(frame: Frame) -> _Still:
    drawing, facts = frame.drawing, frame.facts
    if drawing is None:
        raise UsageError(
            "This environment has no scene and draws no pictures, so it makes no GIF. Record an "
            ".html file, or let it take render_mode='rgb_array' and return an image from render()."
        )
    returns = [f"{name} {value:.3g}" for name, _, value, _ in facts.get("sides", ())[:4]]
    caption = f"tick {facts['tick']}" + f"   return: {', '.join(returns)}" * bool(returns)
    lines, milliseconds = [frame.verdict or caption], _PICTURE_MS
    if isinstance(drawing, Scene):
        lines += [line for text, to in drawing.texts if to is None for line in text.split("\n")]
        drawing, milliseconds = _focused(drawing), _SCENE_MS
    milliseconds = _ENDING_MS if frame.verdict else _TURN_MS if frame.has_turns else milliseconds
    return _Still(zlib.compress(drawing[..., :3].tobytes(), 1), drawing.shape, lines, milliseconds)


def _focused(scene: Scene) -> np.ndarray:
    """The picture of a scene's focus. One that is not of whole cells is scaled to a steady size."""
    top, left, bottom, right = scene.focus
    pixels = pixels_to_fit(round(bottom - top), round(right - left), _SIDE)
    picture, box = paint(scene, pixels), [round(pixels * edge) for edge in scene.focus]
    picture = picture[box[0] : box[2], box[1] : box[3]]
    if not any(edge % 1 for edge in scene.focus):
        return picture
    size = [round(side * _SIDE / max(picture.shape[:2])) for side in picture.shape[1::-1]]
    return np.asarray(require("PIL.Image", "view").fromarray(picture).resize(size))


def _blank(width: int, top: int, legend: Iterable[tuple[Look, str]]) -> Any:
    """What all pictures share: the backdrop, and from `top` on each look on its ground's colour."""
    image, places, x, y = require("PIL.Image", "view"), [], width, top - _ROW + _MARGIN
    for look, ground in legend:
        length = _ROW + _MARGIN + 7 * len(look.name)
        x, y = (x, y) if x + length <= width else (_MARGIN, y + _ROW)
        places.append((look, ground, x, y))
        x += length
    blank = image.new("RGB", (width, y + _ROW + _MARGIN // 2), pictures.INK)
    for look, ground, x, y in places:
        icon = Scene(1, 1, background=ground)
        if look.shape in STROKES:
            icon.line(Look("", look.colour, look.shape, 0.14), (0.3, -0.3), (-0.3, 0.3))
        else:
            icon.thing(Look("", look.colour, look.shape, 0.85), 0, 0)
        blank.paste(image.fromarray(paint(icon, 16)), (x, y))
        _write(blank, [look.name], x + _ROW, y, "#aab2c2")
    return blank


def _pasted(still: _Still, blank: Any, height: int) -> Any:
    picture, size = blank.copy(), still.shape[1::-1]
    if all(size):
        drawn = require("PIL.Image", "view").frombytes("RGB", size, zlib.decompress(still.packed))
        picture.paste(drawn, ((blank.width - size[0]) // 2, 0))
    _write(picture, still.lines, _MARGIN, height + _MARGIN // 2, "#ffffff")
    return picture


def _write(picture: Any, lines: Sequence[str], x: int, y: int, colour: str) -> None:
    pen = require("PIL.ImageDraw", "view").Draw(picture)
    for row, line in enumerate(lines):
        pen.text((x, y + row * _ROW), line, colour, font_size=13)
