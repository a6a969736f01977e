"""A God's ticks on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forge.config import Config
from forge.device.fallen import DeviceFallen
from forge.device.sword import DeviceSword
from forge.envs.base import Env, endings
from forge.envs.on_device import OnDevice, Tensors
from forge.experience.arrays import DeviceArrays
from forge.experience.extra_inputs import ExtraInputs
from forge.experience.life_stats import LifeCounter
from forge.experience.sharing import TeamReward
from forge.populations.players import Player
from forge.trinity.god import noise_width


class DeviceGod:
    """Plays whole rollouts without waiting for the device. Each slot keeps its population."""

    def __init__(
        self,
        config: Config,
        env: Env,
        players: Sequence[Player],
        mapping: np.ndarray,
        worlds: OnDevice,
        swords: Sequence[DeviceSword],
    ) -> None:
        self._worlds, self._swords = worlds, swords
        arrays, blank = DeviceArrays(worlds.reward.device), env.new_actions()
        tables = {
            group: {k: arrays.put(v) for k, v in blank[group].items()} for group in env.groups
        }
        self._actions = [tables[group] for group in env.group_of_team]
        self._player = arrays.put(mapping)
        agent_index = any(one.spec.indices for one in players)
        self._inputs = ExtraInputs(env, config.critic, agent_index, arrays)
        self._team_reward = TeamReward(env, config.team_reward, arrays)
        self.life_counter = LifeCounter(env, len(players), arrays)
        self._world, self.fallen = arrays.put(env.world), None
        if not env.persistent:
            learns = arrays.put(np.array([one.learns for one in players])[mapping])
            self.fallen = DeviceFallen(self._team_reward, learns, config.horizon, config.gamma)
        self.shaping = worlds.reward.new_zeros(())
        """The weight of the world's shaping."""
        self.noise = worlds.reward.new_zeros(config.horizon, env.slots, noise_width(env))
        """Uniform draws, to be renewed before each rollout."""

    @torch.no_grad()
    def play(self) -> tuple[Tensors, list[Tensors]]:
        """Play one rollout. Gives its `LifeStats` [rows, players], and each Sword's moments."""
        worlds = self._worlds
        for tick, noise in enumerate(self.noise):
            obs = self._inputs.extend(worlds.obs, worlds.state)
            for sword in self._swords:
                group = sword.group
                mask, actions = worlds.masks[group], self._actions[group]
                sword.act(tick, obs[group], mask, worlds.alive, noise, actions)
            self._step(tick)
        value = self._values(worlds.obs, worlds.state, worlds.alive)
        late = self.fallen.finish(value) if self.fallen else None
        moments = [sword.finish(value, late) for sword in self._swords]
        return self.life_counter.take(self._player, worlds.alive), moments

    def _step(self, tick: int) -> None:
        """Step the worlds, count what happened, and tell the Swords."""
        worlds: Any = self._worlds
        lived, life = worlds.alive.clone(), worlds.life.clone()
        worlds.reward.masked_fill_(~lived, 0)  # so that a life's last reward is not paid again
        worlds.step(self._actions)
        outcome: Any = endings(worlds, lived, life)
        ended, truncated = outcome
        members = lived | self.life_counter.fallen
        reward = torch.where(members, worlds.reward, 0)
        self.life_counter.step(self._player, lived, reward, worlds.side_reward)
        over: Any = self.life_counter.end(self._player, lived, ended, ended, worlds.infos)
        if worlds.shaping_reward is not None:
            reward += torch.where(lived, self.shaping * worlds.shaping_reward, 0)
        if self.fallen:
            self.fallen.note_own(reward)
        common = self._team_reward.mix(reward, worlds.side_reward, members)
        last_value = None
        if worlds.truncates:
            last_value = self._values(worlds.final_obs, worlds.final_state, truncated)
        if self.fallen:
            pay = {"reward": reward, "common": torch.zeros_like(reward) + common}
            lives = {"lived": lived, "ended": ended, "truncated": truncated}
            self.fallen.follow(tick, last_value, over=over[self._world], **pay, **lives)
        for sword in self._swords:
            sword.settle(tick, reward, ended, last_value)

    def _values(self, obs: list[Tensors], state: Tensor | None, present: Tensor) -> Tensor:
        """The values [slots] of the agents that are `present`, and 0 for the others."""
        seen, values = self._inputs.extend(obs, state), torch.zeros_like(self._worlds.reward)
        for sword in self._swords:
            sword.into_slots(values, sword.value(seen[sword.group], present).flatten())
        return torch.where(present, values, 0)
