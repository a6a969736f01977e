"""The survival world's observations as a network's input."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from forge import survival_layout as world
from forge.jit import jit
from forge.models.policy import Spec

NEAR, BLOCK = 7, 3
CHANNELS = 4
"""Per tile: forest, water, stone or lava, agents. Moves into stone are masked, so one will do."""

_CHANNEL_OF = {world.FOREST: 0, world.WATER: 1, world.STONE: 2, world.LAVA: 2}
# One byte per channel, so that one addition sums all channels of a tile.
_PACKED = np.array([1 << 8 * _CHANNEL_OF[m] if m in _CHANNEL_OF else 0 for m in range(256)], "u4")
_FAR_GAIN = np.float32(0.25)
_AGE_LIMIT = 32
_KEYS = ("tiles", "crowd", "own", "others")


class SurvivalEncoder(nn.Module):
    """Turns the world's bytes into floats [N, size]. It has no parameters.

    The 7 x 7 tiles around the agent are given one by one, and the whole view in blocks of 3 x 3.
    The agent's own values follow, then `columns` of each visible agent.
    """

    def __init__(self, spec: Spec, columns: tuple[int, ...] = ()) -> None:
        super().__init__()
        leaves = {leaf.key: leaf for leaf in spec.leaves}
        view = leaves["tiles"].shape[0]
        self.near, self.columns = min(NEAR, view), np.array(columns, np.uint64)
        limits = np.maximum(leaves["others"].high[0], 1).astype(np.float32)
        limits[world.AGE] = _AGE_LIMIT
        self.gains = 1 / limits
        self.blocks, self.visible = _blocks(view), leaves["others"].shape[0]
        tiles = self.near**2 + self.blocks**2
        self.size = CHANNELS * tiles + world.OWN_COLUMNS + self.visible * len(columns)

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        if not obs["tiles"].is_cpu:
            return self._with_torch(obs)
        features = torch.empty(len(obs["tiles"]), self.size)
        tiles, crowd, own, others = (obs[key].numpy() for key in _KEYS)
        _encode_tiles(tiles, crowd, self.near, self.blocks, features.numpy())
        _encode_agents(own, others, self.columns, self.gains, features.numpy())
        return features

    def _with_torch(self, obs: dict[str, Tensor]) -> Tensor:
        tiles, own = obs["tiles"], obs["own"]
        wall = (tiles == world.STONE) | (tiles == world.LAVA)
        crowd = obs["crowd"].clamp(max=3)
        planes = torch.stack([tiles == world.FOREST, tiles == world.WATER, wall, crowd], 1).float()
        edge = (tiles.shape[1] - self.near) // 2
        near = planes[:, :, edge : edge + self.near, edge : edge + self.near]
        padded = functional.pad(planes, [(self.blocks * BLOCK - tiles.shape[1]) // 2] * 4)
        far = functional.avg_pool2d(padded, BLOCK, divisor_override=1)
        gains = torch.as_tensor(self.gains, device=own.device)
        parts = (
            near.permute(0, 2, 3, 1),
            far.permute(0, 2, 3, 1) * float(_FAR_GAIN),
            (own * gains[: world.OWN_COLUMNS]).clamp(max=1) * 4 - 2,
            (obs["others"] * gains).clamp(max=1)[:, :, self.columns.tolist()],
        )
        return torch.cat([part.flatten(1) for part in parts], 1)


def _blocks(view: int) -> int:
    """How many blocks across cover the view, with one in the centre."""
    return -(-view // BLOCK) | 1


@jit
def _encode_tiles(
    tiles: np.ndarray, crowd: np.ndarray, near: int, blocks: int, features: np.ndarray
) -> None:
    """Fill the first columns. Indices are unsigned, which spares numba its checks for negatives."""
    view, side = np.uint64(tiles.shape[1]), np.uint64(blocks * BLOCK)
    margin = (side - view) >> np.uint64(1)
    padded = np.zeros((side, side), np.uint32)
    strip = np.empty(side, np.uint32)
    packed = np.empty(near * near + blocks * blocks, np.uint32)
    close, far = (
        packed[: near * near].reshape(near, near),
        packed[near * near :].reshape(blocks, blocks),
    )
    edge, channels = np.uint64((blocks * BLOCK - near) // 2), packed.view(np.uint8)
    gains = np.full(len(channels), _FAR_GAIN)
    gains[: CHANNELS * near * near] = 1
    for agent in range(len(tiles)):
        for row in range(view):
            for column in range(view):
                agents = np.uint32(min(crowd[agent, row, column], 3)) << np.uint32(24)
                padded[margin + row, margin + column] = _PACKED[tiles[agent, row, column]] | agents
        for row in range(np.uint64(near)):
            for column in range(np.uint64(near)):
                close[row, column] = padded[edge + row, edge + column]
        for row in range(blocks):
            for column in range(side):
                strip[column] = (
                    padded[3 * row, column]
                    + padded[3 * row + 1, column]
                    + padded[3 * row + 2, column]
                )
            for column in range(blocks):
                far[row, column] = strip[3 * column] + strip[3 * column + 1] + strip[3 * column + 2]
        for at in range(len(channels)):
            features[agent, at] = channels[at] * gains[at]


@jit
def _encode_agents(
    own: np.ndarray,
    others: np.ndarray,
    columns: np.ndarray,
    gains: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill the last columns."""
    one, visible = np.float32(1), others.shape[1]
    start = np.uint64(features.shape[1] - visible * len(columns) - own.shape[1])
    for agent in range(len(own)):
        at = start
        for column in range(own.shape[1]):
            features[agent, at] = min(own[agent, column] * gains[column], one) * 4 - 2
            at += np.uint64(1)
        for other in range(visible):
            for column in columns:
                features[agent, at] = min(others[agent, other, column] * gains[column], one)
                at += np.uint64(1)
