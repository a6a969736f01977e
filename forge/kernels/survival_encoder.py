"""The survival world's bytes as a network's input, in one pass."""

from typing import Any, NamedTuple

import numpy as np

from forge import survival_layout as world
from forge.kernels.jit import jit
from forge.kernels.mlp import Compact

NEAR, BLOCK = 7, 3
CHANNELS = 4
"""Per tile: forest, water, stone or lava, agents. Moves into stone are masked, so one will do."""
FAR_GAIN = 0.25
KEYS = ("tiles", "crowd", "own", "others")

_VIEW = 15
_EDGE, _BLOCKS = (_VIEW - NEAR) // 2, _VIEW // BLOCK


class Encoding(NamedTuple):
    """What the compiled stand-ins need to know of a `SurvivalEncoder`. Gains are float32."""

    size: int
    near: np.ndarray
    far: np.ndarray
    """With `near`, the tiles' indices from `tile_places`."""
    count_gains: np.ndarray
    """The gain of each channel of each near tile and block."""
    columns: np.ndarray
    """The columns of `others` that are encoded."""
    gains: np.ndarray
    """For each column of `others`."""
    tile_gains: np.ndarray
    """For each plane of `extra_tiles`."""
    own_gains: np.ndarray
    """For each column of `extra_own`."""


def compiled_encode(obs: dict[str, np.ndarray], encoding: Encoding) -> Compact:
    size, near, far, count_gains, columns, gains, tile_gains, own_gains = encoding
    tiles, crowd, own, others = (obs[key] for key in KEYS)
    rows, area = len(tiles), tiles.shape[1] ** 2
    views = tiles.reshape(rows, area), crowd.reshape(rows, area)
    counts = _count_usual_tiles(*views) if area == _VIEW**2 else _count_tiles(*views, near, far)
    rest = np.empty((rows, size - len(count_gains)), np.float32)
    start = _encode_agents(own, others, columns, gains, rest)
    if len(tile_gains):
        planes = obs[world.EXTRA_TILES].reshape(rows, len(tile_gains), area)
        _encode_planes(planes, near, far, tile_gains, start, rest)
    if len(own_gains):
        rest[:, -len(own_gains) :] = np.minimum(obs[world.EXTRA_OWN] * own_gains, 1) * 4 - 2
    return Compact(counts, count_gains, rest)


def tile_places(view: int, near: int, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices of the near tiles [near^2], and of each block's tiles [blocks^2, 9].

    What lies outside the view gets the index after its last tile.
    """
    side = blocks * BLOCK
    tiles = np.arange(view**2, dtype=np.uint32).reshape(view, view)
    padded = np.pad(tiles, (side - view) // 2, constant_values=view**2)
    middle = slice((side - near) // 2, (side + near) // 2)
    by_block = padded.reshape(blocks, BLOCK, blocks, BLOCK).swapaxes(1, 2)
    return padded[middle, middle].flatten(), by_block.reshape(blocks**2, -1).copy()


@jit
def _packed(tile: Any, agents: Any) -> Any:
    """A tile's channels, a byte each, so that one addition sums all channels of two tiles.

    Comparisons, not a table, so that the compiler does many tiles at once.
    """
    return (
        (tile == np.uint8(world.FOREST))
        | (tile == np.uint8(world.WATER)) << 8
        | (tile >= np.uint8(world.STONE)) << 16
        | np.int64(min(agents, np.uint8(3))) << 24
    )


@jit
def _count_tiles(
    tiles: np.ndarray, crowd: np.ndarray, near: np.ndarray, far: np.ndarray
) -> np.ndarray:
    """The first columns before their gains, as uint8, from flat views [N, view^2]."""
    view = np.zeros(tiles.shape[1] + 1, np.uint32)
    counts = np.empty((len(tiles), len(near) + len(far)), np.uint32)
    for agent in range(len(tiles)):
        for at in range(tiles.shape[1]):
            view[at] = _packed(tiles[agent, at], crowd[agent, at])
        packed, coarse = counts[agent], counts[agent, len(near) :]
        for at in range(len(near)):
            packed[at] = view[near[at]]
        for block in range(len(far)):
            total = np.uint32(0)
            for at in range(BLOCK * BLOCK):
                total += view[far[block, at]]
            coarse[block] = total
    return counts.view(np.uint8)


@jit
def _count_usual_tiles(tiles: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """`_count_tiles` for the default view, whose places are constants."""
    view, last = np.empty(_VIEW**2, np.uint32), _VIEW**2 - 1
    counts = np.empty((len(tiles), NEAR**2 + _BLOCKS**2), np.uint32)
    for agent in range(len(tiles)):
        for at in range(last):  # a whole number of vectors
            view[at] = _packed(tiles[agent, at], crowd[agent, at])
        view[last] = _packed(tiles[agent, last], crowd[agent, last])
        for row in range(NEAR):
            for column in range(NEAR):
                counts[agent, row * NEAR + column] = view[(row + _EDGE) * _VIEW + _EDGE + column]
        for row in range(_BLOCKS):
            for column in range(_BLOCKS):
                total, corner = np.uint32(0), BLOCK * (row * _VIEW + column)
                for down in range(BLOCK):
                    for right in range(BLOCK):
                        total += view[corner + down * _VIEW + right]
                counts[agent, NEAR**2 + row * _BLOCKS + column] = total
    return counts.view(np.uint8)


@jit
def _encode_agents(
    own: np.ndarray,
    others: np.ndarray,
    columns: np.ndarray,
    gains: np.ndarray,
    features: np.ndarray,
) -> int:
    """Fill the first of `features`, and give their number."""
    one, visible = np.float32(1), others.shape[1]
    for agent in range(len(own)):
        at = np.uint64(0)
        for column in range(own.shape[1]):
            features[agent, at] = min(own[agent, column] * gains[column], one) * 4 - 2
            at += np.uint64(1)
        for other in range(visible):
            for column in columns:
                features[agent, at] = min(others[agent, other, column] * gains[column], one)
                at += np.uint64(1)
    return own.shape[1] + visible * len(columns)


@jit
def _encode_planes(
    planes: np.ndarray,
    near: np.ndarray,
    far: np.ndarray,
    gains: np.ndarray,
    start: int,
    features: np.ndarray,
) -> None:
    """For each of `planes` [N, planes, view^2], its near tiles and then its blocks."""
    view = np.zeros(planes.shape[2] + 1, np.int32)
    for agent in range(len(planes)):
        for plane, gain in enumerate(gains):
            first = np.uint64(start + plane * (len(near) + len(far)))
            for at in range(planes.shape[2]):
                view[at] = planes[agent, plane, at]
            for at in range(len(near)):
                features[agent, first + np.uint64(at)] = np.float32(view[near[at]]) * gain
            for block in range(len(far)):
                total = 0
                for at in range(BLOCK * BLOCK):
                    total += view[far[block, at]]
                features[agent, first + np.uint64(len(near) + block)] = total * gain * FAR_GAIN
