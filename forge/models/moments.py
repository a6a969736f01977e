"""Means and variances that merge exactly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forge.kernels.jit import jit


@dataclass(frozen=True)
class Moments:
    """The count, mean and summed squared deviation of samples. `a + b` pools two sets."""

    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0

    @classmethod
    def of(cls, samples: np.ndarray, rows: np.ndarray | None = None) -> "Moments":
        """The moments over the first axis of `samples` [N, ...], or over its `rows`, in float64."""
        rows = np.arange(len(samples)) if rows is None else rows
        if not len(rows):
            return cls()
        flat, shape = samples.reshape(len(samples), -1), samples.shape[1:]
        flat = flat.astype(np.float32) if flat.dtype == np.float16 else flat  # numba has no halves
        return cls(len(rows), *(part.reshape(shape)[()] for part in _mean_and_squares(flat, rows)))

    def __add__(self, other: "Moments") -> "Moments":
        if not self.count or not other.count:
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), squares)

    @property
    def variance(self) -> Any:
        return self.squares / max(1, self.count)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.squares).all())

    def export(self) -> list[Any]:
        """Its constructor's arguments, for a checkpoint."""
        return [self.count, np.asarray(self.mean), np.asarray(self.squares)]


@jit
def _mean_and_squares(samples: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Welford's single pass over `samples[rows]` [N, size]."""
    mean, squares = np.zeros(samples.shape[1]), np.zeros(samples.shape[1])
    for count, row in enumerate(rows):
        sample, share = samples[row], 1 / (count + 1)
        for at in range(len(mean)):
            gap = sample[at] - mean[at]
            mean[at] += gap * share
            squares[at] += gap * gap * (1 - share)
    return mean, squares
