"""The policies of Level-Based Foraging and RWARE: the general one, behind a change of view.

Both games give places on the map, while a move's worth depends on where things are from the agent.
These work that out from the original observation alone, and so play in the original packages too.
"""

import dataclasses
import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from forge.kernels.guard import can_compile
from forge.kernels.jit import jit
from forge.models.general import GeneralPolicy
from forge.models.policy import Inputs, Outputs, Spec

_HEADINGS = ((-1, 0), (1, 0), (0, -1), (0, 1))
_OWN_NUMBERS, _CELL_NUMBERS = 8, 7
_ROBOT, _SHELF, _REQUESTED = 0, 5, 6
_WAVELENGTHS = (3, 6, 12, 24)
"""In cells. Racks repeat after the first."""


class _OwnView(GeneralPolicy):
    def __init__(self, spec: Spec, hidden: int, recurrent: bool, width: int) -> None:
        seen = spaces.Box(-np.inf, np.inf, (width,))
        super().__init__(dataclasses.replace(spec, observation_space=seen), hidden, recurrent)
        # Rewards are rare at first, and a critic's random values would steer the actor instead.
        self.critic[-1].get_parameter("weight").detach().zero_()

    def forward(self, inputs: Inputs) -> Outputs:
        obs = inputs.obs | {"obs": self.view(inputs.obs["obs"].float())}
        return super().forward(dataclasses.replace(inputs, obs=obs))

    def view(self, obs: Tensor) -> Tensor:
        """[N, numbers] -> [N, width]"""
        raise NotImplementedError


class ForagingPolicy(_OwnView):
    """Sees its own place, and of each food and player the level, the offset from itself, that
    offset's signs, and whether it is one step away.

    A food that is gone or out of sight has level 0 and the first food's offset. Otherwise a team
    that has learned to fetch the second of two foods would stand still once only one is left.
    """

    def __init__(self, spec: Spec, hidden: int = 64, recurrent: bool = False) -> None:
        highest = spec.observations.leaves[0].high.reshape(-1, 3)
        super().__init__(spec, hidden, recurrent, 6 * len(highest) + 2)
        self._own = int(highest[:, 2].argmin())  # the first player: a food can be of a higher level
        self._middle = float(highest[0, 0]) / 2

    def view(self, obs: Tensor) -> Tensor:
        if can_compile(obs) and not obs.requires_grad:
            return torch.from_numpy(_offsets(obs.contiguous().numpy(), self._own, self._middle))
        places, levels = obs.unflatten(1, (-1, 3)).split([2, 1], 2)
        here = places[:, self._own]
        offsets = (places - here[:, None]) * (levels > 0)
        missing = (levels == 0) & (torch.arange(levels.shape[1], device=obs.device) < self._own)[
            :, None
        ]
        offsets = torch.where(missing, offsets[:, :1], offsets)
        beside = offsets.abs().sum(2, keepdim=True) == 1
        pieces = torch.cat([offsets.sign(), offsets / self._middle, 2.0 * beside, levels / 2], 2)
        return torch.cat([pieces.flatten(1), here / self._middle - 1], 1)


@jit
def _offsets(obs: np.ndarray, own: int, middle: float) -> np.ndarray:
    """`ForagingPolicy.view` in one pass."""
    pieces, unit = obs.shape[1] // 3, np.float32(1 / middle)
    views = np.empty((len(obs), 6 * pieces + 2), np.float32)
    for agent in range(len(obs)):
        row, column = obs[agent, 3 * own], obs[agent, 3 * own + 1]
        for piece in range(pieces):
            level, at = obs[agent, 3 * piece + 2], 6 * piece
            shown = 3 * piece if level > 0 or piece >= own else 0
            there = np.float32(obs[agent, shown + 2] > 0)
            down, right = (
                (obs[agent, shown] - row) * there,
                (obs[agent, shown + 1] - column) * there,
            )
            views[agent, at] = (down > 0) - (down < 0)
            views[agent, at + 1] = (right > 0) - (right < 0)
            views[agent, at + 2], views[agent, at + 3] = down * unit, right * unit
            views[agent, at + 4], views[agent, at + 5] = (
                2 * (abs(down) + abs(right) == 1),
                level / 2,
            )
        views[agent, -2], views[agent, -1] = row * unit - 1, column * unit - 1
    return views


class WarehousePolicy(_OwnView):
    """Sees the cells around it turned so that it faces up, and its place as waves.

    Of the other robots' headings it keeps the one straight ahead.
    """

    columns: Tensor
    frequencies: Tensor

    def __init__(self, spec: Spec, hidden: int = 64, recurrent: bool = False) -> None:
        side = math.isqrt((spec.observations.leaves[0].size - _OWN_NUMBERS) // _CELL_NUMBERS)
        columns = torch.tensor([_turned(side, *heading) for heading in _HEADINGS])
        super().__init__(spec, hidden, recurrent, columns.shape[1] + 4 * len(_WAVELENGTHS))
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("frequencies", math.tau / torch.tensor(_WAVELENGTHS), persistent=False)

    def view(self, obs: Tensor) -> Tensor:
        heading = (obs[:, 4] + 2 * obs[:, 5] + 3 * obs[:, 6]).long()
        angles = (obs[:, :2, None] * self.frequencies).flatten(1)
        turned = obs.gather(1, self.columns.index_select(0, heading))
        return torch.cat([turned, angles.sin(), angles.cos()], 1)


def _turned(side: int, down: int, right: int) -> list[int]:
    """Which numbers of an observation a robot with that heading reads, in order."""

    def cell(ahead: int, aside: int) -> int:
        row, column = ahead * down + aside * right, ahead * right - aside * down
        return _OWN_NUMBERS + _CELL_NUMBERS * ((side // 2 + row) * side + side // 2 + column)

    reach = range(-(side // 2), side // 2 + 1)
    cells = [cell(ahead, aside) for ahead in reach for aside in reach]
    around = [start + kind for start in cells for kind in (_ROBOT, _SHELF, _REQUESTED)]
    ways = (down, right), (-down, -right), (right, -down), (-right, down)
    facing = [cell(1, 0) + 1 + _HEADINGS.index(way) for way in ways]
    return [*range(2, _OWN_NUMBERS), *around, *facing]
