"""A pool's environment: settled once in the driver, and built in every worker."""

import contextlib
import os
from typing import TypeGuard

from forge.config import Config
from forge.envs.adapters.adapter import Adapter
from forge.envs.adapters.games.single import GymGame
from forge.envs.base import Env
from forge.envs.checks.twins import lost_by_state
from forge.envs.source import EnvSource
from forge.errors import EnvError, UsageError, suggest
from forge.search.simulator import GymSimulator, Simulator
from forge.search.worlds import SteeredSimulator, WorldSimulator


class Recipe:
    """Builds a pool's simulators. It refuses what cannot be forked, before Ray starts."""

    def __init__(
        self, config: Config, others: str | os.PathLike[str] | None, agent: int | str | None
    ) -> None:
        self._lineup, self.has_others = None, others is not None
        if others is not None:
            from forge.play.evaluation import open_lineup

            self._lineup = open_lineup(others, config)
            config = self._lineup.config
        self._source = EnvSource(config)
        self.config = config = self._source.config
        self._name = f"'{self._source.name}'"
        if config.env_kwargs:
            self._name += f" with {dict(sorted(config.env_kwargs.items()))}"
        if config.combat:
            self._name += " with combat"

        with contextlib.closing(self._source.make(1)) as env:
            self.agents = env.agents
            self.slot = _slot(env, agent, self.has_others)
            """The one agent that actions are for, or None for all of them."""
            if others is not None:
                self._name += f", steering {env.agents[self.slot or 0]} among {os.fspath(others)}"
            team = env.team[self.slot or 0]
            self.actions, self.observations = env.action_layouts[team], env.obs_layouts[team]
            simulator = self._around(env)
            self.identity = simulator.identity
            try:
                _refuse_unforkable(simulator)
            except EnvError as error:
                raise EnvError(f"'{self._source.name}' cannot be forked: {error}") from None

    def build(self) -> Simulator:
        simulator = self._around(self._source.make(1))
        simulator.reset(0)  # wrappers refuse to step before their first reset
        return simulator

    def _around(self, env: Env) -> Simulator:
        if self._lineup is not None:
            return SteeredSimulator(env, self._name, self.slot or 0, self._lineup)
        if _is_gym(env):
            return GymSimulator(env, self._name)
        return WorldSimulator(env, self._name, self.slot)


def _refuse_unforkable(simulator: Simulator) -> None:
    env = simulator.env
    if _is_gym(env):  # its state need only pickle
        simulator.reset(0)
        lost = lost_by_state(env, env.capture, env.restore)
    elif env.why_not_saved:
        raise EnvError(env.why_not_saved)
    else:
        lost = lost_by_state(env, env.get_state, env.set_state)
    if lost:
        raise EnvError(
            f"it plays differently after set_state(). {lost} get_state() must hold all that "
            "decides the future, every generator included."
        )


def _is_gym(env: Env) -> TypeGuard[Adapter]:
    return isinstance(env, Adapter) and isinstance(env.games[0], GymGame)


def _slot(env: Env, agent: int | str | None, has_others: bool) -> int | None:
    if not has_others and env.slots > 1:
        if agent is not None:
            raise UsageError(
                "To steer one agent, say who plays the rest: others='random' or a RUN."
            )
        return None
    if agent in env.agents:
        return env.agents.index(agent)
    if agent is None or (str(agent).isdecimal() and int(agent) < env.slots):
        return int(agent or 0)
    raise UsageError(
        f"agent must be a name such as '{env.agents[0]}' or a number from 0 to {env.slots - 1}, "
        f"not {agent!r}.{suggest(str(agent), env.agents)}"
    )
