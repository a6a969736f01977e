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
        self._places = _places(view, self.near, self.blocks)
        tiles = self.near**2 + self.blocks**2
        self.size = CHANNELS * tiles + world.OWN_COLUMNS + self.visible * len(columns)

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        if not obs["tiles"].is_cpu:
            return self._with_torch(obs)
        result = torch.empty(len(obs["tiles"]), self.size)
        features = result.numpy()
        tiles, crowd, own, others = (obs[key].numpy() for key in _KEYS)
        flat = len(tiles), tiles.shape[1] ** 2
        _encode_tiles(tiles.reshape(flat), crowd.reshape(flat), *self._places, features)
        _encode_agents(own, others, self.columns, self.gains, features)
        return result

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


def _places(view: int, near: int, blocks: int) -> tuple[np.ndarray, np.ndarray]:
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
def _encode_tiles(
    tiles: np.ndarray, crowd: np.ndarray, near: np.ndarray, far: np.ndarray, features: np.ndarray
) -> None:
    """Fill the first columns from flat views [N, view^2].

    A tile is packed as one byte per channel, so that one addition sums all of its channels.
    """
    view, packed = (
        np.zeros(tiles.shape[1] + 1, np.uint32),
        np.empty(len(near) + len(far), np.uint32),
    )
    channels, coarse = packed.view(np.uint8), packed[len(near) :]
    gains = np.full(len(channels), _FAR_GAIN)
    gains[: CHANNELS * len(near)] = 1
    for agent in range(len(tiles)):
        # Comparisons, not a table, so that the compiler does many tiles at once.
        for at in range(tiles.shape[1]):
            tile, agents = tiles[agent, at], crowd[agent, at]
            view[at] = (
                (tile == np.uint8(world.FOREST))
                | (tile == np.uint8(world.WATER)) << 8
                | (tile >= np.uint8(world.STONE)) << 16
                | np.int64(min(agents, np.uint8(3))) << 24
            )
        for at in range(len(near)):
            packed[at] = view[near[at]]
        for block in range(len(far)):
            total = np.uint32(0)
            for at in range(BLOCK * BLOCK):
                total += view[far[block, at]]
            coarse[block] = total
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
