"""Paints a scene with numpy alone, for `render`, TensorBoard and GIFs.

The page draws the same in `display/page/artist.js`.
"""

import functools
import math

import numpy as np

from forge.envs import pictures
from forge.envs.scenes.scene import Line, Look, Mark, Scene
from forge.envs.scenes.shapes import SHAPES, SIDES, STROKES

_LONGER_SIDE, _PIXELS = 512, (2, 96)
_READABLE, _PER_BAR = 12, 4
"""The width in pixels from which a label or one bar is drawn, and what each further bar needs."""
_SAMPLES = 3
"""Along each side of a pixel, which smooths the edges."""
_GLYPHS = """
    0:75557 1:26227 2:71747 3:71717 4:55711 5:74717 6:74757 7:71122 8:75757 9:75717 A:25755 B:65656
    C:34443 D:65556 E:74647 F:74644 G:34553 H:55755 I:72227 J:11152 K:55655 L:44447 M:57755 N:65555
    O:25552 P:65644 Q:25573 R:65655 S:34216 T:72222 U:55557 V:55552 W:55775 X:55255 Y:55222 Z:71247
    +:02720 -:00700 .:00002 /:11244 ::02020 !:22202 ?:61202
"""
_LETTERS = {glyph[0]: glyph[2:] for glyph in _GLYPHS.split()}
"""Five rows each. A row is an octal digit, whose bits are its three pixels."""


def paint(scene: Scene, pixels: int | None = None) -> np.ndarray:
    """A settled scene as uint8 [height x pixels, width x pixels, 3], without its text."""
    pixels = pixels or pixels_to_fit(scene.height, scene.width, _LONGER_SIDE)
    picture = _ground(scene, pixels)
    placed = [(mark, mark.place) for mark in scene.things]
    for agent in scene.agents.values():
        placed.append((agent, agent.place))
        placed += [(one, tuple(np.add(agent.place, one.place))) for one in agent.carried]
    centred = [
        (mark, (row + 0.5) * pixels, (column + 0.5) * pixels) for mark, (row, column) in placed
    ]
    for mark, y, x in centred:
        _draw_mark(picture, mark, y, x, pixels)
    for line in scene.lines:
        _draw_line(picture, line, pixels)
    for mark, y, x in centred:
        _draw_bars(picture, mark, y, x, pixels)
    return picture


