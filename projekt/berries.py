"""A world to copy: pickers race for berries, and one that steps into a pit is out.

python -m forge.train --env projekt/berries.py:Berries --seconds 10
"""

from typing import Any

import numpy as np
from gymnasium import spaces

import forge

MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
GRASS, PIT = forge.Look("grass", "#d3dfb2", "tile"), forge.Look("pit", "#38201f", "pool")
BERRY = forge.Look("berry", "#aa286e", "circle", size=0.5)


def free_cell(w: Any) -> tuple[int, int]:
    while True:
        row, column = w.randrange(w.size), w.randrange(w.size)
        if not w.pits[row, column]:
            return row, column


def reset(w: Any) -> None:
    w.berries[:] = w.pits[:] = 0
    for _ in range(w.size // 2):
        w.pits[free_cell(w)] = 1
    for _ in range(w.size):
        w.berries[free_cell(w)] = 1
    for agent in range(w.agents):
        w.row[agent], w.column[agent] = free_cell(w)


def tick(w: Any) -> None:
    w.shuffle(w.order)  # so that no agent always gets there first
    for agent in w.order:
        if not w.alive[agent]:
            continue
        down, right = MOVES[w.action[agent]]
        row = w.row[agent] = min(max(w.row[agent] + down, 0), w.size - 1)
        column = w.column[agent] = min(max(w.column[agent] + right, 0), w.size - 1)
        if w.pits[row, column]:
            w.kill(agent)
        elif w.berries[row, column]:
            w.reward[agent] = 1
            w.berries[row, column] = 0
            w.berries[free_cell(w)] = 1


def observe(w: Any, agent: int) -> None:
    w.window(w.obs[agent, 0], w.berries, w.row[agent], w.column[agent])
    w.window(w.obs[agent, 1], w.pits, w.row[agent], w.column[agent])


class Berries(forge.World):
    preset = forge.Preset(settings={"envs": 128, "horizon": 16, "epochs": 2, "lr": 5e-3})
    action_names = "stay", "up", "down", "left", "right"

    def __init__(self, worlds: int = 1, pickers: int = 4, size: int = 10) -> None:
        names = [f"picker_{number}" for number in range(pickers)]
        seen, moves = spaces.Box(0, 1, (2, 5, 5), np.float32), spaces.Discrete(len(MOVES))
        super().__init__([forge.Team("picker", seen, moves, names)], worlds)
        grid, each = np.zeros((size, size), np.uint8), np.arange(pickers)
        self.declare(
            reset=reset,
            tick=tick,
            observe=observe,
            constants={"size": size},
            state={"berries": grid, "pits": grid, "row": each, "column": each, "order": each},
            time_limit=50,
        )

    def scene(self, world: int = 0) -> forge.Scene:
        w = self.inspect(world)
        scene = forge.Scene(w.size, w.size).tiles(w.berries + 2 * w.pits, [GRASS, BERRY, PIT])
        for agent in np.flatnonzero(w.alive):
            scene.agent(agent, w.row[agent], w.column[agent])
        return scene
