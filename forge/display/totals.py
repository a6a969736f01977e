"""The numbers in the viewer's table: what each population's lives came to in one world."""

from collections import defaultdict

import numpy as np

from forge.envs.base import Env, endings
from forge.spaces import Table

ENOUGH_DEATHS, ENOUGH_TICKS = 50, 512


class Totals:
    """Fed with world 0 after every tick, and once before the first."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.clear()
        self.lose_track(at_start=True)

    def clear(self) -> None:
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(self._rows))
        self._ticks = 0

    def lose_track(self, at_start: bool) -> None:
        """The next count does not follow from the last. `at_start` if its lives are all new."""
        self._before: tuple[np.ndarray, ...] | None = None
        self._at_start = at_start

    def count(self, env: Env, population: np.ndarray, hits: np.ndarray | None) -> np.ndarray:
        """Add the last tick, and give the lives that it ended. All three are [agents]."""
        agents = len(env.agents)
        if self._before is None:
            self._age, self._earned = np.zeros((2, agents))
            # A life that was joined halfway would make the means too small.
            self._whole, ended = np.full(agents, self._at_start), np.zeros(agents, bool)
        else:
            # A tick's outcome belongs to the life that held the slot before it.
            owner, alive, life, acted = self._before
            ended, lived = endings(env, alive, life)[0][:agents], alive[:agents]
            self._age += acted
            self._earned += env.reward[:agents]
            finished = ended & self._whole
            for name, slots, amounts in (
                ("steps", lived, acted),
                ("deaths", lived, ended),
                ("hits", lived, np.zeros(agents) if hits is None else hits),
                ("finished", finished, finished),
                ("ages", finished, self._age),
                ("returns", finished, self._earned),
            ):
                self._sums[name] += self._by_row(owner, slots, amounts)
            free = ended | ~lived
            self._age[free], self._earned[free], self._whole[free] = 0, 0, True
            self._ticks += 1
        now = population, env.alive, env.life, env.acts[:agents]
        self._before = tuple(array.copy() for array in now)
        return ended

    def columns(self, persistent: bool) -> Table:
        """Each is [rows], with NaN where there is nothing to show yet."""
        assert self._before is not None
        population, sums = self._before[0], self._sums
        alive = self._before[1][: len(population)]
        living = self._by_row(population, alive, alive)
        if persistent:
            ends = sums["deaths"]
            # While few have died, this ratio is far above any lifetime.
            settled = (ends >= np.maximum(ENOUGH_DEATHS, living)) | (self._ticks >= ENOUGH_TICKS)
            lifetime = np.where(settled, sums["steps"] / np.maximum(1, ends), np.nan)
        else:
            ends, known = sums["finished"], alive & self._whole
            age = _mean(*(self._by_row(population, known, one) for one in (self._age, known)))
            lifetime = np.where(ends, _mean(sums["ages"], ends), age)
        return {
            "living": living.astype(np.int32),
            "ends": ends.copy(),
            "hits": sums["hits"].copy(),
            "lifetime": lifetime.astype(np.float32),
            "return": _mean(sums["returns"], sums["finished"]),
        }

    def _by_row(self, row: np.ndarray, slots: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(row[slots], amounts[slots], self._rows)


def _mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count, count, np.nan)
