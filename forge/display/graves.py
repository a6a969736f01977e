"""Remembers the last death in each slot, since a live page may not get the frame it was in."""

import numpy as np

from forge.envs.base import Env
from forge.spaces import Table

_CAUSE = "death/"
_LAST_SEEN = ("life", "age", "health", "food", "water")


class Graves:
    """For a world with tiles. `grave_cause` indexes `causes`, and is -1 where none was given."""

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
