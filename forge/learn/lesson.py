"""One population's share of a rollout, cut into minibatches and replayed through its model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from forge.config import Config
from forge.learn.returns import NOTHING, advantages, sequences
from forge.learn.rollout import Rollout, take
from forge.models.distribution import log_prob_and_entropy
from forge.models.model import RETURNS_KEY, Model
from forge.models.moments import Moments
from forge.models.policy import Outputs

ADVANTAGE_KEY, TARGET_KEY = "@advantage", "@target"
_REPLAY_ROWS = 4096


@dataclass
class Batch:
    """N transitions of one population, as `Sword.loss` sees them."""

    population: int
    obs: dict[str, Tensor]
    """Unfiltered, [N, *shape] by leaf key."""
    mask: Tensor
    choices: Tensor
    draws: Tensor
    log_prob: Tensor
    """[N], under the weights at the start of the update."""
    reward: Tensor
    advantage: Tensor
    """[N], normalised over the population in all realms."""
    target: Tensor
    """[N], for the value."""


class Lesson:
    """The rows that one model learns from, as runs along lives (of length 1 without memory)."""

    def __init__(
        self, population: int, model: Model, rollout: Rollout, chosen: np.ndarray, bptt: int
    ) -> None:
        self.population, self.model, self.rollout = population, model, rollout
        self.rows = np.flatnonzero(chosen)
        self._runs = self.rows[:, None]
        if model.state_size:
            self._runs = sequences(chosen, rollout["following"], bptt)
        self._minibatches: list[np.ndarray] = []

    def shuffle(self, generator: np.random.Generator, minibatches: int) -> None:
        # Dealt from a random place, so that tiny lessons do not all land in the first minibatch.
        order = generator.permutation(len(self._runs)) + generator.integers(minibatches)
        dealt = order % minibatches
        self._minibatches = [self._runs[dealt == index] for index in range(minibatches)]

    def minibatch(self, index: int, mean: float, deviation: float) -> tuple[Batch, Outputs] | None:
        """A minibatch with the model's outputs for it, or None when it is empty."""
        if not len(self._minibatches[index]):
            return None
        rows, obs, outputs = self._replay(self._minibatches[index])
        mask, choices, draws, log_prob, reward, advantage, value = self._take(
            rows, "mask", "choices", "draws", "log_prob", "reward", "advantage", "value"
        )
        normalised, target = (advantage - mean) / (deviation + 1e-8), advantage + value
        acted = mask, choices, draws, log_prob
        return Batch(self.population, obs, *acted, reward, normalised, target), outputs

    def moments(self, scale_returns: bool) -> dict[str, Moments]:
        """What the Pantheon pools over realms: advantages, targets and the filters' deltas."""
        rollout, rows = self.rollout, self.rows
        advantage = rollout["advantage"][rows]
        samples = {ADVANTAGE_KEY: advantage, TARGET_KEY: advantage + rollout["value"][rows]}
        if scale_returns:
            samples[RETURNS_KEY] = rollout["earlier"][rows] + rollout["reward"][rows]
        seen = {key: Moments.of(rollout.obs[key], rows) for key in self.model.filtered}
        return {key: Moments.of(values) for key, values in samples.items()} | seen

    @torch.no_grad()
    def reassess(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield rows with their values and log-probabilities under the current weights."""
        count = max(1, _REPLAY_ROWS // self._runs.shape[1])
        for start in range(0, len(self._runs), count):
            rows, _, outputs = self._replay(self._runs[start : start + count])
            acted = self._take(rows, "mask", "choices", "draws")
            log_prob, _ = log_prob_and_entropy(self.model.spec.actions, outputs.params, *acted)
            yield rows, outputs.value.cpu().numpy(), log_prob.cpu().numpy()

    def _take(self, rows: np.ndarray, *columns: str) -> list[Tensor]:
        return [self.model.tensor(self.rollout[column].take(rows, 0)) for column in columns]

    def _replay(self, runs: np.ndarray) -> tuple[np.ndarray, dict[str, Tensor], Outputs]:
        """Run the model along `runs` [R, T]. Everything returned is ordered by step, unpadded."""
        model = self.model
        if not model.state_size:
            rows = runs[:, 0]
            obs = model.tensors(take(self.rollout.obs, rows))
            return rows, obs, model(obs, torch.empty(len(rows), 0, device=model.device))

        # With the longest runs first, those still going are always a prefix.
        steps = runs[np.argsort((runs == NOTHING).sum(1), kind="stable")].T
        rows = steps[steps != NOTHING]
        obs = model.tensors(take(self.rollout.obs, rows))
        state = model.tensor(self.rollout["state"][steps[0], : model.state_size])
        counts = (steps != NOTHING).sum(1)
        return rows, obs, model(obs, state, counts[counts > 0].tolist())


def make_lessons(
    rollout: Rollout, models: dict[int, Model], config: Config, lagged: bool
) -> list[Lesson]:
    """Estimate a finished rollout's advantages, and split it among the models that learn.

    A `lagged` rollout was played with older weights. V-trace corrects its advantages, and PPO
    then clips around the current weights instead of those.
    """
    owned = {population: rollout["player"] == population for population in models}
    weight = np.ones(rollout.size, np.float32)
    for population, model in models.items() if lagged else ():
        everything = Lesson(population, model, rollout, owned[population], config.bptt)
        for rows, value, log_prob in everything.reassess():
            weight[rows] = np.exp(np.minimum(log_prob - rollout["log_prob"][rows], 0))
            rollout["value"][rows], rollout["log_prob"][rows] = value, log_prob
    reward, value, following, closed = (
        rollout[column] for column in ("reward", "value", "following", "closed")
    )
    rollout["advantage"][:] = advantages(
        reward, value, following, closed, weight, config.gamma, config.gae_lambda
    )
    return [
        Lesson(population, model, rollout, owned[population] & closed, config.bptt)
        for population, model in models.items()
    ]
