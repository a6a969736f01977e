"""The default policy for the survival world."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from forge import survival_layout as world
from forge.jit import jit
from forge.models.general import linear
from forge.models.policy import INDEX_KEY, Inputs, Outputs, Policy, Spec

NEAR, BLOCK = 7, 3
CHANNELS = 4
"""Per tile: forest, water, stone or lava, agents. Moves into stone are masked, so one will do."""

_CHANNEL_OF = {world.FOREST: 0, world.WATER: 1, world.STONE: 2, world.LAVA: 2}
# One byte per channel, so that one addition sums all channels of a tile.
_PACKED = np.array([1 << 8 * _CHANNEL_OF[m] if m in _CHANNEL_OF else 0 for m in range(256)], "u4")
_FAR_GAIN = np.float32(0.25)
_AGE_LIMIT = 32
_FORAGING_COLUMNS = (world.ROW_OFFSET, world.COLUMN_OFFSET, world.ALLY, world.PRESENT)


class SurvivalEncoder(nn.Module):
    """Turns the world's bytes into floats [N, size]. It has no parameters.

    The 7 x 7 tiles around the agent are given one by one, and the whole view in blocks of 3 x 3.
    The agent's own values follow, then `columns` of each visible agent.
    """

    def __init__(self, spec: Spec, columns: tuple[int, ...] = ()) -> None:
        super().__init__()
        leaves = {leaf.key: leaf for leaf in spec.leaves}
        view = leaves["tiles"].shape[0]
        self.near, self.columns = min(NEAR, view), np.array(columns, np.int64)
        limits = np.maximum(leaves["others"].high[0], 1).astype(np.float32)
        limits[world.AGE] = _AGE_LIMIT
        self.gains = 1 / limits
        tiles = self.near**2 + (-(-view // BLOCK)) ** 2
        self.size = CHANNELS * tiles + world.OWN_COLUMNS + leaves["others"].shape[0] * len(columns)

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        if not obs["tiles"].is_cpu:
            return self._with_torch(obs)
        features = torch.empty(len(obs["tiles"]), self.size)
        arrays = (obs[key].numpy() for key in ("tiles", "crowd", "own", "others"))
        _encode(*arrays, self.near, self.columns, self.gains, features.numpy())
        return features

    def _with_torch(self, obs: dict[str, Tensor]) -> Tensor:
        tiles, own = obs["tiles"], obs["own"]
        wall = (tiles == world.STONE) | (tiles == world.LAVA)
        crowd = obs["crowd"].clamp(max=3)
        planes = torch.stack([tiles == world.FOREST, tiles == world.WATER, wall, crowd], 1).float()
        edge = (tiles.shape[1] - self.near) // 2
        near = planes[:, :, edge : edge + self.near, edge : edge + self.near]
        far = functional.avg_pool2d(planes, BLOCK, ceil_mode=True, divisor_override=1)
        gains = torch.as_tensor(self.gains, device=own.device)
        parts = (
            near.permute(0, 2, 3, 1),
            far.permute(0, 2, 3, 1) * float(_FAR_GAIN),
            (own * gains[: world.OWN_COLUMNS]).clamp(max=1) * 4 - 2,
            (obs["others"] * gains).clamp(max=1)[:, :, self.columns.tolist()],
        )
        return torch.cat([part.flatten(1) for part in parts], 1)


class SurvivalPolicy(Policy):
    """Two layers shared by actor and critic; with `recurrent` the second is a GRU."""

    def __init__(self, spec: Spec, hidden: int = 64, recurrent: bool = False) -> None:
        super().__init__()
        fights = len(spec.actions.branches) > 1
        columns = tuple(range(world.OTHER_COLUMNS)) if fights else _FORAGING_COLUMNS
        self.encoder = SurvivalEncoder(spec, columns)
        self.first = linear(self.encoder.size, hidden, 1.0)
        self.identity = nn.Embedding(spec.indices, hidden) if spec.indices else None
        self.state_size = hidden if recurrent else 0
        self.second = nn.GRUCell(hidden, hidden) if recurrent else linear(hidden, hidden)
        self.head = linear(hidden, spec.output_size + 1, 0.01)
        self.central = None
        if spec.critic_size:
            layers = linear(hidden + spec.critic_size, hidden), nn.ReLU(), linear(hidden, 1, 0.01)
            self.central = nn.Sequential(*layers)

    def forward(self, inputs: Inputs) -> Outputs:
        features, state = self.first(self.encoder(inputs.obs)), None
        if self.identity is not None:
            features = features + 0.1 * self.identity(inputs.obs[INDEX_KEY])
        features = features.relu_()
        if self.state_size:
            state = self.second(features, inputs.state).float()
            features = features + state
        else:
            features = self.second(features).relu_()
        heads = self.head(features)
        value = heads[:, -1]
        if self.central is not None:
            value = self.central(torch.cat([features, inputs.critic], 1))
        return Outputs(heads[:, :-1], value, state)


@jit
def _encode(
    tiles: np.ndarray,
    crowd: np.ndarray,
    own: np.ndarray,
    others: np.ndarray,
    near: int,
    columns: np.ndarray,
    gains: np.ndarray,
    features: np.ndarray,
) -> None:
    view = tiles.shape[1]
    blocks, edge = -(-view // BLOCK), (view - near) // 2
    padded = np.zeros((blocks * BLOCK, blocks * BLOCK), np.uint32)
    packed = np.empty(near * near + blocks * blocks, np.uint32)
    channels = packed.view(np.uint8)
    one = np.float32(1)
    for agent in range(len(tiles)):
        out = features[agent]
        for row in range(view):
            for column in range(view):
                agents = np.uint32(min(crowd[agent, row, column], 3))
                padded[row, column] = _PACKED[tiles[agent, row, column]] | (agents << 24)
        at = 0
        for row in range(edge, edge + near):
            for column in range(edge, edge + near):
                packed[at] = padded[row, column]
                at += 1
        for row in range(0, view, BLOCK):
            for column in range(0, view, BLOCK):
                packed[at] = 0
                for down in range(BLOCK):
                    for across in range(BLOCK):
                        packed[at] += padded[row + down, column + across]
                at += 1
        for at in range(len(channels)):
            out[at] = channels[at] * (one if at < CHANNELS * near * near else _FAR_GAIN)
        at = len(channels)
        for column in range(own.shape[1]):
            out[at] = min(own[agent, column] * gains[column], one) * 4 - 2
            at += 1
        for other in range(others.shape[1]):
            for column in columns:
                out[at] = min(others[agent, other, column] * gains[column], one)
                at += 1
