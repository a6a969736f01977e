"""A variant to copy: the survival world with a third need, salt. It keeps the default policy.

python -m forge.train --env projekt/salt.py:Salty
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from forge import Bar, Look, Scene
from forge.envs.survival import Survival
from forge.envs.survival.observe import observe as observe_survival
from forge.envs.survival.tick import tick as tick_survival
from forge.survival_layout import GRASS

FULL = 64
"""Ticks that an agent lasts on one lick."""


def tick(w: Any) -> None:
    for slot, body in enumerate(w.bodies):
        if w.alive[slot] and w.salt[slot] == 0:
            w.reward[slot], w.info.death_salt[slot] = w.death_reward, 1
            w.kill(slot)
        elif w.licks[body.row, body.column]:
            w.salt[slot] = FULL
    tick_survival(w)
    for slot, body in enumerate(w.bodies):
        w.salt[slot] = FULL if body.age == 0 else max(w.salt[slot] - 1, 0)


def observe(w: Any, slot: int) -> None:
    observe_survival(w, slot)
    if w.alive[slot]:
        w.window(w.obs.extra_tiles[slot, 0], w.licks, w.bodies[slot].row, w.bodies[slot].column)
        w.obs.extra_own[slot, 0] = w.salt[slot]


class Salty(Survival):
    """`lick_share` of the grass has a salt lick, which never runs out."""

    def __init__(self, worlds: int = 1, lick_share: float = 0.05, **settings: Any) -> None:
        super().__init__(worlds, **settings)
        self.lick_share = lick_share
        licks, salt = np.zeros(self.rules.shape, np.uint8), np.full(len(self.agents), FULL)
        self.declare(
            tick=tick, observe=observe, state={"licks": licks, "salt": salt}, infos=["death/salt"]
        )

    def more_observations(self) -> dict[str, spaces.Space]:
        return {
            "extra_tiles": spaces.Box(0, 1, (1, self.rules.view, self.rules.view), np.uint8),
            "extra_own": spaces.Box(0, FULL, (1,), np.int16),
        }

    def set_up(self, w: Any, rng: np.random.Generator) -> None:
        super().set_up(w, rng)
        grass = w.tiles[w.radius : -w.radius, w.radius : -w.radius] == GRASS
        w.licks[:] = grass & (rng.random(grass.shape) < self.lick_share)

    def scene(self, world: int = 0) -> Scene:
        scene, w = super().scene(world), self.inspect(world)
        for row, column in np.argwhere(w.licks):
            scene.thing(Look("salt lick", "#ffffff", "diamond", size=0.6), row, column)
        for agent, salt in enumerate(w.salt):
            scene.add_bar(agent, Bar("salt", salt, FULL, "#ffffff"))
        return scene
