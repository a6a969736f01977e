"""Adds to observations what the config asks for: the agent's index and the critic's input."""

import numpy as np
import torch

from forge.envs.base import Env
from forge.errors import UsageError
from forge.models.policy import CRITIC_KEY, INDEX_KEY, flatten
from forge.spaces import Table


def critic_in(env: Env, critic: str) -> str:
    """`auto` is the state where an environment that has been reset has one, and else joint."""
    if critic != "auto":
        return critic
    return "joint" if env.global_state() is None else "state"


class ExtraInputs:
    def __init__(self, env: Env, critic: str, agent_index: bool) -> None:
        self._env, self._critic = env, critic_in(env, critic)
        self._fixed = {INDEX_KEY: np.arange(env.slots) % len(env.agents)} if agent_index else {}

    def now(self) -> dict[int, Table]:
        """Observations by group, [slots, ...]."""
        env = self._env
        obs = {group: env.obs[group] for group in env.groups}
        return self._extend(obs, env.alive, final=False)

    def final(self, cut: np.ndarray) -> dict[int, Table]:
        """The last observations of the lives that the environment truncated or that we `cut`."""
        env = self._env
        obs = {group: {k: v.copy() for k, v in env.obs[group].items()} for group in env.groups}
        for group, table in obs.items():
            for key, array in table.items():
                array[env.truncated] = env.final_obs[group][key][env.truncated]
        present = env.truncated | (env.alive & ~env.terminated)
        extended = self._extend(obs, present, final=True)
        if self._critic == "state" and cut.any():
            current = self.now()[env.groups[0]][CRITIC_KEY]
            extended[env.groups[0]][CRITIC_KEY][cut] = current[cut]
        return extended

    def _extend(self, obs: dict[int, Table], present: np.ndarray, final: bool) -> dict[int, Table]:
        env = self._env
        added: Table = dict(self._fixed)
        if self._critic == "joint":
            added[CRITIC_KEY] = self._joint(obs, present)[env.world]
        elif self._critic == "state":
            state = env.final_global_state() if final else env.global_state()
            if state is None:
                raise UsageError("critic=state needs an environment with state(). Use joint.")
            added[CRITIC_KEY] = np.asarray(state, np.float32).reshape(env.worlds, -1)[env.world]
        return {group: table | added for group, table in obs.items()}

    def _joint(self, obs: dict[int, Table], present: np.ndarray) -> np.ndarray:
        """Each world's observations side by side, zeros for the absent: [worlds, size]."""
        env, parts = self._env, []
        for group, table in obs.items():
            members = env.group == group
            tensors = {key: torch.from_numpy(array[members]) for key, array in table.items()}
            flat = flatten(env.obs_layouts[group].leaves, tensors).numpy()
            parts.append(np.where(present[members, None], flat, 0).reshape(env.worlds, -1))
        return np.concatenate(parts, 1, dtype=np.float32)