def pixels_to_fit(height: int, width: int, side: int) -> int:
    """The pixels to a cell with which so many cells about fill a square of that side."""
    return int(np.clip(side // max(height, width, 1), *_PIXELS))


def _ground(scene: Scene, pixels: int) -> np.ndarray:
    if scene.grid is None:
        return np.tile(_rgb(scene.background), (scene.height * pixels, scene.width * pixels, 1))
    grid, padded = scene.grid, np.pad(scene.grid, 1, "edge")
    variants = grid.astype(int) << len(SIDES)
    for side, (down, right) in enumerate(SIDES):
        beside = padded[1 + down :, 1 + right :][: scene.height, : scene.width]
        variants |= (beside == grid) << side
    used, index = np.unique(variants, return_inverse=True)
    tiles = np.tile(_rgb(scene.kinds[0].colour), (len(used), pixels, pixels, 1))
    for tile, variant in zip(tiles, used.tolist(), strict=True):
        kind, joined = divmod(variant, 1 << len(SIDES))
        _stamp(tile, scene.kinds[kind], pixels / 2, pixels / 2, pixels, joined=joined)
    rows = tiles[index.reshape(grid.shape)].swapaxes(1, 2)
    return rows.reshape(scene.height * pixels, scene.width * pixels, 3)


def _draw_mark(picture: np.ndarray, mark: Mark, y: float, x: float, pixels: int) -> None:
    _stamp(picture, mark.look, y, x, pixels, mark.angle)
    width = mark.look.size * pixels
    if not mark.label or width < _READABLE:
        return
    rows = [[int(row) for row in _LETTERS.get(sign, "00000")] for sign in mark.label.upper()]
    bits = (np.array(rows).T[..., None] >> np.array([2, 1, 0, 3]) & 1).reshape(5, -1)[:, :-1]
    scale = max(1, int(min(0.45 * width / 5, 0.75 * width / bits.shape[1])))
    cover = bits.repeat(scale, 0).repeat(scale, 1)
    ink = pictures.INK if _rgb(mark.look.colour) @ (0.3, 0.6, 0.1) > 125 else "#ffffff"
    _blend(picture, y - len(cover) / 2, x - cover.shape[1] / 2, cover, _rgb(ink))


def _draw_bars(picture: np.ndarray, mark: Mark, y: float, x: float, pixels: int) -> None:
    width = round(mark.look.size * pixels)
    if not mark.bars or max(width, pixels) < _READABLE + _PER_BAR * (len(mark.bars) - 1):
        return
    thick = max(2, round(0.12 * width))
    top, left = round(y - 0.62 * width) - thick * len(mark.bars), round(x - width / 2)
    top = max(top, 1) if y >= 0 else top  # or the first row's would be cut off
    frame = np.ones((thick * len(mark.bars) + 2, width + 2))
    _blend(picture, top - 1, left - 1, frame, _rgb(pictures.INK))
    for nth, bar in enumerate(mark.bars):
        length = math.ceil(width * np.clip(bar.value / bar.full, 0, 1))
        _blend(picture, top + nth * thick, left, np.ones((thick, length)), _rgb(bar.colour))


def _draw_line(picture: np.ndarray, line: Line, pixels: int) -> None:
    start, end = (np.array([line.start, line.end]) + 0.5) * pixels
    width, length = max(1.0, line.look.size * pixels), max(math.dist(start, end), 1e-6)
    corners = np.minimum(start, end) - 2 * width, np.maximum(start, end) + 2 * width
    low, high = np.clip(corners, 0, picture.shape[:2]).astype(int)
    offsets = np.moveaxis(np.indices(high - low), 0, -1) + low + 0.5 - start
    down, right = (end - start) / length
    along, across = offsets @ (down, right), offsets @ (-right, down)
    dash, gap = (width * part for part in STROKES[line.look.shape])
    into_gap = (along.clip(0, length) - dash) % (dash + gap)
    off_dash = np.minimum(into_gap, gap - into_gap).clip(min=0)
    beyond = np.maximum(off_dash, np.maximum(-along, along - length))
    depth = np.maximum(
        width / 2 - np.hypot(beyond, across), width - np.hypot(along - length, across)
    )
    _blend(picture, low[0], low[1], (depth + 0.5).clip(0, 1), _rgb(line.look.colour))


def _stamp(
    picture: np.ndarray,
    look: Look,
    y: float,
    x: float,
    pixels: int,
    angle: float = 0.0,
    joined: int = 0,
) -> None:
    """Draw a shape around a pixel. `joined` has a bit for each side with a like neighbour."""
    width = min(max(1, round(look.size * pixels)), 2 * max(picture.shape))
    cover, shades = _sprite(
        look.shape, width, round(angle, 1) if angle % (math.pi / 2) else angle, joined
    )
    own = _rgb(look.colour)
    colours = own + shades[..., :1] * own + shades[..., 1:] * (255 - own)
    _blend(picture, y - len(cover) / 2, x - len(cover) / 2, cover, colours)


@functools.lru_cache(1024)
def _sprite(shape: str, width: int, angle: float, joined: int) -> tuple[np.ndarray, np.ndarray]:
    """How much of each pixel is covered [side, side], and the mean shade of that part, apart by
    its sign [side, side, 2]."""
    side = width + 2 * math.ceil(width / 4)
    y, x = (np.indices((side * _SAMPLES,) * 2) + 0.5 - side * _SAMPLES / 2) / (width * _SAMPLES)
    y, x = y * math.cos(angle) - x * math.sin(angle), x * math.cos(angle) + y * math.sin(angle)
    samples = np.zeros((*x.shape, 3), np.float32)
    for points, shade, joins in SHAPES[shape]:
        if joins is None or joined >> joins & 1:
            samples[_inside(points, x, y)] = 1, min(shade, 0), max(shade, 0)
    means = samples.reshape(side, _SAMPLES, side, _SAMPLES, 3).mean((1, 3))
    return means[..., 0], means[..., 1:] / means[..., :1].clip(min=1e-6)


def _inside(points: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Where a ray to the right crosses the polygon's edges an odd number of times."""
    inside = np.zeros(x.shape, bool)
    for (x1, y1), (x2, y2) in zip(points, np.roll(points, 1, 0), strict=True):
        if y1 != y2:
            inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * ((x2 - x1) / (y2 - y1)))
    return inside


def _blend(picture: np.ndarray, y: float, x: float, cover: np.ndarray, colours: np.ndarray) -> None:
    """Mix `colours`, [3] or [*cover.shape, 3], into the picture from the pixel (y, x) on."""
    top, left = math.floor(y + 0.5), math.floor(x + 0.5)
    rows = slice(max(top, 0), max(top + cover.shape[0], 0))
    part = picture[rows, max(left, 0) : max(left + cover.shape[1], 0)]
    down, right = max(-top, 0), max(-left, 0)
    shown = np.s_[down : down + part.shape[0], right : right + part.shape[1]]
    share, colours = cover[shown][..., None], np.broadcast_to(colours, (*cover.shape, 3))[shown]
    part[:] = np.rint(part * (1.0 - share) + colours * (1.0 * share))


@functools.cache
def _rgb(colour: str) -> np.ndarray:
    return pictures.rgb((colour,))[0]
