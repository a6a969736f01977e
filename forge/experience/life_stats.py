"""Counts of what lives did, and the statistics that follow from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from forge.config import Config
from forge.config.values import found

LifeStats = dict[str, np.ndarray]
"""Sums by name, each [..., players].

`steps` counts actions and `rewards` sums over ticks.
`deaths` counts the lives that the environment ended, and `lives` those plus
the ones that `max_life` cut. `returns` sums over `lives`. An info value has its sum in
`info/KEY` and its count in `count/KEY`.

Where lives end in episodes, `whole_lives`, `whole_steps` and `whole_returns` sum over those that
the environment ended, however often `max_life` cut them, and `survivor_steps` over the living.

What belongs to a whole world is counted under its first player: `ticks`, `episodes`, and the sums
over those, `episode_ticks` and `episode_returns`.
"""


class LifeCounter:
    """Follows the life in each slot, and counts by world and player."""

    def __init__(self, world: np.ndarray, players: int, episodic: bool) -> None:
        self._episodic = episodic
        self._shape = int(world[-1]) + 1, players
        self._first_cell = world * players
        self.age = np.zeros(len(world), np.int64)
        self.earned = np.zeros(len(world))
        self.before_cut = np.zeros((2, len(world)))
        """Each life's actions and rewards up to its last cut, where `age` and `earned` began."""
        self.finished = 0
        """Lives that ended since the last `take`."""
        self.episodes = np.zeros((2, self._shape[0]))
        """Of each world's episode so far, the ticks and the returns of the lives that ended."""
        self._world, self._ticks = world, 0
        self._stats: LifeStats = {}

    def step(self, player: np.ndarray, acted: np.ndarray, reward: np.ndarray) -> None:
        """Count one tick; all arrays are [slots]."""
        self.age += acted
        self.earned += reward
        self._ticks += 1
        # A vector environment may spend a tick on its reset, in which nobody acts.
        self.episodes[0] += acted.reshape(self._shape[0], -1).any(1)
        cells = self._first_cell + player
        self._add("steps", cells, acted)
        self._add("rewards", cells, reward)

    def end(
        self, slots: np.ndarray, player: np.ndarray, died: np.ndarray, infos: dict[str, np.ndarray]
    ) -> None:
        """Close the lives in `slots`; the other arrays are [all slots]."""
        cells, died = self._first_cell[slots] + player[slots], died[slots]
        self._add("lives", cells)
        self._add("deaths", cells[died])
        self._add("returns", cells, self.earned[slots])
        for key, column in infos.items():
            values = column[slots]
            known = died & np.isfinite(values)
            self._add(f"info/{key}", cells[known], values[known])
            self._add(f"count/{key}", cells[known])
        if self._episodic:
            self.before_cut[:, slots] += self.age[slots], self.earned[slots]
            steps, earned = self.before_cut[:, slots[died]]
            self._add("whole_lives", cells[died])
            self._add("whole_steps", cells[died], steps)
            self._add("whole_returns", cells[died], earned)
            self.before_cut[:, slots[died]] = 0
        self.episodes[1] += np.bincount(self._world[slots], self.earned[slots], self._shape[0])
        self.age[slots], self.earned[slots] = 0, 0
        self.finished += len(slots)

    def end_episodes(self, lived: np.ndarray, died: np.ndarray) -> None:
        """After `end`, close the episode of each world in which all that `lived` [slots] died."""
        living, dead = (np.bincount(self._world, one, self._shape[0]) for one in (lived, died))
        over = np.flatnonzero((dead == living) & (dead > 0))
        if len(over):
            cells = over * self._shape[1]
            self._add("episodes", cells)
            self._add("episode_ticks", cells, self.episodes[0, over])
            self._add("episode_returns", cells, self.episodes[1, over])
            self.episodes[:, over] = 0

    def take(self, player: np.ndarray, alive: np.ndarray) -> LifeStats:
        """The statistics [worlds, players] since the last take, with the lives that go on."""
        cells = (self._first_cell + player)[alive]
        self._add("survivors", cells)
        self._add("survivor_returns", cells, self.earned[alive])
        if self._episodic:
            self._add("survivor_steps", cells, (self.before_cut[0] + self.age)[alive])
        self._stats["ticks"] = np.zeros(self._shape)
        self._stats["ticks"][:, 0] = self._ticks
        stats, self._stats, self.finished, self._ticks = self._stats, {}, 0, 0
        return {name: sums.reshape(self._shape) for name, sums in stats.items()}

    def _add(self, name: str, cells: np.ndarray, values: np.ndarray | None = None) -> None:
        sums = np.bincount(cells, values, self._shape[0] * self._shape[1])
        self._stats[name] = self._stats.get(name, 0.0) + sums


def add_up(parts: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
    """Sum dicts key by key, in the order given."""
    total: dict[Any, Any] = {}
    for part in parts:
        for key, value in part.items():
            total[key] = total[key] + value if key in total else value
    return total


def is_episodic(stats: LifeStats) -> bool:
    return "survivor_steps" in stats


def of_survivors(stats: LifeStats) -> LifeStats:
    """The entries that describe one moment, and so must not be added up over time."""
    return {name: sums for name, sums in stats.items() if name.startswith("survivor")}


def statistics(stats: LifeStats, config: Config, cells: Any = Ellipsis) -> dict[str, Any]:
    """Score, lifetime, return, counts and mean infos over `stats[name][cells]`."""
    sums = {name: float(values[cells].sum()) for name, values in stats.items()}
    steps, deaths, lives = (int(sums.get(name, 0)) for name in ("steps", "deaths", "lives"))
    result: dict[str, Any] = {
        "lifetime": steps / max(1, deaths),
        "return": sums["returns"] / lives if lives else None,
        "deaths": deaths,
        "agent_steps": steps,
    }
    # Steps per death suits only a steady stream of deaths, and episodes often end all at once.
    if whole := sums.get("whole_lives"):
        result["lifetime"] = sums["whole_steps"] / whole
        result["return"] = sums["whole_returns"] / whole
    elif is_episodic(stats):
        result["lifetime"] = sums["survivor_steps"] / max(1, sums["survivors"])
    for name, total in sums.items():
        if name.startswith("info/") and (count := sums["count/" + name.removeprefix("info/")]):
            result[name] = total / count
    return {"score": score_of(result, config), **result}


def episode_statistics(stats: LifeStats) -> dict[str, Any]:
    """The means over the episodes that ended, or None. The return is all agents' together."""
    count = stats["episodes"].sum() if "episodes" in stats else 0
    means = {"team_return": "episode_returns", "episode_length": "episode_ticks"}
    return {name: float(stats[key].sum() / count) if count else None for name, key in means.items()}


def score_of(result: dict[str, Any], config: Config) -> float | None:
    """The config's score for life statistics. A score function waits until a life has ended."""
    if config.score in ("lifetime", "return"):
        return result[config.score]
    score = None if result["return"] is None else found(config.score)(result)
    return None if score is None else float(score)
