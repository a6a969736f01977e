"""Tiny environments that each need one skill. The best return is 1 unless it says otherwise."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from forge import Env, Team

PLANE = spaces.Box(-1, 1, (2,), np.float32)


class Cue(Env):
    """A sign shows at the start, and decides which action is right at `answer_at`.

    The reward comes at the end. The second number is the tick; unless the sign `stays`, it
    must be remembered.
    """

    def __init__(self, worlds=1, length=1, answer_at=0, stays=False, offset=0.0):
        space = spaces.Box(offset - 1, offset + 1, (2,), np.float32)
        super().__init__([Team("all", space, spaces.Discrete(2), ["a", "b", "c", "d"])], worlds)
        self.length, self.answer_at, self.stays, self.offset = length, answer_at, stays, offset

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)
        self._begin()

    def step(self, actions):
        if self.tick == self.answer_at:
            self.right = actions[0]["action"] == (self.sign > 0)
        self.tick += 1
        over = self.tick == self.length
        self.terminated[:], self.reward[:] = over, self.right if over else 0
        self.infos["right"] = self.reward.copy()
        self._begin() if over else self._show()

    def _begin(self):
        self.tick, self.sign = 0, self.rng.choice([-1.0, 1.0], self.slots)
        self.life += 1
        self._show()

    def _show(self):
        self.obs[0]["obs"][:, 0] = self.offset + self.sign * (self.stays or self.tick == 0)
        self.obs[0]["obs"][:, 1] = self.offset + self.tick / self.length


class OneShot(gymnasium.Env):
    def step(self, action):
        return self.shown, float(self.pay(action)), True, False, self.info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.info = {}
        self.shown = self.draw()
        return self.shown, self.info


class Aim(OneShot):
    """Continuous control, with bounds that are not centred."""

    observation_space, action_space = PLANE, spaces.Box(10, 14, (2,), np.float32)

    def draw(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def pay(self, action):
        assert self.action_space.contains(action)
        return 1 - np.abs(action - 12 - self.shown).mean()


class Forbidden(OneShot):
    """The highest legal action pays, and an illegal one is an error. Actions start at 5."""

    observation_space, action_space = spaces.Discrete(1, start=7), spaces.Discrete(4, start=5)

    def draw(self):
        self.info = {"action_mask": self.np_random.permutation(np.int8([1, 1, 0, 0]))}
        return 7

    def pay(self, action):
        assert self.info["action_mask"][action - 5]
        return action - 5 == np.flatnonzero(self.info["action_mask"])[-1]


class Picture(OneShot):
    """Which half of an image is lit; the observation and the action are nested."""

    observation_space = spaces.Dict(
        {
            "image": spaces.Box(0, 255, (12, 12, 3), np.uint8),
            "noise": spaces.Tuple([spaces.MultiBinary(2)]),
        }
    )
    action_space = spaces.Dict({"side": spaces.Discrete(2), "idle": spaces.Box(0, np.inf, ())})

    def draw(self):
        self.side, image = self.np_random.integers(2), np.zeros((12, 12, 3), np.uint8)
        image[:, 6 * self.side : 6 * self.side + 6] = 255
        return {"noise": (self.np_random.integers(2, size=2, dtype=np.int8),), "image": image}

    def pay(self, action):
        assert self.action_space.contains(action)
        return action["side"] == self.side


class TwoKinds(ParallelEnv):
    """Two agents with different spaces each repeat the number that they are shown."""

    metadata = {"name": "two_kinds"}
    possible_agents = ["cat_0", "dog_0"]

    def observation_space(self, agent):
        return spaces.Discrete(2 if agent == "cat_0" else 3)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.shown = {a: self.rng.integers(self.action_space(a).n) for a in self.agents}
        return self.shown, {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.agents = self.agents, []
        rewards = {agent: float(actions[agent] == self.shown[agent]) for agent in agents}
        ends = dict.fromkeys(agents, True), dict.fromkeys(agents, False)
        return self.shown, rewards, *ends, {agent: {} for agent in agents}


class RockPaperScissors(Env):
    """Games of three rounds between two agents."""

    def __init__(self, worlds=1):
        super().__init__([Team("player", PLANE, spaces.Discrete(3), ["one", "two"])], worlds)

    def reset(self, seed):
        self.rounds = 0

    def step(self, actions):
        hands = actions[0]["action"].reshape(-1, 2)
        self.reward[:] = ((hands - hands[:, ::-1] + 1) % 3 - 1).ravel()
        self.rounds += 1
        self.terminated[:] = self.rounds % 3 == 0
        self.life += self.terminated

    def get_state(self, world):
        return {"rounds": np.array(self.rounds)}

    def set_state(self, world, state):
        self.rounds = int(state["rounds"])
        self.life[:] = self.rounds // 3
