"""The transitions of one group of agents, in the order they were played."""

from typing import Any

import numpy as np

from forge.experience.returns import NOTHING
from forge.models.policy import TEAM_KEY
from forge.spaces import ActionLayout, Table

_JOINED = np.iinfo(np.int64).min
"""The first of the team ids that `extend` gives out. No tick has one of them."""


class Rollout:
    """The experience of one group of agents: a table with a row per action, linked along lives.

    `obs` holds what was seen, in its first `size` rows, and `rollout[name]` these columns:

    - `mask`, `state`, `choices`, `draws`, `log_prob`, `value`, `player`: as at the time of acting
    - `tick`: counted from the start of the realm
    - `place`: the slot, counted over all worlds. It gives `world`, `slot`, `team` and `side`.
    - `reward`: all that came before the life's next action
    - `earlier`: the life's discounted rewards before this row, for return scaling
    - `following`: the life's next row, or `NOTHING` (-1)
    - `advantage`: for `Algorithm.keep` to fill
    - `closed`: whether `reward` and `following` are final

    A last observation, after a truncation or at the end of a rollout, is a row that never closes.
    Its value bootstraps the row before. Nothing is padded, and a row stores nothing about its
    neighbours that does not follow from its place, tick and link.
    """

    def __init__(
        self, obs: Table, columns: Table, group: int, teams: np.ndarray, sides: np.ndarray
    ) -> None:
        """`teams` and `sides` have those of each slot of one world."""
        self.obs, self.columns = obs, columns
        """Both have room for rows past `size`."""
        self.group, self.teams, self.sides = group, teams, sides
        self.size = len(columns["reward"])

    @classmethod
    def empty(cls, like: Table, actions: ActionLayout, state_size: int, *who: Any) -> "Rollout":
        """No rows yet, for observations shaped like `like`. `who` is the group, teams and sides."""
        columns: Table = {
            "mask": np.empty((0, actions.logits), bool),
            "state": np.empty((0, state_size), np.float32),
            "choices": np.empty((0, len(actions.branches)), np.int64),
            "draws": np.empty((0, actions.dimensions), np.float32),
            "place": np.empty(0, np.int32),
            "tick": np.empty(0, np.int32),
            "player": np.empty(0, np.int16),
            "following": np.empty(0, np.int64),
            "closed": np.empty(0, bool),
        }
        for column in "log_prob", "value", "reward", "earlier", "advantage":
            columns[column] = np.empty(0, np.float32)
        return cls({key: array[:0].copy() for key, array in like.items()}, columns, *who)

    def __getitem__(self, column: str) -> np.ndarray:
        if column in self.columns:
            return self.columns[column][: self.size]
        world, slot = np.divmod(self["place"], len(self.teams))
        if column in ("team", "side"):
            return (self.teams if column == "team" else self.sides)[slot]
        return {"world": world, "slot": slot}[column]

    def units(self, by: str | None, rows: np.ndarray) -> np.ndarray:
        """Numbers [N], equal for the rows of one "side" or "world", or else of one slot."""
        world, slot = np.divmod(self["place"][rows].astype(np.int64), len(self.sides))
        within = {"side": self.sides[slot], "world": 0, None: slot}[by]
        return world * len(self.sides) + within

    def joint_ticks(self, by: str | None, rows: np.ndarray) -> np.ndarray:
        """Numbers [N] that rise with the tick, and are equal for the rows of one unit and tick."""
        return (self.units(by, rows) << 32) + self["tick"][rows]

    def like(self, obs: Table, columns: Table) -> "Rollout":
        """A rollout of the same agents with other rows."""
        return Rollout(obs, columns, self.group, self.teams, self.sides)

    def observe(self, obs: Table, slots: np.ndarray) -> tuple[slice, Table]:
        """Add rows for a copy of `obs[slots]`, and give them with it. Their columns are stale."""
        rows = self._grow(len(slots))
        # "clip" writes straight into `out`; the default goes through a buffer.
        return rows, {k: obs[k].take(slots, 0, one[rows], "clip") for k, one in self.obs.items()}

    def extend(self, other: "Rollout") -> None:
        """Add a copy of another rollout's rows."""
        rows = self._grow(other.size)
        for ours, theirs in (self.obs, other.obs), (self.columns, other.columns):
            for key, array in ours.items():
                array[rows] = theirs[key][: other.size]
        following = self["following"][rows]
        following[following != NOTHING] += rows.start
        if TEAM_KEY in self.obs:  # a row that was carried over is in two rollouts, with its mates
            self.obs[TEAM_KEY][rows] = _JOINED + rows.start + numbered(self.obs[TEAM_KEY][rows])

    def select(self, rows: np.ndarray) -> "Rollout":
        """A copy of ascending `rows`, which include every row that follows one of them."""
        chosen = self.like(take(self.obs, rows), take(self.columns, rows))
        linked = chosen["following"] != NOTHING
        chosen["following"][linked] = np.searchsorted(rows, chosen["following"][linked])
        return chosen

    def export(self) -> list[Table]:
        """Views of its observations and its columns, for a checkpoint."""
        return [take(table, slice(self.size)) for table in (self.obs, self.columns)]

    def restore(self, saved: list[Table]) -> None:
        """Hold the rows that `export` gave, and no others."""
        self.size = 0
        self.extend(self.like(*saved))

    def _grow(self, count: int) -> slice:
        rows = slice(self.size, self.size + count)
        if rows.stop > len(self.columns["reward"]):
            self.reserve(2 * rows.stop)
        self.size = rows.stop
        return rows

    def reserve(self, capacity: int) -> None:
        """Move to arrays of this many rows. Rows that are never written cost no memory."""
        for table in self.obs, self.columns:
            for key, array in table.items():
                table[key] = np.zeros((max(capacity, self.size), *array.shape[1:]), array.dtype)
                table[key][: self.size] = array[: self.size]


def take(table: Table, rows: np.ndarray | slice) -> Table:
    """Some rows of every array: views for a slice, copies for indices."""
    if isinstance(rows, slice):
        return {key: array[rows] for key, array in table.items()}
    return {key: array.take(rows, 0) for key, array in table.items()}


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Numbers from 0 [N], equal for the rows that agree in all of the `columns` [N]."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, own = np.unique(column, return_inverse=True)
        numbers = np.unique(numbers * len(values) + own, return_inverse=True)[1]
    return numbers
