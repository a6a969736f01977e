"""Small worlds drawn as text, with agents placed by hand through `set_state`."""

import numpy as np
import pytest

from forge.envs.survival import Survival
from forge.envs.survival.tick import AGENT_FIELDS

LEGEND = ".Fs~#!"  # grass, forest, scrub, water, stone, lava
ADULT = {"age": 20, "health": 10, "food": 32, "water": 32, "alive": 1}


class Scene(Survival):
    """Each agent is a dict of `AGENT_FIELDS`. Nobody is born, and by default nothing regrows."""

    def __init__(self, drawing, *agents, seed=0, worlds=1, populations=1, **settings):
        tiles = [[LEGEND.index(tile) for tile in row] for row in drawing.split()]
        settings = {"regrowth": 0, "map": tiles, **settings}
        super().__init__(worlds, len(agents), populations, **settings)
        self.reset(seed)
        rows = [[{**ADULT, **agent}.get(name, 0) for name in AGENT_FIELDS] for agent in agents]
        for world in range(worlds):
            state = self.get_state(world)
            state["agents"][:] = rows
            state["counters"][2] = 0  # the cap
            self.set_state(world, state)

    def play(self, *actions):
        """Step every world with one action per agent, and give the first world's snapshot."""
        self.step([{"action": np.array(actions * self.worlds)}])
        return {key: array.tolist() for key, array in self.snapshot(0).items()}


@pytest.fixture(scope="session")
def scene():
    return Scene


@pytest.fixture(scope="session")
def legal_actions():
    def draw(env, rng):
        scores = (1 + rng.random(env.masks[0].shape)) * env.masks[0]
        branches = np.split(scores, np.cumsum(env.action_layouts[0].branches)[:-1], axis=1)
        choices = np.stack([branch.argmax(axis=1) for branch in branches], axis=1)
        return [{"action": choices if env.combat else choices[:, 0]}]

    return draw
