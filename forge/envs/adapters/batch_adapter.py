"""The worlds of vector environments as one `Env`."""

from collections.abc import Iterable, Sequence

import numpy as np

from forge.envs.adapters import reach
from forge.envs.adapters.adapter import Adapter, Moves
from forge.envs.adapters.games.game import Report
from forge.envs.adapters.games.vector import Batch
from forge.envs.adapters.roster import Roster
from forge.envs.adapters.snapshots import layers


class BatchAdapter(Adapter):
    """Steps each batch with one call. Worlds past the number wanted play on, unseen."""

    def __init__(self, batches: Sequence[Batch], worlds: int, roster: Roster) -> None:
        self._games_of = {batch: batch.games() for batch in batches}
        self._rows = [game for games in self._games_of.values() for game in games]
        super().__init__(self._rows[:worlds], roster)
        for unseen in self._rows[worlds:]:
            roster.instruct(unseen)

    def reset(self, seed: int) -> None:
        for batch in self._games_of:
            batch.needs_reset = True
        super().reset(seed)

    def global_state(self) -> None:
        return None

    def final_global_state(self) -> None:
        return None

    def render(self, world: int = 0) -> np.ndarray | None:
        return reach.picture(self._rows[world].env, self._rows[world].first)

    def call(self, method: str, *args: object, **kwargs: object) -> list[object]:
        results: list[object] = []
        for batch in self._games_of:
            inner = layers(batch.env)[-1]
            if reach.find(batch.env, method) is None and hasattr(inner, "call"):
                results += inner.call(method, *args, **kwargs)
            else:
                results.append(reach.method(batch.env, method)(*args, **kwargs))
        return results[: self.worlds]

    @property
    def why_not_saved(self) -> str:
        return "The worlds of a vector environment cannot be saved one by one."

    def advance(self, moves: list[Moves]) -> Iterable[Report]:
        each = iter(moves)
        for batch, games in self._games_of.items():
            batch.step([action for game in games for action in game.actions(next(each, {}))])
        return super().advance(moves)
