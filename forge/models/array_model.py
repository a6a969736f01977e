"""A model under fixed weights, which acts and learns on arrays, without torch."""

from collections.abc import Callable, Sequence

import numpy as np

from forge.kernels.jit import jit
from forge.models.filters import LIMIT, Filters
from forge.models.policy import CRITIC_KEY, FastPass, has_critic_input
from forge.spaces import Table

Slope = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]
"""From params [N, outputs] and values [N], a loss's derivatives by both."""


class ArrayModel:
    """A policy's `fast_pass` between the filters. It is stale once weights or moments change."""

    def __init__(
        self, run: FastPass, filters: Filters, size: int, places: dict[int, slice]
    ) -> None:
        """`places` has, by each learning parameter's id, its part of `size` flat weights."""
        self._run, self._size, self._places = run, size, places
        self._filters = {key: tuple(pair.numpy()) for key, pair in filters.filters.items()}
        self._critic_shape = filters.filtered.get(CRITIC_KEY)
        self._value_scale = np.float32(filters.value_scale)

    def act(self, obs: Table, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Params, values and next states, for raw observations."""
        params, value, state, _ = self._run(self._filtered(obs, len(state)), state, (), False)
        return params, value * self._value_scale, state

    def gradient(
        self, obs: Table, state: np.ndarray, steps: Sequence[int], slope: Slope
    ) -> np.ndarray:
        """A loss's gradient by the flat weights. The rows are those of a call of the model."""
        passed = self._run(self._filtered(obs, sum(steps) or len(state)), state, steps, True)
        by_params, by_value = slope(passed.params, passed.value * self._value_scale)
        total = np.zeros(self._size, np.float32)
        for parameter, part in passed.backward(by_params, by_value * self._value_scale):
            if place := self._places.get(id(parameter)):
                total[place] += part
        return total

    def _filtered(self, obs: Table, rows: int) -> Table:
        if not self._filters:
            return obs
        obs = dict(obs)
        if (shape := self._critic_shape) and not has_critic_input(obs, *shape):
            obs[CRITIC_KEY] = np.zeros((rows, *shape), np.float32)
        for key, (mean, gain) in self._filters.items():
            obs[key] = _standardised(obs[key], mean, gain)
        return obs


def _standardised(samples: np.ndarray, mean: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """As the filters' `standardise`, for arrays."""
    given = samples.astype(np.float32, copy=False).reshape(-1, mean.size)
    result = np.empty(given.shape, np.float32)
    _standardise_into(result, given, mean.ravel(), gain.ravel())
    return result.reshape(samples.shape)


@jit
def _standardise_into(
    result: np.ndarray, samples: np.ndarray, mean: np.ndarray, gain: np.ndarray
) -> None:
    top = np.float32(LIMIT)
    for row in range(len(samples)):
        for at in range(len(mean)):
            value = (samples[row, at] - mean[at]) * gain[at]
            result[row, at] = -top if value < -top else top if value > top else value
