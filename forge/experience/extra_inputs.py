"""Adds to observations what the config asks for: the agent's index and the critic's input."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from forge.envs.base import Env
from forge.errors import UsageError
from forge.experience.arrays import HOST, Array, Arrays
from forge.models.policy import CRITIC_KEY, INDEX_KEY, flatten
from forge.spaces import Table


def critic_in(env: Env, critic: str) -> str:
    """`critic` with auto resolved: state if the reset environment has one, and else joint."""
    if critic != "auto":
        return critic
    return "joint" if env.global_state() is None else "state"


class ExtraInputs:
    """Gives observations by group, [slots, ...], with the index and the critic's input added."""

    def __init__(self, env: Env, critic: str, agent_index: bool, arrays: Arrays = HOST) -> None:
        self._env, self._critic = env, critic_in(env, critic)
        self._world, index = arrays.put(env.world), np.arange(env.slots) % len(env.agents)
        self._fixed = {INDEX_KEY: arrays.put(index)} if agent_index else {}

    def extend(self, obs: Any, state: Array | None) -> dict[int, dict[str, Array]]:
        """For arrays or tensors: `obs[group]`, and what the critic sees, [worlds, ...]."""
        added = dict(self._fixed)
        if self._critic in ("state", "joint"):
            if state is None:
                raise UsageError("critic=state needs an environment with state(). Use joint.")
            added[CRITIC_KEY] = state.reshape(self._env.worlds, -1)[self._world]
        return {group: obs[group] | added for group in self._env.groups}

    def now(self) -> dict[int, Table]:
        """The environment's current observations."""
        env = self._env
        return self.extend(env.obs, self._state(env.obs, env.alive, env.global_state))

    def final(self, cut: np.ndarray) -> dict[int, Table]:
        """The last observations of the lives that the environment truncated or that were `cut`."""
        env = self._env
        obs = {group: {k: v.copy() for k, v in env.obs[group].items()} for group in env.groups}
        for group, table in obs.items():
            for key, array in table.items():
                array[env.truncated] = env.final_obs[group][key][env.truncated]
        present = env.truncated | (env.alive & ~env.terminated)
        extended = self.extend(obs, self._state(obs, present, env.final_global_state))
        if self._critic == "state" and cut.any():
            current = self.now()[env.groups[0]][CRITIC_KEY]
            extended[env.groups[0]][CRITIC_KEY][cut] = current[cut]
        return extended

    def _state(self, obs: Any, present: np.ndarray, read: Callable[[], Any]) -> np.ndarray | None:
        """What the critic sees on the host. `read` gives the environment's own state."""
        if self._critic == "joint":
            return self._joint(obs, present)
        state = read() if self._critic == "state" else None
        return None if state is None else np.asarray(state, np.float32)

    def _joint(self, obs: Any, present: np.ndarray) -> np.ndarray:
        """Each world's observations side by side, zeros for the absent: [worlds, size]."""
        env, parts = self._env, []
        for group in env.groups:
            members, table = env.group == group, obs[group]
            tensors = {key: torch.from_numpy(array[members]) for key, array in table.items()}
            flat = flatten(env.obs_layouts[group].leaves, tensors).numpy()
            parts.append(np.where(present[members, None], flat, 0).reshape(env.worlds, -1))
        return np.concatenate(parts, 1, dtype=np.float32)
