"""Means and variances that merge exactly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_CHUNK = 256


@dataclass(frozen=True)
class Moments:
    """The count, mean and summed squared deviation of samples. `a + b` pools two sets."""

    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0

    @classmethod
    def of(cls, samples: np.ndarray) -> "Moments":
        """The moments over the first axis of `samples` [N, ...], in float64."""
        # Wide samples go in pieces that stay in the cache.
        size = _CHUNK if samples[:1].size > 64 else max(1, len(samples))
        total = cls()
        for start in range(0, len(samples), size):
            piece = samples[start : start + size].astype(np.float64)
            mean = piece.mean(0)
            piece -= mean
            total += cls(len(piece), mean, np.square(piece, out=piece).sum(0))
        return total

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
        """Arguments that rebuild it."""
        return [self.count, np.asarray(self.mean), np.asarray(self.squares)]
