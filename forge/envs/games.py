"""One face for the three interfaces: Gymnasium, PettingZoo parallel and PettingZoo turn-based."""

import copy
import functools
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from forge.envs.masks import flat_mask, split_observation
from forge.envs.sampling import random_actions
from forge.envs.snapshots import layers
from forge.errors import EnvError
from forge.spaces import ActionLayout

Agent = Any
"""An environment's own id for an agent, which need not be text."""
_GUARDS = {"OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"}


@dataclass(slots=True)
class Report:
    """What a reset or a step did. It may hold the environment's own arrays: read it at once."""

    living: Sequence[Agent]
    """Empty when the episode is over. An agent that is neither here nor in `ended` rests."""
    observations: Mapping[Agent, Any]
    """Of the agents that move next, and no others."""
    infos: Mapping[Agent, Any]
    rewards: Mapping[Agent, Any] = field(default_factory=dict)
    ended: Mapping[Agent, bool] = field(default_factory=dict)
    """True for a truncation, False for a termination."""
    final_observations: Mapping[Agent, Any] = field(default_factory=dict)
    fillers: dict[Agent, Any] = field(default_factory=dict)
    """Actions for agents that are done, but that the environment still lists."""


class Game(ABC):
    """Plays one environment. It keeps no state of its own."""

    kind: str

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def start(self, seed: int) -> Report:
        """Begin an episode."""

    @abstractmethod
    def advance(self, actions: dict[Agent, Any]) -> Report:
        """Play the actions of the agents that were to move."""

    def possible_agents(self) -> Sequence[Agent]:
        return list(getattr(self.env, "possible_agents", None) or ())

    def spaces(self, agent: Agent) -> tuple[gymnasium.Space, gymnasium.Space]:
        """An agent's observation space and action space."""
        if not (callable(self.env.observation_space) and callable(self.env.action_space)):
            raise EnvError(
                "In a PettingZoo environment, observation_space and action_space "
                "must be methods that take an agent."
            )
        return self.env.observation_space(agent), self.env.action_space(agent)


class GymGame(Game):
    kind = "Gymnasium"
    agent = "agent"

    def possible_agents(self) -> Sequence[Agent]:
        return [self.agent]

    def spaces(self, agent: Agent) -> tuple[gymnasium.Space, gymnasium.Space]:
        for name in ("observation_space", "action_space"):
            if not hasattr(self.env, name):
                raise EnvError(f"{type(self.env).__name__} must set self.{name}.")
        return self.env.observation_space, self.env.action_space

    def start(self, seed: int) -> Report:
        observation, info = _reset_result(self.env.reset(seed=seed))
        return Report([self.agent], {self.agent: observation}, {self.agent: info})

    def advance(self, actions: dict[Agent, Any]) -> Report:
        me = self.agent
        seen, reward, terminated, truncated, info = _step_result(self.env.step(actions[me]))
        if terminated or truncated:
            return Report([], {}, {me: info}, {me: reward}, {me: not terminated}, {me: seen})
        return Report([me], {me: seen}, {me: info}, {me: reward})


class ParallelGame(Game):
    """An agent moves when it is in `agents` and has an observation."""

    kind = "PettingZoo parallel"

    def start(self, seed: int) -> Report:
        observations, infos = _reset_result(self.env.reset(seed=seed))
        return self._report(observations, {}, {}, {}, infos)

    def advance(self, actions: dict[Agent, Any]) -> Report:
        return self._report(*_step_result(self.env.step(actions)))

    def _report(self, *dicts: Any) -> Report:
        if not all(isinstance(part, dict | Mapping) for part in dicts):
            raise EnvError("A parallel environment's reset and step must return dicts by agent.")
        seen, rewards, terminations, truncations, infos = dicts
        ended = {agent: True for agent, flag in truncations.items() if flag}
        ended.update({agent: False for agent, flag in terminations.items() if flag})
        listed = self.env.agents
        living = [agent for agent in listed if agent not in ended] if ended else list(listed)
        moving = {agent: value for agent in living if (value := seen.get(agent)) is not None}
        report = Report(living, moving, infos, rewards, ended, seen)
        if 0 < len(living) < len(listed):
            for agent in filter(ended.__contains__, listed):
                report.fillers[agent] = self._filler(agent, seen.get(agent), infos.get(agent))
        return report

    def _filler(self, agent: Agent, observation: Any, info: Any) -> Any:
        layout = ActionLayout(self.env.action_space(agent))
        mask = flat_mask(layout, split_observation(observation, info)[1])
        return layout.read(random_actions(layout, mask[None], np.random.default_rng(0)), 0)


