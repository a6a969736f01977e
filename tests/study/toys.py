"""A game whose score is its keyword, and algorithms with and without a setting of their own."""

import os
import signal

import gymnasium
import numpy as np

from forge import Config
from forge.algorithms.ppo import PPO


class Dial(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, level=1.0, fault=None, tag=""):
        self.level, self.fault, self.steps = level, fault, 0

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 18 and self.fault == "raise":
            raise RuntimeError("the dial came off")
        if self.steps == 18 and self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.steps == 18 and self.level == 2 and os.environ.pop("PRESS_CTRL_C", None):
            os.kill(os.getpid(), signal.SIGINT)
        return np.zeros(1, np.float32), self.level, True, False, {}


class Tuned(PPO):
    knob: float = 0.5


class Small(Config):
    env = Dial
    envs, horizon, hidden, epochs, minibatches = 2, 4, 4, 1, 1
    updates, max_restarts = 10, 0


class Computing(Small):
    @property
    def algorithm(self):
        return Tuned


class ByNumber(Small):
    per_population = {0: {"lr": 0.5}}
