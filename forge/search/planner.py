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
    """The result of `plan`: the `actions` played, their `reward`, and the final `state`."""

    actions: list[Any]
    reward: float
    state: State


def plan(pool: Pool, ticks: int | None = None, seed: int = 0, **settings: Any) -> Plan:
    """Plays from a pool's current state by searching before every move, for up to `ticks` actions.

    Other keywords are those of `Search`. It plays the survivors' most common first action, or their
    mean for continuous actions. If none survives, or a walker that ended earned more than all that
    did, it follows the best ended walker, since an end can be the goal.

    Stepping an equal pool through the actions, from the same seed, gives the same reward.
    """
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
    """Minimises a function within a box by swarm search, and gives the best point and its value.

    `function` takes points [walkers, size] and gives values [walkers]. A walker dies where the
    value is not finite. Other keywords are those of `Search`, with 64 `walkers`, 200 `epochs` and
    `keep_best` by default.
    """
    problem, config = BoxProblem(function, low, high), Config(use_preset=False)
    read = read_settings(_BOX_DEFAULTS | settings, config)
    cluster = open_cluster(ray, read.swarms, config, function)
    with Swarms(lambda: problem, read, cluster, seed) as swarms:
        best = swarms.search_from(None)
    if best.dead:
        raise UsageError("The function was not finite at any point tried. Narrow the box.")
    return best.state, -best.reward