class CycleGame(ParallelGame):
    """A parallel environment that PettingZoo made from a turn-based one, played from the inside.

    PettingZoo's conversion computes every observation twice, and reads each attribute through
    wrappers that only guard against mistakes which Forge does not make.
    """

    def __init__(self, env: Any, inner: Any) -> None:
        super().__init__(env)
        self._inner = inner

    def advance(self, actions: dict[Agent, Any]) -> Report:
        game, rewards = self._inner, defaultdict[Agent, Any](int)
        for agent in game.agents:
            if game.agent_selection != agent:
                raise EnvError(
                    f"It is the turn of '{game.agent_selection}', not of '{agent}'. In a parallel "
                    "environment agents move in a cycle, and finish only at its end."
                )
            game.step(actions[agent])
            for other in game.agents:
                rewards[other] += game.rewards[other]
        ends = dict(game.terminations), dict(game.truncations), dict(game.infos)
        seen = {agent: game.observe(agent) for agent in game.agents}
        while game.agents and _is_done(game, game.agent_selection):
            game.step(None)
        self.env.agents = game.agents
        return self._report(seen, rewards, *ends)


class TurnGame(Game):
    """One advance is one move, and then the `step(None)` of each agent that it finished."""

    kind = "PettingZoo turn-based"

    def start(self, seed: int) -> Report:
        self.env.reset(seed=seed)
        return self._next_turn({})

    def advance(self, actions: dict[Agent, Any]) -> Report:
        (action,) = actions.values()
        self.env.step(action)
        # `rewards` has each reward once, when it is earned. `last()` repeats and delays them.
        return self._next_turn(dict(self.env.rewards))

    def _next_turn(self, rewards: dict[Agent, Any]) -> Report:
        env, is_done = self.env, functools.partial(_is_done, self.env)
        ended: dict[Agent, bool] = {}
        final, infos = {}, dict(env.infos)
        while env.agents and is_done(agent := env.agent_selection):
            if agent in ended:
                if all(map(is_done, env.agents)):
                    break
                raise EnvError(f"Agent '{agent}' is done, but step(None) did not remove it.")
            ended[agent] = not env.terminations.get(agent)
            if ended[agent]:
                final[agent] = copy.deepcopy(env.observe(agent))
            before = dict(env.rewards)
            env.step(None)
            infos.update(env.infos)
            # Rewards that a dead agent's step merely left standing are not new.
            if any(reward != before.get(other) for other, reward in env.rewards.items()):
                for other, reward in env.rewards.items():
                    rewards[other] = rewards.get(other, 0) + reward
        living = [] if all(map(is_done, env.agents)) else list(env.agents)
        for agent in env.terminations:
            if agent not in living and is_done(agent):
                ended.setdefault(agent, not env.terminations[agent])
        moving = {env.agent_selection: env.observe(env.agent_selection)} if living else {}
        if living and env.agent_selection not in living:
            raise EnvError(f"It is the turn of '{env.agent_selection}', which is not in `agents`.")
        return Report(living, moving, infos, rewards, ended, final)


def game_for(env: object) -> Game | None:
    """The game that plays `env`, by its type."""
    if isinstance(env, gymnasium.Env):
        return GymGame(env)
    # PettingZoo is optional, and whoever made one of its environments has imported it.
    if pettingzoo := sys.modules.get("pettingzoo"):
        if isinstance(env, pettingzoo.ParallelEnv):
            inner = _converted_from(env)
            return ParallelGame(env) if inner is None else CycleGame(env, inner)
        if isinstance(env, pettingzoo.AECEnv):
            return TurnGame(env)
    return None


def _converted_from(env: Any) -> Any:
    """The turn-based game in a parallel one, if only PettingZoo's own guards lie between."""
    *wrappers, inner = layers(env)
    kinds = [
        type(one).__name__ for one in wrappers if type(one).__module__.startswith("pettingzoo.")
    ]
    plain = len(kinds) == len(wrappers) and set(kinds[1:]) <= _GUARDS
    return inner if plain and kinds[:1] == ["aec_to_parallel_wrapper"] else None


def _is_done(env: Any, agent: Agent) -> bool:
    return bool(env.terminations.get(agent) or env.truncations.get(agent))


def _reset_result(result: Any) -> Any:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise EnvError("The environment's reset must return (observation, info).")
    return result


def _step_result(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise EnvError(
            "The environment's step must return (observation, reward, terminated, truncated, info)."
        )
    return result
