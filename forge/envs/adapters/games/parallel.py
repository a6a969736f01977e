"""PettingZoo's parallel interface, and PettingZoo's conversions to it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from forge.envs.adapters.games.game import (
    NOTHING,
    Agent,
    Fault,
    Game,
    StepResult,
    agents_in,
    is_many,
    is_set,
)
from forge.envs.adapters.games.turns import is_done
from forge.envs.adapters.old_gym import reset_result, step_result
from forge.errors import EnvError

EVERYONE = "__all__"
"""RLlib's key for the flag that ends the episode. Ports to PettingZoo often keep it."""
MOST_EMPTY_STEPS = 200
"""In a row. A few may be a pause in which all agents rest."""


class ParallelGame(Game):
    """An agent moves when it is in `agents` and has an observation."""

    kind = "PettingZoo parallel"
    _first_keys: frozenset[Any] = frozenset()
    _empty_steps = 0

    def start(self, seed: int) -> StepResult:
        seen, infos = reset_result(self.reset_env(seed))
        result = self._read(seen, NOTHING, NOTHING, NOTHING, infos)
        _require_own_ids(result.living, seen)
        self._first_keys = frozenset(seen)
        return result

    def advance(self, actions: dict[Agent, Any]) -> StepResult:
        parts = step_result(self.env.step(actions))
        result = self._read(*parts)
        is_empty = not result.final_observations and not any(parts)
        self._empty_steps = self._empty_steps + 1 if is_empty else 0
        if self._empty_steps >= MOST_EMPTY_STEPS:
            raise EnvError(
                f"The environment's step returned five empty dicts {MOST_EMPTY_STEPS} times in a "
                "row, so there is nothing to learn from. Return an observation, a reward and the "
                "flags for every agent that moved."
            )
        return result

    def _read(self, seen: Any, rewards: Any, dead: Any, cut: Any, infos: Any) -> StepResult:
        listed = agents_in(self.env, "agents")
        if listed is None:
            raise EnvError("A parallel environment must list the living agents in self.agents.")
        require_dicts(listed, observation=seen, reward=rewards, info=(infos := any_infos(infos)))
        ended, fate = read_ends(dead, cut, listed)
        living = [agent for agent in listed if agent not in ended] if ended else list(listed)
        if fate is not None or not living:
            is_cut = any(ended.values()) if fate is None else fate
            return StepResult((), NOTHING, infos, rewards, ended, seen, True, is_cut)
        moving = {agent: value for agent in living if (value := seen.get(agent)) is not None}
        # All may be resting, unless there is a strange key for each.
        if not moving and len(seen.keys() - self._first_keys - ended.keys()) == len(listed):
            _require_own_ids(listed, seen)
        result = StepResult(living, moving, infos, rewards, ended, seen)
        if len(living) < len(listed):
            for agent in filter(ended.__contains__, listed):
                result.fillers[agent] = self.filler(agent, seen.get(agent), infos.get(agent))
        return result


class CycleGame(ParallelGame):
    """A parallel environment that PettingZoo made from a turn-based one, played from the inside.

    PettingZoo's conversion computes every observation twice, and reads each attribute through
    wrappers that only guard against mistakes which Forge does not make.
    """

    def __init__(self, env: Any, inner: Any) -> None:
        super().__init__(env)
        self._inner = inner

    def advance(self, actions: dict[Agent, Any]) -> StepResult:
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
        if not self.memo:
            self._check_payment(rewards)
        ends = dict(game.terminations), dict(game.truncations), dict(game.infos)
        seen = {agent: game.observe(agent) for agent in game.agents}
        while game.agents and is_done(game, game.agent_selection):
            game.step(None)
        self.env.agents = game.agents
        return self._read(seen, rewards, *ends)

    def _check_payment(self, rewards: dict[Agent, Any]) -> None:
        if any(rewards.values()):
            self.memo["paid"] = True
            return
        for agent, owed in getattr(self._inner, "_cumulative_rewards", NOTHING).items():
            if owed:
                raise Fault(
                    agent,
                    f"last() gives the reward {owed}, but key 'rewards', which aec_to_parallel "
                    "reads, stays 0. Set self.rewards, or give Forge the turn-based game itself",
                )


class ActiveGame(ParallelGame):
    """A wrapped `turn_based_aec_to_parallel`: all agents observe, but only one plays."""

    kind = "PettingZoo turn-based"

    def __init__(self, env: Any, turns: Any) -> None:
        super().__init__(env)
        self._turns = turns

    def _read(self, *parts: Any) -> StepResult:  # type: ignore[override]
        result, active = super()._read(*parts), self._turns.agent_selection
        result.observations = {a: seen for a, seen in result.observations.items() if a == active}
        return result


def _require_own_ids(agents: Any, seen: Any) -> None:
    if agents and seen and not any(agent in seen for agent in agents):
        raise Fault(
            next(iter(agents)),
            f"the observations have the keys {list(seen)[:4]}, and none is in `agents`. "
            "Use the agents' own ids as keys",
        )


def any_infos(infos: Any) -> Any:
    """None, or anything else that is empty, stands for no infos."""
    return infos if isinstance(infos, np.ndarray) or infos else NOTHING


def require_dicts(agents: Any, **parts: Any) -> None:
    for key, part in parts.items():
        if type(part) is not dict and not isinstance(part, Mapping):
            raise Fault(
                next(iter(agents), "any"),
                f"key '{key}' is a {type(part).__name__}. Give a dict by agent",
            )


def read_ends(dead: Any, cut: Any, agents: Any) -> tuple[dict[Agent, bool], bool | None]:
    """`StepResult.ended`, and the same flag for the whole episode or None if it goes on."""
    ended: dict[Agent, bool] = {}
    for key, flags in ("truncated", cut), ("terminated", dead):  # the later one wins
        if type(flags) is not dict and not isinstance(flags, Mapping):
            if is_many(flags):
                require_dicts(agents, **{key: flags})
            flags = {EVERYONE: flags}
        for agent, flag in flags.items():
            if flag is not False and is_set(flag, agent, key):
                ended[agent] = key == "truncated"
    return ended, ended.pop(EVERYONE, None)
