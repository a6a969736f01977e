"""The worlds of vector environments as one `Env`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forge.envs.adapters import reach
from forge.envs.adapters.adapter import Adapter
from forge.envs.adapters.games.vector import RowGame, Rows
from forge.envs.adapters.roster import Roster
from forge.errors import EnvError
from forge.spaces import Table


class VectorAdapter(Adapter):
    """Steps each vector environment with one call. Worlds past the number wanted play unseen."""

    def __init__(self, build: Callable[[], Any], worlds: int, roster: Roster) -> None:
        self._games_of: dict[Rows, list[RowGame]] = {}
        self._all_games: list[RowGame] = []
        while len(self._all_games) < worlds:
            rows = Rows(build())
            if any(rows.env is other.env for other in self._games_of):
                raise EnvError(
                    "The function gives the same vector environment each time, but every batch "
                    "needs its own. Have it make a new one."
                )
            self._games_of[rows] = rows.games()
            self._all_games += self._games_of[rows]
        for game in self._all_games:
            game.reading = roster.reading
        super().__init__(self._all_games[:worlds], roster)

    def reset(self, seed: int) -> None:
        for rows in self._games_of:
            rows.needs_reset = True
        super().reset(seed)

    def play(self, actions: Sequence[Table]) -> None:
        moves = iter(self.moves(actions))
        for rows, games in self._games_of.items():
            rows.step([action for game in games for action in game.actions(next(moves, {}))])
        for world, game in enumerate(self.games):
            self.take(world, game.advance({}))

    def global_state(self) -> None:
        return None

    def final_global_state(self) -> None:
        return None

    def render(self, world: int = 0) -> np.ndarray | None:
        return reach.picture(self.envs[world], self._all_games[world].first)

    def call(self, method: str, /, *args: object, **kwargs: object) -> list[object]:
        results: list[object] = []
        for rows in self._games_of:
            core = reach.core(rows.env)
            if reach.find(rows.env, method) is None and hasattr(core, "call"):
                results += core.call(method, *args, **kwargs)
            else:
                results.append(reach.method(rows.env, method)(*args, **kwargs))
        return results[: self.worlds]

    @property
    def why_not_saved(self) -> str:
        return "The worlds of a vector environment cannot be saved one by one."
