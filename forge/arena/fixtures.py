"""Plays a tournament's rotations in batches of worlds, on as many workers as there are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forge import generators
from forge.cluster import Ascend, Cluster
from forge.cluster.cluster import require_cores
from forge.cluster.seeds import mix
from forge.config import code_of
from forge.experience.life_stats import LifeStats
from forge.machine import usable_cores
from forge.play.counting import play, play_out
from forge.play.match import Match
from forge.play.merge import Merge

TICKS = 1000
BATCH_ROTATIONS = 8
"""Rotations that are stepped together. It is fixed so that the workers cannot change a result."""


class Fixture(NamedTuple):
    """One batch of one merge's rotations."""

    merge: int
    rotations: range


class Referee:
    """A worker that plays fixtures."""

    def __init__(self, merges: Sequence[Merge], ticks: int | None, seed: int) -> None:
        self._merges, self._ticks, self._seed = merges, ticks, seed

    def play(self, fixtures: Sequence[Fixture]) -> dict[Fixture, LifeStats]:
        return {one: self._play(self._merges[one.merge], one.rotations) for one in fixtures}

    def _play(self, merge: Merge, rotations: range) -> LifeStats:
        """The life statistics [rotations, entrants]. Every merge meets the same maps."""
        seed = mix(self._seed, rotations.start)
        with generators.seeded(seed):
            env = merge.make_env(len(rotations) * merge.rotation_worlds)
            seating = merge.seating(env, rotations.start * merge.rotation_worlds)
            with Match(merge.config, env, merge.players, seating, seed) as match:
                stats = play(match, self._ticks) if self._ticks else play_out(match, TICKS, 1)
        owner = np.eye(len(merge.names))[merge.entrant_of_player]
        shape = len(rotations), merge.rotation_worlds, len(merge.players)
        return {name: sums.reshape(shape).sum(1) @ owner for name, sums in stats.items()}


def play_merges(
    merges: Sequence[Merge],
    rotations: int,
    ticks: int | None,
    seed: int,
    ray: str,
    workers: int | None,
) -> list[LifeStats]:
    """Each merge's life statistics [rotations, its entrants]."""
    fixtures = [
        Fixture(index, range(first, min(first + BATCH_ROTATIONS, rotations)))
        for index in range(len(merges))
        for first in range(0, rotations, BATCH_ROTATIONS)
    ]
    if ray == "default" and min(len(fixtures), workers or usable_cores()) == 1:
        ray = "local"  # Ray takes seconds to start, and one worker gains nothing from it
    with Cluster(ray, ship=code_of(*merges[0].configs)) as cluster:
        count = 1 if ray == "local" else min(len(fixtures), workers or max(1, cluster.cores))
        require_cores(cluster, count)
        referees = Ascend(cluster, Referee, [(merges, ticks, seed)] * count)
        answers = referees.call_each(Referee.play, [(fixtures[i::count],) for i in range(count)])
    played = {fixture: stats for answer in answers for fixture, stats in answer.items()}
    results: list[LifeStats] = [{} for _ in merges]
    for fixture in fixtures:
        for name, sums in played[fixture].items():
            table = results[fixture.merge].setdefault(name, np.zeros((rotations, sums.shape[1])))
            table[fixture.rotations] = sums
    return results
