"""One game, written against many interfaces: see a digit, and earn 1 for naming it, five times."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple
from pettingzoo import AECEnv, ParallelEnv

from forge.envs.base import endings
from forge.envs.checks.validate import validate

PLAYERS = ("red", "blue")


def lives(env, ticks=20, key="obs"):
    """The (return, length) of the lives that end when every agent names the digit that it sees."""
    earned, age, found = np.zeros(env.slots), np.zeros(env.slots, int), []
    for tick in range(ticks):
        lived, life = env.alive.copy(), env.life.copy()
        age += env.acts
        env.step([{"action": table[key].copy()} for table in env.obs])
        validate(env, tick)
        earned += env.reward
        ended = endings(env, lived, life)[0]
        found += zip(earned[ended].tolist(), age[ended].tolist(), strict=True)
        earned[ended] = age[ended] = 0
    return found


class Plain:
    """With no base class. `edit` may change what a step returns."""

    observation_space = action_space = Discrete(3)

    def __init__(self, edit=None):
        self.edit, self.rng = edit or (lambda *result: result), np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.rng, self.steps = np.random.default_rng(seed), 0
        return self.deal(), {}

    def step(self, action):
        reward, self.action = self.pay(action), action
        self.steps += 1
        return self.edit(self.deal(), reward, self.steps == 5, False, {})

    def pay(self, action):
        return float(action == self.digit)

    def deal(self):
        self.digit = int(self.rng.integers(3))
        return self.digit


class Single(Plain, gymnasium.Env):
    pass


class Old(Plain):
    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.steps = 0
        return self.deal()

    def step(self, action):
        seen, reward, done, _, info = super().step(action)
        return seen, reward, done, info


class Pair(Single):
    observation_space = action_space = Tuple([Discrete(3)] * 2)

    def pay(self, actions):
        return [float(one == digit) for one, digit in zip(actions, self.digit, strict=True)]

    def deal(self):
        self.digit = tuple(self.rng.integers(3, size=2))
        return self.digit


class ByName(Single):
    """The shape of RLlib's."""

    observation_space = action_space = Dict(dict.fromkeys(PLAYERS, Discrete(3)))

    def step(self, actions):
        rewards = {agent: float(move == self.digit[agent]) for agent, move in actions.items()}
        self.steps += 1
        return self.edit(self.deal(), rewards, {"__all__": self.steps == 5}, {}, {})

    def deal(self):
        self.digit = {agent: int(self.rng.integers(3)) for agent in PLAYERS}
        return dict(self.digit)


class PlainParallel:
    possible_agents = agents = PLAYERS
    __init__, reset, step, deal = Plain.__init__, Plain.reset, ByName.step, ByName.deal

    def observation_space(self, agent):
        return Discrete(3)

    action_space = observation_space


class Parallel(PlainParallel, ParallelEnv):
    pass


class Turns(AECEnv):
    """`pays` is "both", "rewards", "last", or "stale", which never clears `rewards`."""

    metadata = {"name": "turns", "is_parallelizable": True}
    possible_agents, render_mode = list(PLAYERS), None
    observation_space = action_space = PlainParallel.observation_space

    def __init__(self, pays="both"):
        self.pays = pays

    def observe(self, agent):
        return self.digits[self.moves // 2][PLAYERS.index(agent)]

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(PLAYERS), "red", 0
        self.digits = np.random.default_rng(seed).integers(3, size=(6, 2)).tolist()
        self.rewards, self._cumulative_rewards = (
            dict.fromkeys(PLAYERS, 0),
            dict.fromkeys(PLAYERS, 0),
        )
        self.terminations, self.truncations = (dict.fromkeys(PLAYERS, False) for _ in range(2))
        self.infos = {agent: {} for agent in PLAYERS}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        reward = float(action == self.observe(agent))
        if self.pays != "stale":
            self._clear_rewards()
        if self.pays != "last":
            self.rewards[agent] = reward
        if self.pays != "rewards":
            self._cumulative_rewards[agent] = reward
        self.moves += 1
        self.agent_selection = PLAYERS[self.moves % 2]
        self.terminations = dict.fromkeys(PLAYERS, self.moves == 10)

    def get_state(self):
        return {name: value for name, value in vars(self).items() if name != "pays"}

    def set_state(self, state):
        vars(self).update(state)


SIMULATOR = {}


class Shared(Single):
    """All its copies drive one simulator."""

    digit = property(lambda _: SIMULATOR["digit"], lambda _, value: SIMULATOR.update(digit=value))


class OneAtATime(Single):
    running = False

    def __init__(self):
        if OneAtATime.running:
            raise RuntimeError("It is running already.")
        super().__init__()
        OneAtATime.running = True

    def close(self):
        OneAtATime.running = False


class Placed(OneAtATime):
    def close(self):
        """It never frees its simulator."""

    def place(self):
        return os.getpid()
