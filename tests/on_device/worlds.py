"""Small worlds that offer their own arrays as tensors."""

import numpy as np
import torch
from gymnasium import spaces

from forge import Env, Team, World
from forge.envs.on_device import OnDevice
from tests.on_device.graphs import launch_kernel


class Shared(OnDevice):
    capturable = True
    side_reward = shaping_reward = None

    def __init__(self, env):
        self.env = env
        for name in "reward", "terminated", "truncated", "alive", "life", "state", "final_state":
            setattr(self, name, torch.from_numpy(getattr(env, name)))
        self.obs, self.final_obs = ([tensors(t) for t in one] for one in (env.obs, env.final_obs))
        self.masks, self.infos = [torch.from_numpy(mask) for mask in env.masks], tensors(env.infos)

    def step(self, actions):
        launch_kernel(
            lambda: self.env.step([{k: v.numpy() for k, v in t.items()} for t in actions])
        )

    def pull(self):
        pass

    def push(self):
        pass


def tensors(table):
    return {key: torch.from_numpy(array) for key, array in table.items()}


class Lottery(Env):
    """All that can happen to a life happens at random, to two teams with other spaces.

    Empty slots hold NaN. Every 7th tick ends all lives.
    """

    def __init__(self, worlds=1):
        seen = spaces.Dict(x=spaces.Box(-9, 9, (3,)), kind=spaces.Discrete(3, start=5))
        mixed = spaces.Dict(move=spaces.MultiDiscrete([3, 2], start=[1, 0]), push=spaces.Box(2, 4))
        teams = Team("a", seen, mixed, list("pqr")), Team("b", seen, mixed, list("st"))
        super().__init__([*teams, Team("c", seen, spaces.Discrete(4), ["u"])], worlds)
        self.infos = {"luck": np.zeros(self.slots, np.float32)}
        self.state, self.final_state = np.zeros((2, worlds, 2), np.float32)

    def reset(self, seed):
        self.clock = np.zeros(self.worlds, int)
        self.seeds = seed + np.arange(self.worlds)
        self.show(self.draws())

    def draws(self):
        pairs = zip(self.seeds, self.clock, strict=True)
        return np.hstack([np.random.default_rng([*pair]).random((12, 6)) for pair in pairs])

    def step(self, actions):
        self.clock += 1
        luck = self.draws()
        mixed = actions[0]["move"].sum(1) + actions[0]["push"][:, 0]
        self.reward[:] = np.where(self.team < 2, mixed, actions[2]["action"]) * luck[0]
        self.reward *= self.alive
        self.terminated[:] = self.alive & (luck[1] < 0.15)
        self.truncated[:] = self.alive & ((luck[2] < 0.15) | (self.clock[self.world] % 7 == 0))
        self.infos["luck"][:] = np.where(luck[3] < 0.8, luck[3], np.nan)
        for group in self.groups:
            self.final_obs[group]["x"][:] = np.where(self.truncated, luck[4], np.nan)[:, None]
        self.final_state[:] = luck[5, ::6, None]
        ended = self.terminated | self.truncated | ~self.alive
        self.life += ended
        self.alive[:] = self.acts[:] = ~ended | (luck[6] < 0.6)
        self.show(luck)

    def show(self, luck):
        self.state[:] = luck[7, ::6, None]
        for group in self.groups:
            self.obs[group]["x"][:] = np.where(self.alive, 3 * luck[8:11], np.nan).T
            self.obs[group]["kind"][:] = np.where(self.alive, 5 + 3 * luck[11], 0)
            self.masks[group][:, 1] = luck[11] < 0.5

    def global_state(self):
        return self.state

    def final_global_state(self):
        return self.final_state

    def get_state(self, world):
        rows = self.world == world
        return {"time": np.array([self.seeds[world], self.clock[world]])} | {
            name: getattr(self, name)[rows] for name in ("alive", "life")
        }

    def set_state(self, world, state):
        rows = self.world == world
        self.seeds[world], self.clock[world] = state["time"]
        self.alive[rows] = self.acts[rows] = state["alive"]
        self.life[rows] = state["life"]
        self.show(self.draws())

    def on_device(self, device):
        return Shared(self)


class Hinting(Lottery):
    def step(self, actions):
        super().step(actions)
        self.shaping_reward[:] = 5 * self.draws()[4]

    def on_device(self, device):
        tensors = Shared(self)
        tensors.shaping_reward = torch.from_numpy(self.shaping_reward)
        return tensors


def muster(w):
    pass


def fight(w):
    for agent in range(w.agents):
        pay = w.uniform(0, 1) + w.action[agent] * w.alive[agent]
        if w.pays_side:
            w.pay_side(w.side[agent], pay)
        else:
            w.reward[agent] = pay
        if not w.alive[agent] and w.random() < 0.3:
            w.spawn(agent)
        elif w.alive[agent] and agent % 3 and w.random() < 0.3:
            w.kill(agent)
    if w.may_end and w.random() < 0.1:
        w.end()


def show_clock(w, agent):
    w.obs[agent] = w.ticks, agent


class Battle(World):
    """Two sides, whose dead are paid and may be replaced. One of each side never dies."""

    compiled, pays_side = False, False

    def __init__(self, worlds=1):
        seen, moves = spaces.Box(0, 9, (2,)), spaces.Discrete(2)
        teams = [Team(name, seen, moves, [name + one for one in "012"]) for name in "ab"]
        super().__init__(teams, worlds, "teams")
        constants = {"pays_side": self.pays_side, "may_end": self.pays_side}
        self.declare(
            reset=muster, tick=fight, observe=show_clock, constants=constants, time_limit=5
        )


class Together(Battle):
    pays_side = True


def deal(w):
    w.card = w.uniform(1, 2)


def show_cards(w, agent):
    w.obs.board[agent] = w.card + w.ticks
    w.obs.hand[agent, 0] = w.card


class Cards(World):
    """Two tables of rows, of which only `hand` has padding."""

    compiled = False

    def __init__(self, worlds=1):
        rows = spaces.Box(0, 99, (3, 2))
        seen = spaces.Dict(board=rows, hand=rows)
        super().__init__([Team(name, seen, spaces.Discrete(2), [name]) for name in "ab"], worlds)
        self.declare(reset=deal, tick=deal, observe=show_cards, state={"card": 0.0}, time_limit=4)
