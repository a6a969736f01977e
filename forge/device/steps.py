"""The optimiser's steps of an update, on the device that the gradients are on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from forge.device import graph
from forge.device.soap import DeviceSoap
from forge.populations.optimisers import BETA1, BETA2, EPSILON, Adam, Learner
from forge.populations.soap import Soap


class Rule(Protocol):
    """An optimiser for all populations at once. Each is a row of its tables."""

    def load(self) -> list[int]:
        """Take the state of the host's optimisers, and give their counts of steps."""

    def change(self, gradient: Tensor, steps: Tensor, moves: Tensor) -> Tensor:
        """The step [populations, size] at a rate of 1. The other two are [populations, 1]: the
        number of this step, and whether it counts. A CUDA graph may capture this."""

    def after_step(self) -> None: ...

    def store(self, steps: list[int]) -> None:
        """Give the state back."""


def rule_for(learners: Mapping[int, Learner]) -> Any:
    """The class of the `Rule` that stands in for their optimisers, if there is one."""
    optimiser = next(iter(learners.values())).optimiser
    if isinstance(optimiser, Adam):
        return DeviceAdam
    is_soap = [(type(one), len(one.param_groups)) for one in optimiser.optimisers] == [(Soap, 1)]
    return DeviceSoap if is_soap else None


class DeviceSteps:
    """Clips and steps as the Pantheon does. The learners stay as they were until `finish`.

    The populations are the rows of one table, since a launch costs more than a row's arithmetic.
    """

    def __init__(self, learners: Mapping[int, Learner], device: str) -> None:
        self._flats = [one.model.flat.numpy() for one in learners.values()]
        shape = len(learners), max(map(len, self._flats))
        self._table, self._total = torch.zeros(2, *shape, device=device)
        places = [(row, slice(len(flat))) for row, flat in enumerate(self._flats)]
        self.weights = {i: self._table[place] for i, place in zip(learners, places, strict=True)}
        self._totals = [self._total[place] for place in places]
        columns = torch.zeros(4, len(learners), 1, dtype=torch.float64, device=device)
        self._steps, self._lr, self._count, self._max_norm = columns
        optimisers = [one.optimiser for one in learners.values()]
        self._rule: Rule = rule_for(learners)(optimisers, self._table)
        self._move = graph.Captured("Stepping", self._moved, graph.can_capture(columns.device))
        self._norms: list[Tensor] = []

    def begin(self, rates: Mapping[int, float]) -> Self:
        """Take the learners as they are now, and their learning rates."""
        _load(self._table, self._flats)
        _load(self._steps, [[steps] for steps in self._rule.load()])
        _load(self._lr, [[rates[index]] for index in self.weights])
        self._norms = []
        return self

    def step(self, gradients: Mapping[int, Any], max_norm: float) -> None:
        """One step for each population whose gradient is finite and has samples."""
        torch._foreach_copy_(self._totals, [gradients[index].total for index in self.weights])
        self._count[:, 0] = torch.stack([gradients[index].count for index in self.weights])
        self._max_norm.fill_(max_norm)
        self._norms.append(self._move().clone())
        self._rule.after_step()

    def finish(self) -> Iterator[tuple[int, float]]:
        """Hand the results to the learners. Gives the norm of each gradient that had samples."""
        _store(self._table, self._flats)
        self._rule.store(self._steps.flatten().long().tolist())
        by_population = zip(self.weights, torch.stack(self._norms, 1).tolist(), strict=True)
        return ((index, norm) for index, pairs in by_population for norm, count in pairs if count)

    def _moved(self) -> Tensor:
        """Move the weights, and give each gradient's norm and count, [populations, 2]."""
        total, count = self._total, self._count
        norm = torch.linalg.vector_norm(total, dim=1, keepdim=True, dtype=torch.float64)
        norm /= count.clamp(min=1)
        moves = norm.isfinite() & (count > 0)
        clipped = (self._max_norm / (norm + 1e-12)).clamp(max=1) / count
        gradient = torch.where(moves, total * clipped.float(), 0)
        self._steps += moves
        change = self._rule.change(gradient, self._steps.clamp(min=1), moves)
        self._table -= (self._lr * moves).float() * change
        return torch.cat([norm, count], 1)


class DeviceAdam:
    """The `Rule` of Forge's own Adam."""

    def __init__(self, adams: Sequence[Adam], table: Tensor) -> None:
        self._adams, self._moments = adams, table.new_zeros(2, *table.shape)
        self._arrays = [one.mean for one in adams] + [one.square for one in adams]

    def load(self) -> list[int]:
        _load(self._moments.flatten(0, 1), self._arrays)
        return [adam.steps for adam in self._adams]

    def change(self, gradient: Tensor, steps: Tensor, moves: Tensor) -> Tensor:
        mean, square = self._moments
        mean.lerp_(gradient, (1 - BETA1) * moves)
        square.lerp_(gradient.square(), (1 - BETA2) * moves)
        deviation = (square / (1 - BETA2**steps).float()).sqrt() + EPSILON
        return mean / (1 - BETA1**steps).float() / deviation

    def after_step(self) -> None:
        pass

    def store(self, steps: list[int]) -> None:
        _store(self._moments.flatten(0, 1), self._arrays)
        for adam, count in zip(self._adams, steps, strict=True):
            adam.steps = count


def _load(table: Tensor, rows: Sequence[Any]) -> None:
    """Copy rows of any lengths into a table on the device."""
    padded = torch.zeros_like(table, device="cpu")
    for row, values in zip(padded.numpy(), rows, strict=True):
        row[: len(values)] = values
    table.copy_(padded)


def _store(table: Tensor, rows: Sequence[np.ndarray]) -> None:
    for row, found in zip(rows, table.cpu().numpy(), strict=True):
        row[:] = found[: len(row)]
