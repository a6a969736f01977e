"""Extra players, which are not populations: the league's opponents, and perturbed copies."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from forge.config import Config, preset_of
from forge.errors import UsageError
from forge.experience.life_stats import LifeStats
from forge.populations.players import Player, scripted
from forge.seeds import mix


def league_opponents(config: Config, players: Sequence[Player], agents: int) -> list[Player]:
    """Players for the snapshots, then the world's baselines. `agents` counts one world's."""
    if agents == 1:
        raise UsageError("league needs an environment with more than one agent.")
    learners = [index for index, player in enumerate(players) if player.learns]
    opponents = [
        _copy(players, learners[seat % len(learners)], f"snapshot{seat}")
        for seat in range(max(config.league_size, len(learners)))
    ]
    specs = [players[index].spec for index in learners]
    groups = {(spec.observations, spec.actions): spec for spec in specs}.values()
    for spec in groups:
        for baseline, script in {"random": "random", **preset_of(config).baselines}.items():
            name = baseline if len(groups) == 1 else f"{baseline}-{spec.population}"
            opponents.append(dataclasses.replace(scripted(name, spec, script), extra=True))
    return opponents


def seat_copies(
    players: Sequence[Player], seats: np.ndarray, agents: int, most_pairs: int
) -> list[Player]:
    """Deal each learner's `seats` [all worlds' slots] to pairs of copies, and give the copies."""
    copies: list[Player] = []
    for index, player in enumerate(players):
        if player.learns:
            slots = np.flatnonzero(seats == index)
            # The halves of a pair sit in neighbouring worlds. In one world they might share
            # their reward, and then there would be no difference to learn from.
            world = np.unique(slots // agents, return_inverse=True)[1]
            half = (world if world[-1] else np.arange(len(slots))) % 2
            pairs = min(most_pairs, *np.bincount(half, minlength=2).tolist())
            if not pairs:
                raise UsageError(f"This algorithm needs two slots for '{player.name}'. Raise envs.")
            for sign in 0, 1:
                own = slots[half == sign]
                seats[own] = len(players) + len(copies) + 2 * (np.arange(len(own)) % pairs) + sign
            copies += [_copy(players, index, f"{player.name}/{copy}") for copy in range(2 * pairs)]
    return copies


class Pairs:
    """The perturbed copies of each learner, as players' indices [pairs, 2]: plus, then minus."""

    def __init__(self, players: Sequence[Player], seed: int) -> None:
        self._seed = seed
        self.of = {
            index: np.reshape([i for i, one in enumerate(players) if one.source == index], (-1, 2))
            for index, player in enumerate(players)
            if player.learns
        }

    def seeds(self, population: int, update: int) -> list[int]:
        return [mix(self._seed, update, int(first)) for first in self.of[population][:, 0]]

    def perturbations(self, update: int) -> dict[int, tuple[int, int]]:
        """Each copy's seed and sign."""
        return {
            int(copy): (seed, sign)
            for population, pairs in self.of.items()
            for pair, seed in zip(pairs, self.seeds(population, update), strict=True)
            for copy, sign in zip(pair, (1, -1), strict=True)
        }

    def credited_to_sources(self, stats: LifeStats) -> LifeStats:
        """The statistics with each copy's lives counted as its population's."""
        credited = {name: sums.copy() for name, sums in stats.items()}
        for sums in credited.values():
            for index, pairs in self.of.items():
                sums[index] += sums[pairs].sum()
                sums[pairs] = 0
        return credited


def _copy(players: Sequence[Player], source: int, name: str) -> Player:
    player = players[source]
    return dataclasses.replace(
        player, name=name, learns=False, saved=None, extra=True, source=source
    )
