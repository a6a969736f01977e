"""A rollout whose every shape is fixed, for a device that the host must not wait for."""

import torch
from torch import Tensor

from forge.envs.on_device import Tensors


class DenseRollout:
    """Tensors [ticks, populations, agents, ...], of which `alive` marks the transitions.

    `obs` holds what was seen, and `columns`:
        alive, mask, choices, draws, log_prob, value    as at the time of acting
        reward, ended   what the tick brought
        last_value      of the last observation where the life was truncated, else 0
        returns         the life's discounted rewards so far, for return scaling
        advantage       once the rollout is finished
    A *window* is one agent's `length` ticks in a row, and `states` has the recurrent state at the
    start of each. Ticks that fill up the last window are never alive.
    """

    def __init__(self, horizon: int, length: int) -> None:
        self.horizon, self.length = horizon, min(length, horizon)
        self.windows = -(-horizon // self.length)
        self.obs: Tensors = {}
        self.columns: Tensors = {}
        self.states: Tensors = {}

    def write(self, tick: int, **columns: Tensor) -> None:
        write_into(self.columns, self.windows * self.length, tick, columns)

    def observe(self, tick: int, obs: Tensors, state: Tensor) -> None:
        write_into(self.obs, self.windows * self.length, tick, obs)
        # A recurrent policy runs over the filling too, and zeros may lie outside the space.
        if tick == 0:
            for spare in range(self.horizon, self.windows * self.length):
                write_into(self.obs, self.windows * self.length, spare, obs)
        if tick % self.length == 0:
            write_into(self.states, self.windows, tick // self.length, {"state": state})

    def finish(self, next_value: Tensor, gamma: float, gae_lambda: float) -> None:
        """GAE per life. `next_value` [populations, agents] is that of the tick after the last."""
        columns, ahead = self.columns, next_value
        for tick in reversed(range(self.horizon)):
            value = columns["value"][tick]
            future = torch.where(columns["ended"][tick], columns["last_value"][tick], ahead)
            advantage = columns["reward"][tick] + gamma * future - value
            self.write(tick, advantage=advantage)
            ahead = value + gae_lambda * advantage

    def moments(self, values: Tensor) -> Tensor:
        """Each population's mean and summed squared deviation over its transitions.

        values [ticks, populations, agents, ...] -> [populations, 2, ...]
        """
        alive = self.columns["alive"]
        alive = alive.view(*alive.shape, *[1] * (values.dim() - 3))
        count = alive.sum((0, 2), keepdim=True).clamp(min=1)
        mean = torch.where(alive, values, 0).sum((0, 2), keepdim=True, dtype=torch.float64) / count
        squares = torch.where(alive, values - mean.float(), 0).square()
        return torch.stack([mean[0, :, 0], squares.sum((0, 2), dtype=torch.float64)], 1)

    def rows_of(self, windows: Tensor) -> Tensor:
        """The flat rows [populations, length, N] of windows [N], which count agent by agent."""
        _, populations, agents = self.columns["alive"].shape
        population = torch.arange(populations, device=windows.device)[:, None, None]
        tick = windows // agents * self.length
        tick = tick + torch.arange(self.length, device=windows.device)[:, None]
        return (tick * populations + population) * agents + windows % agents

    def first_states(self, windows: Tensor) -> Tensor:
        """[populations, N, state_size] for windows [N]."""
        states = self.states["state"]
        return states[windows // states.shape[2], :, windows % states.shape[2]].transpose(0, 1)


def gather(table: Tensors, rows: Tensor) -> Tensors:
    """Flat rows of a rollout's tensors, in the shape of `rows`."""
    return {
        key: tensor.flatten(0, 2).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        for key, tensor in table.items()
    }


def fill_indices(real: Tensor) -> Tensor:
    """Indices [populations, N] that keep each `real` row, and repeat real rows for the others.

    A loss then sees transitions only, in a batch of fixed size.
    """
    indices, counted = torch.arange(real.shape[1], device=real.device), real.cumsum(1)
    spare = torch.searchsorted(counted, indices % counted[:, -1:].clamp(min=1) + 1)
    return torch.where(real, indices, spare.clamp(max=real.shape[1] - 1))


def write_into(table: Tensors, size: int, index: int, values: Tensors) -> None:
    """Set one row of each of a table's tensors [size, ...], which the first write makes."""
    for key, value in values.items():
        if key not in table:
            table[key] = value.new_zeros(size, *value.shape)
        table[key][index] = value
