"""Runs sorted by method and environment, with the estimates that the figures and tables share."""

import functools
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from forge.config.budgets import budgets_of
from forge.config.fields import DEFAULT_SECONDS
from forge.study import statistics
from forge.study.labels import environments, labels
from forge.study.results import Result, band
from forge.study.statistics import Estimate, estimate

MOST_PAIRED = 6
"""With more methods than these, only the leader is paired with the others."""
SUMMARY_RESAMPLES = 10_000
_SECONDS = "seconds"

Curve = tuple[np.ndarray, Estimate]
Cell = tuple[str, str]
"""A method and an environment."""


class LeftOut(NamedTuple):
    folder: Path
    why: str
    result: Result | None = None
    """None if the run cannot be read."""


class Comparison:
    """`cells` has the runs that count, and `left_out` the others. `shared` lists the environments
    that every method has. Aggregates cover those, and are normalised if there are several."""

    def __init__(
        self,
        results: Sequence[Result],
        metric: str,
        x: str,
        axes: Collection[str] = (),
        left_out: Sequence[LeftOut] = (),
        minimize: bool = False,
    ) -> None:
        self.metric, self.x, self.minimize = metric, x, minimize
        self.cells: dict[Cell, list[Result]] = {}
        self.left_out: dict[Cell, list[LeftOut]] = {}
        cells = _cells(results, axes, metric)
        for cell, result in zip(cells, results, strict=True):
            runs = self.cells.setdefault(cell, [])
            if twins := [run for run in runs if run.budget.seed == result.budget.seed]:
                why = f"with the seed of {twins[0].folder.name}"
                self.left_out.setdefault(cell, []).append(LeftOut(result.folder, why, result))
            else:
                runs.append(result)

        # Named along with the rest, a run that is left out could change the others' labels.
        others = [one.result for one in left_out if one.result]
        fine = _cells([*results, *others], axes, metric, stumps=len(others))
        coarse, of_others = dict(zip(fine, cells, strict=False)), iter(fine[len(results) :])
        for one in left_out:
            cell = next(of_others) if one.result else ("unknown", "unknown")
            self.left_out.setdefault(coarse.get(cell, cell), []).append(one)

        self.methods = list(dict.fromkeys(method for method, _ in self.cells))
        self.envs = list(dict.fromkeys(env for _, env in self.cells))
        self.shared = [
            env for env in self.envs if all((method, env) in self.cells for method in self.methods)
        ]

    @property
    def normalised(self) -> bool:
        return len(self.shared) > 1

    @property
    def runs_left_out(self) -> int:
        return sum(map(len, self.left_out.values()))

    @property
    def not_aggregated(self) -> int:
        """How many runs the aggregates go without."""
        apart = [runs for (_, env), runs in self.cells.items() if env not in self.shared]
        return self.runs_left_out + sum(map(len, apart))

    def rank(self, value: Any) -> Any:
        """A key that sorts the best value first."""
        return value if self.minimize else -value

    def finals(self, method: str, env: str) -> np.ndarray:
        return np.array([run.final(self.metric) for run in self.cells[method, env]])

    def curve(self, method: str, envs: Sequence[str], metric: str | None = None) -> Curve:
        """The IQM along x, as far as all the runs go. Several envs are normalised."""
        curves = [
            [run.curve(metric or self.metric, self.x) for run in self.cells[method, env]]
            for env in envs
        ]
        places, values = band([curve for task in curves for curve in task])
        if not len(places):
            return places, Estimate(places, places, places)
        tasks = np.split(values, np.cumsum([len(task) for task in curves])[:-1], axis=1)
        if len(envs) > 1:
            tasks = [self._scaled(task, env) for task, env in zip(tasks, envs, strict=True)]
        return places, estimate(statistics.iqm, tasks)

    @functools.cached_property
    def scores(self) -> dict[str, list[np.ndarray]]:
        """Each method's final values, [runs] for each shared environment."""
        return {
            method: [self._scaled(self.finals(method, env), env) for env in self.shared]
            for method in self.methods
        }

    @functools.cached_property
    def aggregates(self) -> dict[str, tuple[Estimate, Estimate]]:
        return {method: summarise(scores) for method, scores in self.scores.items()}

    @functools.cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """The probability that the first of a pair, which has the better IQM, does better."""
        ranked = sorted(self.methods, key=lambda one: self.rank(self.aggregates[one][0].value))
        pairs = list(itertools.combinations(ranked, 2))
        merits = {one: [-self.rank(task) for task in tasks] for one, tasks in self.scores.items()}
        return {
            (one, other): estimate(statistics.improvement, merits[one], merits[other])
            for one, other in (pairs if len(ranked) <= MOST_PAIRED else pairs[: len(ranked) - 1])
        }

    def _scaled(self, values: np.ndarray, env: str) -> np.ndarray:
        if not self.normalised:
            return values
        low, high = self._ranges[env]
        return (values - low) / (high - low or 1)

    @functools.cached_property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest value that any run had at any update."""
        ranges = {}
        for env in self.shared:
            runs = [run for method in self.methods for run in self.cells[method, env]]
            values = np.concatenate([run.columns[self.metric] for run in runs])
            ranges[env] = np.nanmin(values), np.nanmax(values)
        return ranges


def summarise(scores: statistics.Scores) -> tuple[Estimate, Estimate]:
    """The interquartile mean and the mean."""
    return (
        estimate(statistics.iqm, scores, resamples=SUMMARY_RESAMPLES),
        estimate(statistics.mean, scores, resamples=SUMMARY_RESAMPLES),
    )


def _cells(
    results: Sequence[Result], axes: Collection[str], metric: str, stumps: int = 0
) -> list[Cell]:
    """Each run's. The last `stumps` runs go by their budget, not by how far they have come."""
    records = [result.settings for result in results]
    methods, envs = labels(records, axes, metric), environments(records)
    for env in set(envs):
        here = [index for index, one in enumerate(envs) if one == env]
        counted = {index: results[index] for index in here if index < len(results) - stumps}
        lengths = {index: _length(counted[index], axes) for index in counted}
        lengths |= {index: _budget(results[index], axes) for index in here if index not in counted}
        # Budgets that end all the runs at the same place are one, whatever they are called.
        budgets = {_budget(run, ()): run.budget for run in counted.values()}
        runs = counted.values()
        is_equal = any(all(run.ends_with(one) for run in runs) for one in budgets.values())
        for index in here:
            is_stump = index in counted and not results[index].finished
            if is_stump or not (is_equal or len(set(lengths.values())) == 1):
                methods[index] = ", ".join(filter(None, [methods[index], lengths[index]]))
            if index in counted and metric in results[index].too_early:
                methods[index] += ", still warming up"
    return list(zip(methods, envs, strict=True))


def _length(run: Result, axes: Collection[str]) -> str:
    """How long a run has trained, in words."""
    if not run.finished:
        return f"unfinished at update {run.last_line.get('update', 0)}"
    if run.ends_with(run.budget):
        return _budget(run, axes)
    if _budget(run, ()).startswith("seconds"):  # that budget holds for each launch
        return f"seconds={float(f'{run.reached(_SECONDS):.2g}'):g}"
    return f"updates={run.update}"


def _budget(run: Result, axes: Collection[str]) -> str:
    given = {name: value for name, value in budgets_of(run.budget).items() if value is not None}
    given = given or {_SECONDS: DEFAULT_SECONDS}
    return ", ".join(f"{name}={value:.12g}" for name, value in given.items() if name not in axes)
