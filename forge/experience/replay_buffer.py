"""The replay buffer: a bounded memory of one population's past rollouts."""

import math
from typing import Any

import numpy as np

from forge.experience.returns import NOTHING
from forge.experience.rollout import Rollout, numbered, take
from forge.models.model import Model
from forge.models.policy import TEAM_KEY
from forge.spaces import Table

_FIXED_COLUMNS_BYTES = 40


class ReplayBuffer:
    """A ring of rows, which come and go in pieces.

    A piece is all that one slot did in one rollout, or with `by_team` one team in one world. No
    link along a life leaves its piece, so a sample of pieces is a `Rollout` like any other.
    """

    def __init__(self, capacity: int, by_team: bool) -> None:
        """It holds `capacity` rows, or the last rollout if that is larger."""
        self._capacity, self._by_team = capacity, by_team
        self._length = capacity
        self._tables: list[Table] = []
        """Observations and columns. `following` is a distance here, and 0 for NOTHING."""
        self._edges = np.zeros(1, np.int64)
        """Where the pieces start and the last one stops, counted over all rows ever added."""
        self._group, self._teams = 0, np.empty(0, np.int64)

    def __len__(self) -> int:
        return int(self._edges[-1] - self._edges[0])

    def add(self, rollout: Rollout, rows: np.ndarray) -> None:
        """Copy some `rows`, which are whole lives of a finished rollout. The oldest pieces go."""
        if not np.array_equal(rollout.teams, self._teams):  # resumed in a world with other agents
            self._edges = self._edges[-1:]
        self._group, self._teams = int(rollout.group), rollout.teams
        world, slot = np.divmod(rollout["place"][rows], len(self._teams))
        owner = world * len(self._teams) + (self._teams[slot] if self._by_team else slot)
        order = owner.argsort(kind="stable")
        rows, here = rows[order], np.arange(len(rows))
        moved_to = np.zeros(rollout.size, np.int64)
        moved_to[rows] = here

        obs, columns = (take(table, rows) for table in rollout.export())
        after = columns["following"]
        columns["following"] = np.where(after == NOTHING, 0, moved_to[after] - here)
        columns["place"][:] = slot[order]
        if len(rows) > self._length:  # nothing older is kept, so the ring can start again
            self._tables, self._edges, self._length = [], self._edges[-1:], len(rows)
        lengths = np.unique(owner, return_counts=True)[1]
        self._append([obs, columns], lengths, max(self._capacity, len(rows)))

    def sample(self, rows: float, generator: np.random.Generator) -> Rollout:
        """A copy of about so many rows, in distinct pieces. Each piece counts as a `world`."""
        held = len(self._edges) - 1
        pieces = generator.choice(held, min(held, math.ceil(rows * held / len(self))), False)
        (obs, columns), lengths = self._gather(pieces)
        distance = columns["following"]
        columns["following"] = np.where(distance, np.arange(len(distance)) + distance, NOTHING)
        piece = np.repeat(np.arange(len(pieces)), lengths)
        columns["place"] += piece * len(self._teams)
        if TEAM_KEY in obs:  # ticks start again after an inexact resume
            obs[TEAM_KEY] = numbered(piece, obs[TEAM_KEY])
        return Rollout(obs, columns, self._group, self._teams)

    def get_state(self) -> dict[str, Any]:
        tables, lengths = self._gather(np.arange(len(self._edges) - 1))
        return {
            "tables": tables,
            "lengths": lengths,
            "teams": self._teams,
            "by_team": self._by_team,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Hold the saved pieces, or as many of the newest as fit."""
        self._tables, self._edges = [], np.zeros(1, np.int64)
        if state["by_team"] == self._by_team and state["tables"]:
            self._teams = state["teams"]
            self._append(state["tables"], state["lengths"], self._capacity)

    def _append(self, tables: list[Table], lengths: np.ndarray, most: int) -> None:
        """Write pieces, and keep the newest that have `most` rows together."""
        if not self._tables:  # rows that are never written cost no memory
            self._tables = [
                {k: np.zeros((self._length, *v.shape[1:]), v.dtype) for k, v in table.items()}
                for table in tables
            ]
        start = self._edges[-1]
        edges = np.concatenate([self._edges, start + lengths.cumsum()])
        self._edges = edges[np.searchsorted(edges, edges[-1] - most) :]
        first = max(start, self._edges[0])
        ring_rows = np.arange(first, edges[-1]) % self._length
        for ours, theirs in zip(self._tables, tables, strict=True):
            for key, array in ours.items():
                array[ring_rows] = theirs[key][first - start :]

    def _gather(self, pieces: np.ndarray) -> tuple[list[Table], np.ndarray]:
        """The rows of some pieces, one piece after the other, and the pieces' lengths."""
        starts = self._edges[pieces]
        lengths = self._edges[pieces + 1] - starts
        rows = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
        return [take(table, rows % self._length) for table in self._tables], lengths


def team_ticks(sample: Rollout) -> np.ndarray:
    """Numbers from 0 [rows] for a sample by team, equal for the rows of one team at one tick.

    They rise along each life. Last observations are set apart from the actions of their tick,
    which may belong to the next episode.
    """
    tick = sample["world"].astype(np.int64) << 32 | sample["tick"]
    return np.unique(2 * tick + sample["closed"], return_inverse=True)[1]


def row_bytes(model: Model) -> int:
    """What one row of a model's population takes in a replay buffer."""
    spec, actions = model.spec, model.spec.actions
    seen = sum(array.nbytes for array in spec.observations.allocate(1).values())
    floats = spec.critic_size + model.state_size + actions.dimensions
    integers = len(actions.branches) + bool(spec.indices)
    return seen + 4 * floats + 8 * integers + actions.logits + _FIXED_COLUMNS_BYTES
