"""Games that use every kind of space."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from pettingzoo import ParallelEnv


class Everything(ParallelEnv):
    """Two agents see noise. The keys "state" and "value" are also names in an exported file."""

    metadata = {"name": "everything"}
    possible_agents = ["a_0", "a_1"]

    def __init__(self):
        self.seen = Dict(
            image=Box(0, 255, (9, 9, 3), np.uint8),
            kinds=Tuple([Discrete(3, start=-1), MultiBinary(2)]),
            state=Box(990, 1010, (2,), np.float64),
            units=Box(-5, 5, (5, 2)),
            units_mask=MultiBinary(5),
            value=Box(0, 9, (), np.int32),
        )
        low, high = np.float32([-300, 0, -np.inf]), np.float32([100, np.inf, np.inf])
        self.actions = Dict(
            count=Box(0, 900, (1,), np.int64),
            pick=MultiDiscrete([3, 2], start=[5, 0]),
            push=Box(low, high),
        )

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.seen.seed(seed)
        self.agents, self.tick = list(self.possible_agents), 0
        return self._look()

    def step(self, actions):
        self.tick += 1
        over = dict.fromkeys(self.agents, self.tick == 6)
        rewards = {agent: float(one["pick"][0] == 6) for agent, one in actions.items()}
        seen, infos = self._look()
        self.agents = [] if self.tick == 6 else self.agents
        return seen, rewards, over, dict.fromkeys(over, False), infos

    def _look(self):
        mask = np.int8([*(np.arange(3) != self.tick % 3), 1, 1])
        seen = {agent: self.seen.sample() for agent in self.agents}
        return seen, {agent: {"action_mask": mask} for agent in self.agents}


class Items(gymnasium.Env):
    observation_space, action_space = Sequence(Box(0, 9, (2,))), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        items = self.np_random.uniform(0, 9, (self.np_random.integers(4), 2))
        return tuple(items.astype(np.float32)), {}

    def step(self, action):
        return (), float(action), True, False, {}
