"""The statistics of Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice".

A statistic takes an array of scores [..., runs] per task, and gives [...]. Tasks count equally,
even with unequal numbers of runs. With equal numbers the results are rliable's.

rliable itself would bring pandas, statsmodels and seaborn.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Scores = Sequence[np.ndarray]

RESAMPLES, SUMMARY_RESAMPLES = 2000, 10_000
_AT_ONCE = 100
_CURVE_POINTS = 100


class Estimate(NamedTuple):
    """A value in its 95% interval, whose ends are NaN if a task has only one run."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean(scores: Scores) -> np.ndarray:
    return np.mean([task.mean(-1) for task in scores], axis=0)


def iqm(scores: Scores) -> np.ndarray:
    """The interquartile mean: that of all runs but the lowest quarter and the highest."""
    pooled, counts = np.concatenate(scores, axis=-1), [task.shape[-1] for task in scores]
    runs, cut = sum(counts), sum(counts) // 4
    weights = np.repeat(runs / len(counts) / np.array(counts), counts)
    order = pooled.argsort(-1)
    kept = np.diff(weights[order].cumsum(-1).clip(cut, runs - cut), prepend=cut)
    return (kept * np.take_along_axis(pooled, order, -1)).sum(-1) / (runs - 2 * cut)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold: [..., thresholds]."""
    return mean([task[..., None, :] > thresholds[:, None] for task in scores])


def improvement(scores: Scores, others: Scores) -> np.ndarray:
    """The probability that a run scores above one of the others on its task. A tie is half."""
    pairs = zip(scores, others, strict=True)
    signs = [np.sign(ours[..., :, None] - theirs[..., None, :]).mean(-1) for ours, theirs in pairs]
    return (1 + mean(signs)) / 2


def estimate(
    statistic: Callable[..., np.ndarray], *samples: Scores, resamples: int = RESAMPLES
) -> Estimate:
    """`statistic(*samples)`, with a percentile bootstrap that redraws each task's runs apart."""
    value = statistic(*samples)
    if any(task.shape[-1] < 2 for scores in samples for task in scores):
        return Estimate(value, value * np.nan, value * np.nan)
    generator = np.random.default_rng(0)

    def redrawn(task: np.ndarray) -> np.ndarray:
        runs = task.shape[-1]
        return np.moveaxis(task[..., generator.integers(runs, size=(_AT_ONCE, runs))], -2, 0)

    draws = [
        statistic(*([redrawn(task) for task in scores] for scores in samples))
        for _ in range(resamples // _AT_ONCE)
    ]
    low, high = np.percentile(np.concatenate(draws), [2.5, 97.5], axis=0)
    return Estimate(value, low, high)


def summarise(scores: Scores) -> tuple[Estimate, Estimate]:
    """The interquartile mean and the mean, each with its interval."""
    return (
        estimate(iqm, scores, resamples=SUMMARY_RESAMPLES),
        estimate(mean, scores, resamples=SUMMARY_RESAMPLES),
    )


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The x that all the curves cover, [points], and their values there, [points, curves]."""
    curves = [curve for curve in curves if curve.size]
    if not curves:
        return np.empty(0), np.empty((0, 0))
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    places = np.unique(np.concatenate([x[(first <= x) & (x <= last)] for x, _ in curves]))
    if len(places) <= _CURVE_POINTS:
        return places, np.stack([np.interp(places, x, y) for x, y in curves], axis=1)
    edges = np.linspace(first, last, _CURVE_POINTS + 1)
    middles = (edges[:-1] + edges[1:]) / 2
    return middles, np.stack([_binned(curve, edges) for curve in curves], axis=1)


def _binned(curve: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A curve's mean between each two edges. Where it has no point, it is interpolated."""
    x, y = curve
    means = np.interp((edges[:-1] + edges[1:]) / 2, x, y)
    for index, (start, end) in enumerate(itertools.pairwise(np.searchsorted(x, edges, "right"))):
        if start < end:
            means[index] = y[start:end].mean()
    return means
