"""Checks on an environment's arrays, cheap enough to run on every tick."""

import math
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from traceback import FrameSummary

import numpy as np

from forge.envs.base import Env
from forge.errors import EnvError

_FLAGS = ("terminated", "truncated", "alive", "acts")


def validate(env: Env, tick: int) -> None:
    """Raise an EnvError for the first problem."""
    for problem in problems(env, tick):
        raise EnvError(problem)


def problems(env: Env, tick: int) -> Iterator[str]:
    """What is wrong after a reset or a step: one message per key, naming the first agent."""
    if misshapen := list(shape_problems(env, tick)):
        yield from misshapen
        return
    if not _surely_finite(env.reward):
        yield from _blame(env, tick, ~np.isfinite(env.reward), "key 'reward' is NaN or infinite")
    if np.count_nonzero(stray := env.acts > env.alive):
        yield from _blame(env, tick, stray, "key 'acts' is set, but it is not alive")
    tables = [("observation", env.obs, env.alive)]
    if np.count_nonzero(env.truncated):
        tables.append(("final observation", env.final_obs, env.truncated))
    for group in env.groups:
        for name, table, read in tables:
            for key, array in table[group].items():
                if array.dtype.kind == "f" and not _surely_finite(array):
                    bad = ~np.isfinite(array).reshape(env.slots, -1).all(1)
                    what = f"{name} key '{key}' is NaN or infinite"
                    yield from _blame(env, tick, bad & read & (env.group == group), what)
        if np.count_nonzero(mask := env.masks[group]) < mask.size:
            yield from _mask_problems(env, tick, group)


def shape_problems(env: Env, tick: int) -> Iterator[str]:
    """Arrays that the environment replaced with ones of another shape or kind."""
    rows = (env.slots,)
    for name in ("reward", "life", *_FLAGS):
        array = getattr(env, name)
        if getattr(array, "shape", None) != rows:
            yield _misshapen(env, tick, 0, f"key '{name}'", array, rows)
        elif name in _FLAGS and array.dtype.kind != "b":
            yield message(env.agent_name(0), tick, f"key '{name}' is {array.dtype}, not bool")
    for name, array in env.infos.items():
        if getattr(array, "shape", None) != rows:
            yield _misshapen(env, tick, 0, f"info key '{name}'", array, rows)
    for group in env.groups:
        for leaf in env.obs_layouts[group].leaves:
            shape = rows + leaf.shape
            for name, tables in (("observation", env.obs), ("final observation", env.final_obs)):
                array = tables[group].get(leaf.key) if isinstance(tables[group], dict) else None
                if getattr(array, "shape", None) != shape:
                    yield _misshapen(env, tick, group, f"{name} key '{leaf.key}'", array, shape)
        shape = (env.slots, env.action_layouts[group].logits)
        if getattr(env.masks[group], "shape", None) != shape:
            yield _misshapen(env, tick, group, "key 'action_mask'", env.masks[group], shape)


def message(agent: object, tick: int, what: str) -> str:
    """The one form of every complaint about an agent."""
    return f"Agent '{agent}' at tick {tick}: {what}."


def own_line(stack: Sequence[FrameSummary]) -> str:
    """The innermost place that Forge has called into: the user's, or else a package's, or any."""
    forge, paths = f"{Path(__file__).parents[1]}/", sysconfig.get_paths()

    def rank(frame: FrameSummary) -> int:
        if frame.filename.startswith((forge, "<")):
            return 0
        if frame.filename.startswith((paths["purelib"], paths["platlib"])):
            return 1
        return 0 if frame.filename.startswith(paths["stdlib"]) else 2

    first = next((at for at, frame in enumerate(stack) if frame.filename.startswith(forge)), 0)
    frame = max(reversed(stack[first:]), key=rank)
    return f"line {frame.lineno} of {frame.filename}, in {frame.name}()"


def _surely_finite(array: np.ndarray) -> bool:
    """One pass with no temporary. Huge finite values overflow and get the exact test."""
    return math.isfinite(np.vdot(array, array))


def _mask_problems(env: Env, tick: int, group: int) -> Iterator[str]:
    start = 0
    for branch, choices in enumerate(env.action_layouts[group].branches.tolist()):
        mask = env.masks[group][:, start : start + choices]
        start += choices
        # Many environments have a first choice that is always legal.
        if np.count_nonzero(env.acts > mask[:, 0]):
            stuck = (env.acts > mask.any(1)) & (env.group == group)
            what = f"key 'action_mask' allows no choice in branch {branch}"
            yield from _blame(env, tick, stuck, what)


def _blame(env: Env, tick: int, bad: np.ndarray, what: str) -> Iterator[str]:
    if np.count_nonzero(bad):
        yield message(env.agent_name(int(bad.argmax())), tick, what)


def _misshapen(env: Env, tick: int, team: int, what: str, array: object, shape: tuple) -> str:
    found = f"has shape {array.shape}" if isinstance(array, np.ndarray) else "is not an array"
    agent = env.agent_name(int((env.team == team).argmax()))
    return message(agent, tick, f"{what} {found}; with a row for every slot it must be {shape}")
