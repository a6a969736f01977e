"""The transitions of one group of agents, in the order they were played."""

import numpy as np

from forge.learn.returns import NOTHING
from forge.spaces import ActionLayout, Table


class Rollout:
    """A growing table with one row per action, linked along lives. Nothing is padded.

    `obs` holds what was seen, and `rollout[name]` these columns:
        mask, state, choices, draws, log_prob, value, player    as at the time of acting
        reward      all that came before the life's next action
        earlier     the life's discounted rewards before this row, for return scaling
        following   the life's next row, or NOTHING
        advantage   once the rollout is finished
        closed      whether reward and following are final
    A last observation, after a truncation or at the end of a segment, is a row that never closes.
    """

    def __init__(self, obs: Table, columns: Table) -> None:
        self.obs, self._columns = obs, columns
        self.size = len(columns["reward"])

    @classmethod
    def empty(cls, like: Table, actions: ActionLayout, state_size: int) -> "Rollout":
        """No rows yet, for observations shaped like `like`."""
        columns: Table = {
            "mask": np.empty((0, actions.logits), bool),
            "state": np.empty((0, state_size), np.float32),
            "choices": np.empty((0, len(actions.branches)), np.int64),
            "draws": np.empty((0, actions.dimensions), np.float32),
            "player": np.empty(0, np.int16),
            "following": np.empty(0, np.int64),
            "closed": np.empty(0, bool),
        }
        for column in "log_prob", "value", "reward", "earlier", "advantage":
            columns[column] = np.empty(0, np.float32)
        return cls({key: array[:0].copy() for key, array in like.items()}, columns)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column][: self.size]

    def observe(self, obs: Table, slots: np.ndarray) -> slice:
        """Add open rows that hold a copy of `obs[slots]`."""
        rows = self._grow(len(slots))
        for key, stored in self.obs.items():
            # "clip" writes straight into `out`; the default goes through a buffer.
            obs[key].take(slots, 0, stored[rows], "clip")
        for column, start in ("reward", 0), ("earlier", 0), ("following", NOTHING), ("closed", 0):
            self._columns[column][rows] = start
        return rows

    def extend(self, other: "Rollout") -> None:
        """Add a copy of another rollout's rows."""
        rows = self._grow(other.size)
        for ours, theirs in (self.obs, other.obs), (self._columns, other._columns):
            for key, array in ours.items():
                array[rows] = theirs[key][: other.size]
        following = self["following"][rows]
        following[following != NOTHING] += rows.start

    def select(self, rows: np.ndarray) -> "Rollout":
        """A copy of ascending `rows`, which include every row that follows one of them."""
        chosen = Rollout(take(self.obs, rows), take(self._columns, rows))
        linked = chosen["following"] != NOTHING
        chosen["following"][linked] = np.searchsorted(rows, chosen["following"][linked])
        return chosen

    def export(self) -> list[Table]:
        """Arguments that rebuild it. They are views."""
        return [take(table, slice(self.size)) for table in (self.obs, self._columns)]

    def _grow(self, count: int) -> slice:
        rows = slice(self.size, self.size + count)
        if rows.stop > len(self._columns["reward"]):
            self.reserve(2 * rows.stop)
        self.size = rows.stop
        return rows

    def reserve(self, capacity: int) -> None:
        """Move to arrays of this many rows. Rows that are never written cost no memory."""
        for table in self.obs, self._columns:
            for key, array in table.items():
                table[key] = np.zeros((max(capacity, self.size), *array.shape[1:]), array.dtype)
                table[key][: self.size] = array[: self.size]


def take(table: Table, rows: np.ndarray | slice) -> Table:
    """Some rows of every array: views for a slice, copies for indices."""
    if isinstance(rows, slice):
        return {key: array[rows] for key, array in table.items()}
    return {key: array.take(rows, 0) for key, array in table.items()}
