"""How copies of one foreign environment become an `Env`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from forge.envs.adapters import reach
from forge.envs.adapters.adapter import Adapter
from forge.envs.adapters.games.recognition import game_for, gym_interface
from forge.envs.adapters.games.vector import Rows, is_vector, parts_of
from forge.envs.adapters.reading import Reading
from forge.envs.adapters.roster import Roster, discover
from forge.envs.adapters.shortcuts import adapter_for
from forge.envs.adapters.vector_adapter import VectorAdapter
from forge.errors import EnvError


@dataclass(frozen=True)
class Wrapping:
    """What one copy showed. It is found once and sent to every process."""

    kind: str
    roster: Roster
    is_vector: bool
    worlds: int
    """In one copy."""
    render_modes: Any
    module: str
    """Of the game's class, inside any wrappers."""

    @classmethod
    def of(cls, env: Any, slots: int, reading: Reading) -> "Wrapping":
        if is_vector(env):
            games: list[Any] = Rows(env).games
            _refuse_repeats(parts_of(env))
        else:
            reading = replace(reading, interface=reading.interface or gym_interface(env, reading))
            games = [game_for(env, reading.interface)]
        roster = discover(games[0], slots, reading)
        modes, module = reach.metadata(env, "render_modes"), type(reach.core(env)).__module__
        return cls(games[0].kind, roster, is_vector(env), len(games), modes, module)

    def adapt(self, build: Callable[[], Any], worlds: int) -> Adapter:
        """That many worlds. `build` gives a new copy each time."""
        if not self.is_vector:
            games = [game_for(build(), self.roster.reading.interface) for _ in range(worlds)]
            _refuse_repeats([game.env for game in games])
            return adapter_for(games[0], self.roster, worlds)(games, self.roster)
        batches: list[Rows] = []
        while sum(len(rows.games) for rows in batches) < worlds:
            batches.append(Rows(build()))
        _refuse_repeats([part for rows in batches for part in parts_of(rows.env) or [rows.env]])
        return VectorAdapter(batches, worlds, self.roster)


def _refuse_repeats(envs: list[Any]) -> None:
    if len({id(reach.core(env)) for env in envs}) < len(envs):
        raise EnvError(
            "Several worlds are one and the same object, but each needs its own. "
            "Give a function that makes a new one at every call."
        )
