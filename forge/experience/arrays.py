"""The few operations that differ between numpy arrays on the host and tensors on a device.

Life statistics, team reward and extra inputs are written once, on top of these.
"""

from typing import Any

import numpy as np
import torch

from forge.kernels.jit import jit

Array = Any
"""A numpy array or a tensor."""


class Arrays:
    """The host's operations, which skip the work for flags that are not set."""

    lib: Any = np
    """For the functions that numpy and torch both have, such as `where`."""

    def put(self, array: np.ndarray) -> Array:
        return array

    def zeros(self, size: int) -> Array:
        """Of float64."""
        return np.zeros(size)

    def may_be_set(self, flags: Array) -> bool:
        """False only if no flag is set."""
        return any_set(flags)

    def narrow(self, flags: Array) -> np.ndarray | slice:
        """An index that takes the rows whose flag is set, and perhaps others."""
        return flags.nonzero()[0]

    def add_at(self, total: Array, index: Array, values: Array) -> Array:
        """Add `values` [N] at `index` [N] to `total` [bins], in place, and give `total`."""
        _add_at(total, index, values.astype(np.float64, copy=False))
        return total

    def any_in_rows(self, flags: Array) -> Array:
        """`flags.any(1)`"""
        return _any_in_rows(flags)


class DeviceArrays(Arrays):
    """A device's operations, which keep every shape fixed, so that the host reads no value."""

    lib = torch

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def put(self, array: np.ndarray) -> Array:
        return torch.tensor(array, device=self._device)

    def zeros(self, size: int) -> Array:
        return torch.zeros(size, dtype=torch.float64, device=self._device)

    def may_be_set(self, flags: Array) -> bool:
        return True

    def narrow(self, flags: Array) -> slice:
        return slice(None)

    def add_at(self, total: Array, index: Array, values: Array) -> Array:
        return total.index_add_(0, index, values.to(total.dtype))

    def any_in_rows(self, flags: Array) -> Array:
        return flags.any(1)


HOST = Arrays()


def any_set(values: np.ndarray) -> bool:
    """`values.any()`, which takes several times as long for a tick's small arrays."""
    return bool(np.count_nonzero(values))


@jit
def _add_at(total: np.ndarray, index: np.ndarray, values: np.ndarray) -> None:
    for at in range(len(index)):
        total[index[at]] += values[at]


@jit
def _any_in_rows(flags: np.ndarray) -> np.ndarray:
    found = np.zeros(len(flags), np.bool_)
    for row in range(len(flags)):
        for column in range(flags.shape[1]):
            found[row] |= flags[row, column]
    return found
