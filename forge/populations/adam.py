"""Adam on one flat array.

torch's optimisers import its compiler, which would add seconds to every launch.
"""

from typing import Any

import numpy as np

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-6


class Adam:
    saved_as = "adam"

    def __init__(self, size: int) -> None:
        self.steps = 0
        self.mean = np.zeros(size, np.float32)
        self.square = np.zeros(size, np.float32)

    def step(self, weights: np.ndarray, gradient: np.ndarray, lr: float) -> None:
        """Move `weights` [size] in place."""
        self.steps += 1
        self.mean += (1 - BETA1) * (gradient - self.mean)
        self.square += (1 - BETA2) * (gradient * gradient - self.square)
        # The moments of dead units decay into denormal numbers, on which CPUs are very slow.
        if self.steps % 64 == 0:
            self.mean[np.abs(self.mean) < 1e-30] = 0
            self.square[self.square < 1e-30] = 0
        deviation = np.sqrt(self.square / (1 - BETA2**self.steps)) + EPSILON
        weights -= (lr / (1 - BETA1**self.steps)) * self.mean / deviation

    def get_state(self) -> list[Any]:
        return [self.steps, self.mean.copy(), self.square.copy()]

    def set_state(self, state: list[Any]) -> None:
        self.steps, self.mean[:], self.square[:] = state

    def can_take(self, state: list[Any]) -> bool:
        return True
