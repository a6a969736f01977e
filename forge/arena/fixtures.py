"""Plays a tournament's rotations in batches of worlds, on as many workers as there are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forge import generators
from forge.cluster import Ascend, Cluster
from forge.cluster.cluster import require_cores
from forge.config import code_of
from forge.experience.life_stats import LifeStats, is_by_side
from forge.machine import usable_cores
from forge.play.counting import play, play_out
from forge.play.match import Match
from forge.play.merge import Merge
from forge.seeds import mix

TICKS = 1000
BATCH_ROTATIONS = 8
"""Rotations that are stepped together. It is fixed so that the workers cannot change a result."""


class Fixture(NamedTuple):
    """One batch of one merge's rotations."""

    merge: int
    rotations: range


class Referee:
    """A worker that plays fixtures."""

    def __init__(self, merges: Sequence[Merge], schedule: "Schedule") -> None:
        self._merges, self._schedule = merges, schedule

    def play(self, fixtures: Sequence[Fixture]) -> dict[Fixture, LifeStats]:
        return {one: self._play(self._merges[one.merge], one.rotations) for one in fixtures}

    def _play(self, merge: Merge, rotations: range) -> LifeStats:
        """The life statistics [rotations, entrants]. Every merge meets the same maps."""
        ticks, greedy = self._schedule.ticks, self._schedule.deterministic
        seed = mix(self._schedule.seed, rotations.start)
        with generators.seeded(seed):
            env = merge.make_env(len(rotations) * merge.rotation_worlds)
            seating = merge.seating(env, rotations.start * merge.rotation_worlds)
            with Match(merge.config, env, merge.players, seating, seed, by_side=True) as match:
                # A side's return is that of whole episodes, so partners always finish theirs.
                if ticks and not merge.cooperative:
                    stats = play(match, ticks, None, greedy)
                else:
                    stats = play_out(match, ticks or TICKS, 1, greedy)
        owner = np.eye(len(merge.names))[merge.entrant_of_player]
        owned = {name: sums @ owner for name, sums in stats.items() if not is_by_side(name)}
        if "episodes" in stats and np.array_equal(merge.side, env.side_of[: len(merge.side)]):
            first_agents = np.unique(merge.side, return_index=True)[1]
            holder = owner[seating.reshape(env.worlds, -1)[:, first_agents]]
            stats["side_episodes"] = stats["episodes"].sum(1, keepdims=True)
            for name in filter(is_by_side, stats):
                owned[name] = (stats[name][..., None] * holder).sum(1)
        shape = len(rotations), merge.rotation_worlds, -1
        return {name: sums.reshape(shape).sum(1) for name, sums in owned.items()}


class Schedule(NamedTuple):
    """How much each merge plays, and where. None asks for the default."""

    worlds: int | None
    ticks: int | None
    seed: int
    ray: str
    workers: int | None
    deterministic: bool

    def played(self, merge: Merge) -> dict[str, int]:
        """The `worlds` and `ticks` of a tournament's result."""
        worlds = self._rotations(merge) * merge.rotation_worlds
        return {"worlds": worlds, "ticks": self.ticks or TICKS}

    def play(self, merges: Sequence[Merge]) -> list[LifeStats]:
        """Each merge's life statistics [rotations, its entrants], as many as the first needs."""
        return _play_merges(merges, self._rotations(merges[0]), self)

    def _rotations(self, merge: Merge) -> int:
        if self.worlds is None:
            return BATCH_ROTATIONS
        return max(2, math.ceil(self.worlds / merge.rotation_worlds))  # an interval needs two


def _play_merges(merges: Sequence[Merge], rotations: int, schedule: Schedule) -> list[LifeStats]:
    ray, workers = schedule.ray, schedule.workers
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
        referees = Ascend(cluster, Referee, [(merges, schedule)] * count)
        answers = referees.call_each(Referee.play, [(fixtures[i::count],) for i in range(count)])
    played = {fixture: stats for answer in answers for fixture, stats in answer.items()}
    results: list[LifeStats] = [{} for _ in merges]
    for fixture in fixtures:
        for name, sums in played[fixture].items():
            table = results[fixture.merge].setdefault(name, np.zeros((rotations, sums.shape[1])))
            table[fixture.rotations] = sums
    return results
