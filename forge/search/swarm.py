"""Fractal Monte Carlo (Hernandez Cerezo and Duran Ballester, 2018): one swarm of walkers."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from forge.search.simulator import same


@dataclass(frozen=True, eq=False)
class Walker:
    """One path of a search: its `actions`, their `reward`, and the `state` that they led to.

    It never changes, so a copy is the same object.
    """

    state: Any = field(repr=False)
    """A pool's State, or a point of a box."""
    position: np.ndarray = field(repr=False)
    """What distances are measured between, [features]."""
    reward: float = 0.0
    actions: tuple[Any, ...] = ()
    """One per tick."""
    dead: bool = False
    ended: bool = False
    """Dead, or stopped alive by a time limit."""


class Problem(Protocol):
    def start(self, root: Any, count: int, rng: np.random.Generator) -> list[Walker]: ...

    def move(self, walkers: list[Walker], rng: np.random.Generator) -> list[Walker]: ...


def rescale(values: np.ndarray) -> np.ndarray:
    """Positive numbers [walkers] in the same order, whatever the values' offset and scale."""
    # Equal values can have a tiny standard deviation from rounding, so compare them instead.
    if values.min() == values.max():
        return np.ones(len(values))
    unit = (values - values.min()) / np.ptp(values)  # so that squaring cannot overflow
    z = (unit - unit.mean()) / unit.std()
    return np.where(z <= 0, np.exp(np.minimum(z, 0)), 1 + np.log1p(np.maximum(z, 0)))


def pay_for_time(walkers: Sequence[Walker]) -> bool:
    """Whether every tick has cost the living the same, so that rewards tell nothing apart."""
    rates = [one.reward / len(one.actions) for one in walkers if one.actions and not one.dead]
    return bool(rates) and max(rates) < 0 and math.isclose(min(rates), max(rates))


def fitness(walkers: Sequence[Walker], rng: np.random.Generator) -> np.ndarray:
    """Rescaled reward times rescaled distance to a random other walker, [walkers]."""
    count, positions = len(walkers), np.array([walker.position for walker in walkers])
    others = (np.arange(count) + rng.integers(1, count, count)) % count
    if pay_for_time(walkers):
        # Only spreading out can find the goal, and in every feature, whatever its units.
        gaps = (positions - positions[others]) / np.maximum(np.ptp(positions, axis=0), 1e-12)
        return rescale(np.linalg.norm(gaps, axis=1))
    distances = np.linalg.norm(positions - positions[others], axis=1)
    return rescale(np.array([walker.reward for walker in walkers])) * rescale(distances)


def clones(own: np.ndarray, companion: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which walkers become copies of their companions, from both sides' fitness [walkers]."""
    return rng.random(len(own)) < (companion - own) / own


def best_of(walkers: Iterable[Walker | None]) -> Walker | None:
    """The walker with the most reward; among equals a living one, and then the furthest."""
    present = (walker for walker in walkers if walker is not None)
    return max(present, key=lambda w: (w.reward, not w.dead, len(w.actions)), default=None)


def pick(
    walkers: Sequence[Walker], count: int, with_best: bool, rng: np.random.Generator
) -> list[Walker]:
    """Up to `count` walkers at random, and if asked the best among them."""
    chosen = [walkers[index] for index in rng.permutation(len(walkers))[:count]]
    if with_best and chosen and (best := best_of(walkers)) and best not in chosen:
        chosen[0] = best
    return chosen


class Swarm:
    """One swarm of walkers: in the driver when it is alone, and else in an actor."""

    def __init__(self, make_problem: Callable[[], Problem], settings: SimpleNamespace) -> None:
        self._problem, self._settings = make_problem(), settings
        self.walkers: list[Walker] = []
        self.best_dead: Walker | None = None

    def start(self, root: Any, seed: int, played: tuple[Any, float] | None = None) -> None:
        """Begin a search from `root`.

        `played` is the action, with its reward, that led from the last root to this one. The
        walkers that began with it are still true futures, so the search goes on from them.
        """
        count, self._rng = self._settings.walkers, np.random.default_rng(seed)
        earlier = [*self.walkers, self.best_dead] if self._settings.reuse else []
        kept = _after(played, earlier) if played else []
        living = [walker for walker in kept if not walker.dead]
        self.best_living, self.best_dead = best_of(living), best_of(w for w in kept if w.dead)
        self._epoch = max((len(w.actions) for w in living), default=0) // self._settings.dt
        if living:
            spare = self._rng.integers(len(living), size=count - len(living))
            self.walkers = living + [living[index] for index in spare]
        else:
            self.walkers = self._problem.start(root, count, self._rng)

    @property
    def best(self) -> Walker | None:
        return best_of([self.best_living, self.best_dead])

    def iterate(self, imports: Sequence[Walker]) -> tuple[list[Walker], str | None]:
        """Take in, move and clone. Gives the walkers to export, and why it stops if it does."""
        settings, rng = self._settings, self._rng
        if self._epoch >= settings.epochs:
            return [], self._outcome()
        self._take_in(pick(imports, settings.n_import, settings.import_best, rng))
        self.walkers = self._problem.move(self.walkers, rng)
        self._epoch += 1
        living = [walker for walker in self.walkers if not walker.dead]
        self.best_living = best_of([self.best_living, *living])
        self.best_dead = best_of([self.best_dead, *(w for w in self.walkers if w.dead)])
        # Chosen before cloning, which may overwrite the best.
        exports = pick(living, settings.n_export, settings.export_best, rng)
        if living:
            self._clone()
        return exports, self._outcome()

    def walkers_found(self) -> tuple[list[Walker], Walker | None, Walker | None]:
        """The survivors, the best walker so far, and the best of those that died."""
        return [walker for walker in self.walkers if not walker.dead], self.best, self.best_dead

    def _clone(self) -> None:
        walkers, rng = self.walkers, self._rng
        dead, fit = np.array([walker.dead for walker in walkers]), fitness(walkers, rng)
        companions = rng.choice(np.flatnonzero(~dead), len(walkers))
        copying = dead | clones(fit, fit[companions], rng)
        self.walkers = [walkers[i] for i in np.where(copying, companions, np.arange(len(walkers)))]
        if self._settings.keep_best and self.best_living:
            self.walkers[0] = self.best_living

    def _take_in(self, imports: list[Walker]) -> None:
        """Each import is the companion of one walker, with fitness over both groups together."""
        own, rng = len(self.walkers), self._rng
        if imports := imports[:own]:
            fit = fitness([*self.walkers, *imports], rng)
            hosts = rng.permutation(own)[: len(imports)]
            for index in np.flatnonzero(clones(fit[hosts], fit[own:], rng)):
                self.walkers[hosts[index]] = imports[index]

    def _outcome(self) -> str | None:
        limit = self._settings.reward_limit
        if limit is not None and self.best and self.best.reward >= limit:
            return "reward"
        if all(walker.ended for walker in self.walkers):
            return "dead" if self.walkers[0].dead else "truncated"
        return "epochs" if self._epoch >= self._settings.epochs else None


def _after(played: tuple[Any, float], walkers: Iterable[Walker | None]) -> list[Walker]:
    """The walkers that began with the action that was played, as seen from where it led."""
    action, reward = played
    return [
        replace(walker, reward=walker.reward - reward, actions=walker.actions[1:])
        for walker in walkers
        if walker and len(walker.actions) > 1 and same(walker.actions[0], action)
    ]
