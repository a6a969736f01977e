"""What runs have recorded: finds them in a folder, and reads their metrics as curves."""

import bisect
import itertools
import logging
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forge.config.budgets import progress
from forge.config.fields import BUDGETS, Config
from forge.display.text import one_line
from forge.errors import UsageError, suggest
from forge.runs import checkpoints, history
from forge.runs.metrics import WARMING_UP, numbers, shown, whole_lines

AXES = {
    "agent_steps": "agent-steps",
    "env_steps": "environment steps",
    "seconds": "seconds of training",
    "update": "updates",
}
"""The metrics that only grow, with their names in words."""
ERROR_FILE = "error.txt"
"""A sweep leaves it in the folder of a run that has failed."""
_CURVE_POINTS = 100
_DEEPEST = 3

log = logging.getLogger(__name__)


@dataclass
class Result:
    """What a run was trained with, and some of its metrics by update: [updates], NaN where null."""

    folder: Path
    settings: history.Record
    budget: Config
    """Holds nothing but the run's budgets and seed."""
    columns: dict[str, np.ndarray]
    last_line: dict[str, Any]
    update: int
    """That of its checkpoint."""
    too_early: set[str]
    """The metrics that it has from its warm-up only, where a lifetime is far too high."""

    @classmethod
    def read(cls, checkpoint: checkpoints.Checkpoint, metrics: Collection[str]) -> "Result":
        try:
            return cls._read(checkpoint, list({*AXES, *metrics}))
        except OSError as error:
            problem = f"Cannot read {error.filename}: {error.strerror}."
        except (KeyError, TypeError, AttributeError, UsageError) as error:
            problem = f"The config or the metrics of {checkpoint.run} are damaged: {error!r}."
        raise UsageError(one_line(problem))

    @classmethod
    def _read(cls, checkpoint: checkpoints.Checkpoint, names: list[str]) -> "Result":
        settings = history.of_run(checkpoint)
        given = {*BUDGETS, "seed"} - set(settings.get("_own_fields", ()))
        budget = Config(**{name: settings.get(name) for name in sorted(given)})
        last: dict[str, Any] = {}
        rows, early = [], []
        for _, last in whole_lines(checkpoint.run):
            if "env_steps" not in last and settings["algorithm"] != "lives":
                last["env_steps"] = last["update"] * settings["envs"] * settings["horizon"]
            rows.append([number(shown(last), name) for name in names])
            if WARMING_UP in last:
                early.append([number(last, name) for name in names])
            if last["update"] == checkpoint.update and share_spent(budget, last) >= 1:
                break  # what follows is of a launch that saved nothing, and had other settings
        too_early = set()
        if len(early) == len(rows) and early != rows:
            run = one_line(str(checkpoint.run))
            log.warning(f"{run} is so short that its lifetime is still far too high.")
            too_early = {name for name in names if is_too_early(last, name)}
            rows = early
        columns = dict(zip(names, np.array(rows, float).reshape(-1, len(names)).T, strict=True))
        return cls(checkpoint.run, settings, budget, columns, last, checkpoint.update, too_early)

    def progress(self, budget: Config | None = None, back: int = 0) -> float:
        """The share of a budget, by default its own, that the checkpoint has spent.

        With `back`, it is that of so many updates before.
        """
        rows = np.flatnonzero(self.columns["update"] <= self.update - back)
        if not len(rows):
            return 0.0
        spent = {x: float(np.nan_to_num(self.columns[x][rows[-1]])) for x in AXES}
        return share_spent(budget or self.budget, spent)

    @property
    def finished(self) -> bool:
        return self.progress() >= 1

    def ends_with(self, budget: Config) -> bool:
        """Whether that budget would have stopped the run just where it is."""
        return self.progress(budget, back=1) < 1 <= self.progress(budget)

    def has(self, metric: str) -> bool:
        return bool(np.isfinite(self.columns[metric]).any())

    def reached(self, x: str) -> float:
        return float(np.nanmax(self.columns[x])) if self.has(x) else math.nan

    def curve(self, metric: str, x: str) -> np.ndarray:
        """[2, points]: x and the metric, at the updates that have both."""
        points = np.stack([self.columns[x], self.columns[metric]])
        return points[:, np.isfinite(points).all(0)]

    def final(self, metric: str) -> float | None:
        return final_value(self.columns["agent_steps"].tolist(), self.columns[metric].tolist())


def final_value(steps: Sequence[float], values: Sequence[float]) -> float | None:
    """What a run is judged by: its mean value over the last tenth of its agent-steps.

    `values` has an entry for each update, NaN where there was none. A metric that comes only now
    and then, as evaluations do, counts with its latest value unless the next one is overdue.
    """
    if not values:
        return None
    tail = np.array(values[bisect.bisect(steps, 0.9 * steps[-1]) :])
    if np.isfinite(tail).any():
        return float(np.nanmean(tail))
    before, latest = [-1, -1, *np.flatnonzero(np.isfinite(values))][-2:]
    return values[latest] if len(values) - 1 - latest < latest - before else None


def share_spent(config: Config, metrics: Mapping[str, Any]) -> float:
    """Of the config's budget after that update, with the seconds of all launches."""
    counts = {"steps": metrics["agent_steps"], "env_steps": metrics.get("env_steps", 0)}
    return progress(config, **counts, updates=metrics["update"], seconds=metrics["seconds"])


def number(metrics: Mapping[str, Any], name: str) -> float | None:
    """An update's finite number of that name. Slashes lead into nested metrics."""
    if isinstance(value := metrics.get(name), int | float):
        return value if math.isfinite(value) else None
    for key, nested in metrics.items() if "/" in name else ():
        if isinstance(nested, dict) and name.startswith(f"{key}/"):
            return number(nested, name[len(key) + 1 :])
    return None


def is_too_early(metrics: dict[str, Any], name: str) -> bool:
    """Whether an update's value is a lifetime from the warm-up."""
    return number(shown(metrics), name) != number(metrics, name)


def no_such_metric(name: str, line: dict[str, Any]) -> UsageError:
    known = [key for key in numbers(line) if not key.startswith(("time/", "populations/"))]
    hint = suggest(name, numbers(line))
    listed = f" There are: {', '.join(known)}." if known else ""
    return UsageError(one_line(f"No run has a value for the metric '{name}'.{hint}{listed}"))


def runs_inside(name: str) -> list[Path]:
    """The runs in a folder that is no run itself, such as a sweep's."""
    folder = Path(os.path.expanduser(name))
    is_checkpoint = os.path.exists(folder / checkpoints.MANIFEST)
    if not name or is_checkpoint or folder.name == checkpoints.FOLDER:
        return []
    return [run for run in _runs_below(folder, _DEEPEST) if run != folder]


def _runs_below(folder: Path, depth: int) -> Iterator[Path]:
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)):
        return
    if checkpoints.listed(folder) or os.path.isfile(folder / ERROR_FILE):
        yield folder
    elif depth:
        for inner in sorted(folder.glob("[!.]*")):
            yield from _runs_below(inner, depth - 1)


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
    return middles, np.stack([binned(curve, edges) for curve in curves], axis=1)


def binned(curve: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A curve's mean between each two edges. Where it has no point, it is interpolated."""
    x, y = curve
    means = np.interp((edges[:-1] + edges[1:]) / 2, x, y)
    for index, (start, end) in enumerate(itertools.pairwise(np.searchsorted(x, edges, "right"))):
        if start < end:
            means[index] = y[start:end].mean()
    return means
