"""The Pantheon owns the weights and the optimisers."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from forge.cluster import runtime
from forge.config import Config
from forge.errors import ForgeError
from forge.learn.adam import Adam
from forge.learn.learner import Learner
from forge.learn.lesson import ADVANTAGE_KEY, TARGET_KEY
from forge.models.moments import Moments
from forge.trinity.messages import Broadcast, Gradient, Report, Round
from forge.trinity.players import Player
from forge.trinity.populations import options_of
from forge.trinity.role import Role
from forge.trinity.selection import Evolution, Selection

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
        evolves = config.algorithm == "es"
        self._models = {
            index: player.make_model()
            for index, player in enumerate(players)
            if player.script is None and not (evolves and player.guest)
        }
        self._learners: dict[int, Learner] = {}
        for index, player in enumerate(players):
            if player.learns:
                own, model = options_of(config, player.name, index), self._models[index]
                rates = own.get("lr", config.lr), own.get("entropy", config.entropy)
                self._learners[index] = Learner(player.name, model, Adam(len(model.flat)), *rates)
        self._selection = Selection(config, players, self._models, self._learners)
        self._evolution = Evolution(config, players, self._learners) if evolves else None

    @property
    def model(self) -> dict[int, np.ndarray]:
        """The current weights: one flat array per population. Writing to it changes them."""
        models = self._models.items()
        return {i: model.flat.numpy() for i, model in models if not self._players[i].guest}

    def step(self, gradients: dict[int, Gradient]) -> None:
        """Take one step for each population, from its finite gradient summed over all Swords."""
        annealed = self.agent_steps / self.config.anneal_steps if self.config.anneal_steps else 0
        share = 1 - (1 - FINAL_LR_SHARE) * min(annealed, 1)
        weights = self.model
        for population, gradient in gradients.items():
            norm = _norm(gradient.total) / gradient.count
            clipped = min(1, self.config.max_grad_norm / (norm + 1e-12)) / gradient.count
            learner = self._learners[population]
            lr = share * learner.lr
            learner.optimiser.step(weights[population], gradient.total * clipped, lr)
            self.log("grad_norm", norm, population)
            self.log("lr", lr, population)

    def _rounds(self, report: Report) -> Iterator[Round]:
        """An update's rounds. The first needs no weights: every Sword has them."""
        advantages = {
            population: (float(moments.mean), float(moments.variance) ** 0.5)
            for (population, key), moments in report.moments.items()
            if key == ADVANTAGE_KEY
        }
        for epoch in range(0 if self._evolution else self.config.epochs):
            for minibatch in range(self.config.minibatches):
                moved = self._learners if epoch or minibatch else {}
                weights = self.model
                yield Round(epoch, minibatch, advantages, {i: weights[i] for i in moved})

    @runtime
    def _apply(self, gradients: dict[int, Gradient]) -> None:
        """Step, but never with a gradient that is not finite."""
        finite = {}
        for population, gradient in sorted(gradients.items()):
            learner = self._learners[population]
            if np.isfinite(gradient.total).all():
                finite[population], learner.skips = gradient, 0
                continue
            learner.skips += 1
            log.warning(f"Population '{learner.name}' skips a step: non-finite loss or gradient.")
            if learner.skips >= MOST_SKIPS_IN_A_ROW:
                raise ForgeError(
                    f"Population '{learner.name}' had {learner.skips} non-finite losses or "
                    "gradients in a row. Its weights are finite. Check the loss, rewards and lr."
                )
        for population in gradients:
            self.log("skipped", population not in finite, population)
        before = {population: flat.copy() for population, flat in self.model.items()}
        self.step(finite)
        self._refuse_spoiled_weights(before)

    def _refuse_spoiled_weights(self, before: dict[int, np.ndarray]) -> None:
        """Undo a step that made weights non-finite, before a checkpoint can hold them."""
        weights = self.model
        for population, flat in weights.items():
            if (np.isfinite(before[population]) > np.isfinite(flat)).any():
                for index, earlier in before.items():
                    weights[index][:] = earlier
                raise ForgeError(
                    f"A step made the weights of '{self._players[population].name}' non-finite, "
                    "and was undone. Check Pantheon.step and lr."
                )

    @runtime
    def _conclude(self, report: Report) -> dict[str, Any]:
        """End an update, and give the metrics of the league and of PBT."""
        if self._evolution is not None:
            self._apply(self._evolution.gradients(self.updates, report.tally))
            report.tally = self._evolution.credited_to_sources(report.tally)
        self._merge_moments(report)
        self.updates += 1
        self.agent_steps += int(report.tally["steps"].sum())
        return self._selection.after_update(self.updates, report.tally)

    def _merge_moments(self, report: Report) -> None:
        """Add the Swords' deltas to the filters, which stayed frozen until now."""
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

    @runtime
    def _broadcast(self) -> Broadcast:
        league = self._selection.league
        self._sent = {index: model.weights() for index, model in self._models.items()}
        return Broadcast(
            self.updates,
            self._sent,
            {index: learner.entropy for index, learner in self._learners.items()},
            league.odds() if league else {},
            self._evolution.perturbations(self.updates) if self._evolution else {},
        )

    @property
    def _edited(self) -> bool:
        """Whether the weights have changed since the last broadcast."""
        return not all(np.array_equal(self._sent[i].flat, flat) for i, flat in self.model.items())

    def _export(self) -> list[dict[str, Any] | None]:
        """Each population's saved model, or None for a script."""
        models = [self._models.get(i) for i, player in enumerate(self._players) if not player.guest]
        return [None if model is None else model.export() for model in models]

    def _get_state(self) -> dict[str, Any]:
        """Everything but the populations' models."""
        learners = {
            one.name: {
                "adam": one.optimiser.get_state(),
                "skips": one.skips,
                "rates": [one.lr, one.entropy] if self.config.pbt else None,
            }
            for one in self._learners.values()
        }
        counters = {"updates": self.updates, "agent_steps": self.agent_steps, **self._get_own()}
        return {**counters, "learners": learners, "selection": self._selection.get_state()}

    def _set_state(self, state: dict[str, Any]) -> None:
        self.updates, self.agent_steps = state["updates"], state["agent_steps"]
        self._set_own(state)
        self._selection.set_state(state["selection"])
        for learner in self._learners.values():
            if saved := state["learners"].get(learner.name):
                learner.optimiser.set_state(saved["adam"])
                learner.skips = saved["skips"] % MOST_SKIPS_IN_A_ROW
                if saved["rates"] and self.config.pbt:
                    learner.lr, learner.entropy = saved["rates"]


def _norm(vector: np.ndarray) -> float:
    # In float64, where the squares of finite float32 numbers cannot overflow.
    wide = vector.astype(np.float64)
    return float(np.sqrt(wide @ wide))
