"""Records the actions in slots as a rollout that is linked along lives."""

import operator
from typing import Any

import numpy as np

from forge.experience.returns import NOTHING, discounted_sums, leading_to
from forge.experience.rollout import Rollout
from forge.experience.teams import with_mates
from forge.kernels.jit import jit
from forge.models.policy import TEAM_KEY
from forge.spaces import Table

_OPENED = operator.itemgetter(
    "player", "place", "tick", "state", "earlier", "reward", "following", "closed"
)


class Recorder:
    """Keeps, for each slot of one group, its life's open row and its recurrent state."""

    def __init__(self, rollout: Rollout, global_slots: np.ndarray) -> None:
        """`global_slots` numbers its slots over all worlds."""
        self.rollout, self._global_slots, slots = rollout, global_slots, len(global_slots)
        self.open_row = np.full(slots, NOTHING)
        self.state = np.zeros((slots, rollout["state"].shape[1]), np.float32)
        self.earlier = np.zeros(slots, np.float32)
        self._carried: Rollout | None = None

    def begin(self) -> None:
        """After `finish`, start the next rollout with the rows that were carried over."""
        if self._carried is not None:
            self.rollout.size = 0
            self.rollout.extend(self._carried)
            self._carried = None

    def add(
        self, obs: Table, slots: np.ndarray, players: np.ndarray, tick: int
    ) -> tuple[slice, Table]:
        """Open a row for each slot, which closes the one before it in the same life.

        Gives the rows, and their observations.
        """
        rows, seen = self.rollout.observe(obs, slots)
        own = self.open_row, self._global_slots, self.state, self.earlier
        _open_rows(rows.start, slots, players, tick, *own, *_OPENED(self.rollout.columns))
        return rows, seen

    def credit(self, reward: np.ndarray) -> None:
        """Add each slot's reward [slots] to its life's last action."""
        _credit(reward, self.open_row, self.rollout.columns["reward"])

    def end(self, ended: np.ndarray) -> None:
        """End the lives that are flagged [slots]. Those with an open row were terminated."""
        _end_lives(ended, self.open_row, self.state, self.earlier, self.rollout.columns["closed"])

    def finish(
        self, gamma: float, whole_lives: bool, cut: np.ndarray, ends: slice, waiting: np.ndarray
    ) -> np.ndarray:
        """End a rollout. The lives in the slots `cut` got their last observations in rows `ends`.

        Open rows go on to the next rollout, with the `waiting` rows, whose new places it gives.
        With `whole_lives`, so does all that led to them.
        """
        rollout, is_open = self.rollout, self.open_row != NOTHING
        discounted_sums(rollout["reward"], rollout["earlier"], rollout["following"], gamma)
        self.earlier[cut] = rollout["earlier"][ends]
        carried = np.zeros(rollout.size, bool)
        carried[self.open_row[is_open]] = carried[waiting] = True
        if whole_lives:
            carried = leading_to(carried, rollout["following"])
        rows, following = np.flatnonzero(carried), rollout["following"][carried]
        rows = np.union1d(rows, following[following != NOTHING])
        if TEAM_KEY in rollout.obs:
            rows = with_mates(rollout, rows)
        self._carried = rollout.select(rows)
        # The others come along as next observations or as mates, and are not learned from again.
        others = ~carried[rows]
        self._carried["closed"][others], self._carried["following"][others] = False, NOTHING
        self.open_row[is_open] = np.searchsorted(rows, self.open_row[is_open])
        rollout["closed"][rows[~others]] = False
        return np.searchsorted(rows, waiting)

    def forget(self) -> None:
        """Drop all rows, for ticks that nobody learns from."""
        self.rollout.size = 0
        self.open_row[:] = NOTHING

    def clear(self) -> None:
        """Free the finished rows."""
        rows = self.rollout.size
        self.begin()
        self.rollout.reserve(rows + rows // 4)

    def get_state(self) -> dict[str, Any]:
        rollout = self._carried or self.rollout.select(np.arange(self.rollout.size))
        arrays = self.open_row, self.state, self.earlier
        return {"rollout": rollout.export(), "slots": [array.copy() for array in arrays]}

    def set_state(self, state: dict[str, Any]) -> None:
        self.rollout.restore(state["rollout"])
        self._carried = None
        self.open_row[:], self.state[:], self.earlier[:] = state["slots"]


def held_back(
    recorders: dict[int, Recorder], dead: dict[int, np.ndarray], learns: np.ndarray, by: str | None
) -> dict[int, np.ndarray]:
    """By group, the rows that wait: the `dead`, then those that share a joint tick with a row that
    is open or dead. Learned from in parts, a joint tick would show who dies or rests as absent.
    """
    if by is None:
        return dead
    unfinished, held = [], {}
    for group, recorder in recorders.items():
        rollout, open_rows = recorder.rollout, recorder.open_row[recorder.open_row != NOTHING]
        rows = np.concatenate([dead[group], open_rows[learns[rollout["player"][open_rows]]]])
        unfinished.append(rollout.joint_ticks(by, rows))
    for group, recorder in recorders.items():
        rollout = recorder.rollout
        rows = np.flatnonzero(rollout["closed"] & learns[rollout["player"]])
        waits = np.isin(rollout.joint_ticks(by, rows), np.concatenate(unfinished))
        held[group] = np.concatenate([dead[group], rows[waits]])
    return held


@jit
def _open_rows(
    first: int,
    slots: np.ndarray,
    players: np.ndarray,
    now: int,
    open_row: np.ndarray,  # this and the next three are by slot
    global_slot: np.ndarray,
    slot_state: np.ndarray,
    slot_earlier: np.ndarray,
    player: np.ndarray,  # the rest are the rollout's `_OPENED` columns
    place: np.ndarray,
    tick: np.ndarray,
    state: np.ndarray,
    earlier: np.ndarray,
    reward: np.ndarray,
    following: np.ndarray,
    closed: np.ndarray,
) -> None:
    for index in range(len(slots)):
        row, slot = first + index, slots[index]
        player[row], place[row], tick[row] = players[index], global_slot[slot], now
        earlier[row], reward[row] = slot_earlier[slot], 0
        following[row], closed[row] = NOTHING, False
        for at in range(state.shape[1]):
            state[row, at] = slot_state[slot, at]
        if open_row[slot] != NOTHING:
            following[open_row[slot]], closed[open_row[slot]] = row, True
        open_row[slot] = row


@jit
def _credit(paid: np.ndarray, open_row: np.ndarray, reward: np.ndarray) -> None:
    for slot, row in enumerate(open_row):
        if row != NOTHING:
            reward[row] += paid[slot]


@jit
def _end_lives(
    ended: np.ndarray,
    open_row: np.ndarray,
    state: np.ndarray,
    earlier: np.ndarray,
    closed: np.ndarray,
) -> None:
    for slot, row in enumerate(open_row):
        if ended[slot]:
            if row != NOTHING:
                closed[row] = True
            open_row[slot], earlier[slot] = NOTHING, 0
            state[slot].fill(0)
