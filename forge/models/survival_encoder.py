"""The survival world's observations as a network's input."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from forge import survival_layout as world
from forge.kernels.guard import can_compile, can_launch
from forge.kernels.mlp import Compact
from forge.kernels.survival_encoder import (
    BLOCK,
    CHANNELS,
    FAR_GAIN,
    KEYS,
    NEAR,
    Encoding,
    compiled_encode,
    tile_places,
)
from forge.models.policy import Spec
from forge.spaces import Leaf

_AGE_LIMIT = 32


class SurvivalEncoder(nn.Module):
    """Turns the survival world's observations into floats [N, size], without parameters.

    The 7 x 7 tiles around the agent are given one by one, and the whole view in blocks of 3 x 3.
    The agent's own values follow, then `columns` of each visible agent. Last come a variant's
    `extra_tiles`, plane by plane, and its `extra_own`, each divided by its upper bound.
    """

    def __init__(self, spec: Spec, columns: tuple[int, ...] = ()) -> None:
        super().__init__()
        leaves = {leaf.key: leaf for leaf in spec.leaves}
        view = leaves["tiles"].shape[0]
        self.near, self.columns = min(NEAR, view), list(columns)
        limits = np.maximum(leaves["others"].high[0], 1).astype(np.float32)
        limits[world.AGE] = _AGE_LIMIT
        self.gains = 1 / limits
        # Whole numbers, since a buffer of floats would join the model's flat vector.
        self._limits = nn.Buffer(torch.tensor(limits).long(), persistent=False)
        self.blocks = -(-view // BLOCK) | 1  # enough to cover the view, with one in the centre
        self.visible = leaves["others"].shape[0]
        extras = [_bounds(leaves.get(key)) for key in (world.EXTRA_TILES, world.EXTRA_OWN)]
        self.extra_planes, self.extra_own = map(len, extras)
        self._plane_limits = nn.Buffer(torch.tensor(extras[0]).long(), persistent=False)
        self._own_limits = nn.Buffer(torch.tensor(extras[1]).long(), persistent=False)
        tiles = (CHANNELS + self.extra_planes) * (self.near**2 + self.blocks**2)
        self.size = tiles + world.OWN_COLUMNS + self.visible * len(columns) + self.extra_own
        places = tile_places(view, self.near, self.blocks)
        by_cell = np.repeat(
            np.array([1, FAR_GAIN], np.float32), [CHANNELS * len(one) for one in places]
        )
        gains = self.gains, 1 / extras[0], 1 / extras[1]
        self._encoding = Encoding(self.size, *places, by_cell, np.array(columns, np.uint64), *gains)
        self._keys = [*KEYS, *leaves.keys() & {world.EXTRA_TILES, world.EXTRA_OWN}]

    def in_numpy(self, obs: dict[str, np.ndarray]) -> Compact:
        return compiled_encode(obs, self._encoding)

    def compact(self, obs: dict[str, Tensor]) -> Compact:
        return self.in_numpy({key: obs[key].numpy() for key in self._keys})

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        if can_compile(obs["tiles"]):
            return self.compact(obs).tensor()
        if can_launch(obs["tiles"]):
            from forge.kernels.survival_encoder_cuda import cuda_encode

            cast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
            dtype = torch.bfloat16 if cast == torch.bfloat16 else torch.float32
            return cuda_encode(obs, self._encoding, dtype)
        tiles, own = obs["tiles"], obs["own"]
        wall = tiles >= world.STONE  # or lava
        crowd = obs["crowd"].clamp(max=3)
        kinds = tiles == world.FOREST, tiles == world.WATER, wall, crowd
        planes = torch.stack([kind.to(crowd.dtype) for kind in kinds], 1).float()
        parts = [part.permute(0, 2, 3, 1) for part in self._near_and_far(planes)]
        parts.append((own / self._limits[: world.OWN_COLUMNS]).clamp(max=1) * 4 - 2)
        parts.append((obs["others"] / self._limits).clamp(max=1)[:, :, self.columns])
        if self.extra_planes:
            planes = obs[world.EXTRA_TILES] / self._plane_limits[:, None, None]
            parts.append(torch.cat([part.flatten(2) for part in self._near_and_far(planes)], 2))
        if self.extra_own:
            parts.append((obs[world.EXTRA_OWN] / self._own_limits).clamp(max=1) * 4 - 2)
        return torch.cat([part.flatten(1) for part in parts], 1)

    def _near_and_far(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """From [N, planes, view, view]: the middle, and the sums of the blocks."""
        view = planes.shape[2]
        edge = (view - self.near) // 2
        near = planes[:, :, edge : edge + self.near, edge : edge + self.near]
        padded = functional.pad(planes, [(self.blocks * BLOCK - view) // 2] * 4)
        # Not avg_pool2d, whose divisor_override is lost on the way to ONNX.
        blocks = padded.unflatten(3, (-1, BLOCK)).unflatten(2, (-1, BLOCK))
        return near, blocks.sum((3, 5)) * FAR_GAIN


def _bounds(leaf: Leaf | None) -> np.ndarray:
    """The upper bound of each plane or column, as float32."""
    if leaf is None:
        return np.zeros(0, np.float32)
    return np.maximum(leaf.high.reshape(leaf.shape[0], -1).max(1), 1).astype(np.float32)
