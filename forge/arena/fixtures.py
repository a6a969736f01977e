"""Plays merges in batches of worlds, on as many workers as there are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forge.cluster import Ascend, Cluster, generators
from forge.cluster.machine import usable_cores
from forge.learn.tally import Tally, add_up
from forge.trinity.evaluation import play
from forge.trinity.match import Match
from forge.trinity.merge import Merge
from forge.trinity.seeds import mix

BATCH_ROUNDS = 8
"""Rounds that are stepped together. It is fixed so that the workers cannot change a result."""


class Fixture(NamedTuple):
    """One batch of one merge's rounds."""

    merge: int
    first_round: int
    rounds: int


class Referee:
    """A worker that plays fixtures."""

    def __init__(self, merges: Sequence[Merge], ticks: int, seed: int) -> None:
        self._merges, self._ticks, self._seed = merges, ticks, seed

    def play(self, fixtures: Sequence[Fixture]) -> dict[Fixture, Tally]:
        return {fixture: self._play(fixture) for fixture in fixtures}

    def _play(self, fixture: Fixture) -> Tally:
        """The tally [rounds, entrants]. Every merge meets the same maps."""
        merge, seed = self._merges[fixture.merge], mix(self._seed, fixture.first_round)
        with generators.seeded(seed):
            env = merge.make_env(fixture.rounds * merge.round_worlds)
            seating = merge.seating(env, fixture.first_round * merge.round_worlds)
            with Match(merge.config, env, merge.players, seating, seed) as match:
                tally = play(match, self._ticks)
        owner = np.eye(len(merge.names))[merge.entrant_of_player]
        shape = fixture.rounds, merge.round_worlds, len(merge.players)
        return {name: sums.reshape(shape).sum(1) @ owner for name, sums in tally.items()}


def play_merges(
    merges: Sequence[Merge], rounds: int, ticks: int, seed: int, ray: str, workers: int | None
) -> list[Tally]:
    """Each merge's tally [rounds, its entrants]."""
    fixtures = [
        Fixture(index, first, min(BATCH_ROUNDS, rounds - first))
        for index in range(len(merges))
        for first in range(0, rounds, BATCH_ROUNDS)
    ]
    if ray == "default" and min(len(fixtures), workers or usable_cores()) == 1:
        ray = "local"  # Ray takes seconds to start, and one worker gains nothing from it
    configs = merges[0].configs
    ship = [value for config in configs for value in (type(config), *vars(config).values())]
    with Cluster(ray, ship=ship) as cluster:
        count = 1 if ray == "local" else min(len(fixtures), workers or max(1, cluster.cores))
        cluster._require(count)
        referees = Ascend(cluster, Referee, [(merges, ticks, seed)] * count)
        answers = referees.step("play", each=[(fixtures[i::count],) for i in range(count)])
    played = {fixture: tally for answer in answers.values() for fixture, tally in answer.items()}
    return [
        add_up(_padded(played[one], one, rounds) for one in fixtures if one.merge == index)
        for index in range(len(merges))
    ]


def count_rounds(merge: Merge, worlds: int | None) -> int:
    """Enough whole rounds for `worlds`, and at least the two that an interval needs."""
    return BATCH_ROUNDS if worlds is None else max(2, math.ceil(worlds / merge.round_worlds))


def _padded(tally: Tally, fixture: Fixture, rounds: int) -> Tally:
    rows = fixture.first_round, rounds - fixture.first_round - fixture.rounds
    return {name: np.pad(sums, (rows, (0, 0))) for name, sums in tally.items()}
