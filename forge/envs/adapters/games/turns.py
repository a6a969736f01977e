"""PettingZoo's turn-based (AEC) interface."""

import copy
import math
from collections.abc import Hashable, Mapping
from typing import Any

from forge.envs.adapters.games.game import (
    NOTHING,
    Agent,
    Fault,
    Game,
    StepResult,
    agents_in,
    is_set,
    number,
)
from forge.errors import EnvError


class TurnGame(Game):
    """One advance is one move, and then the `step(None)` of each agent that it finished.

    `rewards` has each reward once, when it is earned, and `last()` has their sum since the agent's
    last move. The memo keeps that sum, and the one over the episode, to hold the two together.
    """

    kind = "PettingZoo turn-based"

    def start(self, seed: int) -> StepResult:
        self.reset_env(seed)
        self.memo |= {"due": {}, "total": {}}
        self._require_attributes()
        return self._next_turn({})

    def advance(self, actions: dict[Agent, Any]) -> StepResult:
        ((mover, action),) = actions.items()
        self.env.step(action)
        self.memo.get("due", {}).pop(mover, None)
        rewards: dict[Agent, float] = {}
        try:
            self._collect(rewards, self.env.rewards)
            return self._next_turn(rewards)
        except (AttributeError, LookupError, TypeError, ValueError):
            self._require_attributes()  # only now, since each is read through every wrapper
            raise

    def _require_attributes(self) -> None:
        env = self.env
        for name in "rewards", "terminations", "truncations", "infos":
            value = getattr(env, name, ())
            if not (isinstance(value, Mapping) or (name == "infos" and value is None)):
                raise EnvError(f"A turn-based environment must keep self.{name}, a dict by agent.")
        if agents_in(env, "agents") is None:
            raise EnvError("A turn-based environment must list the living agents in self.agents.")
        if not isinstance(getattr(env, "agent_selection", []), Hashable):
            raise EnvError("A turn-based environment must name its mover in self.agent_selection.")

    def _next_turn(self, rewards: dict[Agent, float]) -> StepResult:
        env = self.env
        ended: dict[Agent, bool] = {}
        final, infos = {}, dict(env.infos or NOTHING)
        while env.agents and is_done(env, agent := env.agent_selection):
            if agent in ended:
                if all(is_done(env, other) for other in env.agents):
                    break
                raise EnvError(f"Agent '{agent}' is done, but step(None) did not remove it.")
            ended[agent] = not env.terminations.get(agent)
            if ended[agent]:
                final[agent] = copy.deepcopy(env.observe(agent))
            self._compare_with_last(agent, rewards)
            before = dict(env.rewards)
            env.step(None)
            infos.update(env.infos or NOTHING)
            # Rewards that a dead agent's step merely left standing are not new.
            if any(reward != before.get(other) for other, reward in env.rewards.items()):
                self._collect(rewards, env.rewards)
            elif any(env.rewards.values()):
                self.memo.pop("due", None)  # but last() may count them again, as Shimmy's does
            for sums in self.memo.get("due", {}), self.memo.get("total", {}):
                sums.pop(agent, None)
        living = [] if all(is_done(env, agent) for agent in env.agents) else list(env.agents)
        for agent in env.terminations:
            if agent not in living and is_done(env, agent):
                ended.setdefault(agent, not env.terminations[agent])
        if not living:
            return StepResult((), NOTHING, infos, rewards, ended, final, True, any(ended.values()))
        if (mover := env.agent_selection) not in living:
            raise EnvError(f"It is the turn of '{mover}', which is not in `agents`.")
        self._compare_with_last(mover, rewards)
        return StepResult(living, {mover: env.observe(mover)}, infos, rewards, ended, final)

    def _collect(self, rewards: dict[Agent, float], earned: dict[Agent, Any]) -> None:
        memo = self.memo
        for agent, reward in earned.items():
            if reward := number(reward, agent):
                memo["pays_by_rewards"] = True
                for sums in rewards, memo.get("due", {}), memo.get("total", {}):
                    sums[agent] = sums.get(agent, 0.0) + reward

    def _compare_with_last(self, agent: Agent, rewards: dict[Agent, float]) -> None:
        """Follow whichever of the two a game pays through, and refuse one where they differ."""
        memo = self.memo
        if (said := self._sum_in_last(agent)) is None:
            return
        if said:
            memo["pays_by_last"] = True
        if "due" not in memo or "pays_by_last" not in memo:
            return
        if "pays_by_rewards" not in memo:
            rewards[agent] = said
            return
        due, total = memo["due"].get(agent, 0.0), memo["total"].get(agent, 0.0)
        # Many games never set the sum back to 0.
        if math.isfinite(due) and not (_is_close(said, due) or _is_close(said, total)):
            raise Fault(
                agent,
                f"key 'rewards' gave it {due:g} since its last move, but last() gives {said:g}. "
                "In every step, set _cumulative_rewards[agent] to 0, clear self.rewards, fill "
                "it, and then call _accumulate_rewards()",
            )

    def _sum_in_last(self, agent: Agent) -> float | None:
        """The reward that `last()` gives, or None in a game that keeps no such sums."""
        last = getattr(self.env, "last", None)
        if callable(last) and last.__module__ != "pettingzoo.utils.env":
            return number(last(observe=False)[1], agent)
        sums = getattr(self.env, "_cumulative_rewards", NOTHING)  # which PettingZoo's own reads
        return number(sums[agent], agent) if agent in sums else None


def is_done(env: Any, agent: Agent) -> bool:
    return is_set(env.terminations.get(agent, False), agent, "terminated") or is_set(
        env.truncations.get(agent, False), agent, "truncated"
    )


def _is_close(one: float, other: float) -> bool:
    """To the rounding of sums in float32."""
    return math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-4)
