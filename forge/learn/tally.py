"""Counts of what lives did, and the statistics that follow from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from forge.config import Config
from forge.importing import import_object
from forge.saved_config import need

Tally = dict[str, np.ndarray]
"""Sums by name, each [..., players].

`steps` counts actions and `rewards` sums over ticks.
`deaths` counts the lives that the environment ended, and `lives` those plus
the ones that `max_life` cut. `returns` sums over `lives`. An info value has its sum in
`info/KEY` and its count in `count/KEY`.
"""


class Ledger:
    """Follows the life in each slot, and tallies by world and player."""

    def __init__(self, world: np.ndarray, players: int) -> None:
        self._shape = int(world[-1]) + 1, players
        self._first_cell = world * players
        self.age = np.zeros(len(world), np.int64)
        self.earned = np.zeros(len(world))
        self.finished = 0
        """Lives that ended since the last `take`."""
        self._tally: Tally = {}

    def step(self, player: np.ndarray, acted: np.ndarray, reward: np.ndarray) -> None:
        """Count one tick; all arrays are [slots]."""
        self.age += acted
        self.earned += reward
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
        self.age[slots], self.earned[slots] = 0, 0
        self.finished += len(slots)

    def take(self, player: np.ndarray, alive: np.ndarray) -> Tally:
        """The tally [worlds, players] since the last take, with the lives that go on."""
        cells = (self._first_cell + player)[alive]
        self._add("survivors", cells)
        self._add("survivor_returns", cells, self.earned[alive])
        tally, self._tally, self.finished = self._tally, {}, 0
        return {name: sums.reshape(self._shape) for name, sums in tally.items()}

    def _add(self, name: str, cells: np.ndarray, values: np.ndarray | None = None) -> None:
        sums = np.bincount(cells, values, self._shape[0] * self._shape[1])
        self._tally[name] = self._tally.get(name, 0.0) + sums


def add_up(parts: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
    """Sum dicts key by key, in the order given."""
    total: dict[Any, Any] = {}
    for part in parts:
        for key, value in part.items():
            total[key] = total[key] + value if key in total else value
    return total


def statistics(tally: Tally, config: Config, cells: Any = Ellipsis) -> dict[str, Any]:
    """Score, lifetime, return, counts and mean infos over `tally[name][cells]`."""
    sums = {name: float(values[cells].sum()) for name, values in tally.items()}
    steps, deaths, lives = (int(sums.get(name, 0)) for name in ("steps", "deaths", "lives"))
    result: dict[str, Any] = {
        "lifetime": steps / max(1, deaths),
        "return": sums["returns"] / lives if lives else None,
        "deaths": deaths,
        "agent_steps": steps,
    }
    for name, total in sums.items():
        if name.startswith("info/") and (count := sums["count/" + name.removeprefix("info/")]):
            result[name] = total / count
    return {"score": score_of(result, config), **result}


def score_of(result: dict[str, Any], config: Config) -> float | None:
    """The config's score for life statistics. A score function waits until a life has ended."""
    if config.score in ("lifetime", "return"):
        return result[config.score]
    function = import_object(config.score) if isinstance(config.score, str) else need(config.score)
    score = None if result["return"] is None else function(result)
    return None if score is None else float(score)
