"""What the viewer keeps of one world's lives: each population's totals, and the last deaths."""

from collections import defaultdict

import numpy as np

from forge.envs.base import Env, endings
from forge.spaces import Table

ENOUGH_DEATHS, ENOUGH_TICKS = 50, 512
_CAUSE = "death/"
_LAST_SEEN = ("life", "age", "health", "food", "water")


class Totals:
    """The numbers in the viewer's table. `count` world 0 before its first tick and after each."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.clear()
        self.lose_track(at_start=True)

    def clear(self) -> None:
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(self._rows))
        self._ticks = 0

    def lose_track(self, at_start: bool) -> None:
        """Forget the lives under way, after a gap in the counts. `at_start` if all are newborn."""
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


class Graves:
    """The last death in each slot of a world with tiles, since a live page may miss its frame.

    `grave_cause` indexes `causes`, and is -1 where none was given.
    """

    def __init__(self, env: Env) -> None:
        self.causes = [key.removeprefix(_CAUSE) for key in env.infos if key.startswith(_CAUSE)]
        keys = *_LAST_SEEN, "tick", "cause", "row", "column"
        self._graves = {key: np.full(len(env.agents), -1, np.int32) for key in keys}
        self._before: Table = {}

    def add(self, env: Env, snapshot: Table, ended: np.ndarray, tick: int) -> None:
        """Call with every tick's snapshot, and the lives [agents] that the tick ended."""
        before, self._before = self._before, snapshot
        if not ended.any():
            return
        # By now a newborn may hold the slot, so the stores are those of the tick before.
        news = {key: before[key] for key in _LAST_SEEN}
        for key in "row", "column":
            news[key] = np.where(snapshot["died"], snapshot[f"died_{key}"], before[key])
        news["tick"], news["cause"] = np.full(len(ended), tick), np.full(len(ended), -1)
        for index, cause in enumerate(self.causes):
            news["cause"][env.infos[_CAUSE + cause][: len(ended)] > 0] = index
        for key, values in news.items():
            self._graves[key][ended] = values[ended]

    def arrays(self) -> Table:
        return {f"grave_{key}": values.copy() for key, values in self._graves.items()}


def _mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count, count, np.nan)
