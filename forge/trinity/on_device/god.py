"""A God's ticks on the device."""

import collections
import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from forge.config import Config
from forge.envs.base import Env, endings
from forge.envs.on_device import OnDevice
from forge.experience.dense import Tensors
from forge.models.policy import CRITIC_KEY, INDEX_KEY
from forge.trinity.on_device.sword import DeviceSword


class DeviceGod:
    """Plays whole rollouts without a word to the host. Each slot keeps its population."""

    def __init__(
        self, config: Config, env: Env, worlds: OnDevice, swords: Sequence[DeviceSword]
    ) -> None:
        self._config, self._env, self._worlds, self._swords = config, env, worlds, swords
        tensor = functools.partial(torch.tensor, device=worlds.reward.device)
        blank = env.new_actions()
        tables = {group: {k: tensor(v) for k, v in blank[group].items()} for group in env.groups}
        self._actions = [tables[group] for group in env.group_of_team]
        self._world, self._team = tensor(env.world), tensor(env.world * len(env.teams) + env.team)
        self._index = tensor(np.arange(env.slots) % len(env.agents))
        width = max(len(layout.branches) + layout.dimensions for layout in env.action_layouts)
        self.noise = worlds.reward.new_zeros(config.horizon, env.slots, width)
        """Uniform draws, to be renewed before each rollout."""
        self.age, self.earned = tensor(np.zeros(env.slots, np.int64)), tensor(np.zeros(env.slots))
        self.episodes = tensor(np.zeros((2, env.worlds)))

    @torch.no_grad()
    def play(self) -> tuple[Tensors, list[Tensors]]:
        """One rollout. Gives the sums of `LifeStats`, each [slots], and each Sword's moments."""
        worlds: Any = self._worlds
        sums: Tensors = collections.defaultdict(lambda: torch.zeros_like(self.earned))
        for tick, noise in enumerate(self.noise):
            for sword in self._swords:
                group = sword.group
                obs = self._shown(sword, worlds.obs[group], worlds.state)
                sword.act(tick, obs, worlds.masks[group], worlds.alive, noise, self._actions[group])
            lived, life = worlds.alive.clone(), worlds.life.clone()
            worlds.step(self._actions)
            ended, truncated = cast(Any, endings(worlds, lived, life))
            reward = torch.where(lived, worlds.reward, 0)
            self._count(sums, lived, reward, ended)
            reward = self._with_team_share(reward, lived)
            for sword in self._swords:
                final = None
                if worlds.truncates:
                    final = self._shown(sword, worlds.final_obs[sword.group], worlds.final_state)
                sword.settle(tick, reward, ended, truncated, final)
        moments = [
            sword.finish(self._shown(sword, worlds.obs[sword.group], worlds.state), worlds.alive)
            for sword in self._swords
        ]
        sums["survivors"] += worlds.alive
        sums["survivor_returns"] += self.earned
        if not self._env.persistent:
            sums["survivor_steps"] += self.age
        return dict(sums), moments

    def _shown(self, sword: DeviceSword, obs: Tensors, state: Tensor | None) -> Tensors:
        """With what the config asks for, as `ExtraInputs` adds it on the host."""
        obs = dict(obs)
        if sword.spec.indices:
            obs[INDEX_KEY] = self._index
        if sword.spec.critic_size:
            assert state is not None
            obs[CRITIC_KEY] = state.flatten(1).index_select(0, self._world)
        return obs

    def _count(self, sums: Tensors, lived: Tensor, reward: Tensor, ended: Tensor) -> None:
        """As `LifeCounter` does."""
        self.age += lived
        self.earned += reward
        sums["steps"] += lived
        sums["rewards"] += reward
        sums["lives"] += ended
        sums["deaths"] += ended
        sums["returns"] += self.earned * ended
        for key, values in self._worlds.infos.items():
            known = ended & values.isfinite()
            sums[f"info/{key}"] += torch.where(known, values, 0)
            sums[f"count/{key}"] += known
        self._count_episodes(sums, lived, ended)
        self.age.masked_fill_(ended, 0)
        self.earned.masked_fill_(ended, 0)

    def _count_episodes(self, sums: Tensors, lived: Tensor, ended: Tensor) -> None:
        """What belongs to a whole world goes to its first slot."""
        worlds, firsts = self._env.worlds, slice(None, None, len(self._env.agents))
        sums["ticks"][firsts] += 1
        if not self._env.persistent:
            sums["whole_lives"] += ended
            sums["whole_steps"] += self.age * ended
            sums["whole_returns"] += self.earned * ended
            self.episodes[0] += 1
            self.episodes[1] += (self.earned * ended).view(worlds, -1).sum(1)
            over = (lived == ended).view(worlds, -1).all(1) & ended.view(worlds, -1).any(1)
            sums["episodes"][firsts] += over
            sums["episode_ticks"][firsts] += self.episodes[0] * over
            sums["episode_returns"][firsts] += self.episodes[1] * over
            self.episodes.masked_fill_(over, 0)

    def _with_team_share(self, reward: Tensor, lived: Tensor) -> Tensor:
        if not self._config.team_reward:
            return reward
        both = torch.stack([reward, lived.float()], 1)
        total, members = torch.zeros_like(both).index_add_(0, self._team, both)[self._team].T
        return reward + self._config.team_reward * (total / members.clamp(min=1) - reward) * lived
