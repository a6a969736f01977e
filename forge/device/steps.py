"""The optimiser's steps of one update, on the device that the gradients are on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from forge.populations.optimisers import BETA1, BETA2, EPSILON, Learner


class DeviceSteps:
    """Clips and steps as the Pantheon does with `Adam`, and never waits for the device.

    The populations are the rows of one table, since a launch costs more than a row's arithmetic.
    The learners themselves stay as they were until `finish`.
    """

    def __init__(
        self, learners: Mapping[int, Learner], rates: Mapping[int, float], device: str
    ) -> None:
        self._adams: dict[int, Any] = {index: one.optimiser for index, one in learners.items()}
        self._arrays = [
            (learners[index].model.flat.numpy(), adam.mean, adam.square)
            for index, adam in self._adams.items()
        ]
        sizes = [len(arrays[0]) for arrays in self._arrays]
        numbers = np.zeros((3, len(sizes), max(sizes)), np.float32)
        for row, arrays in enumerate(self._arrays):
            numbers[:, row, : sizes[row]] = arrays
        self._numbers = torch.tensor(numbers, device=device)
        self.weights = {i: self._numbers[0, row, : sizes[row]] for row, i in enumerate(learners)}
        columns = [[[adam.steps], [rates[index]]] for index, adam in self._adams.items()]
        self._steps, self._lr = torch.tensor(columns, dtype=torch.float64, device=device).unbind(1)
        self._norms: list[Tensor] = []

    def step(self, gradients: Mapping[int, Any], max_norm: float) -> None:
        """One step for each population whose gradient is finite and has samples."""
        weights, mean, square = self._numbers
        total = pad_sequence([gradients[index].total for index in self._adams], batch_first=True)
        count = torch.stack([gradients[index].count for index in self._adams])[:, None]
        norm = torch.linalg.vector_norm(total, dim=1, keepdim=True, dtype=torch.float64)
        norm /= count.clamp(min=1)
        self._norms.append(torch.cat([norm, count], 1))
        moves = norm.isfinite() & (count > 0)
        clipped = (max_norm / (norm + 1e-12)).clamp(max=1) / count
        gradient = torch.where(moves, total * clipped.float(), 0)
        self._steps += moves
        mean.lerp_(gradient, (1 - BETA1) * moves)
        square.lerp_(gradient.square(), (1 - BETA2) * moves)
        steps = self._steps.clamp(min=1)
        deviation = (square / (1 - BETA2**steps).float()).sqrt() + EPSILON
        weights -= (self._lr * moves / (1 - BETA1**steps)).float() * mean / deviation

    def finish(self) -> Iterator[tuple[int, float]]:
        """Hand the results to the learners. Gives the norm of each gradient that had samples."""
        numbers, steps = self._numbers.cpu().numpy(), self._steps.flatten().tolist()
        for row, adam in enumerate(self._adams.values()):
            adam.steps = int(steps[row])
            for array, found in zip(self._arrays[row], numbers[:, row], strict=True):
                array[:] = found[: len(array)]
        by_population = zip(self._adams, torch.stack(self._norms, 1).tolist(), strict=True)
        return ((index, norm) for index, pairs in by_population for norm, count in pairs if count)
