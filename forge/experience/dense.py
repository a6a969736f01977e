"""A rollout whose every shape is fixed, for a device that the host must not wait for."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from forge.errors import UsageError
from forge.experience.minibatches import Batch

Tensors = dict[str, Tensor]


class DenseRollout:
    """Tensors [ticks, populations, seats, ...], of which `alive` marks the transitions.

    `obs` holds what was seen, and `columns`:
        alive, mask, choices, draws, log_prob, value    as at the time of acting
        reward, ended   what the tick brought
        last_value      of the last observation where the life was truncated, else 0
        returns         the life's discounted rewards so far, for return scaling
        advantage       once the rollout is finished
    A *window* is one seat's `length` ticks in a row, and `states` has the recurrent state at the
    start of each. Ticks that fill up the last window are never alive.
    """

    def __init__(self, horizon: int, length: int) -> None:
        self.horizon, self.length = horizon, min(length, horizon)
        self.windows = -(-horizon // self.length)
        self.obs: Tensors = {}
        self.columns: Tensors = {}
        self.states: Tensors = {}

    def write(self, tick: int, **columns: Tensor) -> None:
        _write(self.columns, self.windows * self.length, tick, columns)

    def observe(self, tick: int, obs: Tensors, state: Tensor) -> None:
        _write(self.obs, self.windows * self.length, tick, obs)
        # A recurrent policy runs over the filling too, and zeros may lie outside the space.
        for spare in range(self.horizon, self.windows * self.length) if tick == 0 else ():
            _write(self.obs, self.windows * self.length, spare, obs)
        if tick % self.length == 0:
            _write(self.states, self.windows, tick // self.length, {"state": state})

    def finish(self, next_value: Tensor, gamma: float, gae_lambda: float) -> None:
        """GAE per life. `next_value` [populations, seats] is that of the tick after the last."""
        columns, ahead = self.columns, next_value
        for tick in reversed(range(self.horizon)):
            value = columns["value"][tick]
            future = torch.where(columns["ended"][tick], columns["last_value"][tick], ahead)
            advantage = columns["reward"][tick] + gamma * future - value
            self.write(tick, advantage=advantage)
            ahead = value + gae_lambda * advantage

    def moments(self, values: Tensor) -> Tensor:
        """Each population's mean and summed squared deviation over its transitions.

        values [ticks, populations, seats, ...] -> [populations, 2, ...]
        """
        alive = self.columns["alive"]
        alive = alive.view(*alive.shape, *[1] * (values.dim() - 3))
        count = alive.sum((0, 2), keepdim=True).clamp(min=1)
        mean = torch.where(alive, values, 0).sum((0, 2), keepdim=True, dtype=torch.float64) / count
        squares = torch.where(alive, values - mean.float(), 0).square()
        return torch.stack([mean[0, :, 0], squares.sum((0, 2), dtype=torch.float64)], 1)

    def rows_of(self, windows: Tensor) -> Tensor:
        """The flat rows [populations, length, N] of windows [N], which count seat by seat."""
        _, populations, seats = self.columns["alive"].shape
        population = torch.arange(populations, device=windows.device)[:, None, None]
        tick = windows // seats * self.length
        tick = tick + torch.arange(self.length, device=windows.device)[:, None]
        return (tick * populations + population) * seats + windows % seats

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


def stand_ins(real: Tensor) -> Tensor:
    """Places [populations, N] that keep each real row, and put real ones in the others' stead.

    A loss then sees transitions only, in a batch of fixed size.
    """
    places, counted = torch.arange(real.shape[1], device=real.device), real.cumsum(1)
    spare = torch.searchsorted(counted, places % counted[:, -1:].clamp(min=1) + 1)
    return torch.where(real, places, spare.clamp(max=real.shape[1] - 1))


def batch_of(population: int, obs: Tensors, columns: Tensors, scale: Tensor) -> Batch:
    """One population's gathered rows. `scale` [2] has its advantages' mean and deviation."""
    acted = (columns[name] for name in ("mask", "choices", "draws", "log_prob", "reward"))
    advantage = (columns["advantage"] - scale[0]) / (scale[1] + 1e-8)
    batch = Batch(population, obs, *acted, advantage, columns["advantage"] + columns["value"])  # type: ignore[call-arg]
    batch._source = _NotKept()  # type: ignore[assignment]
    return batch


class _NotKept:
    def _refuse(self, *args: Any) -> NoReturn:
        raise UsageError(
            "The loss reads a batch's world, slot, tick, team_tick, terminated or next_ fields, "
            "which a rollout on the device does not keep. Train with --no-on-device."
        )

    column = following = _refuse
    model = property(_refuse)


def _write(table: Tensors, size: int, place: int, values: Tensors) -> None:
    for key, value in values.items():
        if key not in table:
            table[key] = value.new_zeros(size, *value.shape)
        table[key][place] = value
