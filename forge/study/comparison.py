"""Runs sorted by method and environment, with the estimates that the figures and tables share."""

import functools
import itertools
from collections.abc import Collection, Sequence

import numpy as np

from forge.study import statistics
from forge.study.labels import in_words, labels
from forge.study.results import Result, band
from forge.study.statistics import Estimate, estimate

MOST_PAIRED = 6
"""With more methods than these, only the leader is paired with the others."""
SUMMARY_RESAMPLES = 10_000

Curve = tuple[np.ndarray, Estimate]


class Comparison:
    """`cells` has the runs of each method in each environment, and `shared` the environments
    that every method has. Aggregates cover those, and are normalised if there are several."""

    def __init__(
        self, results: Sequence[Result], metric: str, x: str, axes: Collection[str] = ()
    ) -> None:
        self.metric, self.x = metric, x
        self.cells: dict[tuple[str, str], list[Result]] = {}
        methods = labels([result.settings for result in results], axes)
        for method, result in zip(methods, results, strict=True):
            self.cells.setdefault((method, in_words(result.settings["env"])), []).append(result)
        self.methods = list(dict.fromkeys(methods))
        self.envs = list(dict.fromkeys(env for _, env in self.cells))
        self.shared = [
            env for env in self.envs if all((method, env) in self.cells for method in self.methods)
        ]

    @property
    def normalised(self) -> bool:
        return len(self.shared) > 1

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
        """The probability that the first of a pair, which has the higher IQM, scores higher."""
        ranked = sorted(self.methods, key=lambda method: -self.aggregates[method][0].value)
        pairs = list(itertools.combinations(ranked, 2))
        return {
            (one, other): estimate(statistics.improvement, self.scores[one], self.scores[other])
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
