"""Stable-Baselines3 VecEnvs in which each agent is one environment."""

import math
import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from gymnasium import Space
from stable_baselines3.common.vec_env import VecEnv

from experiments.bench import games
from forge.config import Config

Step = tuple[Any, np.ndarray, np.ndarray, list[dict]]


class AgentVecEnv(VecEnv):
    """What the interface demands besides playing."""

    render_mode = None

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list:
        return [getattr(self, method_name)(*args, **kwargs)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        """Nothing is held outside the process."""


class WorldVecEnv(AgentVecEnv):
    """All worlds in one compiled call. A slot is refilled at once, so every row is alive."""

    def __init__(self, config: Config, encoded: bool) -> None:
        self.world = world = games.make_world(config, config.envs)
        self.encoder = games.world_policy(world, config.hidden).encoder
        self.encoded, self.first_seed, self.infos = encoded, config.seed, [{}] * world.slots
        team = world.teams[0]
        seen = games.flat_space(self.encoder.size) if encoded else team.observation_space
        super().__init__(world.slots, seen, team.action_space)

    def reset(self) -> Any:
        self.world.reset(self.first_seed)
        return self._observe()

    def step_wait(self) -> Step:
        self.world.step([{"action": self.actions}])
        return self._observe(), self.world.reward.copy(), self.world.terminated.copy(), self.infos

    def _observe(self) -> Any:
        if self.encoded:
            return games.encode(self.encoder, self.world)
        return {key: array.copy() for key, array in self.world.obs[0].items()}


class GamesVecEnv(AgentVecEnv):
    """PettingZoo games whose agents all end together, in this process."""

    def __init__(self, config: Config, count: int) -> None:
        self.games = [games.make_parallel(config) for _ in range(count)]
        game = self.games[0]
        self.names = game.possible_agents
        spaces = game.observation_space(self.names[0]), game.action_space(self.names[0])
        super().__init__(count * len(self.names), *spaces)

    def reset(self) -> np.ndarray:
        return np.array([seen for game in self.games for seen in game.reset()[0].values()])

    def step_wait(self) -> Step:
        rows, infos = [], []
        chosen = self.actions.reshape(len(self.games), -1).tolist()
        for game, actions in zip(self.games, chosen, strict=True):
            obs, rewards, _, truncated, _ = game.step(dict(zip(self.names, actions, strict=True)))
            if over := not game.agents:
                infos += [
                    {"terminal_observation": obs[name], "TimeLimit.truncated": truncated[name]}
                    for name in self.names
                ]
                obs = game.reset()[0]
            else:
                infos += [{}] * len(self.names)
            rows += [(obs[name], rewards[name], over) for name in self.names]
        obs, rewards, dones = map(np.array, zip(*rows, strict=True))
        return obs, rewards, dones, infos


class PooledVecEnv(AgentVecEnv):
    """The same games, shared out among processes, with one message to each per tick."""

    def __init__(self, config: Config, workers: int) -> None:
        self.pipes, context = [], multiprocessing.get_context("fork")
        for _ in range(workers):
            ours, theirs = context.Pipe()
            arguments = theirs, config, math.ceil(config.envs / workers)
            context.Process(target=_serve, args=arguments, daemon=True).start()
            self.pipes.append(ours)
        shapes: list[tuple[int, Space, Space]] = [pipe.recv() for pipe in self.pipes]
        super().__init__(sum(shape[0] for shape in shapes), *shapes[0][1:])

    def reset(self) -> np.ndarray:
        for pipe in self.pipes:
            pipe.send(None)
        return np.concatenate([pipe.recv() for pipe in self.pipes])

    def step_async(self, actions: np.ndarray) -> None:
        for pipe, share in zip(self.pipes, np.split(actions, len(self.pipes)), strict=True):
            pipe.send(share)

    def step_wait(self) -> Step:
        *arrays, infos = zip(*(pipe.recv() for pipe in self.pipes), strict=True)
        obs, rewards, dones = map(np.concatenate, arrays)
        return obs, rewards, dones, [info for share in infos for info in share]


def _serve(pipe: Connection, config: Config, count: int) -> None:
    env = GamesVecEnv(config, count)
    pipe.send((env.num_envs, env.observation_space, env.action_space))
    while True:
        actions = pipe.recv()
        pipe.send(env.reset() if actions is None else env.step(actions))
