"""RLlib's MultiAgentEnv, and whatever has its shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from forge.envs.adapters import reach
from forge.envs.adapters.games.game import NOTHING, Agent, Game, StepResult
from forge.envs.adapters.games.parallel import any_infos, read_ends, require_dicts
from forge.envs.adapters.old_gym import modern_space, reset_result, step_result


class RllibGame(Game):
    """An agent moves when it has an observation, and rests otherwise. "__all__" ends the episode.

    Such environments seldom keep `agents` up to date, so the memo holds who is alive.
    """

    kind = "RLlib multi-agent"

    def possible_agents(self) -> Sequence[Agent]:
        if declared := self._attribute("possible_agents") or self._attribute("action_spaces"):
            return list(declared)
        if ids := self._attribute("_agent_ids"):
            return sorted(ids, key=str)
        parts = getattr(modern_space(self._attribute("action_space")), "spaces", None)
        is_by_agent = isinstance(parts, Mapping) and self.memo["living"].keys() <= parts.keys()
        return list(parts) if is_by_agent else []  # type: ignore[arg-type]

    def start(self, seed: int) -> StepResult:
        seen, infos = reset_result(self.reset_env(seed))
        require_dicts((), observation=seen, info=infos)
        # A player may be paid before its first turn.
        living = self.memo["living"] = dict.fromkeys([*(self._attribute("agents") or ()), *seen])
        return StepResult(list(living), seen, infos, NOTHING, NOTHING, NOTHING, not living)

    def advance(self, actions: dict[Agent, Any]) -> StepResult:
        seen, rewards, dead, cut, infos = step_result(self.env.step(actions))
        require_dicts(actions, observation=seen, reward=rewards, info=(infos := any_infos(infos)))
        ended, fate = read_ends(dead, cut, actions)
        moving = {agent: value for agent, value in seen.items() if agent not in ended}
        living = self.memo["living"]
        living.update(dict.fromkeys(moving))
        for agent in ended:
            living.pop(agent, None)
        if fate is None and living:
            return StepResult(list(moving), moving, infos, rewards, ended, seen)
        return StepResult((), NOTHING, infos, rewards, ended, seen, True, bool(fate))

    def _space(self, name: str, agent: Agent) -> gymnasium.Space:
        """From `get_x_space(agent)`, `x_spaces[agent]`, `x_space[agent]`, or else `x_space`."""
        method = reach.find(self.env, f"get_{name}")
        if method and (space := method(agent)) is not None:
            return modern_space(space)
        if isinstance(by_agent := self._attribute(f"{name}s"), Mapping) and agent in by_agent:
            return modern_space(by_agent[agent])
        space = self.own_space(name)
        is_by_agent = isinstance(space, gymnasium.spaces.Dict) and agent in space.spaces
        return space[agent] if is_by_agent else space  # type: ignore[index]

    def _attribute(self, name: str) -> Any:
        found = (getattr(layer, name, None) for layer in reach.layers(self.env))
        return next((value for value in found if value is not None), None)
