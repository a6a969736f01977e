"""Cuts a coalition's share of the rollouts into minibatches, and gives their gradients."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from forge.experience.batch import (
    COLUMNS,
    Batch,
    FastLoss,
    Joint,
    Rows,
    normalised,
    numbered_together,
    with_targets,
)
from forge.experience.returns import NOTHING, sequences
from forge.experience.rollout import Rollout, take
from forge.models.filters import RETURNS_KEY
from forge.models.model import Model, gradients_of
from forge.models.moments import Moments
from forge.models.policy import Outputs

ADVANTAGE_KEY, TARGET_KEY = "@advantage", "@target"
_ROWS_AT_ONCE = 4096


@dataclass
class Gradient:
    """The gradient of one population's loss: a flat array `total`, summed over `count` samples."""

    total: np.ndarray
    count: int

    def __add__(self, other: "Gradient") -> "Gradient":
        return Gradient(self.total + other.total, self.count + other.count)


class Minibatches:
    """The rows that a coalition learns from, as runs along lives (of length 1 without memory).

    `by` keeps together the runs of one "side" or "world" that cover the same ticks. `models` and
    `rollouts` are by population.
    """

    def __init__(
        self, models: dict[int, Model], rollouts: Mapping[int, Rollout], bptt: int, by: str | None
    ) -> None:
        self.models, self.rollouts, self._by, self._bptt = models, rollouts, by, bptt
        window = bptt if any(model.state_size for model in models.values()) else 1
        self._runs, keys = {}, {}
        for population, model in models.items():
            rollout = rollouts[population]
            following, chosen = rollout["following"], _transitions(population, rollout)
            if by:
                windows = rollout["tick"] // window
                following = np.where(windows[following] == windows, following, NOTHING)
            self._runs[population] = runs = _runs(chosen, following, _length(model, bptt))
            if by:
                keys[population] = (rollout.units(by, runs[:, 0]) << 32) + windows[runs[:, 0]]
        self._units = numbered_together(keys) if by else None
        self._epoch: int | None = None
        self._dealt: dict[int, list[np.ndarray]] = {}

    def deal(self, epoch: int, generator: np.random.Generator, minibatches: int) -> None:
        """Shuffle the runs into minibatches, unless that has just been done for this epoch."""
        if epoch == self._epoch:
            return
        self._epoch = epoch
        count = self._units[0] if self._units else sum(map(len, self._runs.values()))
        # Dealt from a random start, so that a few rows do not all land in the first minibatch.
        dealt = (generator.permutation(count) + generator.integers(minibatches)) % minibatches
        for population, runs in self._runs.items():
            own = dealt[self._units[1][population]] if self._units else dealt
            self._dealt[population] = [runs.compress(own == one, 0) for one in range(minibatches)]

    def draw(self, index: int, scales: Mapping[int, tuple[float, float]]) -> Joint:
        """One minibatch. `scales` has the mean and deviation of each population's advantages."""
        sources = {
            p: _along(self.models[p], self.rollouts[p], dealt[index], self._bptt)
            for p, dealt in self._dealt.items()
        }
        return Joint(next(iter(self.models.values())), sources, self._by, scales)

    def gradients(
        self, joint: Joint, learning: list[int], loss: Callable[[Batch, Outputs], Tensor]
    ) -> dict[int, Gradient]:
        """The gradients of the summed losses of a minibatch's `learning` populations."""
        counts = {p: len(joint.rows(p)) for p in learning if p in joint.populations}
        if not counts:
            return {}
        losses = [loss(joint.batch(p), joint.outputs(p)) * count for p, count in counts.items()]
        summed, first = sum(losses[1:], losses[0]), next(iter(self.models))
        if first in learning and self.models[first].has_side_heads:  # they learn from all rows
            counts[first] = sum(counts.values())
        totals = [
            one.cpu().numpy() for one in gradients_of([self.models[p] for p in counts], summed)
        ]
        if not np.isfinite(summed.item()):  # so that the Pantheon skips the step
            totals = [np.full_like(total, np.nan) for total in totals]
        return {p: Gradient(total, counts[p]) for p, total in zip(counts, totals, strict=True)}

    def fast_gradients(
        self,
        index: int,
        scales: Mapping[int, tuple[float, float]],
        loss_of: Callable[[int], FastLoss | None],
    ) -> dict[int, Gradient] | None:
        """`draw` and `gradients` on arrays, if it has one population and that can. Else None."""
        (population, model), *others = self.models.items()
        rollout, runs = self.rollouts[population], self._dealt[population][index]
        loss = None if others or not len(runs) else loss_of(population)
        if loss is None or (on_arrays := model.on_arrays(learns=True)) is None:
            return None
        source = _along(model, rollout, runs, self._bptt)
        played = with_targets({name: rollout[name].take(source.rows, 0) for name in COLUMNS})
        played["advantage"] = normalised(played["advantage"], population, scales)
        given = take(rollout.obs, source.rows), source.first_states(), source.steps
        total = on_arrays.gradient(*given, functools.partial(loss, played))
        return {population: Gradient(total, len(source.rows))}

    def moments(self, population: int) -> dict[str, Moments]:
        """The moments of the advantages and the targets, for the Pantheon to pool."""
        rollout = self.rollouts[population]
        rows = np.flatnonzero(_transitions(population, rollout))
        advantage, value = (rollout[column][rows] for column in ("advantage", "value"))
        return {ADVANTAGE_KEY: Moments.of(advantage), TARGET_KEY: Moments.of(advantage + value)}


