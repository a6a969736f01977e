"""Small environments with the two state methods."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from forge.envs.base import Env, Team

LINE = spaces.Box(-99, 99, (1,))


class Corridor(gymnasium.Env):
    """Every step costs 1, until cell 3 ends the episode. Action 2 is illegal."""

    observation_space, action_space = LINE, spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = np.zeros(1, np.float32)
        return self.cell, self.info()

    def step(self, action):
        assert action != 2
        self.cell += 2 * action - 1  # in place, as careless environments do
        return self.cell, -1.0, bool(self.cell[0] == 3), False, self.info()

    def info(self):
        return {"action_mask": np.array([1, 1, 0], np.int8), "luck": self.np_random.random()}

    def get_state(self):
        return self.cell

    def set_state(self, state):
        self.cell = state

    def where(self):
        return float(self.cell[0])

    def shift(self, values, scale=1):
        return {"values": scale * values + self.cell, "pids": [os.getpid()] * len(values)}


class Forgetful(Corridor):
    def set_state(self, state):
        pass


class Cliff(Corridor):
    """Whatever is played, the third step is the last."""

    def step(self, action):
        self.cell += 1
        return self.cell, 1.0, bool(self.cell[0] == 3), False, {}


class Counter(Env):
    """Earns its action, and restarts at 3: with a truncation, if `truncates`."""

    def __init__(self, truncates=False):
        super().__init__([Team("counter", LINE, spaces.Discrete(2), ["counter"])])
        self.count, self.ends = self.obs[0]["obs"], self.truncated if truncates else self.terminated

    def reset(self, seed):
        self.count[:] = 0

    def step(self, actions):
        self.reward[:] = actions[0]["action"]
        self.count += self.reward
        self.ends[:] = self.count[0] == 3
        if self.ends[0]:
            self.final_obs[0]["obs"][:] = self.count
            self.count[:] = 0
            self.life += 1

    def get_state(self, world):
        return {"count": self.count.copy(), "life": self.life.copy()}

    def set_state(self, world, state):
        self.count[:], self.life[:] = state["count"], state["life"]


class Pair:
    possible_agents = ["a", "b"]
    metadata = {}

    def observation_space(self, agent):
        return LINE

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([self.total], np.float32)

    def get_state(self):
        return dict(vars(self))

    def set_state(self, state):
        vars(self).update(state)


class Pot(Pair, ParallelEnv):
    """Each earns what it adds to a pot, until that holds 4."""

    def reset(self, seed=None, options=None):
        self.agents, self.total = ["a", "b"], 0
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        self.total += sum(actions.values())
        self.agents = [] if self.total >= 4 else self.agents
        seen = {agent: self.observe(agent) for agent in actions}
        return seen, dict(actions), dict.fromkeys(actions, self.total >= 4), {}, {}


class Nim(Pair, AECEnv):
    """Players add 1 or 2 in turn, and whoever reaches 5 wins."""

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.total = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = {"a": False, "b": False}, {"a": False, "b": False}
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        mover, other = ("a", "b") if self.agent_selection == "a" else ("b", "a")
        self.total, self.agent_selection = self.total + 1 + action, other
        if self.total >= 5:
            self.rewards, self.terminations = {mover: 1, other: -1}, {"a": True, "b": True}
