"""What the viewer knows of the life in each of one world's slots, and of the last that died."""

from typing import Any

import numpy as np

from forge.envs.base import Env, endings, ends_episode
from forge.envs.scenes.scene import Scene

_CAUSE = "death/"
_MOURNING = 32
"""Ticks for which a grave stays in a world that never resets. A live page may miss so many."""


def is_a_turn(env: Env) -> bool:
    """Whether only some of world 0's living act next, as in a game of turns."""
    alive, acts = env.alive[: len(env.agents)], env.acts[: len(env.agents)]
    return bool((alive & acts).any() and (alive & ~acts).any())


class Lives:
    """The lives in world 0. After a tick, call `add_outcome` and then `look`.

    All arrays are [agents]. Between the two calls they tell of the lives that played the tick.
    """

    def __init__(self, env: Env, population: np.ndarray, are_newborn: bool) -> None:
        size = len(env.agents)
        self.age, self.reward, self.earned = np.zeros((3, size))
        """A reward includes the side's in full."""
        self.is_whole = np.full(size, are_newborn)
        """Whether the life was watched from its birth."""
        self.alive, self.ended = env.alive[:size].copy(), np.zeros(size, bool)
        self.action = [""] * size
        self.graves: dict[int, dict[str, Any]] = {}
        """The last death in each slot."""
        self.look(env, population)

    def add_outcome(self, env: Env) -> bool:
        """Count the last tick's rewards and ends. Gives whether it ended the episode."""
        size = len(self.alive)
        self.ended = endings(env, self._all_alive, self._all_lives)[0][:size]
        self.age += self.acts
        is_paid = self.alive | (not env.persistent)
        self.reward = np.where(is_paid, env.reward[:size] + env.side_reward[:size], 0.0)
        self.earned += self.reward
        return ends_episode(env, self.alive, self.ended)

    def bury(self, env: Env, tick: int, before: Scene | None) -> None:
        """Give the lives that ended a grave, as they were in the scene `before` their last tick."""
        if env.persistent:
            self.graves = {
                s: one for s, one in self.graves.items() if tick - one["tick"] < _MOURNING
            }
        causes = {key: env.infos[key] for key in env.infos if key.startswith(_CAUSE)}
        for slot in np.flatnonzero(self.ended).tolist():
            mark = before.agents.get(slot) if before else None
            cause = next((key for key, told in causes.items() if told[slot] > 0), "")
            self.graves[slot] = {
                "life": int(self.life[slot]),
                "tick": tick,
                "age": int(self.age[slot]) if self.is_whole[slot] else None,
                "cause": cause.removeprefix(_CAUSE),
                "place": mark and mark.place,
                "bars": {bar.name: bar.value for bar in (mark.bars if mark else ())},
            }

    def describe(self) -> dict[str, Any]:
        """For a frame. A life that was joined halfway has NaN as its age and its return."""
        names = "renamed", "population", "alive", "life", "action", "reward", "graves"
        age, earned = np.where(self.is_whole, [self.age, self.earned], np.nan)
        return {name: getattr(self, name).copy() for name in names} | {"age": age, "earned": earned}

    def end_episode(self) -> None:
        """Forget the dead, and what they earned."""
        self.graves, self.earned[:] = {}, 0

    def look(self, env: Env, population: np.ndarray) -> None:
        """Take the lives that hold the slots now. `population` [slots] has their table's rows."""
        size = len(self.alive)
        born = env.alive[:size] & (self.ended | ~self.alive)
        self.age[born], self.reward[born], self.earned[born], self.is_whole[born] = 0, 0, 0, True
        for slot in np.flatnonzero(born):
            self.action[slot] = ""
        self._all_alive, self._all_lives = env.alive.copy(), env.life.copy()
        self.alive, self.life = self._all_alive[:size], self._all_lives[:size]
        self.acts, self.population = env.acts[:size] & self.alive, population[:size].copy()
        names = {slot: str(env.agent_name(slot)) for slot in range(size)}
        self.renamed = {slot: name for slot, name in names.items() if name != str(env.agents[slot])}
