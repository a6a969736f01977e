"""Adds up, tile by tile, what the agents of one world did."""

import numpy as np

from forge.spaces import Table
from forge.survival_layout import STYLES


class Survey:
    """Fed with snapshots of consecutive ticks.

    visits   [populations, height, width]   agents seen on each tile
    attacks  [styles, side, side]           hits by the target's offset, the attacker in the centre
    """

    def __init__(self, populations: int, tiles: np.ndarray, reach: int) -> None:
        self.tiles, self._reach = tiles, reach
        self.visits = np.zeros((populations, *tiles.shape), np.int64)
        self.attacks = np.zeros((len(STYLES) - 1, 2 * reach + 1, 2 * reach + 1), np.int64)
        self._value_sums, self._valued = np.zeros((2, *tiles.shape))
        self._before: Table | None = None

    def add(self, snapshot: Table, population: np.ndarray, values: np.ndarray) -> None:
        """`population` and `values` are [agents]; a script's value is NaN."""
        alive, row, column = snapshot["alive"], snapshot["row"], snapshot["column"]
        np.add.at(self.visits, (population[alive], row[alive], column[alive]), 1)
        valued = alive & np.isfinite(values)
        np.add.at(self._value_sums, (row[valued], column[valued]), values[valued])
        np.add.at(self._valued, (row[valued], column[valued]), 1)
        if self._before is not None:
            # Attacks land before the moves, so from the places of the tick before.
            attackers = np.flatnonzero(snapshot["attack_target"] >= 0)
            targets = snapshot["attack_target"][attackers]
            down, right = (
                self._before[key][targets] - self._before[key][attackers] + self._reach
                for key in ("row", "column")
            )
            np.add.at(self.attacks, (snapshot["attack_style"][attackers] - 1, down, right), 1)
        self._before = snapshot

    @property
    def mean_value(self) -> np.ndarray:
        """The mean value of the agents on each tile, NaN where none stood: [height, width]."""
        return self._value_sums / np.where(self._valued, self._valued, np.nan)
