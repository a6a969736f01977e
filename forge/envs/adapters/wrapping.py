"""How copies of one foreign environment become an `Env`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from forge.envs.adapters import reach
from forge.envs.adapters.adapter import Adapter
from forge.envs.adapters.batch_adapter import BatchAdapter
from forge.envs.adapters.games.game import Game
from forge.envs.adapters.games.recognition import recognise
from forge.envs.adapters.games.vector import Batch, is_vector
from forge.envs.adapters.reading import Reading
from forge.envs.adapters.roster import Roster, discover
from forge.envs.adapters.shortcuts import adapter_for
from forge.envs.adapters.snapshots import layers
from forge.errors import EnvError


@dataclass(frozen=True)
class Wrapping:
    """What a trial of one copy showed. It is found once and sent to every process."""

    kind: str
    roster: Roster
    game: Callable[[Any], Game] | None
    """None for a vector environment."""
    worlds: int
    """In one copy."""
    render_modes: Any
    module: str
    """Of the game's class, inside any wrappers."""

    @classmethod
    def of(cls, env: Any, slots: int, reading: Reading) -> "Wrapping":
        make_game = None if is_vector(env) else recognise(env)
        games = [make_game(env)] if make_game else Batch(env).games()
        roster = discover(games[0], slots, reading)
        modes = reach.metadata(env, "render_modes")
        return cls(
            games[0].kind, roster, make_game, len(games), modes, type(layers(env)[-1]).__module__
        )

    def adapt(self, build: Callable[[], Any], worlds: int) -> Adapter:
        """`build` gives a new copy each time."""
        if self.game:
            games = [self.game(build()) for _ in range(worlds)]
            return adapter_for(games[0], self.roster, worlds)(games, self.roster)
        batches: list[Batch] = []
        while sum(batch.rows // batch.width for batch in batches) < worlds:
            batches.append(Batch(build()))
            if len({id(batch.env) for batch in batches}) < len(batches):
                raise EnvError(
                    "The function gives the same vector environment each time, but every batch "
                    "needs its own. Have it make a new one."
                )
        return BatchAdapter(batches, worlds, self.roster)
