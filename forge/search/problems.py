"""What walkers move through: an environment, or the box of a function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from forge.envs.masks import split_observation
from forge.envs.sampling import random_actions
from forge.errors import EnvError, UsageError
from forge.search.recipe import Recipe
from forge.search.simulator import State, Step
from forge.search.swarm import Walker, pay_for_time
from forge.spaces import Table

HOLD_CHANCE = 0.93

Stepper = Callable[[bool, list[Any], list[State], list[int]], list[Step]]
"""`Pool.steps` or `Simulator.steps`."""


class EnvProblem:
    """Moves walkers by sampled legal actions. Without a `stepper`, it builds its own simulator."""

    def __init__(self, recipe: Recipe, dt: int, imitate: float, stepper: Stepper | None) -> None:
        self._recipe, self._dt, self._stepper = recipe, dt, stepper or recipe.build().steps
        self._imitate = imitate if recipe.has_others else 0

    def start(self, root: State, count: int, rng: np.random.Generator) -> list[Walker]:
        position = self._position(root.observation)
        return [Walker(root, position, dead=root.terminated, ended=root.ended)] * count

    def move(self, walkers: list[Walker], rng: np.random.Generator) -> list[Walker]:
        layout, states = self._recipe.actions, [walker.state for walker in walkers]
        table = random_actions(layout, np.array([state.mask for state in states]), rng)
        if pay_for_time(walkers):
            self._hold_actions(walkers, table, rng)
        imitates = (
            rng.random(len(walkers)) < self._imitate if self._imitate else [False] * len(states)
        )
        # Copies that drew the same action have the same future, so it is played once.
        keys = [
            (state, imitates[row] or b"".join(part[row].tobytes() for part in table.values()))
            for row, state in enumerate(states)
        ]
        rows = {key: row for row, key in enumerate(keys)}
        actions = [None if imitates[row] else layout.read(table, row) for row in rows.values()]
        starts = [states[row] for row in rows.values()]
        steps = self._stepper(True, actions, starts, [self._dt] * len(rows))
        moved = {
            key: self._after(walkers[row], action, step)
            for (key, row), action, step in zip(rows.items(), actions, steps, strict=True)
        }
        return [moved[key] for key in keys]

    def _hold_actions(self, walkers: list[Walker], table: Table, rng: np.random.Generator) -> None:
        """Have most walkers repeat their last action, since fresh draws cancel out."""
        for row in np.flatnonzero(rng.random(len(walkers)) < HOLD_CHANCE):
            if walkers[row].actions and walkers[row].state.mask.all():
                self._recipe.actions.write(table, row, walkers[row].actions[-1])

    def _after(self, walker: Walker, action: Any, step: Step) -> Walker:
        played = step.info["actions"] if action is None else [action] * step.ticks
        position = self._position(step.observation)
        if step.terminated and not np.isfinite(position).all():
            position = walker.position  # as in training, a death needs no observation
        # One such number would make every walker's fitness NaN, and the search blind.
        for key, values in ("reward", step.reward), ("observation", position):
            if not np.isfinite(values).all():
                raise EnvError(
                    f"The {key} is NaN or infinite, {len(walker.actions) + step.ticks} ticks "
                    "into a search. Run python -m forge.check on this environment."
                )
        return Walker(
            step.state,
            position,
            walker.reward + step.reward,
            (*walker.actions, *played),
            step.terminated,
            step.terminated or step.truncated,
        )

    def _position(self, observation: Any) -> np.ndarray:
        seen, _ = split_observation(observation)
        parts = [leaf.take(seen).ravel() for leaf in self._recipe.observations.leaves]
        return np.concatenate(parts, dtype=float)


class BoxProblem:
    """A walker is a point, and its reward is minus the function's value there."""

    def __init__(self, function: Callable[[np.ndarray], Any], low: Any, high: Any) -> None:
        try:
            low, high = np.broadcast_arrays(*(np.array(b, float, ndmin=1) for b in (low, high)))
            fits = low.ndim == 1 and np.isfinite([low, high]).all() and (low <= high).all()
        except (TypeError, ValueError):
            fits = False
        if not (fits and low.size):
            raise UsageError("low and high must be equally long lists of finite low <= high.")
        self._function, self._low, self._high = function, low, high

    def start(self, root: None, count: int, rng: np.random.Generator) -> list[Walker]:
        points = rng.uniform(self._low, self._high, (count, len(self._low)))
        return [Walker(point, point) for point in points]

    def move(self, walkers: list[Walker], rng: np.random.Generator) -> list[Walker]:
        points, width = np.array([walker.state for walker in walkers]), self._high - self._low
        # Steps of many sizes, so that some leave a basin while others settle in it.
        sizes = 10 ** rng.uniform(-4, -0.5, (len(points), 1))
        points = np.clip(
            points + sizes * width * rng.normal(size=points.shape), self._low, self._high
        )
        values = np.array(self._function(points.copy()), float)
        if values.shape != (len(points),):
            raise UsageError(
                f"The function must give one value for each row of {list(points.shape)}, "
                f"not {list(values.shape)}."
            )
        # A dead walker takes the worst living value, which keeps the rescaling finite.
        dead = ~np.isfinite(values)
        values[dead] = values[~dead].max() if not dead.all() else np.inf
        positions = points / np.where(width > 0, width, 1)
        return [
            Walker(point, position, -float(value), dead=bool(died), ended=bool(died))
            for point, position, value, died in zip(points, positions, values, dead, strict=True)
        ]
