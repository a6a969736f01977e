"""The Pantheon owns the weights and the optimisers."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from forge.cluster import runtime
from forge.config import Config
from forge.errors import ForgeError
from forge.learn.adam import Adam
from forge.learn.lesson import ADVANTAGE_KEY, TARGET_KEY
from forge.models.moments import Moments
from forge.trinity.messages import Broadcast, Gradient, Report, Round
from forge.trinity.players import Player
from forge.trinity.populations import options_of
from forge.trinity.role import Role

FINAL_LR_SHARE = 0.1
MOST_SKIPS_IN_A_ROW = 10

log = logging.getLogger(__name__)


class Pantheon(Role):
    """Aggregates gradients per population and steps its weights. Override `step`.

    `config` is the run's config. `updates` and `agent_steps` count across resumes.
    """

    def __init__(self, config: Config, players: Sequence[Player]) -> None:
        super().__init__()
        self.config, self._players = config, players
        self.updates, self.agent_steps = 0, 0
        self._models = {i: p.make_model() for i, p in enumerate(players) if p.script is None}
        self._learners = [index for index, player in enumerate(players) if player.learns]
        self._optimisers = {i: Adam(len(self._models[i].flat)) for i in self._learners}
        options = {i: options_of(config, players[i].name, i) for i in self._learners}
        self._lr = {i: given.get("lr", config.lr) for i, given in options.items()}
        self._entropy = {i: given.get("entropy", config.entropy) for i, given in options.items()}
        self._skips = dict.fromkeys(self._learners, 0)

    @property
    def model(self) -> dict[int, np.ndarray]:
        """The current weights: one flat array per population. Writing to it changes them."""
        return {population: model.flat.numpy() for population, model in self._models.items()}

    def step(self, gradients: dict[int, Gradient]) -> None:
        """Take one step for each population, from its finite gradient summed over all Swords."""
        annealed = self.agent_steps / self.config.anneal_steps if self.config.anneal_steps else 0
        share = 1 - (1 - FINAL_LR_SHARE) * min(annealed, 1)
        weights = self.model
        for population, gradient in gradients.items():
            norm = _norm(gradient.total) / gradient.count
            clipped = min(1, self.config.max_grad_norm / (norm + 1e-12)) / gradient.count
            lr = share * self._lr[population]
            self._optimisers[population].step(weights[population], gradient.total * clipped, lr)
            self.log("grad_norm", norm, population)
            self.log("lr", lr, population)

    def _rounds(self, report: Report) -> Iterator[Round]:
        """An update's rounds. The first needs no weights: every Sword has them."""
        advantages = {
            population: (float(moments.mean), float(moments.variance) ** 0.5)
            for (population, key), moments in report.moments.items()
            if key == ADVANTAGE_KEY
        }
        for epoch in range(self.config.epochs):
            for minibatch in range(self.config.minibatches):
                moved = self._learners if epoch or minibatch else []
                weights = self.model
                yield Round(epoch, minibatch, advantages, {i: weights[i] for i in moved})

    @runtime
    def _apply(self, gradients: dict[int, Gradient]) -> None:
        """Step, but never with a gradient that is not finite."""
        finite = {}
        for population, gradient in sorted(gradients.items()):
            name = self._players[population].name
            if np.isfinite(gradient.total).all():
                finite[population], self._skips[population] = gradient, 0
                continue
            self._skips[population] += 1
            log.warning(
                f"Skipped a step of population '{name}': its loss or gradient is not finite."
            )
            if self._skips[population] >= MOST_SKIPS_IN_A_ROW:
                raise ForgeError(
                    f"Population '{name}' had {MOST_SKIPS_IN_A_ROW} non-finite losses or gradients "
                    "in a row. Its weights are still finite. Check the loss, the rewards and lr."
                )
        for population in gradients:
            self.log("skipped", population not in finite, population)
        self.step(finite)

    @runtime
    def _conclude(self, report: Report) -> None:
        """End an update: merge the filters' deltas, which were frozen until now, and count."""
        for population in self._learners:
            pooled = {key: m for (owner, key), m in report.moments.items() if owner == population}
            advantage, target = (
                pooled.pop(ADVANTAGE_KEY, Moments()),
                pooled.pop(TARGET_KEY, Moments()),
            )
            if target.variance > 0:
                self.log("explained_variance", 1 - advantage.variance / target.variance, population)
            model = self._models[population]
            merged = {
                key: model.moments.get(key, Moments()) + delta
                for key, delta in pooled.items()
                if delta.count and delta.finite
            }
            model.set_moments(model.moments | merged)
        self.updates += 1
        self.agent_steps += int(report.tally["steps"].sum())

    @runtime
    def _broadcast(self) -> Broadcast:
        weights = {population: model.weights() for population, model in self._models.items()}
        return Broadcast(self.updates, weights, dict(self._entropy))

    def _export(self) -> list[dict[str, Any] | None]:
        """Each player's saved model, or None for a script."""
        models = map(self._models.get, range(len(self._players)))
        return [model and model.export() for model in models]

    def _get_state(self) -> dict[str, Any]:
        """Everything but the models."""
        learners = {
            self._players[i].name: {
                "adam": self._optimisers[i].get_state(),
                "skips": self._skips[i],
            }
            for i in self._learners
        }
        return {"updates": self.updates, "agent_steps": self.agent_steps, "learners": learners}

    def _set_state(self, state: dict[str, Any]) -> None:
        self.updates, self.agent_steps = state["updates"], state["agent_steps"]
        for population in self._learners:
            if saved := state["learners"].get(self._players[population].name):
                self._optimisers[population].set_state(saved["adam"])
                self._skips[population] = saved["skips"] % MOST_SKIPS_IN_A_ROW


def _norm(vector: np.ndarray) -> float:
    # In float64, where the squares of finite float32 numbers cannot overflow.
    wide = vector.astype(np.float64)
    return float(np.sqrt(wide @ wide))
