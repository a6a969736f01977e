"""The worlds of vector environments as one `Env`."""

from collections.abc import Sequence

import numpy as np

from forge.envs.adapters import reach
from forge.envs.adapters.adapter import Adapter
from forge.envs.adapters.games.vector import RowGame, Rows
from forge.envs.adapters.roster import Roster
from forge.spaces import Table


class VectorAdapter(Adapter):
    """Steps each vector environment with one call. Worlds past the number wanted play unseen."""

    games: list[RowGame]  # type: ignore[assignment]

    def __init__(self, batches: Sequence[Rows], worlds: int, roster: Roster) -> None:
        self._batches = batches
        games = [game for rows in batches for game in rows.games]
        for game in games:
            game.reading = roster.reading
        super().__init__(games[:worlds], roster)

    def reset(self, seed: int) -> None:
        for rows in self._batches:
            rows.needs_reset = True
        super().reset(seed)

    def play(self, actions: Sequence[Table]) -> None:
        moves = iter(self.moves(actions))
        for rows in self._batches:
            rows.step([action for game in rows.games for action in game.actions(next(moves, {}))])
        for world, game in enumerate(self.games):
            self.take(world, game.advance({}))

    def global_state(self) -> None:
        return None

    def final_global_state(self) -> None:
        return None

    def render(self, world: int = 0) -> np.ndarray | None:
        return reach.picture(self.envs[world], self.games[world].first)

    def before_restart(self, world: int) -> None:
        game = self.games[world]
        if game.rows.waiting[game.first]:  # or else the vector environment has restarted it
            super().before_restart(world)

    def call(self, method: str, /, *args: object, **kwargs: object) -> list[object]:
        results: list[object] = []
        for rows in self._batches:
            core = reach.core(rows.env)
            if reach.find(rows.env, method) is None and hasattr(core, "call"):
                results += core.call(method, *args, **kwargs)
            else:
                results.append(reach.method(rows.env, method)(*args, **kwargs))
        return results[: self.worlds]

    @property
    def why_not_saved(self) -> str:
        return "The worlds of a vector environment cannot be saved one by one."
