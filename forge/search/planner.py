"""Two uses of a search: play by searching before every move, and minimise a function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from forge.config import Config
from forge.errors import UsageError
from forge.search.pool import Pool
from forge.search.problems import BoxProblem
from forge.search.search import Search, Swarms
from forge.search.settings import TICKS, open_cluster, read_settings
from forge.search.simulator import State

_BOX_DEFAULTS = {"walkers": 64, "epochs": 200, "keep_best": True}


class Plan(NamedTuple):
    """What was played, what it earned, and the state that it led to."""

    actions: list[Any]
    reward: float
    state: State


def plan(pool: Pool, ticks: int | None = None, seed: int = 0, **settings: Any) -> Plan:
    """Play on from the pool's current state, until an end or for `ticks` actions."""
    ticks = TICKS.__get__(pool.recipe.config) if ticks is None else TICKS.read("ticks", ticks)
    actions: list[Any] = []
    reward, played = 0.0, None
    with Search(pool, seed, **settings) as search:
        while len(actions) < ticks and not pool.get_state().ended:
            search.search_from(pool.get_state(), played)
            action = search.decide()
            earned = pool.step(action).reward
            actions.append(action)
            reward += earned
            played = (action, earned)
    return Plan(actions, reward, pool.get_state())


def minimize(
    function: Callable[[np.ndarray], Any],
    low: Any,
    high: Any,
    seed: int = 0,
    ray: str | None = None,
    **settings: Any,
) -> tuple[np.ndarray, float]:
    """The best point [size] found in a box, and its value.

    `function` takes points [walkers, size] and gives values [walkers]. A walker dies where the
    value is not finite.
    """
    problem, config = BoxProblem(function, low, high), Config(use_preset=False)
    read = read_settings(_BOX_DEFAULTS | settings, config)
    cluster = open_cluster(ray, read.swarms, config, function)
    with Swarms(lambda: problem, read, cluster, seed) as swarms:
        best = swarms.search_from(None)
    if best.dead:
        raise UsageError("The function was not finite at any point tried. Narrow the box.")
    return best.state, -best.reward
