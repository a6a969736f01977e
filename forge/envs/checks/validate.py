"""Checks on an environment's arrays, cheap enough to run on every tick."""

import math
from collections.abc import Iterator

import numpy as np

from forge.envs.base import REWARDS, Env, are_same, env_arrays, message, shape_problems
from forge.errors import EnvError


def validate(env: Env, tick: int) -> None:
    """Raise an EnvError for the first problem."""
    for problem in problems(env, tick):
        raise EnvError(problem)


class Validator:
    """`validate` for each tick of one environment. It checks an array's shape only once."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._well_shaped: list[object] = []

    def __call__(self, tick: int) -> None:
        if not are_same(arrays := env_arrays(self._env), self._well_shaped):
            validate(self._env, tick)
            self._well_shaped = arrays
        else:
            for problem in _value_problems(self._env, tick):
                raise EnvError(problem)


def problems(env: Env, tick: int) -> Iterator[str]:
    """What is wrong after a reset or a step: one message per key, naming the first agent."""
    yield from list(shape_problems(env, tick)) or _value_problems(env, tick)


def _value_problems(env: Env, tick: int) -> Iterator[str]:
    for name in REWARDS:
        if not _surely_finite(paid := getattr(env, name)):
            yield from blame(env, tick, ~np.isfinite(paid), f"key '{name}' is NaN or infinite")
    if np.count_nonzero(stray := env.acts > env.alive):
        yield from blame(env, tick, stray, "key 'acts' is set, but it is not alive")
    tables = [("observation", env.obs, env.alive)]
    if np.count_nonzero(env.truncated):
        tables.append(("final observation", env.final_obs, env.truncated))
    for group in env.groups:
        for name, table, read in tables:
            for key, array in table[group].items():
                if array.dtype.kind == "f" and not _surely_finite(array):
                    bad = ~np.isfinite(array).reshape(env.slots, -1).all(1)
                    what = f"{name} key '{key}' is NaN or infinite"
                    yield from blame(env, tick, bad & read & (env.group == group), what)
        yield from mask_problems(env, tick, group)


def _surely_finite(array: np.ndarray) -> bool:
    """One pass with no temporary. Huge finite values overflow and get the exact test."""
    return math.isfinite(np.vdot(array, array))


def mask_problems(env: Env, tick: int, group: int) -> Iterator[str]:
    """A message for each branch in which an agent of the group has no legal choice."""
    if np.count_nonzero(env.masks[group]) == env.masks[group].size:
        return
    start = 0
    for branch, choices in enumerate(env.action_layouts[group].branches.tolist()):
        mask = env.masks[group][:, start : start + choices]
        start += choices
        # Many environments have a first choice that is always legal.
        if np.count_nonzero(env.acts > mask[:, 0]):
            stuck = (env.acts > mask.any(1)) & (env.group == group)
            what = f"key 'action_mask' allows no choice in branch {branch}"
            yield from blame(env, tick, stuck, what)


def blame(env: Env, tick: int, bad: np.ndarray, what: str) -> Iterator[str]:
    """The message about the first of the `bad` slots, if there is one."""
    if np.count_nonzero(bad):
        yield message(env.agent_name(int(bad.argmax())), tick, what)
