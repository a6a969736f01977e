"""Frozen play on unseen seeds: the base of evaluation, tournaments, the viewer and planning."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from forge.cluster.closing import Closing
from forge.config import Config
from forge.envs.base import Env
from forge.experience.life_stats import LifeStats
from forge.play.lineup import Lineup
from forge.play.own_act import GuestSword, acting_state
from forge.populations.mapping import seating
from forge.populations.players import Player
from forge.seeds import unseen_seed
from forge.trinity.god import God, Steer
from forge.trinity.sword import Sword
from forge.trinity.trinity import role_of, trinity_of


class Match(Closing):
    """Players in an environment, in this process, with no learning.

    It resets `env` and closes it at the end. `mapping` [slots] indexes `players`. With
    `own_roles`, the config's God and Sword play, as they did in training. With `by_side`, the
    statistics include those that are [worlds, sides].
    """

    def __init__(
        self,
        config: Config,
        env: Env,
        players: Sequence[Player],
        mapping: np.ndarray,
        seed: int = 0,
        own_roles: bool = False,
        by_side: bool = False,
    ) -> None:
        self.env, self.players, self._mapping = env, players, mapping.copy()
        # Lives are not cut, and rewards are not shared.
        config = config.replace(
            device="cpu", precision="float32", topology="native", max_life=None, team_reward=0.0
        )
        god, sword = God, GuestSword
        if own_roles:
            god, sword = (role_of(trinity_of(config), role) for role in ("god", "sword"))
        env.reset(unseen_seed(seed))
        self._god = god(config, env, players, self._mapping, sword, unseen_seed(seed))
        self._god.life_counter.count_sides([player.learns for player in players], by_side)
        if own_roles and (state := acting_state(players)):
            self._god.swords.call(Sword.set_own_state, {"own": state})

    @classmethod
    def of(cls, lineup: Lineup, env: Env, seed: int) -> Self:
        """A run's players in their own seats, with the run's own roles."""
        mapping = seating(lineup.seats, env)
        return cls(lineup.config, env, lineup.players, mapping, seed, own_roles=True, by_side=True)

    def close(self) -> None:
        self._god.swords.close()
        self.env.close()

    @property
    def player(self) -> np.ndarray:
        """Who plays the life in each slot, [slots]."""
        return self._god.view_slots().player

    def tick(self, deterministic: bool = False, steer: Steer | None = None) -> None:
        """Play one tick. `steer` may edit the actions before the environment gets them."""
        self._god.play_tick(False, deterministic, steer)

    def reseat(self, mapping: np.ndarray) -> None:
        """Give the lives that have not been seen yet, and all later ones, these players [slots]."""
        self._mapping[:] = mapping

    def take_stats(self) -> LifeStats:
        """What lives did since the last take, [worlds, players]."""
        return self._god.take_life_stats()

    def inspect(self) -> tuple[np.ndarray, np.ndarray]:
        """Values [slots] and action probabilities [slots, logits], as `God.inspect_slots`."""
        return self._god.inspect_slots()

    def get_state(self) -> dict[str, Any]:
        """The worlds, with the players' generators and recurrent states."""
        worlds = [self.env.get_state(world) for world in range(self.env.worlds)]
        return {"worlds": worlds, "god": self._god.get_full_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        for world, saved in enumerate(state["worlds"]):
            self.env.set_state(world, saved)
        self._god.set_full_state(state["god"])
