"""Which interface an environment has: by its type, its methods or, at last, a trial step."""

import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Tuple

from forge.envs.adapters.games.game import Game, is_many
from forge.envs.adapters.games.parallel import ActiveGame, CycleGame, ParallelGame
from forge.envs.adapters.games.rllib import RllibGame
from forge.envs.adapters.games.single import GymGame
from forge.envs.adapters.games.tuples import TupleGame
from forge.envs.adapters.games.turns import TurnGame
from forge.envs.adapters.old_gym import step_result
from forge.envs.adapters.snapshots import layers

_GUARDS = {"OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"}
_TAKING_TURNS = "turn_based_aec_to_parallel_wrapper"

log = logging.getLogger(__name__)


def is_playable(env: object) -> bool:
    """Whether it is an instance with the methods that every interface has."""
    methods = (getattr(env, name, None) for name in ("reset", "step"))
    return not isinstance(env, type) and all(map(callable, methods))


def game_for(env: Any) -> Game:
    """The game that an environment's type and methods suggest."""
    if isinstance(env, gymnasium.Env) and not callable(getattr(env, "action_space", None)):
        names = ("get_action_space", "action_spaces")
        by_agent = any(getattr(layers(env)[-1], name, None) for name in names)
        is_rllib = any(kind.__module__.startswith("ray.") for kind in type(layers(env)[-1]).__mro__)
        has_none = getattr(env, "action_space", None) is None
        return RllibGame(env) if by_agent and (is_rllib or has_none) else GymGame(env)
    # PettingZoo is optional, and whoever made one of its environments has imported it.
    is_parallel = isinstance(env, getattr(sys.modules.get("pettingzoo"), "ParallelEnv", ()))
    if not is_parallel and callable(getattr(env, "observe", None)) and _has_spaces_by_agent(env):
        return TurnGame(env)
    if is_parallel or _has_spaces_by_agent(env):
        return _parallel_game(env)
    return GymGame(env)


def recognise(env: Any) -> Callable[[Any], Game]:
    """What makes the game for environments like this one, which may be reset and stepped.

    Gymnasium's interface has several agents where its step gives several rewards.
    """
    game = game_for(env)
    if not isinstance(game, GymGame):
        return game_for
    (seen,) = game.start(0).observations.values()
    observations, actions = game.spaces(None)
    if isinstance(observations, Tuple) and isinstance(actions, Tuple):
        if len(observations) == len(actions) and is_many(_trial_reward(TupleGame(env))):
            return TupleGame
        if getattr(layers(env)[-1], "n_agents", 0) == len(actions) > 1:
            log.warning(
                f"The environment has {len(actions)} agents but one reward, so one policy chooses "
                "all their actions. For agents of their own, give a list of rewards: "
                f"gymnasium.wrappers.TransformReward(env, lambda r: [r] * {len(actions)})."
            )
    elif _may_be_by_agent(seen, observations, actions):
        return RllibGame if isinstance(_trial_reward(RllibGame(env)), Mapping) else game_for
    return game_for


def _trial_reward(game: Game) -> Any:
    """None after an error, which comes again, with its tick, when the environment is played."""
    try:
        report = game.start(0)
        moves = {
            agent: game.filler(agent, seen, report.infos.get(agent))
            for agent, seen in report.observations.items()
        }
        joined = game.joined(moves.values()) if isinstance(game, TupleGame) else moves
        return step_result(game.env.step(joined))[1]
    except Exception:
        return None


def _may_be_by_agent(seen: Any, observations: gymnasium.Space, actions: gymnasium.Space) -> bool:
    if not isinstance(seen, Mapping):
        return False
    fits = isinstance(observations, Dict) and observations.keys() <= seen.keys()
    return not fits or (isinstance(actions, Dict) and seen.keys() <= actions.keys())


def _has_spaces_by_agent(env: Any) -> bool:
    if isinstance(env, getattr(sys.modules.get("pettingzoo"), "AECEnv", ())):
        return True
    return callable(getattr(env, "action_space", None)) or hasattr(env, "action_spaces")


def _parallel_game(env: Any) -> Game:
    *wrappers, inner = layers(env)
    own = [one for one in wrappers if type(one).__module__.startswith("pettingzoo.")]
    kinds = [type(one).__name__ for one in own]
    if _TAKING_TURNS in kinds:
        conversion = own[kinds.index(_TAKING_TURNS)]
        return TurnGame(env.aec_env) if conversion is env else ActiveGame(env, conversion.aec_env)
    only_guards = len(own) == len(wrappers) and set(kinds[1:]) <= _GUARDS
    if only_guards and kinds[:1] == ["aec_to_parallel_wrapper"]:
        return CycleGame(env, inner)
    return ParallelGame(env)
