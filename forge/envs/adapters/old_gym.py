"""Resets, steps and spaces in today's form, from code written for any version of Gym."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from forge.envs.adapters.reach import layers
from forge.errors import EnvError


def seeded_reset(env: Any) -> Callable[[int], Any]:
    """A function that resets `env` with a seed. Old environments have a method `seed` for it."""
    stack = layers(env)
    depth = next((at for at, layer in enumerate(stack) if not _takes_seed(layer)), None)
    if depth is None or any(map(_may_convert, stack[:depth])):
        return lambda seed: env.reset(seed=seed)
    if any(isinstance(layer, gymnasium.Wrapper) for layer in stack[:depth]):
        raise EnvError(
            f"{type(stack[depth]).__name__}.reset takes no seed, as in the old Gym API, so it "
            "cannot go inside Gymnasium's wrappers. Name the class itself as the environment, "
            "or write reset(self, *, seed=None, options=None)."
        )

    def reset(seed: int) -> Any:
        if callable(getattr(env, "seed", None)):
            env.seed(seed)
        elif isinstance(stack[-1], gymnasium.Env):
            stack[-1].np_random = np.random.default_rng(seed)
        return env.reset()

    return reset


def reset_result(result: Any, space: Any = None) -> tuple[Any, Any]:
    """(observation, info). An old reset gives the observation alone, of the given space."""
    if result is None:
        raise EnvError("The environment's reset returned None. Return (observation, info).")
    is_pair = isinstance(result, tuple | list) and len(result) == 2 and is_info(result[1])
    if is_pair and not _is_observation(result, space):
        return result[0], result[1] or {}
    return result, {}


def step_result(result: Any) -> Any:
    """(observation, reward, terminated, truncated, info). An old step has `done` for the flags."""
    size = len(result) if isinstance(result, tuple | list) else 0
    if size == 5:
        return result
    if size != 4 or not is_info(result[3]):
        raise EnvError(
            "The environment's step must return (observation, reward, terminated, truncated, info)."
        )
    observation, reward, done, info = result
    return observation, reward, *_split(done, info), info


def modern_space(space: Any) -> Any:
    """A space of the old `gym` package, or a list or dict of spaces, as Gymnasium's."""
    if isinstance(space, spaces.Space):
        return space
    if _is_old(space, "Tuple") or isinstance(space, list | tuple):
        return spaces.Tuple([_part(part) for part in getattr(space, "spaces", space)])
    if _is_old(space, "Dict") or isinstance(space, dict):
        return spaces.Dict(
            [(k, _part(part)) for k, part in getattr(space, "spaces", space).items()]
        )
    if _is_old(space, "Box"):
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if _is_old(space, "Discrete"):
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if _is_old(space, "MultiDiscrete"):
        return spaces.MultiDiscrete(space.nvec)
    if _is_old(space, "MultiBinary"):
        return spaces.MultiBinary(space.n)
    if _is_old(space, "Text"):
        return spaces.Text(space.max_length)
    if _is_old(space, "Sequence"):
        return spaces.Sequence(_part(space.feature_space))
    return space


def _part(space: Any) -> spaces.Space:
    if not isinstance(converted := modern_space(space), spaces.Space):
        kind = f"{type(space).__module__}.{type(space).__name__}"
        raise EnvError(f"A {kind} is among the spaces. Import them from gymnasium.spaces.")
    return converted


def _is_old(space: Any, kind: str) -> bool:
    return isinstance(space, getattr(sys.modules.get("gym.spaces"), kind, ()))


def _takes_seed(layer: Any) -> bool:
    try:
        parameters = inspect.signature(layer.reset).parameters
    except (AttributeError, ValueError):  # no environment, or written in C
        return True
    return "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _may_convert(wrapper: Any) -> bool:
    """Whether its reset may keep the seed from what it wraps. Gymnasium's and old ones do not."""
    if isinstance(wrapper, gymnasium.Wrapper):
        return not wrapper.reset.__module__.startswith("gymnasium.")
    return "seed" in inspect.signature(wrapper.reset).parameters


def is_info(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(part is None or isinstance(part, Mapping) for part in value)
    return value is None or isinstance(value, Mapping)


def _is_observation(pair: Any, space: Any) -> bool:
    """Whether what looks like (observation, info) is an observation that ends in a dict."""
    is_pair = isinstance(space, spaces.Tuple) and len(space) == 2
    return (
        is_pair
        and isinstance(space[1], spaces.Dict)
        and space[1].keys() <= dict(pair[1] or {}).keys()
    )


def _split(done: Any, info: Any) -> tuple[Any, Any]:
    """(terminated, truncated), in the shape of `done`. Old time limits leave a mark in the info."""
    if isinstance(done, Mapping):
        pairs = {agent: _split(flag, (info or {}).get(agent)) for agent, flag in done.items()}
        return tuple({agent: pair[side] for agent, pair in pairs.items()} for side in (0, 1))  # type: ignore[return-value]
    if isinstance(info, list | tuple) and np.shape(done) == (len(info),):
        return tuple(zip(*map(_split, done, info), strict=True))  # type: ignore[return-value]
    is_cut = isinstance(info, Mapping) and info.get("TimeLimit.truncated")
    return (False, done) if is_cut else (done, False)
