"""What the Pantheon does with scores: the league, population-based training and evolution."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from forge.config import Config
from forge.errors import UsageError
from forge.learn import evolution, pbt
from forge.learn.league import League
from forge.learn.learner import Learner
from forge.learn.tally import Tally, add_up, statistics
from forge.models.model import Model
from forge.trinity.messages import Gradient
from forge.trinity.placement import learns_apart
from forge.trinity.players import Player
from forge.trinity.seeds import mix

log = logging.getLogger(__name__)


class Selection:
    """Runs the league and PBT, each on the scores of its own interval of updates."""

    def __init__(
        self,
        config: Config,
        players: Sequence[Player],
        models: dict[int, Model],
        learners: dict[int, Learner],
    ) -> None:
        self._config, self._players, self._learners = config, players, learners
        self._tallies: dict[str, Tally] = {"league": {}, "pbt": {}}
        self.league: League | None = None
        if config.league:
            sources = {i: p.source for i, p in enumerate(players) if p.source is not None}
            scripts = [i for i, player in enumerate(players) if player.guest and player.script]
            lag = config.max_lag if learns_apart(config) else 0
            self.league = League(models, sources, scripts, lag)
        if config.pbt and not pbt.families(learners):
            raise UsageError(
                "pbt needs two learning populations with the same spaces and policy. "
                "Raise populations."
            )

    def after_update(self, update: int, tally: Tally) -> dict[str, Any]:
        """Act on an update's tally [players], and give the metrics."""
        config, metrics = self._config, dict[str, Any]()
        if self.league is not None:
            if (scores := self._scores("league", tally, update % config.league_every)) is not None:
                self.league.rate({i: scores[i] for i in self.league.ratings() if i in scores})
                self.league.make_room(update)
            self.league.admit(update, tally["survivors"])
            for index, rating in self.league.ratings().items():
                metrics[f"league/rating/{self._players[index].name}"] = rating
        if config.pbt and (scores := self._scores("pbt", tally, update % config.pbt_every)):
            generator = np.random.default_rng([config.seed, update])
            for index, parent in pbt.exploit_and_explore(self._learners, scores, generator).items():
                heir, name = self._learners[index], self._learners[parent].name
                metrics[f"pbt/{heir.name}/parent"] = parent
                metrics[f"pbt/{heir.name}/lr"] = heir.lr
                metrics[f"pbt/{heir.name}/entropy"] = heir.entropy
                log.info(
                    f"Update {update}: '{heir.name}' descends from '{name}', lr {heir.lr:.2g}."
                )
        return metrics

    def get_state(self) -> dict[str, Any]:
        return {
            "players": [player.name for player in self._players],
            "tallies": dict(self._tallies),
            "league": self.league and self.league.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["players"] == [player.name for player in self._players]:
            self._tallies = state["tallies"]
            if self.league is not None:
                self.league.set_state(state["league"])
        elif state["league"] is not None:
            log.warning("The league's pool starts again, because its settings have changed.")

    def _scores(self, purpose: str, tally: Tally, remaining: int) -> dict[int, float] | None:
        """Add to an interval. At its end, give the scores of those that have one."""
        total = add_up([self._tallies[purpose], tally])
        self._tallies[purpose] = total if remaining else {}
        if remaining:
            return None
        played = np.flatnonzero(total["steps"]).tolist()
        scores = {index: statistics(total, self._config, index)["score"] for index in played}
        return {index: score for index, score in scores.items() if score is not None}


class Evolution:
    """Estimates each learner's gradient from how its perturbed copies did."""

    def __init__(
        self, config: Config, players: Sequence[Player], learners: dict[int, Learner]
    ) -> None:
        self._config, self._learners = config, learners
        self._pairs = {
            index: np.reshape([i for i, p in enumerate(players) if p.source == index], (-1, 2))
            for index in learners
        }

    def perturbations(self, update: int) -> dict[int, tuple[int, float]]:
        """Each copy's seed and signed size."""
        return {
            int(copy): (seed, sign * self._config.es_sigma)
            for pairs in self._pairs.values()
            for pair, seed in zip(pairs, self._seeds(pairs, update), strict=True)
            for copy, sign in zip(pair, (1, -1), strict=True)
        }

    def gradients(self, update: int, tally: Tally) -> dict[int, Gradient]:
        scores = evolution.fitness(tally, self._config.score == "lifetime")
        gradients = {}
        for index, pairs in self._pairs.items():
            model = self._learners[index].model
            total = evolution.descent_direction(
                scores[pairs], self._seeds(pairs, update), len(model.flat)
            )
            gradients[index] = Gradient(total * model.trainable(), len(pairs))
        return gradients

    def credited_to_sources(self, tally: Tally) -> Tally:
        """The tally with each copy's lives counted as its population's."""
        credited = {name: sums.copy() for name, sums in tally.items()}
        for sums in credited.values():
            for index, pairs in self._pairs.items():
                sums[index] += sums[pairs].sum()
                sums[pairs] = 0
        return credited

    def _seeds(self, pairs: np.ndarray, update: int) -> list[int]:
        return [mix(self._config.seed, update, int(first)) for first in pairs[:, 0]]
