"""Tiny environments whose every number is known in advance."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from forge import Config, Env, Team
from forge.config import derive
from forge.envs.sampling import random_actions
from forge.envs.source import EnvSource

LINE = spaces.Box(-np.inf, np.inf, (1,), np.float32)


def start(env, worlds=1, seed=0, readings=None, **settings):
    """A `forge.Env` that has been reset."""
    made = EnvSource(derive(Config(env=env, **settings), readings=readings)).make(worlds)
    made.reset(seed)
    return made


def raw_observation(env, slot):
    """A slot's observation and mask, put together again as the environment gave them."""
    seen = env.obs_layouts[0].read(env.obs[0], slot)
    parts = seen if isinstance(seen, dict) else {"observation": seen}
    return parts | {"action_mask": env.masks[0][slot].astype(np.int8)}


def step(env, rng=None):
    """One tick of default actions, or of random legal ones."""
    actions = env.new_actions()
    if rng is not None:
        pairs = zip(env.action_layouts, env.masks, strict=True)
        actions = [random_actions(layout, mask, rng) for layout, mask in pairs]
    env.step(actions)
    return actions


def trace(env, ticks, world=0):
    """One world's observations, rewards and ends under default actions."""
    rows, seen = env.world == world, []
    for _ in range(ticks):
        step(env)
        arrays = [*env.obs[0].values(), env.reward, env.terminated, env.truncated]
        seen.append([array[rows].tolist() for array in arrays])
    return seen


class Counter(gymnasium.Env):
    """Shows the tick in one reused array and pays 1. It is cut, or ends, after `length` ticks."""

    observation_space, action_space = LINE, spaces.Discrete(2)

    def __init__(self, length=3, terminates=False):
        self.length, self.terminates = length, terminates
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[0] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        over = bool(self.shown[0] >= self.length)
        return self.shown, 1.0, over and self.terminates, over, {}

    def state(self):
        return self.shown * 10

    def set_length(self, length):
        self.length = length
        return length


class Walk(gymnasium.Env):
    """A random walk that can be saved. A forgetful one leaves its own generator out."""

    observation_space, action_space = LINE, spaces.Discrete(2)

    def __init__(self, forgetful=False, seeded=True):
        self.forgetful, self.seeded = forgetful, seeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng, self.place = np.random.default_rng(seed if self.seeded else None), 0.0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += self.rng.normal() + self.np_random.normal()
        return np.float32([self.place]), self.place, abs(self.place) > 4, False, {}

    def get_state(self):
        return {"place": self.place, "rng": None if self.forgetful else self.rng}

    def set_state(self, state):
        self.place, self.rng = state["place"], state["rng"] or self.rng


class Fixed(gymnasium.Env):
    """Always shows the same observation and info, and keeps the actions that it gets."""

    def __init__(self, observation_space, observation, action_space=None, info=None):
        self.observation_space, self.observation = observation_space, observation
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        self.info, self.actions = info or {}, []

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        self.actions.append(action)
        return self.observation, 0.0, False, False, self.info


class Play(ParallelEnv):
    """Follows a script with one line per tick, such as "a b! c?".

    A bare name moves. After a name, `!` terminates it, `|` truncates it, `?` lists it without
    an observation, `~` leaves it out of `agents`, and `+` terminates it but keeps it listed.
    Everyone on the line is paid the tick's number, which is also the observation.
    """

    metadata = {"name": "play"}

    def __init__(self, script, possible=None, spoil=None):
        self.script, self.spoil, self.actions = script, spoil, []
        if possible is not None:
            self.possible_agents = possible

    def observation_space(self, agent):
        return LINE

    def action_space(self, agent):
        return spaces.Discrete(5 if agent.startswith("wolf") else 2)

    def reset(self, seed=None, options=None):
        self.tick = 0
        observations, *_, infos = self._play()
        return observations, infos

    def step(self, actions):
        self.actions[:] = [actions]
        self.tick += 1
        return self._play()

    def get_state(self):
        return self.tick, self.agents

    def set_state(self, state):
        self.tick, self.agents = state

    def _play(self):
        line = self.script(self.tick) if callable(self.script) else self.script[self.tick]
        marks = {word.rstrip("!|?~+"): word[-2:] for word in line.split()}
        self.agents = [name for name, mark in marks.items() if mark[-1] not in "!|~"]
        shown = np.float32([self.tick])
        result = (
            {name: shown for name, mark in marks.items() if mark[-1] not in "?~"} | {"common": 0},
            dict.fromkeys(marks, self.tick),
            {name: "!" in mark or "+" in mark for name, mark in marks.items()},
            {name: "|" in mark for name, mark in marks.items()},
            {name: {} for name in marks},
        )
        if self.spoil:
            self.spoil(self.tick, *result)
        return result


class Relay(AECEnv):
    """Each move pays the mover 1 and the other 10. It is cut after three moves."""

    metadata = {"name": "relay"}
    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return LINE

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
        self.shown = np.zeros(1, np.float32)
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = {"a": False, "b": False}, {"a": False, "b": False}
        self.infos = {"a": {}, "b": {}}

    def observe(self, agent):
        self.shown[0] = self.moves + 100 * (agent == "b")
        return self.shown

    def step(self, action):
        mover = self.agent_selection
        if self.truncations[mover]:
            return self._was_dead_step(action)
        self.moves += 1
        self.agent_selection = other = "b" if mover == "a" else "a"
        self.rewards, self._cumulative_rewards[mover] = {mover: 1, other: 10}, 0
        self._accumulate_rewards()
        self.truncations = dict.fromkeys(self.agents, self.moves == 3)
        self.infos[mover] = {"moves": self.moves}


class Tally(Env):
    """Array-native. Two agents per world count up from the world's seed and earn their action."""

    def __init__(self, worlds=1):
        super().__init__([Team("all", LINE, spaces.Discrete(3), ["a", "b"])], worlds)

    def reset(self, seed):
        self.obs[0]["obs"][:, 0] = seed + self.world

    def step(self, actions):
        self.obs[0]["obs"] += 1
        self.reward[:] = actions[0]["action"]

    def get_state(self, world):
        return {"count": self.obs[0]["obs"][self.world == world]}

    def set_state(self, world, state):
        self.obs[0]["obs"][self.world == world] = state["count"]


class Rivals(Play):
    metadata = {"name": "rivals", "sides": {"us": ["red", "green_0"], "them": ["blue"]}}
    render_mode = None

    def __init__(self):
        names = ["red_0", "blue_0", "red_1", "green_0"]
        super().__init__(lambda tick: " ".join(names), names)


class Forgetful(Env):
    """Agent 0 ends with a reward of 5, which stays in the array."""

    def __init__(self):
        super().__init__([Team("a", LINE, spaces.Discrete(2), ["x", "y"])], sides="agents")

    def reset(self, seed):
        self.alive[:] = self.acts[:] = True

    def step(self, actions):
        self.terminated[0] = self.alive[0]
        self.reward[self.alive] = 5
        self.side_reward[1] = 2
        self.alive[0] = self.acts[0] = False

    def get_state(self, world):
        return {"alive": self.alive.copy()}

    def set_state(self, world, state):
        self.alive[:] = self.acts[:] = state["alive"]
