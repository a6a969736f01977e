"""The survival world as a PettingZoo ParallelEnv, for other trainers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from forge.envs.survival.world import Survival
from forge.errors import UsageError, require
from forge.settings import Setting

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv
else:
    ParallelEnv = require("pettingzoo", "pettingzoo").ParallelEnv

__all__ = ["ParallelSurvival", "parallel_env"]

ByAgent = dict[str, Any]


def parallel_env(**kwargs: Any) -> "ParallelSurvival":
    """One world. It takes the keywords of `ParallelSurvival`, `Survival` and `Rules`."""
    return ParallelSurvival(**kwargs)


class ParallelSurvival(ParallelEnv):
    """Each life has a fresh id, "team_member_life", so there is no `possible_agents`.

    With `fixed_agents`, an agent is a slot, "team_member", which plays life after life: a death
    shows in the reward and the info, and terminates nothing. `max_cycles` truncates every agent
    after that many ticks. Masks are in `info["action_mask"]`. A dead agent's last observation is
    the one that it acted on.
    """

    metadata = {"name": "forge_survival_v0", "render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self,
        max_cycles: int | None = None,
        fixed_agents: bool = False,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"render_mode must be rgb_array or None, not {render_mode!r}.")
        self.world = Survival(**kwargs)
        if self.world.worlds != 1:
            raise UsageError("A ParallelEnv holds one world. Leave out worlds, and make several.")
        self.max_cycles = Setting(int, None, "", low=1).read("max_cycles", max_cycles)
        self.fixed_agents = fixed_agents
        self.render_mode = render_mode
        self.agents: list[str] = []
        if fixed_agents:
            self.possible_agents = list(self.world.agents)
        self._actions = self.world.new_actions()
        self._slots: dict[str, int] = {}
        self._seeds = np.random.default_rng()
        self._ticks = 0

    def observation_space(self, agent: str) -> spaces.Space:
        return self.world.teams[0].observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self.world.teams[0].action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is None:
            seed = int(self._seeds.integers(2**32))
        self._seeds = np.random.default_rng(seed)
        self.world.reset(seed)
        self._ticks = 0
        return self._look()

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """An agent without an action stays where it is."""
        world, acted = self.world, self._slots
        chosen = self._actions[0]["action"]
        chosen[:] = 0
        for agent in actions.keys() & acted.keys():
            chosen[acted[agent]] = actions[agent]
        before = {key: array.copy() for key, array in world.obs[0].items()}
        world.step(self._actions)
        self._ticks += 1

        obs, infos = self._look()
        rewards = dict.fromkeys(obs, 0.0)
        for agent, slot in acted.items():
            rewards[agent] = float(world.reward[slot])
            if world.terminated[slot]:
                obs.setdefault(agent, {key: array[slot] for key, array in before.items()})
                causes = {name: float(values[slot]) for name, values in world.infos.items()}
                infos.setdefault(agent, {}).update(causes)
        out_of_time = self.max_cycles is not None and self._ticks >= self.max_cycles
        terminations = {agent: agent not in self._slots for agent in obs}
        truncations = {agent: out_of_time and agent in self._slots for agent in obs}
        results = (obs, rewards, terminations, truncations, infos)
        if out_of_time:
            # Those born on the last tick would never act, so they are never announced.
            for agent in self._slots.keys() - acted.keys():
                for result in results:
                    del result[agent]
            self.agents, self._slots = [], {}
        return results

    def render(self) -> np.ndarray | None:
        return self.world.render() if self.render_mode else None

    def _look(self) -> tuple[ByAgent, ByAgent]:
        """Name the agents of this tick, and copy their observations and masks."""
        world = self.world
        if self.fixed_agents:
            self._slots = {name: slot for slot, name in enumerate(world.agents)}
        else:
            living = np.flatnonzero(world.alive).tolist()
            self._slots = {f"{world.agents[slot]}_{world.life[slot]}": slot for slot in living}
        self.agents = list(self._slots)
        table = {key: array.copy() for key, array in world.obs[0].items()}
        edges = np.cumsum(world.action_layouts[0].branches)[:-1]
        masks = np.split(world.masks[0].astype(np.int8), edges, axis=1)
        obs, infos = {}, {}
        for agent, slot in self._slots.items():
            obs[agent] = {key: array[slot] for key, array in table.items()}
            branches = tuple(mask[slot] for mask in masks)
            infos[agent] = {"action_mask": branches if world.combat else branches[0]}
        return obs, infos