def whole(
    models: Mapping[int, Model], rollouts: Mapping[int, Rollout], bptt: int, by: str | None
) -> Joint:
    """All rows of the populations in `rollouts`, last observations too, to run without autograd."""
    sources = {}
    for population, rollout in rollouts.items():
        model = models[population]
        length = _length(model, bptt)
        runs = _runs(rollout["player"] == population, rollout["following"], length)
        starts = range(0, len(runs), count := max(1, _ROWS_AT_ONCE // length))
        parts = [_along(model, rollout, runs[start : start + count], bptt) for start in starts]
        rows = np.concatenate([part.rows for part in parts] or [runs[:, 0]])
        sources[population] = Rows(model, rollout, rows, parts=parts)
    return Joint(models[next(iter(rollouts))], sources, by)


def filter_moments(
    population: int, model: Model, rollout: Rollout, scale_returns: bool
) -> dict[str, Moments]:
    """What a new rollout adds to a population's observation filter and value scale."""
    if not (model.filtered or scale_returns):
        return {}
    rows = np.flatnonzero(_transitions(population, rollout))
    moments = model.measure(rollout.obs, rows)
    if scale_returns:
        moments[RETURNS_KEY] = Moments.of(rollout["earlier"][rows] + rollout["reward"][rows])
    return moments


def transitions(population: int, model: Model, rollout: Rollout) -> tuple[Batch, np.ndarray]:
    """All of a population's finished rows, in the order of play, before they have advantages."""
    source = Rows(model, rollout, np.flatnonzero(_transitions(population, rollout)))
    batch = source.batch(population)
    batch.advantage[:] = batch.target[:] = torch.nan
    return batch, source.rows


def _transitions(population: int, rollout: Rollout) -> np.ndarray:
    return (rollout["player"] == population) & rollout["closed"]


def _runs(chosen: np.ndarray, following: np.ndarray, length: int) -> np.ndarray:
    return np.flatnonzero(chosen)[:, None] if length == 1 else sequences(chosen, following, length)


def _length(model: Model, bptt: int) -> int:
    return bptt if model.state_size else 1


def _along(model: Model, rollout: Rollout, runs: np.ndarray, bptt: int) -> Rows:
    """The rows of `runs` [R, T], ordered by step and unpadded."""
    rows, counts = runs[:, 0], []
    if model.state_size:
        # With the longest runs first, those still going are always a prefix.
        steps = runs[np.argsort((runs == NOTHING).sum(1), kind="stable")].T
        rows = steps[steps != NOTHING]
        counts = [count for count in (steps != NOTHING).sum(1).tolist() if count]
    return Rows(model, rollout, rows, counts, _length(model, bptt))
